"""The user's rows with residuals or kriged values beside them, ready to write."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from spatialres.arrays import Floats
from spatialres.errors import SpatialResError
from spatialres.regression.fit import Fit
from spatialres.sites.coordinates import geometry_of
from spatialres.sites.targets import new_coordinates

if TYPE_CHECKING:
    from spatialres.report.analysis import Analysis


def residual_rows(analysis: Analysis, layer: bool) -> pd.DataFrame:
    """The fitted rows with the best fit's values, and the independent fit's residuals."""
    best = analysis.best
    columns = {
        "fitted": best.fittedvalues,
        "residual": best.residuals("response"),
        "normalized": best.residuals("normalized"),
        "residual_independent": analysis.independent.residuals("response"),
    }
    return _beside(best, best._setting.data.iloc[best._sites.rows], columns, layer)


def kriged_rows(analysis: Analysis, new: pd.DataFrame, layer: bool) -> pd.DataFrame:
    """The new rows with `mean`, `se`, `lower` and `upper` as their last columns."""
    kriged = analysis.best.krige(new)
    return _beside(
        analysis.best, new, {k: kriged[k] for k in ("mean", "se", "lower", "upper")}, layer
    )


def _beside(fit: Fit, rows: pd.DataFrame, added: dict[str, pd.Series], layer: bool) -> pd.DataFrame:
    geometry = geometry_of(rows)
    table = pd.DataFrame(rows if geometry is None else rows.drop(columns=geometry.name))
    table = table.reset_index(drop=table.index.name in (None, "line"), allow_duplicates=True)
    # The user's columns give way to ours by name, never by value. A layer reserves some more.
    taken = {*added, *(["geometry", "geom", "fid"] if layer or geometry is not None else [])}
    names = []
    for name in map(str, table.columns):
        while name.casefold() in taken:
            name += "_input"
        taken.add(name.casefold())
        names.append(name)
    table = table.set_axis(names, axis="columns")
    for name in names:  # A column of mixed numbers and text has no type in a typed format.
        if table[name].dtype.kind == "O":
            table[name] = table[name].astype(object).map(str, na_action="ignore")
    if geometry is not None and not layer:
        table.insert(len(names), "geometry", geometry.to_wkt().to_numpy())
    table = table.assign(**{name: values.to_numpy() for name, values in added.items()})
    if not layer:
        return table
    import geopandas

    if geometry is not None:
        crs = geometry.crs or (fit._sites.space and fit._sites.space.crs)
        return geopandas.GeoDataFrame(table, geometry=geometry.to_numpy(), crs=crs)
    coordinates = _coordinates(fit, rows)
    points = geopandas.points_from_xy(*coordinates.T)
    points[np.isnan(coordinates).any(axis=1)] = None
    return geopandas.GeoDataFrame(table, geometry=points, crs=fit._sites.located()[0].crs)


def _coordinates(fit: Fit, rows: pd.DataFrame) -> Floats:
    if fit._sites.space is None or len(fit._sites.space.axes) < 2:
        raise SpatialResError("A GeoPackage needs two coordinates. Write a .csv file instead.")
    return new_coordinates(fit._sites, fit._setting.where, rows, {})
