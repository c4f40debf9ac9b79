"""The ways to hold [Z X y] and to get its whitened cross-products.

In each, the values are an array with a row for each observation, in which each random term has
its `entries`, and the last columns are the `fixed` ones. So the likelihood and its derivatives
need not know which is in use.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from spatialres.estimation.study.rows import ModelRows
from spatialres.numerics.arrays import Floats, Ints
from spatialres.solvers import cross_products
from spatialres.solvers.blocks import BlockWhitener
from spatialres.solvers.level_roots import Roots
from spatialres.solvers.markov_whitener import MarkovWhitener
from spatialres.solvers.random_effects import Elimination
from spatialres.solvers.sparse_columns import SparseRows
from spatialres.solvers.sparsity import Entries, Grouping, Sparsity
from spatialres.solvers.whitener import DifferentiableWhitener, Sensitivity, Whitener


class SlottedColumns(NamedTuple):
    """Whitened row by row. Z has a column for each level of the fullest group; see `Sparsity`."""

    sparsity: Sparsity
    entries: Sequence[Entries]
    width: int  # Of the effects' part of the values.
    fixed: Floats

    def eliminate(
        self, values: Floats, whitener: Whitener, roots: Roots, *, factor_all: bool
    ) -> tuple[Elimination, float]:
        """The factor of the cross-products, and log|R|."""
        whitened, logdet = whitener.whiten(values)
        return Elimination.of(self.sparsity, roots, whitened, factor_all=factor_all), logdet

    def sensitivity(
        self, values: Floats, whitener: Whitener, elimination: Elimination, inverse: Floats
    ) -> Sensitivity:
        """The derivatives of log|R| + tr(inverse·cross-products)."""
        assert isinstance(whitener, DifferentiableWhitener)
        adjoint = elimination.times(elimination.columns, inverse)
        return whitener.sensitivity(values, elimination.columns, adjoint)

    def precision(
        self, values: Floats, whitener: Whitener, elimination: Elimination
    ) -> tuple[Floats, Floats]:
        """V⁻¹·[X y] and the diagonal of V⁻¹, where V is R with the random effects."""
        return _dense_precision(values, whitener, elimination)


def _dense_precision(
    values: Floats, whitener: Whitener, elimination: Elimination
) -> tuple[Floats, Floats]:
    solved, diagonal = whitener.precision(values)
    return elimination.residuals(solved), diagonal - elimination.leverages(solved)


class SparseColumns(NamedTuple):
    """Summed block by block, where whitening would fill a wide Z or X."""

    sparsity: Sparsity
    entries: Sequence[Entries]
    width: int
    fixed: Floats
    positions: Ints  # The column of each value.
    mixing: Floats | None  # From the sparse columns of X to its orthonormal basis.
    total: int  # The columns of [Z X y].

    @classmethod
    def of(cls, rows: ModelRows, terms: Sequence[Grouping], sparsity: Sparsity) -> SparseColumns:
        """The sparsity must have no slots, so that every effect has a column."""
        fixed, mixing = SparseRows.of_dense(rows.columns), None
        if rows.sparse_x is not None:
            y = SparseRows.of_dense(rows.columns[:, -1:])
            fixed, mixing = rows.sparse_x.columns.beside(y), rows.sparse_x.mixing
        columns, entries, width = [], list[Entries](), 0
        for firsts, term in zip(sparsity.positions, terms, strict=True):
            columns.append(np.add.outer(firsts[term.levels], np.arange(term.size)))
            entries.append((slice(None), slice(width, width := width + term.size)))
        shifted = np.where(fixed.positions < 0, -1, fixed.positions + sparsity.dense)
        positions, total = np.hstack([*columns, shifted]), sparsity.dense + fixed.width
        return cls(sparsity, entries, width, fixed.values, positions, mixing, total)

    def _mixed(self, symmetric: Floats, *, back: bool) -> Floats:
        """Cross-products as those of the basis of X, or `back`, their weights the other way."""
        if self.mixing is None:
            return symmetric
        first, mixing = self.sparsity.dense, self.mixing if back else self.mixing.T
        for _ in range(2):
            mixed = mixing @ symmetric[first:-1]
            symmetric = np.vstack([symmetric[:first], mixed, symmetric[-1:]]).T
        return np.ascontiguousarray(symmetric)

    def products(self, values: Floats, whitener: Whitener) -> tuple[Floats, float]:
        """The whitened cross-products, and log|R|."""
        assert isinstance(whitener, BlockWhitener)
        columns = SparseRows(self.positions, values, self.total)
        products, logdet = cross_products.cross_products(whitener, columns)
        return self._mixed(products, back=False), logdet

    def sensitivity(
        self, values: Floats, whitener: Whitener, elimination: Elimination, inverse: Floats
    ) -> Sensitivity:
        assert isinstance(whitener, BlockWhitener)
        columns = SparseRows(self.positions, values, self.total)
        return cross_products.sensitivity(whitener, columns, self._mixed(inverse, back=True))

    def precision(
        self, values: Floats, whitener: Whitener, elimination: Elimination
    ) -> tuple[Floats, Floats]:
        """Z is combined as the elimination says while it is sparse, and only then solved."""
        effects, sparse = self.sparsity.dense, SparseRows(self.positions, values, self.total)
        fixed = np.eye(self.total - effects)
        if self.mixing is not None:
            fixed = block_diag(self.mixing, 1.0)
        combinations = block_diag(elimination.border_root, fixed)
        combinations[:effects, effects:] = -elimination.effects
        solved, diagonal = whitener.precision(sparse.as_csr() @ combinations)
        leverages = np.einsum("ij,ij->i", solved[:, :effects], solved[:, :effects])
        return solved[:, effects:].copy(), diagonal - leverages


def scaled_products(products: Floats, spans: Sequence[slice], roots: Sequence[Floats]) -> Floats:
    """The cross-products once each level's effects, in a term's span, are times its root."""
    for _ in range(2):
        products = products.T.copy()
        for span, root in zip(spans, roots, strict=True):
            by_level = products[span].reshape(-1, len(root), len(products))
            by_level[:] = root.T @ by_level
    return products


class SolvedColumns(NamedTuple):
    """Multiplied by R⁻¹, where R has a sparse inverse but no root that is quick to apply."""

    sparsity: Sparsity  # It must have no slots.
    entries: Sequence[Entries]
    width: int
    fixed: Floats
    weight: float  # For how many rows each of a sample stands.

    def eliminate(
        self, values: Floats, whitener: Whitener, roots: Roots, *, factor_all: bool
    ) -> tuple[Elimination, float]:
        assert isinstance(whitener, MarkovWhitener)
        products = self.weight * whitener.products(values)
        elimination = Elimination.of_products(self.sparsity, roots, products, factor_all=factor_all)
        return elimination, self.weight * whitener.logdet

    def sensitivity(
        self, values: Floats, whitener: Whitener, elimination: Elimination, inverse: Floats
    ) -> Sensitivity:
        """A change in R takes a new factor, which costs little more than its derivative would."""
        assert isinstance(whitener, MarkovWhitener)
        solved, logdet = whitener.solve(values), whitener.logdet
        products = whitener.products(values)

        def change(other: MarkovWhitener) -> float:
            moved = np.vdot(inverse, other.products(values) - products)
            return self.weight * float(other.logdet - logdet + moved)

        return Sensitivity(self.weight * solved @ inverse, change)

    def precision(
        self, values: Floats, whitener: Whitener, elimination: Elimination
    ) -> tuple[Floats, Floats]:
        return _dense_precision(values, whitener, elimination)


Columns = SlottedColumns | SparseColumns | SolvedColumns
