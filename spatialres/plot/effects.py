"""Figures of estimates and their uncertainty: effects, marginal means and profiles."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

from spatialres.data.formula.values import as_number
from spatialres.display import number
from spatialres.errors import SpatialResError
from spatialres.fit import Fit
from spatialres.inference import effects, profiles
from spatialres.inference.letters import abridged
from spatialres.plot import style
from spatialres.plot.interactions import sweep
from spatialres.plot.levels import cell_means, levels_of, natural_order
from spatialres.plot.panels import spread_out

_CENTRES = {
    "mean": "Mean of",
    "estimate": "Difference in",
    "ratio": "Ratio of",
    "slope": "Slope of",
}


def effect(
    fit: Fit,
    predictor: str,
    *,
    relative: bool = False,
    alpha: float = 0.05,
    adjusted: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The mean along one predictor, averaged over the others, with partial residuals.

    With `adjusted=True`, the confidence band allows for the correlation having been estimated.
    `relative=True` shows differences from the average, which are known even if the level is not.
    """
    found, ax = effects.effect(fit.estimates, predictor, alpha, adjusted), style.one_panel(ax)
    response, centre = fit.estimates.design.response, "Difference" if relative else "Mean"
    if relative:
        found, response = _relative(fit, found, alpha, adjusted), f"{response}, less its average"
    curve, band, color = found.curve, f"{1 - alpha:.0%}", style.color(0)
    if isinstance(found.observed.dtype, pd.CategoricalDtype):
        curve = curve.iloc[curve.index.get_indexer(levels_of(fit, found.variable))]
        places = spread_out(curve.index.get_indexer(found.observed))
        style.dots(ax, places, found.partial, label="Partial residuals", alpha=0.35)
        bars = [curve["mean"] - curve["lower"], curve["upper"] - curve["mean"]]
        ax.errorbar(
            range(len(curve)),
            curve["mean"],
            np.abs(bars),
            fmt="o",
            color=color,
            label=f"{centre} and {band} interval",
        )
        style.name_ticks(ax.xaxis, range(len(curve)), curve.index)
    else:
        observed, along = found.observed.to_numpy(), curve.index.to_numpy()
        if found.dated:
            observed, along = (
                (days * 86_400).astype("datetime64[s]") for days in (observed, along)
            )
            style.date_ticks(ax)
        style.dots(ax, observed, found.partial, label="Partial residuals")
        ax.plot(along, curve["mean"], color=color, label=centre)
        ax.fill_between(
            along,
            curve["lower"],
            curve["upper"],
            color=color,
            alpha=0.2,
            lw=0,
            label=f"{band} band",
        )
    style.label(ax, str(found.variable), response)
    style.legend(
        ax,
        frameon=False,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=3,
        borderaxespad=0,
        columnspacing=1,
        handletextpad=0.4,
    )
    return ax


def _relative(fit: Fit, found: effects.Effect, alpha: float, adjusted: bool) -> effects.Effect:
    name, observed = found.variable, fit.estimates.design.variables.observed(found.variable)
    levelled = fit.estimates.design.levels(name) is not None
    values = found.curve.index if levelled else sweep(observed)
    curve = cell_means(fit, {name: values}, True, alpha, adjusted).rename(
        columns={"estimate": "mean"}
    )
    curve.index = values if levelled else pd.Index(as_number(pd.Series(values)))
    return found._replace(
        curve=curve, partial=found.partial - np.mean(found.partial) + _at_rows(curve, found)
    )


def _at_rows(curve: pd.DataFrame, found: effects.Effect) -> float:
    """The curve's mean over the rows, about which their partial residuals scatter."""
    if isinstance(found.observed.dtype, pd.CategoricalDtype):
        return float(np.nanmean(curve["mean"].to_numpy()[found.observed.cat.codes]))
    return float(np.interp(found.observed, curve.index, curve["mean"]).mean())


def means(table: pd.DataFrame, *, sort: bool = False, ax: Axes | None = None) -> Axes:
    """Marginal means, slopes or contrasts with their intervals and letters.

    `sort` puts them in order of size, within each level of `by`.
    """
    centre = next((name for name in _CENTRES if name in getattr(table, "columns", ())), None)
    if centre is None or not {"lower", "upper"} <= set(table):
        raise SpatialResError(
            "This figure takes the table of fit.marginal_means, fit.slopes or fit.contrasts."
        )
    if len(table) > 200:
        raise SpatialResError(f"The table has {len(table):,} rows; choose up to 200 to draw.")
    attributes = table.attrs
    table = table if attributes.get("in_order") else _in_natural_order(table)
    by = [name for name in attributes.get("by", ()) if name in table.index.names]
    group = table.groupby(level=by, sort=False).ngroup().to_numpy() if by else np.zeros(len(table))
    order = np.lexsort((-table[centre].to_numpy() if sort else np.arange(len(table)), group))
    table, rows = table.iloc[order], np.arange(len(table)) + 0.8 * group[order]
    fresh, ax, end = ax is None, style.one_panel(ax), rows.max(initial=0)
    if fresh:
        ax.figure.set_figheight(max(2.2, 1.15 + 0.15 * end))  # type: ignore[union-attr]
    if centre != "mean":
        ax.axvline(int(centre == "ratio"), color=style.GREY, linewidth=0.8)
    if centre == "ratio":
        _ratio_axis(ax, min(1, table["lower"].min()), max(1, table["upper"].max()))
    for row in rows[1:][np.diff(rows) > 1.5]:
        ax.axhline(row - 0.9, color=style.GREY, linewidth=0.5, linestyle=":")
    ax.hlines(rows, table["lower"], table["upper"], color=style.color(0), linewidth=1.3)
    ax.plot(table[centre], rows, "o", color=style.color(0), markersize=4.5)
    style.name_ticks(ax.yaxis, rows, _row_names(table.index, len(by)))
    ax.set_ylim(end + 0.6, -0.6)
    if "letters" in table:
        right = ax.secondary_yaxis("right")
        style.name_ticks(right.yaxis, rows, map(abridged, table["letters"]))
        right.tick_params(length=0)
        right.spines["right"].set_visible(False)
        style.label(ax, title="Means that share a letter are not shown to differ")
    what = attributes.get("response", "the response")
    if (slope := attributes.get("slope")) is not None:
        what = f"{'' if centre == 'slope' else 'slope of '}{what} on {slope}"
    level = f"{1 - attributes.get('alpha', 0.05):.0%} interval"
    own = [str(name) for name in table.index.names if name not in (None, "contrast", *by)]
    names = ": ".join(filter(None, (" and ".join(map(str, by)), " and ".join(own))))
    style.label(ax, f"{_CENTRES[centre]} {what}, with {level}", names)
    return ax


def _in_natural_order(table: pd.DataFrame) -> pd.DataFrame:
    """Contrasts stay in the order in which they were asked for."""
    keys = []
    for k, name in enumerate(table.index.names):
        labels = table.index.get_level_values(k)
        if name != "contrast":
            keys.append(pd.Index(natural_order(labels.unique())).get_indexer(labels))
    return table.iloc[np.lexsort(keys[::-1])] if keys else table


def _row_names(index: pd.Index, by: int) -> list[Any]:
    """A colon sets the first `by` levels apart."""
    if not 0 < by < index.nlevels:
        return list(index)
    return [(*name[: by - 1], f"{name[by - 1]}:", *name[by:]) for name in index]


def _ratio_axis(ax: Axes, low: float, high: float) -> None:
    """Logarithmic, so that a half lies as far from 1 as a double does."""
    ax.set_xscale("log")
    wide = LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5]) if high < 6 * low else wide)
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.xaxis.set_minor_locator(NullLocator())


def profile(
    fit: Fit | profiles.Profile,
    parameter: str | None = None,
    *,
    alpha: float = 0.05,
    ax: Any = None,
) -> Any:
    """Profile likelihoods with their intervals: of one parameter, or a panel for each."""
    if isinstance(fit, profiles.Profile):
        found = [fit]
    else:
        names = profiles.parameters(fit.estimates) if parameter is None else (parameter,)
        found = [fit.profile(name, alpha) for name in names]
    axes = style.panels(ax, len(found), 2 if len(found) == 4 else 3, sharey=True)
    for panel, each in zip(axes, found, strict=True):
        _profile(panel, each)
        if panel is axes[0] or (spec := panel.get_subplotspec()) is None or spec.is_first_col():
            style.label(panel, y="Δ log-likelihood")
    return axes[0] if len(axes) == 1 else axes


def _profile(ax: Axes, found: profiles.Profile) -> None:
    table, depth = found.table, 3 * found.threshold
    near = (table["drop"] < depth).rolling(3, center=True, min_periods=1).max() > 0
    table = table.loc[near.idxmax() : near[::-1].idxmax()]
    if found.parameter.endswith("range"):  # Far out, the curve only runs level.
        moving = (table["drop"] - table["drop"].iloc[-1]).abs() > 0.1
        end = max(table["value"][moving].max() if moving.any() else 0, found.estimate)
        table = table[table["value"] <= 4 * end]
    low, high = table["value"].min(), table["value"].max()
    # Between the points of the walk, the root of the drop runs nearly straight.
    steps = np.linspace(0, len(table) - 1, 12 * (len(table) - 1) + 1)
    values, roots = (
        np.interp(steps, range(len(table)), own) for own in (table["value"], np.sqrt(table["drop"]))
    )
    inside = (roots**2 <= 1.01 * found.threshold).tolist()
    ax.fill_between(values, -depth, depth, inside, color=style.color(0), alpha=0.12, lw=0)
    ax.axhline(-found.threshold, color=style.GREY, linewidth=0.8, linestyle="--")
    ax.plot(values, -(roots**2), color=style.color(0))
    ax.plot(found.estimate, 0, "o", color=style.color(0), clip_on=False)
    factor, unit = style.readable(found.unit, found.estimate)
    if found.parameter.endswith(("range", "sigma", "smoothness")) and high > 8 * low:
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(
            LogLocator(subs=(1, 3) if high < 300 * low else (1,), numticks=4)
        )
        ax.xaxis.set_minor_formatter(NullFormatter())
    else:
        ax.locator_params(axis="x", nbins=4)
    if factor != 1 or ax.get_xscale() == "log":
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value / factor)))
    ax.locator_params(axis="y", nbins=4)
    ax.set(ylim=(-depth, 0.08 * depth), xlim=(low, high))
    limits = " to ".join(number(limit / factor, 3) for limit in (found.lower, found.upper))
    name = style.measured(parameter_name(found.parameter), unit)
    style.label(ax, name, title=f"{1 - found.alpha:.0%}: {limits}")


def parameter_name(name: str) -> str:
    """A parameter's name as a reader should see it."""
    for ours in ("axis_ratio", "practical_range"):
        name = name.replace(ours, ours.replace("_", " "))
    name = re.sub(r"(?<=^variance)\.|\.(?=[a-z ]+\d*$)", ": ", name)
    return "σ" if name == "sigma" else name
