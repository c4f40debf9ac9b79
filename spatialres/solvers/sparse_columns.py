"""Wide matrices whose rows have few entries, such as Z, or X with a factor of many levels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.sparse import csr_array

from spatialres.numerics.arrays import Floats, Ints

MANY_COLUMNS = 60  # Whitening more costs more than filling and factoring the blocks does.
_SPARSE = 0.1  # The largest share of rows in which a column that counts as sparse is not 0.
# Sparse columns are used as they are, so they must be far from collinear. This bounds the
# coefficients that make them orthonormal, and leaves their cross-products ten good digits.
_LARGEST_MIXING = 1e3


class SparseRows(NamedTuple):
    """Row i has `values[i, k]` in the column `positions[i, k]`, or nothing where that is −1."""

    positions: Ints  # (rows, entries)
    values: Floats  # (rows, entries)
    width: int

    @classmethod
    def of_dense(cls, matrix: Floats) -> SparseRows:
        return cls(
            np.broadcast_to(np.arange(matrix.shape[1]), matrix.shape), matrix, matrix.shape[1]
        )

    @classmethod
    def of_csr(cls, matrix: csr_array) -> SparseRows:
        counts = np.diff(matrix.indptr)
        filled = np.arange(counts.max()) < counts[:, None]
        positions, values = np.full(filled.shape, -1), np.zeros(filled.shape)
        positions[filled], values[filled] = matrix.indices, matrix.data
        return cls(positions, values, matrix.shape[1])

    def as_csr(self) -> csr_array:
        count, entries = self.positions.shape
        values, index = np.where(self.positions < 0, 0.0, self.values), self.positions.clip(0)
        bounds = entries * np.arange(count + 1)
        return csr_array((values.ravel(), index.ravel(), bounds), shape=(count, self.width))

    def beside(self, other: SparseRows) -> SparseRows:
        """Its columns, and then the other's."""
        shifted = np.where(other.positions < 0, -1, other.positions + self.width)
        positions, values = (
            np.hstack([self.positions, shifted]),
            np.hstack([self.values, other.values]),
        )
        return SparseRows(positions, values, self.width + other.width)


class SparseBasis(NamedTuple):
    """An orthonormal basis of X, which is dense, as `columns` times `mixing`."""

    columns: SparseRows
    mixing: Floats  # (columns, columns of the basis)

    @classmethod
    def of(cls, x: Floats, basis: Floats) -> SparseBasis | None:
        """X's sparse columns at unit length, and an orthonormal basis of what they leave."""
        used = x != 0
        sparse = np.flatnonzero(used.sum(axis=0) <= _SPARSE * len(x))
        if not len(sparse):
            return None
        rows, columns = np.nonzero(used[:, sparse])
        values = x[rows, sparse[columns]]
        values /= np.sqrt(np.bincount(columns, values**2))[columns]
        kept = csr_array((values, (rows, columns)), shape=(len(x), len(sparse)))
        rotation, upper = qr((kept.T @ basis).T)
        mixing = rotation.T.copy()
        mixing[: len(sparse)] = solve_triangular(upper[: len(sparse)], mixing[: len(sparse)])
        if np.abs(mixing).max() > _LARGEST_MIXING:
            return None
        rest = SparseRows.of_dense(basis @ rotation[:, len(sparse) :])
        return cls(SparseRows.of_csr(kept).beside(rest), mixing)

    def take(self, rows: Ints) -> SparseBasis:
        positions, values, width = self.columns
        return SparseBasis(SparseRows(positions[rows], values[rows], width), self.mixing)
