"""The picture of a correlation matrix."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from spatialres.errors import SpatialResError
from spatialres.fit import Fit
from spatialres.plot import style

_MOST_PIXELS = 1000


def matrix(correlations: Any, *, ax: Axes | None = None) -> Axes:
    """A correlation matrix, or that of a fit's errors, in the order of its rows."""
    if isinstance(correlations, Fit):
        if correlations.name == "independent":
            raise SpatialResError("An independent fit's correlation matrix is the identity.")
        covariance = correlations.covariance()
        deviations = np.sqrt(np.diag(covariance))
        correlations = covariance / deviations / deviations[:, None]
    values = np.asarray(correlations)
    if values.ndim != 2 or len(values) != values.shape[1]:
        raise SpatialResError(
            "This figure takes a square matrix, as from correlation.matrix(data)."
        )
    ax, size = style.one_panel(ax), len(values)
    step, signed = -(-size // _MOST_PIXELS), values.min() < 0
    image = ax.imshow(
        values[::step, ::step],
        cmap=style.DIVERGING if signed else "Blues",
        vmin=-1 if signed else 0,
        vmax=1,
        extent=(0.5, size + 0.5, size + 0.5, 0.5),
        interpolation="nearest" if size <= 400 else "antialiased",
    )
    style.colorbar(ax, image, "Correlation")
    ax.grid(False)
    if size <= 30 and isinstance(correlations, pd.DataFrame):
        style.name_ticks(ax.xaxis, range(1, size + 1), correlations.columns)
        style.name_ticks(ax.yaxis, range(1, size + 1), correlations.index)
    else:
        style.label(ax, "Row", "Row")
    return ax
