"""Reading coordinates and their CRS from columns or from a GeoDataFrame's geometry."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from spatialres.arrays import Floats
from spatialres.errors import SpatialResError
from spatialres.sites.columns import column, numbers, rows_named

if TYPE_CHECKING:
    from pyproj import CRS

_LONGITUDE = {"lon", "long", "lng", "longitude", "longitud"}
_LATITUDE = {"lat", "latitude", "latitud"}


class Coordinates(NamedTuple):
    values: Floats  # NaN where a row has none.
    axes: tuple[str, ...]
    crs: CRS | None


def geometry_of(frame: pd.DataFrame) -> Any:
    """The active geometry of a GeoDataFrame, or None."""
    if getattr(type(frame), "active_geometry_name", None) is None:
        return None
    return frame.geometry if frame.active_geometry_name in frame.columns else None


def read_coordinates(
    frame: pd.DataFrame, coords: str | Sequence[str] | None, crs: Any
) -> Coordinates | None:
    """The frame's coordinates, checked against their CRS; None if it has none."""
    geometry = geometry_of(frame)
    planar = isinstance(crs, str) and crs.lower() == "planar"
    system = None if planar or crs is None else _parse_crs(crs)
    if coords is not None:
        axes = (coords,) if isinstance(coords, str) else tuple(coords)
        if not 1 <= len(axes) <= 3 or len(set(axes)) < len(axes):
            raise SpatialResError(f"coords takes one to three different columns, not {axes}.")
        values = np.column_stack([numbers(column(frame, name)) for name in axes])
        if crs is None and geometry is not None and len(axes) > 1:
            centres = centroids(geometry)[:, :2]
            if np.allclose(values[:, :2], centres, rtol=1e-9, equal_nan=True):
                system = geometry.crs
        if not planar:
            _check_names(values, axes, system)
    elif geometry is not None:
        own = geometry.crs
        if system is not None and own is not None and not own.equals(system, True):
            raise SpatialResError(
                f"The geometry's CRS is {own.name!r}, but crs says {system.name!r}. Leave crs "
                "out, or reproject the data first."
            )
        system = None if planar else system or own
        values = centroids(geometry if own or not system else geometry.set_crs(system))
        geographic = system is not None and system.is_geographic
        names = ("longitude", "latitude", "height") if geographic else ("x", "y", "z")
        axes = names[: values.shape[1]]
    elif crs is not None:
        raise SpatialResError("crs is given without coordinates. Name their columns in coords.")
    else:
        return None
    if system is not None and len(axes) == 1:
        raise SpatialResError("A CRS needs two coordinates. For a transect, leave crs out.")
    if system is not None and system.is_geographic:
        check_degrees(values, axes, system, frame.index)
    return Coordinates(values, axes, system)


def centroids(geometry: Any) -> Floats:
    """Where each geometry stands, with its height if all are points at differing heights."""
    import shapely

    shapes = np.array(geometry.to_numpy(), dtype=object)
    present = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
    shapes = shapes[present]
    if (shapely.get_type_id(shapes) != shapely.GeometryType.POINT).any():
        if geometry.crs is not None and geometry.crs.is_geographic:
            west, _, east, _ = shapely.bounds(shapes).T
            split = east - west > 180  # By the 180° meridian.
            shapes[split] = shapely.transform(
                shapes[split], lambda xy: np.column_stack([xy[:, 0] % 360, xy[:, 1]])
            )
        shapes = shapely.force_2d(shapely.centroid(shapes))
    values = np.full((len(present), 3), np.nan)
    values[present] = shapely.get_coordinates(shapes, include_z=True)
    if (infinite := np.isinf(values).any(axis=1)).any():
        raise SpatialResError(
            f"The geometry is infinite in {rows_named(geometry.index, infinite)}. Check its CRS."
        )
    heights = values[present, 2]
    return values if len(heights) and np.ptp(heights) > 0 else values[:, :2]


def check_degrees(values: Floats, axes: tuple[str, ...], crs: CRS, labels: pd.Index) -> None:
    """Refuse what cannot be longitude and latitude."""
    degrees = np.abs(np.degrees(values[:, :2] * crs.axis_info[0].unit_conversion_factor))
    for axis, role, limit in ((1, "latitude", 90), (0, "longitude", 360)):
        if (beyond := degrees[:, axis] > limit + 1e-9).any():
            raise SpatialResError(
                f"{axes[axis]!r} is the {role}, but lies beyond ±{limit}° in "
                f"{rows_named(labels, beyond)}. Give longitude first, then latitude; if these "
                "are not degrees, give their projected CRS or crs='planar'."
            )


def _parse_crs(crs: Any) -> CRS:
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    try:
        return CRS.from_user_input(crs)
    except CRSError:
        raise SpatialResError(
            f"{crs!r} is not a known CRS. Give an EPSG code, such as 4326 for longitude and "
            "latitude, or 'planar'."
        ) from None


def _named(axes: tuple[str, ...], words: set[str]) -> int | None:
    """Which of the first two axes has one of these words in its name."""
    for position, name in enumerate(axes[:2]):
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).lower()
        if words & set(re.findall("[a-z]+", spaced)):
            return position
    return None


def _check_names(values: Floats, axes: tuple[str, ...], crs: CRS | None) -> None:
    lon, lat = _named(axes, _LONGITUDE), _named(axes, _LATITUDE)
    if crs is not None and crs.is_geographic:
        if (lat == 0 or lon == 1) and lon != lat and len(axes) > 1:
            raise SpatialResError(
                f"coords gives latitude first. Give longitude first: {axes[1]!r}, {axes[0]!r}."
            )
    elif lon is not None and lat is not None and lon != lat:
        outside = (np.abs(values[:, lat]) > 90) | (values[:, lon] < -180) | (values[:, lon] > 360)
        if not outside.any():
            raise SpatialResError(
                f"{axes[lon]!r} and {axes[lat]!r} could be degrees or positions on a plane. Say "
                "which: crs=4326 for degrees (longitude first), or crs='planar'."
            )
