"""Sparse spatial weights: nearest neighbours, a distance band, or the user's own."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree

from spatialres.errors import SpatialResError, check_count, check_memory
from spatialres.parallel import thread_count
from spatialres.sites.sites import Sites


def nearest_weights(sites: Sites, neighbors: int) -> sparse.csr_array:
    """1 for each site's nearest others in its group; all that tie with the last one count."""
    wanted, count = check_count("neighbors", neighbors), len(sites)
    if wanted >= count - 1 and sites.group_names is None:
        raise SpatialResError(f"With {count} rows, neighbors must be under {count - 1}.")
    points = sites.apart()
    tree = KDTree(points, balanced_tree=False)
    reach = 1.5 * sites.diagonal or 0.5
    waiting, asked, links = tree.indices, wanted + 2, []
    while len(waiting):
        check_memory(
            40.0 * len(waiting) * asked, "Listing tied neighbours", "Average repeated rows."
        )
        distances, found = tree.query(points[waiting], asked, 0, 2, reach, thread_count())
        close = distances <= np.minimum(distances[:, wanted, None] + sites.rounding, reach)
        settled = ~close[:, -1]
        row, rank = np.nonzero(close & settled[:, None] & (found != waiting[:, None]))
        links.append((waiting[row], found[row, rank]))
        waiting, asked = waiting[~settled], 2 * asked
    rows, columns = np.concatenate(links, axis=1)
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(count, count))


def band_weights(sites: Sites, distance: float | tuple[float, float]) -> sparse.csr_array:
    """1 for each pair of one group at most `distance` apart, or within (low, high]."""
    low, high = np.append(0.0, distance)[-2:]
    if not 0 <= low < high:
        raise SpatialResError(f"distance must be positive, or a rising pair, not {distance!r}.")
    points = sites.apart()
    tree, reach = KDTree(points), min(high + sites.rounding, 1.5 * sites.diagonal)
    probes = points[:: len(points) // 500 + 1]
    links = tree.query_ball_point(probes, reach, return_length=True).mean() * len(points)
    check_memory(60.0 * links, "This distance band", "Use a shorter one, or correlogram.")
    one, other = tree.query_pairs(reach, output_type="ndarray").T
    if low > 0:
        far = np.linalg.norm(points[one] - points[other], axis=1) > low + sites.rounding
        one, other = one[far], other[far]
    upper = sparse.csr_array((np.ones(len(one)), (one, other)), shape=(len(sites),) * 2)
    return upper + upper.T


def given_weights(sites: Sites, weights: Any) -> sparse.csr_array:
    """libpysal weights, matched to the rows by their ids, or a matrix in the frame's order."""
    ids = getattr(weights, "id_order", getattr(weights, "unique_ids", None))
    matrix = sparse.csr_array(getattr(weights, "sparse", weights), dtype=float)
    size, ids = matrix.shape[0], None if ids is None else pd.Index(ids)
    # Ids 0, 1, 2, … are libpysal's default, and mean positions whatever the frame's labels are.
    positional = ids is None or ids.equals(pd.RangeIndex(size))
    if matrix.shape[0] != matrix.shape[1]:
        raise SpatialResError(f"The weights must be square, not {matrix.shape}.")
    if positional and size == len(sites) + sites.dropped:
        rows = sites.rows
    elif positional and size == len(sites):
        rows = np.arange(size)
    elif ids is not None and sites.labels.is_unique and sites.labels.isin(ids).all():
        rows = ids.get_indexer(sites.labels)
    else:
        raise SpatialResError(
            f"The weights' {size:,} ids do not match the {len(sites):,} rows. Build them from "
            "the same frame."
        )
    links = matrix[rows][:, rows].tocoo()
    kept = (links.row != links.col) & (sites.groups[links.row] == sites.groups[links.col])
    return sparse.csr_array((links.data[kept], (links.row[kept], links.col[kept])), links.shape)
