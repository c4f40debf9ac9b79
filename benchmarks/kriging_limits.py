"""How often kriging's 95% limits hold the truth: at a point, over an area, and for a total.

Usage: python benchmarks/kriging_limits.py [REPLICATES [SEED]]
"""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import geopandas
import numpy as np
import shapely
from common import XY, show
from studies import decay, draw, located

import spatialres as sr

SEED, SIDE = 20270103, 24
CELLS = (np.indices((SIDE, SIDE)).reshape(2, -1).T + 0.5) / SIDE
IN_BLOCK = (np.abs(CELLS - 0.5) < 1 / 6).all(axis=1)
BLOCK = geopandas.GeoSeries([shapely.box(1 / 3, 1 / 3, 2 / 3, 2 / 3)])

MEASUREMENTS = [(20, 0.3, 0.1), (50, 0.1, 0.5), (150, 0.2, 0.2)]  # Sites, range and nugget.
COUNTS = [(60, 0.2, 1.0, 1.0), (150, 0.12, 1.5, -1.0), (300, 0.12, 1.5, -1.0)]  # Then σ and mean.


def holds(row, truth):
    return row["lower"] < truth < row["upper"]


def measured(setting, seed):
    """A new observation at a random site, and the mean over the middle ninth of the square."""
    (sites, reach, nugget), random = setting, np.random.default_rng(seed)
    points = np.vstack([random.random((sites + 1, 2)), CELLS[IN_BLOCK]])
    field = np.sqrt(1 - nugget) * draw(decay(points, reach), random)
    data = located(points, y=field + np.sqrt(nugget) * random.standard_normal(len(points)))
    fit = sr.gls("y ~ 1", data[:sites], sr.Exponential(), **XY)
    point, area = fit.krige(data[sites : sites + 1]).iloc[0], fit.krige(BLOCK).iloc[0]
    return [holds(point, data["y"][sites]), holds(area, field[sites + 1 :].mean())]


@cache
def root(reach):
    return np.linalg.cholesky(decay(CELLS, reach))


def counted(setting, seed):
    """Counts in some cells. The targets are the expected counts of another, a block and all."""
    (sites, reach, sigma, mean), random = setting, np.random.default_rng(seed)
    rates = np.exp(mean + sigma * root(reach) @ random.standard_normal(len(CELLS)))
    cells, order = located(CELLS, y=random.poisson(rates)), random.permutation(len(CELLS))
    fit = sr.glm("y ~ 1", cells.iloc[order[:sites]], sr.Exponential(), family="poisson", **XY)
    kriged, totals = fit.krige(cells), fit.simulate(cells, size=1000, seed=random).sum()
    lower, upper = totals.quantile([0.025, 0.975])
    return [
        holds(kriged.iloc[order[-1]], rates[order[-1]]),
        holds(fit.krige(BLOCK).iloc[0], rates[IN_BLOCK].mean()),
        lower < rates.sum() < upper,
        kriged["mean"].sum(),
        rates.sum(),
    ]


def main(replicates=500, seed=SEED):
    os.environ["SPATIALRES_THREADS"] = "1"  # The replicates fill the cores.
    with ProcessPoolExecutor() as pool:

        def run(job, setting):
            seeds = [[seed, setting[0], k] for k in range(replicates)]
            return np.array(list(pool.map(partial(job, setting), seeds, chunksize=10)), float)

        rows = ([*s, *(f"{v:.1%}" for v in run(measured, s).mean(axis=0))] for s in MEASUREMENTS)
        show("Measurements", rows, ["sites", "range", "nugget", "point", "area"])

        def row(setting):
            results = run(counted, setting)
            *shares, kriged, true = results.mean(axis=0)
            error = np.std(results[:, 3] - kriged / true * results[:, 4]) / true / replicates**0.5
            bias = f"{kriged / true - 1:+.1%} ± {error:.1%}"
            return [*setting, *(f"{share:.1%}" for share in shares), bias]

        columns = ["sites", "range", "σ", "mean", "point", "area", "total", "bias of the total"]
        show("Counts", map(row, COUNTS), columns)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
