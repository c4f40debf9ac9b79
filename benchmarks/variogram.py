"""The variogram against gstat: uniform points in a square, default bins. Needs R with gstat."""

import numpy as np
import pandas as pd
from common import XY, in_fresh_process, in_r, show, timed

import spatialres as sr

SETUP = "library(gstat); sp::coordinates(d) <- ~ east + north"


def uniform(rows):
    random = np.random.default_rng(0)
    return pd.DataFrame(random.random((rows, 3)), columns=[*XY["coords"], "y"])


def large(rows):
    return timed(lambda: sr.variogram(uniform(rows), "y", **XY), 1)[0]


def main():
    data, rows = uniform(20_000), []
    sr.variogram(uniform(500), "y", **XY)
    for name, directions in (("all directions", None), ("four directions", [0, 45, 90, 135])):
        ours, found = timed(lambda d=directions: sr.variogram(data, "y", directions=d, **XY), 5)
        # gstat's own default is 0.33333 of the diagonal, which moves a few pairs across edges.
        options = f"cutoff = {found.cutoff!r}" + (", alpha = 45 * 0:3" if directions else "")
        theirs, pairs = in_r(data, SETUP, f"variogram(y ~ 1, d, {options})", "result$np")
        same = "yes" if pairs == found.table["pairs"].tolist() else "NO"
        rows.append([name, f"{ours:.3f} s", f"{theirs:.1f} s", f"{theirs / ours:.0f}×", same])
    show("20,000 points", rows, ["work", "spatialres", "gstat", "ratio", "same pair counts"])
    seconds, peak = in_fresh_process(large, 200_000)
    show("200,000 points", [[f"{seconds:.1f} s", f"{peak:.0f} MB"]], ["time", "peak memory"])


if __name__ == "__main__":
    main()
