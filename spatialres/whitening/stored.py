"""A plan's W held in memory, for simulation and for products with R⁻¹."""

from typing import NamedTuple

import numpy as np

from spatialres.arrays import Floats, Ints
from spatialres.compiled import kernel, summing_kernel
from spatialres.whitening import blas
from spatialres.whitening.plan import Blocks


class StoredFactor(NamedTuple):
    """From `offsets[b]`, `weights` holds the row of W for each of block b's own rows."""

    blocks: Blocks
    offsets: Ints
    weights: Floats

    def solve(self, columns: Floats) -> Floats:
        """W⁻¹·columns."""
        return _solve(self, np.ascontiguousarray(columns))

    def precision(self, columns: Floats) -> tuple[Floats, Floats]:
        """WᵀW·columns, and the diagonal of WᵀW."""
        return _precision(self, np.ascontiguousarray(columns))


@kernel
def take(columns: Floats, index: Ints) -> Floats:
    """Some rows, as a flat matrix by columns."""
    size, width = len(index), columns.shape[1]
    values = np.empty(size * width)
    for i in range(size):
        for k in range(width):
            values[k * size + i] = columns[index[i], k]
    return values


@kernel
def unit_rows(factor: Floats, stored: StoredFactor, block: int) -> None:
    """Store the last rows of the inverse of a block's Cholesky factor."""
    size = stored.blocks.bounds[block + 1] - stored.blocks.bounds[block]
    given = stored.blocks.given[block]
    weights = stored.weights[stored.offsets[block] :]
    for i in range(size - given):
        weights[i * size + given + i] = 1.0
    blas.solve_lower(blas.L, blas.T, factor, size, weights, size, size - given, size)


@summing_kernel
def _solve(stored: StoredFactor, source: Floats) -> Floats:
    blocks, offsets, weights = stored
    result = np.zeros_like(source)
    for block in range(len(blocks.given)):
        index = blocks.index[blocks.bounds[block] : blocks.bounds[block + 1]]
        size, given = len(index), blocks.given[block]
        values = take(result, index)
        for i in range(given, size):
            row, own = np.uint64(offsets[block] + (i - given) * size), np.uint64(i)
            for k in range(source.shape[1]):
                total, column = 0.0, np.uint64(k * size)
                for j in range(own):
                    total += weights[row + j] * values[column + j]
                values[column + own] = (source[index[i], k] - total) / weights[row + own]
                result[index[i], k] = values[column + own]
    return result


@summing_kernel
def _precision(stored: StoredFactor, source: Floats) -> tuple[Floats, Floats]:
    blocks, offsets, weights = stored
    result, diagonal, width = np.zeros_like(source), np.zeros(len(source)), source.shape[1]
    for block in range(len(blocks.given)):
        index = blocks.index[blocks.bounds[block] : blocks.bounds[block + 1]]
        size = len(index)
        values, sums = take(source, index), np.zeros(size * width)
        for start in range(offsets[block], offsets[block + 1], size):
            row = np.uint64(start)
            for k in range(width):
                whitened, column = 0.0, np.uint64(k * size)
                for j in range(np.uint64(size)):
                    whitened += weights[row + j] * values[column + j]
                for j in range(np.uint64(size)):
                    sums[column + j] += whitened * weights[row + j]
            for i in range(size):
                diagonal[index[i]] += weights[start + i] ** 2
        for i in range(size):
            for k in range(width):
                result[index[i], k] += sums[k * size + i]
    return result, diagonal
