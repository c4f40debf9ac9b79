"""Random effects, uneven variance and products, beside their peers and our own simpler fits.

Usage: python benchmarks/whole_models.py [crossed] [subjects] [sites] [panel] [accuracy]

Needs R with lme4 and nlme, and `pip install gpboost`.
"""

import io
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
from common import XY, field, in_fresh_process, in_r, show, timed
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

import spatialres as sr

CROSSED = "y ~ service + (1 | s) + (1 | d) + (1 | dept)"
LME = (
    "lme(y ~ arm * t, d, random = ~ t | id, correlation = corAR1(form = ~ t | id), "
    "weights = varIdent(form = ~ 1 | arm), control = lmeControl(apVar = FALSE))"
)


def beside(work, ours, peer, theirs, remark):
    return [work, f"{ours:.2f} s", f"{peer}: {theirs:.3g} s", remark]


def faster(ours, theirs, gain):
    return f"{theirs / ours:.0f}× as fast; log-likelihood {gain:+.4f} from the peer's"


def crossed_by_gpboost(data):
    """Its log-likelihood. It has no REML, and by default it solves iteratively, which is quick."""
    import gpboost

    model = gpboost.GPModel(group_data=data[["s", "d", "dept"]])
    model.fit(y=data["y"].to_numpy(float), X=np.column_stack([np.ones(len(data)), data["service"]]))
    return -model.get_current_neg_log_likelihood()


def crossed():
    script = "write.csv(lme4::InstEval, row.names = FALSE)"
    text = subprocess.run(["Rscript", "-e", script], check=True, capture_output=True).stdout
    data = pd.read_csv(io.BytesIO(text))
    sr.gls(CROSSED, data[:3000])
    ours, fit = timed(lambda: sr.gls(CROSSED, data))
    theirs, llf = in_r(data, "library(lme4)", f"lmer({CROSSED}, d)", "c(logLik(result))")
    yield beside("InstEval, crossed", ours, "lmer", theirs, faster(ours, theirs, fit.llf - llf))
    ours, fit = timed(lambda: sr.gls(CROSSED, data, method="ML"))
    theirs, llf = timed(lambda: crossed_by_gpboost(data))
    yield beside("the same by ML", ours, "GPBoost", theirs, faster(ours, theirs, fit.llf - llf))


def growth(subjects, visits=20, seed=0):
    random, t = np.random.default_rng(seed), np.arange(visits)
    arm = np.arange(subjects) % 2
    noise = lfilter([0.8], [1, -0.6], random.normal(size=(subjects, visits + 30)))[:, 30:]
    lines = random.multivariate_normal([0, 0], [[1, 0.03], [0.03, 0.01]], subjects) @ [t**0, t]
    return pd.DataFrame(
        {
            "id": np.arange(subjects).repeat(visits),
            "arm": np.array(["a", "b"])[arm].repeat(visits),
            "t": np.tile(t, subjects),
            "y": (0.1 * t + lines + noise * (1 + arm[:, None] / 2)).ravel(),
        }
    )


def fit_growth(data):
    return sr.gls("y ~ arm * t + (t | id)", data, sr.AR1(), time="t", groups="id", variance="~ arm")


def time_growth(subjects):
    fit_growth(growth(1000))
    data = growth(subjects)
    seconds, fit = timed(lambda: fit_growth(data))
    return seconds, fit.llf


def subjects():
    ours, own = in_fresh_process(time_growth, 5000)[0]
    theirs, llf = in_r(growth(5000), "library(nlme)", LME, "c(logLik(result))")
    work = "slopes, AR1 and variance by group"
    yield beside(f"{work}, 100,000 rows", ours, "lme", theirs, faster(ours, theirs, own - llf))
    (million, _), peak = in_fresh_process(time_growth, 50_000)
    remark = f"{million / ours:.1f} times as long; peak {peak:,.0f} MB"
    yield beside(f"{work}, 1,000,000 rows", million, "100,000 rows", ours, remark)


def sites():
    for levels in (10, 200):
        data, random = field(1000, sr.Exponential(0.1, 0.2)), np.random.default_rng(1)
        data["g"] = random.integers(levels, size=1000)
        data["y"] += 0.7 * random.normal(size=levels)[data["g"]]
        ours, without = (
            timed(lambda f=formula, d=data: sr.gls(f, d, sr.Exponential(), **XY), 5)[0]
            for formula in ("y ~ x + (1 | g)", "y ~ x")
        )
        work = f"1,000 points, exponential and {levels} random intercepts"
        yield beside(work, ours, "without them", without, f"{ours / without:.1f} times as long")


def stations(count, days, seed=0, missing=0.15):
    """Exponential(0.3) × AR1(0.7) with a nugget of 0.2, simulated exactly."""
    random = np.random.default_rng(seed)
    places, lags = random.random((count, 2)), np.arange(days)
    space = np.linalg.cholesky(np.exp(-cdist(places, places) / 0.3))
    time = np.linalg.cholesky(0.7 ** np.abs(lags[:, None] - lags))
    errors = (
        space @ random.normal(size=(count, days)) @ time.T + random.normal(size=(count, days)) / 2
    )
    data = pd.DataFrame(places.repeat(days, axis=0), columns=XY["coords"])
    data = data.assign(t=np.tile(lags, count), x=random.normal(size=len(data)))
    return data.assign(y=data["x"] + errors.ravel())[random.random(len(data)) > missing]


def panel():
    def fit(data):
        return sr.gls("y ~ x", data, sr.Exponential() * sr.AR1(), time="t", **XY)

    fit(stations(40, 100))
    data = stations(150, 600)
    ours, survey = timed(lambda: fit(data), 1)[0], field(len(data), sr.Exponential(0.1, 0.2))
    theirs = timed(lambda: sr.gls("y ~ x", survey, sr.Exponential(), **XY))[0]
    work = "Exponential × AR1, 150 stations by 600 days"
    yield beside(
        work, ours, "exponential, as many rows", theirs, f"{ours / theirs:.1f} times as long"
    )


def accuracy():
    scales = sr.Sum(sr.Exponential(0.02), sr.Gaussian(0.2), shares=[0.5, 0.5], nugget=0.2)
    for seed in range(2):
        survey, random = field(5500, scales, seed), np.random.default_rng(seed)
        root = np.linalg.cholesky(scales.matrix(survey, **XY))
        survey["y"] = survey["x"] + root @ random.normal(size=len(survey))
        for terms, data, correlation, where in [
            ("x + east", survey, sr.Exponential() + sr.Gaussian(), XY),
            (
                "x + east + t",
                stations(65, 100, seed),
                sr.Exponential() * sr.AR1(),
                XY | {"time": "t"},
            ),
        ]:
            work = partial(sr.gls, f"y ~ {terms}", data, correlation, **where)
            ours, fit = timed(partial(work, solver="vecchia"), 1)
            theirs, exact = timed(partial(work, solver="exact"), 1)
            shift = np.abs((fit.params - exact.params) / exact.bse).max()
            error = np.abs(fit.bse / exact.bse - 1).max()
            remark = f"within {shift:.3f} SE, and errors within {error:.1%}"
            yield beside(f"{fit.name}, {fit.nobs:,} rows, Vecchia", ours, "exact", theirs, remark)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (crossed, subjects, sites, panel, accuracy)}
    rows = (row for name in sys.argv[1:] or jobs for row in jobs[name]())
    show("Whole models by REML", rows, ["work", "spatialres", "beside", "ratio"])
