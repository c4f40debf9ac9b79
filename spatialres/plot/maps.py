"""Maps of residuals and of kriged values."""

from __future__ import annotations

import textwrap
from typing import Any, Unpack

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from spatialres.arrays import Floats
from spatialres.data.sites.columns import column
from spatialres.data.sites.frames import as_frame
from spatialres.data.sites.sites import Where, read_sites
from spatialres.data.sites.sources import read_sample
from spatialres.errors import SpatialResError
from spatialres.fit import Fit
from spatialres.plot import style
from spatialres.plot.view import View

_CELLS = 50  # Along the longer side of a map; a bubble fills about one.
_MOST_BUBBLES = 1200


def bubble(
    source: Any,
    values: Any = None,
    *,
    residuals: str | None = None,
    outline: Any = None,
    ax: Axes | None = None,
    **where: Unpack[Where],
) -> Axes:
    """A map with each value's size as a bubble's area, and its sign as the colour.

    `outline` is a GeoDataFrame, GeoSeries or shapely geometry to draw behind, reprojected to
    match. Where bubbles would pile up, the map shows the mean of each small cell instead.
    """
    sample = read_sample(source, values, residuals, where)
    space, coordinates = sample.sites.located()
    ax, name = style.one_panel(ax), style.sentence(sample.label)
    if coordinates.shape[1] == 1:
        shown = style.drawable(sample.values)
        _bubbles(
            ax,
            np.column_stack([coordinates[:, 0], sample.values])[shown],
            sample.values[shown],
            name,
        )
        style.zero_line(ax)
        style.distances(ax.xaxis, space.axes[0], space.unit.name, float(np.ptp(coordinates)))
        style.label(ax, y=name)
        return ax
    view = View.of(space, coordinates)
    xy = view.place(coordinates)
    page = (xy - xy.min(axis=0)) * [1, view.aspect]
    cells = np.floor(page / (page.max() or 1.0) * _CELLS) @ [1, _CELLS + 1]
    _, cell, counts = np.unique(cells, return_inverse=True, return_counts=True)
    if len(xy) <= _MOST_BUBBLES and len(xy) < 2 * len(counts):
        _bubbles(ax, xy, sample.values, name)
    elif len(counts) <= _MOST_BUBBLES / 2:
        means = np.column_stack([np.bincount(cell, v) / counts for v in (*xy.T, sample.values)])
        _bubbles(ax, means[:, :2], means[:, 2], f"{name}, mean at each place")
    else:
        across = np.clip(np.sqrt(len(xy) / 5), 22, 90) * np.ptp(page, axis=0) / page.max()
        grid = (max(int(across[0]), 1), max(int(across[1] / np.sqrt(3)), 1))
        image = ax.hexbin(
            xy[:, 0], xy[:, 1], C=sample.values, gridsize=grid, cmap=style.DIVERGING, linewidths=0.2
        )
        limit = np.quantile(np.abs(np.asarray(image.get_array())), 0.995)
        image.set(clim=(-limit, limit), rasterized=True)
        style.colorbar(ax, image, f"{name}, mean of each cell", extend="both")
    view.frame(ax, outline)
    return ax


def _bubbles(ax: Axes, xy: Floats, values: Floats, name: str) -> None:
    largest = np.abs(values).max() or 1.0
    scale = np.clip(50_000 / len(values), 60, 320) / largest
    order = np.argsort(-np.abs(values), kind="stable")  # Small bubbles stay on top.
    colors = np.where(values[order] < 0, style.BLUE, style.VERMILION)
    edge = ax.get_facecolor()
    areas = scale * np.abs(values[order])
    ax.scatter(
        xy[order, 0], xy[order, 1], s=areas, c=colors, alpha=0.8, edgecolors=[edge], linewidths=0.4
    )
    ax.margins(0.06)
    sizes = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(0, largest)
    sizes = [size for size in sizes if 0 < size <= 1.1 * largest][-4:]
    keys = [*sizes[::-1]] * bool(values.max() > 0) + [-s for s in sizes] * bool(values.min() < 0)
    handles = [
        Line2D(
            [], [], linestyle="", marker="o", markersize=np.sqrt(scale * abs(key)), alpha=0.8,
            color=style.BLUE if key < 0 else style.VERMILION, markeredgewidth=0,
        )
        for key in keys
    ]  # fmt: skip
    style.legend(
        ax, handles, [f"{key:+g}".replace("-", "−") for key in keys],
        title=textwrap.fill(name, 14, max_lines=5, placeholder="…"), frameon=False,
        labelspacing=1.1, loc="center left", bbox_to_anchor=(1.0, 0.5),
    )  # fmt: skip


def field(
    source: Any,
    values: Any = None,
    *,
    labels: Any = None,
    residuals: str | None = None,
    cmap: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
    **where: Unpack[Where],
) -> Axes:
    """The plan of a trial in rows and columns, with each plot coloured by its value.

    `labels` is a column, or a text for each row, to write in the plots. `label` names the
    colour scale.
    """
    sample = read_sample(source, values, residuals, where)
    space, xy = sample.sites.located()
    edges = [_grid_edges(axis) for axis in xy.T]
    if len(edges) != 2 or not all(map(len, edges)) or len(np.unique(xy, axis=0)) < len(xy):
        raise SpatialResError(
            "A field map needs two coordinates in even steps, and one row for each plot. "
            "plot.bubble maps any sites."
        )
    if labels is not None and not pd.api.types.is_list_like(labels):
        fitted = isinstance(source, Fit)
        frame = source.estimates.study.observations.frame if fitted else as_frame(source)
        labels = column(frame, labels, as_names=True).iloc[sample.sites.rows]
    if labels is not None and len(labels) != len(xy):
        raise SpatialResError(f"labels needs a text for each of the {len(xy):,} plots.")
    ax, signed = style.one_panel(ax), sample.label.endswith(" residuals")
    colors = cmap or (style.DIVERGING if signed else "viridis")
    image = _cells(ax, xy, sample.values, edges, colors)
    image.set_rasterized(len(xy) > 300)
    if signed:
        image.set_clim(np.array([-1, 1]) * np.abs(sample.values).max())
    style.colorbar(ax, image, style.sentence(sample.label) if label is None else label)
    if labels is not None:
        texts = ["" if pd.isna(each) else str(each) for each in labels]
        size = _label_size(texts, edges, np.array(ax.bbox.size) * 72 / ax.figure.dpi * 0.75)
        light = image.to_rgba(sample.values)[:, :3] @ [0.3, 0.59, 0.11] > 0.5
        look: dict[str, Any] = {"ha": "center", "va": "center", "size": size, **style.LITERAL}
        for (x, y), text, is_light in zip(xy, texts, light, strict=True):
            ax.text(x, y, text, color="black" if is_light else "white", **look)
    for k, axis in enumerate((ax.xaxis, ax.yaxis)):
        axis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axis.get_major_formatter().set_useOffset(False)  # type: ignore[attr-defined]
        style.distances(
            axis,
            space.axes[k],
            None if space.geographic else space.unit.name,
            float(np.ptp(xy[:, k])),
        )
    return ax


def _label_size(texts: list[str], edges: list[Floats], room: Any) -> float:
    """The size, in points, at which each text fits in its plot."""
    width, height = (side / (len(own) - 1) for side, own in zip(room, edges, strict=True))
    return float(min(9, width / (0.72 * max(map(len, texts)) + 0.2), height / 1.2))


def kriging(
    kriged: pd.DataFrame,
    new: Any = None,
    *,
    outline: Any = None,
    ax: Any = None,
    **where: Unpack[Where],
) -> Any:
    """Maps of the prediction and the standard error that `fit.krige(new)` gave.

    A GeoDataFrame brings its sites; for a plain table, pass `new` and its `coords` too.
    """
    if not isinstance(kriged, pd.DataFrame) or not {"mean", "se"} <= set(kriged):
        raise SpatialResError("This figure takes the table that fit.krige(new) returns.")
    frame = kriged if new is None else as_frame(new)
    if len(frame) != len(kriged):
        raise SpatialResError("new must be the frame that was kriged.")
    if frame is new and frame.index.is_unique and frame.index.isin(kriged.index).all():
        kriged = kriged.reindex(frame.index)
    sites = read_sites(frame, where, {"mean": kriged["mean"].isna().to_numpy()})
    space, coordinates = sites.located()
    if coordinates.shape[1] == 1:
        raise SpatialResError("A map needs two coordinates.")
    view, axes = View.of(space, coordinates), style.panels(ax, 2, sharex=True, sharey=True)
    xy, response = view.place(coordinates), kriged.attrs.get("response", "")
    titles = {"mean": "Prediction", "se": "Standard error"}
    for panel, (name, title), colors in zip(
        axes, titles.items(), ("viridis", "magma"), strict=True
    ):
        image = _surface(panel, xy, kriged[name].to_numpy()[sites.rows], colors)
        style.colorbar(panel, image, response)
        view.frame(panel, outline)
        style.label(panel, title=title)
    axes[1].set_ylabel("")
    return axes


def _surface(ax: Axes, xy: Floats, values: Floats, colors: str) -> Any:
    """Cells for a grid, means of cells for many scattered points, and dots for few."""
    edges = [_grid_edges(axis) for axis in xy.T]
    gridded = all(len(e) for e in edges) and len(edges[0]) * len(edges[1]) < 30 * len(xy)
    if not gridded and len(xy) <= style.MOST_POINTS:
        size = np.clip(8000 / len(xy), 4, 40)
        return ax.scatter(
            xy[:, 0], xy[:, 1], c=values, s=size, cmap=colors, linewidths=0, zorder=0.5
        )
    if not gridded:
        count = int(min(np.sqrt(len(xy) / 4), 300))
        edges = [np.linspace(axis.min(), axis.max(), count + 1) for axis in xy.T]
    return _cells(ax, xy, values, edges, colors)


def _cells(ax: Axes, xy: Floats, values: Floats, edges: list[Floats], colors: Any) -> Any:
    sums, counts = (np.histogramdd(xy, edges, weights=w)[0].T for w in (values, None))
    means = np.ma.masked_where(counts == 0, sums / np.maximum(counts, 1))
    return ax.pcolormesh(*edges, means, cmap=colors, rasterized=True, zorder=0.5)


def _grid_edges(positions: Floats) -> Floats:
    """The edges of equal cells centred on these positions; empty if they lie on no such grid."""
    gaps = np.diff(np.unique(positions))
    gaps = gaps[gaps > 1e-9 * np.ptp(positions)]
    if not len(gaps) or np.ptp(positions) > 5000 * gaps.min():
        return np.zeros(0)
    count = round(np.ptp(positions) / gaps[gaps < 1.5 * gaps.min()].mean())
    step = np.ptp(positions) / count
    steps = (positions - positions.min()) / step
    if np.abs(steps - np.rint(steps)).max() > 0.05:
        return np.zeros(0)
    return positions.min() + step * (np.arange(count + 2) - 0.5)
