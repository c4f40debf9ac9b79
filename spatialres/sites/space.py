"""The space in which distances are measured: a plane, or the Earth's ellipsoid."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from spatialres.arrays import Floats
from spatialres.errors import SpatialResError

if TYPE_CHECKING:
    from pyproj import CRS

_TOLERATED_DISTORTION = 0.02
_SHORT_NAMES = {"metre": "m", "meter": "m", "kilometre": "km", "foot": "ft"}


@dataclass(frozen=True)
class Unit:
    """A unit of distance. Without a CRS it has no name, and only `box` tells it from another."""

    name: str | None = None
    metres: float | None = None
    box: tuple[float, ...] = field(default=(), compare=False)  # Corners of planar coordinates.

    def factor_to(self, other: Unit) -> float:
        """What a distance in this unit is multiplied by to be in `other`."""
        if self.metres and other.metres:
            return self.metres / other.metres
        if not self.metres and not other.metres:
            return 1.0
        if self.box and len(self.box) == len(other.box):
            mine, theirs = np.reshape(self.box, (2, -1)), np.reshape(other.box, (2, -1))
            if np.abs(mine - theirs).max() <= np.ptp(mine, axis=0).max() / 4:
                return 1.0  # The same numbers, with and without their CRS.
        unknown = "an unstated unit"
        raise SpatialResError(
            f"This correlation's range is in {self.name or unknown}, and these coordinates are in "
            f"{other.name or unknown}. Give both data sets their crs, or build a new correlation "
            "with the range in the data's unit."
        )


@dataclass(frozen=True, eq=False)
class Space:
    """Turns coordinates into points whose straight-line distances are the ones we want."""

    axes: tuple[str, ...]
    crs: CRS | None = None
    unit: Unit = field(default_factory=Unit)
    curved: bool = False  # Points are Earth-centred.
    compass: Floats | None = None  # East, north and up at the centre of curved data, as rows.

    @classmethod
    def around(cls, coordinates: Floats, axes: tuple[str, ...], crs: CRS | None) -> Space:
        """The space that suits these coordinates."""
        box = (*coordinates.min(axis=0).tolist(), *coordinates.max(axis=0).tolist())
        if crs is None:
            return cls(axes, unit=Unit(box=box))
        if crs.is_geographic:
            space = cls(axes, crs, Unit("km", 1000.0), curved=True)
        else:
            axis = crs.axis_info[0]
            name = _SHORT_NAMES.get(axis.unit_name, axis.unit_name)
            space = cls(axes, crs, Unit(name, axis.unit_conversion_factor, box))
            if not crs.is_projected or space._distortion(coordinates) <= _TOLERATED_DISTORTION:
                return space
            space = replace(space, curved=True)
        x, y, z = space.embed(coordinates).mean(axis=0)
        lon, lat = np.arctan2(y, x), np.arctan2(z * space.polar_stretch, np.hypot(x, y))
        east = np.array([-np.sin(lon), np.cos(lon), 0.0])
        up = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
        return replace(space, compass=np.array([east, np.cross(up, east), up]))

    @property
    def geographic(self) -> bool:
        return self.crs is not None and self.crs.is_geographic

    @property
    def _ellipsoid(self) -> tuple[float, float]:
        assert self.crs is not None and self.crs.ellipsoid is not None
        return self.crs.ellipsoid.semi_major_metre, self.crs.ellipsoid.semi_minor_metre

    @property
    def polar_stretch(self) -> float:
        """Multiplies a point's z to turn its position into the direction of its vertical."""
        major, minor = self._ellipsoid
        return (major / minor) ** 2

    def embed(self, coordinates: Floats) -> Floats:
        """Points for these coordinates."""
        return self._earth_centred(coordinates) if self.curved else coordinates

    def upright(self, points: Floats) -> Floats:
        """Points turned so that x is east and y is north at the centre of the data."""
        return points if self.compass is None else points @ self.compass.T

    def radians(self, coordinates: Floats) -> tuple[Floats, Floats]:
        """Longitude and latitude."""
        assert self.crs is not None and self.crs.geodetic_crs is not None
        x, y = coordinates[:, 0], coordinates[:, 1]
        if not self.geographic:
            from pyproj import Transformer

            inverse = Transformer.from_crs(self.crs, self.crs.geodetic_crs, always_xy=True)
            x, y = inverse.transform(x, y)
            if not np.isfinite([x, y]).all():
                raise SpatialResError(
                    f"Some coordinates lie outside the CRS {self.crs.name!r}. Check crs and the "
                    "order of coords (x first)."
                )
        to_radians = self.crs.geodetic_crs.axis_info[0].unit_conversion_factor
        return x * to_radians, y * to_radians

    def _earth_centred(self, coordinates: Floats) -> Floats:
        assert self.unit.metres is not None
        lon, lat = self.radians(coordinates)
        height = coordinates[:, 2] if coordinates.shape[1] == 3 else np.zeros(len(lon))
        height = height * (1.0 if self.geographic else self.unit.metres)
        squash = 1 / self.polar_stretch
        normal = self._ellipsoid[0] / np.sqrt(1 - (1 - squash) * np.sin(lat) ** 2)
        across = (normal + height) * np.cos(lat)
        along = (normal * squash + height) * np.sin(lat)
        points = np.column_stack([across * np.cos(lon), across * np.sin(lon), along])
        return points / self.unit.metres

    def _distortion(self, coordinates: Floats) -> float:
        """The largest relative error of a short distance, at the rim and centre of the data."""
        xy = coordinates[:, :2]
        turns = np.arange(16) * np.pi / 8 + 0.01
        rim = [np.argmax(xy @ [np.cos(turn), np.sin(turn)]) for turn in turns]
        middle = np.argmin(np.abs(xy - xy.mean(axis=0)).sum(axis=1))
        probes = xy[[*rim, middle]]
        here = self._earth_centred(probes)
        steps = [self._earth_centred(probes + step) - here for step in np.eye(2)]
        true_lengths = np.linalg.svd(np.stack(steps, axis=2), compute_uv=False)
        return float(np.abs(1 / np.maximum(true_lengths, 1e-12) - 1).max())
