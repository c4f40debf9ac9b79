"""Spatial fits against nlme, Cholesky and GPBoost, on an exponential field with a nugget.

Needs R with nlme, and `pip install gpboost`.
"""

import numpy as np
from common import XY, field, in_fresh_process, in_r, show, timed
from scipy.linalg import cholesky

import spatialres as sr

TRUTH = sr.Exponential(0.1, 0.2)
NLME = "gls(y ~ x, d, corExp(form = ~ east + north, nugget = TRUE))"


def fit(data):
    return sr.gls("y ~ x", data, sr.Exponential(), **XY)


def large(rows):
    fit(field(4000, TRUTH))
    data = field(rows, TRUTH)
    return timed(lambda: fit(data), 1)[0]


def gpboost_seconds(data, **approximation):
    import gpboost

    def work():
        places = data[XY["coords"]].to_numpy()
        model = gpboost.GPModel(gp_coords=places, cov_function="exponential", **approximation)
        model.fit(y=data["y"].to_numpy(), X=np.column_stack([np.ones(len(data)), data["x"]]))

    return timed(work, 1)[0]


def main():
    rows = []

    def add(work, ours, peer, theirs, remark=""):
        rows.append([work, f"{ours:.2f} s", f"{peer}: {theirs:.3g} s", remark])

    data = field(1000, TRUTH)
    fit(data)
    ours, found = timed(lambda: fit(data))
    theirs, llf = in_r(data, "library(nlme)", NLME, "c(logLik(result))")
    remark = f"{theirs / ours:.0f}× as fast; log-likelihood {found.llf - llf:+.4f} from nlme's"
    add("exact, 1,000 points", ours, "nlme", theirs, remark)
    theirs = gpboost_seconds(data)
    add("exact, 1,000 points", ours, "GPBoost", theirs, f"{theirs / ours:.0f}× as fast")

    data = field(2000, TRUTH)
    ours, matrix = timed(lambda: fit(data))[0], TRUTH.matrix(data, **XY).to_numpy()
    # Already in LAPACK's order, so that little but the factorisation is timed.
    theirs = timed(lambda: cholesky(matrix.T, lower=True, check_finite=False), 9)[0]
    add("exact, 2,000 points", ours, "one Cholesky", theirs, f"{ours / theirs:.0f} factorisations")

    ours = in_fresh_process(large, 100_000)[0]
    theirs = gpboost_seconds(field(100_000, TRUTH), gp_approx="vecchia", num_neighbors=30)
    add("default, 100,000 points", ours, "GPBoost", theirs, f"{theirs / ours:.0f}× as fast")

    million, peak = in_fresh_process(large, 1_000_000)
    remark = f"{million / ours:.1f} times as long; peak {peak:,.0f} MB"
    add("default, 1,000,000 points", million, "100,000 points", ours, remark)
    show("Exponential REML with a nugget", rows, ["work", "spatialres", "beside", "ratio"])


if __name__ == "__main__":
    main()
