"""The usual panels of a regression's residuals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from spatialres.arrays import Floats
from spatialres.data.sites.columns import column
from spatialres.data.sites.frames import as_frame
from spatialres.data.sites.sites import Where
from spatialres.data.sites.sources import read_sample
from spatialres.errors import SpatialResError, check_choice
from spatialres.fit import Fit
from spatialres.plot import style
from spatialres.plot.levels import ordered

PANELS = ("fitted", "qq", "scale", "cooks", "leverage", "cooks_leverage")


def regression(fit: Fit, which: str | Sequence[str] = PANELS, *, ax: Any = None) -> Any:
    """R's six panels, for the whitened regression; the three most extreme rows are named.

    `which` picks among "fitted", "qq", "scale", "cooks", "leverage" and "cooks_leverage".
    """
    if not isinstance(fit, Fit):
        raise SpatialResError("These panels take a fit from gls().")
    names = [check_choice("which", name, PANELS) for name in np.atleast_1d(which)]
    axes = style.panels(ax, len(names), 3 if len(names) > 4 else 2)
    drawer = _Panels(fit)
    for panel, name in zip(axes, names, strict=True):
        getattr(drawer, name)(panel)
    return axes[0] if len(axes) == 1 else axes


class _Panels:
    def __init__(self, fit: Fit) -> None:
        self.fit, self.labels = fit, fit.estimates.sites.labels
        self.means = fit.fittedvalues.to_numpy()
        self.standardized = fit.residuals("standardized").to_numpy()
        self.hat, self.distance = fit.influence().to_numpy().T
        self.response = f"Fitted {fit.estimates.design.response}"

    def _scatter(self, ax: Axes, x: Floats, y: Floats, extreme: Floats) -> None:
        _trend(ax, x, y, style.dots(ax, x, y))
        _name_extremes(ax, x, y, extreme, self.labels)

    def fitted(self, ax: Axes) -> None:
        kind = "response" if self.fit.name == "independent" else "normalized"
        values = self.fit.residuals(kind).to_numpy()
        style.zero_line(ax)
        self._scatter(ax, self.means, values, values)
        style.label(ax, self.response, f"{kind.capitalize()} residuals", "Residuals against fitted")

    def qq(self, ax: Axes) -> None:
        draw_qq(ax, self.standardized, self.labels, "Standardized residuals")

    def scale(self, ax: Axes) -> None:
        self._scatter(ax, self.means, np.sqrt(np.abs(self.standardized)), self.standardized)
        ax.set_ylim(bottom=0)
        style.label(ax, self.response, "√|standardized residuals|", "Scale and location")

    def cooks(self, ax: Axes) -> None:
        position, shown = np.arange(1, len(self.labels) + 1), style.drawable(self.distance)
        ax.vlines(
            position[shown],
            0,
            self.distance[shown],
            color=style.ink(),
            linewidth=0.7,
            rasterized=len(shown) > 500,
        )
        _name_extremes(ax, position, self.distance, self.distance, self.labels)
        ax.set_ylim(bottom=0)
        style.label(ax, "Row, in the data's order", "Cook's distance", "Cook's distance")

    def leverage(self, ax: Axes) -> None:
        style.zero_line(ax)
        self._scatter(ax, self.hat, self.standardized, self.distance)
        ax.set(xlim=(0, min(1.08 * self.hat.max(), 1)), ylim=ax.get_ylim())
        hat = np.linspace(1e-3, 1, 200) * min(ax.get_xlim()[1], 0.999)
        for level, dash in ((0.5, "--"), (1.0, ":")):
            contour = np.sqrt(level * len(self.fit.params) * (1 - hat) / hat)
            if contour.min() < max(np.abs(ax.get_ylim())):
                ax.plot(hat, contour, dash, color=style.GREY, lw=0.8, label=f"Cook's {level:g}")
                ax.plot(hat, -contour, dash, color=style.GREY, lw=0.8)
        if ax.get_legend_handles_labels()[0]:
            style.legend(ax, loc="lower right", edgecolor="none", fontsize="x-small")
        style.label(ax, "Leverage", "Standardized residuals", "Residuals against leverage")

    def cooks_leverage(self, ax: Axes) -> None:
        odds = np.where(
            np.isnan(self.distance), np.nan, self.hat / np.maximum(1 - self.hat, 1e-300)
        )
        style.dots(ax, odds, self.distance)
        _name_extremes(ax, odds, self.distance, self.distance, self.labels)
        right, top = 1.15 * np.nanmax(odds), 1.15 * np.nanmax(self.distance)
        ax.set(xlim=(0, right), ylim=(0, top))
        for size in (1, 2, 3):  # Lines of equal standardised residual.
            slope = size**2 / len(self.fit.params)
            end = min(right, top / slope)
            ax.plot([0, end], [0, end * slope], "--", color=style.GREY, linewidth=0.8)
            place: dict[str, Any] = {
                "xytext": (-2, -2),
                "textcoords": "offset points",
                "ha": "right",
                "va": "top",
            }
            ax.annotate(f"±{size}", (end, end * slope), color=style.GREY, size="x-small", **place)
        ax.locator_params(axis="x", nbins=5)
        style.label(ax, "Leverage / (1 − leverage)", "Cook's distance", "Cook's against leverage")


def _trend(ax: Axes, x: Floats, y: Floats, shown: Any) -> None:
    """A lowess curve, where x varies enough to have one."""
    shown = shown[np.isfinite(y[shown])]
    x, y = x[shown], y[shown]
    if np.ptp(x) > 1e-9 * np.abs(x).max() and len(np.unique(x)) > 5:
        ax.plot(*_lowess(x, y), color=style.color(1), linewidth=1.3)


def _lowess(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Cleveland's robust local lines over two thirds of the points, at 50 quantiles of x.

    statsmodels has this, but takes longer to import than a report takes to draw its panels.
    """
    places = np.unique(np.quantile(x, np.linspace(0, 1, 50), method="nearest"))
    steps = (x - places[:, None]) / np.ptp(x)
    nearest = 2 * len(x) // 3 - 1
    reach = np.partition(np.abs(steps), nearest)[:, nearest, None] + 1e-12
    near, trust = np.clip(1 - np.abs(steps / reach) ** 3, 0, 1) ** 3, np.ones(len(x))
    moments = np.array([near, near * steps, near * steps**2])
    for _ in range(4):
        (total, first, second), (level, tilt) = moments @ trust, moments[:2] @ (trust * y)
        slope = (total * tilt - first * level) / (total * second - first**2 + 1e-10 * total**2)
        curve = (level - slope * first) / total
        misses = np.abs(y - np.interp(x, places, curve))
        trust = np.clip(1 - (misses / (6 * np.median(misses) or np.inf)) ** 2, 1e-4, 1) ** 2
    return places, curve


def _name_extremes(ax: Axes, x: Any, y: Floats, size: Floats, labels: pd.Index) -> None:
    ax.margins(y=0.1)
    middle = (np.nanmin(x) + np.nanmax(x)) / 2
    width, height = np.nanmax(x) - np.nanmin(x), np.nanmax(y) - np.nanmin(y)
    named: list[tuple[float, float]] = []
    for k in np.argsort(-np.abs(np.nan_to_num(size)))[:3]:
        near = [abs(x[k] - u) < 0.15 * width and abs(y[k] - v) < 0.08 * height for u, v in named]
        if sum(near) > 1:
            continue
        # A name goes above its point and towards the middle, or opposite if that place is taken.
        side = (1 if x[k] < middle else -1) * (-1 if any(near) else 1)
        ax.annotate(
            style.shortened([str(labels[k]).removesuffix(" 00:00:00")])[0],
            (x[k], y[k]), (3 * side, -8 if any(near) else 2),
            textcoords="offset points", ha="left" if side > 0 else "right", size="x-small",
            **style.LITERAL,
        )  # fmt: skip
        named.append((x[k], y[k]))


def draw_qq(ax: Axes, values: Floats, labels: pd.Index, name: str) -> None:
    """Sorted values against normal quantiles, with the line through the quartiles."""
    order = np.argsort(values)[: np.isfinite(values).sum()]
    count, offset = len(order), 0.375 if len(order) <= 10 else 0.5
    normal = special.ndtri((np.arange(1, count + 1) - offset) / (count + 1 - 2 * offset))
    if count > style.MOST_POINTS:  # Even in the normal score, which keeps all of both tails.
        kept = np.unique(np.searchsorted(normal, np.linspace(normal[0], normal[-1], 2000)))
        order, normal = order[kept], normal[kept]
    low, high = np.nanquantile(values, [0.25, 0.75])
    slope = (high - low) / (2 * special.ndtri(0.75))
    ax.axline((0, (low + high) / 2), slope=slope, color=style.GREY, linewidth=0.8, linestyle="--")
    style.dots(ax, normal, values[order])
    _name_extremes(ax, normal, values[order], values[order] - (low + high) / 2, labels[order])
    style.label(ax, "Normal quantiles", name, "Normal Q-Q")


def qq(
    source: Any,
    values: Any = None,
    *,
    residuals: str | None = None,
    ax: Axes | None = None,
    **where: Unpack[Where],
) -> Axes:
    """The normal Q-Q plot of a fit's residuals, a frame's `values`, or a bare series."""
    sample, ax = read_sample(source, values, residuals, where), style.one_panel(ax)
    draw_qq(ax, sample.values, sample.sites.labels, style.sentence(sample.label))
    return ax


def residuals(
    source: Any,
    values: Any = None,
    *,
    against: str | None = None,
    residuals: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Residuals against any column of the data, or else a fit's against its fitted values.

    For a fit, the column may come second: `residuals(fit, "elev")`.
    """
    if isinstance(source, Fit) and against is None:
        against, values = values, None
    sample = read_sample(source, values, residuals, {})
    if isinstance(source, Fit) and against is None:
        x = source.fittedvalues.rename(f"Fitted {source.estimates.design.response}")
        if sample.label.startswith("conditional"):  # These go with the mean that has the effects.
            x += source.residuals("response").to_numpy() - sample.values
    elif against is None or (values is None and not isinstance(source, Fit)):
        raise SpatialResError("Pass a fit or a frame, and name a column with against=.")
    else:
        frame = (
            source.estimates.study.observations.frame
            if isinstance(source, Fit)
            else as_frame(source)
        )
        x = column(frame, against).iloc[sample.sites.rows]
    x = x.dt.to_timestamp() if isinstance(x.dtype, pd.PeriodDtype) else x
    ax, y, x = style.one_panel(ax), sample.values[x.notna()], x.dropna()
    style.zero_line(ax)
    if x.dtype.kind in "iuf":
        _trend(ax, x.to_numpy(float), y, style.dots(ax, x.to_numpy(float), y))
    elif x.dtype.kind == "M":
        style.dots(ax, x.dt.tz_localize(None).to_numpy(), y)
    else:
        levels = ordered(x)
        codes = pd.Index(levels).get_indexer(x)
        if len(levels) > 200:
            raise SpatialResError(f"{against!r} has {len(levels):,} levels; 200 can be drawn.")
        style.dots(ax, spread_out(codes), y)
        medians = pd.Series(y).groupby(codes).median()
        ax.hlines(medians, medians.index - 0.3, medians.index + 0.3, color=style.color(1))
        style.name_ticks(ax.xaxis, range(len(levels)), levels)
    style.label(ax, str(x.name), style.sentence(sample.label))
    return ax


def spread_out(codes: Any) -> Floats:
    """Positions for the levels of a factor, jittered so that points do not hide each other."""
    return codes + np.random.default_rng(0).uniform(-0.15, 0.15, len(codes))
