"""The regression mean at new rows, and along one predictor."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from spatialres.arrays import Floats, Mask
from spatialres.errors import SpatialResError, listed
from spatialres.regression.design import Design
from spatialres.regression.inference import critical

if TYPE_CHECKING:
    from spatialres.regression.fit import Fit


def band(
    fit: Fit, mean: Floats, se: Floats, alpha: float, labels: pd.Index, complete: Mask | None = None
) -> pd.DataFrame:
    """The table of `mean`, `se`, `lower` and `upper`, with NaN in the incomplete rows."""
    margin = critical(alpha, fit.df_resid) * se
    table = np.full((len(labels), 4), np.nan)
    rows = slice(None) if complete is None else complete
    table[rows] = np.column_stack([mean, se, mean - margin, mean + margin])
    return pd.DataFrame(table, index=labels, columns=["mean", "se", "lower", "upper"])


def predict(fit: Fit, new: pd.DataFrame | None, alpha: float) -> pd.DataFrame:
    """The mean and its confidence band."""
    x, complete = (fit._design.x, None) if new is None else fit._design.rows_for(new)
    labels = fit._sites.labels if new is None else new.index
    return band(fit, x @ fit._solution.beta, fit._solution.errors(x), alpha, labels, complete)


def find_predictor(design: Design, name: Hashable) -> Hashable:
    """The variable that `name` means: itself, or the only one in a term of that name."""
    if name in design.variables:
        return name
    if len(variables := design.term_variables.get(str(name), ())) == 1:
        return variables[0]
    raise SpatialResError(
        f"{name!r} is not a predictor of this fit. It has {listed(design.variables) or 'none'}."
    )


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
    variable = find_predictor(design, name)
    observed, levels = design.variables[variable], design.levels(variable)
    values = (
        pd.Index(np.linspace(observed.min(), observed.max(), 101)) if levels is None else levels
    )
    spans = [s for term, s in design.terms.items() if variable in design.term_variables[term]]
    involved = np.concatenate([np.arange(span.start, span.stop) for span in spans])
    alone = all(len(v) == 1 for v in design.term_variables.values() if variable in v)
    # Only an interaction needs the other predictors, and an even sample of the rows will do.
    others = design.variables.iloc[:: len(observed) if alone else len(observed) // 500 + 1]
    grid = others.iloc[np.tile(np.arange(len(others)), len(values))].copy()
    grid[variable] = np.repeat(values, len(others))
    grid = pd.DataFrame({name: design.as_input(name, grid[name]) for name in grid})
    rows = design.rows_for(grid)[0].reshape(len(values), len(others), -1).mean(axis=1)
    x = np.tile(design.x.mean(axis=0), (len(values), 1))
    x[:, involved] = rows[:, involved]

    beta = fit._solution.beta
    curve = fit._mixture(adjusted).table(x, values, alpha).rename(columns={"estimate": "mean"})
    if levels is not None:
        at_rows = curve["mean"].to_numpy()[observed.cat.codes]
    elif alone:
        own = design.x[:, involved] @ beta[involved]
        at_rows = own - own.mean() + design.x.mean(axis=0) @ beta
    else:
        at_rows = np.interp(observed, values, curve["mean"])
    dated = variable in design.dated
    return Effect(variable, curve, observed, at_rows + design.y - design.x @ beta, dated)
