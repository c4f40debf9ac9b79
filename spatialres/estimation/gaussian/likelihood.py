"""The Gaussian likelihood, restricted or not, with β and σ profiled out; and its gradient."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from spatialres.covariance.model import CovarianceModel
from spatialres.estimation.gaussian.least_squares import LeastSquares, log_likelihood
from spatialres.estimation.gaussian.placement import terms_in_blocks
from spatialres.estimation.gaussian.system import Evaluation, System
from spatialres.estimation.study.study import Study
from spatialres.numerics.arrays import Floats
from spatialres.solvers.conditioning import Neighborhood
from spatialres.solvers.kernel import Kernel


@dataclass(frozen=True, eq=False)
class Likelihood(System):
    """A system's likelihood as a function of the covariance model (Harville 1977)."""

    restricted: bool
    tick: Callable[[], object] = field(default=lambda: None)  # Called at each evaluation.
    difference: ClassVar[float] = 1e-3  # Over which to take the gradient's change.

    @classmethod
    def of(
        cls, study: Study, model: CovarianceModel, restricted: bool, *, quickest: bool = True
    ) -> Likelihood:
        """On the default solver. `quickest` is as in `terms_in_blocks`."""
        rows = study.rows(model)
        in_blocks = terms_in_blocks(rows, model, quickest=quickest)
        solver = rows.solvers.choose(rows.expansion(model, in_blocks))
        return cls(rows, study.design.factor, solver, in_blocks, restricted)

    def with_neighbors(self, model: CovarianceModel, neighbors: Neighborhood | None) -> Likelihood:
        """With conditioning sets of this size, found in the model's metric; or exact, for None."""
        expansion = self.rows.expansion(model, self.in_blocks)
        return replace(self, solver=self.solver.with_neighbors(expansion, neighbors))

    @property
    def for_screening(self) -> Likelihood:
        """The same, for a fit that need only tell a promising model from a poor one."""
        return self

    def around(self, model: CovarianceModel) -> Likelihood:
        """The same, fit for taking the coefficients' derivatives by small steps from a model."""
        return self

    def valid(self, model: CovarianceModel) -> bool:
        """Whether the matrix is positive definite at any parameters."""
        return self.rows.expansion(model).valid

    def with_columns(self, columns: Floats, noise: Floats) -> Likelihood:
        """The Gaussian likelihood of other columns, whose rows have noise of their own."""
        rows = replace(self.rows, columns=columns, noise=noise, sparse_x=None)
        gaussian = Likelihood(rows, self.back, self.solver, self.in_blocks, restricted=False)
        self.share_layout(gaussian)
        return gaussian

    def working(self, model: CovarianceModel) -> Likelihood:
        """The Gaussian likelihood that stands for this one at a model: here, itself."""
        return replace(self, solver=self.solver.plain) if self.solver.corrected else self

    def dual(self, model: CovarianceModel) -> tuple[Kernel, Floats]:
        """The correlation's matrix, and the vector whose square is the likelihood's slope in it."""
        at = self.evaluate(model)
        factor, rows = at.elimination.factor, len(self.rows)
        residual = np.append(-LeastSquares(factor, 0, rows).beta, 1)
        solved = self.solved(model) @ residual * np.sqrt(rows) / factor[-1, -1]
        solved *= 1 if at.deviations is None else at.deviations
        return Kernel.of(self.rows.expansion(model), rows), solved

    def least_squares(self, at: Evaluation) -> LeastSquares:
        scale, rows = self.solver.omitted_scale(at.whitener), self.count
        factor = at.elimination.factor @ self.back / np.sqrt(scale)
        logdet, sigma = at.logdet + rows * np.log(scale), at.model.mean_sigma
        return LeastSquares(factor, logdet, rows, sigma, smooth_rows=self.smooth_rows(at))

    def smooth_rows(self, at: Evaluation) -> Floats | None:
        """Those of `LeastSquares`. Smooths are the last effects of the border."""
        if not (size := sum(len(term.names) for term in at.model.smooths)):
            return None
        last = at.elimination.sparsity.bordering
        rows = at.elimination.border[last - size : last, last - size :]
        penalty = np.concatenate([term.penalty_root for term in at.model.smooths])
        return np.hstack([rows[:, :size] * penalty, rows[:, size:] @ self.back])

    def solve(self, model: CovarianceModel) -> LeastSquares:
        return self.least_squares(self.evaluate(model))

    def objection(self, model: CovarianceModel) -> str | None:
        """Why a maximum here would be no fit."""
        return None

    def _sigma(self, model: CovarianceModel) -> float | None:
        return model.mean_sigma and model.mean_sigma / abs(self.back[-1, -1])

    def value(self, at: Evaluation) -> float:
        """Minus the log-likelihood, up to a constant."""
        diagonal, sigma = at.elimination.factor.diagonal(), self._sigma(at.model)
        return -self.scale * log_likelihood(diagonal, at.logdet, self.count, self.restricted, sigma)

    def linearized(self, at: Evaluation) -> Callable[[CovarianceModel], float]:
        """The change in −2·log-likelihood on going to a model nearby."""
        elimination, sigma, factor = at.elimination, self._sigma(at.model), at.elimination.factor
        count = self.count - (len(factor) - 1) * self.restricted
        variance = factor[-1, -1] ** 2 / count if sigma is None else sigma**2
        residual = np.append(-LeastSquares(factor, 0, count).beta, 1)[:, None] / np.sqrt(variance)
        inverse = elimination.inverse([residual] * 2, with_x=self.restricted)
        by_covariance = self.pulled_back(at, inverse)[1]
        by_sigma = 2 * (count - factor[-1, -1] ** 2 / variance)

        def change(other: CovarianceModel) -> float:
            moved = by_sigma * np.log((self._sigma(other) or sigma) / sigma) if sigma else 0
            return by_covariance(other) + moved

        return change

    def pulled_back(
        self, at: Evaluation, inverse: Floats
    ) -> tuple[Floats, Callable[[CovarianceModel], float]]:
        """R⁻¹·inputs·inverse, and how the function of `inverse` changes with the model.

        That function is log|V| and the quadratic forms that went into `Elimination.inverse`. This
        is reverse-mode differentiation: one pass gives its slope along every number that the model
        sets, and the returned function multiplies those by the changes in a model nearby.
        """
        model, rows = at.model, self.reduced.used
        transposed, by_whitener = at.columns.sensitivity(
            at.inputs, at.whitener, at.elimination, inverse
        )
        own = zip(at.elimination.level_slopes(inverse), at.elimination.roots.roots, strict=True)
        by_levels = dict(zip(self._correlated, own, strict=True))
        by_roots = {}
        for term, entries in zip(self.eliminated, at.columns.entries, strict=True):
            scales = 1.0 if at.deviations is None else at.deviations[:, None]
            by_roots[term] = 2 * rows.random[term].z.T @ (transposed[entries] / scales)
        if model.variance is not None:
            weights = 1.0 if self.weights is None else self.weights
            by_logs = 2 * (weights - np.einsum("ij,ij->i", transposed, at.inputs))
            by_variance = (by_logs @ rows.variance - by_logs.sum() * model.variance.centre)[:-1]

        def change(other: CovarianceModel) -> float:
            total, deviations = 0.0, at.deviations
            for term, slopes in by_roots.items():
                if other.effects[term] is not model.effects[term]:
                    total += np.vdot(slopes, other.effects[term].root - model.effects[term].root)
            for term, (by_matrix, root) in by_levels.items():
                if other.effects[term].among is not model.effects[term].among:
                    moved_levels = rows.random[term].matrix(other.effects[term])
                    total += np.vdot(by_matrix, moved_levels - root.matrix)
            if model.variance and other.variance and other.variance is not model.variance:
                total += by_variance @ (other.variance.coefficients - model.variance.coefficients)  # type: ignore[operator]
                if self.in_blocks or self.solver.conditioned:  # The whitener depends on them.
                    deviations = np.exp(rows.log_deviations(other))  # type: ignore[arg-type]
            moved = any(other.effects[k] is not model.effects[k] for k in self.in_blocks)
            if (
                moved
                or other.correlation is not model.correlation
                or other.own_variance != model.own_variance
                or deviations is not at.deviations
            ):
                total += by_whitener(self.whitener(other, deviations))
            return float(total)

        return transposed, change
