"""Counts and presence: speed beside glmmTMB and GPBoost, accuracy, and error rates.

Usage: python benchmarks/counts.py [small] [large] [huge] [accuracy] [rates]

"small" needs R with glmmTMB, and "large" the package gpboost.
"""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from common import XY, field, in_fresh_process, in_r, show, timed
from scipy import special
from studies import decay, draw, located

import spatialres as sr

SEED, REPLICATES = 20270102, 500
FAMILIES = ("poisson", "binomial")


def observed(eta, family, random):
    return (
        random.poisson(np.exp(eta))
        if family == "poisson"
        else random.binomial(1, special.expit(eta))
    )


def survey(rows, family="poisson", seed=0):
    data = field(rows, sr.Exponential(0.1, 0), seed)
    eta = 0.3 + data["y"] - 0.7 * data["x"]
    return data.assign(y=observed(eta, family, np.random.default_rng([seed, 1])))


def fitted(data, family="poisson", formula="y ~ x", **options):
    fit = sr.glm(formula, data, sr.Exponential(nugget=0), family=family, **XY, **options)
    _ = fit.bse  # Which are found on demand.
    return fit


def seconds(rows):
    fitted(survey(300), solver="vecchia")
    data = survey(rows)
    return timed(lambda: fitted(data).llf, 1)


def small():
    ours, llf = seconds(500)[0], fitted(survey(500), approximation="laplace").llf
    theirs, their_llf = in_r(
        survey(500),
        "library(glmmTMB); d$place <- numFactor(d$east, d$north); d$all <- factor(1)",
        "glmmTMB(y ~ x + exp(0 + place | all), d, poisson)",
        "as.numeric(logLik(result))",
    )
    remark = f"{theirs / ours:.0f}× as fast; by Laplace, log-likelihood {llf - their_llf:+.4f}"
    return ["500", f"{ours:.2f} s", f"glmmTMB: {theirs:.0f} s", remark]


def large():
    import gpboost

    ours, data = seconds(20_000)[0], survey(20_000)
    model = gpboost.GPModel(
        gp_coords=data[XY["coords"]].to_numpy(),
        cov_function="exponential",
        likelihood="poisson",
        gp_approx="vecchia",
    )
    x = np.column_stack([np.ones(len(data)), data["x"]])
    theirs = timed(lambda: model.fit(y=data["y"].to_numpy(), X=x), 1)[0]
    return ["20,000", f"{ours:.1f} s", f"GPBoost: {theirs:.0f} s", f"{theirs / ours:.0f}× as fast"]


def huge():
    base, ((ours, _), peak) = seconds(20_000)[0], in_fresh_process(seconds, 200_000)
    remark = f"{ours / base:.1f} times as long; peak {peak:,.0f} MB"
    return ["200,000", f"{ours:.0f} s", f"20,000: {base:.1f} s", remark]


def accuracy():
    for family in FAMILIES:
        data = survey(3000, family)
        near, exact = (fitted(data, family, "y ~ x + east", solver=s) for s in ("vecchia", "exact"))
        shift, error = (near.params - exact.params) / exact.bse, near.bse / exact.bse - 1
        yield [family, f"{shift.abs().max():.3f}", f"{error.abs().max():.1%}"]


def replicate(family, count):
    """150 sites, and a null predictor that is itself a field. A refused fit rejects nothing."""
    random = np.random.default_rng([SEED, FAMILIES.index(family), count])
    points = random.random((150, 2))
    eta = 0.3 + (1.0 if family == "poisson" else 1.5) * draw(decay(points, 0.2), random)
    data = located(points, x=draw(decay(points, 0.3), random), y=observed(eta, family, random))
    plain = sr.glm("y ~ x", data, family=family, **XY)
    try:
        fit = plain.refit(sr.Exponential())
    except sr.SpatialResError:
        return [plain.pvalues["x"] < 0.05, *[0] * 6, 1]
    tests = [sr.moran(plain), sr.moran(fit)]
    tests += [sr.dispersion_test(fit), sr.zero_test(fit)] if family == "poisson" else []
    p = [plain.pvalues["x"], fit.pvalues["x"], fit.adjusted()["p"]["x"], *(t.pvalue for t in tests)]
    return [*(each < 0.05 for each in p), *[np.nan] * (7 - len(p)), 0]


def rates():
    os.environ["SPATIALRES_THREADS"] = "1"  # The replicates fill the cores.
    with ProcessPoolExecutor() as pool:
        for family in FAMILIES:
            found = list(pool.map(partial(replicate, family), range(REPLICATES), chunksize=25))
            yield [family, *("" if np.isnan(r) else f"{r:.1%}" for r in np.mean(found, axis=0))]


def main(wanted):
    jobs = [job for job in (small, large, huge) if job.__name__ in wanted or not wanted]
    if jobs:
        show("Poisson counts", (job() for job in jobs), ["sites", "spatialres", "beside", "ratio"])
    if "accuracy" in wanted or not wanted:
        columns = ["family", "largest shift, in SE", "largest error of an SE"]
        show("Vecchia against the dense fit of 3,000 rows", accuracy(), columns)
    if "rates" in wanted or not wanted:
        tests = ["plain GLM", "pvalues", "adjusted", "Moran's I, plain", "Moran's I"]
        show("Rejections", rates(), ["family", *tests, "dispersion", "zeros", "no fit"])


if __name__ == "__main__":
    main(sys.argv[1:])
