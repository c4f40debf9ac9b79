"""Maximising the likelihood: globally on a cheap plan, then by few steps on the costly one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spatialres.arrays import Floats
from spatialres.correlation.base import Correlation
from spatialres.correlation.spatial import SpatialCorrelation
from spatialres.correlation.temporal import AR1, ARMA, CAR1, CompoundSymmetry
from spatialres.errors import SingularError
from spatialres.qr import r_factor
from spatialres.regression.descent import Function, Minimum, descend
from spatialres.regression.likelihood import Regression, Solution, log_likelihood
from spatialres.regression.series_spaces import AR1Space, ARMASpace, CAR1Space, SymmetrySpace
from spatialres.regression.spaces import ParameterSpace, Pinned
from spatialres.regression.spatial_space import SpatialSpace
from spatialres.whitening.layout import Layout, Plan

_SPACES: dict[type, Any] = {
    SpatialCorrelation: SpatialSpace,
    AR1: AR1Space,
    ARMA: ARMASpace,
    CAR1: CAR1Space,
    CompoundSymmetry: SymmetrySpace,
}
_ROUGH = 2e-3  # The tolerance in log-likelihood of every stage but the last.


def space_of(correlation: Correlation, layout: Layout) -> ParameterSpace:
    """The space of a correlation's free parameters."""
    if not correlation.free:
        return Pinned(correlation, layout)
    kind = next(space for base, space in _SPACES.items() if isinstance(correlation, base))
    return kind(correlation, layout)


@dataclass(frozen=True, eq=False)
class Problem:
    """A regression at its sites, whose likelihood can be taken on any plan."""

    regression: Regression
    layout: Layout
    restricted: bool
    tick: Callable[[], object] = field(default=lambda: None)

    def solve(self, correlation: Correlation, plan: Plan) -> Solution:
        return self.regression.solve(correlation._whitener(self.layout, plan))

    def objective(self, space: ParameterSpace, plan: Plan, sigma: float | None = None) -> Function:
        """Minus the log-likelihood of x, up to a constant, and infinite where there is none."""
        columns = self._columns(plan)
        rows = len(self.layout.sites)
        scaled = None if sigma is None else sigma / abs(self.regression.back[-1, -1])
        seen: dict[bytes, float] = {}

        def evaluate(x: Floats) -> float:
            if (key := x.tobytes()) not in seen:
                self.tick()
                try:
                    whitened, logdet = space.build(x)._whitener(self.layout, plan).whiten(columns)
                    diagonal = r_factor(whitened).diagonal()
                    seen[key] = -log_likelihood(diagonal, logdet, rows, self.restricted, scaled)
                except SingularError:
                    seen[key] = np.inf
            return seen[key]

        return evaluate

    def _columns(self, plan: Plan) -> Floats:
        """[X y] at the rows that a plan uses."""
        if plan.rows is None:
            return self.regression.columns
        # A rare level of a factor may be absent from a thinned plan.
        columns = self.regression.columns[plan.rows]
        sizes = np.abs(r_factor(columns[plan.own_rows]).diagonal())
        present = np.append(sizes[:-1] > 1e-7 * sizes.max(), True)
        return np.ascontiguousarray(columns[:, present])

    def maximize(self, space: ParameterSpace, plans: list[Plan], tolerance: float) -> list[Minimum]:
        """The proper maxima on the last plan, best first. The earlier plans lead the way there."""
        guide = self.objective(space, plans[0])
        found = space.explore(guide, tolerance if len(plans) == 1 else _ROUGH)
        if len(plans) == 1:
            return self.refine(space, guide, guide, found, tolerance, moved=False)
        for plan in plans[1:-1]:
            guide = self.objective(space, plan)
            found = [self._follow(space, guide, end, _ROUGH) for end in contenders(found)]
        return self.refine(space, self.objective(space, plans[-1]), guide, found, tolerance)

    def refine(
        self,
        space: ParameterSpace,
        f: Function,
        guide: Function | None,
        found: list[Minimum],
        tolerance: float,
        moved: bool = True,
    ) -> list[Minimum]:
        """Carry minima over to f, and look for rivals if there is a `guide` to say where."""
        if moved:
            proper = [end for end in found if guide is None or not space.degenerate(guide, end.x)]
            found = [self._follow(space, f, end, tolerance) for end in contenders(proper or found)]
        found = sorted((end for end in found if end.value < np.inf), key=lambda end: end.value)
        proper = [end for end in found if not space.degenerate(f, end.x)]
        if found and guide is not None:
            rivals = space.rivals(f, guide, (proper or found)[0], tolerance)
            proper += [
                end for end in rivals if end.value < np.inf and not space.degenerate(f, end.x)
            ]
        if not proper:
            raise space.no_fit()
        return sorted(proper, key=lambda end: end.value)

    def _follow(
        self, space: ParameterSpace, f: Function, end: Minimum, tolerance: float
    ) -> Minimum:
        return descend(f, end.x, space.box, tolerance, end.hessian)


def contenders(found: list[Minimum], margin: float = 4.0, most: int = 4) -> list[Minimum]:
    """The distinct minima that a better likelihood might put first."""
    chosen: list[Minimum] = []
    for end in sorted(found, key=lambda end: end.value):
        if chosen and not end.value < chosen[0].value + margin:
            break
        shifts = [(end.x - other.x, other.hessian) for other in chosen]
        if all(shift @ hessian @ shift > 0.05 for shift, hessian in shifts):
            chosen.append(end)
    return chosen[:most]
