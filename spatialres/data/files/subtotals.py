"""Rows within a table that sum up the block above them, as a spreadsheet's Subtotal writes them."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spatialres.arrays import Floats, Ints, Mask
from spatialres.data.files.cells import amounts
from spatialres.data.files.grid import Grid
from spatialres.data.files.options import Options
from spatialres.data.files.strings import cleaned
from spatialres.errors import SpatialResError

_WORD = (
    r"(?:sub[- ]?)?totals?|sum|mean|average|avg|count"
    r"|(?:teil)?ergebnis|(?:zwischen)?summe|somme|sous-total|totaal|totale"
)
_LABEL = re.compile(rf"(?i)(?:(.+) )?(?:{_WORD}):?|(?:{_WORD}):? (.+)")
_FIRST_ROWS, _LAST_ROWS = 1000, 20  # Subtotals recur, so a table that has any shows one here.


def drop_subtotals(grid: Grid, options: Options, name: str) -> None:
    """Set aside the rows that are labelled as subtotals, and whose numbers bear that out."""
    labelled = {k: rows for k in range(len(grid.columns)) if (rows := _labelled_rows(grid, k))}
    if not labelled:
        return
    is_observation = np.ones(len(grid.lines), dtype=bool)
    is_observation[[row for rows in labelled.values() for row in rows]] = False
    readings = [_readings(column, options) for column in grid.columns]
    subtotals = []
    for k, rows in labelled.items():
        cells = {row: grid.row(row) for row in rows}
        agreeing = []
        for start, row in zip([0, *rows], rows, strict=False):
            block = start + np.flatnonzero(is_observation[start:row])
            if len(block) and _sums_up(cells[row], row, block, readings, k):
                agreeing.append(row)
        labels = pd.Series({row: cells[row][k] for row in rows})
        own = labels[~labels.duplicated(keep=False)].index  # Not a level that comes again.
        parts = [row for row in rows if (rows[row] and row in own) or "sub" in labels[row].lower()]
        # In a long table, Total may be a level beside Live and Dead, with all its cells filled.
        levels = [row for row in rows if row not in parts and not rows[row] and all(cells[row])]
        if len(agreeing) == len(rows) and not levels:
            subtotals += agreeing
        elif 2 * len(agreeing) > len(rows) or parts:
            row = next((row for row in rows if row not in agreeing), min(rows))
            raise SpatialResError(
                f"Line {grid.lines[row]} of {name}, labelled {labels[row]!r}, may be a subtotal "
                "of other rows. If so, delete all such rows; if they are observations, give "
                "skipfooter=0 (--skipfooter 0)."
            )
    grid.set_aside(sorted(set(subtotals)), "subtotals")


def _labelled_rows(grid: Grid, position: int) -> dict[int, str]:
    """The rows of a column that say Total or the like, with the level that each names, if any."""
    column = grid.columns[position]
    if column.type != "string":
        return {}
    ends = pa.chunked_array(column[:_FIRST_ROWS].chunks + column[-_LAST_ROWS:].chunks, pa.string())
    if not pc.any(pc.match_substring_regex(ends, f"(?i){_WORD}")).as_py():
        return {}
    cells = pc.utf8_trim_whitespace(column)
    levels = {cell.casefold() for cell in pc.unique(cells).drop_null().to_pylist()}
    named = {}
    for cell in pc.unique(cells).drop_null().to_pylist():
        if label := _LABEL.fullmatch(cell):
            level = (label[1] or label[2] or "").casefold()
            if not level or levels & {level, level.split()[-1]}:  # As in "Total block A".
                named[cell] = level
    is_named: Mask = pc.is_in(cells, pa.array(list(named), pa.string())).to_numpy()
    rows = {int(row): named[cells[int(row)].as_py()] for row in np.flatnonzero(is_named)}
    # A last Total belongs to the footer, unless it closes one of several blocks.
    last = max(rows, default=0)
    while last >= len(cells) - _LAST_ROWS and rows.get(last) == "":
        if last != min(rows) and last - 1 not in rows:
            break
        del rows[last]
        last = max(rows, default=0)
    return rows


def _readings(column: pa.ChunkedArray, options: Options) -> dict[str, Floats]:
    """A column's numbers under each decimal mark that it may have."""
    if column.type != "string":
        return {".": column.to_numpy()}
    cells = cleaned(column, options.marks).combine_chunks()
    return {mark: amounts(cells, mark).to_numpy(zero_copy_only=False) for mark in ".,"}


def _sums_up(
    cells: list[str], row: int, block: Ints, readings: list[dict[str, Floats]], label: int
) -> bool:
    """Whether a row's numbers are the block's sums, means or counts, to the last digit.

    A number that is the same all through the block, such as its year, is the mean of itself.
    """
    checks = []
    for k, (cell, columns) in enumerate(zip(cells, readings, strict=True)):
        marks = [mark for mark, values in columns.items() if np.isfinite(values[row])]
        if marks and k != label:
            checks.append(any(_agrees(cell, mark, columns[mark], row, block) for mark in marks))
    # A formula that was never calculated leaves the row without any number.
    return all(checks) and bool(checks or sum(map(bool, cells)) == 1)


def _agrees(cell: str, mark: str, values: Floats, row: int, block: Ints) -> bool:
    above = values[block][np.isfinite(values[block])]
    error = 0.501 * 10.0 ** -len(cell.partition(mark)[2])
    expected = [above.sum(), above.sum() / max(len(above), 1), len(above)]
    return bool(np.isclose(expected, values[row], rtol=1e-12, atol=error).any())
