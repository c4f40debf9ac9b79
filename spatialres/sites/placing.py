"""Placing new rows in the space of existing sites."""

from __future__ import annotations

import numpy as np
import pandas as pd

from spatialres.arrays import Floats
from spatialres.errors import SpatialResError
from spatialres.sites.columns import find_column
from spatialres.sites.coordinates import geometry_of, locate, shapes_of
from spatialres.sites.crs import reproject
from spatialres.sites.sites import Sites, Where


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
