"""Correlation as a function of distance."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from spatialres.arrays import Floats, Ints
from spatialres.correlation.base import Correlation
from spatialres.data.sites.sites import Sites
from spatialres.data.sites.space import Unit
from spatialres.display import number, with_unit
from spatialres.errors import SpatialResError
from spatialres.families import FAMILIES, Family
from spatialres.whitening.blocks import BlockWhitener
from spatialres.whitening.dense import WORST_CONDITION, Covariance
from spatialres.whitening.layout import REACHES, Layout
from spatialres.whitening.plan import BlockPlan

# Farther from the centre, its plane shortens distances by more than a tenth.
ANISOTROPY_DEGREES = 25


def stretch(azimuth: float, axis_ratio: float) -> Floats:
    """The map of (east, north) under which an ellipse of ranges becomes a circle."""
    sine, cosine = np.sin(np.radians(azimuth)), np.cos(np.radians(azimuth))
    return np.array([[sine, cosine / axis_ratio], [cosine, -sine / axis_ratio]])


def anisotropy_obstacle(sites: Sites) -> str | None:
    """Why these sites cannot have an anisotropic correlation, if there is a reason."""
    space = sites.located()[0]
    if sites.points.shape[1] == 1:
        return "Anisotropy needs two or three coordinates."
    if space.compass is not None:
        rise = sites.points @ space.compass[2] / np.linalg.norm(sites.points, axis=1)
        if rise.min() < np.cos(np.radians(ANISOTROPY_DEGREES)):
            return (
                f"On the globe, anisotropy needs all sites within {ANISOTROPY_DEGREES}° (about "
                "2,800 km) of their centre. Use an isotropic correlation, or fit regions apart."
            )
    return None


@dataclass(frozen=True, repr=False)
class SpatialCorrelation(Correlation):
    """In space, two observations have the correlation (1 − nugget)·ρ(distance / range).

    `nugget` is a share of the variance, 0 for none. With `anisotropic=True`, or with `azimuth`
    (degrees clockwise from north) or `axis_ratio` (short axis over long) given, `range` is along
    the long axis.
    """

    range: float | None = None
    nugget: float | None = None
    _: KW_ONLY
    anisotropic: bool = False
    azimuth: float | None = None
    axis_ratio: float | None = None
    unit: Unit | None = field(default=None, compare=False)

    family: ClassVar[Family]
    _fields: ClassVar[tuple[str, ...]] = ("range", "nugget")

    def __post_init__(self) -> None:
        self._check("range", 0, np.inf)
        self._check("nugget", 0, 1, "[]")
        self._check("azimuth", -np.inf, np.inf)
        self._check("axis_ratio", 0, 1, "(]")
        if self.azimuth is not None:
            object.__setattr__(self, "azimuth", self.azimuth % 180)
        if self.azimuth is not None or self.axis_ratio is not None:
            object.__setattr__(self, "anisotropic", True)

    @property
    def name(self) -> str:
        return ("anisotropic " if self.anisotropic else "") + type(self).__name__

    @property
    def parameters(self) -> dict[str, float | None]:
        axes = {"azimuth": self.azimuth, "axis_ratio": self.axis_ratio} if self.anisotropic else {}
        return super().parameters | axes

    @property
    def practical_range(self) -> float:
        """Where ρ falls to 0.05; the range itself for the linear and spherical families."""
        return self._values()[0] * self.family.reach(self._smoothness)

    def __call__(self, distance: ArrayLike) -> Floats:
        """The correlation of two observations this far apart, along the long axis."""
        scale, signal = self._values()
        return signal * self.family.rho(np.divide(distance, scale), self._smoothness)

    def __repr__(self) -> str:
        text = super().__repr__()
        if self.anisotropic and self.azimuth is None and self.axis_ratio is None:
            return text[:-1] + ("" if text.endswith("()") else ", ") + "anisotropic=True)"
        return text

    @property
    def _smoothness(self) -> float | None:
        return None

    def _values(self) -> tuple[float, float]:
        """The range, and the share of the variance that is correlated."""
        if self.range is None or self.nugget is None:
            self._complete()
        assert self.range is not None and self.nugget is not None
        return self.range, 1 - self.nugget

    def _shown(self, name: str, value: float) -> str:
        if name == "range":
            return with_unit(value, self.unit.name if self.unit else None, 4)
        return f"{value:.0f}°" if name == "azimuth" else number(value, 3)

    def _valid_for(self, sites: Sites) -> bool:
        """Whether every matrix of this family is positive definite for such sites."""
        return self.family.dimensions == 3 or sites.dimensions <= self.family.dimensions

    def _adapted(self, layout: Layout) -> Self:
        sites = layout.sites
        unit = sites.located()[0].unit
        if self.anisotropic and (obstacle := anisotropy_obstacle(sites)):
            raise SpatialResError(obstacle)
        if self.nugget == 0 and len(layout.duplicates):
            raise SpatialResError(
                f"Some rows share a site ({sites.named(layout.duplicates)}), so with nugget=0 "
                "they would be perfectly correlated. Allow a nugget, or average them."
            )
        if self.unit is None or self.range is None:
            return self
        return replace(self, range=self.range * self.unit.factor_to(unit), unit=unit)

    def _stamped(self, sites: Sites, estimated: tuple[str, ...]) -> Self:
        return replace(self, estimated=estimated, unit=sites.located()[0].unit)

    def _scaled(self, local_points: Floats) -> Floats:
        """Points in three dimensions whose distances are u."""
        axes = np.eye(3)
        if self.azimuth is not None and self.axis_ratio is not None:
            axes[:2, :2] = stretch(self.azimuth, self.axis_ratio)
        return local_points @ (axes[: local_points.shape[1]] / self._values()[0])

    def _covariance(self, sites: Sites, local_points: Floats) -> Covariance:
        signal = self._values()[1]
        # A valid family's eigenvalues lie between the nugget and the number of rows.
        suspect = (1 - signal) * WORST_CONDITION < 100 * len(sites) or not self._valid_for(sites)
        table = self.family.table(self._smoothness)
        return Covariance(self._scaled(local_points), self.family.code, table, signal, suspect)

    def _plan(self, layout: Layout) -> BlockPlan:
        if layout.small or not self._valid_for(layout.sites):
            return layout.blocks(None)
        return layout.blocks(REACHES[1 if len(layout.sites) > 50_000 else 2])

    def _whitener(self, layout: Layout, plan: BlockPlan) -> BlockWhitener:
        points = layout.sites.local_points
        points = points if plan.rows is None else points[plan.rows]
        return BlockWhitener(plan, self._covariance(layout.sites, points))

    def _between(self, sites: Sites, rows: Ints, columns: Ints) -> Floats:
        from scipy.spatial.distance import cdist

        points = sites.local_points
        u = cdist(self._scaled(points[rows]), self._scaled(points[columns]))
        return self._values()[1] * self.family.rho(u, self._smoothness)

    def _matrix(self, layout: Layout, rows: Ints | None = None) -> Floats:
        if rows is None and self._covariance(layout.sites, layout.sites.local_points).suspect:
            self._whitener(layout, layout.blocks(None)).whiten(np.zeros((len(layout.sites), 1)))
        return super()._matrix(layout, rows)


class Exponential(SpatialCorrelation):
    """ρ(u) = exp(−u)."""

    family = FAMILIES["exponential"]


class Gaussian(SpatialCorrelation):
    """ρ(u) = exp(−u²). So smooth that it usually needs a nugget."""

    family = FAMILIES["gaussian"]


class Spherical(SpatialCorrelation):
    """ρ(u) = 1 − 1.5u + 0.5u³, and 0 from u = 1."""

    family = FAMILIES["spherical"]


class Linear(SpatialCorrelation):
    """ρ(u) = 1 − u, and 0 from u = 1. Always valid only along a line."""

    family = FAMILIES["linear"]


class Ratio(SpatialCorrelation):
    """ρ(u) = 1 / (1 + u²), also called rational quadratic."""

    family = FAMILIES["ratio"]


@dataclass(frozen=True, repr=False)
class Matern(SpatialCorrelation):
    """ρ(u) = 2^(1−ν)·u^ν·K_ν(u) / Γ(ν), with ν the `smoothness`. At ν = 0.5 it is exponential."""

    smoothness: float | None = None

    family = FAMILIES["matern"]
    _fields = ("range", "nugget", "smoothness")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("smoothness", 0.05, 50, "[]")

    @property
    def _smoothness(self) -> float | None:
        return self._complete().smoothness if self.smoothness is None else self.smoothness


BY_FAMILY: dict[str, type[SpatialCorrelation]] = {
    kind.family.name: kind for kind in (Exponential, Gaussian, Spherical, Linear, Ratio, Matern)
}
