"""What `analyze` keeps, tries and chooses, and how its p-values allow for the choice."""

import geopandas
import numpy as np
import pandas as pd
import plain
import pytest
from numpy.testing import assert_allclose
from plain import XY
from scipy import stats

import spatialres as sr
from spatialres.selection import stages

SERIES = {"groups": "unit", "time": "t"}


def panel(units, times, seed=0):
    unit, t = np.indices((units, times)).reshape(2, -1)
    random = np.random.default_rng(seed)
    return pd.DataFrame({"unit": unit, "t": t, "y": random.standard_normal(len(t))}), random


def test_named_whole_plots_give_the_exact_test():
    data, random = panel(10, 4)
    data["y"] += 2 * random.standard_normal(10)[data["unit"]]
    data["treated"] = data["unit"] % 2
    found = sr.analyze("y ~ factor(t) + treated", data, groups="unit")
    means = data.groupby("unit")["y"].mean()
    assert found.name == "(1 | unit)"
    assert found.coefficients["p"]["treated"] == pytest.approx(
        stats.ttest_ind(means[::2], means[1::2]).pvalue, rel=1e-3
    )


def test_a_stratum_stays_though_the_independent_fit_ranks_higher():
    data, _ = panel(8, 5)
    data["y"] -= data.groupby("unit")["y"].transform("mean")
    for formula, where in (("y ~ 1", {"groups": "unit"}), ("y ~ 1 + (1 | unit)", {})):
        found = sr.analyze(formula, data, **where)
        assert found.independent.aicc < found.best.aicc and "(1 | unit)" in found.name
        assert "not chosen" in found.table["note"]["independent"]


def test_own_slopes_and_shared_years_are_found():
    data, random = panel(20, 8)
    slopes = data["y"] + random.standard_normal(20)[data["unit"]] * data["t"]
    assert "(1 + t | unit)" in sr.analyze("y ~ t", data.assign(y=slopes), **SERIES).name
    assert "(1 + t | unit)" in sr.analyze("y ~ t", data.assign(y=slopes), groups="unit").name
    years = data["y"] + 2 * random.standard_normal(8)[data["t"]]
    assert "(1 | t)" in sr.analyze("y ~ 1", data.assign(y=years), **SERIES).name


def test_a_lattice_gets_columns_and_a_separable_process():
    data, random = panel(14, 14)
    root = np.linalg.cholesky(np.kron(plain.ar1_matrix(0.2, 14), plain.ar1_matrix(0.8, 14)))
    data["y"] = root @ data["y"] + 3 * random.standard_normal(14)[data["t"]]
    found = sr.analyze("y ~ 1", data, coords=["unit", "t"])
    assert isinstance(found.best.correlation, sr.Product) and "(1 | t)" in found.name


def test_a_habitat_that_varies_more_gets_its_own_variance():
    data = plain.field(90).assign(habitat=["bog"] * 30 + ["heath"] * 60)
    data["y"] = np.random.default_rng(0).standard_normal(90) * np.repeat([4, 1], [30, 60])
    assert sr.analyze("y ~ habitat", data, **XY).best.request.variance == "~ habitat"


def test_an_uneven_variance_is_not_tried_beside_a_hopeless_kind(monkeypatch):
    random, trial = np.random.default_rng(0), np.repeat([0, 1, 2], 100)
    places = random.random((100, 2))
    root = np.linalg.cholesky(plain.matrix(places, "Exponential", 0.5, 0.01))
    y = random.standard_normal((3, 100)) @ root.T * [[1], [1], [1.6]]
    data = pd.DataFrame(np.tile(places, (3, 1)), columns=XY["coords"])
    data, where = data.assign(trial=trial, y=y.ravel()), {"groups": "trial", **XY}
    sparing = sr.analyze("y ~ factor(trial)", data, **where)
    monkeypatch.setattr(stages, "_HOPELESS", np.inf)
    thorough = sr.analyze("y ~ factor(trial)", data, **where)

    def uneven_and_independent(found):
        return any(fit.request.variance and not fit.correlation for fit in found.fits.values())

    assert sparing.best.request.variance and sparing.name == thorough.name
    assert uneven_and_independent(thorough) and not uneven_and_independent(sparing)
    assert_allclose(sparing.coefficients["p"], thorough.coefficients["p"], rtol=1e-3)


def test_stations_in_a_layer_are_a_stratum_without_being_named():
    data, random = panel(12, 5)
    data["y"] += random.standard_normal(12)[data["unit"]]
    points = geopandas.points_from_xy(*(1000 * random.random((12, 2)))[data["unit"]].T)
    layer = geopandas.GeoDataFrame(data, geometry=points, crs=28992)
    for rows in (layer, layer.to_wkt()):
        found = sr.analyze("y ~ 1", rows, crs=28992)
        assert found.fits["(1 | geometry)"].llf == pytest.approx(
            sr.gls("y ~ 1 + (1 | unit)", data).llf, abs=1e-4
        )


def test_the_p_value_is_the_largest_among_the_tied(meuse):
    found = sr.analyze("log(zinc) ~ sqrt(dist)", meuse, coords=["x", "y"])
    tied = found.table.index[found.table["delta"] < 2]
    assert len(tied) > 1 and not found.best.correlation.anisotropic
    for name in tied:
        own = found.fits[name].adjusted()
        assert (found.coefficients["p"] >= own["p"]).all()
        assert (found.coefficients["lower"] <= own["lower"]).all()
    for term, row in found.coefficients.iterrows():
        assert row["p"] == found.fits[row["model"]].adjusted()["p"][term]


def test_compound_symmetry_stands_for_the_groups_intercept():
    assert sr.analyze("y ~ t", panel(8, 5)[0], sr.CompoundSymmetry(), groups="unit").name == (
        "CompoundSymmetry"
    )


def test_what_is_given_passes_through():
    data = plain.field(50).assign(n=np.arange(50) % 4 + 1)
    given = {"variance": "~ x", "weights": "n", **XY}
    found = sr.analyze("y ~ x", data, sr.Gaussian(), **given)
    assert_allclose(found.best.llf, sr.gls("y ~ x", data, sr.Gaussian(), **given).llf, atol=1e-4)
    limited = sr.analyze("y ~ x", data, families=["ratio"], **XY)
    assert all("Ratio" in name or name == "independent" for name in limited.fits)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"families": ["cubic"]}, "cubic"),
        ({"families": ["ar1"]}, "need a time"),
        ({"families": ["ratio"], "correlation": sr.Ratio()}, "not both"),
    ],
)
def test_families_that_cannot_apply(options, cause):
    with pytest.raises(sr.SpatialResError, match=cause):
        sr.analyze("y ~ x", plain.field(30), **options, **XY)


def test_crossed_groups_each_keep_their_stratum():
    data, random = panel(12, 6)
    data["y"] += random.normal(size=12)[data["unit"]] + 3 * random.normal(size=6)[data["t"]]
    found = sr.analyze("y ~ 1", data, groups=["unit", "t"])
    table = data["y"].to_numpy().reshape(12, 6)
    rest = table - table.mean(0) - table.mean(1)[:, None] + table.mean()
    squares = 6 * table.mean(1).var(ddof=1) + 12 * table.mean(0).var(ddof=1) - np.sum(rest**2) / 55
    assert found.name == "(1 | unit), (1 | t)"
    assert found.best.bse.iloc[0] == pytest.approx(np.sqrt(squares / 72), rel=1e-3)


@pytest.mark.parametrize("seed", [210, 251])  # On which one block's variance runs to 0.
def test_a_block_that_the_treatments_pass_through_is_not_taken_for_exact(seed):
    block, treatment = np.divmod(np.arange(30), 6)
    y = np.random.default_rng(seed).standard_normal(30)
    data = pd.DataFrame({"b": block, "t": treatment, "y": y})
    found = sr.analyze("y ~ factor(t)", data, groups="b")
    table = y.reshape(5, 6)
    left = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    assert_allclose(found.best.bse.iloc[1:], np.sqrt(2 / 5 * np.sum(left**2) / 20), rtol=0.1)
    assert found.table["note"].str.contains("passing the mean through").any()
