"""What whitening needs to know of a set of sites, whatever the correlation. Each is found once."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from spatialres.arrays import Floats, Ints
from spatialres.data.sites.sites import Sites
from spatialres.errors import SpatialResError
from spatialres.whitening.ordering import maxmin_order, shuffled_by_value
from spatialres.whitening.plan import BlockPlan, Reach
from spatialres.whitening.series import SeriesPlan

Plan = BlockPlan | SeriesPlan

# From the cheapest to the most accurate; each costs about five times the one before.
REACHES = (Reach(32, 6, 4), Reach(96, 16, 10), Reach(224, 40, 24), Reach(500, 90, 56))
EXACT_ROWS = 3000


@dataclass(frozen=True, eq=False)
class Layout:
    """Orders and plans for these sites. `values` settle the order of rows that share a site."""

    sites: Sites
    values: Floats | None = None
    _plans: dict[Any, Any] = field(default_factory=dict, repr=False)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Layout, (self.sites, self.values)  # Plans are large, and quick to find again.

    @cached_property
    def order(self) -> Ints:
        return maxmin_order(self.sites.local_points, self.sites.groups, self.values)

    @property
    def small(self) -> bool:
        """Whether exact whitening is quick enough to be the default."""
        sizes = self.sites.group_sizes.astype(float)
        return sizes.max() <= 200 or (sizes.max() <= EXACT_ROWS and (sizes**3).sum() <= 1e11)

    def blocks(self, reach: Reach | None) -> BlockPlan:
        """The Vecchia plan with this reach, or the exact plan for None."""
        if reach not in self._plans:
            points, groups = self.sites.local_points, self.sites.groups
            self._plans[reach] = (
                BlockPlan.exact(self.order, groups)
                if reach is None
                else BlockPlan.vecchia(points, groups, self.order, reach)
            )
        return self._plans[reach]

    def series(self, scale: str) -> SeriesPlan:
        """The plan for gaps in whole "steps", in "elapsed" time, or of "none" that matter."""
        if scale not in self._plans:
            self._plans[scale] = self._series(scale)
        return self._plans[scale]

    def _series(self, scale: str) -> SeriesPlan:
        sites, clock = self.sites, self.sites.clock
        if scale == "none":
            keys: list[Any] = [] if clock.origin == "position" else [clock.elapsed]
            if self.values is not None:
                keys.insert(0, shuffled_by_value(self.values, *keys, sites.groups))
            order = np.lexsort([*keys, sites.groups])
            return SeriesPlan.of(order, sites.groups, np.zeros(len(sites)))
        times = clock.ticks.astype(float) if scale == "steps" else clock.elapsed
        return SeriesPlan.of(sites.time_order(times), sites.groups, times)

    @cached_property
    def _by_site(self) -> tuple[Ints, Ints]:
        """Rows sorted by site, and the number of each one's site."""
        sites = self.sites
        grid = np.rint(sites.local_points / (sites.rounding or 1.0))
        order = np.lexsort([*grid.T, sites.groups])
        moved = np.diff(grid[order], axis=0).any(axis=1) | (np.diff(sites.groups[order]) != 0)
        return order, np.concatenate([[0], np.cumsum(moved)])

    @cached_property
    def duplicates(self) -> Ints:
        """The rows that share their site with another of their group."""
        order, site = self._by_site
        return order[np.bincount(site)[site] > 1]

    @cached_property
    def copies(self) -> Ints:
        """The rows that share both their site and their values with another."""
        order, site = self._by_site
        shared = np.bincount(site)[site] > 1
        if self.values is None or not shared.any():
            return order[:0]
        whole = np.column_stack([site[shared], self.values[order[shared]]])
        _, kind, counts = np.unique(whole, axis=0, return_inverse=True, return_counts=True)
        return order[shared][counts[kind.ravel()] > 1]

    @cached_property
    def spacing(self) -> tuple[float, float]:
        """The least and the median distance from a site to the nearest other of its group."""
        from scipy.spatial import KDTree

        order, site = self._by_site
        distinct = order[np.diff(site, prepend=-1) > 0]
        points = self.sites.apart()[distinct]
        tree = KDTree(points, leafsize=64, balanced_tree=False, compact_nodes=False)
        probes = points[:: len(points) // 10_000 + 1]
        nearest = tree.query(probes, k=2, distance_upper_bound=1.5 * self.sites.diagonal)[0][:, 1]
        nearest = nearest[np.isfinite(nearest)]
        if not len(nearest):
            raise SpatialResError(
                "No two rows of one group are at different sites, so there is no distance to "
                "model. Check coords and groups."
            )
        return float(nearest.min()), float(np.median(nearest))

    @cached_property
    def extent(self) -> float:
        """The longest diagonal of any group's bounding box."""
        order = self._by_site[0]
        starts = np.flatnonzero(np.diff(self.sites.groups[order], prepend=-1))
        points = self.sites.local_points[order]
        sides = np.maximum.reduceat(points, starts) - np.minimum.reduceat(points, starts)
        return float(np.linalg.norm(sides, axis=1).max())
