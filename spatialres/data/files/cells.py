"""Text cells to numbers, dates and names. A column changes type only if it has one reading."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spatialres.data.files.grid import bytes_of, trimmed
from spatialres.data.files.options import Options
from spatialres.data.sites.columns import UNREAD, column, find_column, rows_named, with_missing
from spatialres.data.sites.dates import PLAIN, parse_dates
from spatialres.errors import SpatialResError, listed
from spatialres.parallel import thread_count

_MISSING_NUMBERS = [".", "na", "Na", "null", "NAN"]
# A number for each decimal mark, with or without marks between the thousands.
_NUMBERS = {
    point: rf"[-+]?((\d+|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)(\{point}\d*)?|\{point}\d+)"
    r"([eE][-+]?\d+)?|(?i:[-+]?inf(inity)?)"
    for point, other in ((".", ","), (",", "."))
}
_SAMPLE = 500
_DATE_NAME = re.compile(r"(?i)((sampl|survey|obs)[a-z]*\W?_?)?(date(\W?_?time)?|datum|fecha)")


def clean(cell: str) -> str:
    """Full-width letters and no-break spaces become plain; symbols such as ² and µ stay."""
    odd = ("<wide", "<noBr")
    plain = (
        unicodedata.normalize("NFKC", c) if unicodedata.decomposition(c)[:5] in odd else c
        for c in cell
    )
    return unicodedata.normalize("NFC", "".join(plain)).replace("−", "-").strip()


def cleaned(cells: Any, options: Options) -> Any:
    """Cells without spaces around them, and null where they are missing."""
    highest = max((data.max() for data in bytes_of(cells)), default=0)
    if highest > 127:
        distinct = pc.unique(cells).drop_null()
        plain = [cell if cell.isascii() else clean(cell) for cell in distinct.to_pylist()]
        cells = pa.chunked_array([plain], pa.string()).take(pc.index_in(cells, distinct))
    lettered = highest >= ord("A") or options.missing is not None
    return _without(trimmed(cells), options.marks if lettered else [""])


def _without(cells: Any, marks: list[str]) -> Any:
    marked = (
        pc.equal(pc.binary_length(cells), 0) if marks == [""] else pc.is_in(cells, pa.array(marks))
    )
    return pc.if_else(marked, None, cells) if _any(marked) else cells


def _holds(cells: Any, signs: str) -> bool:
    """False if none of these signs is in any cell."""
    return any((data == ord(sign)).any() for data in bytes_of(cells) for sign in signs)


def _like(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _all(which: Any) -> bool:
    return bool(pc.all(which, min_count=0).as_py())


def _any(which: Any) -> bool:
    return bool(pc.any(which).as_py())


def _sample(cells: Any) -> Any:
    cells = cells.drop_null() if 2 * cells.null_count > len(cells) else cells
    step = len(cells) // _SAMPLE + 1
    return (
        pa.chunked_array([chunk[::step] for chunk in cells.chunks], pa.string())
        .drop_null()
        .combine_chunks()
    )


def _plain(cells: Any, mark: str) -> Any:
    """The cells that are numbers, as Python writes numbers; and null for the others."""
    cells = pc.if_else(_like(cells, _NUMBERS[mark]), cells, None)
    for old, new in ((" ", ""), ("'", ""), ("," if mark == "." else ".", ""), (",", ".")):
        cells = pc.replace_substring(cells, old, new)
    return cells


def amounts(cells: Any, mark: str) -> Any:
    """Floats, and null for what is no number with this decimal mark."""
    with suppress(pa.ArrowInvalid):
        if mark == ".":
            return pc.cast(cells, pa.float64())
        if not _holds(cells, "."):
            return pc.cast(pc.replace_substring(cells, ",", "."), pa.float64())
    return pc.cast(_plain(cells, mark), pa.float64())


def _marks(cells: Any) -> set[str]:
    """The decimal marks under which most of the cells are numbers."""
    sample = _without(_sample(cells), _MISSING_NUMBERS).drop_null()
    counts = {mark: pc.sum(_like(sample, _NUMBERS[mark])).as_py() or 0 for mark in _NUMBERS}
    if 2 * max(counts.values()) < len(sample):
        return set()
    if counts["."] == counts[","] and len(cells) > _SAMPLE and _holds(cells, ".,"):
        counts = {mark: pc.sum(_like(cells, _NUMBERS[mark])).as_py() or 0 for mark in _NUMBERS}
    return {mark for mark, count in counts.items() if count == max(counts.values())}


def typed(frame: pd.DataFrame, texts: dict[int, Any], options: Options, kind: str) -> pd.DataFrame:
    """The frame with `texts`, read, at their positions. Doubtful columns stay text.

    Only in the `kind` "text" do all columns share a decimal mark. In a "typed" file, whole
    numbers that are stored as text are codes.
    """
    names, index = list(frame.columns), frame.index
    marks, unread = dict[int, set[str]](), dict[int, str]()

    def look(position: int) -> None:
        texts[position] = cleaned(texts[position], options)
        marks[position] = _marks(texts[position])

    def convert(position: int) -> pd.Series:
        cells, name = texts.pop(position), names[position]
        try:
            if not marks[position] or _are_codes(cells, name, kind):
                return _words(cells, index, name, options)
            mark = options.decimal or _decimal(cells, marks[position], shown, kind, index, name)
            read = _numbers(cells, mark, index)
            return _from_serials(read) if _DATE_NAME.fullmatch(name) else read
        except SpatialResError as error:
            unread[position] = str(error)
            return _series(cells, index)

    with ThreadPoolExecutor(thread_count()) as pool:  # Arrow releases the interpreter's lock.
        list(pool.map(look, list(texts)))
        columns = _formatted(frame, texts, marks, options)
        shown = {mark for found in marks.values() if len(found) == 1 for mark in found}
        others = [position for position in texts if position not in columns]
        columns |= dict(zip(others, pool.map(convert, others), strict=True))
    for position, values in columns.items():
        frame.isetitem(position, values)
    frame.attrs = {UNREAD: {names[k]: unread[k] for k in sorted(unread)}} if unread else {}
    return with_missing(frame, options.missing)


def _series(cells: Any, index: pd.Index, name: Any = None) -> pd.Series:
    return cells.to_pandas().set_axis(index).rename(name)


def _are_codes(cells: Any, name: Any, kind: str) -> bool:
    """Whether numbers would lose something: leading zeros, digits, or a month's last zero."""
    sample = _sample(cells)
    if not len(sample):
        return False
    if _all(_like(sample, r"\d+E\d+")):
        raise SpatialResError(
            f"In column {name!r}, {sample[0].as_py()!r} could be a code or a number. Write "
            f"factor({name}), or write the numbers with a sign in the exponent."
        )
    if _all(_like(sample, r"(0?[1-9]|1[0-2])\.(19|20)\d\d")):
        return True
    if not _any(_like(sample, r".*[.,]\d.*")):
        if kind == "typed" and _all(pc.ascii_is_decimal(cells)):
            return True
        sizes = pc.binary_length(cells)
        padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(sizes, 1))
        return _any(pc.ascii_is_decimal(cells.filter(pc.or_(padded, pc.greater(sizes, 15)))))
    # Labels such as 1.1 and 1.10 would merge, and so would January and October.
    months = _all(_like(sample, r"(19|20)\d\d\.([1-9]|1[0-2])"))
    if not months and not _any(_like(sample, r"\d+[.,][1-9]0")):
        return False
    distinct, counts = pc.value_counts(cells.drop_null()).flatten()
    labels = set(distinct.to_pylist())
    merging = any(
        f"{label}0" in labels for label in labels if label[-2:-1] in (".", ",") and label[-1] != "0"
    )
    return merging and (months or pc.min(counts).as_py() > 1)


def _decimal(
    cells: Any, marks: set[str], shown: set[str], kind: str, index: pd.Index, name: Any
) -> str:
    """The column's decimal mark, as its cells or else the other columns show it."""
    if len(marks) == 1:
        return next(iter(marks))
    if not _holds(cells, ".,"):
        return "."
    marked = pc.and_(pc.match_substring_regex(cells, "[.,]"), _like(cells, _NUMBERS["."]))
    doubtful = cells.filter(marked)
    commas = _any(pc.match_substring(doubtful, ","))
    if not len(doubtful) or (not commas and "," not in shown):
        return "."
    if commas and len(shown) == 1 and kind == "text":
        return next(iter(shown))
    raise SpatialResError(
        f"In column {name!r}, the mark in {doubtful[0].as_py()!r} "
        f"({rows_named(index[[pc.index(marked, True).as_py()]])}) could be a decimal mark "
        "or separate thousands. Give the decimal mark with decimal= (--decimal)."
    )


def _numbers(cells: Any, mark: str, index: pd.Index) -> pd.Series:
    """Numbers; or, if some cells are none, text that is refused by its cells when it is used."""
    # Arrow's memory, a chunk at a time, so that each column reuses what the last one freed.
    values = np.frombuffer(pa.allocate_buffer(8 * len(cells)), float)
    start, whole = 0, True
    for chunk in cells.chunks:
        read = amounts(chunk := pa.chunked_array([chunk]), mark)
        nulls = read.null_count
        if nulls > chunk.null_count and nulls > _without(chunk, _MISSING_NUMBERS).null_count:
            cells = _without(cells, _MISSING_NUMBERS)
            return _series(pc.coalesce(_plain(cells, mark), cells), index)
        values[start : start + len(chunk)] = part = read.to_numpy()
        whole = whole and bool(((np.abs(part) < 2**53) & (part == np.rint(part))).all())
        start += len(chunk)
    return pd.Series(values.astype(np.int64) if whole else values, index, copy=False)


def _from_serials(values: pd.Series) -> pd.Series:
    """A spreadsheet's day numbers as dates, unless they could be such as 30124 for 03/01/24."""
    days = values.dropna()
    if days.dtype.kind not in "if" or not days.between(25_569, 51_000).all():  # 1970 to 2039.
        return values
    if (days // 100 % 100 <= 31).all() and (days % 1 == 0).all():
        return values
    return pd.to_datetime(values, unit="D", origin="1899-12-30").dt.round("s")


def _words(cells: Any, index: pd.Index, name: Any, options: Options) -> pd.Series:
    """True and false, dates, or else the text."""
    if _all(_like(_sample(cells), "(?i)true|false")) and _all(_like(cells, "(?i)true|false")):
        return _series(_like(cells, "(?i)true"), index).astype("boolean")
    text = _series(cells, index, name)
    dates = parse_dates(text, options.dayfirst, None)
    return text if dates is None else dates


def _formatted(
    frame: pd.DataFrame, texts: dict[int, Any], marks: dict[int, set[str]], options: Options
) -> dict[int, pd.Series]:
    """The columns that `date_format` makes dates, by position."""
    form = options.date_format
    if form in (None, PLAIN):
        return {}

    def position_of(name: str) -> int:
        column(frame, name, as_names=True)
        return list(frame.columns).index(find_column(frame, name))

    def parsed(position: int, form: str) -> pd.Series | None:
        if position in texts:
            cells = _series(texts[position], frame.index, frame.columns[position])
        elif frame.dtypes.iloc[position].kind in "iuf":
            values = with_missing(frame.iloc[:, [position]], options.missing).iloc[:, 0]
            cells = values.map("{:.15g}".format, na_action="ignore").astype(object)
        else:
            return None
        return parse_dates(cells, options.dayfirst, form) if cells.notna().any() else None

    def fitting(positions: list[int]) -> dict[int, pd.Series]:
        found, errors = {}, []
        for position in positions:
            try:
                if (dates := parsed(position, str(form))) is not None:
                    found[position] = dates
            except SpatialResError as error:
                errors += [error] if position in texts and not marks[position] else []
        if errors and not found:
            raise errors[0]
        return found

    if isinstance(form, Mapping):
        found = {}
        for name, own in form.items():
            if options.shared and find_column(frame, name) is None:
                continue
            if own == PLAIN:
                continue
            if (dates := parsed(position := position_of(name), own)) is None:
                raise SpatialResError(f"Column {name!r} does not fit date_format {own!r}.")
            found[position] = dates
        return found
    words = [position for position in texts if not marks[position]]
    found = fitting(words)
    if options.time and find_column(frame, options.time) is not None:
        time = position_of(options.time)
        found |= fitting([time]) if time not in words else {}
    if options.shared:
        return found
    # Numbers are dates only if nothing else can have been meant.
    if (
        not found
        and len(found := fitting([k for k in range(frame.shape[1]) if k not in words])) > 1
    ):
        names = [frame.columns[position] for position in found]
        raise SpatialResError(
            f"date_format {form!r} fits the numbers in {listed(map(repr, names))}. Name the "
            f"column, as in date_format={{{names[0]!r}: {form!r}}} (--date-format "
            f"'{names[0]}={form}')."
        )
    if not found:
        raise SpatialResError(f"No column fits date_format {form!r}.")
    return found
