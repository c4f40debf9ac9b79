"""The pairs in a cone of directions, divided by how steeply they dip.

In layered ground the range along the layers is many times that across them. A level cone then
holds pairs from one layer, which are correlated, and pairs from different layers, which are not.
A model has to be fitted to each at its own dip, or the level range comes out far too short.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from spatialres.arrays import Floats
from spatialres.compiled import kernel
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
)

# A class holds the slopes within a factor of 2, from level to vertical in this many classes.
_CLASSES = 26
# The means of east², north², east × north and up² over a class's pairs.
MOMENTS = ["east2", "north2", "east_north", "up2"]
_SUMS = ["pairs", "lag", "kept", "gamma", *MOMENTS]
# Beside a robust estimator, a difference of over 3.5 standard deviations is an outlier.
_OUTLYING = 3.5**2


class Cones(NamedTuple):
    """The pairs behind the rows of a variogram's table that have this group and time lag."""

    leaves: Leaves
    values: Floats
    bins: Bins
    gamma: Floats  # Of each direction and bin.
    robust: bool
    time_lag: int
    group: Hashable

    def by_dip(self, table: pd.DataFrame) -> pd.DataFrame:
        """A row for each class of dip in each of its bins; `row` is that bin's place in `table`."""
        bins, rows = self.bins, self._rows_in(table)
        most = _OUTLYING * self.gamma if self.robust else np.full(bins.shape, np.inf)
        shared = self.leaves, np.ascontiguousarray(self.values[self.leaves.order]), bins, most
        tiles = map_tiles(_sum_tile, shared, self.leaves.tiles(), label="Pairs by dip")
        sums = sum(tiles, np.zeros((*bins.shape, _CLASSES, len(_SUMS))))
        held = np.nonzero((sums[..., _SUMS.index("kept")] > 0) & (rows >= 0)[..., None])
        classes = pd.DataFrame(sums[held], columns=_SUMS).assign(row=rows[held[:2]])
        classes["gamma"] /= classes.pop("kept")
        classes[["lag", *MOMENTS]] = classes[["lag", *MOMENTS]].div(classes["pairs"], axis=0)
        return classes

    def _rows_in(self, table: pd.DataFrame) -> np.ndarray:
        """For each direction and bin, the row of the table that has its γ, or −1."""
        own = np.full(len(table), np.asarray(table.get("time_lag", 0)) == self.time_lag)
        if "group" in table:
            own &= np.array([group == self.group for group in table["group"]])
        bins = self.bins
        directions = pd.MultiIndex.from_arrays([bins.azimuths, bins.dips])
        direction = directions.get_indexer(pd.MultiIndex.from_frame(table[["direction", "dip"]]))
        lag = pd.Index(bins.edges[1:]).get_indexer(table["upper"])
        own &= (direction >= 0) & (lag >= 0)
        own = np.flatnonzero(own & (table["gamma"].to_numpy() == self.gamma[direction, lag]))
        rows = np.full(bins.shape, -1)
        rows[direction[own], lag[own]] = own
        return rows


def divided_by_dip(table: pd.DataFrame, cones: Sequence[Cones]) -> pd.DataFrame:
    """Each bin's classes of dip, with their `share` of its pairs.

    Their γ is scaled so that its mean is the bin's own, whichever estimator gave that.
    """
    classes = pd.concat([each.by_dip(table) for each in cones], ignore_index=True)
    row = classes["row"].to_numpy()
    share = classes["pairs"] / np.bincount(row, classes["pairs"])[row]
    pooled = np.bincount(row, share * classes["gamma"])[row]
    scale = table["gamma"].to_numpy()[row] / np.where(pooled > 0, pooled, 1.0)
    return classes.assign(share=share, gamma=classes["gamma"] * scale)


def _sum_tile(shared: tuple[Leaves, Floats, Bins, Floats], tile: tuple[int, int]) -> Floats:
    sums = np.zeros((*shared[2].shape, _CLASSES, len(_SUMS)))
    _sum_by_dip(*shared, *tile, sums)
    return sums


@kernel
def _sum_by_dip(
    leaves: Leaves, values: Floats, bins: Bins, most: Floats, first: int, last: int, sums: Floats
) -> None:
    axes, bounds, limits = leaves.axes, leaves.bounds, bins.limits
    distances, kept, offsets = np.zeros(LEAF), np.zeros(LEAF), np.zeros((3, LEAF))
    for one in range(first, last):
        for other in range(leaves.first_partner[one], leaves.partner_end[one]):
            if not leaves_within(leaves, one, other, limits[-1]):
                continue
            for i in range(bounds[one], bounds[one + 1]):
                start = max(bounds[other], i + 1)
                count = bounds[other + 1] - start
                measure(axes, i, start, count, distances)
                orient(axes, i, start, count, bins.polar_stretch, offsets)
                for k in range(len(bins.sectors)):
                    keep_sector(bins, k, offsets, distances, count, kept)
                    for j in range(count):
                        if not limits[0] < kept[j] <= limits[-1]:
                            continue
                        lag = bin_of(limits, kept[j])
                        east, north, up = offsets[0, j], offsets[1, j], offsets[2, j]
                        steepness = (up * up + 1e-100) / (east * east + north * north + 1e-100)
                        # The offset keeps the slopes of a lattice off the classes' borders.
                        place = 0.5 * math.log2(steepness) + _CLASSES / 2 + 0.123
                        target = sums[k, lag, int(min(max(place, 0.0), _CLASSES - 1.0))]
                        gamma = 0.5 * (values[start + j] - values[i]) ** 2
                        target[0] += 1.0
                        target[1] += kept[j]
                        if gamma <= most[k, lag]:
                            target[2] += 1.0
                            target[3] += gamma
                        target[4] += east * east
                        target[5] += north * north
                        target[6] += east * north
                        target[7] += up * up
