"""False-positive rates and power of the tests, by seeded simulation.

Usage: python benchmarks/calibration.py [spatial] [temporal] [diagnostics] [--replicates N]

Errors are drawn with a plain dense Cholesky factor. Power needs no second fit: adding an effect
to the response moves the estimate and its limits by that much and changes nothing else.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from common import XY, show
from scipy import stats
from scipy.spatial.distance import cdist

import spatialres as sr

SEED = 20261231
LIMIT = 0.065


def draw(matrix, random):
    return np.linalg.cholesky(matrix) @ random.standard_normal(len(matrix))


def rejections(data, matrix, correlation, **where):
    """Whether OLS, classical GLS and the adjusted test reject: a null, and then a real effect."""
    ols = sr.gls("y ~ x", data, **where)
    fit = ols.refit(correlation)
    limits = [table.loc["x"] for table in (ols.conf_int(), fit.classical(), fit.adjusted())]
    design = np.column_stack([np.ones(len(data)), data["x"]])
    effect = 2.5 * np.sqrt(np.linalg.inv(design.T @ np.linalg.solve(matrix, design))[1, 1])
    return [not row["lower"] <= -shift <= row["upper"] for shift in (0, effect) for row in limits]


def spatial(setting, replicate):
    rows, scale, predictor = setting
    random = np.random.default_rng([SEED, 1, rows, int(10 * scale), len(predictor), replicate])
    points = random.random((rows, 2))
    distances = cdist(points, points)
    matrix = 0.9 * np.exp(-distances / scale) + 0.1 * np.eye(rows)
    x = {
        "white noise": random.standard_normal(rows),
        "field": draw(np.exp(-distances / 0.3), random),
        "x coordinate": points[:, 0],
    }[predictor]
    data = pd.DataFrame(points, columns=XY["coords"]).assign(x=x, y=draw(matrix, random))
    return rejections(data, matrix, sr.Exponential(), **XY)


def temporal(setting, replicate):
    rows, phi = setting
    random = np.random.default_rng([SEED, 2, rows, int(10 * phi), replicate])
    time = np.arange(rows)
    matrix = phi ** np.abs(time[:, None] - time)
    return rejections(
        pd.DataFrame({"x": time, "y": draw(matrix, random)}), matrix, sr.AR1(), time="x"
    )


def diagnostics(setting, replicate):
    random = np.random.default_rng([SEED, 3, *setting, replicate])
    data = pd.DataFrame(random.random((setting[0], 2)), columns=XY["coords"])
    data = data.assign(y=random.standard_normal(len(data)))
    fit = sr.gls("y ~ east", data, **XY)
    tests = [
        sr.moran(fit),
        sr.envelope(fit, seed=replicate),
        sr.envelope(data, "y", seed=replicate, **XY),
    ]
    return [test.pvalue <= 0.05 for test in tests]


def rates(pool, study, setting, replicates):
    return np.mean(list(pool.map(partial(study, setting), range(replicates), chunksize=25)), axis=0)


def inference_rows(pool, study, settings, replicates):
    for setting in settings:
        found = rates(pool, study, setting, replicates)
        excess = stats.binomtest(round(found[2] * replicates), replicates, LIMIT, "greater").pvalue
        shown = [f"{rate:.1%}" for rate in found[[0, 1, 2, 4, 5]]]
        yield [*setting, *shown, "yes" if excess < 0.05 else "no"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=["diagnostics", "temporal", "spatial"])
    parser.add_argument("--replicates", type=int, default=1000)
    options = parser.parse_args()
    count = options.replicates
    columns = ["OLS", "classical", "adjusted", "power, classical", "power, adjusted", "above 6.5%?"]
    os.environ["SPATIALRES_THREADS"] = "1"  # The replicates fill the cores.
    with ProcessPoolExecutor() as pool:
        if "diagnostics" in options.studies:
            rows = [
                [size, *(f"{rate:.1%}" for rate in rates(pool, diagnostics, (size,), count))]
                for size in (50, 100)
            ]
            names = ["rows", "Moran's I", "envelope of a fit", "envelope by permutation"]
            show("Rejections on independent errors", rows, names)
        if "temporal" in options.studies:
            rows = inference_rows(pool, temporal, product((50, 100), (0.5, 0.8)), count)
            show("A null trend with AR(1) errors", rows, ["rows", "φ", *columns])
        if "spatial" in options.studies:
            settings = product((50, 100), (0.1, 0.3), ("white noise", "field", "x coordinate"))
            rows = inference_rows(pool, spatial, settings, count)
            show("A null predictor in space", rows, ["rows", "range", "predictor", *columns])


if __name__ == "__main__":
    main()
