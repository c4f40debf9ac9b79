"""The curve that a model or a fit draws over a variogram."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spatialres.covariance.composite import Sum
from spatialres.covariance.spatial import SpatialCorrelation
from spatialres.errors import SpatialResError
from spatialres.fit import Fit
from spatialres.variography.empirical import Variogram
from spatialres.variography.model import VariogramModel


@dataclass(frozen=True)
class Curve:
    """The sum of some variogram models and a nugget."""

    name: str
    parts: list[VariogramModel]
    noise: float = 0.0

    def __call__(self, distance: Any, direction: float | None = None) -> Any:
        return self.noise + sum(part(distance, direction) for part in self.parts)

    @property
    def nugget(self) -> float:
        return self.noise + sum(part.nugget for part in self.parts)

    @property
    def sill(self) -> float:
        return self.noise + sum(part.sill for part in self.parts)

    @property
    def anisotropic(self) -> bool:
        return any(part.azimuth is not None for part in self.parts)

    @property
    def ends(self) -> bool:
        """Whether the sill is reached."""
        return all(part.name in ("spherical", "linear") for part in self.parts)

    @property
    def practical_range(self) -> float:
        reach = max((part.practical_range for part in self.parts), default=0.0)
        if len(self.parts) < 2 or self.ends:
            return reach
        lags = np.geomspace(1e-6 * reach, reach, 5000)
        return float(np.interp(0.95 * self.sill + 0.05 * self.nugget, self(lags), lags))


def spatial_parts(fit: Fit) -> tuple[SpatialCorrelation, ...]:
    """The structures whose variograms add up to a fit's; none if distance alone does not tell."""
    parts = fit.correlation.parts if isinstance(fit.correlation, Sum) else (fit.correlation,)
    spatial = tuple(part for part in parts if isinstance(part, SpatialCorrelation))
    return spatial if spatial == parts and len({part.within for part in spatial}) == 1 else ()


def curve_of(model: Any, result: Variogram) -> Curve:
    """From a variogram model, its name or a fit, in the unit of `result`."""
    model = result.fit(model) if isinstance(model, str) else model
    if isinstance(model, VariogramModel):
        curve = Curve(model.correlation.name, [model])
    elif isinstance(model, Fit) and spatial_parts(model):
        curve = _of_fit(model, result.label)
    else:
        raise SpatialResError(
            "A curve is a variogram model, a model's name, or a fit whose correlation is spatial "
            "or a sum of spatial structures within the same groups."
        )
    parts = [
        replace(part, range=part.range * (part.unit.factor_to(result.unit) if part.unit else 1))
        for part in curve.parts
    ]
    return replace(curve, parts=parts)


def _of_fit(fit: Fit, residuals: str) -> Curve:
    terms, pearson = fit.estimates.model, residuals.startswith("Pearson")
    if terms.random and not residuals.startswith("conditional"):
        raise SpatialResError(
            "These residuals hold the random effects, which the curve does not. Use "
            "variogram(fit) or variogram(fit, residuals='conditional')."
        )
    if terms.variance and not pearson:
        raise SpatialResError(
            "With uneven variance these residuals have no one sill. Use variogram(fit), or "
            "without random effects variogram(fit, residuals='pearson')."
        )
    variance, parts, whole = 1.0 if pearson else fit.sigma**2, spatial_parts(fit), fit.correlation
    if not isinstance(whole, Sum):
        model = VariogramModel.of(parts[0], variance)
        return Curve(model.correlation.name, [model])
    noise = variance * (whole.nugget or 0)
    sills = [(variance - noise) * (share or 0) for share in whole.shares or [1.0]]
    models = [
        VariogramModel.of(part, sill) for part, sill in zip(parts, sills, strict=True) if sill
    ]
    return Curve(" + ".join(part.family_name for part in parts), models, noise)
