"""The likelihood as a function of the free parameters, and its gradient."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from spatialres.covariance.parameters import ParameterSpace
from spatialres.estimation.gaussian.likelihood import Evaluation, Likelihood
from spatialres.estimation.marginal import MarginalLikelihood
from spatialres.messages.errors import SingularError
from spatialres.numerics.arrays import Floats
from spatialres.numerics.optimize import Differentiable, Function
from spatialres.solvers.block_solver import approximable

_NUDGE = 1e-6  # The step of a parameter over which its effect on the covariance is differenced.
# The gradient's backward pass costs about four likelihoods, so up to this many parameters do as
# well by differences. So do this few pairs of rows, which spares a small survey compiling it.
_FEW_PARAMETERS, _FEW_PAIRS = 3, 200**2 / 2
_MOST_SETBACKS = 3  # A descent that meets failures at this many steps in a row is running off.


def objective(likelihood: Likelihood, space: ParameterSpace) -> Function:
    """Minus the log-likelihood of x, up to a constant, and infinite where there is none."""
    f = Objective(likelihood, space)
    if not f.analytic:
        return f
    exact = space.template.latent is None or likelihood.solver.neighborhood is None
    gradient = _Guard(f) if isinstance(likelihood, MarginalLikelihood) else f.gradient
    return Differentiable(f, gradient, likelihood.difference, exact)


def underlying(f: Function) -> Objective:
    """The object behind what `objective` returned, which may still hold its last evaluation."""
    values = f.value if isinstance(f, Differentiable) else f
    assert isinstance(values, Objective)
    return values


class _Guard:
    """The gradient under a link. It is NaN where a descent is running off to a false maximum.

    Each evaluation there takes many iterations or fails, so a descent would crawl for minutes.
    """

    def __init__(self, f: Objective) -> None:
        self.f, self.gradients = f, dict[bytes, Floats]()
        self.failures = 0
        self.setbacks = 0  # Steps in a row that had to back away from where no mode is found.

    def __call__(self, x: Floats) -> Floats:
        if (key := x.tobytes()) not in self.gradients:
            self.gradients[key] = x * np.nan if self._runs_off(x) else self.f.gradient(x)
        return self.gradients[key]

    def _runs_off(self, x: Floats) -> bool:
        f = self.f
        self.setbacks = self.setbacks + 1 if f.failures > self.failures else 0
        self.failures = f.failures
        with suppress(SingularError):
            if self.setbacks < _MOST_SETBACKS and not f.likelihood.objection(f.evaluation(x).model):
                return False
        self.setbacks = 0
        return True


class Objective:
    """Minus the log-likelihood at the coordinates x of a parameter space.

    It remembers every value, and the last evaluation for the gradient there. Where `analytic` is
    false, differences of the values give the gradient more cheaply.
    """

    def __init__(self, likelihood: Likelihood, space: ParameterSpace) -> None:
        self.likelihood, self.space = likelihood, space
        self.failures = 0  # Points at which there was no likelihood.
        self._values: dict[bytes, float] = {}
        self._gradients: dict[bytes, Floats] = {}
        self._last: tuple[bytes, Evaluation] | None = None
        solver, plain = likelihood.solver, space.template.plain
        blocks = approximable(solver)
        large = blocks is not None and space.size > _FEW_PARAMETERS and blocks.pairs > _FEW_PAIRS
        # Sparse cross-products are kept, so a difference in a term's variance costs nothing.
        few = space.size <= _FEW_PARAMETERS and not space.template.latent
        cheap = few and likelihood.reduced.sums_sparsely
        self.analytic = (large or not (plain or cheap)) and (
            bool(space.template.latent) or not solver.corrected
        )

    def evaluation(self, x: Floats) -> Evaluation:
        if self._last is None or self._last[0] != x.tobytes():
            self._last = None
            self.likelihood.tick()
            self._last = x.tobytes(), self.likelihood.evaluate(self.space.build(x))
        return self._last[1]

    def __call__(self, x: Floats) -> float:
        if (key := x.tobytes()) not in self._values:
            try:
                self._values[key] = self.likelihood.value(self.evaluation(x))
            except SingularError:
                self._values[key] = np.inf
                self.failures += 1
        return self._values[key]

    def gradient(self, x: Floats) -> Floats:
        """One backward pass gives the slope along each number that the parameters set.

        Those numbers are cheap, so how each parameter moves them is found by a difference.
        """
        if (key := x.tobytes()) not in self._gradients:
            slopes = np.zeros(len(x))
            try:
                change = self.likelihood.linearized(self.evaluation(x))
            except SingularError:  # At the edge, a mode may be found from one start only.
                return slopes + np.nan
            for axis in range(len(x)):
                for step in (_NUDGE, -_NUDGE):
                    moved = x.copy()
                    moved[axis] += step
                    if self.space.box[0, axis] <= moved[axis] <= self.space.box[1, axis]:
                        with suppress(SingularError):
                            slopes[axis] = change(self.space.build(moved)) / (2 * step)
                            break
            self._gradients[key] = self.likelihood.scale * slopes
        return self._gradients[key]
