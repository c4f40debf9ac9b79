"""Variograms with their models and envelopes, and their relatives."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from spatialres.diagnostics.envelope import Envelope
from spatialres.diagnostics.moran import Correlogram
from spatialres.display import counted, number, p_equals, with_unit
from spatialres.errors import SpatialResError
from spatialres.fit import Fit
from spatialres.plot import style
from spatialres.plot.curves import Curve, curve_of
from spatialres.variography import empirical
from spatialres.variography.cloud import VariogramCloud
from spatialres.variography.surface import VariogramMap

_LARGEST_DOT = 90
_COMPASS: dict[float, str] = {0: "N–S", 45: "NE–SW", 90: "E–W", 135: "SE–NW"}


def variogram(result: Any, models: Any = None, *, marks: bool = True, ax: Any = None) -> Any:
    """A variogram or an envelope, with points sized by their pairs and a panel for each direction.

    `models` is one or several of: a variogram model, a fit that is spatial or a sum of
    such, or a model's name to fit. A single one has its nugget, sill and range marked, unless
    `marks` is false.
    """
    envelope = result if isinstance(result, Envelope) else None
    result = envelope.variogram if envelope else result
    if isinstance(result, Fit):
        result = empirical.variogram(result)
    if not isinstance(result, empirical.Variogram):
        raise SpatialResError("This figure takes the result of variogram() or envelope().")
    listed = list(models) if isinstance(models, list | tuple) else [models] * (models is not None)
    whitened = result.label.startswith(("normalized", "standardized"))
    flat = whitened and any(isinstance(model, Fit) for model in listed)
    curves = [curve_of(model, result) for model in listed if not (flat and isinstance(model, Fit))]
    table = envelope.table if envelope else result.table
    directions = result.directions or (None,)
    axes = style.panels(
        ax, len(directions), 2 if len(directions) <= 4 else 3, sharex=True, sharey=True
    )
    scale = _LARGEST_DOT / table["pairs"].max() / (1 if len(axes) == 1 else 1.6)
    lags = np.linspace(0, result.cutoff, 300)
    lags[0] = 1e-9 * result.cutoff  # The curve starts from the nugget, not from γ(0) = 0.
    top = max(table["gamma"].max(), table["upper"].quantile(0.8) if envelope else 0)
    top = max([top, *(min(float(model(result.cutoff)), 1.5 * top) for model in curves)])

    for panel, direction in zip(axes, directions, strict=True):
        part = table if direction is None else table[table["direction"] == direction]
        if envelope:
            _envelope(panel, part, envelope)
        for k, model in enumerate(curves):
            name, curve = model.name.replace("Matern", "Matérn"), model(lags, direction)
            if direction is None and model.anisotropic:
                name += ", mean of all directions"
                curve = np.mean([model(lags, turn) for turn in range(0, 180, 5)], axis=0)
            line = {"color": style.color(k), "linestyle": style.DASHES[k % len(style.DASHES)]}
            panel.plot(lags, curve, label=name, **line)
        if flat:
            panel.axhline(1, color=style.color(len(curves)), label="Expected if the fit is right")
        sizes = np.maximum(scale * part["pairs"], 3)
        panel.scatter(
            part["lag"],
            part["gamma"],
            s=sizes,
            color=style.ink(),
            linewidths=0,
            zorder=3,
            clip_on=False,
        )
        panel.set(xlim=(0, result.cutoff * 1.02), ylim=(0, top * 1.15))
        if marks and len(curves) == 1 and direction is None and not curves[0].anisotropic:
            _mark(panel, curves[0], result)
        quantity = "Time lag" if result.in_time else "Distance"
        style.distances(panel.xaxis, quantity, result.unit.name, result.cutoff)
        style.label(panel, y="Semivariance")
        if direction is not None:
            compass = f" ({_COMPASS[direction % 180]})" if direction % 180 in _COMPASS else ""
            style.label(panel, title=f"{direction:g}°{compass} ± {result.tolerance:g}°")
            if ax is None and len(axes) % 2 == 0:
                panel.label_outer()
    if len(axes) == 1:
        style.label(axes[0], y=f"Semivariance of {result.label}")
    elif ax is None:
        axes[0].figure.suptitle(f"Semivariogram of {result.label}", size="medium", **style.LITERAL)
    _legend(axes[-1], table["pairs"], scale, len(curves) > 3)
    return axes[0] if len(axes) == 1 else axes


def _envelope(ax: Axes, part: pd.DataFrame, envelope: Envelope) -> None:
    text = f"{1 - envelope.alpha:.0%} global envelope ({p_equals(envelope.pvalue)})"
    ax.fill_between(
        part["lag"],
        part["lower"],
        part["upper"],
        color=style.GREY,
        alpha=0.22,
        linewidth=0,
        label=text,
    )
    ax.plot(part["lag"], part["expected"], color=style.GREY, linewidth=0.8)


def _mark(ax: Axes, model: Curve, result: empirical.Variogram) -> None:
    """Mark the nugget, sill and range, or say where they lie if that is off the panel."""
    guide: dict[str, Any] = {"color": style.GREY, "linewidth": 0.8, "linestyle": ":", "zorder": 1}
    text: dict[str, Any] = {"textcoords": "offset points", "size": "small", **style.LITERAL}
    top, reach = ax.get_ylim()[1], model.practical_range
    if top < model.sill * 1.08 < 1.6 * top:
        top = ax.set_ylim(0, model.sill * 1.12)[1]
    ax.plot(0, model.nugget, marker=">", color=style.color(0), clip_on=False, zorder=4)
    below = model.nugget > 0.08 * top
    ax.annotate(
        f"nugget {number(model.nugget, 3)}",
        (0, model.nugget),
        (8, -12) if below else (22, 3),
        **text,
    )
    sill = f"sill {number(model.sill, 3)}"
    if model.sill < 0.95 * top:
        ax.axhline(model.sill, **guide)
        ax.annotate(sill, (0, model.sill), (8, 3), **text)
    else:
        ax.annotate(f"{sill} ↑", (0, top), (8, -12), **text)
    kind = "range" if model.ends else "practical range"
    factor, unit = style.readable(result.unit.name, max(reach, result.cutoff))
    distance = f"{kind} {with_unit(reach / factor, unit)}"
    if reach <= result.cutoff:
        ax.axvline(reach, **guide)
        side = 1 if reach < 0.6 * result.cutoff else -1
        ax.annotate(
            distance, (reach, top), (4 * side, -12), ha="left" if side > 0 else "right", **text
        )
    else:
        ax.annotate(f"{distance} →", (result.cutoff, top), (0, -12), ha="right", **text)


def _legend(ax: Axes, pairs: pd.Series, scale: float, wide: bool) -> None:
    x, y = ax.transLimits.transform(np.asarray(ax.collections[-1].get_offsets())).T
    corners = {
        f"{height} {side}": np.count_nonzero(level & near)
        for height, level in (("lower", y < 0.33), ("upper", y > 0.7))
        for side, near in (("right", x > 0.35), ("left", x < 0.65))
    }
    handles, names = ax.get_legend_handles_labels()
    ticks = MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]).tick_values(0, pairs.max())
    counts = [int(count) for count in ticks if 0 < count <= pairs.max()]
    for count in sorted({counts[0], counts[-1]}):
        size = np.sqrt(scale * count)
        handles.append(Line2D([], [], ls="", marker="o", ms=size, mew=0, color=style.ink()))
        names.append(counted(count, "pair"))
    style.legend(
        ax,
        handles,
        style.shortened(names, 48),
        loc=min(corners, key=lambda corner: corners[corner]),
        framealpha=0.85,
        edgecolor="0.85",
        ncols=1 + wide,
    )


def correlogram(result: Correlogram, *, ax: Axes | None = None) -> Axes:
    """Moran's I by distance, with the bands that independent errors would stay in."""
    _check(result, Correlogram, "correlogram")
    ax, table, level = style.one_panel(ax), result.table, f"{1 - result.alpha:.0%}"
    for name, alpha, text in style.bands(result.adjust):
        low, high = table["expected"] - table[name], table["expected"] + table[name]
        ax.fill_between(
            table["lag"],
            low,
            high,
            color=style.GREY,
            alpha=alpha,
            lw=0,
            label=f"{level} {text} band",
        )
    beyond = table["tested"] & ((table["value"] - table["expected"]).abs() > table["band"])
    style.zero_line(ax)
    ax.plot(
        table["lag"], table["value"], "o-", color=style.color(0), lw=1, ms=4, mfc=ax.get_facecolor()
    )
    ax.plot(table["lag"][beyond], table["value"][beyond], "o", color=style.color(1), ms=6)
    ax.set_xlim(0, table["upper"].max())
    style.distances(ax.xaxis, "Distance", result.unit, table["upper"].max())
    style.label(ax, y=f"Moran's I of {result.label}")
    style.legend(ax, frameon=False)
    return ax


def variogram_map(result: VariogramMap, *, least_pairs: int = 5, ax: Axes | None = None) -> Axes:
    """Semivariance by lag east and north. A trough through the centre is the long axis."""
    _check(result, VariogramMap, "variogram_map")
    ax, table = style.one_panel(ax), result.table
    table = table[table["pairs"] >= min(least_pairs, table["pairs"].max())]
    east, north = np.rint(table[["dx", "dy"]].to_numpy() / result.width).astype(int).T
    side = max(east.max(), north.max())
    cells = np.ma.masked_all((2 * side + 1,) * 2)
    cells[north + side, east + side] = table["gamma"].to_numpy()
    edges = (np.arange(-side, side + 2) - 0.5) * result.width
    image = ax.pcolormesh(
        edges, edges, cells, cmap="viridis", vmax=table["gamma"].quantile(0.97), rasterized=True
    )
    style.colorbar(ax, image, f"Semivariance of {result.label}", extend="max")
    ax.set_aspect("equal")
    ax.locator_params(nbins=5)
    style.distances(ax.xaxis, "Lag east", result.unit, edges[-1])
    style.distances(ax.yaxis, "Lag north", result.unit, edges[-1])
    return ax


def cloud(result: VariogramCloud, *, named: int = 3, ax: Axes | None = None) -> Axes:
    """Every pair's semivariance, with the rows of the `named` largest pairs."""
    _check(result, VariogramCloud, "variogram_cloud")
    ax, table = style.one_panel(ax), result.table
    many = len(table) > 20_000
    rest = (
        np.random.default_rng(0).choice(len(table), 15_000, replace=False) if many else slice(None)
    )
    shown = pd.concat([table.iloc[: 5000 * many], table.iloc[rest]])
    ax.scatter(
        shown["lag"], shown["gamma"], s=6, color=style.color(0), alpha=0.35, lw=0, rasterized=True
    )
    for pair in table.head(named).itertuples():
        place: dict[str, Any] = {
            "xytext": (0, 4),
            "textcoords": "offset points",
            "ha": "center",
            "size": "x-small",
        }
        ax.annotate(
            f"{pair.first}, {pair.second}", (pair.lag, pair.gamma), **place, **style.LITERAL
        )
    ax.set(xlim=(0, None), ylim=(0, 1.08 * table["gamma"].max()))
    title = f"The largest 5,000 and a sample of {len(table):,} pairs" if many else None
    style.distances(ax.xaxis, "Distance", result.unit, table["lag"].max())
    style.label(ax, y=f"Semivariance of {result.label}", title=title)
    return ax


def _check(result: object, kind: type, maker: str) -> None:
    if not isinstance(result, kind):
        raise SpatialResError(f"This figure takes the result of {maker}().")
