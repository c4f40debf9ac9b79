"""The rows of W for a run of blocks, for simulation and for products with R⁻¹."""

from typing import NamedTuple

import numpy as np

from spatialres.numerics.arrays import Floats, Ints
from spatialres.numerics.compiled import kernel, summing_kernel
from spatialres.solvers import blas
from spatialres.solvers.conditioning import Blocks

# W is triangular. Its rows are taken this many at a time, so that most of its zeros are skipped.
_PANEL = 48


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
def invert_last_rows(factor: Floats, size: int, own: int, weights: Floats) -> None:
    """Write the last `own` rows of a Cholesky factor's inverse into `weights`, which must be 0."""
    for i in range(own):
        weights[i * size + size - own + i] = 1.0
    for top in range(0, own, _PANEL):
        count = min(_PANEL, own - top)
        panel, used = weights[top * size :], size - own + top + count
        blas.solve_lower(blas.L, blas.T, factor, size, panel, used, count, size)


@kernel
def invert_rows(factor: Floats, rows: Rows, block: int) -> None:
    """Store a block's rows of W, given its Cholesky factor."""
    size = rows.blocks.bounds[block + 1] - rows.blocks.bounds[block]
    weights = rows.weights[rows.offsets[block - rows.first] :]
    invert_last_rows(factor, size, size - rows.blocks.given[block], weights)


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


@kernel
def _own_whitened(rows: Rows, block: int, source: Floats) -> tuple[Ints, Floats, Floats]:
    """A block's members, its rows of W, and those times `source`, both flat by rows."""
    blocks, width = rows.blocks, source.shape[1]
    index = blocks.members[blocks.bounds[block] : blocks.bounds[block + 1]]
    size, own = len(index), len(index) - blocks.given[block]
    w, whitened = rows.weights[rows.offsets[block - rows.first] :], np.zeros(own * width)
    values = np.empty(size * width)
    for i in range(size):
        row, target = source[index[i]], values[i * width :]
        for k in range(width):
            target[k] = row[k]
    # To BLAS, these arrays by rows are their transposes.
    for top in range(0, own, _PANEL):
        count = min(_PANEL, own - top)
        blas.add_product(
            1.0, blas.N, blas.N, width, count, size - own + top + count,
            values, width, w[top * size :], size, whitened[top * width :], width,
        )  # fmt: skip
    return index, w, whitened


@kernel
def apply_rows(rows: Rows, source: Floats, result: Floats) -> float:
    """Fill in these rows of W·source, and return their part of log|R|."""
    width, logdet = source.shape[1], 0.0
    for block in range(rows.first, rows.first + len(rows.offsets) - 1):
        index, w, whitened = _own_whitened(rows, block, source)
        given, weight = rows.blocks.given[block], rows.blocks.weight[block]
        scale = np.sqrt(weight)
        for row in range(len(index) - given):
            logdet -= 2 * weight * np.log(w[row * len(index) + given + row])
            target, own_row = result[index[given + row]], whitened[row * width :]
            for k in range(width):
                target[k] = scale * own_row[k]
    return logdet


@kernel
def add_precision(rows: Rows, source: Floats, result: Floats, diagonal: Floats) -> None:
    """Add these rows' part of WᵀW·source, and of the diagonal of WᵀW."""
    width = source.shape[1]
    for block in range(rows.first, rows.first + len(rows.offsets) - 1):
        index, w, whitened = _own_whitened(rows, block, source)
        size, own = len(index), len(index) - rows.blocks.given[block]
        sums = np.zeros(size * width)
        for top in range(0, own, _PANEL):
            count = min(_PANEL, own - top)
            blas.add_product(
                1.0, blas.N, blas.T, width, size - own + top + count, count,
                whitened[top * width :], width, w[top * size :], size, sums, width,
            )  # fmt: skip
        squares = np.zeros(size)
        for row in range(own):
            weights = w[row * size :]
            for i in range(size - own + row + 1):
                squares[i] += weights[i] * weights[i]
        for i in range(size):
            diagonal[index[i]] += squares[i]
            target, own_row = result[index[i]], sums[i * width :]
            for k in range(width):
                target[k] += own_row[k]
