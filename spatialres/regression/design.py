"""A formula and a frame to a checked response and design matrix, and the same for new rows."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spatialres.arrays import Floats, Mask
from spatialres.display import counted
from spatialres.errors import SpatialResError, check_memory, listed
from spatialres.regression.formula import CONTEXT, Formula
from spatialres.regression.variables import read_variable
from spatialres.sites.clock import read_times
from spatialres.sites.columns import column, find_column, rows_named
from spatialres.sites.frames import as_frame
from spatialres.sites.packed import Packing
from spatialres.sites.sites import Sites, Where, read_sites


@dataclass(frozen=True, eq=False)
class Design:
    """The numbers of a regression, and the recipe that made them."""

    formula: Formula
    columns: Floats  # [X y]
    names: tuple[str, ...]
    response: str
    terms: dict[str, slice]  # The columns of X that belong to each term.
    term_variables: dict[str, tuple[Hashable, ...]]
    variables: pd.DataFrame  # The predictors as they were read: floats and categoricals.
    dated: frozenset[Hashable]  # The predictors that were dates, and now count days since 1970.
    packed: dict[Hashable, Packing]  # Those of them that came as numbers, such as 202401.
    recipe: Any

    @property
    def x(self) -> Floats:
        return self.columns[:, :-1]

    @property
    def y(self) -> Floats:
        return self.columns[:, -1]

    def levels(self, variable: Hashable) -> pd.Index | None:
        """A factor's levels; None for a number."""
        values = self.variables[variable]
        return values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else None

    def as_input(self, variable: Hashable, values: Any) -> Any:
        """A predictor's values in a form that `rows_for` reads as they are."""
        return pd.to_datetime(values, unit="D") if variable in self.packed else values

    def rows_for(self, new: pd.DataFrame) -> tuple[Floats, Mask]:
        """X for those rows of `new` that have every predictor, and which rows they are."""
        new = as_frame(new)
        aliased = {}
        for name in self.variables:
            levels = self.levels(name)
            values = column(new, name, levels is not None)
            if name in self.dated and levels is None and values.dtype.kind == "O":
                values = read_times(values)
            if name in self.packed and values.dtype.kind in "iuf":
                values = self.packed[name].read(read_times(values))
            values = read_variable(values, "number" if levels is None else "factor")
            if levels is not None:
                codes = levels.astype(str).get_indexer(values.cat.categories.astype(str))
                codes = np.append(codes, -1)[values.cat.codes]
                if (unknown := (codes < 0) & values.notna().to_numpy()).any():
                    raise SpatialResError(
                        f"{name!r} has levels that the fit never saw "
                        f"({listed(values[unknown].unique())}) in {rows_named(new.index, unknown)}."
                    )
                values = pd.Series(pd.Categorical.from_codes(codes, levels))
            aliased[self.formula.alias(self.formula.variables.index(name))] = values.array
        frame = pd.DataFrame(aliased, index=pd.RangeIndex(len(new)))
        complete = frame.notna().all(axis=1).to_numpy()
        if not aliased or not complete.any():
            return np.ones((complete.sum(), len(self.names))), complete
        frame = frame[complete].reset_index(drop=True)
        matrix = _evaluate(self.formula, lambda: self.recipe.get_model_matrix(frame, CONTEXT))
        x = np.asarray(matrix, dtype=float)
        _check_finite(x, self.names, new.index[complete])
        return x, complete


def read_design(text: str, frame: pd.DataFrame, where: Where) -> tuple[Design, Sites]:
    """Evaluate a formula on the rows that have all its variables and a site."""
    from formulaic import model_matrix

    frame = as_frame(frame)
    formula = Formula.parse(text, frame)
    read = {
        name: read_variable(
            column(frame, name, formula.role(position) == "factor"), formula.role(position)
        )
        for position, name in enumerate(formula.variables)
    }
    sites = read_sites(frame, where, {str(k): v.isna().to_numpy() for k, v in read.items()})
    kept = {name: _used(values.array[sites.rows], name) for name, values in read.items()}
    packed = _packed_time(formula, frame, where, sites)
    for name in packed:
        kept[name] = read_variable(sites.clock.times[sites.clock.kept], "number").to_numpy()
    _check_width(kept, len(sites))
    aliased = pd.DataFrame({formula.alias(k): values for k, values in enumerate(kept.values())})
    matrices = _evaluate(
        formula,
        lambda: model_matrix(
            formula.translated, aliased, context=CONTEXT, output="numpy", na_action="ignore"
        ),
    )
    recipe, outcome = matrices.rhs.model_spec, matrices.lhs.model_spec.column_names
    if len(outcome) != 1 or not formula.uses(outcome[0]):
        raise SpatialResError(f"The left side of {text!r} must be one numeric response.")
    if not recipe.column_names:
        raise SpatialResError(f"{text!r} has no terms. For a mean alone, write '~ 1'.")

    names = tuple(formula.restore(name) for name in recipe.column_names)
    response = formula.response
    columns = np.column_stack([np.asarray(matrices.rhs), np.asarray(matrices.lhs)]).astype(float)
    _check_finite(columns, (*names, response), sites.labels)
    terms = {
        "Intercept" if str(term) == "1" else str(term): span
        for term, span in recipe.term_slices.items()
        if span.stop > span.start
    }
    predictors = formula.uses(" ".join(terms))
    design = Design(
        formula=formula,
        columns=np.ascontiguousarray(columns),
        names=names,
        response=response,
        terms={formula.restore(term): span for term, span in terms.items()},
        term_variables={formula.restore(term): formula.uses(term) for term in terms},
        variables=pd.DataFrame({name: kept[name] for name in predictors}, index=aliased.index),
        dated=frozenset(
            v for v in predictors if v in packed or column(frame, v, True).dtype.kind == "M"
        ),
        packed=packed,
        recipe=recipe,
    )
    return design, sites


def _packed_time(
    formula: Formula, frame: pd.DataFrame, where: Where, sites: Sites
) -> dict[Hashable, Packing]:
    """The time as a predictor, if it is dates written as numbers: a trend must not jump."""
    if sites.clock.packing is None:
        return {}
    time = find_column(frame, where["time"]) or where["time"]  # It may be a level of the index.
    return {
        name: sites.clock.packing
        for position, name in enumerate(formula.variables)
        if (find_column(frame, name) or name) == time and formula.is_trend(position)
    }


def _used(values: Any, name: Hashable) -> Any:
    if not isinstance(values, pd.Categorical):
        return np.asarray(values)
    values = values.remove_unused_categories()
    if len(values.categories) < 2:
        raise SpatialResError(
            f"The factor {name!r} has the one level {values.categories[0]!r} in the complete "
            "rows. Take it out of the formula."
        )
    return values


def _check_width(variables: dict[Hashable, Any], rows: int) -> None:
    """Refuse a factor with so many levels that its columns would not fit."""
    for name, values in variables.items():
        if isinstance(values, pd.Categorical):
            levels = len(values.categories)
            check_memory(
                48.0 * rows * levels,
                f"The factor {name!r}, with {counted(levels, 'level')},",
                "Use it as groups= instead, or merge levels.",
            )


def _evaluate(formula: Formula, build: Callable[[], Any]) -> Any:
    from formulaic.errors import FormulaicError

    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            return build()
    except (FormulaicError, SyntaxError, ValueError, TypeError) as error:
        cause = formula.restore(str(error).strip().splitlines()[0])
        raise SpatialResError(f"The formula {formula.text!r} cannot be used: {cause}") from None


def _check_finite(columns: Floats, names: tuple[str, ...], labels: pd.Index) -> None:
    faulty = ~np.isfinite(columns)
    if faulty.any():
        which = int(np.argmax(faulty.any(axis=0)))
        raise SpatialResError(
            f"{names[which]} is infinite or undefined in {rows_named(labels, faulty[:, which])}, "
            "as the log of 0 or the root of a negative number is. Transform it another way, or "
            "leave those rows out."
        )
