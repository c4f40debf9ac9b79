"""The one likelihood: whiten [X y] and take one QR."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular

from spatialres.arrays import Floats
from spatialres.data.formula.design import Design
from spatialres.qr import r_factor
from spatialres.whitening.base import Whitener


def log_likelihood(
    diagonal: Floats, logdet: float, rows: int, restricted: bool, sigma: float | None = None
) -> float:
    """nlme's log-likelihood from R's diagonal, at the best σ unless one is given."""
    logs = np.log(np.abs(diagonal))
    count = rows - (len(diagonal) - 1) * restricted
    squares = float(diagonal[-1]) ** 2
    variance = squares / count if sigma is None else sigma**2
    value = -0.5 * (count * np.log(2 * np.pi * variance) + squares / variance + logdet)
    return float(value - logs[:-1].sum() if restricted else value)


@dataclass(frozen=True, eq=False)
class Solution:
    """The GLS estimates at one correlation."""

    factor: Floats  # R of the whitened [X y].
    logdet: float
    rows: int

    @property
    def df(self) -> int:
        return self.rows - len(self.factor) + 1

    @property
    def squares(self) -> float:
        return float(self.factor[-1, -1] ** 2)

    @cached_property
    def _inverse(self) -> Floats:
        return lapack.dtrtri(self.factor[:-1, :-1])[0]

    @cached_property
    def beta(self) -> Floats:
        return lapack.dtrtrs(self.factor[:-1, :-1], self.factor[:-1, -1])[0]

    @cached_property
    def root(self) -> Floats:
        """The covariance of β is root·rootᵀ, which keeps its digits where the product does not."""
        return self._inverse * np.sqrt(self.squares / self.df)

    def errors(self, contrasts: Floats | None = None) -> Floats:
        """The standard errors of β, or of each row of contrasts·β."""
        return np.linalg.norm(self.root if contrasts is None else contrasts @ self.root, axis=1)

    def llf(self, restricted: bool) -> float:
        return log_likelihood(self.factor.diagonal(), self.logdet, self.rows, restricted)


@dataclass(frozen=True, eq=False)
class Regression:
    """[X y] as orthonormal `columns` times `back`, so that no unit or offset costs digits."""

    columns: Floats
    back: Floats

    @classmethod
    def of(cls, design: Design) -> Regression:
        back = design.factor
        columns = solve_triangular(back, design.columns.T, trans="T", check_finite=False).T
        return cls(np.ascontiguousarray(columns), back)

    def solve(self, whitener: Whitener) -> Solution:
        whitened, logdet = whitener.whiten(self.columns)
        return Solution(r_factor(whitened) @ self.back, logdet, len(self.columns))
