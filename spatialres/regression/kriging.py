"""Universal kriging of new observations, in space and in time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from spatialres.arrays import Floats, Ints
from spatialres.correlation.spatial import SpatialCorrelation
from spatialres.correlation.temporal import SeriesCorrelation
from spatialres.data.sites.coordinates import geometry_of
from spatialres.data.sites.frames import as_frame
from spatialres.data.sites.sites import Where, check_keywords
from spatialres.data.sites.targets import new_coordinates, new_frame, new_groups, new_times
from spatialres.errors import SpatialResError
from spatialres.regression.prediction import band
from spatialres.whitening.interpolation import interpolate
from spatialres.whitening.layout import EXACT_ROWS
from spatialres.whitening.series import SeriesPlan, SeriesWhitener

if TYPE_CHECKING:
    from spatialres.regression.fit import Fit


def krige(fit: Fit, data: Any, alpha: float, where: Where) -> pd.DataFrame:
    """Interpolate the residuals and the columns of X alike; what X leaves is β's uncertainty."""
    check_keywords(where)
    correlation, sites, fitted = fit.correlation, fit._sites, fit._setting.where
    new = as_frame(data, sites.space.axes) if sites.space else as_frame(data)
    new = new_frame(new, fitted, where)
    (x, offset), has_predictors = fit._design.rows_for(new)
    groups: Ints = np.zeros(len(new), dtype=np.int64)
    places: Floats = np.zeros((len(new), 1))
    if correlation is not None:
        groups = new_groups(sites, fitted, new, where)
    if isinstance(correlation, SpatialCorrelation):
        if not correlation._valid_for(sites):
            raise _invalid()
        places = new_coordinates(sites, fitted, new, where)
    elif isinstance(correlation, SeriesCorrelation) and correlation._scale != "none":
        places = new_times(sites, fitted, new, where, groups, correlation._scale == "steps")[
            :, None
        ]
    complete = has_predictors & (groups >= 0) & ~np.isnan(places).any(axis=1)
    x, offset = x[complete[has_predictors]], offset[complete[has_predictors]]
    groups, places = groups[complete], places[complete]

    solution = fit._solution
    columns = np.column_stack([fit._design.x, fit._design.y - fit._design.x @ solution.beta])
    means: Floats = np.zeros((len(x), columns.shape[1]))
    left: Floats = np.ones(len(x))
    if len(x) and isinstance(correlation, SpatialCorrelation):
        means, left = _in_space(fit, correlation, columns, places, groups)
    elif len(x) and isinstance(correlation, SeriesCorrelation):
        means, left = _in_time(fit, correlation, columns, places[:, 0], groups)
    variance = np.maximum(left, 0) * solution.squares / solution.df
    se = np.sqrt(variance + solution.errors(x - means[:, :-1]) ** 2)
    table = band(fit, x @ solution.beta + offset + means[:, -1], se, alpha, new.index, complete)
    if (geometry := geometry_of(new)) is not None:
        # Geometry without a CRS was taken to be in the given one, or the fit's.
        crs = where.get("crs") or (sites.space and sites.space.crs)
        crs = geometry.crs or (None if str(crs).lower() == "planar" else crs)
        table = type(new)(table, geometry=geometry.array.copy(), crs=crs)
    table.attrs = {"response": fit._design.response}
    return table


def _invalid() -> SpatialResError:
    return SpatialResError(
        "Linear is not a valid correlation in two or more dimensions, and its kriging variances "
        "can be negative. Refit with Spherical."
    )


def _in_space(
    fit: Fit, correlation: SpatialCorrelation, columns: Floats, coordinates: Floats, groups: Ints
) -> tuple[Floats, Floats]:
    sites = fit._sites
    points = sites.to_local(sites.located()[0].embed(coordinates))
    if correlation.family.dimensions == 1:
        along = np.vstack([sites.local_points, points]) - sites.local_points[0]
        if np.linalg.matrix_rank(along, tol=sites.rounding * np.sqrt(len(along))) > 1:
            raise _invalid()
    # Exact kriging costs rows² for each new point.
    rows = float(sites.group_sizes.max())
    exact = fit.solver == "exact" and (rows <= EXACT_ROWS or rows**2 * len(points) < 5e11)
    covariance = correlation._covariance(sites, sites.local_points)
    order, targets = fit._setting.layout.order, correlation._scaled(points)
    return interpolate(covariance, order, sites.groups, columns, targets, groups, exact)


def _in_time(
    fit: Fit, correlation: SeriesCorrelation, columns: Floats, times: Floats, groups: Ints
) -> tuple[Floats, Floats]:
    sites, count = fit._sites, len(columns)
    own: Floats = np.zeros(count)
    if correlation._scale != "none":
        own = sites.clock.ticks * 1.0 if correlation._scale == "steps" else sites.clock.elapsed
    times, groups = np.concatenate([own, times]), np.concatenate([sites.groups, groups])
    plan = SeriesPlan.of(np.lexsort((times, groups)), groups, times)
    padded = np.pad(columns, ((0, len(times) - count), (0, 0)))
    whitener = SeriesWhitener(plan, correlation._dynamics(plan.gaps))
    means, left = whitener.interpolate(padded, np.arange(len(times)) < count)
    if correlation._scale == "none" and (left[count:] <= 0).any():
        raise SpatialResError(
            "rho is so negative that a group cannot have one more row, so none can be kriged. "
            "Use predict for the mean."
        )
    return means[count:], left[count:]
