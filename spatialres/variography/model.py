"""A variogram model: nugget, sill and range."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from spatialres.arrays import Floats
from spatialres.correlation_functions import FUNCTIONS
from spatialres.covariance.spatial import BY_FAMILY, SpatialCorrelation, stretch
from spatialres.data.sites.space import Unit
from spatialres.display import Displayed, number, with_unit
from spatialres.errors import SpatialResError, check_choice


def directional_scale(direction: ArrayLike, azimuth: float, axis_ratio: float) -> Floats:
    """What a distance in `direction` is multiplied by to count as one along the long axis."""
    angle = np.radians(np.asarray(direction, dtype=float))
    steps = np.stack([np.sin(angle), np.cos(angle)], axis=-1)
    return np.linalg.norm(steps @ stretch(azimuth, axis_ratio), axis=-1)


@dataclass(frozen=True, repr=False)
class VariogramModel(Displayed):
    """γ(h) = nugget + partial_sill·(1 − ρ(h / range)) for h > 0, and γ(0) = 0.

    Here the nugget is a variance. `sse` is the weighted squared error of the fit that made it.
    """

    name: str
    range: float
    partial_sill: float
    nugget: float = 0.0
    smoothness: float | None = None
    azimuth: float | None = None
    axis_ratio: float | None = None
    sse: float | None = field(default=None, compare=False)
    notes: tuple[str, ...] = field(default=(), compare=False)
    estimated: tuple[str, ...] = field(default=(), compare=False)
    unit: Unit | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", check_choice("The model", self.name, FUNCTIONS))
        if not (self.nugget >= 0 and self.partial_sill >= 0 and 0 < self.sill < np.inf):
            raise SpatialResError("nugget and partial_sill cannot be negative, nor both be 0.")
        if (self.smoothness is None) == (self.name == "matern"):
            raise SpatialResError("The Matérn model needs a smoothness, and no other takes one.")
        self.correlation.complete()

    @property
    def sill(self) -> float:
        """The total variance: nugget and partial sill."""
        return self.nugget + self.partial_sill

    @property
    def practical_range(self) -> float:
        """Where ρ falls to 0.05; the range itself for the linear and spherical models."""
        return self.correlation.practical_range

    @property
    def correlation(self) -> SpatialCorrelation:
        """The correlation structure that this model implies."""
        shape = {} if self.smoothness is None else {"smoothness": self.smoothness}
        return BY_FAMILY[self.name](
            self.range,
            self.nugget / self.sill,
            azimuth=self.azimuth,
            axis_ratio=self.axis_ratio,
            estimated=self.estimated,
            unit=self.unit,
            **shape,  # type: ignore[arg-type]
        )

    @classmethod
    def of(cls, correlation: SpatialCorrelation, variance: float) -> VariogramModel:
        """The model of errors with this correlation and variance."""
        scale, signal = correlation.complete().range or 0.0, 1 - (correlation.nugget or 0.0)
        return cls(
            correlation.family.name,
            scale,
            signal * variance,
            (1 - signal) * variance,
            correlation.shape,
            correlation.azimuth,
            correlation.axis_ratio,
            estimated=correlation.estimated,
            unit=correlation.unit,
        )

    def to_skgstat(self) -> dict[str, Any]:
        """The model as scikit-gstat describes one, ready for its
        `OrdinaryKriging(description, coordinates=..., values=...)`."""
        from spatialres.variography.skgstat_bridge import to_description

        return to_description(self)

    @staticmethod
    def from_skgstat(variogram: Any) -> VariogramModel:
        """The model of a fitted `skgstat.Variogram`, or of its description."""
        from spatialres.variography.skgstat_bridge import from_description

        return from_description(variogram, VariogramModel)

    def __call__(self, distance: ArrayLike, direction: ArrayLike | None = None) -> Floats:
        """γ at these distances, along the long axis unless `direction` gives an azimuth."""
        lag = np.abs(np.asarray(distance, dtype=float))
        if direction is not None and self.azimuth is not None and self.axis_ratio is not None:
            lag = lag * directional_scale(direction, self.azimuth, self.axis_ratio)
        rho = FUNCTIONS[self.name].rho(lag / self.range, self.smoothness)
        return np.where(lag == 0, 0.0, self.nugget + self.partial_sill * (1 - rho))[()]

    def _parts(self) -> list[str | pd.DataFrame]:
        unit = self.unit.name if self.unit else None
        shape = [
            f"{name.replace('_', ' ')} {number(value)}"
            for name in ("smoothness", "azimuth", "axis_ratio")
            if (value := getattr(self, name)) is not None
        ]
        return [
            f"{self.name.capitalize()} variogram model",
            f"nugget {number(self.nugget)}, partial sill {number(self.partial_sill)}, "
            f"sill {number(self.sill)}",
            ", ".join(
                [
                    f"range {with_unit(self.range, unit, 4)}",
                    f"practical range {with_unit(self.practical_range, unit, 4)}",
                    *shape,
                ]
            ),
            *(f"Note: {note}" for note in self.notes),
        ]
