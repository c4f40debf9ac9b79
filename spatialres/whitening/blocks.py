"""The whitener of every spatial solver: one Cholesky factor for each block of a plan."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spatialres.arrays import Floats, Ints
from spatialres.compiled import kernel
from spatialres.errors import check_memory
from spatialres.parallel import map_tiles, serial_blas
from spatialres.whitening import blas, dense
from spatialres.whitening.dense import Covariance
from spatialres.whitening.plan import BlockPlan, Blocks
from spatialres.whitening.stored import StoredFactor, take, unit_rows


@dataclass(frozen=True, eq=False)
class BlockWhitener:
    """Whitening streams through the blocks; the other operations store W."""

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
        return self.stored.solve(noise)

    def precision(self, columns: Floats) -> tuple[Floats, Floats]:
        return self.stored.precision(columns)

    @cached_property
    def stored(self) -> StoredFactor:
        """W itself."""
        plan = self.plan
        offsets = np.concatenate([[0], np.cumsum(plan.sizes * (plan.sizes - plan.blocks.given))])
        check_memory(
            8.0 * (offsets[-1] + plan.sizes.max() ** 2),
            "Storing the factor of the correlation matrix",
            "Use solver='vecchia', or fewer rows.",
        )
        stored = StoredFactor(plan.blocks, offsets, np.zeros(offsets[-1]))
        with serial_blas():
            list(map_tiles(_store_tile, (self.covariance, stored), plan.tiles, label="Factoring"))
        return stored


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


def _store_tile(shared: tuple[Covariance, StoredFactor], tile: tuple[int, int]) -> None:
    covariance, stored = shared
    for block in range(*tile):
        unit_rows(dense.factor(covariance, _index(stored.blocks, block)), stored, block)


def _index(blocks: Blocks, block: int) -> Ints:
    return blocks.index[blocks.bounds[block] : blocks.bounds[block + 1]]


@kernel
def _whiten_blocks(
    covariance: Covariance, blocks: Blocks, first: int, last: int, columns: Floats, whitened: Floats
) -> float:
    largest = 0
    for block in range(first, last):
        largest = max(largest, blocks.bounds[block + 1] - blocks.bounds[block])
    factor, logdet = np.empty(largest * largest), 0.0
    for block in range(first, last):
        index = blocks.index[blocks.bounds[block] : blocks.bounds[block + 1]]
        if not dense.factor_small(covariance, index, factor):
            return np.nan
        logdet += _whiten_block(factor, blocks, block, columns, whitened)
    return logdet


@kernel
def _whiten_block(
    factor: Floats, blocks: Blocks, block: int, columns: Floats, whitened: Floats
) -> float:
    index = blocks.index[blocks.bounds[block] : blocks.bounds[block + 1]]
    size, width, weight = len(index), columns.shape[1], blocks.weight[block]
    values = take(columns, index)
    blas.solve_lower(blas.L, blas.N, factor, size, values, size, width, size)
    logdet, scale = 0.0, np.sqrt(weight)
    for i in range(blocks.given[block], size):
        logdet += np.log(factor[i * size + i])
        for k in range(width):
            whitened[index[i], k] = scale * values[k * size + i]
    return 2 * weight * logdet
