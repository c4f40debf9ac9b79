"""Regression with ARMA(1,1) errors against nlme and R's arima, and at a million rows."""

import numpy as np
import pandas as pd
from common import in_fresh_process, in_r, show, timed
from scipy.signal import lfilter

import spatialres as sr


def series(rows, missing=0.0):
    random = np.random.default_rng(0)
    x, errors = (
        random.standard_normal(rows),
        lfilter([1, 0.3], [1, -0.7], random.standard_normal(rows)),
    )
    y = np.where(random.random(rows) < missing, np.nan, x + errors)
    return pd.DataFrame({"t": np.arange(rows), "g": np.arange(rows) // 10, "x": x, "y": y})


def fit(data, **options):
    return sr.gls("y ~ x", data, sr.ARMA(1, 1), time="t", **options)


def large(rows, groups):
    fit(series(500))
    data = series(rows, missing=0.1)
    return timed(lambda: fit(data, groups=groups))[0]


def main():
    fit(series(500))
    peers = [
        (1000, "nlme", "REML", "nlme::gls(y ~ x, d, nlme::corARMA(form = ~ t, p = 1, q = 1))"),
        (100_000, "arima", "ML", "arima(d$y, c(1, 0, 1), xreg = d$x)"),
    ]
    rows = []
    for size, peer, method, call in peers:
        data = series(size)
        ours, found = timed(lambda d=data, m=method: fit(d, method=m))
        theirs, llf = in_r(data, "library(nlme)", call, "c(logLik(result))")
        ratio, gain = f"{theirs / ours:.0f}×", f"{found.llf - llf:+.4f}"
        rows.append([f"{size:,}", f"{ours:.3f} s", f"{peer}: {theirs:.1f} s", ratio, gain])
    show("ARMA(1,1) errors", rows, ["rows", "spatialres", "peer", "ratio", "log-likelihood gained"])

    rows = []
    for name, groups in (("one series", None), ("groups of ten", "g")):
        tenth = in_fresh_process(large, 100_000, groups)[0]
        whole, peak = in_fresh_process(large, 1_000_000, groups)
        rows.append(
            [name, f"{tenth:.2f} s", f"{whole:.2f} s", f"{whole / tenth:.1f}", f"{peak:.0f} MB"]
        )
    show(
        "A tenth missing",
        rows,
        ["layout", "100,000 rows", "1,000,000 rows", "ratio", "peak memory"],
    )


if __name__ == "__main__":
    main()
