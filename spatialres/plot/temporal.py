"""Figures of correlation in time."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np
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
from spatialres.plot.panels import draw_qq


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


def draw_against_time(ax: Axes, sample: Sample) -> None:
    """Values against time, joined within each group and broken at gaps."""
    sites, clock = sample.sites, sample.sites.clock
    times = clock.times[clock.kept]
    if times.dtype.kind == "M":
        style.date_ticks(ax)
    x = (
        times.dt.tz_localize(None).to_numpy()
        if times.dtype.kind == "M"
        else clock.elapsed
        if clock.dated
        else times.to_numpy()
    )
    style.zero_line(ax)
    if len(sites) <= 2000:
        order = np.lexsort((clock.elapsed, sites.groups))
        broken = np.diff(sites.groups[order]) != 0
        if clock.step.regular:
            broken |= np.diff(clock.ticks[order]) > 1
        cuts = np.flatnonzero(broken) + 1
        line = (
            np.insert(x[order], cuts, x[order][cuts]),
            np.insert(sample.values[order], cuts, np.nan),
        )
        ax.plot(*line, color=style.color(0), linewidth=0.7, alpha=0.7)
    style.dots(ax, x, sample.values, s=6)
    name = style.measured(clock.name, "days" if times.dtype.kind == "m" else None)
    style.label(ax, name, style.sentence(sample.label), "Against time")
