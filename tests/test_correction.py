"""The correction of a Vecchia likelihood for a compact family, against dense algebra."""

import numpy as np
import pandas as pd
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plain import XY

import spatialres as sr
from spatialres.data.sites.observations import Observations
from spatialres.optimize import Minimum
from spatialres.solvers.correction import multiply
from spatialres.solvers.kernel import Kernel


@given(st.integers(0, 999), st.integers(2, 900), st.floats(0.02, 2), st.booleans())
def test_the_product_equals_dense(seed, rows, scale, summed):
    random = np.random.default_rng(seed)
    points, groups = random.random((rows, 2)), np.arange(rows) % 2
    data = pd.DataFrame(points, columns=XY["coords"]).assign(g=groups)
    correlation = sr.Spherical(scale, 0.25)
    dense = plain.matrix(points, "Spherical", scale, 0.25, groups)
    if summed:
        parts = sr.Ratio(0.1, 0), sr.Spherical(scale, 0)
        correlation = sr.Sum(*parts, nugget=0, shares=[0.5, 0.5])
        dense = plain.matrix(points, "Ratio", 0.1, 0, groups) / 2
        dense += plain.matrix(points, "Spherical", scale, 0, groups) / 2
    observations = Observations.read(data, XY | {"groups": "g"}, ())
    expansion = correlation.expand(iter(correlation.supports(observations)), observations)
    columns = random.standard_normal((rows, 3))
    found = multiply(Kernel.of(expansion, rows, [False, False]), groups, columns)
    assert_allclose(found, dense @ columns, atol=1e-10)


def survey(visits):
    random = np.random.default_rng(0)
    points = np.repeat(random.random((1000, 2)), visits, axis=0)
    data = pd.DataFrame(points, columns=XY["coords"]).assign(
        g=random.integers(12, size=len(points))
    )
    errors = np.linalg.cholesky(plain.matrix(points, "Spherical", 0.4, 0.1))
    y = errors @ random.standard_normal(len(points)) + random.normal(0, 0.3, 12)[data["g"]]
    return data.assign(y=y)


@pytest.mark.parametrize(("visits", "random"), [(1, ""), (2, ""), (1, "+ (1 | g)")])
def test_the_approximate_fit_has_the_exact_likelihood_and_range(visits, random):
    data = survey(visits)
    fit = sr.gls(f"y ~ east {random}", data, sr.Spherical(), solver="vecchia", **XY)
    x = np.column_stack([np.ones(len(data)), data["east"]])
    matrix = plain.matrix(data[XY["coords"]], "Spherical", *fit.correlation.parameters.values())
    if random:
        share = fit.components()["variance"].iloc[0] / fit.sigma**2
        matrix += share * np.equal.outer(data["g"].to_numpy(), data["g"].to_numpy())
    dense = plain.gls(x, data["y"].to_numpy(), matrix)
    assert fit.llf == pytest.approx(dense.llf, abs=0.25)
    assert_allclose(fit.bse, dense.bse, rtol=0.005)
    assert (fit.solver, fit.notes) == ("vecchia", ())
    if visits == 1 and not random:
        assert_allclose(fit.bse, fit.refit(solver="exact").bse, rtol=0.05)


def test_a_best_range_far_beyond_the_scan_has_no_rivals():
    space = sr.Spherical(nugget=0.1).space(Observations.read(plain.field(), XY, ()))
    best = Minimum(space.box[1], 0.0, np.eye(1))

    def guide(x):
        return 50.0 * float(best.x[0] - x[0])

    assert space.rivals(lambda x: guide(x), guide, best, 1e-3) == []
