"""The shortcuts that costly fits take, each against the plain way on data that can afford both."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import plain
import pytest
from numpy.testing import assert_allclose
from plain import XY
from scipy.special import expit

import spatialres as sr
from spatialres.estimation.accuracy import thresholds
from spatialres.estimation.accuracy.policy import Accuracy
from spatialres.estimation.gaussian.columns import SlottedColumns, SparseColumns
from spatialres.estimation.latent.propagation import PseudoData, divergence
from spatialres.estimation.latent_search import LatentSearch
from spatialres.estimation.marginal import WarmStart
from spatialres.estimation.objective import Objective
from spatialres.solvers.block_solver import BlockSolver
from spatialres.solvers.conditioning import Neighborhood


def as_costly():
    return mock.patch.object(thresholds, "MANY_FITS", 0)


@pytest.mark.parametrize("family", ["poisson", "binomial", "negative_binomial", "gamma"])
def test_a_hessian_from_the_pseudo_data_leads_to_the_same_fit(family):
    def fitted():
        data = plain.survey(150, family)
        fit = sr.glm("y ~ x + (1 | g)", data, sr.Exponential(), family=family, **XY)
        return fit, fit.adjusted()

    usual, table = fitted()
    with as_costly():
        guided, other = fitted()
    assert guided.llf == pytest.approx(usual.llf, abs=0.01)
    assert np.abs((other["estimate"] - table["estimate"]) / table["se"]).max() < 0.02
    assert_allclose(other["se"], table["se"], rtol=0.03)


def test_extra_zeros_that_start_from_leaving_rows_out_lead_to_the_same_fit():
    data = plain.survey(200, "negative_binomial")
    data["y"] *= 2 * (np.random.default_rng(0).random(200) > 0.3)
    options = {"family": "negative_binomial", "zero": "~ x", **XY}
    usual = sr.glm("y ~ x", data, sr.Exponential(), **options)
    with as_costly():
        guided = sr.glm("y ~ x", data, sr.Exponential(), **options)
    assert list(LatentSearch(guided.estimates.space, None)._family_axes) == [2, 3, 4]
    # Zeros with a negative weight leave the gradient inexact, so searches can end this far apart.
    assert guided.llf == pytest.approx(usual.llf, abs=thresholds.COARSE)
    assert np.abs((guided.params - usual.params) / usual.bse).max() < 0.05


def sparse_presence(rows=3000):
    """0/1 data in groups of four, crossed with a factor whose variance is 0 and so is vague."""
    random = np.random.default_rng(0)
    x, g = random.normal(size=rows), random.integers(rows // 4, size=rows)
    chance = expit(-1 + 0.7 * x + 1.5 * random.normal(size=rows // 4)[g])
    y, h = random.binomial(1, chance), random.integers(30, size=rows)
    return pd.DataFrame({"y": y, "x": x, "g": g, "h": h})


def test_sweeps_that_end_early_leave_the_estimates_and_their_errors():
    def fitted(tolerance):
        with mock.patch.object(Accuracy, "of_sweeps", tolerance):
            fit = sr.glm("y ~ x + (1 | g) + (1 | h)", sparse_presence(), family="binomial")
            return fit.llf, fit.adjusted()

    llf, close = fitted(1e-10)
    with as_costly():
        rough_llf, rough = fitted(thresholds.ROUGH)
    assert rough_llf == pytest.approx(llf, abs=0.01)
    assert np.abs((rough["estimate"] - close["estimate"]) / close["se"]).max() < 0.1
    assert_allclose(rough["se"], close["se"], rtol=0.02)


@pytest.mark.parametrize("seed", range(10))
def test_the_divergence_of_two_sets_of_pseudo_data_bounds_the_dense_one(seed):
    random, rows = np.random.default_rng(seed), 40
    prior = plain.matrix(random.random((rows, 2)), "Exponential", random.uniform(0.05, 2), 0.01)
    weight, eta, slope = random.gamma(2, 1, rows), *random.normal(size=(2, rows))
    change, pull = 0.01 * (random.normal(size=(2, 1)) + random.normal(size=(2, rows)))
    old, new = (
        PseudoData(eta, slope, weight),
        PseudoData(eta, slope + pull, weight * np.exp(change)),
    )
    before, after = (np.linalg.inv(prior) + np.diag(each.weight) for each in (old, new))
    ratios, shift = np.linalg.eigvals(np.linalg.solve(before, after)), np.linalg.solve(after, pull)
    dense = (np.sum(ratios - 1 - np.log(ratios)).real + shift @ after @ shift) / 2
    assert dense < divergence(old, new, weight * np.linalg.inv(before).diagonal()) < 30 * dense


def test_leaving_each_row_out_gives_the_slope_in_the_size_of_a_negative_binomial():
    data = plain.survey(150, "negative_binomial")
    fit = sr.glm("y ~ x", data, sr.Exponential(), family="negative_binomial", **XY).estimates
    space, likelihood = fit.space, fit.likelihood
    sizes = [fit.model.latent.holding(theta=1.0), fit.model.latent.holding(theta=1.01)]
    low, high = (replace(fit.model, latent=each) for each in sizes)
    rise = likelihood.evaluate(low).llf - likelihood.evaluate(high).llf
    middle = space.build((space.locate(low) + space.locate(high)) / 2)
    left_out = likelihood.leave_one_out(middle)
    assert left_out(high) - left_out(low) == pytest.approx(rise, rel=0.01)


def test_forward_differences_give_the_degrees_of_freedom_of_central_ones():
    def table():
        data = plain.field(120).assign(g=np.arange(120) % 8)
        data["y"] += np.random.default_rng(1).normal(size=8)[data["g"]]
        return sr.gls("y ~ x + east + (1 | g)", data, sr.Exponential(), **XY).adjusted()

    central = table()
    with as_costly():
        assert_allclose(table()[["se", "df"]], central[["se", "df"]], rtol=0.01)


@pytest.fixture(scope="module")
def crossed():
    """Counts with a field within each of three times, at 70 lots that the times share."""
    data = plain.survey(210).assign(lot=np.arange(210) // 3, time=np.arange(210) % 3)
    formula, field = "y ~ x + (1 | lot) + (1 | time)", sr.Exponential(within="time")
    return sr.glm(formula, data, field, family="poisson", **XY).estimates


@pytest.mark.parametrize("neighbors", [None, Neighborhood(20, 210, 2)])
def test_sparse_cross_products_of_pseudo_data_equal_dense_ones(crossed, neighbors):
    def at_centre(size, layout):
        likelihood = replace(crossed.likelihood, warm=WarmStart()).with_neighbors(
            crossed.model, size
        )
        assert isinstance(likelihood.working(crossed.model).columns, layout)
        f = Objective(likelihood, crossed.space)
        return f(crossed.space.centre), f.gradient(crossed.space.centre)

    value, gradient = at_centre(neighbors, SparseColumns)
    with mock.patch.object(BlockSolver, "takes_sparse", return_value=False):
        dense_value, dense_gradient = at_centre(None, SlottedColumns)
    assert value == pytest.approx(dense_value, abs=1e-3)
    assert_allclose(gradient, dense_gradient, atol=0.02)


@pytest.mark.parametrize("neighbors", [None, Neighborhood(20, 210, 2)])
def test_solves_with_the_covariance_of_pseudo_data_equal_its_dense_inverse(crossed, neighbors):
    model, table = crossed.space.build(crossed.space.centre), crossed.study.observations.frame
    working = crossed.likelihood.with_neighbors(model, neighbors).working(model)
    field, same = model.correlation, {k: np.equal.outer(*[table[k].values] * 2) for k in table}
    matrix = plain.matrix(plain.points(table), "Exponential", field.range, field.nugget)
    v = model.own_variance * matrix * same["time"] + np.diag(working.rows.noise)
    v += sum(term.root[0, 0] ** 2 * same[term.group] for term in model.random)
    solved, diagonal = working.precision(model)
    assert_allclose(solved, np.linalg.solve(v, working.rows.columns), atol=1e-9)
    assert_allclose(working.solved(model), solved, atol=1e-9)
    assert_allclose(diagonal, np.linalg.inv(v).diagonal())


@pytest.fixture(scope="module")
def rare():
    """Rare presence at many sites, each of which says little of a smooth field."""
    random = np.random.default_rng(2)
    data = pd.DataFrame(random.random((8000, 2)), columns=XY["coords"])
    field = sr.Exponential(0.1, 0).simulate(data, seed=random, **XY)
    return data.assign(y=random.binomial(1, expit(-2 + field)))


def test_a_cheaper_likelihood_widens_the_errors_as_the_fit_s_own_does(rare):
    fit = sr.glm("y ~ east", rare, sr.Exponential(), family="binomial", neighbors=40, **XY)
    own = replace(fit.estimates)
    with mock.patch.object(Accuracy, "stand_in", lambda self, **_: self.likelihood):
        expected = own.solution.errors()
    assert_allclose(fit.bse, expected, rtol=0.025)
    with mock.patch.object(thresholds, "SLIGHT_WIDENING", np.inf):
        assert replace(fit.estimates).solution.errors()[0] > 1.05 * expected[0]
