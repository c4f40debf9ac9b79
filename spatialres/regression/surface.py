"""The likelihood around a fit, at a cost that allows hundreds of evaluations.

For small data it is the likelihood itself. For large data the narrowest plan stands in, tilted so
that its slope at the fit's maximum is that of the true one: none.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from spatialres.arrays import Floats
from spatialres.correlation.base import Correlation
from spatialres.correlation.spatial import SpatialCorrelation
from spatialres.regression.descent import Function, curvature
from spatialres.regression.likelihood import Solution
from spatialres.regression.search import Problem, space_of
from spatialres.regression.solvers import plan_for
from spatialres.regression.spaces import ParameterSpace
from spatialres.whitening.layout import REACHES

if TYPE_CHECKING:
    from spatialres.regression.fit import Fit


class Surface:
    """`budget` is the most that one evaluation should cost, in floating-point operations."""

    def __init__(self, fit: Fit, problem: Problem, budget: float) -> None:
        assert fit.correlation is not None and fit._template is not None
        self.problem, self.fitted, self.fit = problem, fit.correlation, fit
        self.true_plan = plan_for(self.fitted, problem.layout, fit._estimate.reach)
        self.plan = self.true_plan
        spatial = isinstance(self.fitted, SpatialCorrelation) and self.fitted._valid_for(fit._sites)
        if spatial and self.true_plan.cost > budget:
            # Never a thinned plan: its sampling noise would swamp a weakly determined range.
            narrow = problem.layout.blocks(REACHES[0])
            self.plan = narrow if narrow.cost < self.true_plan.cost / 2 else self.true_plan
        self.exact = self.plan is self.true_plan
        self._reference = fit._solution if self.exact else self._solve(self.fitted)
        self._slope: Floats | None = None
        if not self.exact and fit._template.free:
            self._space = space_of(fit._template, problem.layout)
            self._centre = x = self._space.locate(self.fitted)
            f = fit._problem.objective(self._space, self.plan)
            inside = (x > self._space.box[0] + 1e-6) & (x < self._space.box[1] - 1e-6)
            self._slope = np.where(inside, curvature(f, x, f(x), self._space.box)[0], 0.0)

    def tilt(self, correlation: Correlation) -> float:
        """What to add to the stand-in's log-likelihood. It levels off far from the fit."""
        if self._slope is None:
            return 0.0
        return float(self._slope @ np.tanh(self._space.locate(correlation) - self._centre))

    def objective(self, space: ParameterSpace, sigma: float | None = None) -> Function:
        """Minus the log-likelihood of x, up to a constant that is the same for every space."""
        if sigma is not None:
            sigma *= np.sqrt(self._reference.squares / self.fit._solution.squares)
        f = self.problem.objective(space, self.plan, sigma)
        if self._slope is None:
            return f
        return lambda x: f(x) if f(x) == np.inf else f(x) - self.tilt(space.build(x))

    def node(self, correlation: Correlation) -> tuple[Solution, float]:
        """The solution and log-likelihood at another correlation."""
        there = self._solve(correlation)
        llf = there.llf(self.problem.restricted) + self.tilt(correlation)
        if self.exact:
            return there, llf
        # The stand-in says how things change from the fit, not what they are.
        here, true = self._reference, self.fit._solution
        factor = np.zeros_like(true.factor)
        relative = np.linalg.solve(here.factor[:-1, :-1], true.factor[:-1, :-1])
        factor[:-1, :-1] = np.triu(there.factor[:-1, :-1] @ relative)
        factor[:-1, -1] = factor[:-1, :-1] @ (true.beta + there.beta - here.beta)
        factor[-1, -1] = np.sqrt(true.squares * there.squares / here.squares)
        return Solution(factor, there.logdet, true.rows), llf

    def _solve(self, correlation: Correlation) -> Solution:
        return self.problem.solve(correlation, self.plan)
