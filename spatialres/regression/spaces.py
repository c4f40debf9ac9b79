"""What the search asks of a correlation's free parameters."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from spatialres.arrays import Floats
from spatialres.correlation.base import Correlation
from spatialres.errors import SpatialResError
from spatialres.regression.descent import Function, Minimum, descend
from spatialres.whitening.layout import Layout


class ParameterSpace:
    """Coordinates for the free parameters, in which a step of 1 is a large one."""

    box: Floats  # Lower and upper bounds.

    def __init__(self, template: Correlation, layout: Layout) -> None:
        self.template, self.layout = template, layout

    def build(self, x: Floats) -> Correlation:
        """The correlation at x."""
        raise NotImplementedError

    def locate(self, correlation: Correlation) -> Floats:
        """The x of a correlation's values for the free parameters."""
        raise NotImplementedError

    def starts(self, f: Function) -> list[Floats]:
        """Points from which descents should reach every minimum that matters."""
        raise NotImplementedError

    def explore(self, f: Function, tolerance: float) -> list[Minimum]:
        """The local minima of f."""
        return self.descend_from(f, self.starts(f), tolerance)

    def descend_from(
        self, f: Function, starts: Iterable[Floats], tolerance: float
    ) -> list[Minimum]:
        found: list[Minimum] = []
        for start in starts:
            found.append(descend(f, start, self.box, tolerance, known=found))
        return found

    def rivals(
        self, f: Function, guide: Function, best: Minimum, tolerance: float
    ) -> list[Minimum]:
        """Minima of f that `guide`, a cheaper likelihood or f itself, may have missed."""
        return []

    def degenerate(self, f: Function, x: Floats) -> bool:
        """Whether x is where a descent ran into a singular matrix, which is no fit."""
        return False

    def no_fit(self) -> SpatialResError:
        """The error for a likelihood without a proper maximum."""
        return SpatialResError(
            f"The {self.template.name} likelihood has no maximum: it rises until the correlation "
            "matrix turns singular. Use another structure."
        )

    def unbounded(self, x: Floats) -> bool:
        """Whether x is at the far end of the search, where correlation outlasts the data."""
        return bool(x[0] > self.box[1, 0] - 1)

    def prior_grid(self) -> Floats | None:
        """Points of equal prior weight that cover the space, if few enough can."""
        return None

    def prior_box(self) -> Floats:
        """The bounds outside which the prior is 0."""
        return self.box

    def log_prior(self, x: Floats) -> float:
        """The prior's log density within its box, up to a constant."""
        return 0.0

    def notes(self, correlation: Correlation) -> list[str]:
        """What a reader should know about these estimates."""
        return []


class Pinned(ParameterSpace):
    """The space of a correlation with nothing left to estimate."""

    box = np.zeros((2, 0))

    def build(self, x: Floats) -> Correlation:
        return self.template

    def locate(self, correlation: Correlation) -> Floats:
        return np.zeros(0)


def midpoints(count: int) -> Floats:
    """The middles of `count` equal parts of (0, 1)."""
    return (np.arange(count) + 0.5) / count


def dips(values: Floats, most: int, margin: float) -> list[tuple[int, ...]]:
    """The lowest local minima of a grid of values, no more than `margin` above the lowest."""
    from scipy.ndimage import minimum_filter

    lowest = (values == minimum_filter(values, 3, mode="nearest")) & np.isfinite(values)
    found: list[tuple[int, ...]] = []
    for index in sorted(map(tuple, np.argwhere(lowest)), key=lambda index: values[index]):
        on_plateau = found and values[index] - values[found[-1]] < 1e-9
        if not on_plateau and values[index] <= values.min() + margin:
            found.append(index)
    return found[:most]


def best_apart(f: Function, points: Floats, most: int, apart: float) -> list[Floats]:
    """The lowest points that lie some way from each other."""
    chosen: list[Floats] = []
    for k in np.argsort([f(x) for x in points], kind="stable"):
        if len(chosen) < most and all(np.abs(points[k] - x).max() > apart for x in chosen):
            chosen.append(points[k])
    return chosen
