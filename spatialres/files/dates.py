"""Text to dates, in the spellings that people use. pandas proposes the forms and parses them."""

from __future__ import annotations

import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from spatialres.sites.packed import Packing, named_as_dates

_DATE_LIKE = re.compile(
    r"\d{1,4}[-/. ]\w{1,9}[-/. ]+\d{2,4}|\d{4}[-/]\d\d$|\d{1,2}[/.]\d{4}$"
    r"|[A-Za-z]{3,9}\.?[- ]\d|\d{1,4} ?[A-Za-z]{3}"
)
# What pandas does not propose: two-digit years, and months without a day.
_SHORT_YEARS = [f"%{a}{mark}%{b}{mark}%y" for mark in "/.- " for a, b in ("dm", "md", "db")]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_MONTHS = ["%m/%Y", "%m.%Y", "%b %Y", "%b-%Y", "%Y %b", "%b-%y", "%d%b%Y"]
_RULED_OUT = {
    None: (),
    True: ("%m/%d", "%m.%d", "%m-%d", "%m %d", "%y"),
    False: ("%d/%m", "%d.%m", "%d-%m", "%d %m", "%y"),
}
_OFFSET = r"(?<=\d\d:\d\d)(Z|[-+]\d\d:?\d\d)$"


def readings(cells: pd.Series, dayfirst: bool | None) -> list[pd.Series]:
    """Every way of reading text cells as times, with NaT where a cell does not fit."""
    present = cells.dropna()
    if present.empty or _seasons(present):
        return []
    if present.str.fullmatch(r"\d{4}[- ]?Q[1-4]").all():
        return [pd.Series(pd.PeriodIndex(cells.str.replace(r"[- ]", "", regex=True), freq="Q"))]
    for mark, form in (("[M.]", "YYYYMM"), ("W", "YYYYWW")):  # 2024M01 and 2024-W01
        if present.str.fullmatch(rf"(?i)\d{{4}}[- ]?{mark}\d\d?").all():
            year, period = cells.str.extract(r"(\d+)\D+(\d+)").to_numpy(dtype=float).T
            return [Packing(form).dates(100 * year + period)]
    if present.str.fullmatch(r"\d+:[0-5]\d(:[0-5]\d)?").all():
        return [pd.to_timedelta(cells.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True))]
    spread = present.iloc[:: len(present) // 20 + 1]
    examples = pd.Series([cell for cell in spread if _DATE_LIKE.match(cell)], dtype=object)
    if examples.empty:
        return []
    if present.str.contains(r"\d\d:\d\d[-+]").any() and present.str[10:19].nunique() == 1:
        # The same hour each day is regular by the wall clock, whatever summer time does.
        cells, examples = (s.str.replace(_OFFSET, "", regex=True) for s in (cells, examples))
    found = []
    for form in _forms(examples, dayfirst):
        if _parse(examples, form).notna().any():
            parsed = _parse(cells, form)
            # In "May-01, May-08" the numbers are days, and there is no year.
            if not form.endswith(("%b-%y", "%B-%y")) or "%d" in form or _monthly(parsed):
                found.append(parsed)
    return found


def dotted_months(cells: pd.Series) -> bool:
    """Whether the cells are months such as 9.2024, or 2024.9 and 2024.10, and so no numbers."""
    if cells.empty or cells.str.fullmatch(r"(0?[1-9]|1[0-2])\.(19|20)\d\d").all():
        return not cells.empty
    unpadded = cells.str.fullmatch(r"(19|20)\d\d\.([1-9]|1[0-2])").all()
    return bool(unpadded and cells.str.endswith(".10").any() and (cells.str.len() == 6).any())


def _seasons(cells: pd.Series) -> bool:
    """Whether the cells are such as 2003-04, which spans two years and is no month."""
    if not cells.str.fullmatch(r"\d{4}[-/]\d\d").all():
        return False
    return all((int(cell[:4]) + 1) % 100 == int(cell[5:]) for cell in cells)


def _monthly(dates: pd.Series) -> bool:
    return bool(dates.dt.month.nunique() >= min(dates.dt.year.nunique(), 12))


def _parse(cells: pd.Series, form: str) -> pd.Series:
    parsed = pd.to_datetime(cells, format=form, errors="coerce", utc=True).dt.tz_localize(None)
    day = re.sub(r" %[HI].*", "", form)
    if day != form and parsed.notna().any():  # Spreadsheets write midnight as the bare date.
        parsed = parsed.fillna(pd.to_datetime(cells[parsed.isna()], format=day, errors="coerce"))
    return parsed


def _forms(examples: pd.Series, dayfirst: bool | None) -> list[str]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        seen = {guess_datetime_format(cell, first) for cell in examples for first in (True, False)}
    forms = {form for form in seen if form and "%Y" in form and not re.match("%Y.%d", form)}
    forms |= {day + clock for day in [*_SHORT_YEARS, "%y-%m-%d"] for clock in _CLOCKS} | {*_MONTHS}
    forms |= {form.replace(a, b) for form in forms for a, b in (("%B", "%b"), ("%b", "%B"))}
    if examples.str.match(r"\d{4}-\d").any():
        forms.add("ISO8601")
    return sorted(form for form in forms if not form.startswith(_RULED_OUT[dayfirst]))


def from_serials(values: pd.Series) -> pd.Series:
    """Dates, for a column that is named as dates and holds a spreadsheet's numbers for them."""
    if not named_as_dates(values.name) or values.dtype.kind not in "if" or values.isna().all():
        return values
    if not values.dropna().between(25_000, 60_000).all():  # 1968 to 2064.
        return values
    return pd.to_datetime(values, unit="D", origin="1899-12-30").dt.round("s")
