"""Dates written as one number, such as 20240131 or 2024.01, which jumps at each carry."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spatialres.arrays import Floats
from spatialres.errors import SpatialResError
from spatialres.sites.columns import rows_named

_YEARS = (1800, 2100)
_YEAR_FIRST = ("YYYYMMDDhhmmss", "YYYYMMDDhhmm", "YYYYMMDDhh", "YYYYMMDD", "YYYYJJJ", "YYYYMM")
# Plain numbers could look like these, so they count only if they carry into a new year.
_LAST_PERIODS = {"YYYYWW": 52, "YYYY.WW": 52, "YYYYQ": 4, "YYYY.Q": 4, "YYYY.JJJ": 365}
_IF_NAMED = ("YYMMDD", "DDMMYY", "MMDDYY", "DDMMYYYY", "MMDDYYYY")
_SECONDS = {"hh": 3600, "mm": 60, "ss": 1}


@dataclass(frozen=True)
class Packing:
    """An order of digits. JJJ is the day of the year, WW the ISO week and Q the quarter."""

    form: str

    def fields(self, numbers: Floats) -> dict[str, Floats]:
        """Each field's digits; NaN where a number has too many."""
        scaled = numbers * 10 ** len(self.form.partition(".")[2])
        rest = np.where(np.abs(scaled - np.rint(scaled)) < 1e-6, np.rint(scaled), np.nan)
        fields = {}
        for field in reversed(re.findall(r"Y+|M+|D+|J+|W+|Q|h+|m+|s+", self.form)):
            rest, fields[field] = np.divmod(rest, 10 ** len(field))
        return {field: np.where(rest == 0, digits, np.nan) for field, digits in fields.items()}

    def dates(self, numbers: Floats) -> pd.Series:
        """The dates, with NaT where a number is none."""
        fields = self.fields(numbers)
        # As in spreadsheets, two-digit years run from 1930.
        year = fields["YYYY"] if "YYYY" in fields else 1930 + (fields["YY"] - 30) % 100
        valid = (year >= _YEARS[0]) & (year < _YEARS[1])
        month = fields.get("MM", 3 * fields.get("Q", 1) - 2)
        day = fields.get("DD", 4 if "WW" in fields else 1)  # 4 January is always in week 1.
        codes, days = pd.factorize(
            np.where(valid, year * 1e4 + month * 100 + day, 0).astype(np.int64)
        )
        dates = pd.Series(pd.to_datetime(days.astype(str), format="%Y%m%d", errors="coerce")[codes])
        if "JJJ" in fields:
            dates += _days(fields["JJJ"] - 1)
            valid &= dates.dt.year.to_numpy() == year
        if "WW" in fields:
            dates += _days(7 * (fields["WW"] - 1) - dates.dt.day_of_week)
            valid &= (dates + pd.Timedelta(days=3)).dt.year.to_numpy() == year
        if "hh" in fields:
            seconds = sum(fields.get(field, 0) * length for field, length in _SECONDS.items())
            valid &= (fields.get("mm", 0) < 60) & (fields.get("ss", 0) < 60) & (seconds <= 86_400)
            dates += pd.to_timedelta(seconds, unit="s")
        return dates.where(valid)

    def read(self, numbers: pd.Series) -> pd.Series:
        """A column as dates. Its numbers must all be of this form."""
        dates = (
            self.dates(numbers.to_numpy(dtype=float)).set_axis(numbers.index).rename(numbers.name)
        )
        if (unread := (dates.isna() & numbers.notna()).to_numpy()).any():
            raise SpatialResError(
                f"The times in {numbers.name!r} are dates of the form {self.form}, but "
                f"{numbers[unread].iloc[0]:.15g} ({rows_named(numbers.index, unread)}) is not one."
            )
        return dates


def _days(counts: Any) -> Any:
    return pd.to_timedelta(np.asarray(counts), unit="D")


def named_as_dates(name: Hashable) -> bool:
    """Whether a header says that its column holds dates."""
    return bool(re.search(r"(?i)(?<![a-z])(date|datum|fecha|datetime)(?![a-z])", str(name)))


def find_packing(times: pd.Series) -> Packing | None:
    """The form in which every one of these times is a date; None for plain numbers."""
    if times.dtype.kind != "f" or not (times.min() > 0 and times.max() >= _YEARS[0]):
        return None
    numbers = times.dropna().to_numpy()
    found = _forms(numbers, times.name)
    if not found:
        return None
    first, *others = map(Packing, found)
    for other in others:
        if not other.dates(numbers).equals(first.dates(numbers)):
            raise SpatialResError(
                f"The dates in {times.name!r}, such as {numbers[0]:.0f}, could be {first.form} or "
                f"{other.form}. Write them as 2024-03-31."
            )
    return first


def _fits(form: str, numbers: Floats) -> bool:
    # A few numbers rule out most forms.
    year = Packing(form).fields(numbers[:20]).get("YYYY")
    if year is not None and not (year >= _YEARS[0]).all():
        return False
    return all(Packing(form).dates(part).notna().all() for part in (numbers[:20], numbers))


def _forms(numbers: Floats, name: Hashable) -> list[str]:
    """The forms that fit and are believable, the likeliest first."""
    if re.search(r"(?i)week", str(name)) and _fits("YYYYWW", numbers):
        return ["YYYYWW"]
    forms = [form for form in _YEAR_FIRST if _fits(form, numbers)]
    if "YYYYMM" in forms and _varies(numbers % 100):
        return forms
    if _fits("YYYY.MM", numbers) and all(map(_varies, Packing("YYYY.MM").fields(numbers).values())):
        return ["YYYY.MM"]
    forms += [form for form in _LAST_PERIODS if _fits(form, numbers) and _carries(form, numbers)]
    if named_as_dates(name) and numbers.max() >= 1e5:  # Five digits could be a count of days.
        forms += [form for form in _IF_NAMED if _fits(form, numbers)]
    return forms


def _carries(form: str, numbers: Floats) -> bool:
    period, year = Packing(form).fields(numbers).values()
    return bool(np.isin(year[period == _LAST_PERIODS[form]] + 1, year[period == 1]).any())


def _varies(values: Floats) -> bool:
    return bool(values.min() < values.max())
