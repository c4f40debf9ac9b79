"""Local Moran's I at 25,000 points, beside esda, in CPU seconds on the same weights.

Run from the project's root, with esda installed: python benchmarks/local_moran.py
"""

import time

import numpy as np
import pandas as pd
from common import XY, show
from esda import Moran_Local
from libpysal.weights import KNN, W

import spatialres as sr


def cpu(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def compare(data, weights, permutations):
    ours, found = cpu(lambda: sr.local_moran(data, "y", weights=weights, permutations=permutations))
    theirs, peer = cpu(
        lambda: Moran_Local(
            data["y"].to_numpy(), weights, permutations=permutations, keep_simulations=False, seed=0
        )
    )
    # esda divides by n − 1 where spdep, and we, divide by n.
    assert np.allclose(found.table["statistic"] * (1 - 1 / len(data)), peer.Is)
    return f"{permutations:,}", f"{ours:.3f}", f"{theirs:.2f}", f"{theirs / ours:.0f} ×"


def sample(rows):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.random((rows, 2)), columns=XY["coords"])
    data["y"] = np.sin(20 * data["east"]) + random.standard_normal(rows)
    nearest = KNN.from_array(data[XY["coords"]].to_numpy(), k=8)
    uneven = {site: list(1 / np.arange(1, 9)) for site in nearest.neighbors}
    return data, {"equal": nearest, "unequal": W(nearest.neighbors, uneven)}


if __name__ == "__main__":
    data, weights = sample(100)
    for each in weights.values():  # Compiles both.
        compare(data, each, 99)
    data, weights = sample(25_000)
    rows = [(name, *compare(data, each, 999)) for name, each in weights.items()]
    seconds, found = cpu(lambda: sr.local_moran(data, "y", **XY))
    rows.append(("the default call", f"{found.permutations:,}", f"{seconds:.2f}", "", ""))
    show("8 neighbours", rows, ["weights", "permutations", "spatialres", "esda", "ratio"])
