"""A seeded sample of large data that keeps close pairs, which a plain sample would lose."""

import numpy as np

from spatialres.data.sites.sites import Sites
from spatialres.data.sites.sources import Sample

_CLUSTER = 8


def keep_close_pairs(sample: Sample, sites: Sites, size: int, seed: int) -> Sample:
    """At most `size` rows: random ones, each with its nearest neighbours among `sites`."""
    from scipy.spatial import KDTree

    if len(sites) <= size:
        return sample
    order = sample.settled_order(sites)
    points = sites.apart()[order]
    centres = np.random.default_rng(seed).choice(len(points), size // _CLUSTER, replace=False)
    tree = KDTree(points, leafsize=64, balanced_tree=False, compact_nodes=False)
    return sample.subset(np.unique(order[tree.query(points[centres], _CLUSTER)[1]]))
