"""Columns of Arrow strings. A look at their bytes spares most of them any cleaning."""

from __future__ import annotations

import unicodedata
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SAMPLE = 500


def clean(cell: str) -> str:
    """Full-width letters and no-break spaces become plain; symbols such as ² and µ stay."""
    odd = ("<wide", "<noBr")
    plain = (
        unicodedata.normalize("NFKC", c) if unicodedata.decomposition(c)[:5] in odd else c
        for c in cell
    )
    return unicodedata.normalize("NFC", "".join(plain)).replace("−", "-").strip()


def cleaned(cells: Any, marks: list[str]) -> Any:
    """Cells without spaces around them, and null where they are among `marks`."""
    filled = [data for data in map(_bytes, cells.chunks) if data.size]
    low = min((data.min() for data in filled), default=255)
    high = max((data.max() for data in filled), default=0)
    if high > 127:
        distinct = pc.unique(cells).drop_null().to_pylist()
        if (plain := [cell if cell.isascii() else clean(cell) for cell in distinct]) != distinct:
            cells = pa.chunked_array([plain]).take(pc.index_in(cells, pa.array(distinct)))
    if low < 32 or (
        low == 32 and (some(pc.starts_with(cells, " ")) or some(pc.ends_with(cells, " ")))
    ):
        cells = pc.ascii_trim_whitespace(cells)
    initials = {mark[:1] for mark in marks if high > 127 or max(mark or "\0") <= chr(high)}
    initials = {sign for sign in initials if not sign or not sign.isascii() or holds(cells, sign)}
    return without(cells, [mark for mark in marks if mark[:1] in initials])


def without(cells: Any, marks: list[str]) -> Any:
    """Cells that are null where they are among `marks`."""
    if marks == [""]:
        marked = pc.invert(pc.cast(pc.binary_length(cells), pa.bool_()))
    else:
        marked = pc.is_in(cells, pa.array(marks))
    return pc.if_else(marked, None, cells) if some(marked) else cells


def _bytes(chunk: Any) -> Any:
    _, ends, data = chunk.buffers()
    ends = np.frombuffer(ends, np.int32, len(chunk) + 1, 4 * chunk.offset)
    return np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]]


def holds(cells: Any, signs: str) -> bool:
    """False if none of these signs is in any cell."""
    return any((_bytes(chunk) == ord(sign)).any() for chunk in cells.chunks for sign in signs)


def with_points(chunk: Any) -> Any:
    """Cells with their commas and points exchanged."""
    data = np.frombuffer(chunk.buffers()[2] or b"", np.uint8)
    swapped = data ^ (((data | 2) == ord(".")).view(np.uint8) * np.uint8(2))  # They differ by 2.
    buffers = [*chunk.buffers()[:2], pa.py_buffer(swapped)]
    return pa.Array.from_buffers(chunk.type, len(chunk), buffers, offset=chunk.offset)


def like(cells: Any, pattern: str) -> Any:
    """Which cells are wholly of this pattern."""
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def every(which: Any) -> bool:
    """Whether all that are not null are true."""
    return bool(pc.all(which, min_count=0).as_py())


def some(which: Any) -> bool:
    """Whether any is true."""
    return bool(pc.any(which).as_py())


def sample_of(cells: Any) -> Any:
    """Filled cells from all along the column, at uneven steps, which no design can fall in with."""
    cells = cells.drop_null() if 2 * cells.null_count > len(cells) else cells
    random, share = np.random.default_rng(0), min(_SAMPLE / max(len(cells), 1), 1)
    parts = [
        chunk.take(np.sort(random.choice(len(chunk), ceil(share * len(chunk)), replace=False)))
        for chunk in cells.chunks
    ]
    return pa.chunked_array(parts, pa.string()).drop_null().combine_chunks()
