"""The regression mean at new rows, and along one predictor."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from spatialres.arrays import Floats, Mask
from spatialres.data.formula.design import Linear
from spatialres.data.formula.values import as_number, is_date
from spatialres.data.sites.columns import with_missing
from spatialres.data.sites.frames import as_frame
from spatialres.regression.inference import critical

if TYPE_CHECKING:
    from spatialres.regression.fit import Fit


def band(
    fit: Fit, mean: Floats, se: Floats, alpha: float, labels: pd.Index, complete: Mask | None = None
) -> pd.DataFrame:
    """The table of `mean`, `se`, `lower` and `upper`, with NaN in the incomplete rows."""
    se = np.where(np.isnan(mean), np.nan, se)
    margin = critical(alpha, fit.df_resid) * se
    table = np.full((len(labels), 4), np.nan)
    rows = slice(None) if complete is None else complete
    table[rows] = np.column_stack([mean, se, mean - margin, mean + margin])
    return pd.DataFrame(table, index=labels, columns=["mean", "se", "lower", "upper"])


def predict(fit: Fit, new: pd.DataFrame | None, alpha: float) -> pd.DataFrame:
    """The mean and its confidence band."""
    x, offset, labels, complete = fit._design.x, fit._design.offset, fit._sites.labels, None
    if new is not None:
        space = fit._sites.space
        new = as_frame(new, space.axes) if space else as_frame(new)
        ((x, offset), complete), labels = fit._design.rows_for(new), new.index
    mean = x @ fit._solution.beta + offset
    return band(fit, mean, fit._solution.errors(x), alpha, labels, complete)


class Effect(NamedTuple):
    """The mean along one predictor, and each row's partial residual."""

    variable: Hashable
    curve: pd.DataFrame
    observed: pd.Series
    partial: Floats
    dated: bool  # Whether the predictor's values are days since 1970.


def effect(fit: Fit, name: Hashable, alpha: float, adjusted: bool) -> Effect:
    """The mean with one predictor set to each value in turn, averaged over the fitted rows."""
    design = fit._design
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

    beta, dated = fit._solution.beta, is_date(observed)
    if levels is None:
        observed, values = as_number(observed), pd.Index(as_number(values.to_series()))
    table = fit._mixture(adjusted).table(Linear(x, offset), values, alpha)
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
