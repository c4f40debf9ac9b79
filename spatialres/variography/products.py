"""Pair sums over many columns at once, which find each pair's bin only once."""

from __future__ import annotations

import numpy as np

from spatialres.arrays import Floats
from spatialres.compiled import kernel
from spatialres.data.sites.sites import Sites
from spatialres.parallel import map_tiles
from spatialres.variography.bins import Bins
from spatialres.variography.pairs import (
    LEAF,
    Leaves,
    bin_of,
    keep_sector,
    leaves_within,
    measure,
    orient,
    sectors,
)


def replicate_sums(sites: Sites, columns: Floats, bins: Bins) -> Floats:
    """For each direction and bin: pairs, Σ distance, and then each column's Σ difference²."""
    leaves = Leaves.of(sites)
    shared = (leaves, np.ascontiguousarray(columns[leaves.order]), bins)
    tiles = leaves.tiles(columns.shape[1] / 8)
    return sum(map_tiles(_replicate_tile, shared, tiles, label="Envelope"), np.zeros(1))


def _replicate_tile(shared: tuple[Leaves, Floats, Bins], tile: tuple[int, int]) -> Floats:
    sums = np.zeros((*shared[2].shape, 2 + shared[1].shape[1]))
    _sum_replicates(*shared, *tile, sums)
    return sums


@kernel
def _sum_replicates(
    leaves: Leaves, columns: Floats, bins: Bins, first: int, last: int, sums: Floats
) -> None:
    axes, bounds, limits, table = leaves.axes, leaves.bounds, bins.limits, sectors(bins)
    distances, kept, offsets = np.zeros(LEAF), np.zeros(LEAF), np.zeros((3, LEAF))
    for one in range(first, last):
        for other in range(one, leaves.partner_end[one]):
            if not leaves_within(leaves, one, other, limits[-1]):
                continue
            for i in range(bounds[one], bounds[one + 1]):
                start = max(bounds[other], i + 1)
                count = bounds[other + 1] - start
                measure(axes, i, start, count, distances)
                orient(axes, i, start, count, bins.polar_stretch, offsets)
                for k in range(len(sums)):
                    if len(table):
                        keep_sector(
                            table, k, bins.bandwidth, bins.rounding, offsets, distances, count, kept
                        )
                    for j in range(count):
                        lag = bin_of(limits, kept[j] if len(table) else distances[j])
                        if 0 <= lag < len(limits) - 1:
                            target, mine, theirs = sums[k, lag, 2:], columns[i], columns[start + j]
                            sums[k, lag, 0] += 1.0
                            sums[k, lag, 1] += distances[j]
                            for r in range(len(target)):
                                target[r] += (mine[r] - theirs[r]) ** 2


def neighbor_products(sites: Sites, columns: Floats, bins: Bins) -> tuple[Floats, Floats]:
    """With U a bin's 0/1 matrix and B the columns: pairs, Σ distance, |U·B[:, :-1]|²; and BᵀUB."""
    leaves = Leaves.of(sites)
    shared = (leaves, np.ascontiguousarray(columns[leaves.order]), bins)
    tiles = [(k, min(k + 4, len(leaves.partner_end))) for k in range(0, len(leaves.partner_end), 4)]
    sums, inner = np.zeros((bins.shape[1], 3)), np.zeros((bins.shape[1], *columns.shape[1:] * 2))
    for more_sums, more_inner in map_tiles(_neighbor_tile, shared, tiles, label="Correlogram"):
        sums, inner = sums + more_sums, inner + more_inner
    return sums, inner


def _neighbor_tile(
    shared: tuple[Leaves, Floats, Bins], tile: tuple[int, int]
) -> tuple[Floats, Floats]:
    leaves, columns, bins = shared
    own = columns[leaves.bounds[tile[0]] : leaves.bounds[tile[1]]]
    sums, pushed = np.zeros((bins.shape[1], 3)), np.zeros((bins.shape[1], *own.shape))
    _sum_neighbors(leaves, columns, bins.limits, *tile, sums, pushed)
    sums[:, 2] = np.sum(pushed[..., :-1] ** 2, axis=(1, 2))
    return sums, own.T @ pushed


@kernel
def _sum_neighbors(
    leaves: Leaves, columns: Floats, limits: Floats, first: int, last: int,
    sums: Floats, pushed: Floats,
) -> None:  # fmt: skip
    bounds, distances = leaves.bounds, np.zeros(LEAF)
    for one in range(first, last):
        other = leaves.partner_end[one] - 1
        while other >= 0 and leaves.partner_end[other] == leaves.partner_end[one]:
            start, count = bounds[other], bounds[other + 1] - bounds[other]
            if leaves_within(leaves, one, other, limits[-1]):
                for i in range(bounds[one], bounds[one + 1]):
                    measure(leaves.axes, i, start, count, distances)
                    for j in range(count):
                        lag = bin_of(limits, distances[j])
                        if 0 <= lag < len(limits) - 1 and start + j != i:
                            sums[lag, 0] += 0.5  # Each pair is met from both ends.
                            sums[lag, 1] += 0.5 * distances[j]
                            for k in range(columns.shape[1]):
                                pushed[lag, i - bounds[first], k] += columns[start + j, k]
            other -= 1
