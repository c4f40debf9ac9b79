"""Variogram models of layered ground, in which a level cone holds pairs from other layers."""

import numpy as np
import pandas as pd
import plain
import pytest
from numpy.testing import assert_allclose

import spatialres as sr
from spatialres.variography.cones import divided_by_dip

XYZ = {"coords": ["east", "north", "up"]}
LEVEL_AND_DOWN = [(0, 0), (90, 0), (0, 90)]


@pytest.fixture(scope="module")
def sites():
    """Sixty sites of boreholes, which tell the ranges of 40 (level) and 2 to about 7%."""
    random = np.random.default_rng(0)
    holes = random.uniform(0, 200, (80, 2))
    points = np.column_stack([holes.repeat(12, axis=0), np.tile(-np.arange(12.0), 80)])
    root = np.linalg.cholesky(plain.matrix(points / [1, 1, 0.05], "Exponential", 40, 0.1))
    data = pd.DataFrame(np.tile(points, (60, 1)), columns=XYZ["coords"])
    values = (root @ random.normal(size=(960, 60))).T.ravel()
    return data.assign(v=values, site=np.arange(60).repeat(960))


@pytest.mark.parametrize("tolerance", [10, 40])
@pytest.mark.parametrize("weights", ["pairs/lag2", "cressie"])
def test_the_ranges_do_not_depend_on_the_cone(sites, tolerance, weights):
    options = {"directions": LEVEL_AND_DOWN[::2], "tolerance": tolerance, "bins": "log"}
    empirical = sr.variogram(sites, "v", groups="site", **options, **XYZ)
    model = empirical.fit("exponential", anisotropic=True, weights=weights)
    assert_allclose([model.range, model.range * model.vertical_ratio], [40, 2], rtol=0.2)


@pytest.mark.parametrize("estimator", ["cressie", "dowd"])
def test_a_robust_estimator_stays_robust(sites, estimator):
    spoilt = sites.assign(v=sites["v"].mask(sites.index % 97 == 0, 30.0))
    options = {"directions": LEVEL_AND_DOWN, "estimator": estimator, "bins": "log"}
    empirical = sr.variogram(spoilt, "v", groups="site", **options, **XYZ)
    model = empirical.fit("exponential", vertical_ratio=0.05)
    assert_allclose(model.range, 40, rtol=0.3)


def test_the_classes_of_dip_hold_each_bins_pairs(sites):
    two = sites[sites["site"] < 2][::3]
    options = {"directions": [(30, 10)], "bins": [0, 40, 90], "groups": "site", "by_group": True}
    whole = sr.variogram(two, "v", **options, **XYZ)
    second = whole.split()[1]
    classes = divided_by_dip(second.table, second.cones)
    together = divided_by_dip(whole.table, whole.cones).query("row >= 2")
    assert_allclose(together.drop(columns="row"), classes.drop(columns="row"))

    rows = two[two["site"] == 1][[*XYZ["coords"], "v"]].to_numpy()
    one, other = np.triu_indices(len(rows), 1)
    steps, rise = (rows[one] - rows[other])[:, :3], rows[one, 3] - rows[other, 3]
    lag, (azimuth, dip) = np.linalg.norm(steps, axis=1), np.radians([30, 10])
    axis = [np.sin(azimuth) * np.cos(dip), np.cos(azimuth) * np.cos(dip), -np.sin(dip)]
    inside = (np.abs(steps @ axis) >= lag * np.cos(np.radians(22.5))) & (lag > 40) & (lag <= 90)
    level, far = inside & (steps[:, 2] == 0), classes.query("row == 1")
    assert [far["pairs"].sum(), far["pairs"].iloc[0]] == [inside.sum(), level.sum()]
    assert_allclose(far["gamma"].iloc[0], np.mean(rise[level] ** 2) / 2)
    assert_allclose(far["share"] @ far["up2"], np.mean(steps[inside, 2] ** 2))
    assert_allclose(far["share"] @ far["east_north"], np.mean(np.prod(steps[inside, :2], axis=1)))
