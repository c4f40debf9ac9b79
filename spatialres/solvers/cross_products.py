"""Aᵀ·R⁻¹·A for a sparse A, summed over the blocks of a `BlockWhitener`.

A whitened row is a combination of its block's members, so it touches only the columns that they
do. Each block is whitened in those columns alone, and W·A, which would be wide, is never formed.
"""

from __future__ import annotations

import numpy as np

from spatialres.numerics.arrays import Floats, Ints
from spatialres.numerics.compiled import kernel, summing_kernel
from spatialres.numerics.parallel import map_tiles, serial_blas
from spatialres.solvers import blas, dense
from spatialres.solvers.blocks import BlockWhitener, add_rows, differentiate_block
from spatialres.solvers.conditioning import Blocks
from spatialres.solvers.kernel import Kernel, gather
from spatialres.solvers.rows import Rows, invert_last_rows
from spatialres.solvers.sparse_columns import SparseRows
from spatialres.solvers.whitener import Sensitivity

_MOST_SUMS = 8  # Each run of blocks has a matrix of its own, so that threads share no sum.


def cross_products(whitener: BlockWhitener, columns: SparseRows) -> tuple[Floats, float]:
    """Aᵀ·R⁻¹·A, of shape (width, width), and log|R|."""
    tiles = whitener.conditioning.tiles
    length = -(-len(tiles) // _MOST_SUMS)
    runs = [tiles[first : first + length] for first in range(0, len(tiles), length)]
    total, logdet = np.zeros((columns.width, columns.width)), 0.0
    with serial_blas():
        for part, own in map_tiles(_sum_run, (whitener, columns), runs, label="Factoring"):
            total += part
            logdet += own
    return total + total.T, logdet


def sensitivity(whitener: BlockWhitener, columns: SparseRows, weights: Floats) -> Sensitivity:
    """The derivatives of log|R| + tr(C·Aᵀ·R⁻¹·A), with C the symmetric `weights`.

    Those for A are R⁻¹·A·C, at the entries that A has.
    """
    matrix = whitener.matrix
    derivatives, solved = matrix.zeros(len(columns.values)), np.zeros(columns.values.shape)
    shared = whitener, columns, np.ascontiguousarray(weights)
    with serial_blas():
        for members, part, own in map_tiles(
            _differentiate_run, shared, whitener.conditioning.tiles
        ):
            add_rows(derivatives.features, members, part.features)
            add_rows(solved, members, own)
            derivatives.tables[:] += part.tables
            derivatives.weights[:] += part.weights
    return Sensitivity(solved, lambda other: derivatives.change(matrix, other.matrix))


def _sum_run(
    shared: tuple[BlockWhitener, SparseRows], run: list[tuple[int, int]]
) -> tuple[Floats, float]:
    whitener, columns = shared
    total = np.zeros((columns.width, columns.width))
    return total, sum(_sum_blocks(whitener.rows_of(tile), columns, total) for tile in run)


def _differentiate_run(
    shared: tuple[BlockWhitener, SparseRows, Floats], run: tuple[int, int]
) -> tuple[Ints, Kernel, Floats]:
    (whitener, columns, weights), blocks = shared, shared[0].conditioning.blocks
    members = blocks.members[blocks.bounds[run[0]] : blocks.bounds[run[1]]]
    derivatives = whitener.matrix.zeros(len(members))
    solved = np.zeros((len(members), columns.values.shape[1]))
    factor = np.empty(whitener.conditioning.sizes[slice(*run)].max() ** 2)
    _differentiate_blocks(
        whitener.matrix, blocks, *run, factor, columns, weights, derivatives, solved
    )
    return members, derivatives, solved


@kernel
def _whiten_block(
    weights: Floats, members: Ints, own: int, columns: SparseRows, slots: Ints
) -> tuple[Floats, Ints, Floats]:
    """The block's rows U of W, the columns that it touches, and U·A in those.

    `weights` is U by rows, and the results are flat by columns. `slots` gets each touched column's
    position, and is −1 elsewhere, as it must be throughout on entry.
    """
    size, entries = len(members), columns.positions.shape[1]
    rows, touched, count = np.empty(own * size), np.empty(size * entries, dtype=np.int64), 0
    for i in range(size):
        for j in range(own):
            rows[i * own + j] = weights[j * size + i]
    for row in members:
        for column in columns.positions[row]:
            if column >= 0 and slots[column] < 0:
                slots[column], touched[count] = count, column
                count += 1
    whitened = np.zeros(own * count)
    for i in range(size):
        for k in range(entries):
            column, value = columns.positions[members[i], k], columns.values[members[i], k]
            if column >= 0:
                source, target = rows[i * own :], whitened[slots[column] * own :]
                for j in range(own):
                    target[j] += value * source[j]
    return rows, touched[:count], whitened


@kernel
def _sum_blocks(rows: Rows, columns: SparseRows, total: Floats) -> float:
    """Add half of the cross-products to `total`, each pair on one side, and return log|R|."""
    blocks, slots, logdet = rows.blocks, np.full(columns.width, -1), 0.0
    for block in range(rows.first, rows.first + len(rows.offsets) - 1):
        members = blocks.members[blocks.bounds[block] : blocks.bounds[block + 1]]
        size, given, weight = len(members), blocks.given[block], blocks.weight[block]
        w = rows.weights[rows.offsets[block - rows.first] :]
        for i in range(size - given):
            logdet -= 2 * weight * np.log(w[i * size + given + i])
        _, touched, whitened = _whiten_block(w, members, size - given, columns, slots)
        count = len(touched)
        products = np.empty(count * count)
        blas.cross_product(weight, whitened, size - given, count, products)
        for a in range(count):
            source, target = products[a * count :], total[touched[a]]
            source[a] /= 2
            for b in range(a, count):
                target[touched[b]] += source[b]
            slots[touched[a]] = -1
    return logdet


@summing_kernel
def _differentiate_blocks(
    matrix: Kernel, blocks: Blocks, first: int, last: int, factor: Floats, columns: SparseRows,
    weights: Floats, derivatives: Kernel, solved: Floats,
) -> None:  # fmt: skip
    slots = np.full(columns.width, -1)
    for block in range(first, last):
        members = blocks.members[blocks.bounds[block] : blocks.bounds[block + 1]]
        size, given, weight = len(members), blocks.given[block], blocks.weight[block]
        own, axes = size - given, gather(matrix.features, members)
        dense.factor_small(matrix, axes, factor)
        left = np.zeros(own * size)  # Uᵀ, with a column for each own row.
        invert_last_rows(factor, size, own, left)
        rows, touched, whitened = _whiten_block(left, members, own, columns, slots)
        count, offset = len(touched), blocks.bounds[block] - blocks.bounds[first]
        local, adjoint = np.empty(count * count), np.zeros(own * count)
        for a in range(count):
            source, target = weights[touched[a]], local[a * count :]
            for b in range(count):
                target[b] = source[touched[b]]
        blas.add_product(
            weight, blas.N, blas.N, own, count, count, whitened, own, local, count, adjoint, own
        )
        right, sums = np.empty(size * own), np.empty(own)  # A·adjointᵀ, and one of its rows.
        for i in range(size):
            sums[:], row = 0.0, rows[i * own :]
            for k in range(columns.positions.shape[1]):
                column, value = columns.positions[members[i], k], columns.values[members[i], k]
                if column >= 0:
                    source, product = adjoint[slots[column] * own :], 0.0
                    for j in range(own):
                        sums[j] += value * source[j]
                        product += row[j] * source[j]
                    solved[offset + i, k] = product
            for j in range(own):
                right[j * size + i] = sums[j]
        differentiate_block(
            matrix, axes, factor, given, weight, left, left, right, own, derivatives, offset
        )
        for column in touched:
            slots[column] = -1
