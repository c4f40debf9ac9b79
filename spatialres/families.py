"""The spatial families. Each is one formula, ρ(u) at u = distance / range, in `correlate`.

Variogram models, matrices, both solvers and kriging all evaluate that one kernel.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from spatialres.arrays import Floats
from spatialres.compiled import bits_of, from_bits, kernel

_EXPONENTIAL, _GAUSSIAN, _SPHERICAL, _LINEAR, _RATIO, _MATERN = range(6)

# Matérn is tabulated as polynomials on 2**_SPLIT_BITS pieces of each octave of u².
_FIRST_OCTAVE, _LAST_OCTAVE, _SPLIT_BITS, _TERMS = -64, 14, 3, 7
_SHIFT = 52 - _SPLIT_BITS
_FIRST_PIECE = (1023 + _FIRST_OCTAVE) << _SPLIT_BITS
_NO_TABLE = np.zeros((0, _TERMS))
_TAYLOR = tuple(1 / math.factorial(k) for k in range(13))

SMOOTHNESS_SEARCHED = (0.1, 10.0)


@kernel
def _decay(x: float) -> float:
    """exp(−x) for x ≥ 0, in a form that vectorises, which the C library's does not."""
    bounded = min(x, 80.0)
    halvings = np.floor(bounded * 1.4426950408889634 + 0.5)
    r = (halvings * 0.6931471803691238 - bounded) + halvings * 1.9082149292705877e-10
    c, r2 = _TAYLOR, r * r
    r4 = r2 * r2
    low = (c[2] + c[3] * r) + r2 * (c[4] + c[5] * r)
    middle = (c[6] + c[7] * r) + r2 * (c[8] + c[9] * r)
    high = (c[10] + c[11] * r) + r2 * c[12]
    series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)))
    power = from_bits((1023 - np.int64(np.int32(halvings))) << 52)
    # Values below 1e-34 become 0: their products would be subnormal, which is slow.
    return series * power if x < 80.0 else 0.0


@kernel
def correlate(family: int, table: Floats, values: Floats) -> None:
    """Replace each u² in `values` by ρ(u)."""
    if family == _EXPONENTIAL:
        for i in range(len(values)):
            values[i] = _decay(np.sqrt(values[i]))
    elif family == _GAUSSIAN:
        for i in range(len(values)):
            values[i] = _decay(values[i])
    elif family == _SPHERICAL:
        for i in range(len(values)):
            u = min(np.sqrt(values[i]), 1.0)
            values[i] = (1.0 - u) ** 2 * (1.0 + 0.5 * u)
    elif family == _LINEAR:
        for i in range(len(values)):
            values[i] = max(1.0 - np.sqrt(values[i]), 0.0)
    elif family == _RATIO:
        for i in range(len(values)):
            values[i] = 1.0 / (1.0 + values[i])
    else:
        for i in range(len(values)):
            bits = bits_of(values[i])
            piece = max((bits >> _SHIFT) - _FIRST_PIECE, 0)
            if bits == 0 or piece >= len(table):
                values[i] = 1.0 if bits == 0 else 0.0
                continue
            within = (bits & ((1 << _SHIFT) - 1)) * 2.0 ** (1 - _SHIFT) - 1.0
            total = 0.0
            for term in range(_TERMS):
                total = total * within + table[piece, term]
            values[i] = total


@lru_cache(maxsize=32)
def _matern_table(smoothness: float) -> Floats:
    """Polynomials for 2^(1−ν) u^ν K_ν(u) / Γ(ν), since a kernel cannot call Bessel functions."""
    pieces = np.arange(((_LAST_OCTAVE - _FIRST_OCTAVE) << _SPLIT_BITS) + 1, dtype=np.int64)
    edges = ((pieces + _FIRST_PIECE) << _SHIFT).view(np.float64)
    nodes = np.cos(np.pi * (np.arange(_TERMS) + 0.5) / _TERMS)
    u = np.sqrt(edges[:-1, None] + np.diff(edges)[:, None] * (nodes + 1) / 2)
    with np.errstate(all="ignore"):
        rho = 2 * (u / 2) ** smoothness * special.kv(smoothness, u) / special.gamma(smoothness)
    rho = np.where(np.isfinite(rho), rho, 1.0)  # K overflows only where ρ is 1 to rounding.
    return np.ascontiguousarray(np.linalg.solve(np.vander(nodes), rho.T).T)


@dataclass(frozen=True)
class Family:
    """A correlation function of distance."""

    name: str
    code: int
    power: int  # 1 − ρ(u) grows like u**power from the origin.
    compact: bool = False  # ρ is 0 from u = 1.
    dimensions: int = 3  # The most in which its matrices are always positive definite.

    def table(self, smoothness: float | None) -> Floats:
        """What `correlate` needs beside the code."""
        return _NO_TABLE if smoothness is None else _matern_table(smoothness)

    def rho(self, u: ArrayLike, smoothness: float | None = None) -> Floats:
        """ρ(u)."""
        values = np.array(np.square(u, dtype=float), order="C")
        missing = np.isnan(values)
        correlate(self.code, self.table(smoothness), values.reshape(-1))
        values[missing] = np.nan
        return values

    def reach(self, smoothness: float | None = None) -> float:
        """The practical range over the range: where ρ falls to 0.05, or ends."""
        if self.compact:
            return 1.0
        return optimize.brentq(lambda u: self.rho(u, smoothness) - 0.05, 1e-9, 100, xtol=1e-14)


FAMILIES = {
    family.name: family
    for family in (
        Family("exponential", _EXPONENTIAL, 1),
        Family("gaussian", _GAUSSIAN, 2),
        Family("spherical", _SPHERICAL, 1, compact=True),
        Family("linear", _LINEAR, 1, compact=True, dimensions=1),
        Family("ratio", _RATIO, 2),
        Family("matern", _MATERN, 2),
    )
}
