"""Which pairs fall in which bin of distance and direction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spatialres.arrays import Floats
from spatialres.data.sites.sites import Sites
from spatialres.display import with_unit
from spatialres.errors import SpatialResError, check_count

MOST_BINS = 10_000


class Bins(NamedTuple):
    """Bin k holds the distances in (limits[k], limits[k + 1]]."""

    edges: Floats
    limits: Floats  # The edges, moved out by the rounding error of a distance.
    azimuths: Floats  # Degrees; empty for all directions at once.
    tolerance: float  # Radians.
    bandwidth: float
    rounding: float
    polar_stretch: float  # 0 on a plane.

    @classmethod
    def of(
        cls,
        sites: Sites,
        cutoff: float | None = None,
        bins: int | Sequence[float] | Floats = 15,
        directions: float | Sequence[float] | None = None,
        tolerance: float | None = None,
        bandwidth: float | None = None,
    ) -> Bins:
        space = sites.located()[0]
        edges = _edges(sites, cutoff, bins)
        limits = edges + sites.rounding
        if edges[0] == 0:
            limits[0] = -1.0
        azimuths = _azimuths(sites, directions)
        if not len(azimuths) and (tolerance is not None or bandwidth is not None):
            raise SpatialResError("tolerance and bandwidth apply only with directions=.")
        if tolerance is None:
            tolerance = 90 / len(azimuths) if len(azimuths) > 1 else 22.5
        if not 0 <= tolerance <= 90:
            raise SpatialResError(f"tolerance is a half-angle from 0 to 90°, not {tolerance!r}.")
        if bandwidth is not None and not bandwidth >= 0:
            raise SpatialResError(f"bandwidth is a distance and cannot be {bandwidth!r}.")
        return cls(
            edges,
            limits,
            azimuths,
            float(np.radians(tolerance)),
            np.inf if bandwidth is None else float(bandwidth),
            sites.rounding,
            space.polar_stretch if space.curved else 0.0,
        )

    @property
    def shape(self) -> tuple[int, int]:
        return max(len(self.azimuths), 1), len(self.edges) - 1


def no_pairs(sites: Sites, bins: Bins) -> SpatialResError:
    """The error for bins that are all empty."""
    which = " of one group" if sites.group_names is not None else ""
    which += " in these directions" if len(bins.azimuths) else ""
    cutoff = with_unit(bins.edges[-1], sites.located()[0].unit.name)
    return SpatialResError(f"No pairs{which} lie within the cutoff of {cutoff}. Give a larger one.")


def default_cutoff(sites: Sites, cutoff: float | None) -> float:
    """The given cutoff, or a third of the diagonal of the bounding box."""
    if cutoff is None:
        if sites.diagonal == 0:
            raise SpatialResError("All rows are at one site, so there are no distances to bin.")
        return sites.diagonal / 3
    if not 0 < cutoff < np.inf:
        raise SpatialResError(f"cutoff must be a positive distance, not {cutoff!r}.")
    return float(cutoff)


def _edges(sites: Sites, cutoff: float | None, bins: int | Sequence[float] | Floats) -> Floats:
    count = check_count("bins", bins) if np.ndim(bins) == 0 else np.size(bins) - 1  # type: ignore[arg-type]
    if count > MOST_BINS:
        raise SpatialResError(f"A variogram takes at most {MOST_BINS:,} bins, not {count:,}.")
    if np.ndim(bins) == 0:
        return np.linspace(0, default_cutoff(sites, cutoff), count + 1)
    edges = np.array(bins, dtype=float)
    rising = edges.ndim == 1 and count > 0 and (np.diff(edges) > 0).all()
    if not (rising and edges[0] >= 0 and edges[-1] < np.inf):
        raise SpatialResError("The edges of the bins must be two or more rising distances.")
    if cutoff is not None and not np.isclose(cutoff, edges[-1]):
        raise SpatialResError("The last edge of the bins is the cutoff. Give edges or a cutoff.")
    return edges


def _azimuths(sites: Sites, directions: float | Sequence[float] | None) -> Floats:
    if directions is None:
        return np.zeros(0)
    if sites.points.shape[1] == 1:
        raise SpatialResError("Directions need two or three coordinates.")
    azimuths = np.array(directions, dtype=float).ravel()
    if not 0 < len(azimuths) <= 180 or not np.isfinite(azimuths).all():
        raise SpatialResError("directions takes 1 to 180 azimuths, in degrees from north.")
    if len(np.unique(azimuths % 180)) < len(azimuths):
        raise SpatialResError("Two directions are the same: a pair at 0° is also at 180°.")
    return azimuths
