"""The rows of W for a run of blocks, for simulation and for products with R⁻¹."""

from typing import NamedTuple

import numpy as np

from spatialres.arrays import Floats, Ints
from spatialres.compiled import kernel, summing_kernel
from spatialres.solvers import blas
from spatialres.solvers.plan import Blocks


class Rows(NamedTuple):
    """From `offsets[k]`, `weights` holds the row of W for each own row of block `first + k`."""

    blocks: Blocks
    first: int
    offsets: Ints
    weights: Floats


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
def invert_rows(factor: Floats, rows: Rows, block: int) -> None:
    """Store the last rows of the inverse of a block's Cholesky factor."""
    size = rows.blocks.bounds[block + 1] - rows.blocks.bounds[block]
    given = rows.blocks.given[block]
    weights = rows.weights[rows.offsets[block - rows.first] :]
    for i in range(size - given):
        weights[i * size + given + i] = 1.0
    blas.solve_lower(blas.L, blas.T, factor, size, weights, size, size - given, size)


@summing_kernel
def solve_rows(rows: Rows, source: Floats, result: Floats) -> None:
    """Fill in these rows of W⁻¹·source, given the earlier ones."""
    blocks, first, offsets, weights = rows
    for block in range(first, first + len(offsets) - 1):
        index = blocks.members[blocks.bounds[block] : blocks.bounds[block + 1]]
        size, given = len(index), blocks.given[block]
        values = take(result, index)
        for i in range(given, size):
            row, own = np.uint64(offsets[block - first] + (i - given) * size), np.uint64(i)
            for k in range(source.shape[1]):
                total, column = 0.0, np.uint64(k * size)
                for j in range(own):
                    total += weights[row + j] * values[column + j]
                values[column + own] = (source[index[i], k] - total) / weights[row + own]
                result[index[i], k] = values[column + own]


@summing_kernel
def add_precision(rows: Rows, source: Floats, result: Floats, diagonal: Floats) -> None:
    """Add these rows' part of WᵀW·source, and of the diagonal of WᵀW."""
    blocks, first, offsets, weights = rows
    width = source.shape[1]
    for block in range(first, first + len(offsets) - 1):
        index = blocks.members[blocks.bounds[block] : blocks.bounds[block + 1]]
        size = len(index)
        values, sums = take(source, index), np.zeros(size * width)
        for start in range(offsets[block - first], offsets[block - first + 1], size):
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
