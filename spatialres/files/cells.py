"""Text cells to numbers, dates and names, with nothing guessed that could be read two ways."""

from __future__ import annotations

import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from spatialres.errors import SpatialResError
from spatialres.files.dates import dotted_months, from_serials, readings
from spatialres.files.footers import LABELS, without_summaries
from spatialres.sites.columns import UNREAD, rows_named

_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "<NA>"]
_MISSING_NUMBERS = [".", "na", "Na", "null", "NAN"]

# A number for each decimal mark, with or without marks between the thousands.
_NUMBERS = {
    point: rf"[-+]?(\d+|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)?"
    rf"(\{point}\d*)?(?<=[\d{point}])([eE][-+]?\d+)?"
    for point, other in ((".", ","), (",", "."))
}


class _NotAllDates(SpatialResError):
    """No option settles this, and the column may be fine as names."""


class Spelling(NamedTuple):
    """What the user said of a file's numbers and dates."""

    decimal: str | None = None
    dayfirst: bool | None = None
    strict: bool = False  # Whether a doubt is an error at once, or only when its column is used.


class _Column(NamedTuple):
    """A column as its distinct cells, so that each is cleaned and parsed only once."""

    codes: Any
    cells: pd.Series  # Clean text, or None where the cell is missing or already a number.
    stored: Any  # The numbers that a workbook held as numbers.

    @classmethod
    def of(cls, values: pd.Series) -> _Column:
        codes, distinct = pd.factorize(values.to_numpy(dtype=object))
        distinct = [*distinct, ""]  # Code −1, a missing cell, takes the last place.
        cells = pd.Series(
            [_clean(c) if isinstance(c, str) else None for c in distinct], dtype=object
        )
        stored = np.array([np.nan if isinstance(c, str) else c for c in distinct], dtype=float)
        return cls(codes, cells.where(~cells.isin(_MISSING), None), stored)

    def spread(self, distinct: Any) -> Any:
        return distinct.take(self.codes)

    def rows(self, which: Any) -> int:
        return int(self.spread(np.asarray(which)).sum())


def _clean(cell: str) -> str:
    if cell.isascii():
        return cell.strip()
    # Full-width letters and no-break spaces become plain; symbols such as ² and µ stay.
    plain = (
        c
        if unicodedata.decomposition(c)[:5] not in ("<wide", "<noBr")
        else unicodedata.normalize("NFKC", c)
        for c in cell
    )
    return unicodedata.normalize("NFC", "".join(plain)).replace("−", "-").strip()


def typed(frame: pd.DataFrame, spelling: Spelling, all_text: bool) -> pd.DataFrame:
    """The frame with its text columns read. Ambiguous ones are listed in its attrs.

    Unless the file had `all_text`, whole numbers stored as text are codes, and stay so.
    """
    frame = frame.rename(columns=lambda name: _clean(str(name)))
    columns: dict[int, _Column] = {}
    for position in range(frame.shape[1]):
        values = frame.iloc[:, position]
        if all_text and (plain := _plain_numbers(values, spelling)) is not None:
            frame.isetitem(position, plain)
        elif all_text or (
            values.dtype.kind == "O"
            and types.infer_dtype(values) == "string"
            and not isinstance(values.dtype, pd.CategoricalDtype)
        ):
            columns[position] = _Column.of(values)
    marks = {position: _marks(column) for position, column in columns.items()}
    settled = {next(iter(found)) for found in marks.values() if len(found) == 1}
    if any(dtype.kind == "f" for dtype in frame.dtypes) and not settled:
        settled = {"."}

    unread = {}
    for position, column in columns.items():
        values = frame.iloc[:, position]
        try:
            if not all_text and column.cells.dropna().str.isdecimal().all():
                read = _names(column)
            elif marks[position]:
                read = _numbers(
                    column, values, _decimal(marks[position], settled, spelling, column, values)
                )
            else:
                read = _dates(column, values, spelling.dayfirst)
        except SpatialResError as error:
            unread[values.name], read = str(error), _names(column)
            if spelling.strict and not isinstance(error, _NotAllDates):
                raise
        frame.isetitem(position, pd.Series(read, index=frame.index))
    if all_text:
        frame = without_summaries(frame) if len(frame) else frame
        if not len(frame):
            raise SpatialResError("The file has a header but no rows.")
        frame = frame.copy()
        for position in range(frame.shape[1]):
            frame.isetitem(position, from_serials(_whole(frame.iloc[:, position])))
    frame.attrs = {UNREAD: unread} if unread else {}
    return frame


def _plain_numbers(values: pd.Series, spelling: Spelling) -> pd.Series | None:
    """The quick way, for a column whose numbers can only have a decimal point."""
    head = values.iloc[:50].astype(str)
    if spelling.decimal == "," or not head.str.fullmatch(r"-?\d+\.\d{5,}(e-?\d+)?").any():
        return None
    try:
        return values.mask(values.isin(_MISSING)).astype(float)
    except ValueError:
        return None


def _whole(values: pd.Series) -> pd.Series:
    if values.dtype.kind == "f" and (values.abs() < 2**53).all() and (values % 1 == 0).all():
        return values.astype(np.int64)
    return values


def _names(column: _Column) -> Any:
    stored = [None if np.isnan(number) else f"{number:.15g}" for number in column.stored]
    cells = column.cells.where(column.cells.notna(), pd.Series(stored, dtype=object))
    if cells.dropna().str.upper().isin(["TRUE", "FALSE"]).all() and cells.notna().any():
        return column.spread(
            pd.array(cells.str.upper().map({"TRUE": True, "FALSE": False}), "boolean")
        )
    return column.spread(cells.where(cells.notna(), np.nan).to_numpy())


def _fits(column: _Column, mark: str) -> Any:
    cells = column.cells.fillna("")
    return (cells.str.fullmatch(_NUMBERS[mark]) & ~cells.isin([".", ","])).to_numpy(dtype=bool)


def _marks(column: _Column) -> set[str]:
    """The decimal marks under which most of the column is numbers; none if it is not numeric."""
    if dotted_months(column.cells.dropna()):
        return set()
    stored, present = (
        ~np.isnan(column.stored),
        column.cells.notna() & ~column.cells.isin(_MISSING_NUMBERS),
    )
    counts = {mark: column.rows(_fits(column, mark) | stored) for mark in _NUMBERS}
    most = max(counts.values())
    if 2 * most < column.rows(present | stored) or column.cells.str.fullmatch(r"\d{16,}").any():
        return set()  # Long runs of digits are identifiers, which floats would merge.
    return {mark for mark, count in counts.items() if count == most}


def _decimal(
    marks: set[str], settled: set[str], spelling: Spelling, column: _Column, values: pd.Series
) -> str:
    """The column's decimal mark: as given, as its cells show, or as the other columns show."""
    if spelling.decimal or len(marks) == 1:
        return spelling.decimal or next(iter(marks))
    marked = column.cells.fillna("").str.contains("[.,]").to_numpy(dtype=bool) & _fits(column, ".")
    doubtful = column.cells[marked]
    points = not doubtful.str.contains(",").any()
    if doubtful.empty or (points and "," not in settled):
        return "."
    if len(settled) == 1 and not points:
        return next(iter(settled))
    raise SpatialResError(
        f"In column {values.name!r}, the mark in {doubtful.iloc[0]!r} "
        f"({rows_named(values.index[column.spread(marked)][:1])}) could be a decimal mark or "
        "separate thousands. Give the decimal mark with decimal= (--decimal)."
    )


def _numbers(column: _Column, values: pd.Series, mark: str) -> Any:
    """Floats; or, with stray text left in place, a column that fails by name when it is used."""
    fits, cells = _fits(column, mark), column.cells.mask(column.cells.isin(_MISSING_NUMBERS))
    plain = cells[fits].str.replace(r"[ ',]" if mark == "." else r"[ '.]", "", regex=True)
    numbers = column.stored.copy()
    numbers[fits] = plain.str.replace(",", ".").to_numpy(dtype=object).astype(float)
    infinite = cells.fillna("").str.fullmatch(r"(?i)[-+]?inf(inity)?").to_numpy(dtype=bool)
    numbers[infinite] = cells[infinite].to_numpy(dtype=object).astype(float)
    if _are_codes(column, plain, numbers[fits], fits):
        return _names(column._replace(cells=cells.str.replace(",", ".")))
    stray = cells.notna().to_numpy() & np.isnan(numbers)
    if not stray.any():
        return column.spread(numbers)
    mixed = np.array([int(n) if n.is_integer() else n for n in numbers.tolist()], dtype=object)
    return column.spread(np.where(stray, cells, mixed))


def _are_codes(column: _Column, cells: pd.Series, numbers: Any, fits: Any) -> bool:
    """Whether repeated labels such as 1.1 and 1.10, or 01 and 1, would merge as numbers."""
    counts = np.bincount(column.codes[column.codes >= 0], minlength=len(fits))[fits]
    if not len(counts) or counts.min() < 2:
        return False
    return cells.str.replace(r"[.,]0+$", "", regex=True).nunique() > len(np.unique(numbers))


def _dates(column: _Column, values: pd.Series, dayfirst: bool | None) -> Any:
    """Dates, periods or times of day, if most cells are; otherwise names."""
    found, filled = (
        readings(column.cells, dayfirst),
        column.cells.notna() | ~np.isnan(column.stored),
    )
    most = max((column.rows(parsed.notna()) for parsed in found), default=0)
    if 2 * most <= column.rows(filled):
        return _names(column)
    first, *others = [parsed for parsed in found if column.rows(parsed.notna()) == most]
    summary = column.cells.fillna("").str.fullmatch(LABELS).to_numpy(dtype=bool)
    stray = column.spread((filled & first.isna()).to_numpy() & ~summary)
    if stray.any():
        raise _NotAllDates(
            f"Column {values.name!r} holds dates, but {_names(column)[stray][0]!r} "
            f"({rows_named(values.index[stray][:1])}) is not one of their form. Correct or empty "
            f"that cell; if these are codes, write factor({values.name})."
        )
    for other in others:
        if (differs := (other != first) & first.notna()).any():
            raise SpatialResError(
                f"In column {values.name!r}, a date such as {column.cells[differs].iloc[0]!r} "
                "can be read in two ways. Give dayfirst=True or False (--dayfirst or "
                "--monthfirst); if the year comes first, write it with four digits."
            )
    return column.spread(first.array)
