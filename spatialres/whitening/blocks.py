"""The whitener of every spatial solver: one Cholesky factor for each block of a plan."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from spatialres.arrays import Floats, Ints
from spatialres.compiled import kernel
from spatialres.parallel import map_tiles, serial_blas
from spatialres.whitening import blas, dense
from spatialres.whitening.dense import Covariance
from spatialres.whitening.plan import BlockPlan, Blocks
from spatialres.whitening.rows import Rows, add_precision, invert_rows, solve_rows, take


@dataclass(frozen=True, eq=False)
class BlockWhitener:
    """Every operation streams through the blocks, so W is never held whole."""

    plan: BlockPlan
    covariance: Covariance

    def whiten(self, columns: Floats) -> tuple[Floats, float]:
        columns = np.ascontiguousarray(columns)
        whitened = np.zeros_like(columns)
        shared = (self.covariance, self.plan.blocks, columns, whitened)
        with serial_blas():
            logdet = sum(map_tiles(_whiten_tile, shared, self.plan.tiles, label="Factoring"))
        return whitened, logdet

    def color(self, noise: Floats) -> Floats:
        noise, colored = np.ascontiguousarray(noise), np.zeros(noise.shape)
        with serial_blas():
            for rows in self._rows_of_w():
                solve_rows(rows, noise, colored)
        return colored

    def precision(self, columns: Floats) -> tuple[Floats, Floats]:
        columns = np.ascontiguousarray(columns)
        solved, diagonal = np.zeros(columns.shape), np.zeros(len(columns))
        with serial_blas():
            for rows in self._rows_of_w():
                add_precision(rows, columns, solved, diagonal)
        return solved, diagonal

    def _rows_of_w(self) -> Iterator[Rows]:
        dense.check_dense(self.plan.sizes.max(), copies=2)
        return map_tiles(_tile_rows, self, self.plan.tiles, label="Factoring")


def _whiten_tile(shared: tuple[Covariance, Blocks, Floats, Floats], tile: tuple[int, int]) -> float:
    covariance, blocks, columns, whitened = shared
    first, last = tile
    if last - first == 1:  # It may be large enough to need tiles of its own.
        factor = dense.factor(covariance, _index(blocks, first))
        return _whiten_block(factor, blocks, first, columns, whitened)
    logdet = _whiten_blocks(covariance, blocks, first, last, columns, whitened)
    if np.isnan(logdet):
        raise dense.singular(covariance)
    return logdet


def _tile_rows(whitener: BlockWhitener, tile: tuple[int, int]) -> Rows:
    blocks, (first, last) = whitener.plan.blocks, tile
    sizes = whitener.plan.sizes[first:last]
    offsets = np.concatenate([[0], np.cumsum(sizes * (sizes - blocks.given[first:last]))])
    rows = Rows(blocks, first, offsets, np.zeros(offsets[-1]))
    for block in range(first, last):
        invert_rows(dense.factor(whitener.covariance, _index(blocks, block)), rows, block)
    return rows


def _index(blocks: Blocks, block: int) -> Ints:
    return blocks.members[blocks.bounds[block] : blocks.bounds[block + 1]]


@kernel
def _whiten_blocks(
    covariance: Covariance, blocks: Blocks, first: int, last: int, columns: Floats, whitened: Floats
) -> float:
    largest = 0
    for block in range(first, last):
        largest = max(largest, blocks.bounds[block + 1] - blocks.bounds[block])
    factor, logdet = np.empty(largest * largest), 0.0
    for block in range(first, last):
        index = blocks.members[blocks.bounds[block] : blocks.bounds[block + 1]]
        if not dense.factor_small(covariance, index, factor):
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
