"""A table of text cells that knows each row's line, and what was set aside."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spatialres.files.header import Header, Rows, is_comment


@dataclass
class Grid:
    """The rows below a header. Those in `ragged` were cut or padded to fit."""

    header: Header
    columns: list[Any]  # Arrow strings.
    lines: Any
    ragged: dict[int, int] = field(default_factory=dict)  # Cells by line.
    aside: dict[str, list[int]] = field(default_factory=dict)  # Lines by what they are.

    @classmethod
    def of(cls, header: Header, head: Rows, rows: Rows) -> Grid:
        """A grid of these rows. `head` has the file's first rows."""
        width = len(header.names)
        named = max((k + 1 for k, name in enumerate(header.names) if name), default=width)
        cells = [(row + [""] * width)[:width] for row in rows.values()]
        columns = [pa.chunked_array([[row[k] for row in cells]], pa.string()) for k in range(width)]
        ragged = {k: len(row) for k, row in rows.items() if len(row) < named or any(row[width:])}
        above = [k for k, row in head.items() if k < header.line and any(row)]
        aside = {
            "title": [k for k in above if not head[k][0].startswith("#")],
            "comments": [k for k in above if head[k][0].startswith("#")],
            "units": header.below,
        }
        return cls(header, columns, np.array(list(rows), dtype=np.int64), ragged, aside)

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
            positions = positions[pc.equal(pc.ascii_trim_whitespace(column), cell).to_numpy()]
            if not len(positions):
                break
        return positions

    def tidy(self) -> None:
        """Remove empty rows, comments, and the header where two files were joined."""
        width = len(self.columns)
        lone = self._rows_like(dict.fromkeys(range(1, width), ""))
        first = pc.ascii_trim_whitespace(self.columns[0].take(lone))
        empty = lone[pc.equal(first, "").to_numpy()]
        empty = [k for k in empty if self.ragged.get(self.lines[k], 0) <= width]
        # In a lone column an empty row may have been meant as a missing value.
        self.drop(empty, "empty rows" if width == 1 and empty[:1] != [len(lone) - 1] else None)
        hashed = np.flatnonzero(pc.starts_with(self.columns[0], "#").to_numpy())
        rows = {k: self.row(k) for k in hashed}
        comments = [k for k, row in rows.items() if not any(row[1:]) and row[0] != "#N/A"]
        self.drop([k for k in comments if is_comment(rows[k], width)], "comments")
        if self.header.line:
            self.drop(self._rows_like(dict(enumerate(self.header.names))), "header again")

    def notes(self) -> list[str]:
        """What was set aside, by line."""
        return [f"{what} ({_spans(lines)})" for what, lines in self.aside.items() if lines]


def _spans(lines: list[int]) -> str:
    runs = np.split(ordered := np.sort(lines), np.flatnonzero(np.diff(ordered) > 1) + 1)
    spans = [f"{run[0]}" if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs[:20]]
    more = f", … {len(lines):,} in all" if len(runs) > 20 else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(spans)}{more}"
