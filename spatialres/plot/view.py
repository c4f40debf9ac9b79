"""How coordinates are laid on the page, so that a map has its true shape."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import FuncFormatter, MaxNLocator

from spatialres.arrays import Floats
from spatialres.data.sites.crs import headings, parse_crs
from spatialres.data.sites.space import Space
from spatialres.errors import SpatialResError
from spatialres.plot.style import GREY, distances, label


@dataclass(frozen=True)
class View:
    """Projected data with north up; degrees cut where there are no data; a pole from above."""

    space: Space
    west: float = -180.0  # Where longitudes are cut.
    aspect: float = 1.0
    polar: Any = None

    @classmethod
    def of(cls, space: Space, coordinates: Floats) -> View:
        if not space.geographic:
            return cls(space)
        lon, lat = np.degrees(space.radians(coordinates))
        around = np.unique(lon % 360)
        gaps = np.diff(around, append=around[0] + 360)
        if (lat.min() > 45 or lat.max() < -45) and gaps.max() < 240:
            from pyproj import Proj

            return cls(space, polar=Proj(proj="aeqd", lat_0=90 * np.sign(lat[0]), units="km"))
        if gaps.max() < 30:  # All round the globe.
            return cls(space)
        first = (around[(np.argmax(gaps) + 1) % len(around)] + 180) % 360 - 180
        middle = np.radians(lat.min() + lat.max()) / 2
        return cls(space, first - gaps.max() / 2, 1 / max(np.cos(middle), 0.01))

    @property
    def _order(self) -> list[int]:
        """Which coordinate runs across the page, and which up it."""
        return [0, 1] if headings(self.space.crs)[0, 0] else [1, 0]

    def place(self, coordinates: Floats) -> Floats:
        """Positions on the page."""
        if not self.space.geographic:
            return coordinates[:, self._order]
        lon, lat = np.degrees(self.space.radians(coordinates))
        if self.polar is not None:
            return np.column_stack(self.polar(lon, lat))
        return np.column_stack([(lon - self.west) % 360 + self.west, lat])

    def frame(self, ax: Axes, outline: Any) -> None:
        """Set the aspect, ticks and labels, and draw the outline behind the data."""
        if outline is not None:
            self._outline(ax, outline)
        # A straight transect still needs room across it.
        (left, right), (bottom, top) = sorted(ax.get_xlim()), sorted(ax.get_ylim())
        if (top - bottom) * self.aspect < (right - left) / 5:
            ax.set_ylim((bottom + top) / 2 + np.array([-1, 1]) * (right - left) / 10 / self.aspect)
        elif right - left < (top - bottom) * self.aspect / 5:
            ax.set_xlim((left + right) / 2 + np.array([-1, 1]) * (top - bottom) / 10 * self.aspect)
        ax.set_aspect(self.aspect)
        ax.ticklabel_format(style="plain", useOffset=False)
        ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        if self.polar is not None:
            label(ax, "From the pole towards 90° E (km)", "From the pole along 0° and 180° (km)")
        elif self.space.geographic:
            wrapped = FuncFormatter(lambda x, _: f"{180 - (180 - x) % 360:.8g}".replace("-", "−"))
            if max(np.abs(ax.get_xlim())) > 180 and self.west != -180:
                ax.xaxis.set_major_formatter(wrapped)
            label(ax, "Longitude (° E)", "Latitude (° N)")
        else:
            extent = max(right - left, top - bottom)
            for axis, k in zip((ax.xaxis, ax.yaxis), self._order, strict=True):
                distances(axis, self.space.axes[k], self.space.unit.name, extent)
            for axis, sense in zip(
                (ax.xaxis, ax.yaxis), headings(self.space.crs).sum(axis=0), strict=True
            ):
                if sense < 0:
                    axis.set_inverted(True)

    def _outline(self, ax: Axes, outline: Any) -> None:
        import shapely

        crs = parse_crs(getattr(outline, "crs", None))
        if crs is not None and self.space.crs is None:
            raise SpatialResError("The outline has a CRS and the data have none. Give their crs.")
        if crs is not None:
            outline = outline.to_crs(self.space.crs)
        shapes = shapely.get_parts(np.array(getattr(outline, "geometry", outline), object).ravel())
        areas = shapely.get_type_id(shapes) == shapely.GeometryType.POLYGON
        lines: list[Floats] = []
        for line in [*shapely.get_rings(shapes[areas]), *shapes[~areas]]:
            xy = self.place(shapely.get_coordinates(line))
            wraps = self.space.geographic and self.polar is None
            lines += np.split(xy, np.flatnonzero(wraps & (np.abs(np.diff(xy[:, 0])) > 180)) + 1)
        # An outline of the whole country must not shrink the data to a dot.
        near = all(
            ax.dataLim.expanded(2, 2).contains(*corner)
            for xy in lines
            for corner in (xy.min(0), xy.max(0))
        )
        ax.add_collection(LineCollection(lines, colors=GREY, linewidths=0.8, zorder=1), near)
        ax.autoscale_view()
