"""Whatever a user passes as data, as a pandas frame."""

from typing import Any

import pandas as pd

from spatialres.errors import SpatialResError


def as_frame(data: Any) -> pd.DataFrame:
    """The data as a frame with rows."""
    if not isinstance(data, pd.DataFrame):
        raise SpatialResError(
            f"The data must be a DataFrame or GeoDataFrame, not {type(data).__name__}."
        )
    if not len(data):
        raise SpatialResError("The data have no rows.")
    return data
