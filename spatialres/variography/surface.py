"""The variogram map: semivariance by lag east and north, which shows anisotropy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd

from spatialres.arrays import Floats
from spatialres.compiled import kernel
from spatialres.data.sites.sites import Where
from spatialres.data.sites.sources import read_sample
from spatialres.display import Displayed, with_unit
from spatialres.errors import SpatialResError, check_count
from spatialres.parallel import map_tiles
from spatialres.variography.bins import Bins, no_pairs
from spatialres.variography.pairing import default_residuals, in_space
from spatialres.variography.pairs import LEAF, Leaves, leaves_within, orient


@dataclass(frozen=True, eq=False, repr=False)
class VariogramMap(Displayed):
    """`table` has `dx`, `dy`, `gamma` and `pairs` for each square cell, `width` wide, with pairs.

    It is symmetric about the origin, since a pair has no head or tail.
    """

    table: pd.DataFrame
    label: str
    unit: str | None
    width: float

    def _parts(self) -> list[str | pd.DataFrame]:
        cells = f"cells {with_unit(self.width, self.unit)} wide"
        return [f"Variogram map of {self.label}", cells, self.table]


def variogram_map(
    source: Any,
    values: Any = None,
    *,
    cutoff: float | None = None,
    bins: int = 7,
    residuals: str | None = None,
    **where: Unpack[Where],
) -> VariogramMap:
    """The semivariance in cells of lag: `bins` each way from the central one, out to `cutoff`."""
    sample = read_sample(source, values, default_residuals(source, residuals), where).varying()
    sites, side = in_space(source, sample, where).sites, check_count("bins", bins)
    if sites.points.shape[1] == 1 or side > 200:
        raise SpatialResError("A variogram map needs two or three coordinates, and 1 to 200 bins.")
    binning, leaves = Bins.of(sites, cutoff, side), Leaves.of(sites)
    shared = (leaves, sample.values[leaves.order], binning)
    sums = sum(map_tiles(_map_tile, shared, leaves.tiles(3), label="Variogram map"), np.zeros(1))
    sums = sums + sums[::-1, ::-1]
    sums[side, side] /= 2
    east, north = np.nonzero(sums[..., 0])
    if not len(east):
        raise no_pairs(sites, binning)
    pairs, squares = sums[east, north].T
    width = float(binning.edges[1])
    table = pd.DataFrame({"dx": (east - side) * width, "dy": (north - side) * width})
    table = table.assign(gamma=squares / pairs / 2, pairs=pairs.astype(np.int64))
    return VariogramMap(table, sample.label, sites.located()[0].unit.name, width)


def _map_tile(shared: tuple[Leaves, Floats, Bins], tile: tuple[int, int]) -> Floats:
    size = 2 * shared[2].shape[1] + 1
    sums = np.zeros((size, size, 2))
    _sum_cells(*shared, *tile, sums)
    return sums


@kernel
def _sum_cells(
    leaves: Leaves, values: Floats, bins: Bins, first: int, last: int, sums: Floats
) -> None:
    bounds, offsets = leaves.bounds, np.zeros((3, LEAF))
    side, width = len(sums) // 2, bins.edges[1]
    reach = (side + 0.5) * width * np.sqrt(2.0) + 2 * bins.rounding
    for one in range(first, last):
        for other in range(one, leaves.partner_end[one]):
            if not leaves_within(leaves, one, other, reach):
                continue
            for i in range(bounds[one], bounds[one + 1]):
                start = max(bounds[other], i + 1)
                count = bounds[other + 1] - start
                orient(leaves.axes, i, start, count, bins.polar_stretch, offsets)
                for j in range(count):
                    dx, dy, dz = offsets[0, j], offsets[1, j], offsets[2, j]
                    # A lag on a cell's edge goes to the inner cell.
                    east = np.ceil((abs(dx) - bins.rounding) / width - 0.5)
                    north = np.ceil((abs(dy) - bins.rounding) / width - 0.5)
                    if max(east, north) <= side and dx * dx + dy * dy + dz * dz <= reach * reach:
                        x = side + int(east if dx > 0 else -east)
                        y = side + int(north if dy > 0 else -north)
                        sums[x, y, 0] += 1.0
                        sums[x, y, 1] += (values[start + j] - values[i]) ** 2
