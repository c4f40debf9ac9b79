"""Finding a frame's columns, and checking what they hold."""

import difflib
from collections.abc import Hashable

import numpy as np
import pandas as pd
from pandas.api import types

from spatialres.arrays import Floats, Mask
from spatialres.errors import SpatialResError, listed

# In a frame's attrs: the columns that a file left ambiguous, each with the message for its use.
UNREAD = "spatialres_unread"


def _plain(name: Hashable) -> str:
    return "_".join(str(name).casefold().split())


def find_column(frame: pd.DataFrame, name: Hashable) -> Hashable | None:
    """The column that `name` means: itself, or else the one that differs in case or spaces."""
    matches = [column for column in frame.columns if column == name] or [
        column for column in frame.columns if _plain(column) == _plain(name)
    ]
    if len(matches) > 1:
        raise SpatialResError(
            f"{name!r} could be any of the columns {listed(map(repr, matches))}. Rename them."
        )
    return matches[0] if matches else None


def column(frame: pd.DataFrame, name: Hashable, as_names: bool = False) -> pd.Series:
    """A column, or a level of the index. `as_names` means that only its levels matter."""
    found = find_column(frame, name)
    if found is not None:
        if not as_names and found in frame.attrs.get(UNREAD, {}) and frame[found].dtype.kind == "O":
            raise SpatialResError(frame.attrs[UNREAD][found])
        return frame[found].rename(name)
    if name in frame.index.names:
        return pd.Series(frame.index.get_level_values(name), index=frame.index, name=name)
    names = [str(known) for known in frame.columns]
    close = difflib.get_close_matches(str(name), names, n=1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    raise SpatialResError(f"There is no column {name!r}. {hint}The columns: {listed(names, 20)}.")


def rows_named(labels: pd.Index, which: Mask | None = None) -> str:
    """'row 3' or 'rows 3, 8', by the labels' own name if they have one, such as 'line'."""
    chosen = labels if which is None else labels[which]
    noun = "line" if labels.name == "line" else "row"
    return f"{noun}{'' if len(chosen) == 1 else 's'} {listed(chosen)}"


def blank(values: pd.Series) -> Mask:
    """Which cells are missing, or hold nothing but spaces."""
    missing = values.isna().to_numpy()
    if types.is_object_dtype(values) or isinstance(values.dtype, pd.StringDtype):
        empty = [cell for cell in values.unique() if isinstance(cell, str) and not cell.strip()]
        missing = missing | values.isin(empty).to_numpy()
    return missing


def check_spellings(values: pd.Series) -> None:
    """Refuse a rare level that differs from a common one only in case or a full stop.

    Levels of like frequency, such as the genotypes AA and Aa, are taken to be meant.
    """
    if not (types.is_object_dtype(values) or isinstance(values.dtype, pd.StringDtype)):
        return
    counts = values.value_counts()
    usual: dict[str, tuple[object, int]] = {}
    for level, count in zip(counts.index.tolist(), counts.tolist(), strict=True):
        common, most = usual.setdefault(str(level).casefold().strip(" ."), (level, count))
        if count <= 2 and most >= 4 * count:
            raise SpatialResError(
                f"Column {values.name!r} has both {common!r} and {level!r} (in "
                f"{rows_named(values.index, values.isin([level]).to_numpy())}). Spell them alike "
                "or, if they differ, rename one."
            )


def numbers(values: pd.Series, remedy: str = "Correct or empty those cells.") -> Floats:
    """A column as floats, with NaN where it is missing. Text and infinities are errors."""
    if values.dtype.kind in "mMc":
        raise SpatialResError(f"Column {values.name!r} must hold numbers, not {values.dtype}.")
    parsed = values
    if not types.is_numeric_dtype(values):
        parsed = pd.to_numeric(values.astype(object), errors="coerce")
        text = parsed.isna().to_numpy() & ~blank(values)
        if text.any():
            if text[0] and text.sum() == 1:
                remedy = "If that is a row of units, delete it; if not, correct or empty the cell."
            raise SpatialResError(
                f"Column {values.name!r} should hold numbers, but has text "
                f"({listed(map(repr, values[text].unique()), 3)}) in "
                f"{rows_named(values.index, text)}. {remedy}"
            )
    result = parsed.to_numpy(dtype=float, na_value=np.nan)
    if (infinite := np.isinf(result)).any():
        raise SpatialResError(
            f"Column {values.name!r} is infinite in {rows_named(values.index, infinite)}. "
            "Correct or empty those cells."
        )
    return result
