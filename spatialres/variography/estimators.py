"""Each bin's semivariance by the estimator that is asked for."""

from __future__ import annotations

from typing import Any

import numpy as np

from spatialres.arrays import Floats
from spatialres.variography.bins import Bins
from spatialres.variography.medians import pair_medians
from spatialres.variography.pairs import Leaves, pair_sums

ESTIMATORS = ("matheron", "cressie", "dowd", "genton", "genton_signed")


def semivariance(estimator: str, typical: Floats, pairs: Floats) -> Floats:
    """γ from the mean difference², the mean |difference|^½, or the median |difference|."""
    if estimator == "cressie":
        return typical**4 / (2 * (0.457 + 0.494 / np.maximum(pairs, 1)))
    return 2.198 * typical**2 / 2 if estimator == "dowd" else typical / 2


def estimate_pairs(
    leaves: Leaves, values: Floats, bins: Bins, estimator: str, executor: Any
) -> tuple[Floats, Floats]:
    """Each direction's and bin's pairs and summed distance, and its γ."""
    sums = pair_sums(leaves, values, bins, estimator == "cressie", executor)
    pairs = sums[..., 0]
    if estimator == "dowd":
        typical = pair_medians(leaves, values, bins, pairs, executor)
    else:
        typical = sums[..., 2] / np.maximum(pairs, 1)
    return sums, semivariance(estimator, typical, pairs)
