"""The figure of two predictors that act together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from spatialres.errors import SpatialResError
from spatialres.fit import Fit
from spatialres.plot import style
from spatialres.plot.levels import cell_means, levels_of

MOST_LINES = 12


def interaction(
    fit: Fit,
    x: str,
    by: str,
    *,
    relative: bool = False,
    alpha: float = 0.05,
    adjusted: bool = False,
    color: Any = None,
    marker: Any = None,
    label: Sequence[str] | None = None,
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """Marginal means along `x`, with a line and intervals for each level of the factor `by`.

    `relative=True` shows differences from the average. `color` and `marker` are one for all lines
    or a list with one for each, `label` is such a list, and other keywords go to `Axes.plot`.
    """
    design = fit.estimates.design
    along, across = design.find_predictor(x), design.find_predictor(by)
    groups, levels = levels_of(fit, across), levels_of(fit, along)
    if groups is None or len(groups) > MOST_LINES or along == across:
        raise SpatialResError(
            f"by takes another predictor than x, and a factor of at most {MOST_LINES} levels."
        )
    count, values = len(groups), levels or sweep(design.variables.observed(along))
    colors = style.each("color", color, [style.color(k, count) for k in range(count)])
    markers = style.each("marker", marker, list(style.MARKERS[:count]) if levels else [""] * count)
    labels = style.each("label", label, style.shortened(groups))
    table = cell_means(fit, {across: groups, along: values}, relative, alpha, adjusted)
    table = table.reindex(pd.MultiIndex.from_product([groups, values]))
    cells = table.iloc[:, [0, 2, 3]].to_numpy().T.reshape(3, count, -1)
    ax, lines = style.one_panel(ax), []
    for k, (centre, lower, upper) in enumerate(zip(*cells, strict=True)):
        if levels:
            places = np.arange(len(levels)) + (k - (count - 1) / 2) * min(0.08, 0.5 / count)
            ax.vlines(places, lower, upper, color=colors[k], linewidth=1, alpha=0.6)
        else:
            places = style.plottable(ax, pd.Index(values))
            ax.fill_between(places, lower, upper, color=colors[k], alpha=0.15, linewidth=0)
        lines += ax.plot(
            places, centre, color=colors[k], marker=markers[k], label=labels[k], **line
        )
    if levels:
        style.name_ticks(ax.xaxis, range(len(levels)), levels)
    what = f"{design.response}, less its average" if relative else f"Mean of {design.response}"
    style.label(ax, str(along), what)
    style.legend_aside(ax, lines, labels, str(across))
    return ax


def sweep(observed: pd.Series) -> list[Any]:
    """Even steps across a predictor. None is the middle, whose difference may be exactly 0."""
    low, high = observed.min(), observed.max()
    return [low + (high - low) * share for share in np.linspace(0, 1, 39, False)] + [high]
