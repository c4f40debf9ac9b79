"""The linear predictor given the data, more closely than Laplace's approximation has it.

That understates the latent variance of 0/1 data and small counts, and what it misses would show in
the residuals as correlation. So the pseudo-data are refined by expectation propagation, and with
them one factor on all latent variances, by MacKay's rule with β integrated out.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from spatialres.arrays import Floats
from spatialres.estimation.estimates import Estimates
from spatialres.families import Family
from spatialres.parallel import serial_blas

_MOST_SWEEPS, _DAMPING, _MOST_FACTOR = 12, 0.8, 4.0


class Posterior(NamedTuple):
    mean: Floats
    fixed: Floats  # Its part Xβ + offset.
    noise: Floats  # The pseudo-data's.
    factor: float  # On the fitted latent variances.

    @classmethod
    def of(cls, estimates: Estimates, family: Family, size: float) -> Posterior:
        likelihood, model, offset = estimates.likelihood, estimates.model, estimates.design.offset
        columns, taylor = likelihood.rows.columns.copy(), family.around(estimates.conditional, size)
        x, weight, factor = columns[:, :-1], taylor.weight, 1.0
        mean, slope = estimates.conditional, taylor.score
        held = bool(estimates.template.latent and estimates.template.latent.sigma)
        for sweep in range(_MOST_SWEEPS):
            noise, before = 1 / weight, mean
            columns[:, -1] = mean - offset + slope * noise
            with serial_blas():
                solved, diagonal = likelihood.with_columns(columns, noise / factor).precision(model)
            solved, diagonal = solved / factor, diagonal / factor
            weights = np.linalg.solve(x.T @ solved[:, :-1], solved[:, :-1].T)
            beta = weights @ columns[:, -1]
            dual = solved[:, -1] - solved[:, :-1] @ beta
            mean = mean + (slope - dual) * noise
            found = cls(mean, x @ beta + offset, noise, factor)
            projected = diagonal - np.einsum("ij,ji->i", solved[:, :-1], weights)
            effective = len(x) - len(beta) - projected @ noise
            rise = 1.0 if held or effective < 1e-3 else dual @ (mean - found.fixed) / effective
            factor = float(np.clip(factor * np.clip(rise, 0.5, 2), 1 / _MOST_FACTOR, _MOST_FACTOR))
            if sweep and abs(factor / found.factor - 1) < 0.01 and np.std(mean - before) < 0.01:
                break
            variances = np.maximum((1 - diagonal * noise) * noise, 1e-6)
            weight, slope = _matched(family, size, mean, variances, weight, dual)
        return found


def _matched(
    family: Family, size: float, mean: Floats, variances: Floats, weight: Floats, slope: Floats
) -> tuple[Floats, Floats]:
    """The weight and the slope at `mean` of pseudo-data that give each η its true two moments."""
    (nodes, masses), deviations = special.roots_hermitenorm(16), np.sqrt(variances)
    steps = np.outer(nodes, deviations)
    logs = np.array([family.around(mean + step, size).value for step in steps])
    logs += (weight * steps / 2 - slope) * steps
    shares = special.softmax(logs + np.log(masses)[:, None], axis=0)
    centre = nodes @ shares
    spread = np.maximum(nodes**2 @ shares - centre**2, 0.1)
    matched = weight + _DAMPING * (1 / spread - 1) / variances
    return np.maximum(matched, 0.1 * weight), slope + _DAMPING * centre / (spread * deviations)
