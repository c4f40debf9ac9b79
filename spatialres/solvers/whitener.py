"""What the likelihood asks of a whitener, and the whitener of independent errors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from spatialres.arrays import Floats


class Sensitivity(NamedTuple):
    """The derivatives of log|R| + 2·Σ adjoint∘(W·columns)."""

    transposed: Floats  # Wᵀ·adjoint, which is half the derivative for the columns.
    change: Callable[[Any], float]  # The change on going to the whitener of nearby parameters.


class Whitener(Protocol):
    """W, with WᵀW = R⁻¹. Every method takes and returns the rows in their own order."""

    def whiten(self, columns: Floats) -> tuple[Floats, float]:
        """W·columns and log|R|, from one pass. Raises `SingularError` where R is unusable."""

    def color(self, noise: Floats) -> Floats:
        """W⁻¹·noise, which gives independent noise the correlation R."""

    def precision(self, columns: Floats) -> tuple[Floats, Floats]:
        """R⁻¹·columns, and the diagonal of R⁻¹."""

    def sensitivity(self, columns: Floats, whitened: Floats, adjoint: Floats) -> Sensitivity:
        """`adjoint` must be `whitened` times a symmetric matrix, one for each group."""


class Independent:
    """R is the identity."""

    def whiten(self, columns: Floats) -> tuple[Floats, float]:
        return columns, 0.0

    def color(self, noise: Floats) -> Floats:
        return noise

    def precision(self, columns: Floats) -> tuple[Floats, Floats]:
        return columns, np.ones(len(columns))

    def sensitivity(self, columns: Floats, whitened: Floats, adjoint: Floats) -> Sensitivity:
        return Sensitivity(adjoint, lambda other: 0.0)
