"""The report's figures, drawn without pyplot so that no window or global state is involved."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from spatialres import plot
from spatialres.covariance.spatial import SpatialCorrelation
from spatialres.covariance.temporal import SteppedCorrelation
from spatialres.data.sites.targets import NewRows
from spatialres.inference import profiles
from spatialres.plot.style import grid
from spatialres.plot.temporal import draw_against_time
from spatialres.report.evidence import ENVELOPE_ROWS, VARIOGRAM_ROWS, Evidence

if TYPE_CHECKING:
    from spatialres.report.outcome import Outcome

_HALF, _WIDE = (5.0, 3.9), 10.0
_MOST_EFFECTS = 4


class Drawing(NamedTuple):
    """A figure, with its section of the report and the stem of its file's name."""

    section: str
    name: str
    caption: str
    figure: Figure


def draw(
    painter: Callable[[Any], object],
    size: tuple[float, float] = _HALF,
    count: int = 1,
    columns: int = 1,
    **sharing: Any,
) -> Figure:
    """A figure of `count` panels, painted by a function of its axes."""
    figure = Figure(size, layout="constrained")
    axes = grid(figure, count, columns, **sharing)
    painter(axes[0] if count == 1 else axes)
    return figure


def drawings(analysis: Outcome) -> Iterator[Drawing]:
    """Every figure, in the order of the page."""
    refitted = analysis.best is not analysis.independent
    yield from _effects(analysis)
    yield from _residuals(analysis, analysis.before, "before")
    yield from _structure(analysis)
    if refitted and analysis.profiled:
        count = len(profiles.parameters(analysis.best.estimates))
        columns = count if count <= 5 else 4
        size = (_WIDE if count > 2 else 7.0, 2.8 * -(-count // columns))
        yield Drawing(
            "model",
            "profiles",
            "Profile likelihoods. Values above the dashed line form the 95% interval; a second "
            "hump is a rival maximum, and a curve that levels off above the line has no bound.",
            draw(lambda ax: plot.profile(analysis.best, ax=ax), size, count, columns, sharey=True),
        )
    if refitted:
        yield from _residuals(analysis, analysis.after, "after")
    yield Drawing(
        "after" if refitted else "before",
        "regression-panels",
        "The best fit's whitened residuals should show no trend or fan, lie along the Q-Q line, "
        "and have no row of great influence. The most extreme rows are named.",
        draw(lambda ax: plot.regression(analysis.best, ax=ax), (_WIDE, 6.0), 6, 3),
    )


def kriged(analysis: Outcome, new: Any, rows: Any) -> Iterator[Drawing]:
    """The maps of kriged values, if there are coordinates to map them by."""
    fit, sites = analysis.best, analysis.best.estimates.sites
    spatial = isinstance(fit.correlation, SpatialCorrelation) and len(sites.located()[0].axes) > 1
    if not spatial or rows["mean"].isna().all():
        return
    space = sites.located()[0]
    places = pd.DataFrame(
        NewRows(new, {}).coordinates(sites, fit.request.where), columns=space.axes
    )
    table = pd.DataFrame(rows[["mean", "se"]])
    table.attrs = {"response": fit.estimates.design.response}
    options = {"coords": space.axes, "crs": space.crs or "planar", "outline": analysis.outline}
    caption = "A new observation at each new row, by universal kriging from the best fit."
    figure = draw(lambda ax: plot.kriging(table, places, ax=ax, **options), (_WIDE, 4.4), 2, 2)
    yield Drawing("effects", "kriging", caption, figure)


def _sampled(evidence: Evidence, most: int) -> str:
    if evidence.fit.nobs <= most:
        return ""
    return f" From a seeded sample of up to {most:,} rows that keeps close pairs."


def _residuals(analysis: Outcome, evidence: Evidence, section: str) -> Iterator[Drawing]:
    fit, first = evidence.fit, section == "before"
    kind = "response" if first else "normalized"
    if evidence.space is not None:
        sample = evidence.space.sample(fit, kind)
        yield Drawing(
            section,
            f"map-{section}",
            "Patches of one colour mean that neighbours err alike."
            if first
            else "The colours should now be mixed at random.",
            draw(lambda ax: plot.bubble(sample, outline=analysis.outline, ax=ax)),
        )
    for where, bounded in (("", evidence.envelope), ("time-", evidence.time_envelope)):
        if bounded is not None:
            yield Drawing(
                section,
                f"{where}variogram-{section}",
                "Uncorrelated errors would keep every point inside the grey envelope 95 times in "
                "100. Points below it at short lags mean correlation."
                + _sampled(evidence, ENVELOPE_ROWS),
                draw(lambda ax, bounded=bounded: plot.variogram(bounded, ax=ax)),  # type: ignore[misc]
            )
    if evidence.time is None:
        return
    timed, pattern = evidence.time.sample(fit, kind), evidence.signature
    if pattern is not None and not first:
        yield Drawing(
            section,
            "series-after",
            "If the correlation is accounted for, no spike should leave the outer band, and the "
            "Ljung–Box p-values should stay above the dashed line.",
            draw(lambda ax: plot.series(timed, ax=ax), (_WIDE, 6.4), 4, 2),
        )
        return
    size = (_WIDE, 2.8) if pattern else _HALF
    caption = "Long stretches on one side of zero mean that rows close in time err alike."
    yield Drawing(
        section, f"series-{section}", caption, draw(lambda ax: draw_against_time(ax, timed), size)
    )
    if pattern is not None:
        best = analysis.best.correlation
        theory = best if isinstance(best, SteppedCorrelation) else None

        def paint(axes: Any) -> None:
            plot.acf(pattern.acf, theory=theory, period=pattern.period, ax=axes[0])
            plot.pacf(pattern.pacf, theory=theory, period=pattern.period, ax=axes[1])

        caption = pattern.reason + (" Diamonds show the chosen process." if theory else "")
        yield Drawing(section, "acf-before", caption, draw(paint, (_WIDE, 3.6), 2, 2))


def _structure(analysis: Outcome) -> Iterator[Drawing]:
    """How the correlation runs in space, and how the fitted models follow it."""
    evidence = analysis.before
    note = _sampled(evidence, VARIOGRAM_ROWS)
    if (by_distance := evidence.correlogram) is not None:
        caption = "Moran's I by distance. Filled points lie beyond the corrected band." + note
        yield Drawing(
            "before", "correlogram", caption, draw(lambda ax: plot.correlogram(by_distance, ax=ax))
        )
    if (by_lag := evidence.variogram_map) is not None:
        caption = (
            "A dark trough through the centre marks the bearing of longest correlation." + note
        )
        yield Drawing(
            "before", "variogram-map", caption, draw(lambda ax: plot.variogram_map(by_lag, ax=ax))
        )
    fits = [
        fit for fit in analysis.fits.values() if isinstance(fit.correlation, SpatialCorrelation)
    ]
    if not fits or evidence.variogram is None:
        return
    fits = [fit for fit in fits if fit.correlation.within == fits[0].correlation.within]  # type: ignore[union-attr]
    isotropic = [fit for fit in fits if not fit.correlation.anisotropic]  # type: ignore[union-attr]
    yield Drawing(
        "model",
        "variogram-best",
        "The best isotropic model over the independent fit's variogram. It is fitted to the rows "
        "by likelihood, so it need not pass through the points." + note,
        draw(lambda ax: plot.variogram(evidence.variogram, isotropic[0], ax=ax)),
    )
    yield Drawing(
        "model",
        "variogram-families",
        "Every family that was fitted, the best first in the legend." + note,
        draw(lambda ax: plot.variogram(evidence.variogram, isotropic, marks=False, ax=ax)),
    )
    if evidence.directional is not None:
        yield Drawing(
            "model",
            "variogram-directions",
            "The same residuals by direction, with the best spatial model." + note,
            draw(
                lambda ax: plot.variogram(evidence.directional, fits[0], ax=ax),
                (_WIDE, 3.0),
                4,
                4,
                sharey=True,
            ),
        )


def _effects(analysis: Outcome) -> Iterator[Drawing]:
    fit = analysis.best
    for position, name in enumerate(fit.estimates.design.predictors[:_MOST_EFFECTS], 1):
        levels = fit.estimates.design.levels(name)
        if levels is None:
            caption = (
                f"The effect of {name}, averaged over the other predictors, with its adjusted band."
            )
            figure = draw(lambda ax, name=name: plot.effect(fit, name, adjusted=True, ax=ax))  # type: ignore[misc]
        elif len(levels) <= 120:
            caption = (
                f"Marginal means by {name}, with adjusted 95% intervals. They share the "
                "uncertainty of the overall level, so two that overlap may still differ."
            )
            table = fit.marginal_means([name], adjusted=True)
            size = (_HALF[0], max(2.2, 1 + 0.12 * len(table)))
            figure = draw(lambda ax, t=table: plot.means(t, sort=len(t) > 8, ax=ax), size)  # type: ignore[misc]
        else:
            continue
        yield Drawing("effects", f"effect-{position}", caption, figure)
