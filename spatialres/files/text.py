"""Delimited text to a grid. Arrow splits the regular lines, and the csv module the others."""

from __future__ import annotations

import csv
import gzip
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from spatialres.errors import SpatialResError
from spatialres.files.grid import Grid
from spatialres.files.header import SEARCHED, Header, Rows, find_header, is_comment, is_value
from spatialres.files.options import Options

_NONE = "\x1f"  # The separator of a file with one column.
_BLOCK = 2**20


def read_text(path: Path, options: Options) -> Grid:
    """The table in a text file."""
    lines = _lines(path, options.encoding)
    csv.field_size_limit(2**31 - 1)  # A polygon is longer than the default allows.
    separator, head, header = _layout(lines, options, path.name)
    width, top = len(header.names), max([header.line, *header.below])
    regular = pc.match_substring_regex(lines, _regular(separator, width)).to_numpy()
    regular = regular & (np.arange(len(lines)) >= top)
    rows, comments = {}, []
    for line, span, row in _records(lines, np.flatnonzero(~regular[top:]) + top, separator):
        regular[line - 1 : line - 1 + span] = False
        if _text(lines, line - 1).lstrip().startswith("#") and row[0] != "#N/A":
            comments.append(line)
        if any(row):
            rows[line] = _without_remark(row, header, separator)
    hashed = [line for line in comments if not is_comment(rows[line], width)]
    if hashed and (regular.any() or len(rows) > len(comments) + 1) and len(hashed) < regular.sum():
        raise SpatialResError(
            f"Line {hashed[0]} of {path.name} starts with #, but is filled like a row. If it is a "
            "comment, put a space after the #; if it is a row, put its first cell in quotes."
        )
    comments = sorted(set(comments) - set(hashed))
    for line in comments:
        del rows[line]
    grid = Grid.of(header, head, rows)
    grid.aside["comments"] += comments
    if regular.any():
        _add_regular(grid, lines, regular, separator)
    return grid


def _lines(path: Path, encoding: str | None) -> Any:
    """The file's lines, each with its line end, as Arrow strings."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    chunks = []
    with opener(path, "rt", encoding=encoding or "utf-8") as file:
        while text := file.read(_BLOCK) + file.readline():
            text = text.replace("\0", "").replace("\ufeff", "")
            data = (text if text.endswith("\n") else text + "\n").encode()
            ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
            offsets = pa.py_buffer(np.append(0, ends).astype(np.int32))
            chunks.append(pa.StringArray.from_buffers(len(ends), offsets, pa.py_buffer(data)))
    return pa.chunked_array(chunks, pa.string())


def _text(lines: Any, position: int) -> str:
    return str(lines[position].as_py())


def _reader(texts: Iterable[str], separator: str) -> Any:
    if separator == " ":
        texts = (text.replace("\t", " ").strip(" \n") + "\n" for text in texts)
    return csv.reader(texts, delimiter=separator, skipinitialspace=True)


def _records(
    lines: Any, positions: Iterable[int], separator: str
) -> Iterator[tuple[int, int, list[str]]]:
    """The line, count of lines and cells of the record that starts at each position."""
    end = 0
    for start in map(int, positions):
        if start < end:
            continue
        # A quote in a comment opens nothing. One that reaches the added last line never closed.
        stop = start + 1 if _text(lines, start).lstrip().startswith("#") else len(lines) + 1
        texts = (_text(lines, k) if k < len(lines) else "" for k in range(start, stop))
        reader = _reader(texts, separator)
        row = [cell.strip() for cell in next(reader)]
        end = start + reader.line_num
        if end > len(lines) or (end > start + 1 and _swallows(lines[start:end], row, separator)):
            raise SpatialResError(
                f"Line {start + 1} opens a quote that it does not close, so the rows below would "
                'become part of one cell. Close the quote, or remove it if it is a ditto mark (").'
            )
        yield start + 1, end - start, row


def _swallows(lines: Any, row: list[str], separator: str) -> bool:
    """Whether a line inside a quoted cell is a row like the one that opened the quote."""
    first, *others = _reader((text.replace('"', "'") for text in lines.to_pylist()), separator)
    return len(first) >= len(row) and any(
        len(other) >= len(row)
        and any(is_value(a.strip()) and is_value(b.strip()) for a, b in zip(first, other))  # noqa: B905
        for other in others
    )


def _layout(lines: Any, options: Options, name: str) -> tuple[str, Rows, Header]:
    """The first separator that splits most lines and leaves a header above them."""
    texts = (_text(lines, k) for k in range(len(lines)))
    plain = ((k, text) for k, text in enumerate(texts) if text.strip()[:2] not in ("", "#", "# "))
    top = max(options.header_lines, default=0)
    sample = dict(islice(((k, text) for k, text in plain if k + 1 >= top), SEARCHED))
    if not sample:
        raise SpatialResError(f"{name} has no rows.")
    # Lines of numbers outweigh titles, however many those are.
    weights = [0.2 + len(re.findall(r"\d+", text[:200])) for text in sample.values()]
    errors: dict[str, SpatialResError] = {}
    for separator in f"\t;|, {_NONE}":
        widths: Counter[int] = Counter()
        for text, weight in zip(sample.values(), weights, strict=True):
            widths[len(next(_reader([text], separator)))] += weight  # type: ignore[assignment]
        if separator != _NONE and 2 * widths.pop(1, 0) >= sum(weights):
            continue
        width = widths.most_common(1)[0][0]
        try:
            records = _records(lines, range(max(sample) + 1), separator)
            head = {line: row for line, _, row in records}
            header = find_header(head, width, options, name)
            header = _fitted(header, head, width, lines, separator, name)
        except SpatialResError as error:
            errors[separator] = error
            continue
        # After one separator has failed, another serves only if the first was a decimal comma.
        mixed = any(mark in cell for mark in errors for cell in header.names)
        if not errors or (header.numeric and header.line and not mixed):
            return separator, head, header
    raise next(iter(errors.values()))


def _fitted(
    header: Header, head: Rows, width: int, lines: Any, separator: str, name: str
) -> Header:
    """The header, if it has a name for each column that is used."""
    body = [row for k, row in head.items() if k > header.line and len(row) == width]
    body = [row for row in body if not is_comment(row, width)]
    if not any(cell for row in body for cell in row[len(header.names) :]):
        return header
    if header.line and len(header.names) == width - 1 and len({r[0] for r in body}) == len(body):
        # R's write.table quotes its row names, and gives them no heading.
        above, below = (_text(lines, k) for k in (header.line - 1, header.line))
        if above[0] == '"' and re.match(r'"\d+"' if separator in ",;" else '"', below):
            return header._replace(names=["", *header.names])
    raise SpatialResError(
        f"The header of {name} has {len(header.names)} names, and its rows have {width} cells. "
        "Give a name for each column, as in header=['id', 'x', 'y'] (--header id,x,y)."
    )


def _regular(separator: str, width: int) -> str:
    """A pattern for lines of `width` cells, whose quotes are closed and which have no comment."""
    if width > 1000:  # More repeats than a pattern may have.
        return "^$"
    mark = f"\\x{ord(separator):02x}"
    bare = r'[^\s"#]+' if separator == " " else f'[^"#{mark}]*'
    cell = f'(?:"(?:[^"]|"")*"|{bare})'
    return f"^{cell}(?:{mark}{cell}){{{width - 1}}}\n$"


def _without_remark(row: list[str], header: Header, separator: str) -> list[str]:
    """The row without a comment that follows its last number."""
    last = len(header.names) - 1
    if last in header.numeric and len(row) > last and not row[0].startswith("#"):
        cell, *remark = separator.join(row[last:]).split(" #")
        if remark and is_value(cell.strip()) and separator not in cell:
            return [*row[:last], cell.strip()]
    return row


def _add_regular(grid: Grid, lines: Any, regular: Any, separator: str) -> None:
    """Split the regular lines, and put them in order among the grid's rows."""
    names = [str(k) for k in range(len(grid.columns))]
    parts, start = [], 0
    for chunk in lines.chunks:
        kept, start = chunk.filter(regular[start : start + len(chunk)]), start + len(chunk)
        if len(kept):
            data = kept.buffers()[2][: pc.sum(pc.binary_length(kept)).as_py()]
            parts.append(
                arrow_csv.read_csv(
                    data,
                    arrow_csv.ReadOptions(
                        column_names=names, block_size=len(data) + 1, use_threads=False
                    ),
                    arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
                    arrow_csv.ConvertOptions(
                        column_types=dict.fromkeys(names, pa.string()), check_utf8=False
                    ),
                )
            )
    mixed = len(grid.lines) and grid.lines[0] <= np.flatnonzero(regular)[-1]
    grid.columns = pa.concat_tables([*parts, pa.table(grid.columns, names=names)]).columns
    grid.lines = np.append(np.flatnonzero(regular) + 1, grid.lines)
    if mixed:
        del parts
        order = np.argsort(grid.lines, kind="stable")
        grid.lines = grid.lines[order]
        for k, column in enumerate(grid.columns):
            grid.columns[k] = column.take(order)
