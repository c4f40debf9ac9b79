"""Variograms of rasters and of a monitoring network. Needs xarray, and R with gstat and spacetime.

With --cpu the times are CPU seconds, for a machine that is busy with other work.
"""

import io
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pandas as pd
import xarray
from common import in_fresh_process, in_r, show

import spatialres as sr

CLOCK = time.process_time if "--cpu" in sys.argv else time.perf_counter
AIR = """
library(sp); library(spacetime); library(gstat); data(air)
kept <- format(dates, "%Y") %in% c("2005", "2006")
network <- STFDF(SpatialPoints(stations@coords), dates[kept], data.frame(z = c(air[, kept])))
"""


def timed(work, repeats=5):
    times = []
    for _ in range(repeats):
        start = CLOCK()
        result = work()
        times.append(CLOCK() - start)
    return float(np.median(times)), result


def surface(side, missing=0.0):
    random = np.random.default_rng(0)
    values = random.normal(size=(side, side)).cumsum(axis=0).cumsum(axis=1)
    values[random.random(values.shape) < missing] = np.nan
    centres = 30.0 * np.arange(side)
    return xarray.DataArray(values, {"y": centres[::-1], "x": centres}, ("y", "x"), "z")


def row(work, ours, peer, theirs, ratio, target, check):
    return [work, f"{ours:.3f} s", f"{peer} {theirs:.2f} s", ratio, target, check]


def agreement(table, pairs, gamma):
    same = np.array_equal(table["pairs"], pairs) and np.allclose(table["gamma"], gamma, 1e-9, 0)
    return "same pairs and γ" if same else "DIFFERENT"


def small():
    layer = surface(400)
    cells, where = layer.to_dataframe().reset_index(), {"coords": ["x", "y"]}
    sr.variogram(cells[:500], "z", **where)
    with mock.patch("spatialres.variography.pairing.find_grids", return_value=None):
        theirs, by_pairs = timed(lambda: sr.variogram(cells, "z", **where), 1)
    for form, work in [
        ("a raster", lambda: sr.variogram(layer)),
        ("points", lambda: sr.variogram(cells, "z", **where)),
    ]:
        ours, found = timed(work)
        check = agreement(found.table, by_pairs.table["pairs"], by_pairs.table["gamma"])
        name, ratio = f"400 × 400 cells as {form}", f"{theirs / ours:.0f}×"
        yield row(name, ours, "our pair kernel", theirs, ratio, "100×", check)


def large_variogram():
    sr.variogram(surface(50))
    layer = surface(3000, 0.2)
    return timed(lambda: sr.variogram(layer), 1)[0]


def large():
    ours, peak = in_fresh_process(large_variogram)
    twice = np.random.default_rng(0).random((6000, 6000))
    theirs = timed(lambda: np.fft.rfft2(twice), 3)[0]
    name, ratio = "3,000 × 3,000 cells, a fifth missing", f"{ours / theirs:.1f} of those"
    yield row(name, ours, "rfft2", theirs, ratio, "10; under 3 GB", f"peak {peak:,.0f} MB")


def air():
    export = "write.csv(data.frame(index(network@time)[rep(1:730, each = 70)], "
    export += "stations@coords[rep(1:70, 730), ], network$z, row.names = NULL), row.names = FALSE)"
    text = subprocess.run(["Rscript", "-e", AIR + export], check=True, capture_output=True).stdout
    data = pd.read_csv(io.BytesIO(text), header=0, names=["day", "x", "y", "z"], parse_dates=[0])
    options = {"coords": ["x", "y"], "time": "day", "time_lags": 6, "bins": 10, "cutoff": 4}
    ours, found = timed(lambda: sr.variogram(data, "z", **options))
    work = "variogramST(z ~ 1, network, tlags = 0:6, cutoff = 4, width = 0.4, progress = FALSE)"
    answer = "with(result[result$np > 0, ], list(np, gamma))"
    theirs, answer = in_r(data[:1], AIR.strip().replace("\n", "; "), work, answer)
    name, ratio = "air, 2005 and 2006, 10 bins and 6 time lags", f"{theirs / ours:.0f}×"
    yield row(name, ours, "variogramST", theirs, ratio, "200×", agreement(found.table, *answer))


def main():
    asked = [each for each in (small, large, air) if each.__name__ in sys.argv]
    rows = (row for each in asked or (small, large, air) for row in each())
    show("Variograms", rows, ["work", "spatialres", "peer", "ratio", "target", "check"])


if __name__ == "__main__":
    main()
