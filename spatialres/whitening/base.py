"""What the likelihood asks of a whitener, and the whitener of independent errors."""

from typing import Protocol

import numpy as np

from spatialres.arrays import Floats


class Whitener(Protocol):
    """Every method takes and returns one row for each site, in the sites' order."""

    def whiten(self, columns: Floats) -> tuple[Floats, float]:
        """W·columns and log|R|, from one pass. Raises `SingularError` where R is unusable."""

    def color(self, noise: Floats) -> Floats:
        """W⁻¹·noise, which gives independent noise the correlation R."""

    def precision(self, columns: Floats) -> tuple[Floats, Floats]:
        """R⁻¹·columns, and the diagonal of R⁻¹."""


class Independent:
    """R is the identity."""

    def whiten(self, columns: Floats) -> tuple[Floats, float]:
        return columns, 0.0

    def color(self, noise: Floats) -> Floats:
        return noise

    def precision(self, columns: Floats) -> tuple[Floats, Floats]:
        return columns, np.ones(len(columns))
