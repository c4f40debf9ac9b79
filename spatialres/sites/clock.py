"""Times, and the step that turns them into whole lags."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from spatialres.arrays import Floats, Ints, Mask
from spatialres.errors import SpatialResError
from spatialres.sites.columns import blank, numbers, rows_named
from spatialres.sites.packed import Packing, find_packing
from spatialres.sites.steps import DAY, Step, parse_step

_LEAST_SINGLE_STEPS = 0.25


def read_times(values: pd.Series) -> pd.Series:
    """A column as floats, dates or durations."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind == "M":
        values = pd.to_datetime(values.astype(object))
    if types.is_object_dtype(values):
        values = values.infer_objects()
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp()
    if values.dtype.kind in "mM":
        return values
    present = ~blank(values)
    if not types.is_numeric_dtype(values):
        cells = values[present].astype(object)
        if pd.to_numeric(cells, errors="coerce").notna().mean() < 0.5:
            dates = pd.to_datetime(values, format="ISO8601", errors="coerce", utc=True)
            if (unread := dates.isna().to_numpy() & present).any():
                raise SpatialResError(
                    f"The time {values.name!r} has {values[unread].iloc[0]!r} in "
                    f"{rows_named(values.index, unread)}. Times are numbers, dates or periods; "
                    "write dates as 2024-03-31."
                )
            return dates.dt.tz_localize(None)
    return pd.Series(numbers(values), index=values.index, name=values.name)


@dataclass(frozen=True, eq=False)
class Clock:
    """The times of all rows that have one, so that a dropped row still leaves its gap."""

    times: pd.Series
    groups: Ints
    kept: Mask  # Which of these rows are in use.
    origin: str  # "column", "index" or "position"
    given_step: Any = None
    packing: Packing | None = None  # If the dates came as numbers.

    @property
    def name(self) -> str:
        return "position" if self.origin == "position" else str(self.times.name or "time")

    @property
    def dated(self) -> bool:
        return self.times.dtype.kind in "mM"

    def unpacked(self, times: pd.Series) -> pd.Series:
        """Other rows' times as dates, if they are numbers and this clock has dates."""
        if self.times.dtype.kind != "M" or times.dtype.kind != "f":
            return times
        packing = self.packing or find_packing(times)
        return packing.read(times) if packing else times

    def continuous(self, times: pd.Series) -> Floats:
        """Times as numbers, in days for dates, from the first time of this clock."""
        reader = Step(1, "absolute" if self.dated else "number")
        return (reader.read(times) - reader.read(self.times).min()) / (DAY if self.dated else 1)

    @cached_property
    def elapsed(self) -> Floats:
        """The `continuous` time of each kept row."""
        return self.continuous(self.times)[self.kept]

    @cached_property
    def _sorted(self) -> tuple[Ints, Mask]:
        """The order of all rows by group and time, and which consecutive ones share a group."""
        order = np.lexsort((self.continuous(self.times), self.groups))
        return order, np.diff(self.groups[order]) == 0

    def _gaps(self, values: Floats) -> Floats:
        order, together = self._sorted
        return np.diff(values[order])[together]

    @cached_property
    def step(self) -> Step:
        """The given step, or else the largest that divides all gaps within groups."""
        zoned = getattr(self.times.dtype, "tz", None) is not None
        if self.given_step is not None:
            given = parse_step(self.given_step, self.dated, zoned)
            if given.scale != "months":
                return given
            # Visits drift about their due dates, or else fall anywhere within their periods.
            nearest = replace(given, snap="nearest")
            ticks = np.floor(self._lags(nearest, self.times, self.groups) + 0.5)
            return nearest if self._gaps(ticks).all() else replace(given, snap="calendar")
        if not self.dated:
            return self._step_on("number")
        if self.times.dtype.kind == "M" and self._by_calendar():
            return self._step_on("months")
        step = self._step_on("absolute")
        # Across a change to summer time, days are regular by the wall clock and hours are not.
        if zoned and (local := self._step_on("local")).size > step.size:
            return local
        return step

    def _by_calendar(self) -> bool:
        """Whether each group keeps to one day of the month, or to the month's end."""
        dates = self.times.dt
        day = dates.day.to_numpy()
        usual = pd.Series(day).groupby(self.groups).transform("max").to_numpy()
        last = dates.days_in_month.to_numpy()
        on_day = (day == np.minimum(usual, last)) | (day == last) & (usual >= 28)
        hour = (dates.hour * 3600 + dates.minute * 60 + dates.second).to_numpy()
        months = self._gaps(Step(1, "months").read(self.times))
        days = self._gaps(self.continuous(self.times))
        apart = np.array_equal(months > 0, days > 0) and months.any()
        return bool(apart and on_day.all() and not self._gaps(hour).any())

    def _step_on(self, scale: str) -> Step:
        values = Step(1, scale).read(self.times)
        gaps = self._gaps(values)
        noise = 8 * float(np.spacing(np.abs(values).max()))
        gaps = gaps[gaps > noise]
        if not len(gaps):
            return Step(DAY if self.dated else 1, scale)
        if (gaps == np.rint(gaps)).all() and gaps.max() < 2**62:
            size = float(np.gcd.reduce(gaps.astype(np.int64)))
            return Step(size, scale, bool(np.mean(gaps == size) >= _LEAST_SINGLE_STEPS))
        # Decimal times: a regular step is the smallest gap, up to the digits that were saved.
        single = gaps < 1.5 * gaps.min()
        size = float(gaps[single].mean())
        lags = np.rint(gaps / size)
        divides = (np.abs(gaps - lags * size) <= 2e-3 * size + noise * lags).all()
        return Step(size, scale, bool(divides and single.mean() >= _LEAST_SINGLE_STEPS))

    def lags_from_start(self, times: pd.Series, groups: Ints) -> Floats:
        """How many steps each time lies after the first of its group, unrounded."""
        step = self.step
        if not step.regular:
            raise SpatialResError(
                f"The times in {self.name!r} are irregular: under a quarter of the gaps are one "
                "common step. Use CAR1 and the variogram in time, which need no step, or give "
                "step= to round the times to one."
            )
        return self._lags(step, times, groups)

    def _lags(self, step: Step, times: pd.Series, groups: Ints) -> Floats:
        firsts = pd.Series(step.read(self.times)).groupby(self.groups).min()
        values = step.read(times)
        new_firsts = pd.Series(values).groupby(groups).transform("min").to_numpy()
        start = firsts.reindex(groups).to_numpy()
        return (values - np.where(np.isnan(start), new_firsts, start)) / step.size

    @cached_property
    def ticks(self) -> Ints:
        """Each kept row's time in whole steps from the start of its group."""
        lags = self.lags_from_start(self.times, self.groups)
        return np.floor(lags + 0.5).astype(np.int64)[self.kept]

    def describe(self) -> str:
        """A line for summaries."""
        if self.origin == "position":
            return "each row's position in its group, as no time was given"
        step = f"step {self.step}" if self.step.regular else "irregular"
        return f"{self.name}, {step}"
