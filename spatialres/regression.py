"""Fitting a regression by generalised least squares."""

from __future__ import annotations

from typing import Any, Unpack

from spatialres.data.sites.sites import Where
from spatialres.fit import Fit, Request


def gls(
    formula: str,
    data: Any,
    correlation: Any = None,
    *,
    variance: str | None = None,
    weights: Any = None,
    sigma: float | None = None,
    method: str = "REML",
    solver: str = "auto",
    neighbors: int | None = None,
    **where: Unpack[Where],
) -> Fit:
    """Fit `formula` to `data`, with any random effects, correlation and uneven variance.

    Random effects are written in the formula, as in `(1 | block/plot)` or `(day | cow)`.
    `correlation` is a structure such as `Exponential()` or `AR1()`, a sum or product of them, or a
    variogram model, ours or scikit-gstat's. Parameters left as None are estimated at the global
    optimum.

    With `variance="~ f + log(x)"`, the log of a row's standard deviation is linear in those terms;
    `fitted` stands for the fitted mean. `weights` is a column, an expression or an array, and the
    variance is proportional to its inverse. `sigma` holds σ.

    `method` is "REML" or "ML". `solver` is "exact", "vecchia", or "auto", which is exact up to
    3,000 sites in a group. Vecchia adds neighbours until the answer settles, unless `neighbors`
    fixes their number.
    """
    options = (variance, weights, sigma, method, solver, neighbors)
    return Fit.of(Request(formula, where, correlation, *options), data)
