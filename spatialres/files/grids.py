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
_NO_NAMES = ("", "NA", "N/A", "NaN", ".")
_SNIFFED_LINES, _SEARCHED_ROWS = 60, 200
_LONE_NUMBER = re.compile(r"\s*(-?\d*[.,]?\d+([eE][-+]?\d+)?|NA)\s*")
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
    opening = opening or [text]
    sample = "\n".join(opening[-_SNIFFED_LINES:])
    # A file that has tabs or semicolons on every line is not split at its decimal commas.
    lines = sample.split("\n")
    everywhere = [s for s in "\t;" if sum(s in line for line in lines) > 0.8 * len(lines)]
    dialect = Detector().detect(sample, delimiters=everywhere or _SEPARATORS)
    separator = (dialect and dialect.delimiter) or ","
    if sum(bool(_LONE_NUMBER.fullmatch(line)) for line in lines) > 0.6 * len(lines) and not any(
        "," in line and not _LONE_NUMBER.fullmatch(line) for line in opening
    ):
        separator = "\t"  # One column: its commas are decimal, and its name may have spaces.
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
    if isinstance(cell, datetime) and not 50_000 < cell.microsecond < 950_000:
        cell = pd.Timestamp(cell).round("s")  # Times filled down a sheet drift by milliseconds.
    return str(cell)


def _filled(row: list[Any]) -> list[str]:
    return [text for cell in row if (text := str(cell).strip())]


def _is_number(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell))


def _holds_data(row: list[Any]) -> bool:
    return any(map(_is_number, _filled(row)))


def _header_position(rows: list[list[Any]]) -> int:
    """The row of names above the columns of numbers; of several, the most distinct."""
    head = [[str(cell).strip() for cell in row] for row in rows[:_SEARCHED_ROWS]]
    counts = [len(_filled(row)) for row in head]
    tail = [row for row, count in zip(head, counts, strict=True) if count][len(head) // 3 :] or head
    width = Counter(map(len, tail)).most_common(1)[0][0]
    columns = [[row[k] for row in tail if k < len(row) and row[k]] for k in range(width)]
    numeric = [k for k, cells in enumerate(columns) if 2 * sum(map(_is_number, cells)) > len(cells)]
    used = sum(map(bool, columns))

    def names_them(row: list[str]) -> bool:
        cells = [row[k] for k in numeric if k < len(row) and row[k] not in _NO_NAMES]
        full = len(_filled(row)) >= max(used - 1, min(used, 2))
        return full and len(cells) >= max(len(numeric) - 1, 1) and not any(map(_is_number, cells))

    naming = [k for k, row in enumerate(head) if names_them(row)]
    if not naming:  # No numbers below it, or numbers such as years for names.
        return next(
            k for k, count in enumerate(counts) if count >= min(max(used - 1, 1), max(counts))
        )
    top = naming[0]
    for k in naming[1:]:  # Export details such as "Station, 12" can look like a short table.
        set_apart = len(numeric) > 1 or not counts[k - 1]
        if (
            k - 1 not in naming
            and k <= top + 8
            and set_apart
            and head[k] != head[top]
            and not _holds_data(head[k])
        ):
            top = k
    block = [k for k in range(top, top + 3) if set(range(top, k + 1)) <= set(naming)]
    return max(block, key=lambda k: (len(set(_filled(head[k]))), -k))


def _heading(cell: Any) -> str:
    text = f"{cell:.15g}" if isinstance(cell, float) else " ".join(str(cell).split())
    return text.removesuffix(" 00:00:00")


def _is_note(row: list[Any]) -> bool:
    """Whether a closing row is a remark, such as the data's source."""
    cells = _filled(row)
    return len(cells) == 1 and not _holds_data(row) and (" " in cells[0] or cells[0][0] in "`#*")


def _table(rows: list[list[Any]], lines: Any, name: str) -> pd.DataFrame:
    if not any(_filled(row) for row in rows[:_SEARCHED_ROWS]):
        raise SpatialResError(f"{name} is empty.")
    top = _header_position(rows)
    header = [_heading(cell) for cell in rows[top]]
    if all(map(_is_number, _filled(header))):
        raise SpatialResError(f"{name} has no header: line {lines[top]} holds numbers, not names.")
    # Empty rows go, as does a header that is repeated where two files were joined.
    kept = [k for k in range(top + 1, len(rows)) if rows[k] != rows[top] and _has_content(rows[k])]
    while kept and len(_filled(header)) > 1 and _is_note(rows[kept[-1]]):
        kept.pop()
    body, lines = [rows[k] for k in kept], lines[kept]
    if body and all(len(row) == len(header) + 1 and row[-1] for row in body[:50]):
        header = ["", *header]  # R's write.table leaves its row names without a heading.
    named = max(k for k, cell in enumerate(header) if cell) + 1
    for k, row in enumerate(body):
        if len(row) == len(header):
            continue
        if _filled(row[len(header) :]) or (len(row) < named and len(_filled(row)) > 1):
            raise SpatialResError(
                f"Line {lines[k]} of {name} has {len(row)} cells, and the header has "
                f"{len(header)}. Look for a missing or extra separator there."
            )
        body[k] = [*row, *[""] * len(header)][: len(header)]
    table = pd.DataFrame(body, pd.Index(lines, name="line"), range(len(header)), dtype=object)
    unused = [
        k for k, cell in enumerate(header) if not cell and not _filled(list(table[k].unique()))
    ]
    table = table.drop(columns=unused)
    table.columns = pd.Index([header[k] or f"column_{k + 1}" for k in table.columns])
    return table


def _has_content(row: list[Any]) -> bool:
    return any(not isinstance(cell, str) or cell.strip() for cell in row)
