"""A formula's random terms, such as (x | g), to levels and columns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from spatialres.arrays import Floats, Ints, Mask
from spatialres.data.formula.matrix import ModelMatrix, check_defined
from spatialres.data.formula.syntax import Call, is_call
from spatialres.data.formula.terms import Term, Terms, term_name
from spatialres.data.formula.values import as_factor
from spatialres.data.formula.variables import Values, Variables
from spatialres.data.sites.groups import crossed_groups, matched_groups
from spatialres.display import counted
from spatialres.errors import SpatialResError
from spatialres.qr import r_factor

MOST_EFFECTS = 20


def split_bar(bar: Call) -> Iterator[tuple[Terms, Term]]:
    """The effects and the grouping of each term that a bar stands for, as in lme4."""
    effects, groups = (Terms.of(side) for side in bar.arguments)
    if effects.bars or groups.bars or effects.offsets or groups.offsets or not groups.terms:
        raise SpatialResError(
            f"({bar.text}) is no random term. Write each in its own brackets, with the grouping "
            "after the bar: (1 | g) + (x | h)."
        )
    if not (effects.terms or effects.intercept):
        raise SpatialResError(f"({bar.text}) has no effect. For an intercept, write (1 | g).")
    separate = [effects]
    if is_call(bar, "||"):
        separate = [replace(effects, terms=())] * effects.intercept
        separate += [replace(effects, intercept=False, terms=(term,)) for term in effects.terms]
    return ((each, grouping) for grouping in groups.terms for each in separate)


def read_grouping(grouping: Term, frame: pd.DataFrame) -> tuple[Ints, pd.Index, dict[str, Mask]]:
    """Each row's level or −1, the levels' names, and the gaps. Its columns are factors."""
    variables = Variables.read(frame, [(node, "levels") for node in grouping], {})
    values, gaps = variables.evaluate(grouping)
    if not all(isinstance(value, pd.Series) for value in values.values()):
        raise SpatialResError(f"{term_name(grouping)} cannot group rows: it is not one column.")
    factors = [as_factor(values[node]).cat for node in grouping]
    codes, names = crossed_groups([(f.codes.to_numpy(), f.categories) for f in factors])
    rows = np.flatnonzero(~np.any(list(gaps.values()), axis=0))
    check_defined(
        {node: as_factor(v) for node, v in values.items()}, grouping, rows, frame.index[rows]
    )
    return codes, names, gaps


@dataclass(frozen=True, eq=False)
class RandomDesign:
    """One random term at the fitted rows."""

    grouping: Term
    matrix: ModelMatrix
    z: Floats
    levels: Ints
    level_names: pd.Index

    @property
    def group(self) -> str:
        return term_name(self.grouping)

    @classmethod
    def of(
        cls,
        effects: Terms,
        grouping: Term,
        values: Values,
        codes: Ints,
        names: pd.Index,
        rows: Ints,
    ) -> RandomDesign:
        matrix, group = ModelMatrix.of(effects, values, rows), term_name(grouping)
        if len(matrix.names) > MOST_EFFECTS:
            raise SpatialResError(
                f"Each level of {group} would have {counted(len(matrix.names), 'effect')}, and the "
                f"limit is {MOST_EFFECTS}. For a factor f, write (1 | {group}:f)."
            )
        z = np.ascontiguousarray(matrix.build(values, rows)[:, :-1])
        factor = r_factor(z)
        if (
            len(z) < z.shape[1]
            or (abs(factor.diagonal()) <= 1e-11 * np.linalg.norm(factor, axis=0)).any()
        ):
            raise SpatialResError(f"The random effects of {group} are collinear. Take one out.")
        used = np.bincount(codes[rows], minlength=len(names)) > 0
        if used.sum() < 2:
            raise SpatialResError(
                f"{group} has one level in the complete rows, so its variance cannot be "
                "estimated. Take the term out of the formula."
            )
        return cls(grouping, matrix, z, (np.cumsum(used) - 1)[codes[rows]], names[used])

    def new_rows(self, variables: Variables, new: pd.DataFrame) -> tuple[Ints, Floats]:
        """Levels, with higher codes for new ones and −1 for none; and Z, NaN where it has gaps."""
        codes, names, _ = read_grouping(self.grouping, new)
        z = self.matrix.build_new(variables, new)[:, :-1]
        return matched_groups(self.level_names, codes, names), z
