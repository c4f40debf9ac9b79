"""Figures. Each takes `ax=` or makes a figure, returns its axes, and never calls `show`.

A figure with several panels returns an array of axes. It takes as many, or one to divide up.
"""

from spatialres.plot.effects import effect, means, profile
from spatialres.plot.interactions import interaction
from spatialres.plot.maps import bubble, field, kriging
from spatialres.plot.matrices import matrix
from spatialres.plot.panels import qq, regression, residuals
from spatialres.plot.temporal import acf, pacf, series
from spatialres.plot.variograms import cloud, correlogram, variogram, variogram_map

__all__ = [
    "acf",
    "bubble",
    "cloud",
    "correlogram",
    "effect",
    "field",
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
    "variogram",
    "variogram_map",
]
