"""Finding a frame's columns, and checking what they hold."""

import difflib
from collections.abc import Hashable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from spatialres.arrays import Floats, Mask
from spatialres.errors import SpatialResError, listed

# In a frame's attrs: the columns that a file left ambiguous, each with the message for its use.
UNREAD = "spatialres_unread"
# In the attrs of a frame and its columns: the user has said which values stand for missing.
CODES_GIVEN = "spatialres_missing_given"

# What loggers, archives and rasters write for a missing value, in either precision.
_NINES = [round(10**whole - 0.1**part, part) for whole in range(2, 8) for part in range(5)]
_USUAL_CODES = np.array(
    [*_NINES, *(-n for n in _NINES), -9.99, -6999, -7999, -32767, -32768, -3.4028235e38]
)
_USUAL_CODES = np.union1d(_USUAL_CODES, _USUAL_CODES.astype(np.float32))

_AMOUNT = r"[-+−]?[.,]?\d[\d.,]*(?:e[-+]?\d+|d[-+]\d+)?"
_CENSORED = rf"(?:[<>≤≥]=?) ?(?:{_AMOUNT}|[a-z]{{2,4}})|n\.?d\.?|b\.?d\.?l\.?|b?lo[dq]|trace"
_DEGREES = r".*\d ?[°º].*|\d+[.,]\d+ ?[nsew]|[nsew] ?\d+[.,]\d{3,}"
_MOST_CODES = 20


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
    missing = values.isna().to_numpy(dtype=bool)
    if values.dtype.kind in "OU" and not isinstance(values.dtype, pd.PeriodDtype):
        empty = [cell for cell in values.unique() if isinstance(cell, str) and not cell.strip()]
        if empty:
            return missing | values.astype(object).isin(empty).to_numpy()
    elif values.dtype.kind == "f":  # In Arrow, NaN is not null.
        return np.isnan(values.to_numpy(dtype=float, na_value=np.nan))
    return missing


def missing_codes(codes: Any) -> tuple[list[str], list[float]]:
    """The codes for a missing value as text, and those that are numbers as numbers."""
    codes = list(codes) if types.is_list_like(codes) and not isinstance(codes, dict) else [codes]
    if not all(isinstance(code, str | Real) and not isinstance(code, bool) for code in codes):
        raise SpatialResError(f"missing takes numbers or text, such as -9999, not {listed(codes)}.")
    texts = [str(code).strip() for code in codes]
    amounts = pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce").dropna()
    return texts, amounts.astype(float).tolist()


def with_missing(frame: pd.DataFrame, codes: Any) -> pd.DataFrame:
    """A frame in which these values are missing, and no other is suspected of being a code."""
    if codes is None:
        return frame
    texts, amounts = missing_codes(codes)
    frame = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        values = frame.iloc[:, position]
        if dtype.kind in "iuf":
            precision = np.float32 if dtype.kind == "f" and dtype.itemsize == 4 else float
            held = values.to_numpy(dtype=precision, na_value=np.nan)
            coded = np.isin(held, np.array(amounts, dtype=precision))
        elif dtype.kind in "OU" and dtype.name != "geometry":
            cells = values.astype(str).str.strip()
            distinct = pd.Series(cells.unique(), dtype=object)
            same = distinct[pd.to_numeric(distinct, errors="coerce").isin(amounts)]
            coded = cells.isin([*texts, *same]).to_numpy(dtype=bool)
        else:
            continue
        if coded.any():
            values = values.mask(coded)
            if isinstance(dtype, pd.CategoricalDtype):
                values = values.cat.remove_unused_categories()
            elif dtype.kind in "OU" and _are_amounts(values):  # The code alone had made it text.
                values = pd.to_numeric(values.astype(object))
            frame.isetitem(position, values)
    frame.attrs = {**frame.attrs, CODES_GIVEN: True}
    return frame


def _are_amounts(values: pd.Series) -> bool:
    cells = pd.Series(values.dropna().unique()).astype(str)
    return bool(cells.str.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?").all())


def is_factor(values: pd.Series) -> bool:
    """Whether text that a formula uses bare is a factor. Spoilt amounts are an error."""
    if values.dtype.kind not in "OU":
        return False
    counts = values[~blank(values)].astype(object).value_counts()
    held = types.infer_dtype(counts.index)
    if held in ("date", "datetime", "datetime64", "timedelta", "period", "empty"):
        return False
    cells = pd.Series([str(cell).strip().lower() for cell in counts.index], dtype=object)

    def like(pattern: str) -> Mask:
        return cells.str.fullmatch(pattern).to_numpy(dtype=bool)

    def most(which: Mask) -> bool:
        return bool(which.mean() > 0.5 or counts[which].sum() > counts.sum() / 2)

    def refuse(what: str, which: Mask, remedy: str) -> SpatialResError:
        rows = values.astype(object).isin(counts.index[which]).to_numpy()
        return SpatialResError(
            f"Column {values.name!r} should hold numbers, but has {what} "
            f"({listed(map(repr, counts.index[which]), 3)}) in {rows_named(values.index, rows)}. "
            f"{remedy}; if it is a factor, write factor({values.name})."
        )

    amount, censored = like(_AMOUNT), like(_CENSORED)
    if amount.any() and censored.any() and most(amount | censored):
        remedy = "Put numbers in their place, or drop them with missing= (--missing)"
        raise refuse("censored values", censored, remedy)
    # Brackets mark a negative in accounts, but an error or an estimate in a scientist's table.
    if (signed := like(rf"\({_AMOUNT}\)|{_AMOUNT}-")).any() and most(amount | signed):
        remedy = "If those are negative, write them with a minus sign in front"
        raise refuse("brackets or a trailing minus", signed, remedy)
    with_unit = like(rf"[$€£]?{_AMOUNT} ?[^\d\s]{{0,8}}") & ~amount
    measured = with_unit & (like(r".*%") | (like(r".*\d[.,]\d.*") & (len(cells) > _MOST_CODES)))
    if most(measured := measured | like(_DEGREES)):
        raise refuse("units or directions", measured, "Write them as plain numbers")
    if held == "string" and amount.all():
        if like(r"0\d+|\d{16,}").any() or like(r"\d+(\.\d+){2,}").all():
            return True
        if like(r"\d+").all():
            if len(cells) <= _MOST_CODES:
                return True
            raise SpatialResError(
                f"Column {values.name!r} holds whole numbers stored as text, which could be "
                f"amounts or codes. Convert it with pd.to_numeric, or write factor({values.name})."
            )
    return not most(amount)


def check_spellings(values: pd.Series) -> None:
    """Refuse a rare level that differs from a common one only in case or a full stop.

    Levels of like frequency, such as the genotypes AA and Aa, are taken to be meant.
    """
    if values.dtype.kind not in "OU" or isinstance(values.dtype, pd.CategoricalDtype):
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
            elif values[text].nunique() <= 2:
                remedy += " Text that stands for no value can be named with missing= (--missing)."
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
    if not values.attrs.get(CODES_GIVEN):
        _check_codes(result, values)
    return result


def _check_codes(held: Floats, values: pd.Series) -> None:
    """Refuse a −9999 or its kin that lies far outside the other values."""
    ends = [np.fmin.reduce(held, initial=0), np.fmax.reduce(held, initial=0)]
    for code in np.intersect1d(ends, _USUAL_CODES):
        others = np.unique(held[~np.isin(held, _USUAL_CODES) & ~np.isnan(held)])
        if not len(others) or (0 < code < 100 and (held == code).sum() < 2):  # One 99 may be real.
            continue
        gap, spread = max(others[0] - code, code - others[-1]), others[-1] - others[0]
        far = gap > max(abs(code) / 2, spread if code < 0 else 5 * spread)
        # Amounts that are never negative may be widely spread, as heights and rainfall are.
        if far or (code < 0 <= others[0] and gap > 3 * spread / len(others)):
            raise SpatialResError(
                f"Column {values.name!r} has {code:.8g} in "
                f"{rows_named(values.index, held == code)}, far from its other values. If that "
                f"stands for a missing value, give missing={code:.8g} (--missing {code:.8g}); if "
                "it is real, missing=[] (--missing '')."
            )
