"""Jobs that are apt to be slow, each beside an easy one, on one thread.

Usage: python benchmarks/hard_cases.py [CHECKOUT]

CHECKOUT is the folder of another version, whose envelope is timed in the same run.
"""

import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import XY, field, in_checkout, show, timed
from layouts import series

import spatialres as sr

ENVELOPE = """
import time, numpy as np, pandas as pd, spatialres as sr
data = pd.DataFrame(np.random.default_rng(0).random((20_000, 4)), columns=[*"enxy"])
for rows in (300, 20_000):
    fit, start = sr.gls("y ~ x", data[:rows], coords=["e", "n"], crs="planar"), time.perf_counter()
    sr.envelope(fit)
print(time.perf_counter() - start)
"""


def beside(name, seconds, other, theirs):
    return [name, f"{seconds:.2f} s", f"{other}: {theirs:.2f} s", f"{seconds / theirs:.2g}"]


def spherical():
    sr.gls("y ~ x", field(500, sr.Spherical(0.3, 0.2)), sr.Spherical(), solver="vecchia", **XY)
    for truth in (sr.Spherical(0.3, 0.2), sr.Exponential(0.1, 0.2)):
        for rows in (6000, 10_000, 30_000):
            fit = partial(sr.gls, "y ~ x", field(rows, truth, seed=1), **XY)
            seconds, found = timed(partial(fit, sr.Spherical()), 1)
            name = f"Spherical, {rows:,} rows of a {truth.name.lower()} field"
            name += ", not settled" * any("settled" in note for note in found.notes)
            yield beside(name, seconds, "Exponential", timed(partial(fit, sr.Exponential()), 1)[0])


def large_spherical(rows=200_000, side=1500):
    """The field is drawn exactly, on a lattice that wraps around, with a range of 0.3."""
    random, steps = np.random.default_rng(1), np.arange(2 * side)
    steps = np.minimum(steps, 2 * side - steps) / side / 0.3
    u = np.hypot(steps[:, None], steps).clip(max=1)
    spectrum = np.sqrt(np.fft.rfft2(1 - 1.5 * u + 0.5 * u**3).real.clip(0))
    values = np.fft.irfft2(spectrum * np.fft.rfft2(random.standard_normal(u.shape)))
    east, north = np.divmod(random.choice(side**2, rows, replace=False), side)
    y = values[east, north] + 0.5 * random.standard_normal(rows)
    data = pd.DataFrame({"east": east / side, "north": north / side, "y": y})
    fit = partial(sr.gls, "y ~ 1", data, **XY)
    seconds, found = timed(partial(fit, sr.Spherical()), 1)
    name = f"Spherical, {rows:,} rows: range {found.correlation.range:.4f}"
    yield beside(name, seconds, "Exponential", timed(partial(fit, sr.Exponential()), 1)[0])


def trial(varieties):
    random = np.random.default_rng(varieties)
    data = pd.DataFrame(dict(zip(XY["coords"], divmod(np.arange(3 * varieties), 50), strict=True)))
    data["variety"] = np.concatenate([random.permutation(varieties) for _ in range(3)])
    data["y"] = sr.Exponential(5, 0.3).simulate(data, seed=random, crs="planar", **XY)
    data["y"] += random.standard_normal(varieties)[data["variety"]]
    return partial(sr.gls, data=data, correlation=sr.Exponential(), crs="planar", **XY)


def many_levels():
    fit = trial(1000)
    many, one = (timed(partial(fit, f"y ~ {x}"), 1)[0] for x in ("factor(variety)", "east"))
    yield beside("1,000 varieties in three replicates", many, "one predictor", one)
    pairs = partial(trial(300)("y ~ factor(variety)").contrasts, "variety")
    tukey, plain = (timed(partial(pairs, adjust=way))[0] for way in ("tukey", None))
    yield beside("Tukey's contrasts of 300 levels", tukey, "unadjusted", plain)


def orders():
    def seconds(rows):
        return timed(partial(sr.select_order, series(rows, np.random.default_rng(1)).ols))[0]

    largest = seconds(100_000)
    for rows in (1000, 10_000):
        yield beside(f"select_order, {rows:,} rows", seconds(rows), "100,000 rows", largest)


def envelopes():
    for other in sys.argv[1:]:
        ours, theirs = (float(in_checkout(Path(r).resolve(), "-c", ENVELOPE)) for r in (".", other))
        yield beside("envelope, 20,000 rows", ours, "the other version", theirs)


if __name__ == "__main__":
    os.environ["SPATIALRES_THREADS"] = "1"
    jobs = spherical, large_spherical, many_levels, orders, envelopes
    rows = [row for job in jobs for row in job()]
    show("Hard cases", rows, ["work", "time", "beside", "ratio"])
