"""Simulated studies of ordinary designs, in which the last coefficient is null.

Each gives the arguments of `analyze`, the true covariance, and the true model's for `gls`.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from common import XY
from scipy.spatial.distance import cdist

import spatialres as sr

SERIES = {"groups": "unit", "time": "t"}


class Study(NamedTuple):
    data: pd.DataFrame
    terms: str
    where: dict
    covariance: np.ndarray
    random: str = ""
    correlation: object = None
    variance: str | None = None


def decay(points, scale):
    return np.exp(-cdist(points, points) / scale)


def lagged(times, phi):
    return phi ** np.abs(np.subtract.outer(times, times))


def same(codes):
    return 1.0 * np.equal.outer(codes, codes)


def draw(covariance, random):
    return np.linalg.cholesky(covariance) @ random.standard_normal(len(covariance))


def located(points, **columns):
    return pd.DataFrame(points, columns=XY["coords"]).assign(**columns)


def survey(random):
    """70 plots, and a predictor that is itself a field."""
    points = random.random((70, 2))
    data = located(points, x=draw(decay(points, 0.3), random))
    return Study(data, "x", XY, decay(points, 0.25) + 0.15 * np.eye(70), "", sr.Exponential())


def growth(random):
    """24 animals on two diets, each growing at its own rate."""
    unit, t = np.indices((24, 6)).reshape(2, -1)
    covariance = same(unit) * (1 + 0.1 * np.outer(t, t)) + 0.5 * np.eye(len(t))
    data = pd.DataFrame({"unit": unit, "t": t, "diet": unit % 2})
    return Study(data, "diet * t", SERIES, covariance, "(t | unit)")


def plots_in_sites(random):
    """Eight plots at each of 14 sites in one regional field, and a gradient across the sites."""
    site, centres = np.arange(14).repeat(8), random.random((14, 2))
    points = centres[site] + random.normal(scale=0.01, size=(len(site), 2))
    covariance = decay(points, 0.4) + 0.5 * same(site) + 0.5 * np.eye(len(site))
    data, where = located(points, site=site, x=centres[site] @ [1, 0.5]), XY | {"groups": "site"}
    return Study(data, "x", where, covariance, "(1 | site)", sr.Exponential(within=[]))


def split_plot(random):
    """Four blocks of two whole plots, each split in three. The factor is on the whole plots."""
    plot, part = np.indices((8, 3)).reshape(2, -1)
    data = pd.DataFrame({"plot": plot, "block": plot // 2, "part": part, "x": plot % 2})
    terms = "factor(block) + factor(part) + x"
    return Study(data, terms, {"groups": "plot"}, 0.8 * same(plot) + np.eye(24), "(1 | plot)")


def strips(random):
    """A field of 10 rows by 12 columns, treated by whole columns."""
    row, column = np.indices((10, 12)).reshape(2, -1)
    covariance = lagged(row, 0.6) * lagged(column, 0.3) + 0.6 * same(column) + 0.15 * np.eye(120)
    data = pd.DataFrame({"row": row, "col": column, "x": random.permutation(12)[column] % 2})
    truth = sr.AR1(along="row") * sr.AR1(along="col")
    return Study(data, "x", {"coords": ["col", "row"]}, covariance, "(1 | col)", truth)


def stations(random):
    """A trend over 9 years at 16 stations, whose errors are correlated in space and time."""
    station, t = np.indices((16, 9)).reshape(2, -1)
    points = random.random((16, 2))[station]
    covariance = decay(points, 0.4) * lagged(t, 0.6) + 0.15 * np.eye(len(t))
    truth = sr.Exponential() * sr.AR1()
    return Study(located(points, t=t), "t", XY | {"time": "t"}, covariance, "", truth)


def habitats(random):
    """A fifth of 90 plots are of a habitat that varies 2.5 times as much."""
    points, rare = random.random((90, 2)), 1 * (np.arange(90) < 18)
    covariance = (0.6 * decay(points, 0.15) + 0.4 * np.eye(90)) * np.outer(2.5**rare, 2.5**rare)
    data = located(points, rare=rare)
    return Study(data, "factor(rare)", XY, covariance, "", sr.Exponential(), "~ factor(rare)")


def shared_years(random):
    """12 populations that share good and bad years, against the weather of 14 years."""
    unit, t = np.indices((12, 14)).reshape(2, -1)
    covariance = same(unit) * (1 + lagged(t, 0.4)) + 0.5 * same(t)
    data = pd.DataFrame({"unit": unit, "t": t, "x": random.standard_normal(14)[t]})
    return Study(data, "x", SERIES, covariance, "(1 | unit) + (1 | t)", sr.AR1())


def plain_field(random):
    """Isotropic, of one scale and of even variance, with a factor and a slope to be suspected."""
    points = random.random((100, 2))
    data = located(points, kind=random.choice(list("abc"), 100), x=random.standard_normal(100))
    return Study(
        data, "kind + x", XY, decay(points, 0.15) + 0.25 * np.eye(100), "", sr.Exponential()
    )


DESIGNS = [survey, growth, plots_in_sites, split_plot, strips, stations, habitats, shared_years]
