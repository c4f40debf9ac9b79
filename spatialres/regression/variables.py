"""Deciding whether a formula's variable is a number or a factor, and reading it as that."""

import numpy as np
import pandas as pd
from pandas.api import types

from spatialres.errors import SpatialResError
from spatialres.sites.columns import blank, check_spellings, numbers

_NUMBER_LIKE = r"\s*[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?\s*[%°]?\s*"
_MOST_CODES = 20


def read_variable(values: pd.Series, role: str | None) -> pd.Series:
    """Floats or a categorical, missing where the cell is empty.

    `role` is "number" or "factor" where the formula or an earlier fit settles it.
    """
    if isinstance(values.dtype, pd.PeriodDtype) and role != "factor":
        values = values.dt.to_timestamp()
    if role == "factor" or (role is None and _is_factor(values)):
        if isinstance(values.dtype, pd.CategoricalDtype):
            return values
        present = ~blank(values)
        check_spellings(values)
        if values.dtype.kind == "M":
            values = values.astype(str).str.removesuffix(" 00:00:00")
        if values.dtype.kind == "f" and (values[present] % 1 == 0).all():
            values = values.astype("Int64")
        return values.astype(object).where(present).astype("category")
    if values.dtype.kind in "mM":  # Days, since 1970 for dates, as in R.
        if values.dtype.kind == "M":
            values = values - pd.Timestamp("1970-01-01", tz=values.dt.tz)
        values = values / pd.Timedelta(days=1)
    remedy = "Correct or empty those cells"
    remedy += f"; if it is a factor, write factor({values.name})." if role is None else "."
    return pd.Series(numbers(values, remedy), index=values.index, name=values.name)


def _is_factor(values: pd.Series) -> bool:
    if isinstance(values.dtype, pd.CategoricalDtype) or values.dtype.kind == "b":
        return True
    if types.is_numeric_dtype(values) or values.dtype.kind in "mM":
        return False
    counts = values[~blank(values)].value_counts()
    cells = pd.Series(counts.index.astype(str))
    number_like = cells.str.fullmatch(_NUMBER_LIKE).to_numpy(dtype=bool)
    if np.sum(counts.to_numpy()[number_like]) * 2 <= counts.sum():
        return True
    if not all(isinstance(cell, str) for cell in counts.index) or not cells.str.isdecimal().all():
        return False
    if len(cells) > _MOST_CODES:
        raise SpatialResError(
            f"Column {values.name!r} holds whole numbers stored as text, which could be amounts "
            f"or codes. Convert it with pd.to_numeric, or write factor({values.name})."
        )
    return True
