"""The regression mean along one predictor."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from spatialres.arrays import Floats
from spatialres.data.formula.design import Linear
from spatialres.data.formula.values import as_number, is_date
from spatialres.data.sites.columns import with_missing
from spatialres.estimation.estimates import Estimates
from spatialres.inference.tables import estimate_table, method_of


class Effect(NamedTuple):
    """The mean along one predictor, and each row's partial residual."""

    variable: Hashable
    curve: pd.DataFrame
    observed: pd.Series
    partial: Floats
    dated: bool  # Whether the predictor's values are days since 1970.


def effect(estimates: Estimates, name: Hashable, alpha: float, adjusted: bool) -> Effect:
    """The mean with one predictor set to each value in turn, averaged over the fitted rows."""
    design = estimates.design
    variable = design.find_predictor(name)
    observed, levels = design.variables.observed(variable), design.levels(variable)
    values = _sweep(observed) if levels is None else levels
    uses = design.term_variables.values()
    alone = all(len(used) == 1 for used in uses if variable in used) and design.aliasing.kept.all()
    # Only an interaction needs the other predictors, and an even sample of the rows will do.
    others = design.variables.table.iloc[:: len(observed) if alone else len(observed) // 500 + 1]
    grid = others.iloc[np.tile(np.arange(len(others)), len(values))].copy()
    grid[variable] = values.repeat(len(others))
    rows = design.all_columns(with_missing(grid, []))[0].reshape(len(values), len(others), -1)
    x, offset = design.linear(rows.mean(axis=1))
    for term, span in design.terms.items():
        if variable not in design.term_variables[term]:
            x[:, span] = design.x[:, span].mean(axis=0)
    in_offset = variable in design.variables.names_in(design.matrix.offsets)
    if not in_offset:
        offset = np.where(np.isnan(offset), np.nan, design.offset.mean())

    beta, dated = estimates.solution.beta, is_date(observed)
    if levels is None:
        observed, values = as_number(observed), pd.Index(as_number(values.to_series()))
    table = estimate_table(estimates, Linear(x, offset), values, alpha, method_of(adjusted))
    curve = table.rename(columns={"estimate": "mean"})
    if levels is not None:
        at_rows = curve["mean"].to_numpy()[observed.cat.codes]
    elif alone and not in_offset:
        spans = [s for term, s in design.terms.items() if variable in design.term_variables[term]]
        own = sum(design.x[:, span] @ beta[span] for span in spans)
        at_rows = own - np.mean(own) + design.x.mean(axis=0) @ beta + design.offset.mean()
    else:
        at_rows = np.interp(observed, values, curve["mean"])
    return Effect(variable, curve, observed, at_rows + design.y - design.x @ beta, dated)


def _sweep(observed: pd.Series) -> pd.Index:
    low, high = observed.min(), observed.max()
    return pd.Index(
        [low + (high - low) * share for share in np.linspace(0, 1, 100, False)] + [high]
    )
