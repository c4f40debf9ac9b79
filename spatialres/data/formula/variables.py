"""The columns that a formula uses, each read once as numbers, dates, truth values or levels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from spatialres.arrays import Ints, Mask
from spatialres.data.formula.evaluation import evaluate, uses
from spatialres.data.formula.factors import Coded
from spatialres.data.formula.syntax import Call, Node, is_call
from spatialres.data.formula.values import (
    Basis,
    as_factor,
    as_logical,
    is_date,
    is_labelled,
    with_levels,
)
from spatialres.data.sites.clock import Clock, read_clock_times
from spatialres.data.sites.columns import blank, check_spellings, column, is_factor, numbers
from spatialres.data.sites.dates import as_times
from spatialres.errors import SpatialResError

Values = dict[Node, Any]

# In these a trend's unit and origin are free, so dates may stand for the numbers that wrote them.
_SMOOTH = ("poly", "bs", "ns", "cr", "cs", "scale", "center", "standardize")


@dataclass(frozen=True, eq=False)
class Variables:
    """Columns as they were read, and what the formula's functions learnt from them."""

    table: pd.DataFrame
    levelled: frozenset[Hashable]  # Those that some term takes as a factor.
    clocks: dict[Hashable, Clock] = field(default_factory=dict)  # For dates that came as numbers.
    memory: dict[Node, Any] = field(default_factory=dict)

    @classmethod
    def read(
        cls, frame: pd.DataFrame, roles: Iterable[tuple[Node, str]], clocks: dict[Hashable, Clock]
    ) -> Variables:
        """`roles` has each expression, and whether it is taken for "levels", "numbers" or "any"."""
        wanted: dict[Hashable, set[str]] = defaultdict(set)
        for node, outer in roles:
            for name, role in uses(node, frame.columns, outer):
                wanted[name].add(role)
        columns = {
            name: _unpacked(frame, name, clocks[name])
            if name in clocks
            else _read(frame, name, how)
            for name, how in wanted.items()
        }
        levelled = [k for k, v in columns.items() if "levels" in wanted[k] or v.dtype.kind in "Ob"]
        return cls(_frame(columns, frame.index), frozenset(levelled), clocks)

    def names_in(self, nodes: Iterable[Node]) -> tuple[Hashable, ...]:
        return tuple(dict.fromkeys(name for n in nodes for name, _ in uses(n, self.table.columns)))

    def at(self, rows: Ints) -> Variables:
        return replace(self, table=self.table.iloc[rows])

    def observed(self, name: Hashable) -> pd.Series:
        """A column, as a categorical of the levels that occur if it is a factor."""
        values = self.table[name]
        return as_factor(values).cat.remove_unused_categories() if name in self.levelled else values

    def like(self, new: pd.DataFrame, nodes: Iterable[Node]) -> Variables:
        """Other rows' columns for these expressions, read as the first were."""
        columns = {name: self._reread(new, name) for name in self.names_in(nodes)}
        return replace(self, table=_frame(columns, new.index))

    def _reread(self, new: pd.DataFrame, name: Hashable) -> pd.Series:
        first = self.table[name]
        if first.dtype.kind == "O":
            labels = _labels(as_times(column(new, name, as_names=True)))
            if not isinstance(first.dtype, pd.CategoricalDtype):
                return labels if is_labelled(labels) else as_factor(labels)
            return with_levels(labels, first.cat.categories, str(name)).astype(first.dtype)
        values = as_times(column(new, name))
        if first.dtype.kind == "b" and values.dtype.kind not in "iuf":
            return with_levels(_labels(values), pd.Index([False, True]), str(name)).astype(
                "boolean"
            )
        if name in self.clocks:
            return _unpacked(new, name, self.clocks[name])
        if is_date(first) and values.dtype.kind == "O":
            return read_clock_times(values, None, True)[0]
        values = values if values.dtype.kind in "mM" else _floats(values)
        return as_logical(values) if first.dtype.kind == "b" else values

    def evaluate(self, nodes: Iterable[Node]) -> tuple[Values, dict[str, Mask]]:
        """Each expression's value, and which rows lack one for want of each column."""
        values: Values = {}
        gaps: dict[str, Mask] = {}
        columns = dict(self.table.items())
        for node in nodes:
            values[node] = evaluate(node, columns, self.memory)
            if not isinstance(values[node], pd.Series | Basis | Coded):
                raise SpatialResError(f"{node.text} is a constant, and so no term of a formula.")
            undefined = _undefined(values[node])
            for name in self.names_in([node]):
                gap = undefined & columns[name].isna().to_numpy()
                gaps[str(name)] = gaps.get(str(name), False) | gap
            if any(part.text in ("NA", "np.nan") for part in node.walk()):
                gaps[node.text] = undefined
        return values, gaps


def is_trend(name: Hashable, nodes: Iterable[Node]) -> bool:
    """Whether a column stands only bare or in a smooth basis whose knots are left to it."""

    def free(node: Node) -> bool:
        if all(getattr(part, "name", None) != name for part in node.walk()):
            return True
        if not (isinstance(node, Call) and is_call(node, *_SMOOTH)):
            return not isinstance(node, Call)
        placed = any(keyword.lower()[0] in "kbcs" for keyword, _ in node.keywords)
        return not placed and not any(isinstance(child, Call) for child in node.children)

    return all(map(free, nodes))


def _frame(columns: dict[Hashable, pd.Series], index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame({name: values.array for name, values in columns.items()}, index=index)


def _undefined(value: Any) -> Mask:
    if isinstance(value, Basis):
        return np.isnan(value.columns.sum(axis=1))
    return (value.factor if isinstance(value, Coded) else value).isna().to_numpy()


def _unpacked(frame: pd.DataFrame, name: Hashable, clock: Clock) -> pd.Series:
    return clock.unpacked(column(frame, name, as_names=True))


def _read(frame: pd.DataFrame, name: Hashable, roles: set[str]) -> pd.Series:
    values = as_times(column(frame, name, as_names=roles <= {"levels", "text"}))
    if values.dtype.kind in "mM":
        return values
    if values.dtype.kind == "b" or pd.api.types.infer_dtype(values) == "boolean":
        return values.astype("boolean")
    if values.dtype.kind in "iuf":
        return as_factor(_labels(values)) if roles == {"levels"} else _floats(values)
    if isinstance(values.dtype, pd.CategoricalDtype):
        return _labels(values)
    if "numbers" in roles:
        return _floats(values)
    if roles & {"levels", "text"} or is_factor(values):
        return _labels(values)
    return _floats(values, f"; if it is a factor, write factor({name})")


def _floats(values: pd.Series, otherwise: str = "") -> pd.Series:
    found = numbers(values, f"Correct or empty those cells{otherwise}.")
    return pd.Series(found, index=values.index, name=values.name)


def _labels(values: pd.Series) -> pd.Series:
    check_spellings(values)
    if isinstance(values.dtype, pd.ArrowDtype):
        values = values.astype(object).infer_objects()
    return values.mask(empty) if (empty := blank(values)).any() else values
