"""Whitening by one Cholesky factor for each block, with its conditioning set."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from spatialres.numerics.arrays import Floats, Ints
from spatialres.numerics.compiled import kernel
from spatialres.numerics.parallel import map_tiles, serial_blas
from spatialres.solvers import blas, dense
from spatialres.solvers.conditioning import Blocks, Conditioning
from spatialres.solvers.kernel import BATCH, Kernel, gather, pull_back
from spatialres.solvers.rows import (
    Rows,
    add_precision,
    apply_rows,
    invert_last_rows,
    invert_rows,
    solve_rows,
    take,
)
from spatialres.solvers.whitener import Sensitivity

_MOST_KEPT = 1.5e7  # Entries of W, which take 120 MB.


@dataclass(frozen=True, eq=False)
class BlockWhitener:
    """Every operation streams through the blocks, so W need never be held whole."""

    conditioning: Conditioning
    matrix: Kernel
    # A single block keeps its factor from the likelihood for the derivatives.
    kept: list[Floats] = field(default_factory=list)
    kept_rows: dict[tuple[int, int], Rows] | None = None  # By tile, if it is `keeping` them.

    def keeping(self) -> BlockWhitener:
        """One that keeps W from one operation for the next, unless that takes much memory."""
        small = self.conditioning.sizes @ self.conditioning.own_sizes <= _MOST_KEPT
        return replace(self, kept_rows={}) if small else self

    def whiten(self, columns: Floats) -> tuple[Floats, float]:
        columns = np.ascontiguousarray(columns)
        whitened = np.zeros_like(columns)
        # BLAS multiplies several times as fast as it solves, which for many columns repays W.
        wide = columns.shape[1] > 1.3 * self.conditioning.own_sizes.max() + 10
        shared = self, columns, whitened
        work = _apply_tile if wide or self.kept_rows else _whiten_tile
        with serial_blas():
            logdet = sum(map_tiles(work, shared, self.conditioning.tiles, label="Factoring"))
        return whitened, logdet

    def color(self, noise: Floats) -> Floats:
        noise, colored = np.ascontiguousarray(noise), np.zeros(noise.shape)
        with serial_blas():
            for rows in self.rows_of_w():
                solve_rows(rows, noise, colored)
        return colored

    def precision(self, columns: Floats) -> tuple[Floats, Floats]:
        columns = np.ascontiguousarray(columns)
        solved, diagonal = np.zeros(columns.shape), np.zeros(len(columns))
        with serial_blas():
            for rows in self.rows_of_w():
                add_precision(rows, columns, solved, diagonal)
        return solved, diagonal

    def sensitivity(self, columns: Floats, whitened: Floats, adjoint: Floats) -> Sensitivity:
        derivatives, transposed = self.matrix.zeros(len(columns)), np.zeros(columns.shape)
        shared = (self, np.ascontiguousarray(columns), np.ascontiguousarray(adjoint))
        with serial_blas():
            for members, part, pulled in map_tiles(_pull_tile, shared, self.conditioning.tiles):
                add_rows(derivatives.features, members, part.features)
                add_rows(transposed, members, pulled)
                derivatives.tables[:] += part.tables
                derivatives.weights[:] += part.weights
        return Sensitivity(transposed, lambda other: derivatives.change(self.matrix, other.matrix))

    def factor(self, block: int) -> Floats:
        """A block's factor, which the caller may overwrite."""
        if self.kept:
            return self.kept.pop()
        return dense.factor(self.matrix, _index(self.conditioning.blocks, block))

    def rows_of_w(self) -> Iterator[Rows]:
        dense.check_dense(self.conditioning.sizes.max(), copies=2)
        return map_tiles(BlockWhitener.rows_of, self, self.conditioning.tiles, label="Factoring")

    def rows_of(self, tile: tuple[int, int]) -> Rows:
        """The rows of W for one run of blocks."""
        kept = {} if self.kept_rows is None else self.kept_rows
        if tile not in kept:
            kept[tile] = _tile_rows(self, tile)
        return kept[tile]


def _whiten_tile(shared: tuple[BlockWhitener, Floats, Floats], tile: tuple[int, int]) -> float:
    (whitener, columns, whitened), (first, last) = shared, tile
    blocks = whitener.conditioning.blocks
    if last - first == 1:  # It may be large enough to need tiles of its own.
        factor = whitener.factor(first)
        if len(blocks.given) == 1:
            whitener.kept.append(factor)
        return _whiten_block(factor, blocks, first, columns, whitened)
    logdet = _whiten_blocks(whitener.matrix, blocks, first, last, columns, whitened)
    if np.isnan(logdet):
        raise dense.singular(whitener.matrix)
    return logdet


def _apply_tile(shared: tuple[BlockWhitener, Floats, Floats], tile: tuple[int, int]) -> float:
    return apply_rows(shared[0].rows_of(tile), *shared[1:])


def _tile_rows(whitener: BlockWhitener, tile: tuple[int, int]) -> Rows:
    blocks, (first, last) = whitener.conditioning.blocks, tile
    sizes = whitener.conditioning.sizes[first:last]
    offsets = np.concatenate([[0], np.cumsum(sizes * (sizes - blocks.given[first:last]))])
    rows = Rows(blocks, first, offsets, np.zeros(offsets[-1]))
    if last - first == 1:
        invert_rows(whitener.factor(first), rows, first)
    elif not _invert_blocks(whitener.matrix, rows, np.empty(sizes.max() ** 2)):
        raise dense.singular(whitener.matrix)
    return rows


def _pull_tile(
    shared: tuple[BlockWhitener, Floats, Floats], tile: tuple[int, int]
) -> tuple[Ints, Kernel, Floats]:
    """The derivatives for each member of each block, apart, so that threads share no sum."""
    (whitener, columns, adjoint), (first, last) = shared, tile
    matrix, blocks = whitener.matrix, whitener.conditioning.blocks
    members = blocks.members[blocks.bounds[first] : blocks.bounds[last]]
    derivatives, pulled = matrix.zeros(len(members)), np.empty((len(members), columns.shape[1]))
    factored = last - first == 1
    work = (
        whitener.factor(first)
        if factored
        else np.empty(whitener.conditioning.sizes[first:last].max() ** 2)
    )
    _pull_blocks(matrix, blocks, first, last, work, factored, columns, adjoint, derivatives, pulled)
    return members, derivatives, pulled


def _index(blocks: Blocks, block: int) -> Ints:
    return blocks.members[blocks.bounds[block] : blocks.bounds[block + 1]]


@kernel
def _invert_blocks(matrix: Kernel, rows: Rows, factor: Floats) -> bool:
    blocks = rows.blocks
    for block in range(rows.first, rows.first + len(rows.offsets) - 1):
        index = blocks.members[blocks.bounds[block] : blocks.bounds[block + 1]]
        if not dense.factor_small(matrix, gather(matrix.features, index), factor):
            return False
        invert_rows(factor, rows, block)
    return True


@kernel
def _whiten_blocks(
    matrix: Kernel, blocks: Blocks, first: int, last: int, columns: Floats, whitened: Floats
) -> float:
    largest = 0
    for block in range(first, last):
        largest = max(largest, blocks.bounds[block + 1] - blocks.bounds[block])
    factor, logdet = np.empty(largest * largest), 0.0
    for block in range(first, last):
        index = blocks.members[blocks.bounds[block] : blocks.bounds[block + 1]]
        if not dense.factor_small(matrix, gather(matrix.features, index), factor):
            return np.nan
        logdet += _whiten_block(factor, blocks, block, columns, whitened)
    return logdet


@kernel
def _whiten_block(
    factor: Floats, blocks: Blocks, block: int, columns: Floats, whitened: Floats
) -> float:
    index = blocks.members[blocks.bounds[block] : blocks.bounds[block + 1]]
    size, width, weight = len(index), columns.shape[1], blocks.weight[block]
    values = take(columns, index)
    blas.solve_lower(blas.L, blas.N, factor, size, values, size, width, size)
    logdet, scale = 0.0, np.sqrt(weight)
    for i in range(blocks.given[block], size):
        logdet += np.log(factor[i * size + i])
        for k in range(width):
            whitened[index[i], k] = scale * values[k * size + i]
    return 2 * weight * logdet


@kernel
def _pull_blocks(
    matrix: Kernel, blocks: Blocks, first: int, last: int, factor: Floats, factored: bool,
    columns: Floats, adjoint: Floats, derivatives: Kernel, pulled: Floats,
) -> None:  # fmt: skip
    """Each block's derivatives, and in `pulled` its part of Wᵀ·adjoint, a row for each member."""
    width = columns.shape[1]
    for block in range(first, last):
        index = blocks.members[blocks.bounds[block] : blocks.bounds[block + 1]]
        size, given, weight = len(index), blocks.given[block], blocks.weight[block]
        axes, scale = gather(matrix.features, index), np.sqrt(weight)
        if not factored:
            dense.factor_small(matrix, axes, factor)
        own, pulls = size - given, take(adjoint, index[given:])
        solved, outer, rank = take(columns, index), pulls, width
        for i in range(len(pulls)):
            pulls[i] *= scale
        if given:
            rows, outer = np.zeros(size * own), np.zeros(size * width)
            invert_last_rows(factor, size, own, rows)
            blas.add_product(
                1.0, blas.N, blas.N, size, width, own, rows, size, pulls, own, outer, size
            )
        else:
            rows = pulls
            blas.solve_lower(blas.L, blas.T, factor, size, outer, size, width, size)
        left = outer
        if given and width > own:  # Many columns are first summed over.
            wide, solved, left, rank = solved, np.zeros(size * own), rows, own
            blas.add_product(
                1.0, blas.N, blas.T, size, own, width, wide, size, pulls, own, solved, size
            )
        offset = blocks.bounds[block] - blocks.bounds[first]
        differentiate_block(
            matrix, axes, factor, given, weight, rows, left, solved, rank, derivatives, offset
        )
        for i in range(size):
            for k in range(width):
                pulled[offset + i, k] = outer[k * size + i]


@kernel
def differentiate_block(
    matrix: Kernel, axes: Floats, factor: Floats, given: int, weight: float, rows: Floats,
    left: Floats, right: Floats, rank: int, derivatives: Kernel, offset: int,
) -> None:  # fmt: skip
    """Store a block's derivatives for its members' features, from row `offset` of `derivatives`.

    A block's likelihood is that of all its members less that of the given ones. With K = LLᵀ and
    U the own rows of L⁻¹, its derivative for K is UᵀU less the symmetric part of
    left·(L⁻ᵀ·D·L⁻¹·right)ᵀ, where D is 2 for the given rows and 1 for the others. `rows` is Uᵀ,
    and left·rightᵀ is Uᵀ·adjoint·columnsᵀ, of `rank` columns each. `factor` and `right` are
    overwritten.
    """
    size = axes.shape[1]
    blas.solve_lower(blas.L, blas.N, factor, size, right, size, rank, size)
    for k in range(rank):
        for i in range(given):
            right[k * size + i] *= 2.0
    blas.solve_lower(blas.L, blas.T, factor, size, right, size, rank, size)
    if given:
        blas.add_symmetric(0.0, 1.0, rows, rows[:0], size, size - given, factor)
    else:
        blas.invert(factor, size)
    # Entries off the diagonal stand for their mirror images too.
    blas.add_symmetric(2 * weight, -1.0, left, right, size, rank, factor)
    for i in range(size):
        factor[i * size + i] /= 2
    by_axes, work = np.zeros(axes.shape), np.empty((len(matrix.kinds) + 3, BATCH + size))
    pull_back(matrix, axes, factor, derivatives, by_axes, work)
    for i in range(size):
        for k in range(len(axes)):
            derivatives.features[offset + i, k] = by_axes[k, i]


@kernel
def add_rows(total: Floats, index: Ints, rows: Floats) -> None:
    for i in range(len(index)):
        for k in range(rows.shape[1]):
            total[index[i], k] += rows[i, k]
