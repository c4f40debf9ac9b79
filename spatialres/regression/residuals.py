"""The kinds of residual, and the influence of each row."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from spatialres.arrays import Floats
from spatialres.correlation.spatial import SpatialCorrelation
from spatialres.correlation.temporal import SeriesCorrelation
from spatialres.errors import check_choice
from spatialres.parallel import serial_blas
from spatialres.qr import r_factor
from spatialres.whitening.dense import check_dense
from spatialres.whitening.plan import BlockPlan
from spatialres.whitening.series import SeriesPlan

if TYPE_CHECKING:
    from spatialres.regression.fit import Fit

KINDS = ("response", "pearson", "normalized", "standardized")


def residuals(fit: Fit, kind: str, order: str = "sites") -> Floats:
    """One kind of residual at each site."""
    kind = check_choice("The kind of residual", kind, KINDS)
    by_rows = check_choice("order", order, ("sites", "rows")) == "rows"
    if kind in ("response", "pearson"):
        raw = fit._design.y - fit._design.x @ fit._solution.beta
        return raw if kind == "response" else raw / fit.sigma
    normalized, leverage = _split(fit, _whitened_by_rows(fit) if by_rows else fit._whitened)
    return normalized if kind == "normalized" else _standardized(fit, normalized, leverage)


def influence(fit: Fit) -> pd.DataFrame:
    """Leverage and Cook's distance."""
    normalized, leverage = _split(fit, fit._whitened)
    odds = leverage / np.maximum(1 - leverage, 1e-300)
    cooks = _standardized(fit, normalized, leverage) ** 2 * odds / len(fit._design.names)
    return pd.DataFrame({"leverage": leverage, "cooks": cooks}, index=fit._sites.labels)


def _split(fit: Fit, whitened: Floats) -> tuple[Floats, Floats]:
    """The normalised residuals and the leverages, from the orthonormal basis of [X y]."""
    with serial_blas():
        factor = r_factor(whitened)
        basis = solve_triangular(factor, whitened.T, trans="T", check_finite=False)
    length = factor[-1, -1] * fit._setting.regression.back[-1, -1]
    return basis[-1] * (length / fit.sigma), np.einsum("ij,ij->j", basis[:-1], basis[:-1])


def _standardized(fit: Fit, normalized: Floats, leverage: Floats) -> Floats:
    """NaN where a row has a coefficient to itself, as in R."""
    room = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
    return normalized * np.sqrt(fit.df_resid / fit._count / room)


def _whitened_by_rows(fit: Fit) -> Floats:
    correlation, layout = fit.correlation, fit._setting.layout
    columns, groups = fit._setting.regression.columns, layout.sites.groups
    order = np.argsort(groups, kind="stable")
    if isinstance(correlation, SpatialCorrelation):
        return correlation._whitener(layout, BlockPlan.exact(order, groups)).whiten(columns)[0]
    if not isinstance(correlation, SeriesCorrelation):
        return columns
    if correlation._scale == "none":
        plan = SeriesPlan.of(order, groups, np.zeros(len(order)))
        return correlation._whitener(layout, plan).whiten(columns)[0]
    if np.array_equal(order, correlation._plan(layout).order):
        return fit._whitened
    check_dense(layout.sites.group_sizes.max(), copies=2)
    whitened = np.empty_like(columns)
    for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        factor = np.linalg.cholesky(correlation._matrix(layout, rows))
        whitened[rows] = solve_triangular(factor, columns[rows], lower=True)
    return whitened
