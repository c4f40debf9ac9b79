"""Fitting a model to an empirical variogram, without starting values.

For a given shape the nugget and partial sill are a non-negative linear fit, so the search is
global in the range alone. Smoothness and anisotropy are searched around that.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import optimize

from spatialres.arrays import Floats
from spatialres.correlation_functions import FUNCTIONS, SMOOTHNESS_SEARCHED, CorrelationFunction
from spatialres.data.sites.space import Unit
from spatialres.display import counted, with_unit
from spatialres.errors import SpatialResError, check_choice
from spatialres.variography.model import VariogramModel, directional_scale

WEIGHTS = ("pairs/lag2", "pairs", "equal", "cressie")

# Each shape parameter's starting values and bounds, on the scale that is searched.
_SHAPES = {
    "smoothness": (np.log([0.3, 0.8, 2, 6]), tuple(np.log(SMOOTHNESS_SEARCHED))),
    "azimuth": (np.radians(np.arange(0, 180, 22.5)), (-np.pi, 2 * np.pi)),
    "axis_ratio": (np.log([0.8, 0.45, 0.2]), (np.log(0.01), 0.0)),
    "vertical_ratio": (np.log([0.01, 0.1, 1]), tuple(np.log(VERTICAL_RATIOS))),
}


class Empirical(Protocol):
    """What a model is fitted to."""

    @property
    def table(self) -> pd.DataFrame: ...
    @property
    def cutoff(self) -> float: ...
    @property
    def dimensions(self) -> int: ...
    @property
    def unit(self) -> Unit: ...
    @property
    def notes(self) -> tuple[str, ...]: ...


class Held(NamedTuple):
    """The parameters that the user gave."""

    range: float | None
    nugget: float | None
    partial_sill: float | None
    sill: float | None
    smoothness: float | None
    azimuth: float | None
    axis_ratio: float | None


def fit_model(
    empirical: Empirical,
    name: str | None,
    held: Held,
    anisotropic: bool,
    weights: str | Sequence[float],
) -> VariogramModel:
    """The named model, or the best of those that are valid for the sites."""
    held = _checked(held)
    if name is not None:
        families = [FUNCTIONS[check_choice("The model", name, FUNCTIONS)]]
    elif held.smoothness is not None:
        families = [FUNCTIONS["matern"]]
    else:
        valid = [f for f in FUNCTIONS.values() if f.dimensions >= empirical.dimensions]
        families = [family for family in valid if family.name != "matern"]
    anisotropic = anisotropic or held.azimuth is not None or held.axis_ratio is not None
    models = [_fit_family(empirical, family, held, anisotropic, weights) for family in families]
    return min(models, key=lambda model: model.sse or 0.0)


def _checked(held: Held) -> Held:
    for name, value in held._asdict().items():
        if value is not None and name != "azimuth":
            may_be_zero = name in ("nugget", "partial_sill")
            if not (0 < value < np.inf or (value == 0 and may_be_zero)):
                raise SpatialResError(f"{name} cannot be {value!r}.")
    nugget, partial, sill = held.nugget, held.partial_sill, held.sill
    if sill is None or (nugget is None and partial is None):
        return held
    if nugget is not None and partial is not None:
        raise SpatialResError("Hold at most two of nugget, partial_sill and sill.")
    rest = sill - (nugget or partial or 0.0)
    if rest < 0:
        raise SpatialResError("sill is the total, so neither nugget nor partial_sill can pass it.")
    return held._replace(nugget=rest) if nugget is None else held._replace(partial_sill=rest)


def _weights(empirical: Empirical, weights: str | Sequence[float]) -> Floats:
    lag, pairs = (empirical.table[name].to_numpy(dtype=float) for name in ("lag", "pairs"))
    if not isinstance(weights, str):
        given = np.array(weights, dtype=float)
        if given.shape != lag.shape or not (np.isfinite(given) & (given >= 0)).all():
            raise SpatialResError(f"weights needs {len(lag)} numbers, none of them negative.")
        return given
    weights = check_choice("weights", weights, WEIGHTS)
    if weights == "pairs/lag2":  # A bin at lag 0 weighs as if it were at the next lag.
        return pairs / np.maximum(lag, lag[lag > 0].min(initial=empirical.cutoff)) ** 2
    return np.ones(len(lag)) if weights == "equal" else pairs


@dataclass(frozen=True)
class _Curve:
    """The least-squares problem for one family."""

    family: CorrelationFunction
    held: Held
    lag: Floats
    direction: Floats
    gamma: Floats
    weights: Floats
    cutoff: float

    def sills(self, rise: Floats) -> tuple[Floats, Floats, Floats]:
        """The best error, nugget and partial sill for each row of 1 − ρ."""
        held, gamma, share = self.held, self.gamma, self.weights / self.weights.sum()
        zero = np.zeros(len(rise))
        options: list[tuple[Floats, Floats]]

        def slope(x: Floats, y: Floats) -> Floats:
            return np.maximum((x * y) @ share / np.maximum(x**2 @ share, 1e-300), 0)

        if held.nugget is not None and held.partial_sill is not None:
            options = [(zero + held.nugget, zero + held.partial_sill)]
        elif held.sill is not None:
            partial = np.minimum(slope(1 - rise, held.sill - gamma), held.sill)
            options = [(held.sill - partial, partial)]
        elif held.nugget is not None:
            options = [(zero + held.nugget, slope(rise, gamma - held.nugget))]
        elif held.partial_sill is not None:
            nugget = np.maximum((gamma - held.partial_sill * rise) @ share, 0)
            options = [(nugget, zero + held.partial_sill)]
        else:
            level, mean_rise = gamma @ share, rise @ share
            partial = slope(rise - mean_rise[:, None], gamma - level)
            inside = (np.maximum(level - partial * mean_rise, 0), partial)
            options = [(zero + level, zero), inside, (zero, slope(rise, gamma))]
        nuggets, partials = np.moveaxis(np.array(options), 1, 0)
        errors = (gamma - nuggets[..., None] - partials[..., None] * rise) ** 2 @ self.weights
        # Of fits that are equal to rounding, the first is the simplest.
        best = np.argmax(errors <= errors.min(axis=0) * (1 + 1e-12), axis=0), np.arange(len(rise))
        return errors[best], nuggets[best], partials[best]

    def best_range(self, shape: Held) -> tuple[float, float, float, float]:
        """The least error for this smoothness and anisotropy, and its range, nugget and sill."""
        lag = self.lag
        if shape.azimuth is not None and shape.axis_ratio is not None:
            lag = lag * directional_scale(self.direction, shape.azimuth, shape.axis_ratio)

        def at(log_ranges: Floats) -> tuple[Floats, Floats, Floats]:
            u = lag / np.exp(log_ranges)[:, None]
            return self.sills(1 - self.family.rho(u, shape.smoothness))

        if self.held.range is not None:
            grid = np.log([self.held.range])
        else:
            positive = lag[lag > 0] if lag.any() else np.array([self.cutoff])
            shortest, longest = np.log([positive.min() / 10, 1000 * self.cutoff])
            # The compact families have a kink wherever the range passes a lag.
            kinks = np.log(positive[:: len(positive) // 200 + 1])
            grid = np.union1d(np.linspace(shortest, longest, 400), kinks)
            errors = np.pad(at(grid)[0], 1, constant_values=np.inf)
            dips = np.flatnonzero((errors[1:-1] < errors[:-2]) & (errors[1:-1] <= errors[2:]))
            dips = dips[np.argsort(errors[dips + 1], kind="stable")[:4]]
            low, high = grid[np.maximum(dips - 1, 0)], grid[np.minimum(dips + 1, len(grid) - 1)]
            for _ in range(8):  # Zoom in on all the dips at once.
                zoomed = np.linspace(low, high, 17, axis=1)
                least = at(zoomed.ravel())[0].reshape(zoomed.shape).argmin(axis=1)
                grid, step = zoomed[np.arange(len(dips)), least], (high - low) / 16
                low, high = np.maximum(grid - step, low), np.minimum(grid + step, high)
        errors, nuggets, partials = at(grid)
        best = np.argmin(errors)
        scale = self.held.range or np.exp(grid[best])
        return float(errors[best]), float(scale), float(nuggets[best]), float(partials[best])

    def best_model(self, shapes: list[str]) -> VariogramModel:
        """The best model, with the parameters `shapes` searched too."""

        def shaped(x: Sequence[float]) -> Held:
            values = {
                name: float(np.degrees(value) % 180 if name == "azimuth" else np.exp(value))
                for name, value in zip(shapes, x, strict=True)
            }
            return self.held._replace(**values)

        def error(x: Sequence[float]) -> float:
            return self.best_range(shaped(x))[0] / float(self.gamma**2 @ self.weights)

        shape = self.held
        if shapes:
            starts = sorted(product(*(_SHAPES[name][0] for name in shapes)), key=error)[:2]
            bounds = [_SHAPES[name][1] for name in shapes]
            tight = {"ftol": 1e-14, "gtol": 1e-10}
            ends = [optimize.minimize(error, x, bounds=bounds, options=tight) for x in starts]
            shape = shaped(min(ends, key=lambda end: end.fun).x)
        sse, scale, nugget, partial = self.best_range(shape)
        return VariogramModel(
            self.family.name, scale, partial, nugget,
            shape.smoothness, shape.azimuth, shape.axis_ratio, sse,
        )  # fmt: skip


def _fit_family(
    empirical: Empirical,
    family: CorrelationFunction,
    held: Held,
    anisotropic: bool,
    weights: str | Sequence[float],
) -> VariogramModel:
    table = empirical.table
    lag, direction, gamma = (table[name].to_numpy() for name in ("lag", "direction", "gamma"))
    curve = _Curve(
        family, held, lag, direction, gamma, _weights(empirical, weights), empirical.cutoff
    )
    shapes = ["smoothness"] * (family.name == "matern") + ["azimuth", "axis_ratio"] * anisotropic
    shapes = [name for name in shapes if getattr(held, name) is None]
    needed = 1 + len({"azimuth", "axis_ratio"} & set(shapes))
    if anisotropic and table["direction"].nunique() < needed:
        raise SpatialResError(
            f"This anisotropic fit needs pairs in {counted(needed, 'direction')}. Compute the "
            "variogram with directions=[0, 45, 90, 135]."
        )
    free_sills = max(2 - sum(v is not None for v in (held.nugget, held.partial_sill, held.sill)), 0)
    count = free_sills + (held.range is None) + len(shapes)
    if (bins := int(np.count_nonzero(curve.weights))) < max(count, 1):
        raise SpatialResError(
            f"{counted(bins, 'bin')} cannot determine {counted(count, 'parameter')}. Use more "
            "bins or a larger cutoff, or hold a parameter."
        )
    if not gamma.any():
        raise SpatialResError("The semivariance is 0 in every bin, so there is nothing to fit.")

    model = curve.best_model(shapes)
    if isinstance(weights, str) and weights.lower() == "cressie":
        for _ in range(30):  # These weights depend on the model, so refit until it stays put.
            fitted = np.where(lag > 0, model(lag, direction), model.nugget)
            fitted = np.maximum(fitted, fitted[fitted > 0].min())
            model = replace(curve, weights=curve.weights / fitted**2).best_model(shapes)
            if np.allclose(model(lag, direction)[lag > 0], fitted[lag > 0], rtol=1e-6, atol=0):
                break
    share_is_free = free_sills > 0 and held.nugget != 0 and held.partial_sill != 0
    estimated = ["range"] * (held.range is None) + ["nugget"] * share_is_free + shapes
    notes = tuple(_notes(model, empirical))
    return replace(model, notes=notes, estimated=tuple(estimated), unit=empirical.unit)


def _notes(model: VariogramModel, empirical: Empirical) -> list[str]:
    lag, notes = empirical.table["lag"], list(empirical.notes)
    if model.partial_sill <= 1e-9 * model.sill or model.practical_range < lag[lag > 0].min():
        notes.append("The variogram is flat from its first bin: no correlation is in view.")
    elif model.practical_range > empirical.cutoff:
        cutoff = with_unit(empirical.cutoff, empirical.unit.name)
        notes.append(
            f"The practical range lies beyond the cutoff of {cutoff}, so the sill and the range "
            "are extrapolated."
        )
    if FUNCTIONS[model.name].dimensions < empirical.dimensions:
        notes.append("The linear model is not always valid off a line; the spherical one is.")
    return notes
