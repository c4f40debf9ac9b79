"""Finding a series' seasonal period, and whether its seasonal pattern lasts or fades."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from spatialres.data.sites.sources import Sample
from spatialres.diagnostics.autocorrelation import (
    ENOUGH_PAIRS,
    calendar_period,
    lagged,
    longest_lag,
)
from spatialres.diagnostics.lag_operators import OrderedSeries
from spatialres.messages.errors import SpatialResError, check_count

# A longer cycle is slow to fit as a seasonal ARIMA, and suits a smooth better.
_LONGEST_SEASON = 60
_WEEK, YEAR = 7, 365  # In days.
_LONGEST_LOOK = 400  # The most lags that are searched for a period.
_SHORTEST_SPIKE = 4  # A spike at a lower lag is an ordinary autoregression or moving average.
# The chance of finding a season in a series that has none: at the calendar's period, and at any.
_CALENDAR_LEVEL, _SEARCH_LEVEL = 0.01, 0.001
_FEWEST_CYCLES = 4  # With fewer, a pattern that recurs could be chance, so no period is looked for.
_CLEAR = 0.3  # Where nothing suggests a period, a weaker spike is more likely the filter's misfit.
_LONGEST_FILTER, _ROWS_FOR_A_LAG = 5, 20  # Of the autoregression that is taken out first.
_PENALTY = 3.0  # For each seasonal mean. AIC's 2 would often take a period's double for the period.
_LATER_CYCLES = (3, 4, 5)
# A pattern lasts if those cycles keep this share of the correlation at one period. A seasonal
# autoregression keeps as much from a coefficient of 0.85.
_LASTING_SHARE = 0.62
_NEGLIGIBLE = 0.1  # A weaker lasting correlation is not worth the rows that differencing costs.
_STRONG = 0.64  # The seasonal strength from which R's forecast package differences.
_WHOLE = 0.01  # Decimal years are saved with few digits, so a period may be off by this much.


class Season(NamedTuple):
    """The correlations at the multiples of a period, once short-term correlation is taken out."""

    period: int
    first: float  # At one period.
    later: float  # The mean at three to five periods, or at two in a short series; or else NaN.
    p_first: float
    p_later: float
    misfit: float  # The penalised deviance of seasonal means, by which periods are compared.

    @property
    def lasts(self) -> bool:
        """Whether the pattern recurs without fading, which calls for a seasonal difference."""
        if np.isnan(self.later):
            return self.first > _STRONG and self.p_first < _CALENDAR_LEVEL
        kept = self.later > max(_LASTING_SHARE * self.first, _NEGLIGIBLE)
        return kept and self.p_later < _SEARCH_LEVEL

    def stands_out(self, level: float) -> bool:
        """Whether there is any seasonal correlation, by a test at this level."""
        return self.p_first < level or (self.lasts and self.p_later < level)

    def describe(self) -> str:
        """A sentence on a pattern that `lasts`."""
        later = "" if np.isnan(self.later) else f", and still {self.later:.2f} in later cycles"
        return (
            f"A pattern recurs every {self.period} steps and does not fade: the seasonal "
            f"correlation is {self.first:.2f} after one cycle{later}."
        )


def measure_season(series: OrderedSeries, period: int) -> Season:
    """The seasonal correlations of a series, which may have a trend or a unit root.

    An autoregressive filter takes out the short-term correlation. It is fitted to the series less
    its seasonal means, since it would otherwise take out a smooth season too. The mean of each
    cycle is then removed, and with it what is left of a trend.
    """
    nothing = Season(period, 0.0, np.nan, 1.0, 1.0, np.inf)
    order = max(min(period - 1, series.typical_length // _ROWS_FOR_A_LAG, _LONGEST_FILTER), 1)
    if len(series.pairs(period)[0]) < ENOUGH_PAIRS:
        return nothing
    series, seasons = series.detrended(), series.seasons(period)
    adjusted, variance = series.residuals(seasons), series.rounding**2
    if adjusted.varies:
        ar, variance = adjusted.autoregression(order, penalty=np.log(len(series)))
        series = series.filtered(ar)
    misfit = len(seasons) * np.log(variance) + _PENALTY * len(np.unique(seasons))
    residuals = series.residuals(series.cycles(period))
    first, pairs = _correlation(residuals, period) if residuals.varies else (0.0, 0)
    if pairs < ENOUGH_PAIRS:
        return nothing
    free = 1 - 1 / period  # The share of the pairs that the cycles' means leave.
    p_first = float(special.chdtrc(1, first**2 * pairs * free))
    for cycles in (_LATER_CYCLES, (2,)):
        values, counts = np.transpose([_correlation(residuals, k * period) for k in cycles])
        if counts.sum() >= max(period, 2 * ENOUGH_PAIRS):
            later = float(values @ counts / counts.sum())
            p_later = float(special.ndtr(-later * np.sqrt(counts.sum() * free)))
            return Season(period, first, later, p_first, p_later, misfit)
    return Season(period, first, np.nan, p_first, 1.0, misfit)


def _correlation(residuals: OrderedSeries, lag: int) -> tuple[float, int]:
    """The correlation of the pairs at a lag, and their number.

    Fitting the predictors correlates the residuals of independent errors: a coefficient for each
    month makes those of one month negatively correlated. That expected part is taken out.
    """
    later, earlier = residuals.pairs(lag)
    one, other, basis = residuals.values[later], residuals.values[earlier], residuals.predictors
    if not (spread := np.sqrt((one @ one) * (other @ other))):
        return 0.0, 0
    left = max(1 - basis.shape[1] / len(residuals), 1 / len(residuals))
    expected = -np.sum(basis[later] * basis[earlier]) / (len(later) * left)
    return float(np.clip(one @ other / spread - expected, -1, 1)), len(later)


def given_season(sample: Sample, series: OrderedSeries, period: int) -> Season:
    """The season at a period that the user chose."""
    if check_count("period", period, 2) > (span := longest_lag(sample)):
        raise SpatialResError(
            f"The longest series spans {span + 1:,} steps, so no two of its rows are one period of "
            f"{period:,} apart. period counts steps of time, such as 12 for monthly data."
        )
    return measure_season(series, int(period))


def natural_period(sample: Sample) -> int | None:
    """The steps in a year, week or day of dates, or in one unit of decimal years."""
    clock = sample.sites.clock
    if clock.dated:
        return calendar_period(sample)
    steps = 1 / clock.step.size
    return next((period for period in (4, 12) if abs(steps / period - 1) < _WHOLE), None)


def find_season(sample: Sample, series: OrderedSeries, alpha: float) -> Season | None:
    """The calendar's season if the series shows it, or else one at which its ACF clearly peaks."""
    if natural := natural_period(sample):
        season = measure_season(series, natural)
        if season.stands_out(_CALENDAR_LEVEL):
            return season
    most = min((longest_lag(sample) + 1) // _FEWEST_CYCLES, _LONGEST_SEASON)
    suggested = {k for k in _suggested_periods(sample, series, most, alpha) if k and k <= most}
    seasons = [measure_season(series, period) for period in sorted(suggested)]
    clear = [each for each in seasons if each.stands_out(_SEARCH_LEVEL / most)]
    if not (lasting := [each for each in clear if each.lasts]):
        spikes = [each for each in clear if each.first > _CLEAR and each.period >= _SHORTEST_SPIKE]
        return max(spikes, key=lambda each: each.first, default=None)
    # The ACF peaks at the multiples of the period too, and at the periods of its harmonics.
    related = {
        k
        for k in range(2, most + 1)
        for each in lasting
        if each.period % k == 0 or k in (2 * each.period, 3 * each.period, 4 * each.period)
    }
    seasons += [measure_season(series, period) for period in sorted(related - suggested)]
    return min((each for each in seasons if each.lasts), key=lambda each: each.misfit)


def _suggested_periods(
    sample: Sample, series: OrderedSeries, most: int, alpha: float
) -> Iterator[int | None]:
    """Where the ACF peaks: that of the series, of its differences, and of an AR(2)'s residuals."""
    yield recurring_peak(sample, alpha)
    if most < _SHORTEST_SPIKE or not np.any(series.positions >= 2):
        return
    if (differences := series.differenced(1)).varies:  # A trend hides the peaks.
        yield recurring_peak(differences.as_sample(sample, sample.label), alpha)
    if (residuals := series.residuals()).varies:
        innovations = residuals.filtered(residuals.autoregression(2, 0.0)[0])
        if innovations.varies:
            correlations = lagged(innovations.as_sample(sample, sample.label), most)[0]
            yield _SHORTEST_SPIKE + int(np.nan_to_num(correlations[_SHORTEST_SPIKE - 1 :]).argmax())


def has_yearly_cycle(sample: Sample, series: OrderedSeries) -> bool:
    """Whether daily data follow the year, which is too long a period for seasonal terms."""
    if calendar_period(sample) != _WEEK or longest_lag(sample) < 2 * YEAR - _WEEK:
        return False
    return measure_season(series.residuals(series.seasons(_WEEK)), YEAR).lasts


def recurring_peak(sample: Sample, alpha: float) -> int | None:
    """The shortest period whose peak stands out, and stands out again in later cycles."""
    lags = min(max(longest_lag(sample) // 2, min(longest_lag(sample), 8)), _LONGEST_LOOK)
    value, pairs = lagged(sample, max(lags, 1))
    span = pairs + np.arange(1, len(pairs) + 1)
    value = np.where(pairs >= ENOUGH_PAIRS, value, np.nan)
    unfaded = value * span / np.maximum(pairs, 1)  # Without the estimator's own taper.
    z = -special.ndtri(alpha / max(lags // 2, 1))
    heights, levels = {}, dict.fromkeys(range(lags), 0.0)
    for period in range(2, lags // 2 + 1):
        cycles = unfaded[: lags // period * period].reshape(-1, period)
        peaks = np.minimum(cycles[:, -1] - np.nan_to_num(cycles).mean(axis=1), cycles[:, -1])
        # A short period must last, or any damped oscillation would pass for one.
        first = min(max(12 // period, 1), len(peaks) // 2)
        later = peaks[first : first + max(3, 24 // period)]
        if np.isnan(peaks[0]) or np.isnan(later).all():
            continue
        height, levels[period] = np.nanmean(later), np.nanmean(peaks[: first + len(later)])
        bartlett = 1 + 2 * np.nansum(value[: min(period // 2, 10)] ** 2)
        noise = np.sqrt(min(bartlett, 1 + len(sample.values) / 60) / span[period - 1])
        if peaks[0] > z * noise and height > max(0.35 * peaks[0], 0.75 * z * noise):
            heights[period] = height + peaks[0] / 3
    if not heights:
        return None
    best = max(heights, key=heights.__getitem__)
    # A multiple of the period peaks as high as the period itself.
    likely = [k for k in range(2, best + 1) if best % k == 0 or k in heights]
    likely = [k for k in likely if levels[k] >= 0.65 * levels[best]] or [best]
    return max((k for k in likely if k < 1.4 * likely[0]), key=levels.__getitem__)
