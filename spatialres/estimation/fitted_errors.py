"""What a fitted covariance V does: whiten, colour, invert and predict.

V is over the mean row's residual variance.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from spatialres.arrays import Floats
from spatialres.covariance.model import CovarianceModel
from spatialres.estimation.likelihood import Evaluation, Likelihood
from spatialres.estimation.rows import ModelRows
from spatialres.parallel import serial_blas
from spatialres.solvers.dense import check_dense
from spatialres.solvers.kernel import Kernel
from spatialres.solvers.random_effects import inverse_root
from spatialres.solvers.terms import Support


@dataclass(frozen=True, eq=False)
class FittedErrors:
    likelihood: Likelihood
    model: CovarianceModel

    @cached_property
    def _at(self) -> Evaluation:
        with serial_blas():
            at = self.likelihood.evaluate(self.model)
        # Afresh, so as not to keep a dense factor.
        return at._replace(whitener=self.likelihood.whitener(self.model, at.deviations))

    def _deviations(self, rows: ModelRows) -> Floats:
        logs = rows.log_deviations(self.model)
        return np.ones(len(rows)) if logs is None else np.exp(logs)

    def _root(self, columns: Floats) -> Floats:
        """Takes the random effects' correlation out of columns that are otherwise white."""
        sparsity = self.likelihood.sparsity
        if not sparsity.width:
            return columns
        with serial_blas():
            return inverse_root(
                sparsity, self._at.elimination.columns[:, : sparsity.width], columns
            )

    @cached_property
    def whitened(self) -> Floats:
        """The orthonormal basis of [X y], whitened."""
        return self._root(self._at.elimination.columns[:, self.likelihood.sparsity.width :])

    def in_row_order(self) -> FittedErrors:
        """The same, but exact, and with each row whitened given the rows above it."""
        likelihood = self.likelihood
        solver = likelihood.solver.in_row_order(
            likelihood.rows.expansion(self.model, likelihood.in_blocks)
        )
        return FittedErrors(replace(likelihood, solver=solver), self.model)

    def color(self, noise: Floats) -> Floats:
        """The inverse of whitening, which gives independent noise the covariance V."""
        if self.likelihood.sparsity.width:
            effects = self.likelihood.sparsity.rows(self._at.elimination.columns)
            noise = self._root(noise + effects @ (effects.T @ noise))
        return self._at.whitener.color(noise) * self._deviations(self.likelihood.rows)[:, None]

    def precision(self) -> tuple[Floats, Floats]:
        """V⁻¹ times the orthonormal basis of [X y], and the diagonal of V⁻¹."""
        with serial_blas():
            return self.likelihood.precision(self.model)

    def variances(self) -> Floats:
        """V's diagonal."""
        rows = self.likelihood.rows
        loadings = [rows.loadings(self.model, k, None) for k in range(len(rows.random))]
        own = self.model.own_variance * self._deviations(rows) ** 2
        return own + sum(np.sum(each**2, axis=1) for each in loadings)

    def matrix(self) -> Floats:
        rows = self.likelihood.rows
        check_dense(len(rows))
        expansion = rows.expansion(self.model)
        if expansion.components:
            matrix = Kernel.of(expansion, len(rows)).matrix()
        else:
            matrix = np.diag(np.broadcast_to(expansion.noise, len(rows)))
        deviations = self._deviations(rows)
        matrix *= deviations
        matrix *= deviations[:, None]
        for k, (levels, _) in enumerate(rows.random):
            loadings = rows.loadings(self.model, k, None)
            for top in range(0, len(rows), 512):
                strip = slice(top, top + 512)
                matrix[strip] += (loadings[strip] @ loadings.T) * (levels[strip, None] == levels)
        return matrix

    def predict(
        self, new: ModelRows, correlated: bool, variances: bool = True
    ) -> tuple[Floats, Floats]:
        """Simple kriging of the columns of [X y] to new rows, and the variance that is left.

        Unless `correlated`, it is of the random effects of the fitted levels alone.
        """
        likelihood, model, at = self.likelihood, self.model, self._at
        sparsity, fitted = likelihood.sparsity, likelihood.rows
        deviations = self._deviations(new) if correlated else np.ones(len(new))
        means, left = (
            np.zeros((len(new), fitted.columns.shape[1])),
            np.full(len(new), model.own_variance * correlated),
        )
        known = [
            levels < term.levels for (levels, _), term in zip(new.random, model.random, strict=True)
        ]
        loadings = [
            new.loadings(model, k, deviations) * (own | correlated)[:, None]
            for k, own in enumerate(known)
        ]
        for k, each in enumerate(loadings):
            left += np.sum(each**2, axis=1) * (~known[k] | (k in likelihood.in_blocks))
        terms = [(new.random[k].levels, known[k], loadings[k]) for k in likelihood.eliminated]
        combinations: Any = sparsity.combinations(terms, len(new))
        with serial_blas():
            if model.correlation and (correlated or likelihood.in_blocks):
                own = [fitted.loadings(model, k, at.deviations) for k in likelihood.in_blocks]
                stacked = [
                    np.vstack(pair)
                    for pair in zip(own, (loadings[k] for k in likelihood.in_blocks), strict=True)
                ]
                both = fitted.joined(new if correlated else self._unplaced(new))
                found = likelihood.solver.interpolate(
                    both.expansion(model, likelihood.in_blocks, stacked), at.inputs
                )
                summed = _summing(found.targets, len(new))
                means, left = (
                    summed @ found.means[:, sparsity.width :],
                    left - summed @ found.explained,
                )
                if sparsity.width:
                    combinations = combinations - summed @ sparsity.rows(found.means, found.groups)
            if sparsity.width:
                means = means + combinations @ at.elimination.effects
                left = left + (at.elimination.variances(combinations) if variances else 0)
        return means @ likelihood.back * deviations[:, None], left * deviations**2

    def _unplaced(self, new: ModelRows) -> ModelRows:
        """Rows in groups of their own, but near a fitted row of their level, for its neighbours."""
        fitted, term = self.likelihood.rows, self.likelihood.in_blocks[0]
        first = np.unique(fitted.random[term].levels, return_index=True)[1]
        near = fitted.take(first[np.minimum(new.random[term].levels, len(first) - 1)])
        supports = [
            Support(np.full(len(new), whole.groups.max() + 1), own.places)
            for whole, own in zip(fitted.supports, near.supports, strict=True)
        ]
        return replace(new, supports=tuple(supports), variance=near.variance)


def _summing(targets: Any, count: int) -> Any:
    from scipy.sparse import csr_array

    entries = np.arange(len(targets))
    return csr_array((np.ones(len(targets)), (targets, entries)), shape=(count, len(targets)))
