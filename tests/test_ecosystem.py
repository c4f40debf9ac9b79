"""scikit-gstat, statsmodels, scikit-learn and pickle."""

import pickle

import numpy as np
import pandas as pd
import plain
import pytest
import skgstat
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from plain import XY

import spatialres as sr

LAGS = np.linspace(0.01, 1, 30)


@pytest.mark.parametrize("estimator", ["dowd", "genton"])
def test_scikit_gstats_estimators(estimator):
    data = plain.field(50)
    theirs = skgstat.Variogram(
        plain.points(data),
        data["y"].to_numpy(),
        estimator,
        maxlag=0.45,
        n_lags=5,
        bin_func=[0.1, 0.2, 0.3, 0.4],
    )
    ours = sr.variogram(data, "y", bins=[0, 0.1, 0.2, 0.3, 0.4], estimator=estimator, **XY)
    assert_allclose(ours.table["gamma"], theirs.experimental)


def test_the_signed_genton_estimator_finds_the_variance():
    data = plain.field(110, nugget=1).assign(y=lambda d: d["y"] - d["x"])
    options = {"bins": 6, **XY}
    signed = sr.variogram(data, "y", estimator="genton_signed", **options).table["gamma"]
    assert signed.mean() == pytest.approx(data["y"].var(), rel=0.15)
    assert "genton_signed" in sr.variogram(data[:40], "y", estimator="genton", **options).notes[0]


def test_robust_estimators_keep_our_bins_groups_and_directions():
    data = plain.field(90).assign(g=lambda d: d.index % 2)
    options = {"directions": [0, 60, 120], "bandwidth": 0.1, "groups": "g", **XY}
    tables = [
        sr.variogram(data, "y", estimator=name, **options).table for name in ("dowd", "matheron")
    ]
    assert_allclose(*(table.drop(columns="gamma") for table in tables))


@pytest.mark.parametrize("rule", ["uniform", "kmeans", "ward", "sturges", "fd"])
def test_scikit_gstats_binning_rules(rule):
    data = plain.field(40)
    theirs = skgstat.Variogram(plain.points(data), data["y"].to_numpy(), bin_func=rule, n_lags=6)
    ours = sr.variogram(data, "y", bins=(rule, 6), cutoff=2, **XY)
    assert_allclose(ours.table["upper"], theirs.bins, rtol=0.05 if rule == "kmeans" else 1e-9)


@pytest.mark.parametrize("options", [{"estimator": "dowd"}, {"bins": "uniform"}])
def test_the_limit_on_pairs(options):
    data = pd.DataFrame(
        np.random.default_rng(0).random((50_000, 3)), columns=["east", "north", "y"]
    )
    with pytest.raises(sr.SpatialResError, match="limited to 5,000,000"):
        sr.variogram(data, "y", **XY, **options)


@pytest.mark.parametrize(
    ("name", "smoothness"),
    [("exponential", None), ("gaussian", None), ("spherical", None), ("matern", 1.7)],
)
@pytest.mark.parametrize("nugget", [0, 0.3])
def test_models_convert_both_ways(name, smoothness, nugget):
    model = sr.VariogramModel(name, 0.2, 1.5, nugget, smoothness)
    description = model.to_skgstat()
    assert_allclose(skgstat.Variogram.fitted_model_function(**description)(LAGS), model(LAGS))
    back = sr.VariogramModel.from_skgstat(description)
    assert (back.name, back.partial_sill, back.nugget, back.smoothness) == (
        name,
        1.5,
        nugget,
        smoothness,
    )
    assert back.range == pytest.approx(0.2, rel=1e-15)


def test_their_fit_feeds_our_gls_and_ours_their_kriging():
    data = plain.field(40)
    points, values = plain.points(data), data["y"].to_numpy()
    theirs = skgstat.Variogram(points, values, model="exponential", use_nugget=True)
    model = sr.VariogramModel.from_skgstat(theirs)
    assert_allclose(model(LAGS), theirs.fitted_model(LAGS))
    assert sr.gls("y ~ x", data, theirs, **XY).correlation == model.correlation

    wide = sr.VariogramModel("exponential", 0.8, 1.0)
    kriging = skgstat.OrdinaryKriging(
        wide.to_skgstat(), max_points=40, coordinates=points, values=values
    )
    new = plain.field(5, seed=1)
    assert_allclose(
        kriging.transform(new["east"].to_numpy(), new["north"].to_numpy()),
        sr.gls("y ~ 1", data, wide, **XY).krige(new)["mean"],
    )


def test_a_family_that_one_side_lacks():
    data = plain.field(30)
    with pytest.raises(sr.SpatialResError, match="scikit-gstat has no ratio"):
        sr.VariogramModel("ratio", 1, 1).to_skgstat()
    with pytest.raises(sr.SpatialResError, match="spatialres has no cubic"):
        sr.VariogramModel.from_skgstat(
            skgstat.Variogram(plain.points(data), data["y"].to_numpy(), model="cubic")
        )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("labels", ["sorted", "shuffled", "repeated"])
@pytest.mark.parametrize("kind", ["ols", "glm", "mixed", "arrays"])
def test_statsmodels_residuals_are_aligned_where_rows_were_dropped(kind, labels):
    data = plain.field().assign(
        t=range(80), g=lambda d: d.index % 5, count=lambda d: np.rint(np.exp(d["y"] / 2))
    )
    data.loc[[3, 40], "x"] = np.nan
    data.index = {
        "sorted": data.index,
        "shuffled": data.index * 7 % 80,
        "repeated": data.index // 2,
    }[labels]
    result = {
        "ols": lambda: smf.ols("y ~ x", data).fit(),
        "glm": lambda: smf.glm("count ~ x", data, family=sm.families.Poisson()).fit(),
        "mixed": lambda: smf.mixedlm("y ~ x", data, groups="g", missing="drop").fit(),
        "arrays": lambda: sm.OLS(data["y"].to_numpy(), data["x"].to_numpy(), missing="drop").fit(),
    }[kind]()
    values = np.full(80, np.nan)
    values[data["x"].notna()] = result.resid_pearson if kind == "glm" else result.resid
    if (kind, labels) == ("mixed", "repeated"):  # It does not record which rows it dropped.
        with pytest.raises(sr.SpatialResError, match="reset_index"):
            sr.variogram(data, result, **XY)
        return
    found = sr.variogram(data, result, **XY)
    assert_allclose(found.table, sr.variogram(data, values, **XY).table)
    assert found.label == ("Pearson residuals" if kind == "glm" else "response residuals")
    if kind == "mixed":
        expected = sr.acf(data, values, time="t", groups="g")
        assert sr.acf(data, result, time="t", groups="g").table.equals(expected.table)
        assert "in 5 groups" in sr.acf(result).rows
    else:
        assert sr.acf(result).table.equals(sr.acf(data, values, time="t").table)


def test_scikit_learn_arrays():
    from sklearn.linear_model import LinearRegression

    data = plain.field()
    residuals = data[["y"]].to_numpy() - LinearRegression().fit(data[["x"]], data[["y"]]).predict(
        data[["x"]]
    )
    assert_allclose(
        sr.variogram(data, residuals, **XY).table, sr.variogram(sr.gls("y ~ x", data, **XY)).table
    )
    with pytest.raises(sr.SpatialResError, match="79 values for 80 rows"):
        sr.variogram(data, residuals[1:], **XY)
    with pytest.raises(sr.SpatialResError, match="labels differ"):
        sr.variogram(data, data["y"].set_axis(data.index + 40), **XY)


def test_results_survive_pickling(meuse_layer, huron):
    fit = sr.gls("log(zinc) ~ poly(dist, 2) + factor(soil)", meuse_layer, sr.Exponential())
    series = sr.gls("level ~ year", huron, sr.ARMA(1, 1), time="year")
    results = [
        fit,
        series,
        fit.correlation,
        sr.variogram(fit),
        sr.variogram(fit).fit(),
        sr.moran(fit),
    ]
    results += [
        sr.envelope(fit),
        sr.acf(series),
        sr.signature(series),
        fit.loo(),
        fit.profile("nugget"),
    ]
    for result in results:
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert pickle.loads(pickle.dumps(fit)).krige(meuse_layer[:5]).equals(fit.krige(meuse_layer[:5]))
