"""Notes and totals below a table, which are no observations."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spatialres.errors import SpatialResError
from spatialres.files.cells import amounts, cleaned
from spatialres.files.grid import Grid, trimmed
from spatialres.files.header import is_value
from spatialres.files.options import Options

# These labels are hardly ever a site's name. The others may be: SE is an aspect, SD a state.
_TOTALS = r"(grand )?totals?|sums?|mean|average|avg"
_STATISTICS: dict[str, list[Any]] = {
    _TOTALS: [np.sum, np.mean],
    r"median": [np.median],
    r"min(imum)?": [np.min],
    r"max(imum)?": [np.max],
    r"count|n": [len],
    r"s\.?d\.?|std?\.? ?(dev\.?)?": [np.std, partial(np.std, ddof=1)],
    r"s\.?e\.?m?": [lambda values: np.std(values, ddof=1) / len(values) ** 0.5],
    r"cv.{0,4}|lsd.{0,8}": [],
}


def trim_footer(grid: Grid, options: Options, name: str) -> None:
    """Set aside the last rows that the user named, and those that cannot be observations."""
    rows = len(grid.lines)
    grid.drop(np.arange(max(rows - int(options.skipfooter or 0), 0), rows), "footer")
    end = len(grid.lines)
    while end and _is_note(grid, end - 1):
        end -= 1
    grid.drop(np.arange(end, len(grid.lines)), "notes")
    if options.skipfooter is not None or end < 3:
        return
    start = end
    while start > max(2, end - 12) and _label(grid, start - 1):
        start -= 1
    # An observation whose label is like a statistic's may stand just above the real ones.
    verdicts = {top: _verdict(grid, top, options) for top in range(min(start, end - 1), end)}
    if sure := [top for top, verdict in verdicts.items() if verdict == "sure"]:
        grid.drop(np.arange(sure[0], end), "totals")
    elif doubts := [top for top, verdict in verdicts.items() if verdict]:
        top, label = doubts[0], next(filter(None, grid.row(doubts[0])))
        label = (_label(grid, top) or [label])[0]
        raise SpatialResError(
            f"Line {grid.lines[top]} of {name}, labelled {label!r}, may be a summary of the rows "
            f"above it. If so, give skipfooter={rows - top} (--skipfooter {rows - top}); if it is "
            "an observation, skipfooter=0."
        )


def _is_note(grid: Grid, position: int) -> bool:
    first, *rest = row = grid.row(position)
    if re.match(r"(?i)(sources?|notes?) ?:|```", first):
        return True
    if (
        not rest
        or is_value(first)
        or any(is_value(row[k]) for k in grid.header.numeric if k < len(row))
    ):
        return False
    line = grid.lines[position]
    apart = line in grid.ragged or (position and line > grid.lines[position - 1] + 1)
    return (
        " " in first and (line in grid.ragged or not any(rest)) and (apart or first.count(" ") > 2)
    )


def _label(grid: Grid, position: int) -> tuple[str, str] | None:
    """A cell that names a statistic and is no level of its column, and its pattern."""
    for column, cell in zip(grid.columns, grid.row(position), strict=True):
        for pattern in _STATISTICS:
            named = re.fullmatch(f"(?i)({pattern}):?", cell)
            if named and _is_alone(column, cell):
                return cell, pattern
    return None


def _is_alone(column: Any, cell: str) -> bool:
    return bool(pc.sum(pc.equal(trimmed(column), cell)).as_py() == 1)


def _verdict(grid: Grid, top: int, options: Options) -> str | None:
    """Whether the rows from `top` on are summaries: 'sure', 'maybe' or None."""
    if (own := _label(grid, top)) is None:
        first = grid.row(top)[0]
        if is_value(first) or (first and not _is_alone(grid.columns[0], first)):
            return None
        sums = _agreeing(grid, top, top, [np.sum], options)
        if sums and (not first or re.match(f"(?i)({_TOTALS})\\b", first)):
            return "sure" if sums > 1 else "maybe"
        return "maybe" if sums > 1 else None
    labels = {k: label for k in range(top, len(grid.lines)) if (label := _label(grid, k))}
    agreeing = {k: _agreeing(grid, top, k, _STATISTICS[p], options) for k, (_, p) in labels.items()}
    # A label after a site's name or a date is a rating, such as "Average".
    leads = grid.row(top)[0] in ("", own[0])
    if agreeing[top] and leads and any(agreeing[k] and labels[k][1] == _TOTALS for k in labels):
        return "sure"
    suspect = leads and (own[1] == _TOTALS or agreeing[top] or len(labels) > 2)
    return "maybe" if suspect or agreeing[top] > 1 else None


def _agreeing(grid: Grid, end: int, position: int, statistics: list[Any], options: Options) -> int:
    """How many numbers a row has, if each is a statistic of its column to the last digit."""
    count = 0
    for column, cell in zip(grid.columns, grid.row(position), strict=True):
        if not is_value(cell) or cell in options.marks:
            continue
        if re.search(r"\d[-/:]", cell):  # A summary has no date.
            return 0
        cells = cleaned(pa.chunked_array([*column[:end].chunks, [cell]], pa.string()), options)
        for mark in options.decimal or (".," if "," in cell or not cell.isdecimal() else "."):
            read = amounts(cells, mark).to_numpy()
            values, digits = read[:-1][np.isfinite(read[:-1])], len(cell.partition(mark)[2])
            if len(values) > 1 and any(
                abs(statistic(values) - read[-1]) <= 0.501 * 10.0**-digits + 1e-12 * abs(read[-1])
                for statistic in statistics
            ):
                count += np.count_nonzero(values) > 2 or len(statistics) > 1  # Not 0 + 0 + 1.
                break
        else:
            return 0
    return count
