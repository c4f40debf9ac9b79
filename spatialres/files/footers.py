"""Rows of totals and other summaries below a table, which are no observations."""

import re

import numpy as np
import pandas as pd

from spatialres.errors import SpatialResError
from spatialres.sites.columns import rows_named

LABELS = (
    r"(?i)(grand )?(totals?|sums?|mean|average|avg|median|min(imum)?|max(imum)?|count"
    r"|s\.?d\.?|s\.?e\.?m?|std?\.? ?dev\.?|cv|lsd):?"
)


def without_summaries(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame without closing rows that are labelled as summaries, and add up as such."""
    end = len(frame)
    while end > 3 and _label(frame, end - 1):
        end -= 1
    if end == len(frame):
        last = frame.iloc[-1]
        blank_label = len(frame) > 4 and last.isna().any() and last.notna().any()
        return (
            frame.iloc[:-1]
            if blank_label and all(_agrees(frame.iloc[:-1], last, ["sum"]) or [False])
            else frame
        )
    body = frame.iloc[:end]
    if any(any(_agrees(body, row, ["sum", "mean"])) for _, row in frame.iloc[end:].iterrows()):
        return body.infer_objects()
    # One closing "SD" or "Max" may well be a state or a name.
    labels = [str(_label(frame, row)) for row in range(end, len(frame))]
    if not re.search("(?i)total|sum|mean|average", " ".join(labels)):
        return frame
    raise SpatialResError(
        f"The table ends with a row labelled {labels[0]!r} ({rows_named(frame.index[end:])}), "
        "which seems to be no observation. Delete it, or give it another label."
    )


def _label(frame: pd.DataFrame, row: int) -> str | None:
    for k, cell in enumerate(frame.iloc[row]):
        if (
            isinstance(cell, str)
            and re.fullmatch(LABELS, cell)
            and frame.iloc[:, k].isin([cell]).sum() == 1
        ):
            return cell
    return None


def _agrees(body: pd.DataFrame, row: pd.Series, summaries: list[str]) -> list[bool]:
    """For each number in the row, whether it is one of these summaries of its column."""
    found = []
    for k, cell in enumerate(row):
        if isinstance(cell, int | float | np.number) and pd.notna(cell):
            values = pd.to_numeric(body.iloc[:, k], errors="coerce")
            close = np.isclose(
                cell, values.agg(summaries), rtol=1e-4 if len(summaries) == 1 else 5e-3, atol=0
            )
            found.append(values.nunique() > 2 and bool(close.any()))
    return found
