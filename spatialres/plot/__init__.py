"""Figures. Each takes `ax=` or makes a figure, returns its axes, and never calls `show`.

A figure with several panels returns an array of axes. It takes as many, or one to divide up.

Each takes `color`, `marker`, `markersize` (or `size`, `ms`, `s`), `label`, `linestyle`, `linewidth`
and their kin as matplotlib spells them: one value, or a list with one for each series. Colour
scales take `cmap` or `color`, `vmin`, `vmax`, `norm` and `label`. Where `alpha` is no level of
significance, it is the opacity. A second call on the same axes adds a series.

Maps take an `outline`: a GeoDataFrame, GeoSeries or shapely geometry, reprojected to match. They
have a `scalebar` where the unit is known and one scale holds across the map.
"""

from spatialres.plot.bubbles import bubble
from spatialres.plot.classes import clusters, folds
from spatialres.plot.effects import effect, means, profile
from spatialres.plot.interactions import interaction
from spatialres.plot.lags import cloud, correlogram, variogram_map
from spatialres.plot.maps import field, kriging, surface
from spatialres.plot.matrices import matrix
from spatialres.plot.panels import qq, regression, residuals
from spatialres.plot.space_time_lags import space_time
from spatialres.plot.temporal import acf, pacf, series
from spatialres.plot.variograms import variogram

__all__ = [
    "acf",
    "bubble",
    "cloud",
    "clusters",
    "correlogram",
    "effect",
    "field",
    "folds",
    "interaction",
    "kriging",
    "matrix",
    "means",
    "pacf",
    "profile",
    "qq",
    "regression",
    "residuals",
    "series",
    "space_time",
    "surface",
    "variogram",
    "variogram_map",
]
