"""Delimited text to a grid. Arrow splits the regular blocks, and the csv module the others."""

from __future__ import annotations

import csv
import gzip
import io
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from spatialres.data.files.grid import Grid
from spatialres.data.files.header import SEARCHED, Header, Rows, find_header, is_comment, is_value
from spatialres.data.files.options import Options
from spatialres.data.files.strings import holds, some
from spatialres.errors import SpatialResError
from spatialres.parallel import thread_count

_NONE = "\x1f"  # The separator of a file with one column.
_SMALL, _LARGE = 2**12, 2**20  # Characters in a block.
_NO_TEXT = "\0\x1a\ufeff"  # The padding of fixed-width exports, and marks where files were joined.


def read_text(path: Path, options: Options) -> Grid:
    """The table in a text file."""
    csv.field_size_limit(2**31 - 1)  # A polygon is longer than the default allows.
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding=options.encoding or "utf-8") as file:
        opening = _opening(file, max(options.header_lines, default=0))
        separator, head, header = _layout(opening, options, path.name)
        grid, top = Grid(header, head, separator), max([header.line, *header.below])
        line = min((k for k in head if k > top), default=len(opening) + 1)
        blocks = chain(["".join(opening[line - 1 :])], _blocks(file, _LARGE))
        hashed: list[int] = []
        for kind, run in groupby(_pieces(blocks, separator, header), type):
            if kind is str:
                line = _add_irregular(grid, "".join(run), line, separator, hashed)
            else:
                table = pa.concat_tables(run)
                grid.add_columns(table.columns, pd.RangeIndex(line, line + len(table)))
                line += len(table)
    grid.close()
    if 0 < 2 * len(hashed) < len(grid.lines):
        raise SpatialResError(
            f"Line {hashed[0]} of {path.name} starts with #, but is filled like a row. If it is a "
            "comment, put a space after the #; if it is a row, put its first cell in quotes."
        )
    return grid


def _plain(text: str) -> str:
    for sign in _NO_TEXT:
        text = text.replace(sign, "") if sign in text else text
    return text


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


def _blocks(file: Any, size: int) -> Iterator[str]:
    while block := file.read(size) + file.readline():
        yield _plain(block)


def _pieces(blocks: Iterable[str], separator: str, header: Header) -> Iterator[Any]:
    """In order, tables of the regular lines, and as little text as will hold the others."""

    def split(block: str, size: int) -> list[Any]:
        if (table := _regular(block, separator, header)) is not None:
            return [table]
        if size <= _SMALL:
            return [block]
        parts = _blocks(io.StringIO(block), size // 16)
        return [piece for part in parts for piece in split(part, size // 16)]

    ahead: deque[Future[list[Any]]] = deque()
    with ThreadPoolExecutor(threads := thread_count()) as pool:
        for block in blocks:
            ahead.append(pool.submit(split, block, _LARGE))
            if len(ahead) > 2 * threads:
                yield from ahead.popleft().result()
        for future in ahead:
            yield from future.result()


def _regular(block: str, separator: str, header: Header) -> Any:
    """The block's cells, if each line is one observation with nothing to look into."""
    names = [str(k) for k in range(len(header.names))]
    data = (block if block.endswith("\n") else block + "\n").encode()
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns = table.columns
    if separator == " " and ("\t" in block or any(some(pc.equal(c, "")) for c in columns)):
        return None  # Aligned columns.
    if '"' in block and any(holds(column, '"\n') for column in columns):
        spaced = (f'{separator} "', '  "', '\n "')  # Arrow sees no quote that follows a space.
        if block.count('"') % 2 or any(holds(column, "\n") for column in columns):
            return None
        if any(sign in f"\n{block}" for sign in spaced):
            return None
    if "#" in block:
        first = pc.ascii_ltrim_whitespace(columns[0])
        if some(pc.and_(pc.starts_with(first, "#"), pc.not_equal(first, "#N/A"))):
            return None
        if len(names) - 1 in header.numeric and some(pc.match_substring(columns[-1], "#")):
            return None
    odd = table  # Rows that may be empty, or the header again.
    for k in sorted(range(len(names)), key=lambda k: columns[k].nbytes):
        cells = pc.ascii_trim_whitespace(odd[k]) if holds(odd[k], " \t") else odd[k]
        if not some(which := pc.or_(pc.equal(cells, ""), pc.equal(cells, header.names[k]))):
            return table
        odd = odd.filter(which)
    return None


def _add_irregular(grid: Grid, block: str, line: int, separator: str, hashed: list[int]) -> int:
    """Add a block's rows, and return the next line. Rows that start with # go in `hashed`."""
    rows = {}
    for texts, row in _records(list(io.StringIO(block)), "", line, separator):
        unquoted_hash = texts[0].lstrip().startswith("#")
        if unquoted_hash and is_comment(row, len(grid.header.names)):
            grid.aside["comments"].append(line)
        elif _is_shifted(texts[0], row, grid.header):
            raise SpatialResError(
                f"Line {line} has a blank below one of the header's names, so its cells cannot be "
                "told apart by spaces. Write NA in the blank, and quote text that has a space."
            )
        else:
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
    lines: list[str], closing: str, line: int, separator: str
) -> Iterator[tuple[list[str], list[str]]]:
    """The lines and the cells of each record. `closing` follows the last line."""
    texts: list[str] = []

    def feed() -> Iterator[str]:
        for text in chain(lines, [closing, ""]):  # Only an open quote reaches these.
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
        if separator == " " and row[:1] == ["#"]:  # There it is a comment's mark, and no cell.
            row[:2] = [" ".join(row[:2])]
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
            split = separator in text or separator == " "
            widths[len(next(_reader([text], separator))) if split else 1] += weight
        if separator != _NONE and 2 * widths.pop(1, 0) >= sum(weights):
            continue
        width, head, line = widths.most_common(1)[0][0], {}, 1
        try:
            # The opening may end inside a quoted cell.
            for texts, row in _records(lines, '"', 1, separator):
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
