"""Text cells to numbers, dates and names, with nothing guessed that could be read two ways."""

from __future__ import annotations

import re
import unicodedata
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from spatialres.errors import SpatialResError
from spatialres.sites.columns import UNREAD, rows_named

_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "<NA>"]
_MISSING_NUMBERS = [".", "na", "Na", "null", "NAN", "None"]
_TOTALS = r"(?i)(grand )?(totals?|sums?|mean|average):?"

# A number for each decimal mark, with or without marks between the thousands.
_NUMBERS = {
    point: rf"[-+]?(\d+|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)?"
    rf"(\{point}\d*)?(?<=[\d{point}])([eE][-+]?\d+)?"
    for point, other in ((".", ","), (",", "."))
}
_DATE_LIKE = re.compile(
    r"\d{1,4}[-/. ]\w{1,9}[-/. ]+\d{2,4}|\d{4}[-/]\d{1,2}$|\d{1,2}/\d{4}$|[A-Za-z]{3,9}\.?[- ]\d"
)
_SHORT_YEARS = [f"%{a}{mark}%{b}{mark}%y" for mark in "/.-" for a, b in ("dm", "md", "db")]


class Spelling(NamedTuple):
    """What the user said of a file's numbers and dates."""

    decimal: str | None = None
    dayfirst: bool | None = None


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
        frame.isetitem(position, pd.Series(read, index=frame.index))
    if all_text:
        frame = _without_total(frame.dropna(how="all"))
        if not len(frame):
            raise SpatialResError("The file has a header but no rows.")
        frame = frame.apply(_whole) if frame.columns.is_unique else frame
    frame.attrs = {UNREAD: unread}
    return frame


def _plain_numbers(values: pd.Series, spelling: Spelling) -> pd.Series | None:
    """The quick way, for a column whose numbers can only have a decimal point."""
    head = values.iloc[:50].astype(str)
    if (
        spelling.decimal == ","
        or not head.str.fullmatch(r"-?(0\.\d+|\d+\.(\d{1,2}|\d{4,}))(e-?\d+)?").any()
    ):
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
    stray = cells.notna().to_numpy() & np.isnan(numbers)
    if not stray.any():
        return column.spread(numbers)
    mixed = np.array([int(n) if n.is_integer() else n for n in numbers.tolist()], dtype=object)
    return column.spread(np.where(stray, cells, mixed))


def _dates(column: _Column, values: pd.Series, dayfirst: bool | None) -> Any:
    """Dates or periods, if most cells are; otherwise names."""
    cells = column.cells.dropna()
    if len(cells) and cells.str.fullmatch(r"\d{4}[- ]?Q[1-4]").all():
        quarters = pd.PeriodIndex(column.cells.str.replace(r"[- ]", "", regex=True), freq="Q")
        return column.spread(quarters.array)
    examples = [cell for cell in cells.iloc[:: len(cells) // 20 + 1] if _DATE_LIKE.match(cell)]
    if not examples:
        return _names(column)
    readings = {}
    for form in _formats(examples, dayfirst):
        parsed = pd.to_datetime(column.cells, format=form, errors="coerce", utc=True)
        readings[form] = parsed.dt.tz_localize(None)
    most = max((column.rows(parsed.notna()) for parsed in readings.values()), default=0)
    if 2 * most <= column.rows(column.cells.notna() | ~np.isnan(column.stored)):
        return _names(column)
    first, *others = [parsed for parsed in readings.values() if column.rows(parsed.notna()) == most]
    stray = ((column.cells.notna() & first.isna()) | ~np.isnan(column.stored)).to_numpy()
    stray = stray & ~column.cells.fillna("").str.fullmatch(_TOTALS).to_numpy(dtype=bool)
    if stray.any():
        cell = _names(column)[column.spread(stray)][0]
        raise SpatialResError(
            f"Column {values.name!r} holds dates, but {cell!r} "
            f"({rows_named(values.index[column.spread(stray)][:1])}) is not one of their form. "
            "Correct or empty that cell, or delete the row if it holds units."
        )
    for other in others:
        if (differs := (other != first) & first.notna()).any():
            raise SpatialResError(
                f"In column {values.name!r}, a date such as {column.cells[differs].iloc[0]!r} "
                "could have its day or its month first. Say which with dayfirst=True or False "
                "(--dayfirst or --monthfirst)."
            )
    return column.spread(first.array)


def _formats(examples: list[str], dayfirst: bool | None) -> list[str]:
    """The forms that pandas sees in some cells, with day and month in either order."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        seen = {guess_datetime_format(cell, first) for cell in examples for first in (True, False)}
    forms = {form for form in seen if form and "%Y" in form and not re.match("%Y.%d", form)}
    forms |= {form.replace("%B", "%b") for form in forms} | {
        form.replace("%b", "%B") for form in forms
    }
    if any(re.match(r"\d{4}-\d", cell) for cell in examples):
        forms.add("ISO8601")
    forms |= {*_SHORT_YEARS, "%m/%Y", "%b %Y", "%b-%y", "%d %b %y"}
    ruled_out = {None: (), True: ("%m/%d", "%m.%d", "%m-%d"), False: ("%d/%m", "%d.%m", "%d-%m")}
    return sorted(form for form in forms if not form.startswith(ruled_out[dayfirst]))


def _without_total(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop a last row that holds the columns' sums or means, which is no observation."""
    if len(frame) < 4:
        return frame
    last, body = frame.iloc[-1], frame.iloc[:-1]
    summaries = 0
    numeric = [
        k
        for k, cell in enumerate(last)
        if isinstance(cell, int | float | np.number) and pd.notna(cell)
    ]
    for k in numeric:
        values = pd.to_numeric(body.iloc[:, k], errors="coerce")
        if values.nunique() > 2:
            summaries += bool(
                np.isclose(last.iloc[k], [values.sum(), values.mean()], 1e-4, 0).any()
            )
    labels = [
        k for k, cell in enumerate(last) if isinstance(cell, str) and re.fullmatch(_TOTALS, cell)
    ]
    labelled = any(not (body.iloc[:, k] == last.iloc[k]).any() for k in labels)
    if summaries and (labelled or (summaries == len(numeric) and last.isna().any())):
        return body.infer_objects()
    if labelled:
        raise SpatialResError(
            f"The last row ({rows_named(frame.index[-1:])}) is labelled {last.iloc[labels[0]]!r}, "
            "so it seems to be no observation. Delete it, or give it another label."
        )
    return frame
