"""Placing new rows in the space, groups and time of existing sites."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from spatialres.arrays import Floats, Ints
from spatialres.data.sites.columns import find_column, rows_named, with_missing
from spatialres.data.sites.coordinates import geometry_of, locate, shapes_of
from spatialres.data.sites.crs import reproject
from spatialres.data.sites.frames import as_frame
from spatialres.data.sites.sites import BY_SITE, BY_TIME, Sites, Where, find_time, read_groups
from spatialres.errors import SpatialResError


def new_frame(new: Any, fitted: Where, given: Where) -> pd.DataFrame:
    """New rows as a frame, in which the codes for missing values are the fit's unless given."""
    return with_missing(as_frame(new), (fitted | given).get("missing"))


def new_coordinates(sites: Sites, fitted: Where, new: pd.DataFrame, given: Where) -> Floats:
    """The new rows' coordinates in the CRS of `sites`, with NaN where they have none."""
    import shapely

    space, coords, crs = sites.located()[0], given.get("coords"), given.get("crs")
    active, own = geometry_of(new), fitted.get("coords")
    reprojectable = active is not None and active.crs is not None and space.crs is not None
    if coords is None and own is not None and not reprojectable:
        names = [own] if isinstance(own, str) else own
        coords = own if all(find_column(new, name) is not None for name in names) else None
    geometry = shapes_of(new, coords)
    if coords is None and geometry is None:
        coords = space.axes
    if crs is None and (geometry is None or geometry.crs is None):
        crs = space.crs or "planar"
    located = locate(new, geometry, coords, crs)
    assert located is not None
    values, dimensions = located.values, len(space.axes)
    if geometry is not None and values.shape[1] == 2 < dimensions:
        heights = shapely.get_z(geometry.to_numpy())  # All alike, or missing in some rows.
        values = values if np.isnan(heights).all() else np.column_stack([values, heights])
    if values.shape[1] < dimensions or (geometry is None and values.shape[1] > dimensions):
        raise SpatialResError(
            f"The fit has {dimensions} coordinates and the new rows have {values.shape[1]}."
        )
    values = values[:, :dimensions]
    if located.crs is not None and space.crs is None and located.crs.is_geographic:
        raise SpatialResError(
            "The new rows are in degrees, and the fit has no CRS to reproject them to. Fit "
            "again with crs=."
        )
    if located.crs is not None and space.crs is not None and located.crs != space.crs:
        values = reproject(values, located.crs, space.crs)
    return np.where(np.isfinite(values), values, np.nan)


def new_groups(sites: Sites, fitted: Where, new: pd.DataFrame, given: Where) -> Ints:
    """The codes that `sites` use, higher ones for groups that they lack, and −1 for none."""
    if sites.group_names is None:
        return np.zeros(len(new), dtype=np.int64)
    where = fitted | given
    by_site = where.get("groups") == BY_SITE
    if where.get("groups") == BY_TIME:
        written = find_time(new, where, np.zeros(len(new), dtype=np.int64))[0]
        codes, names = pd.factorize(sites.clock.unpacked(written, given.get("date_format")))
    else:
        codes, names = read_groups(
            new, where, new_coordinates(sites, fitted, new, given) if by_site else None
        )
    assert names is not None
    fitted_names = sites.group_names
    known = fitted_names.get_indexer(names)
    if (known < 0).any():  # A file may hold as text what the fit had as numbers.
        as_text = fitted_names.astype(str).get_indexer(names.astype(str))
        known = np.where(known < 0, as_text, known)
    known = np.where(known < 0, len(fitted_names) + np.arange(len(known)), known)
    return np.append(known, -1)[codes]


def new_times(
    sites: Sites, fitted: Where, new: pd.DataFrame, given: Where, groups: Ints, stepped: bool
) -> Floats:
    """The new rows' times on the clock of `sites`: in steps, or elapsed; NaN for none."""
    clock = sites.clock
    times, origin = find_time(new, fitted | given, groups)
    if clock.origin == "position":  # Each group's new rows follow its last.
        ends = np.bincount(clock.groups, minlength=groups.max() + 1)
        times = pd.Series(groups).groupby(groups).cumcount() + 1.0 * ends[groups]
    else:
        times = clock.unpacked(times, given.get("date_format"))
    zoned = [getattr(series.dtype, "tz", None) for series in (times, clock.times)]
    same_kind = times.dtype.kind == clock.times.dtype.kind and bool(zoned[0]) == bool(zoned[1])
    if origin == "position" != clock.origin or not same_kind:
        raise SpatialResError(
            f"The new rows need times like those of the fit's {clock.name!r} "
            f"({clock.times.dtype}). Name their column with time=."
        )
    times = times.dt.tz_convert(zoned[1]) if zoned[1] else times
    present, result = times.notna().to_numpy(), np.full(len(new), np.nan)
    if not stepped:
        result[present] = clock.continuous(times[present])
        return result
    result[present] = clock.lags_from_start(times[present], groups[present])
    between = np.abs(result - np.rint(result)) > 0.05
    if between.any() and clock.given_step is None:
        raise SpatialResError(
            f"Some new times ({rows_named(new.index, between)}) fall between the fit's steps of "
            f"{clock.step}. Use CAR1 to predict at any time, or fit with a shorter step=."
        )
    return np.floor(result + 0.5)
