"""The grid of a map: its CRS, its cells, and the outline to which it is clipped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from spatialres.data.cell_grid import Area, centres, read_area, shapes_in, unit_of
from spatialres.data.covariates import edges
from spatialres.data.sites.crs import CrsLike, parse_crs
from spatialres.data.sites.longitudes import full_turn
from spatialres.data.sites.rasters import Raster
from spatialres.data.sites.sites import Sites
from spatialres.messages.errors import SpatialResError
from spatialres.numerics.arrays import Floats, Mask

if TYPE_CHECKING:
    from geopandas import GeoSeries
    from pyproj import CRS

# More cells than this would take hours, and are most likely a cell size in the wrong unit.
_MOST_CELLS = 2_000_000_000
_USUAL_CELLS = 250  # At least, along the longer side of a map whose cell is not given.
# An edge is cut to this share of the outline's extent, so that it bends in a new CRS.
_PIECES = 100


class MapGrid(NamedTuple):
    """The centres of the columns, from the west, and of the rows, from the north."""

    x: Floats
    y: Floats
    crs: CRS | None
    outline: bytes | None  # As WKB, since a prepared geometry must not be shared among threads.

    @classmethod
    def of(
        cls,
        sites: Sites,
        outline: Area | None,
        cell: float | Sequence[float] | None,
        crs: CrsLike | None,
        rasters: list[Raster],
    ) -> MapGrid:
        """The arguments are those of `Fit.map`, and `rasters` are its covariates."""
        import geopandas
        import shapely

        if sites.space is None or len(sites.space.axes) < 2:
            raise SpatialResError("A map needs a fit with two coordinates. Give them in coords=.")
        space, coordinates = sites.located()
        if outline is not None:
            shapes = _enclosed(shapes_in(outline, space.crs))
        elif rasters:
            (west, east), (south, north) = (edges(a)[[0, -1]] for a in (rasters[0].x, rasters[0].y))
            shapes = geopandas.GeoSeries(
                [shapely.box(west, south, east, north)], crs=rasters[0].crs
            )
        else:
            shapes = geopandas.GeoSeries.from_xy(*coordinates[:, :2].T, crs=space.crs)
        shapes = shapes.set_crs(space.crs) if shapes.crs is None else shapes
        own_grid = bool(rasters) and cell is None and crs is None
        if own_grid:
            system = rasters[0].crs or space.crs or shapes.crs
        else:
            system = _system(crs, [space.crs, shapes.crs, *(each.crs for each in rasters)])
        if crs is not None and space.crs is None:
            raise SpatialResError("The fit has no CRS to reproject from. Fit again with crs=.")
        if own_grid and outline is None:
            x, y = np.sort(rasters[0].x), np.sort(rasters[0].y)[::-1]
            return cls(x, y, system, None)
        shape = read_area(_reprojected(shapes, system))[0]
        if own_grid:
            if (steps := rasters[0].steps) is not None:  # This refuses too many cells.
                centres(shape, system, np.abs(steps).tolist(), _MOST_CELLS, _MOST_CELLS)
            x, y = _aligned(rasters[0], shape.bounds, full_turn(system))
        else:
            cell = _usual_cell(shape.bounds) if cell is None else cell
            x, y = centres(shape, system, cell, _MOST_CELLS, _MOST_CELLS)
        if min(len(x), len(y)) < 2:
            raise SpatialResError(
                f"The map would have {len(x)} by {len(y)} cells, and needs two or more each way. "
                f"Check the outline, and give a smaller cell, which is in {unit_of(system)}."
                + (_in_metres(shape.bounds) if system is not None and system.is_geographic else "")
            )
        return cls(x, y, system, shapely.to_wkb(shape))

    @property
    def cell(self) -> list[float]:
        """The width and height of a cell."""
        return [float(np.ptp(axis)) / (len(axis) - 1) for axis in (self.x, self.y)]

    def inside(self, x: Floats, y: Floats) -> Mask:
        """Which of these centres lie within the outline."""
        import shapely

        if self.outline is None:
            return np.ones(len(x), dtype=bool)
        shape = shapely.from_wkb(self.outline)
        shapely.prepare(shape)
        return shapely.intersects_xy(shape, x, y)

    def areas(self, x: Floats, y: Floats) -> Floats:
        """The true areas of the cells with these centres, in m²."""
        from pyproj import Transformer

        if self.crs is None:
            raise SpatialResError("Cells have no area in metres without a CRS. Give one with crs=.")
        dx, dy = self.cell
        if self.crs.ellipsoid is None:  # A local grid, such as a mine's.
            return np.full(len(x), dx * dy * self.crs.axis_info[0].unit_conversion_factor ** 2)
        to_earth = Transformer.from_crs(self.crs, 4978, always_xy=True).transform

        def across(east: float, north: float) -> Floats:
            """A side of each cell as a vector in space, from the middle 2% of it."""
            one, other = (to_earth(x + k * east, y + k * north, 0 * x) for k in (-0.01, 0.01))
            return np.subtract(other, one).T / 0.02

        return np.linalg.norm(np.cross(across(dx, 0), across(0, dy)), axis=1)


def _system(given: CrsLike | None, candidates: list[CRS | None]) -> CRS | None:
    """The first that is projected, since a cell is far more often meant in metres than degrees."""
    if given is not None:
        return parse_crs(given)
    known = [each for each in candidates if each is not None]
    return next((each for each in known if not each.is_geographic), next(iter(known), None))


def _reprojected(shapes: GeoSeries, crs: CRS | None) -> GeoSeries:
    import geopandas
    import shapely

    if crs is None or shapes.crs is None or shapes.crs == crs:
        return shapes.set_crs(crs, allow_override=True)
    if (shapely.get_dimensions(shapes.to_numpy()) == 2).any():
        shape = read_area(shapes)[0]
        longest = np.ptp(np.reshape(shape.bounds, (2, 2)), axis=0).max() / _PIECES
        shapes = geopandas.GeoSeries([shapely.segmentize(shape, longest)], crs=shapes.crs)
    return shapes.to_crs(crs)


def _enclosed(shapes: GeoSeries) -> GeoSeries:
    """The area within a boundary that was drawn as lines. Other shapes stay as they are."""
    import geopandas
    import shapely

    parts = shapely.force_2d(shapely.get_parts(shapes.to_numpy()))
    parts = parts[~shapely.is_empty(parts)]
    if not len(parts) or (shapely.get_dimensions(parts) != 1).any():
        return shapes
    if not shapely.is_closed(parts).all():
        parts = shapely.get_parts(shapely.line_merge(shapely.multilinestrings(parts)))
    if not shapely.is_closed(parts).all():
        raise SpatialResError(
            "The outline has lines that do not close, and so encloses no area. Give polygons."
        )
    return geopandas.GeoSeries([shapely.build_area(shapely.union_all(parts))], crs=shapes.crs)


def _in_metres(bounds: Sequence[float]) -> str:
    """Advice on the UTM zone in which these bounds, in degrees, lie."""
    longitude, latitude = np.reshape(bounds, (2, 2)).mean(axis=0)
    code = (32601 if latitude >= 0 else 32701) + int((longitude + 180) // 6 % 60)
    return (
        " For a cell in metres, give the map a projected CRS, such as its UTM zone: "
        f"fit.map(crs={code}) or --map-crs {code}."
    )


def _aligned(raster: Raster, bounds: Sequence[float], turn: float | None) -> tuple[Floats, Floats]:
    """A raster's centres within some bounds, whose longitudes may be written in another way.

    An even grid is continued past the raster's edge, so that the part of an outline which it does
    not cover is seen to be empty.
    """
    west, south, east, north = bounds
    x, y = raster.x, raster.y
    x = x if turn is None else x - turn * np.floor((x - west) / turn)

    def within(own: Floats, low: float, high: float, step: float | None) -> Floats:
        if step is None:
            return np.unique(own[(low <= own) & (own <= high)])
        start, step = own[np.abs(own - (low + high) / 2).argmin()], abs(step)
        first, last = np.ceil((low - start) / step), np.floor((high - start) / step)
        return start + step * np.arange(first, last + 1)

    dx, dy = raster.steps or (None, None)
    return within(x, west, east, dx), within(y, south, north, dy)[::-1]


def _usual_cell(bounds: Sequence[float]) -> float:
    """1, 2 or 5 times a power of ten."""
    largest = max(bounds[2] - bounds[0], bounds[3] - bounds[1]) / _USUAL_CELLS
    sizes = 10.0 ** np.floor(np.log10(largest)) * np.array([1, 2, 5])
    return float(sizes[max(np.searchsorted(sizes, largest, side="right") - 1, 0)])
