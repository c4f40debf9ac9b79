"""Delimited text to a grid. Arrow splits the regular blocks, and the csv module the others."""

from __future__ import annotations

import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from spatialres.data.files.grid import Grid
from spatialres.data.files.header import SEARCHED, Header, Rows, find_header, is_comment, is_value
from spatialres.data.files.options import Options
from spatialres.errors import SpatialResError

_NONE = "\x1f"  # The separator of a file with one column.
_SMALL, _LARGE = 2**14, 2**20  # Characters in a block.


def read_text(path: Path, options: Options) -> Grid:
    """The table in a text file."""
    csv.field_size_limit(2**31 - 1)  # A polygon is longer than the default allows.
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding=options.encoding or "utf-8") as file:
        opening = _opening(file, max(options.header_lines, default=0))
        separator, head, header = _layout(opening, options, path.name)
        grid, top = Grid(header, head), max([header.line, *header.below])
        line = min((k for k in head if k > top), default=len(opening) + 1)
        hashed: list[int] = []

        def add(source: Any, more: Iterable[str], line: int, size: int) -> int:
            """Add the rows of `source`, and narrow the search for irregular ones."""
            while block := _plain(source.read(size) + source.readline()):
                if (table := _regular(block, separator, len(header.names))) is not None:
                    grid.add_columns(table.columns, np.arange(line, line + len(table)))
                    line += len(table)
                elif size > _SMALL:
                    line = add(io.StringIO(block), chain(source, more), line, size // 16)
                else:
                    line = _add_irregular(grid, block, chain(source, more), line, separator, hashed)
            return line

        line = add(io.StringIO("".join(opening[line - 1 :])), file, line, _SMALL)
        add(file, [], line, _LARGE)
    grid.close()
    if 0 < 2 * len(hashed) < len(grid.lines):
        raise SpatialResError(
            f"Line {hashed[0]} of {path.name} starts with #, but is filled like a row. If it is a "
            "comment, put a space after the #; if it is a row, put its first cell in quotes."
        )
    return grid


def _plain(text: str) -> str:
    """Text without the padding of fixed-width exports, or the marks where files were joined."""
    return re.sub("[\0\ufeff]", "", text) if "\0" in text or "\ufeff" in text else text


def _is_blank_or_comment(text: str) -> bool:
    return text.strip()[:2] in ("", "#", "# ", "##")


def _opening(file: Iterable[str], top: int) -> list[str]:
    """The lines among which the header is sought."""
    lines, filled = [], 0
    for text in file:
        lines.append(_plain(text))
        filled += not _is_blank_or_comment(text)
        if filled >= SEARCHED + top:
            break
    return lines


def _regular(block: str, separator: str, width: int) -> Any:
    """The block's cells, if each line is one row of `width` cells with nothing to look into."""
    signs = ["#", "  ", "\t", "\n ", " \n"] if separator == " " else ["#"]
    if '"' in block:
        if " " in block and ' "' in block:  # Arrow sees no quote that follows a space.
            signs += [f'{separator} "', '  "', '\n "']
        if block[block.rfind("\n", 0, -1) + 1 :].count('"') % 2:
            return None
    if block[0] == " " or any(sign in block for sign in signs):
        return None
    data, names = block.encode(), [str(k) for k in range(width)]
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(column_names=names, block_size=_LARGE // 2 + _SMALL),
            arrow_csv.ParseOptions(
                delimiter=separator, ignore_empty_lines=False, newlines_in_values='"' in block
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    if '"' not in block:
        return table
    ends = np.count_nonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n"))
    return table if len(table) == ends + 1 else None


def _add_irregular(
    grid: Grid, block: str, file: Iterable[str], line: int, separator: str, hashed: list[int]
) -> int:
    """Add a block's rows, and return the next line. Rows that start with # go in `hashed`."""
    rows, lines = {}, list(io.StringIO(block))
    for texts, row in _records(lines, file, line, separator):
        unquoted_hash = texts[0].lstrip().startswith("#")
        if unquoted_hash and is_comment(row, len(grid.header.names)):
            grid.aside["comments"].append(line)
        elif _is_shifted(texts[0], row, grid.header):
            raise SpatialResError(
                f"Line {line} has a blank below one of the header's names, so its cells cannot be "
                "told apart by spaces. Write NA in the blank, and quote text that has a space."
            )
        elif any(row):
            rows[line] = _without_remark(row, grid.header, separator) if "#" in texts[0] else row
            hashed += [line] if unquoted_hash and row[0] != "#N/A" else []
        line += len(texts)
    grid.add_rows(rows)
    return line


def _is_shifted(text: str, row: list[str], header: Header) -> bool:
    """Whether, in aligned columns, a space within a text makes up for a blank cell."""
    if len(row) != len(header.spans) or all(map(is_value, row)) or "   " not in text:
        return False
    return not all(text[span].strip() for span in header.spans)


def _reader(texts: Iterable[str], separator: str) -> Any:
    if separator == " ":
        texts = (text.replace("\t", " ").strip(" \n") + "\n" for text in texts)
    return csv.reader(texts, delimiter=separator, skipinitialspace=True)


def _records(
    lines: list[str], more: Iterable[str], line: int, separator: str
) -> Iterator[tuple[list[str], list[str]]]:
    """The lines and the cells of each record. The last may run on into `more`."""
    texts: list[str] = []

    def feed() -> Iterator[str]:
        for text in chain(lines, more, [""]):  # Only an open quote reaches the last.
            comment = not texts and text.lstrip().startswith("#") and text.count('"') % 2
            texts.append(text)
            yield text.replace('"', "'") if comment else text

    reader, end = _reader(feed(), separator), line + len(lines)
    while line < end:
        row = [cell.strip() for cell in next(reader)]
        if len(texts) > 1 and (not texts[-1] or _swallows(texts, row, separator)):
            raise SpatialResError(
                f"Line {line} opens a quote that it does not close, so the rows below would "
                'become part of one cell. Close the quote, or remove it if it is a ditto mark (").'
            )
        yield texts, row
        line, texts = line + len(texts), []


def _swallows(texts: list[str], row: list[str], separator: str) -> bool:
    """Whether a line inside a quoted cell is a row like the one that opened the quote."""
    first, *others = (
        [is_value(cell.strip(" '")) for cell in cells]
        for cells in _reader((text.replace('"', "'") for text in texts), separator)
    )
    return len(first) >= len(row) and any(
        len(other) >= len(row) and any(map(min, first, other)) for other in others
    )


def _layout(lines: list[str], options: Options, name: str) -> tuple[str, Rows, Header]:
    """The first separator that splits most lines and leaves a header above them."""
    top = max(options.header_lines, default=1)
    sample = [text for text in lines[top - 1 :] if not _is_blank_or_comment(text)]
    if not sample:
        raise SpatialResError(f"{name} has no rows{f' from line {top} on' if top > 1 else ''}.")
    # Later lines, and those with numbers, outweigh titles.
    weights = [k * (1 + 20 * len(re.findall(r"\d+", t[:200]))) for k, t in enumerate(sample, 5)]
    errors: dict[str, SpatialResError] = {}
    wordy = None
    for separator in f"\t;|, {_NONE}":
        widths: Counter[int] = Counter()
        for text, weight in zip(sample, weights, strict=True):
            widths[len(next(_reader([text], separator)))] += weight
        if separator != _NONE and 2 * widths.pop(1, 0) >= sum(weights):
            continue
        width, head, line = widths.most_common(1)[0][0], {}, 1
        try:
            # The opening may end inside a quoted cell.
            for texts, row in _records(lines, ['"'], 1, separator):
                head[line], line = row, line + len(texts)
            header = find_header(head, width, options, name)
            header = _fitted(header, head, width, lines, separator, name)
        except SpatialResError as error:
            errors[separator] = error
            continue
        # After one separator has failed, another serves only if the first was a decimal comma.
        mixed = any(mark in cell for mark in errors for cell in header.names)
        if header.numeric and (not errors or (header.line and not mixed)):
            return separator, head, header
        if not errors:  # A mark that leaves no column of numbers may only be part of some text.
            wordy = wordy or (separator, head, header)
    if wordy:
        return wordy
    raise next(iter(errors.values()))


def _fitted(
    header: Header, head: Rows, width: int, lines: list[str], separator: str, name: str
) -> Header:
    """The header, if it has a name for each column that is used."""
    body = [row for k, row in head.items() if k > header.line and len(row) == width]
    body = [row for row in body if not is_comment(row, width)]
    if not any(cell for row in body for cell in row[len(header.names) :]):
        names = re.finditer(r"\S+", lines[header.line - 1] if header.line else "")
        spans = tuple(slice(*name.span()) for name in names)
        below = [text for text in lines[header.line :] if not _is_blank_or_comment(text)]
        if separator == " " and len(spans) == width:
            filled = sum(all(text[span].strip() for span in spans) for text in below)
            return header._replace(spans=spans if filled > 0.6 * len(below) else ())
        return header
    if header.line and len(header.names) == width - 1 and len({r[0] for r in body}) == len(body):
        # R's write.table quotes its row names, and gives them no heading.
        above, first = lines[header.line - 1 : header.line + 1]
        if above[0] == '"' and re.match(r'"\d+"' if separator in ",;" else '"', first):
            return header._replace(names=["", *header.names])
    raise SpatialResError(
        f"The header of {name} has {len(header.names)} names, and its rows have {width} cells. "
        "Give a name for each column, as in header=['id', 'x', 'y'] (--header id,x,y)."
    )


def _without_remark(row: list[str], header: Header, separator: str) -> list[str]:
    """The row without a comment that follows its last number."""
    last = len(header.names) - 1
    if last in header.numeric and len(row) > last and not row[0].startswith("#"):
        cell, *remark = separator.join(row[last:]).split(" #")
        if remark and is_value(cell.strip()) and separator not in cell:
            return [*row[:last], cell.strip()]
    return row
