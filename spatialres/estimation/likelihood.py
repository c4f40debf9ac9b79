"""The one likelihood: scale and whiten [Z X y], and eliminate the random effects."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from spatialres.arrays import Floats
from spatialres.covariance.model import CovarianceModel
from spatialres.errors import SingularError
from spatialres.estimation.least_squares import LeastSquares
from spatialres.estimation.rows import ModelRows
from spatialres.estimation.study import Study
from spatialres.qr import r_factor
from spatialres.solvers.choice import belongs_in_blocks, is_wide
from spatialres.solvers.plan import Neighborhood
from spatialres.solvers.random_effects import Elimination
from spatialres.solvers.solver import Solver
from spatialres.solvers.sparsity import Grouping, Sparsity
from spatialres.solvers.whitener import Whitener


class Evaluation(NamedTuple):
    """The pieces at one model. With S the rows' deviations, `inputs` is S⁻¹[ZΛ X y]."""

    model: CovarianceModel
    deviations: Floats | None
    inputs: Floats
    whitener: Whitener
    elimination: Elimination
    logdet: float


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Of some rows, which may be a sample that stands for `scale` times as many."""

    rows: ModelRows
    back: Floats  # Turns the rows' columns into [X y].
    solver: Solver
    in_blocks: tuple[int, ...]  # The random terms that are part of the solver's matrix.
    restricted: bool
    scale: float = 1.0
    tick: Callable[[], object] = field(default=lambda: None)

    @classmethod
    def of(
        cls, study: Study, model: CovarianceModel, restricted: bool, quickest: bool = True
    ) -> Likelihood:
        """On the default solver.

        In a small dense matrix, a term of many levels is `quickest` as more entries. That leaves
        the likelihood as it is, but would whiten the residuals another way.
        """
        rows = study.rows(model)
        expansion = rows.expansion(model)
        solver = rows.solvers.choose(expansion)
        terms = [Grouping(levels, z.shape[1]) for levels, z in rows.random]
        in_blocks = tuple(
            k
            for k, term in enumerate(terms)
            if belongs_in_blocks(term, rows.random[k].z, expansion, solver.groups)
        )
        if in_blocks:
            solver = rows.solvers.choose(rows.expansion(model, in_blocks))
        elif quickest and solver.in_blocks and solver.small:
            wide = tuple(k for k, term in enumerate(terms) if is_wide(term, solver.groups))
            merged = rows.solvers.choose(rows.expansion(model, wide))
            if merged.cost <= 1.2 * solver.cost:
                solver, in_blocks = merged, wide
        return cls(rows, study.design.factor, solver, in_blocks, restricted)

    def with_neighbors(self, model: CovarianceModel, neighbors: Neighborhood | None) -> Likelihood:
        """On the Vecchia plan in this model's metric, or on the exact plan for None."""
        expansion = self.rows.expansion(model, self.in_blocks)
        return replace(self, solver=self.solver.with_neighbors(expansion, neighbors))

    def valid(self, model: CovarianceModel) -> bool:
        """Whether the matrix is positive definite at any parameters."""
        return self.rows.expansion(model).valid

    def samples(self, model: CovarianceModel) -> list[Likelihood]:
        """Ever cheaper likelihoods that estimate this one."""
        least = 20 * self.rows.columns.shape[1]  # A sample must dwarf the coefficients.
        found = [replace(self, solver=solver) for solver in self.solver.samples(least)]
        if not self.sparsity.slots:
            return found
        # Levels cannot be cut up, so whole clusters are drawn.
        found, clusters = (
            [each for each in found if each.solver.weights is None],
            self.sparsity.clusters,
        )
        sizes = np.diff(clusters.row_bounds)
        drawn = np.random.default_rng(0).permutation(len(sizes))
        for wanted in (40_000, 2500) if self.sparsity.bordering < 200 else ():
            count = max(np.searchsorted(np.cumsum(sizes[drawn]), max(wanted, least)), 100)
            if count < len(sizes) / 3:
                kept = np.sort(
                    clusters.rows[np.repeat(np.isin(np.arange(len(sizes)), drawn[:count]), sizes)]
                )
                rows = self.rows.take(kept)
                solver = rows.solvers.choose(rows.expansion(model, self.in_blocks))
                found.append(
                    replace(self, rows=rows, solver=solver, scale=len(self.rows) / len(kept))
                )
        return found

    @cached_property
    def used(self) -> ModelRows:
        """The rows that the solver uses."""
        if self.solver.rows is None and self.scale == 1:
            return self.rows
        rows = self.rows if self.solver.rows is None else self.rows.take(self.solver.rows)
        # A rare level of a factor may be absent from a sample.
        sizes = np.abs(r_factor(rows.columns[self.solver.order]).diagonal())
        present = np.append(sizes[:-1] > 1e-7 * sizes.max(), True)
        return replace(rows, columns=np.ascontiguousarray(rows.columns[:, present]))

    @cached_property
    def eliminated(self) -> list[int]:
        return [k for k in range(len(self.rows.random)) if k not in self.in_blocks]

    @cached_property
    def sparsity(self) -> Sparsity:
        terms = [self.used.random[k] for k in self.eliminated]
        groupings = [Grouping((np.cumsum(np.bincount(g) > 0) - 1)[g], z.shape[1]) for g, z in terms]
        return Sparsity.of(groupings, self.solver.groups, len(self.used))

    @cached_property
    def entries_of_terms(self) -> list[Any]:
        terms = [self.used.random[k] for k in self.eliminated]
        return [self.sparsity.entries(k, z.shape[1]) for k, (_, z) in enumerate(terms)]

    @cached_property
    def cost(self) -> float:
        """Roughly the floating-point operations of one evaluation."""
        if not self.eliminated:
            return self.solver.cost
        width, border = self.sparsity.width, self.sparsity.bordering
        return self.solver.cost + len(self.used) * width * (width + 400.0) + border**3 / 3

    def whitener(self, model: CovarianceModel, deviations: Floats | None) -> Whitener:
        loadings = [self.used.loadings(model, k, deviations) for k in self.in_blocks]
        return self.solver.whitener(self.used.expansion(model, self.in_blocks, loadings))

    def evaluate(self, model: CovarianceModel) -> Evaluation:
        rows, width = self.used, self.sparsity.width
        inputs, logs, deviations, logdet = rows.columns, rows.log_deviations(model), None, 0.0
        if logs is not None:
            if not np.abs(logs).max() < 200:
                raise SingularError("The rows' variances differ too much to be trusted.")
            deviations = np.exp(logs)
            inputs = inputs / deviations[:, None]
            logdet = 2 * float(logs.sum() if self.weights is None else logs @ self.weights)
        if width:
            inputs, fixed = np.zeros((len(rows), width + inputs.shape[1])), inputs
            inputs[:, width:] = fixed
            for term, entries in zip(self.eliminated, self.entries_of_terms, strict=True):
                inputs[entries] = rows.loadings(model, term, deviations)
        whitener = self.whitener(model, deviations)
        whitened, correlated = whitener.whiten(inputs)
        elimination = Elimination.of(self.sparsity, whitened)
        logdet += correlated + elimination.logdet
        return Evaluation(model, deviations, inputs, whitener, elimination, logdet)

    @cached_property
    def weights(self) -> Floats | None:
        return self.solver.weights

    def least_squares(self, at: Evaluation) -> LeastSquares:
        factor = at.elimination.factor @ self.back
        return LeastSquares(factor, at.logdet, len(self.rows), at.model.mean_sigma)

    def solve(self, model: CovarianceModel) -> LeastSquares:
        return self.least_squares(self.evaluate(model))
