"""Finding the table in a grid of cells, from a text file or a workbook."""

from __future__ import annotations

import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spatialres.errors import SpatialResError, listed

_SEPARATORS = [",", ";", "\t", "|", " "]
_SNIFFED_LINES, _SEARCHED_ROWS = 60, 200
_NUMERIC = re.compile(r"[-+−]?[\d.,:/\s-]*\d[\d.,:/\sT-]*([eE][-+]?\d+)?")


def choose(path: Path, kind: str, names: Sequence[str], wanted: str | None) -> str:
    """The layer or sheet that was named, or the only one."""
    matches = [name for name in names if wanted is None or name == wanted]
    matches = matches or [name for name in names if name.casefold() == str(wanted).casefold()]
    if len(matches) == 1:
        return matches[0]
    if not names:
        raise SpatialResError(f"{path.name} holds no {kind} with a table.")
    problem = f"several {kind}s" if wanted is None else f"no {kind} {wanted!r}"
    raise SpatialResError(
        f"{path.name} has {problem}. Choose with layer= (--layer): {listed(map(repr, names), 20)}."
    )


def read_text(path: Path, encoding: str | None) -> pd.DataFrame:
    """A delimited file's table, as text, labelled by line."""
    from clevercsv import Detector

    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding=encoding or "utf-8-sig") as file:
        text = file.read().replace("\0", "").removeprefix("\ufeff")
    # The last of the first lines, so that titles above the table do not mislead the sniffer.
    opening = [line for line in text[:2_000_000].split("\n", _SEARCHED_ROWS)[:-1] if line.strip()]
    sample = "\n".join(opening[-_SNIFFED_LINES:]) or text
    # A file that has tabs or semicolons on every line is not split at its decimal commas.
    lines = sample.split("\n")
    everywhere = [s for s in "\t;" if sum(s in line for line in lines) > 0.8 * len(lines)]
    dialect = Detector().detect(sample, delimiters=everywhere or _SEPARATORS)
    separator = (dialect and dialect.delimiter) or ","
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows, lines_read = [], [0]
    for row in reader:
        rows.append(row)
        lines_read.append(reader.line_num)
    return _table(rows, np.array(lines_read[:-1]) + 1, path.name)


def read_workbook(path: Path, sheet: str | None) -> pd.DataFrame:
    """A sheet's table, labelled by its row numbers. Formulas give their saved values."""
    from python_calamine import CalamineWorkbook

    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)

    def cells(name: str, most: int | None = None) -> list[list[Any]]:
        return book.get_sheet_by_name(name).to_python(skip_empty_area=False, nrows=most)

    names = book.sheet_names
    if sheet is None and len(names) > 1:  # A sheet of notes has no rows of numbers.
        names = [n for n in names if sum(map(_holds_data, cells(n, _SEARCHED_ROWS))) >= 3]
    rows = [[_cell(cell) for cell in row] for row in cells(choose(path, "sheet", names, sheet))]
    return _table(rows, np.arange(1, len(rows) + 1), path.name)


def _cell(cell: Any) -> Any:
    """Numbers stay numbers, so that no decimal mark is in doubt; all else becomes text."""
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return cell
    if isinstance(cell, date) and not isinstance(cell, datetime):
        cell = datetime(cell.year, cell.month, cell.day)
    return str(cell)


def _filled(row: list[Any]) -> list[str]:
    return [text for cell in row if (text := str(cell).strip())]


def _holds_data(row: list[Any]) -> bool:
    return any(_NUMERIC.fullmatch(cell) for cell in _filled(row))


def _header_position(rows: list[list[Any]]) -> int:
    """The row above the data with the most distinct names; of equals, the first."""
    head = rows[:_SEARCHED_ROWS]
    counts = [len(_filled(row)) for row in head]
    usual = Counter(count for count in counts if count).most_common(1)[0][0]
    first_data = next(
        (k for k, row in enumerate(head) if counts[k] >= usual and _holds_data(row)), len(head)
    )
    # Export details such as "Station, 12" are as wide as a narrow table, but a gap follows them.
    for k in range(first_data, len(head) // 2):
        if k and counts[k] >= usual and not _holds_data(head[k]) and not counts[k - 1]:
            return k
    above = [k for k in range(first_data) if counts[k] >= max(usual - 1, min(usual, 2))]
    if not above:
        return first_data if first_data < len(head) else int(np.argmax(counts))
    return max(above, key=lambda k: (len(set(_filled(head[k]))), -k))


def _table(rows: list[list[Any]], lines: Any, name: str) -> pd.DataFrame:
    if not any(_filled(row) for row in rows[:_SEARCHED_ROWS]):
        raise SpatialResError(f"{name} is empty.")
    top = _header_position(rows)
    header = [
        re.sub(r"(?<=\d)\.0$", "", cell) if isinstance(raw, float) else cell
        for raw in rows[top]
        for cell in [" ".join(str(raw).split())]
    ]
    if all(_NUMERIC.fullmatch(cell) for cell in _filled(header)):
        raise SpatialResError(f"{name} has no header: line {lines[top]} holds numbers, not names.")
    body, lines = rows[top + 1 :], lines[top + 1 :]
    while (
        body
        and len(_filled(header)) > 1
        and len(_filled(body[-1])) < 2
        and not _holds_data(body[-1])
    ):
        body.pop()  # Notes below the table.
    lines = lines[: len(body)]
    widths = np.array([len(row) for row in body], dtype=int)
    if (
        len(body)
        and (widths[widths > 1] == len(header) + 1).all()
        and all(row[-1] for row in body[:50] if len(row) > 1)
        and len(header) > 1
    ):
        header = ["", *header]  # R's write.table leaves its row names without a heading.
    named = max(k for k, cell in enumerate(header) if cell) + 1
    for k in np.flatnonzero(widths != len(header)):
        row, filled = body[k], _filled(body[k])
        if _filled(row[len(header) :]) or (len(row) < named and len(filled) > 1):
            raise SpatialResError(
                f"Line {lines[k]} of {name} has {len(row)} cells, and the header has "
                f"{len(header)}. Look for a missing or extra separator there."
            )
        body[k] = [*row, *[""] * len(header)][: len(header)]
    table = pd.DataFrame(body, pd.Index(lines, name="line"), range(len(header)), dtype=object)
    blank = [
        k for k, cell in enumerate(header) if not cell and not _filled(table[k].unique().tolist())
    ]
    table = table.drop(columns=blank)
    table.columns = pd.Index([header[k] or f"column_{k + 1}" for k in table.columns])
    return table
