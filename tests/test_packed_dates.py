"""Dates written as one number give what the dates themselves give, and other numbers stay so."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import spatialres as sr
from spatialres.sites.packed import find_packing

FORMS = {
    "%Y%m%d%H%M%S": ("2019-12-31 23:30", "45s"),
    "%Y%m%d%H%M": ("2019-12-31 06:00", "30min"),
    "%Y%m%d%H": ("2019-12-30", "h"),
    "%Y%m%d": ("2019-12-10", "D"),
    "%Y%j": ("2019-06-02", "8D"),
    "%Y.%j": ("2019-12-10", "D"),
    "%Y%m": ("2015-03-01", "MS"),
    "%Y.%m": ("2015-03-01", "MS"),
    "%G%V": ("2019-11-04", "7D"),
    "%G.%V": ("2019-11-04", "7D"),
    "%Y{q}": ("2001-04-01", "QS"),
    "%Y.{q}": ("2001-04-01", "QS"),
    "%y%m%d": ("1999-12-10", "D"),
    "%d%m%y": ("1999-12-10", "D"),
    "%m%d%y": ("2019-12-10", "D"),
    "%d%m%Y": ("2019-12-10", "D"),
    "%m%d%Y": ("2019-12-10", "D"),
}


def series(form, rows=70):
    """The same rows with dates and with numbers."""
    start, step = FORMS[form]
    dates = pd.date_range(start, periods=rows, freq=step)
    random = np.random.default_rng(0)
    y = np.convolve(random.standard_normal(rows + 2), [1, 0.7, 0.4], "valid")
    clean = pd.DataFrame({"date": dates, "y": y, "g": np.arange(rows) % 2})
    written = [float(date.strftime(form).format(q=date.quarter)) for date in dates]
    return clean, clean.assign(date=written)


@pytest.mark.parametrize("form", FORMS)
def test_fit_and_forecast(form):
    fits = []
    for data in series(form):
        data.loc[5, "date"] = None
        fit = sr.gls("y ~ date", data[:68], sr.AR1(), time="date")
        fits.append([fit.llf, fit.correlation.phi, *fit.params, *fit.krige(data[69:])["mean"]])
    assert_allclose(fits[1], fits[0], rtol=1e-6)


@pytest.mark.parametrize("form", ["%Y%m", "%Y{q}"])
def test_effects_and_means_beside_a_packed_trend(form):
    found = []
    for data in series(form):
        fit = sr.gls("y ~ poly(date, 2) + factor(g)", data, time="date")
        curve = sr.plot.effect(fit, "date").lines[-1].get_ydata()
        means = fit.marginal_means("g")["mean"]
        later = fit.marginal_means("g", at={"date": data["date"][9]})["mean"]
        found.append([*curve, *means, *later])
    assert_allclose(found[1], found[0], atol=1e-8)


def test_a_trend_in_a_packed_index():
    clean, packed = series("%Y%m")
    fit = sr.gls("y ~ date", packed.set_index("date"), time="date")
    days = (clean["date"] - pd.Timestamp("1970-01-01")).dt.days
    assert_allclose(fit.params[::-1], np.polyfit(days, clean["y"], 1))


def test_arithmetic_sees_the_number_as_written():
    data = series("%Y%m")[1]
    fit = sr.gls("y ~ I(date > 201806)", data, time="date")
    before, after = data.groupby(data["date"] > 201806)["y"].mean()
    assert_allclose(fit.params, [before, after - before])


def test_midnight_as_hour_24():
    times = pd.Series([2019123123.0, 2019123124.0, 2020010101.0])
    expected = pd.date_range("2019-12-31 23:00", periods=3, freq="h")
    assert find_packing(times).read(times).tolist() == list(expected)


def test_two_orders_that_fit_are_an_error():
    data = pd.DataFrame({"date": [10101 + 10100 * k for k in range(11)], "y": np.arange(11) % 3})
    with pytest.raises(sr.SpatialResError, match="could be YYMMDD or DDMMYY"):
        sr.acf(data, "y", time="date")


def test_a_new_time_of_another_form_is_an_error():
    fit = sr.gls("y ~ 1", series("%Y%m")[1], sr.AR1(), time="date")
    with pytest.raises(sr.SpatialResError, match="YYYYMM, but 202113"):
        fit.krige(pd.DataFrame({"date": [202113]}))


@pytest.mark.parametrize("start", [1850, 1990, 19_000, 200_000, 2_000_000, 2e7, 1.9e9, 1.9e12])
def test_evenly_spaced_numbers_are_not_dates(start):
    random = np.random.default_rng(int(start))
    for step in [0.01, 1 / 52, 1 / 12, 0.1, 0.25, 0.5, 1, 2, 7, 60, 3600, 86_400]:
        first = start + random.integers(100)
        assert find_packing(pd.Series(first + step * np.arange(400.0), name="time")) is None
