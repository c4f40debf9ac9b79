"""The likelihood as a function of the free parameters, and its gradient."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from spatialres.arrays import Floats
from spatialres.covariance.model import CovarianceModel
from spatialres.covariance.parameters import ParameterSpace
from spatialres.errors import SingularError
from spatialres.estimation.least_squares import log_likelihood
from spatialres.estimation.likelihood import Evaluation, Likelihood
from spatialres.optimize import Differentiable, Function

_NUDGE = 1e-6


def objective(likelihood: Likelihood, space: ParameterSpace) -> Function:
    """Minus the log-likelihood of x, up to a constant, and infinite where there is none."""
    found = Objective(likelihood, space)
    return Differentiable(found, found.gradient) if found.analytic else found


class Objective:
    """It remembers every value, and the last evaluation for the gradient there."""

    def __init__(self, likelihood: Likelihood, space: ParameterSpace) -> None:
        self.likelihood, self.space = likelihood, space
        self._values: dict[bytes, float] = {}
        self._gradients: dict[bytes, Floats] = {}
        self._last: tuple[bytes, Evaluation] | None = None
        # The score costs about four likelihoods, however many parameters there are.
        plain = space.template.plain
        self.analytic = not plain or (likelihood.solver.in_blocks and space.size > 3)

    def evaluation(self, x: Floats) -> Evaluation:
        if self._last is None or self._last[0] != x.tobytes():
            self._last = None
            self.likelihood.tick()
            self._last = x.tobytes(), self.likelihood.evaluate(self.space.build(x))
        return self._last[1]

    def _sigma(self, model: CovarianceModel) -> float | None:
        return model.mean_sigma and model.mean_sigma / abs(self.likelihood.back[-1, -1])

    def __call__(self, x: Floats) -> float:
        if (key := x.tobytes()) not in self._values:
            likelihood = self.likelihood
            try:
                at = self.evaluation(x)
                self._values[key] = -likelihood.scale * log_likelihood(
                    at.elimination.factor.diagonal(),
                    at.logdet,
                    len(likelihood.rows),
                    likelihood.restricted,
                    self._sigma(at.model),
                )
            except SingularError:
                self._values[key] = np.inf
        return self._values[key]

    def gradient(self, x: Floats) -> Floats:
        """One backward pass gives the slope along each number that the parameters set.

        Those numbers are cheap, so how each parameter moves them is found by a difference.
        """
        if (key := x.tobytes()) not in self._gradients:
            change, found = self._linearized(self.evaluation(x)), np.zeros(len(x))
            for axis in range(len(x)):
                for step in (_NUDGE, -_NUDGE):
                    moved = x.copy()
                    moved[axis] += step
                    if self.space.box[0, axis] <= moved[axis] <= self.space.box[1, axis]:
                        with suppress(SingularError):
                            found[axis] = change(self.space.build(moved)) / (2 * step)
                            break
            self._gradients[key] = self.likelihood.scale * found
        return self._gradients[key]

    def _linearized(self, at: Evaluation) -> Callable[[CovarianceModel], float]:
        """The change in −2·log-likelihood on going to a model nearby."""
        likelihood, model, elimination = self.likelihood, at.model, at.elimination
        rows, sigma, factor = likelihood.used, self._sigma(model), elimination.factor
        count = len(likelihood.rows) - (len(factor) - 1) * likelihood.restricted
        variance = factor[-1, -1] ** 2 / count if sigma is None else sigma**2
        adjoint = elimination.times_inverse(elimination.columns, likelihood.restricted, variance)
        transposed, by_whitener = at.whitener.sensitivity(at.inputs, elimination.columns, adjoint)
        by_roots = {}
        for term, entries in zip(likelihood.eliminated, likelihood.entries_of_terms, strict=True):
            own = transposed[entries]
            own = own if at.deviations is None else own / at.deviations[:, None]
            by_roots[term] = 2 * rows.random[term].z.T @ own
        if model.variance is not None:
            weights = 1.0 if likelihood.weights is None else likelihood.weights
            by_logs = 2 * (weights - np.einsum("ij,ij->i", transposed, at.inputs))
            by_variance = (by_logs @ rows.variance - by_logs.sum() * model.variance.centre)[:-1]

        def change(other: CovarianceModel) -> float:
            total, deviations = 0.0, at.deviations
            for term, slopes in by_roots.items():
                if other.random[term] is not model.random[term]:
                    total += np.vdot(slopes, other.random[term].root - model.random[term].root)
            if model.variance and other.variance and other.variance is not model.variance:
                total += by_variance @ (other.variance.coefficients - model.variance.coefficients)  # type: ignore[operator]
                if likelihood.in_blocks:
                    deviations = np.exp(rows.log_deviations(other))  # type: ignore[arg-type]
            moved = any(other.random[k] is not model.random[k] for k in likelihood.in_blocks)
            if (
                moved
                or other.correlation is not model.correlation
                or deviations is not at.deviations
            ):
                total += by_whitener(likelihood.whitener(other, deviations))
            if sigma and (other_sigma := self._sigma(other)):
                total += 2 * (count - factor[-1, -1] ** 2 / variance) * np.log(other_sigma / sigma)
            return float(total)

        return change
