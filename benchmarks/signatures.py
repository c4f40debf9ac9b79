"""How often `signature` names simulated series rightly: the whole confusion table."""

from collections import Counter

import numpy as np
from common import show
from scipy.signal import lfilter

import spatialres as sr

SEED, SERIES, LENGTH, BURN_IN = 20261231, 500, 300, 200
TIME = np.arange(LENGTH)

# Each process as its AR side, its MA side and its mean, under the name that it should get.
PROCESSES = {
    "uncorrelated": ([], [], 0),
    "AR(1)": ([0.8], [], 0),
    "AR(2)": ([0.9, -0.6], [], 0),
    "MA(2)": ([], [0.9, 0.6], 0),
    "periodic(12)": ([], [], np.sin(2 * np.pi * TIME / 12)),
    "non-stationary": ([], [], 3 * TIME / (LENGTH - 1)),
}


def name_of(series):
    found = sr.signature(series)
    return f"periodic({found.period})" if found.period else found.name


def main():
    random, counts = np.random.default_rng(SEED), {}
    for truth, (ar, ma, mean) in PROCESSES.items():
        noise = random.standard_normal((SERIES, BURN_IN + LENGTH))
        series = lfilter([1, *ma], [1, *np.negative(ar)], noise)[:, BURN_IN:] + mean
        counts[truth] = Counter(name_of(one) for one in series)
    names = [*PROCESSES, *sorted(set().union(*counts.values()) - set(PROCESSES))]
    rows = [
        [truth, *(found[name] or "" for name in names), f"{found[truth] / SERIES:.1%}"]
        for truth, found in counts.items()
    ]
    show(f"{SERIES} series of {LENGTH} points each", rows, ["truth", *names, "right"])


if __name__ == "__main__":
    main()
