"""Random effects, as penalised least squares on the whitened [Z X y] (Bates et al. 2015).

Inner effects fall into small clusters that share no row, and are eliminated cluster by cluster.
What is left, the border, is one dense matrix. Effects whose levels are correlated are always in
the border, where the root T of their correlation turns them into independent ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.sparse import csr_array

from spatialres.messages.errors import SingularError
from spatialres.numerics.arrays import Floats
from spatialres.numerics.compiled import kernel
from spatialres.numerics.qr import quick_r_factor
from spatialres.solvers.clusters import back_substitute, eliminate, multiply
from spatialres.solvers.inverse_root import shifts_and_weights
from spatialres.solvers.level_roots import Roots
from spatialres.solvers.sparsity import Sparsity

_TOO_LARGE = "The random effects vary too much beside the residuals for the fit to be trusted."


@dataclass(frozen=True, eq=False)
class Elimination:
    """The Cholesky factor of TᵀAᵀAT + I, where I is 1 for the effects and 0 for the last columns.

    A is whitened. Its columns are the slots, the dense effects, and then [X y].
    """

    sparsity: Sparsity
    roots: Roots
    columns: Floats  # A, of which there are no rows if only its cross-products were given.
    border: Floats  # Upper triangular.
    fronts: Floats  # Each cluster's rows of the factor, for its inner and its outer effects,
    coupled: Floats  # and for the dense columns.
    logdet: float  # Of the effects' part.
    products: Floats  # If there are roots: the border before they and the penalty were applied.

    @classmethod
    def of(
        cls, sparsity: Sparsity, roots: Roots, columns: Floats, *, factor_all: bool = True
    ) -> Elimination:
        """Without `factor_all`, the last columns may be anything, and only `effects` holds."""
        if not sparsity.width:
            none = columns[:0]
            return cls(sparsity, roots, columns, quick_r_factor(columns), none, none, 0.0, none)
        dense, outer = columns[:, sparsity.slots :], sparsity.outer
        products, logdet = np.zeros((outer + dense.shape[1],) * 2), 0.0
        fronts = np.zeros(sparsity.clusters.offsets[-1])
        coupled = np.zeros((sparsity.inner, dense.shape[1]))
        if sparsity.slots:
            logdet = eliminate(
                sparsity.clusters, sparsity.by_cluster(columns), fronts, coupled, products
            )
        products[outer:, outer:] = dense.T @ dense - coupled.T @ coupled
        own = cls.of_products(sparsity, roots, products, factor_all=factor_all)
        if not np.isfinite(logdet):
            raise SingularError(_TOO_LARGE)
        logdet += own.logdet
        return replace(own, columns=columns, fronts=fronts, coupled=coupled, logdet=logdet)

    @classmethod
    def of_products(
        cls, sparsity: Sparsity, roots: Roots, products: Floats, *, factor_all: bool = True
    ) -> Elimination:
        """From the upper triangle of the border's cross-products, which may be overwritten."""
        penalised, none = sparsity.bordering, np.zeros((0, len(products)))
        if roots.roots:
            _mirror(products.T)
        border = roots.around(products, transposed=True)
        diagonal = np.einsum("ii->i", border)
        diagonal[:penalised] += 1
        if not factor_all:
            diagonal[penalised:] += diagonal[penalised:].sum() + 1
        lower, failed = lapack.dpotrf(border.T, lower=1, overwrite_a=1, clean=1)
        if failed:
            raise SingularError(_TOO_LARGE)
        logdet = 2 * float(np.log(lower.diagonal()[:penalised]).sum())
        kept = products if roots.roots else none
        return cls(sparsity, roots, none, lower.T, none, none, logdet, kept)

    @property
    def factor(self) -> Floats:
        """R of [X y], once the effects are allowed for."""
        first = self.sparsity.bordering
        return self.border[first:, first:]

    @cached_property
    def _solved(self) -> tuple[Floats, Floats]:
        """As `fronts` and `coupled`: each cluster's inverse, and that times its coupling."""
        fronts, coupled = self.fronts.copy(), self.coupled.copy()
        back_substitute(self.sparsity.clusters, fronts, coupled)
        return fronts, coupled

    def inverse(self, outer: Sequence[Floats] = (), *, with_x: bool = False) -> Floats:
        """The border's part of the inverse for the effects, and `with_x` for X too.

        `outer` is two matrices that combine the last columns. The product of those combinations,
        less their effects, is added to the inverse, as a likelihood's derivative needs.
        """
        size = len(self.border)
        lead, inverse = size - 1 if with_x else self.sparsity.bordering, np.zeros((size, size))
        if lead:
            inverse[:lead, :lead] = lapack.dpotri(self.border[:lead, :lead].T, lower=1)[0]
            _mirror(inverse)
            inverse[:] = self.roots.around(inverse)
        if outer:
            left, right = (np.vstack([-self._border_effects @ each, each]) for each in outer)
            inverse += left @ right.T
        return inverse

    def level_slopes(self, inverse: Floats) -> list[Floats]:
        """For each of the roots, the derivative for its K of what `inverse` is the derivative of.

        That is ZᵀV⁻¹Z less the outer product of ZᵀV⁻¹r, summed over a level's effects. Neither
        needs the inverse of K, which may be singular.
        """
        slopes = []
        for span, root in zip(self.roots.spans, self.roots.roots, strict=True):
            rows, levels = self.products[span], len(root.matrix)
            each = (rows[:, span] - rows @ inverse @ rows.T).reshape(levels, -1, len(rows))
            slopes.append(np.einsum("ikjk->ij", each.reshape(levels, each.shape[1], levels, -1)))
        return slopes

    def times(self, columns: Floats, inverse: Floats) -> Floats:
        """Rows that are laid out as A, times the whole inverse of which this is the border's."""
        slots, first = self.sparsity.slots, self.sparsity.outer
        if not slots:
            return columns @ inverse
        columns, result = self.sparsity.by_cluster(columns), np.zeros(columns.shape)
        np.matmul(columns[:, slots:], inverse[first:, first:], out=result[:, slots:])
        fronts, coupled = self._solved
        across = -coupled @ inverse[first:, first:]
        multiply(self.sparsity.clusters, fronts, coupled, across, inverse, columns, result)
        return self.sparsity.by_row(result)

    def leverages(self, columns: Floats) -> Floats:
        """Each such row's product with itself, through the inverse for the effects."""
        if self.sparsity.slots:
            return np.einsum("ij,ij->i", columns, self.times(columns, self.inverse()))
        solved = columns[:, : self.sparsity.bordering] @ self.border_root
        return np.einsum("ij,ij->i", solved, solved)

    @property
    def border_root(self) -> Floats:
        """A matrix whose product with its transpose is the inverse for the border's effects."""
        first = self.sparsity.bordering
        return self.roots.times(lapack.dtrtri(self.border[:first, :first])[0])

    @cached_property
    def _sparse(self) -> tuple[csr_array, csr_array]:
        return self.sparsity.as_sparse(self._solved[0])

    @cached_property
    def _border_effects(self) -> Floats:
        first = self.sparsity.bordering
        upper, rest = self.border[:first, :first], self.border[:first, first:]
        return (
            self.roots.times(solve_triangular(upper, rest, check_finite=False)) if first else rest
        )

    @cached_property
    def effects(self) -> Floats:
        """The effects that best explain each of the last columns, in `sparsity`'s order."""
        first, outer, rest = self.sparsity.bordering, self.sparsity.outer, self._border_effects
        if not self.sparsity.inner:
            return rest
        coupled = self._solved[1]
        inner = coupled[:, first - outer :] - coupled[:, : first - outer] @ rest[outer:]
        return np.vstack([inner - self._sparse[1] @ rest[:outer] if outer else inner, rest])

    def residuals(self, columns: Floats) -> Floats:
        """The last columns of rows that are laid out as A, less what `effects` explain."""
        sparsity, effects = self.sparsity, self.effects
        slots, width, first = sparsity.slots, sparsity.width, sparsity.inner + sparsity.outer
        residuals = columns[:, width:] - columns[:, slots:width] @ effects[first:]
        if slots:
            residuals -= sparsity.slotted_rows(columns) @ effects[:first]
        return residuals

    def variances(self, combinations: csr_array) -> Floats:
        """The variance of each sparse row's combination of the effects, if β were known."""
        inner, first, outer = self.sparsity.inner, self.sparsity.bordering, self.sparsity.outer
        variances = np.zeros(combinations.shape[0])
        for top in range(0, len(variances), 4096):
            rows, some = slice(top, top + 4096), combinations[top : top + 4096]
            rest = some[:, inner:].toarray()
            if inner:
                own, (inverse, coupling) = some[:, :inner], self._sparse
                variances[rows] = (own @ inverse).multiply(own).sum(axis=1)
                rest[:, :outer] -= (own @ coupling).toarray()
                rest[:, outer:] -= own @ self._solved[1][:, : first - outer]
            if first:
                independent = self.roots.times(rest.T, transposed=True)
                solved = solve_triangular(self.border[:first, :first], independent, trans="T")
                variances[rows] += np.einsum("ij,ij->j", solved, solved)
        return variances


def inverse_root(sparsity: Sparsity, roots: Roots, effects: Floats, columns: Floats) -> Floats:
    """(I + UUᵀ)^(−½)·columns, with U the whitened `effects` times T.

    The symmetric root favours no row and no level.
    """
    if not sparsity.slots:  # UᵀU is then one dense matrix, whose eigenvectors give the root.
        squares, vectors = np.linalg.eigh(roots.around(effects.T @ effects, transposed=True))
        norms, vectors = np.sqrt(1 + np.maximum(squares, 0)), roots.times(vectors)
        shrunk = (vectors / (norms * (1 + norms))) @ (vectors.T @ (effects.T @ columns))
        return columns - effects @ shrunk
    if columns.shape[1] > 64:  # The columns' own products are not needed, so keep them few.
        halves = np.array_split(columns, 2, axis=1)
        return np.hstack([inverse_root(sparsity, roots, effects, half) for half in halves])
    sizes = abs(sparsity.rows(effects))
    largest = 2 + roots.largest * float(
        (sizes.T @ (sizes @ np.ones(sizes.shape[1]))).max(initial=0)
    )
    total = np.zeros(columns.shape)
    for shift, weight in zip(*shifts_and_weights(1.0, largest), strict=True):
        both = np.hstack([effects / np.sqrt(1 + shift), columns])
        solved = Elimination.of(sparsity, roots, both, factor_all=False).residuals(both)
        total += weight / (1 + shift) * solved
    return total


@kernel
def _mirror(matrix: Floats) -> None:
    for i in range(len(matrix)):
        for j in range(i):
            matrix[j, i] = matrix[i, j]
