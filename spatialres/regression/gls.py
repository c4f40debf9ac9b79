"""Fitting a regression by generalised least squares."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np
import pandas as pd

from spatialres.correlation.base import Correlation, as_correlation
from spatialres.data.formula.design import read_design
from spatialres.data.sites.frames import as_frame
from spatialres.data.sites.sites import Where
from spatialres.errors import SpatialResError, check_choice
from spatialres.parallel import progress, serial_blas
from spatialres.regression.fit import Fit, Setting
from spatialres.regression.likelihood import Regression
from spatialres.regression.search import Problem, space_of
from spatialres.regression.solvers import SOLVERS, Estimate, estimate
from spatialres.variography.model import VariogramModel
from spatialres.whitening.base import Independent
from spatialres.whitening.layout import Layout
from spatialres.whitening.plan import Reach


def gls(
    formula: str,
    data: pd.DataFrame,
    correlation: Any = None,
    *,
    method: str = "REML",
    solver: str = "auto",
    neighbors: int | None = None,
    **where: Unpack[Where],
) -> Fit:
    """Fit `formula` to `data`, with errors that follow `correlation` or are independent.

    `correlation` is a structure such as `Exponential()` or `AR1()`, whose parameters left as None
    are estimated at the global optimum, or a variogram model, ours or scikit-gstat's.
    `method` is "REML" or "ML". `solver` is "exact", "vecchia", or "auto", which is exact up to
    3,000 rows in a group. Vecchia adds neighbours until the answer settles, unless `neighbors`
    fixes their number.
    """
    return fit_setting(prepare(formula, data, where), correlation, method, solver, neighbors)


def prepare(formula: str, data: pd.DataFrame, where: Where) -> Setting:
    """Check the data once, for any number of fits."""
    data = as_frame(data)
    with serial_blas():
        design, sites = read_design(formula, data, where)
        regression = Regression.of(design)
    return Setting(data.copy(), where, design, Layout(sites, design.columns), regression)


def fit_setting(
    setting: Setting, correlation: Any, method: str, solver: str, neighbors: int | Reach | None
) -> Fit:
    """Fit prepared data."""
    method = check_choice("method", method, ("REML", "ML"))
    solver = check_choice("solver", solver, SOLVERS)
    if type(correlation).__module__.startswith("skgstat"):
        correlation = VariogramModel.from_skgstat(correlation)
    template = as_correlation(correlation)
    layout, regression = setting.layout, setting.regression
    with serial_blas():
        independent = regression.solve(Independent())
        if template is None:
            return Fit(setting, None, method, (solver, neighbors), Estimate(None, independent))
        _check_enough(template, setting)
        template = template._adapted(layout)
        with progress(f"Fitting {template.name}") as tick:
            result = estimate(
                Problem(regression, layout, method == "REML", tick), template, solver, neighbors
            )
    assert result.correlation is not None
    counted = [name for name in template.parameters if name in template.free + template.estimated]
    found = result.correlation._stamped(layout.sites, tuple(counted))
    notes = list(result.notes)
    if template.free:
        notes = space_of(template, layout).notes(found) + notes
        gain = result.solution.llf(method == "REML") - independent.llf(method == "REML")
        if gain < _chance_gain(len(template.free)):
            notes.append(
                "There is little evidence of correlation: the independent fit does as well, "
                "and the correlation's parameters are poorly determined."
            )
    result = result._replace(correlation=found, notes=tuple(notes))
    return Fit(setting, template, method, (solver, neighbors), result)


def _chance_gain(parameters: int) -> float:
    """The gain in log-likelihood that these parameters pass by chance one time in twenty."""
    from scipy.special import chdtri

    return float(chdtri(parameters, 0.05)) / 2


def _check_enough(template: Correlation, setting: Setting) -> None:
    sites, free = setting.layout.sites, len(template.free)
    if free and np.max(sites.group_sizes) < 2:
        raise SpatialResError("Every group has one row, so no two rows can be correlated.")
    if len(sites) <= len(setting.design.names) + 1 + free:
        raise SpatialResError(
            f"Too few rows: {len(sites)} cannot determine the coefficients, a variance and the "
            f"parameters of {template.name}. Simplify the model, or hold parameters."
        )
