"""The one likelihood: whiten [X y] and take one QR."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular

from spatialres.arrays import Floats
from spatialres.display import counted
from spatialres.errors import SpatialResError, listed
from spatialres.regression.design import Design
from spatialres.whitening.base import Whitener

COLLINEAR = 1e-11
_CHUNK = 4096


def triangle(columns: Floats) -> Floats:
    """Whose upper triangle is R of the QR factorisation. Long matrices go in cache-sized parts."""
    rows, width = columns.shape
    if rows > 2 * (chunk := max(_CHUNK, 16 * width)):
        parts = [np.triu(triangle(columns[top : top + chunk])) for top in range(0, rows, chunk)]
        return triangle(np.concatenate(parts))
    return lapack.dgeqrf(columns, lwork=32 * width)[0][:width]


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
        rows, width = design.columns.shape
        if rows <= width:
            raise SpatialResError(
                f"Too few rows: {counted(rows, 'complete row')} cannot determine "
                f"{counted(width - 1, 'coefficient')} and a variance. Simplify the formula."
            )
        if np.ptp(design.y) == 0:
            raise SpatialResError(f"The response {design.response} is constant; nothing varies.")
        back = np.triu(triangle(design.columns))
        _check_rank(back, design)
        columns = solve_triangular(back, design.columns.T, trans="T", check_finite=False).T
        return cls(np.ascontiguousarray(columns), back)

    def solve(self, whitener: Whitener) -> Solution:
        whitened, logdet = whitener.whiten(self.columns)
        return Solution(np.triu(triangle(whitened)) @ self.back, logdet, len(self.columns))


def _check_rank(factor: Floats, design: Design) -> None:
    lengths = np.linalg.norm(factor, axis=0)
    dependent = np.abs(factor.diagonal()) <= COLLINEAR * lengths
    if dependent[:-1].any():
        k = int(np.argmax(dependent))
        shares = np.abs(solve_triangular(factor[:k, :k], factor[:k, k])) if k else np.zeros(0)
        partners = [
            design.names[j] for j in np.flatnonzero(shares * lengths[:k] > 1e-6 * lengths[k])
        ]
        cause = f"is collinear with {listed(partners)}" if partners else "is 0 in every row"
        raise SpatialResError(
            f"The predictor {design.names[k]} {cause}, so its effect cannot be told. Take it out "
            "of the formula, or centre it if it is a power of a large number."
        )
    if abs(factor[-1, -1]) <= 1e-14 * lengths[-1]:
        raise SpatialResError(
            f"The predictors fit {design.response} exactly, so there are no residuals to model."
        )
