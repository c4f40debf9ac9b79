"""Figures of correlation in time."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from spatialres.covariance.correlation import as_correlation
from spatialres.covariance.temporal import SteppedCorrelation
from spatialres.data.sites.sites import Where
from spatialres.data.sites.sources import Sample, read_series
from spatialres.diagnostics import autocorrelation
from spatialres.diagnostics.autocorrelation import Autocorrelation
from spatialres.diagnostics.serial_tests import ljung_box
from spatialres.errors import SpatialResError
from spatialres.plot import style
from spatialres.plot.levels import ordered
from spatialres.plot.panels import draw_qq

_MOST_SERIES, _MOST_NAMED = 60, 18


def acf(
    source: Any,
    values: Any = None,
    *,
    theory: Any = None,
    period: int | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Spikes of an ACF with both bands. It takes a result, or the arguments of `sr.acf`.

    `theory` is an `AR1`, an `ARMA` or a fit whose own function is drawn over the sample's.
    Multiples of `period` are marked; for dates it is by default the year, week or day.
    """
    if not isinstance(source, Autocorrelation):
        source = autocorrelation.acf(source, values, **options)
    return _spikes(style.one_panel(ax), source, theory, period)


def pacf(
    source: Any,
    values: Any = None,
    *,
    theory: Any = None,
    period: int | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Spikes of a PACF. It takes the arguments of `plot.acf`."""
    if not isinstance(source, Autocorrelation):
        source = autocorrelation.acf(source, values, **options)
    partial = source if source.kind == "PACF" else autocorrelation.partial_of(source)
    return _spikes(style.one_panel(ax), partial, theory, period)


def _spikes(ax: Axes, result: Autocorrelation, theory: Any, period: int | None) -> Axes:
    table, level = result.table, f"{1 - result.alpha:.0%}"
    lag, value, count = table["lag"], table["value"], len(table)
    edges = np.arange(count + 1) + 0.5
    for name, alpha, text in style.bands(result.adjust):
        width = table[name].fillna(0).to_numpy()
        ax.stairs(
            width,
            edges,
            baseline=-width,
            fill=True,
            color=style.GREY,
            alpha=alpha,
            lw=0,
            label=f"{level} {text}",
        )
    if (period := period or result.season) and period <= count:
        for seasonal in range(period, count + 1, period):
            text = f"Every {period} lags" if seasonal == period else "_"
            ax.axvline(seasonal, color=style.GREY, linewidth=0.8, linestyle=":", label=text)
    style.zero_line(ax)
    colors = [style.color(int(beyond)) for beyond in lag.isin(result.beyond)]
    ax.vlines(lag, 0, value, colors=colors, linewidth=1.6 if count <= 60 else 0.8)
    if count <= 60:
        ax.scatter(lag, value, c=colors, s=12, linewidths=0, zorder=3)
    if theory is not None:
        process = as_correlation(theory)
        if not isinstance(process, SteppedCorrelation):
            raise SpatialResError("theory must be an AR1 or ARMA process, or a fit with one.")
        curve = process.acf(count) if result.kind == "ACF" else process.pacf(count)
        ax.plot(lag, curve, "D-", color=style.ink(), ms=3.5, mfc="none", lw=0.6, label=process.name)
    low, high = ax.dataLim.intervaly
    ax.set(xlim=(0.5, count + 0.5), ylim=(low - 0.05 * (high - low), high + 0.3 * (high - low)))
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 4, 5, 10]))
    step = f"steps of {result.step}" if result.step not in (None, "1") else "steps"
    style.label(ax, f"Lag ({step})", f"{result.kind} of {result.label}")
    style.legend(ax, frameon=False, loc="upper right", ncols=2, columnspacing=1, fontsize="x-small")
    return ax


def series(
    source: Any,
    values: Any = None,
    *,
    lags: int | None = None,
    residuals: str | None = None,
    ax: Any = None,
    **where: Unpack[Where],
) -> Any:
    """The diagnostic sheet: residuals against time, their ACF, Ljung–Box p-values, and Q-Q."""
    sample = read_series(source, values, residuals, where)
    correlations, p = autocorrelation.acf(sample, lags=lags), ljung_box(sample, lags=lags)["p"]
    axes = style.panels(ax, 4)
    draw_against_time(axes[0], sample)
    style.label(axes[0], title=axes[0].get_title("left") or "Against time")
    _spikes(axes[1], correlations, None, None)
    style.label(axes[1], y="ACF", title="Autocorrelation")
    axes[2].axhline(0.05, color=style.GREY, linewidth=0.8, linestyle="--")
    colors = [style.color(int(low)) for low in p < 0.05]
    axes[2].scatter(p.index, p, c=colors, s=16, linewidths=0, clip_on=False, zorder=3)
    axes[2].set(xlim=axes[1].get_xlim(), ylim=(0, 1))
    axes[2].xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 4, 5, 10]))
    style.label(axes[2], "Lags included", "p-value", "Ljung–Box test (dashed: 0.05)")
    draw_qq(axes[3], sample.values, sample.sites.labels, style.sentence(sample.label))
    return axes


def draw_against_time(ax: Axes, sample: Sample, by: pd.Series | None = None) -> None:
    """Values against time, joined within each series and broken at gaps.

    Each series has a colour, or else each level of `by`, which has a value for every row.
    """
    sites, clock = sample.sites, sample.sites.clock
    times = clock.times[clock.kept]
    plain = times.dtype.kind == "M" or not clock.dated
    x = style.plottable(ax, pd.Index(times)) if plain else clock.elapsed
    name = style.measured(clock.name, "days" if times.dtype.kind == "m" else None)
    style.label(ax, name, style.sentence(sample.label))
    if sample.label.endswith(" residuals"):
        style.zero_line(ax)
    present = np.flatnonzero(sites.group_sizes)
    chosen = present[:: -(-len(present) // _MOST_SERIES)]
    if sites.group_sizes[chosen].sum() > 2 * style.MOST_POINTS:
        chosen = chosen[:: -(-sites.group_sizes[chosen].sum() // (2 * style.MOST_POINTS))]
    if sites.group_sizes[chosen].max() > style.MOST_POINTS:
        style.dots(ax, x, sample.values, s=6)
        return
    if len(chosen) < len(present):
        style.label(ax, title=f"{len(chosen)} of {len(present):,} series")
    if by is None:
        names = sites.group_names
        by = pd.Series(sites.groups if names is None else np.asarray(names, object)[sites.groups])
    rows = np.flatnonzero(np.isin(sites.groups, chosen))
    rows = rows[np.lexsort((clock.elapsed[rows], sites.groups[rows]))]
    levels, lines = ordered(by.iloc[rows]), []
    codes = pd.Index(levels, tupleize_cols=False).get_indexer(by.iloc[rows])
    look: dict[str, Any] = {"linewidth": 0.8, "alpha": 0.85, "markersize": 2.5, "mew": 0}
    for k in range(len(levels)):
        own = rows[codes == k]
        broken = (np.diff(sites.groups[own]) != 0) | (np.diff(clock.elapsed[own]) == 0)
        if clock.step.regular:
            broken |= np.diff(clock.ticks[own]) > 1
        cuts = np.flatnonzero(broken) + 1
        line = np.insert(x[own], cuts, x[own][cuts]), np.insert(sample.values[own], cuts, np.nan)
        color = style.color(k, len(levels))
        lines += ax.plot(*line, "o-", color=color, rasterized=len(rows) > 2000, **look)
    if x.dtype.kind in "iu":
        ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    if 1 < len(levels) <= _MOST_NAMED and (by.name or not sample.label.endswith(" residuals")):
        style.legend_aside(ax, lines, style.shortened(levels), str(by.name or ""))
