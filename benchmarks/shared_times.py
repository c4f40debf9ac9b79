"""How often each test of pattern in space rejects, where stations share good and bad years.

Usage: python benchmarks/shared_times.py [REPLICATES]
"""

import sys

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

import spatialres as sr

STATIONS, YEARS, WHERE = 25, 10, {"coords": ["x", "y"], "time": "year"}
CASES = {
    "no year effects": {"shared": 0.0},
    "good and bad years": {},
    "years of unequal variance": {"uneven": 0.5},
    "a third of the visits missed": {"missed": 1 / 3},
    "lasting differences between stations": {"lasting": 0.7},
    "those, and a third missed": {"lasting": 0.7, "missed": 1 / 3},
    "power: a field each year, no year effects": {"shared": 0.0, "field": 0.6},
    "power: a field each year, good and bad years": {"field": 0.6},
}


def draw(seed, shared=1.0, uneven=0.0, missed=0.0, lasting=0.0, field=0.0):
    """The arguments are standard deviations beside noise of 1, and the share that is `missed`."""
    random = np.random.default_rng(seed)
    places, shape = random.uniform(size=(STATIONS, 2)), (STATIONS, YEARS)
    root = np.linalg.cholesky(np.exp(-cdist(places, places) / 0.25))
    errors = random.normal(size=shape) * np.exp(uneven * random.normal(size=YEARS))
    errors += shared * random.normal(size=YEARS) + lasting * random.normal(size=(STATIONS, 1))
    errors += field * root @ random.normal(size=shape)
    rain = random.normal(size=shape) + random.normal(size=YEARS)
    data = pd.DataFrame(places.repeat(YEARS, axis=0), columns=["x", "y"]).assign(
        year=np.tile(np.arange(YEARS), STATIONS),
        errors=errors.ravel(),
        rain=rain.ravel(),
        v=(errors + rain).ravel(),
    )
    return data[random.uniform(size=len(data)) >= missed]


def rejections(data):
    fit = sr.gls("v ~ rain", data, **WHERE)
    outcomes = {}
    for name, source, where in (("values", (data, "errors"), WHERE), ("fit", (fit,), {})):
        bins = sr.correlogram(*source, bins=6, **where).table.query("tested")
        local = sr.local_moran(*source, permutations=999, **where).table
        outcomes |= {
            ("moran", name): sr.moran(*source, **where).pvalue <= 0.05,
            ("correlogram", name): ((bins["value"] - bins["expected"]).abs() > bins["band"]).any(),
            ("envelope", name): sr.envelope(*source, bins=6, simulations=99, **where).pvalue
            <= 0.05,
            ("local_moran, per site", name): np.mean(local["p"] <= 0.05),
        }
    return outcomes


if __name__ == "__main__":
    replicates = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    rates = {
        name: pd.DataFrame([rejections(draw(seed, **case)) for seed in range(replicates)]).mean()
        for name, case in CASES.items()
    }
    print((100 * pd.DataFrame(rates).T).round(1).to_string())
