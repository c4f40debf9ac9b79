"""The linear algebra of a model: scale and whiten [Z X y], and eliminate the random effects."""

from __future__ import annotations

import operator
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spatialres.covariance.model import CovarianceModel
from spatialres.estimation.gaussian.columns import (
    Columns,
    SlottedColumns,
    SolvedColumns,
    SparseColumns,
    scaled_products,
)
from spatialres.estimation.gaussian.placement import DENSE_PASSES
from spatialres.estimation.gaussian.sufficient import sufficient_rows
from spatialres.estimation.study.rows import ModelRows
from spatialres.messages.errors import SingularError
from spatialres.numerics.arrays import Floats
from spatialres.numerics.qr import r_factor
from spatialres.solvers.block_solver import BlockSolver
from spatialres.solvers.blocks import BlockWhitener
from spatialres.solvers.level_roots import Roots
from spatialres.solvers.markov_solver import MarkovSolver
from spatialres.solvers.random_effects import Elimination
from spatialres.solvers.solver import Solver
from spatialres.solvers.sparse_columns import MANY_COLUMNS
from spatialres.solvers.sparsity import Entries, Grouping, Sparsity
from spatialres.solvers.whitener import Whitener

_BLAS_GAIN = 4  # Dense products run about this many times as fast as sparse ones.
_KEPT_PRODUCTS, _KEPT_ENTRIES = 8, 10**7  # Enough for a curvature, unless they are very large.
_LARGEST_LOG = 200  # Of a ratio of standard deviations, whose square must fit in a float.
_ABSENT = 1e-7  # A column of a sample with less of its own, as a share, is not determined.


class Evaluation(NamedTuple):
    """The system at one model.

    With S the rows' `deviations` and Λ the root of each term's G, `inputs` is S⁻¹[ZΛ X y], laid
    out as `columns` says. `logdet` is log|V|.
    """

    model: CovarianceModel
    deviations: Floats | None
    columns: Columns
    inputs: Floats
    whitener: Whitener
    elimination: Elimination
    logdet: float


@dataclass(frozen=True, eq=False)
class System:
    """Some rows and the way to solve with their covariance V, which holds at any parameters."""

    rows: ModelRows
    back: Floats  # Turns the rows' columns, which are orthonormal, into [X y].
    solver: Solver
    in_blocks: tuple[int, ...]  # The random terms that are part of the solver's matrix.
    scale: float = field(default=1.0, kw_only=True)  # For how many rows each of a sample stands.

    @cached_property
    def weights(self) -> Floats | None:
        """The same for each row that the solver uses, if it takes a sample of its own."""
        return self.solver.weights

    @property
    def count(self) -> int:
        """The rows whose likelihood it is."""
        return len(self.rows) - self.solver.conditioned

    @cached_property
    def _sampled(self) -> ModelRows:
        """The rows that the solver uses."""
        return self.rows if self.solver.rows is None else self.rows.take(self.solver.rows)

    @cached_property
    def used(self) -> ModelRows:
        """The same, with the columns of X that they determine."""
        rows = self._sampled
        if self.solver.rows is None and self.scale == 1:
            return rows
        # A rare level of a factor may be absent from a sample.
        columns = self.solver.differenced(rows.columns)[self.solver.order]
        sizes = np.abs(r_factor(columns).diagonal())
        present = np.append(sizes[:-1] > _ABSENT * sizes.max(), True)
        return rows.with_only(np.flatnonzero(present))

    @cached_property
    def reduced(self) -> System:
        """A system of fewer rows with the same cross-products at any model; or else itself."""
        rows = self.rows
        uneven = rows.variance is not None or rows.observations.noisy
        if uneven or rows.supports or self.in_blocks or not rows.random:
            return self
        few = sufficient_rows(self.used)
        return self if few is None else System(few, self.back, Solver(len(few)), ())

    @cached_property
    def eliminated(self) -> list[int]:
        return [k for k in range(len(self.rows.random)) if k not in self.in_blocks]

    @cached_property
    def _groupings(self) -> list[Grouping]:
        """The eliminated terms, with the levels that the used rows have numbered from 0."""
        return [
            Grouping(
                (np.cumsum(np.bincount(term.levels) > 0) - 1)[term.levels],
                term.z.shape[1],
                correlated=bool(term.supports),
            )
            for term in (self._sampled.random[k] for k in self.eliminated)
        ]

    @cached_property
    def sparsity(self) -> Sparsity:
        return Sparsity.of(self._groupings, self.solver.groups, len(self._sampled))

    @cached_property
    def entries_of_terms(self) -> list[Entries]:
        sizes = [self._sampled.random[k].z.shape[1] for k in self.eliminated]
        return [self.sparsity.entries(position, size) for position, size in enumerate(sizes)]

    @property
    def slotted(self) -> SlottedColumns | SolvedColumns:
        """[Z X y] as one array, which a whitener can take."""
        layout = self.sparsity, self.entries_of_terms, self.sparsity.width, self.used.columns
        if isinstance(self.solver, MarkovSolver):
            return SolvedColumns(*layout, self.solver.weight)
        return SlottedColumns(*layout)

    @cached_property
    def sums_sparsely(self) -> bool:
        """Whether the cross-products of [Z X y] are had sooner from its entries that are not 0."""
        rows, sparsity = self._sampled, self.sparsity
        total = sparsity.width + rows.columns.shape[1]
        fixed = rows.sparse_x.columns.values if rows.sparse_x else rows.columns
        entries = sum(term.size for term in self._groupings) + fixed.shape[1]
        solver = self.solver
        possible = isinstance(solver, BlockSolver) and solver.takes_sparse(total)
        return possible and not sparsity.slots and total > max(MANY_COLUMNS, _BLAS_GAIN * entries)

    @cached_property
    def columns(self) -> Columns:
        """[Z X y] in the form that gives its cross-products soonest."""
        if self.sums_sparsely:
            return SparseColumns.of(self.used, self._groupings, self.sparsity)
        return self.slotted

    @cached_property
    def _correlated(self) -> dict[int, slice]:
        """The eliminated terms whose levels are correlated, and where their effects are."""
        return {
            k: self.sparsity.span(position, term.z.shape[1])
            for position, k in enumerate(self.eliminated)
            if (term := self._sampled.random[k]).supports
        }

    def roots(self, model: CovarianceModel) -> Roots:
        roots = [self._sampled.random[k].root(model.random[k]) for k in self._correlated]
        return Roots(tuple(self._correlated.values()), tuple(roots))

    @cached_property
    def cost(self) -> float:
        """Roughly the floating-point operations of one evaluation."""
        if self.reduced is not self:
            return self.reduced.cost
        solver, rows, fixed = self.solver, len(self._sampled), self.rows.columns.shape[1]
        width, border = self.sparsity.width, float(self.sparsity.bordering)
        cost = solver.cost + border**3 * (DENSE_PASSES if self._correlated else 1 / 3)
        if self.sums_sparsely and isinstance(solver, BlockSolver):
            touched = min(width + fixed, solver.neighbors)
            return cost + solver.cost + rows * touched**2 + DENSE_PASSES * fixed**3
        if width + fixed > MANY_COLUMNS:
            cost += (width + fixed) * solver.column_cost + rows * fixed * (fixed + 200.0)
        return cost + rows * width * (width + 400.0)

    def whitener(
        self, model: CovarianceModel, deviations: Floats | None, *, any_scale: bool = False
    ) -> Whitener:
        loadings = [self.used.loadings(model, k, deviations) for k in self.in_blocks]
        expansion = self.used.expansion(model, self.in_blocks, loadings)
        return self.solver.whitener(expansion._replace(any_scale=any_scale))

    def _inputs(
        self, model: CovarianceModel, columns: Columns, *, scaled: bool = True
    ) -> tuple[Floats, Floats | None, float]:
        """S⁻¹[ZΛ X y], the deviations in S, and log|S²|. Unless `scaled`, ZΛ is orthonormal."""
        rows, width = self.used, columns.width
        inputs, logs, deviations, logdet = columns.fixed, rows.log_deviations(model), None, 0.0
        if logs is not None:
            if not np.abs(logs).max() < _LARGEST_LOG:
                raise SingularError("The rows' variances differ too much to be trusted.")
            deviations = np.exp(logs)
            inputs = inputs / deviations[:, None]
            logdet = 2 * float(logs.sum() if self.weights is None else logs @ self.weights)
        if width:
            inputs, fixed = np.zeros((len(rows), width + inputs.shape[1])), inputs
            inputs[:, width:] = fixed
            for term, entries in zip(self.eliminated, columns.entries, strict=True):
                own = model.effects[term]
                loadings = rows.random[term].z @ (own.root if scaled else own.basis)
                inputs[entries] = loadings if deviations is None else loadings / deviations[:, None]
        return inputs, deviations, logdet

    def inputs(self, model: CovarianceModel) -> Floats:
        """What `evaluate_on` would whiten of the `slotted` columns."""
        return self._inputs(model, self.slotted)[0]

    def evaluate(self, model: CovarianceModel, *, factor_all: bool = True) -> Evaluation:
        """Where σ is free and scales all of V, V's own scale does not move the likelihood."""
        any_scale = model.plain and model.sigma is None
        system = self.reduced
        return system.evaluate_on(system.columns, model, factor_all=factor_all, any_scale=any_scale)

    def evaluate_on(
        self,
        columns: Columns,
        model: CovarianceModel,
        *,
        factor_all: bool = True,
        any_scale: bool = False,
        whitener: Whitener | None = None,
    ) -> Evaluation:
        """Without `factor_all`, the last columns may be collinear, and get no factor.

        The model's `whitener` may be given, if it has done some of the work already.
        """
        (inputs, deviations, logdet), roots = self._inputs(model, columns), self.roots(model)
        whitener = whitener or self.whitener(model, deviations, any_scale=any_scale)
        if isinstance(columns, SparseColumns):
            products, correlated = self._sparse_products(model, columns, whitener)
            elimination = Elimination.of_products(
                self.sparsity, roots, products, factor_all=factor_all
            )
        else:
            elimination, correlated = columns.eliminate(
                inputs, whitener, roots, factor_all=factor_all
            )
        logdet += correlated + elimination.logdet
        return Evaluation(model, deviations, columns, inputs, whitener, elimination, logdet)

    @cached_property
    def _recent_products(self) -> deque[tuple[list[object], Floats, float]]:
        width = self.sparsity.width + self.used.columns.shape[1]
        return deque(maxlen=int(np.clip(_KEPT_ENTRIES // width**2, 1, _KEPT_PRODUCTS)))

    def _sparse_products(
        self, model: CovarianceModel, columns: SparseColumns, whitener: Whitener
    ) -> tuple[Floats, float]:
        """The cross-products of S⁻¹[ZΛ X y], and log|R|.

        Those without Λ are kept, so that a step in a term's variance takes no pass over the rows.
        """
        terms = [model.effects[k] for k in self.eliminated]
        key: list[object] = [term for term in model.terms if not any(term is own for own in terms)]
        kept = [
            each for each in list(self._recent_products) if all(map(operator.is_, each[0], key))
        ]
        if not kept:
            inputs = self._inputs(model, columns, scaled=False)[0]
            self._recent_products.append(latest := (key, *columns.products(inputs, whitener)))
            kept = [latest]
        _, products, logdet = kept[0]
        spans = [self.sparsity.span(k, len(term.names)) for k, term in enumerate(terms)]
        return scaled_products(products, spans, [term.orthonormal_root for term in terms]), logdet

    def reusable_whitener(self, model: CovarianceModel) -> Whitener:
        """One for several operations in a row. It may hold much memory, so do not keep it."""
        logs = self.used.log_deviations(model)
        whitener = self.whitener(model, None if logs is None else np.exp(logs))
        return whitener.keeping() if isinstance(whitener, BlockWhitener) else whitener

    def precision(
        self, model: CovarianceModel, whitener: Whitener | None = None
    ) -> tuple[Floats, Floats]:
        """V⁻¹ times the rows' columns, and the diagonal of V⁻¹, by Woodbury's identity."""
        if not self.sparsity.width:
            inputs, deviations, _ = self._inputs(model, self.slotted)
            solved, diagonal = (whitener or self.whitener(model, deviations)).precision(inputs)
        else:
            whitener = whitener or self.reusable_whitener(model)
            at = self.evaluate_on(self.columns, model, factor_all=False, whitener=whitener)
            deviations = at.deviations
            solved, diagonal = at.columns.precision(at.inputs, whitener, at.elimination)
        if deviations is None:
            return solved, diagonal
        return solved / deviations[:, None], diagonal / deviations**2

    def solved(self, model: CovarianceModel) -> Floats:
        """V⁻¹ times the rows' columns alone, for which Z need not be solved."""
        inputs, deviations, _ = self._inputs(model, self.slotted)
        if self.sparsity.width:
            at = self.evaluate_on(self.columns, model, factor_all=False)
            whitener, inputs = at.whitener, at.elimination.residuals(inputs)
        else:
            whitener = self.whitener(model, deviations)
        solved = whitener.precision(inputs)[0]
        return solved if deviations is None else solved / deviations[:, None]

    def share_layout(self, other: System) -> None:
        """Spare a system of the same rows, terms and groups the work of laying out its effects."""
        vars(other).update(sparsity=self.sparsity, entries_of_terms=self.entries_of_terms)
