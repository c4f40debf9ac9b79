"""A table of text cells that knows each row's line, and what was set aside."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spatialres.data.files.header import Header, Rows


def trimmed(cells: Any) -> Any:
    """Cells without spaces around them."""
    return pc.ascii_trim_whitespace(cells) if any(b.min() <= 32 for b in bytes_of(cells)) else cells


def bytes_of(cells: Any) -> list[Any]:
    """The bytes behind the cells, which tell at once that a column needs no cleaning."""
    buffers = (chunk.buffers()[2] for chunk in cells.chunks)
    return [np.frombuffer(data, np.uint8) for data in buffers if data is not None and data.size]


class Grid:
    """The rows below a header, as columns of Arrow strings. `head` has the file's first rows."""

    def __init__(self, header: Header, head: Rows) -> None:
        above = [k for k, row in head.items() if k < header.line and any(row)]
        self.aside = {  # Lines, by what they are.
            "title": [k for k in above if not head[k][0].startswith("#")],
            "comments": [k for k in above if head[k][0].startswith("#")],
            "units": header.below,
        }
        self.header = header
        self.ragged: dict[int, int] = {}  # By line, the cells of rows that were cut or padded.
        self.columns: list[Any] = [[] for _ in header.names]
        self.lines: Any = [np.empty(0, dtype=np.int64)]

    def add_columns(self, columns: list[Any], lines: Any) -> None:
        """Add rows, by column."""
        self.lines.append(lines)
        for chunks, column in zip(self.columns, columns, strict=True):
            chunks.extend(column.chunks)

    def add_rows(self, rows: Rows) -> None:
        """Add rows of any length."""
        names, width = self.header.names, len(self.columns)
        named = max((k + 1 for k, name in enumerate(names) if name), default=width)
        self.ragged |= {k: len(r) for k, r in rows.items() if len(r) < named or any(r[width:])}
        cells = [row + [""] * (width - len(row)) for row in rows.values()]
        columns = [pa.chunked_array([[row[k] for row in cells]], pa.string()) for k in range(width)]
        self.add_columns(columns, np.array(list(rows), dtype=np.int64))

    def close(self) -> None:
        """Join what was added, without empty rows, comments, or a header that comes again."""
        self.columns = [pa.chunked_array(chunks, pa.string()) for chunks in self.columns]
        self.lines, width = np.concatenate(self.lines), len(self.columns)
        if self.header.line:
            self.drop(self._rows_like(dict(enumerate(self.header.names))), "header again")
        lone = self._rows_like(dict.fromkeys(range(1, width), ""))
        if not len(lone):
            return
        first = pc.ascii_trim_whitespace(self.columns[0].take(lone))
        hashed = pc.and_(pc.starts_with(first, "#"), pc.not_equal(first, "#N/A"))
        comments, empty = lone[hashed.to_numpy()], lone[pc.equal(first, "").to_numpy()]
        self.aside["comments"] += self.lines[comments].tolist()
        if width == 1:  # There an empty row may have been meant as a missing value.
            every = np.arange(self.lines[0], self.lines[-1])
            known = [*self.aside["comments"], *self.aside.get("header again", [])]
            absent = np.setdiff1d(every, np.append(np.delete(self.lines, empty), known))
            self.aside["empty rows"] = absent.tolist()
        empty = [k for k in empty if self.ragged.get(self.lines[k], 0) <= width]
        self.drop([*comments, *empty], None)

    def row(self, position: int) -> list[str]:
        """One row's cells, stripped."""
        return [column[position].as_py().strip() for column in self.columns]

    def drop(self, positions: Any, what: str | None) -> None:
        """Remove rows, and note their lines unless `what` is None."""
        if not len(positions):
            return
        if what:
            self.aside.setdefault(what, []).extend(self.lines[positions].tolist())
        keep = np.ones(len(self.lines), dtype=bool)
        keep[positions] = False
        self.lines = self.lines[keep]
        at_end = keep[: len(self.lines)].all()
        for k, column in enumerate(self.columns):
            self.columns[k] = column[: len(self.lines)] if at_end else column.filter(keep)

    def _rows_like(self, cells: dict[int, str]) -> Any:
        positions = np.arange(len(self.lines))
        for k, cell in cells.items():
            column = self.columns[k]
            column = column if len(positions) == len(column) else column.take(positions)
            same = pc.equal(trimmed(column), cell)
            if not pc.any(same).as_py():
                return np.arange(0)
            positions = positions[same.to_numpy()]
        return positions

    def notes(self) -> list[str]:
        """What was set aside, by line."""
        return [f"{what} ({_spans(lines)})" for what, lines in self.aside.items() if lines]


def _spans(lines: list[int]) -> str:
    runs = np.split(ordered := np.sort(lines), np.flatnonzero(np.diff(ordered) > 1) + 1)
    spans = [f"{run[0]}" if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs[:20]]
    more = f", … {len(lines):,} in all" if len(runs) > 20 else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(spans)}{more}"
