"""Simple kriging: the mean and variance at new points, given all or the nearby observed ones."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spatialres.arrays import Floats, Ints
from spatialres.data.sites.tree import build_tree
from spatialres.families import correlate
from spatialres.parallel import map_tiles, serial_blas
from spatialres.whitening import blas, dense
from spatialres.whitening.dense import Covariance
from spatialres.whitening.neighbors import LEVEL_GROWTH, Search, conditioning_set

_TARGETS, _NEAR, _FAR, _MOST_GIVEN = 128, 150, 24, 1200


class _Job(NamedTuple):
    covariance: Covariance
    columns: Floats
    targets: Floats
    means: Floats
    variances: Floats


def interpolate(
    covariance: Covariance,
    order: Ints,
    groups: Ints,
    columns: Floats,
    targets: Floats,
    target_groups: Ints,
    exact: bool,
) -> tuple[Floats, Floats]:
    """The mean of `columns`, and the share of the variance that is left, at each target.

    `order` is the max-min order by group. A target whose group has no rows is told nothing.
    """
    means, variances = np.zeros((len(targets), columns.shape[1])), np.ones(len(targets))
    covariance, groups = covariance._replace(points=covariance.points[order]), groups[order]
    job = _Job(covariance, columns[order], targets, means, variances)
    known = np.flatnonzero(np.isin(target_groups, groups))
    if not len(known):
        return means, variances
    # Sorted first, so that the blocks do not depend on the order of the new rows.
    known = known[np.lexsort(targets[known].T)]
    tiling = build_tree(targets[known], target_groups[known], len(known) if exact else _TARGETS)
    blocks = [known[tiling.order[tiling.first[k] : tiling.last[k]]] for k in tiling.leaves()]
    with serial_blas():
        if exact:
            for block in blocks:
                group = target_groups[block[0]]
                _condition(job, np.arange(*np.searchsorted(groups, [group, group + 1])), block)
        else:
            shared = (job, Search.of(covariance.points, groups), target_groups)
            tiles = [blocks[k : k + 8] for k in range(0, len(blocks), 8)]
            list(map_tiles(_condition_on_neighbors, shared, tiles, label="Kriging"))
    return means, variances


def _condition_on_neighbors(shared: tuple[_Job, Search, Ints], blocks: list[Ints]) -> None:
    job, search, target_groups = shared
    waiting = list(blocks)
    while waiting:
        block = waiting.pop()
        group, targets = target_groups[block[0]], job.targets[block]
        first, last = search.tree.first[group], search.tree.last[group]
        # Each coarser level looks twice as far, and so across any gap that a target lies in.
        levels = [(last - first) // LEVEL_GROWTH**k for k in range(12)]
        found = [
            conditioning_set(search, group, targets, first + size, 0, _FAR if k else _NEAR, 0)
            for k, size in enumerate(levels)
            if size >= _FAR or not k
        ]
        given = np.unique(np.concatenate(found))
        if len(given) <= _MOST_GIVEN or len(block) == 1:
            _condition(job, given, block)
        else:  # These targets are too far apart to share neighbours.
            along = np.argsort(targets[:, np.argmax(np.ptp(targets, axis=0))], kind="stable")
            waiting += np.array_split(block[along], 2)


def _condition(job: _Job, given: Ints, block: Ints) -> None:
    size, width = len(given), job.columns.shape[1]
    factor = dense.factor(job.covariance, given)
    whitened = np.ascontiguousarray(job.columns[given].T)
    blas.solve_lower(blas.L, blas.N, factor, size, whitened.reshape(-1), size, width, size)
    chunks = [block[k : k + 512] for k in range(0, len(block), 512)]
    list(map_tiles(_condition_chunk, (job, given, factor, whitened), chunks, label="Kriging"))


def _condition_chunk(shared: tuple[_Job, Ints, Floats, Floats], chunk: Ints) -> None:
    from scipy.spatial.distance import cdist

    job, given, factor, whitened = shared
    covariance, size = job.covariance, len(given)
    cross = cdist(job.targets[chunk], covariance.points[given], "sqeuclidean")
    correlate(covariance.family, covariance.table, cross.reshape(-1))
    cross *= covariance.signal
    blas.solve_lower(blas.L, blas.N, factor, size, cross.reshape(-1), size, len(chunk), size)
    job.means[chunk] = cross @ whitened.T
    job.variances[chunk] = 1 - np.einsum("ij,ij->i", cross, cross)
