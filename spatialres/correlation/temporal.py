"""Correlation in time, and among the rows of a group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from spatialres.arrays import Floats, Ints
from spatialres.correlation.arma import arma_dynamics, to_partials
from spatialres.correlation.base import Correlation
from spatialres.data.sites.sites import Sites
from spatialres.data.sites.steps import duration
from spatialres.display import number
from spatialres.errors import SpatialResError, check_count
from spatialres.whitening.layout import Layout
from spatialres.whitening.series import Dynamics, SeriesPlan, SeriesWhitener

MOST_TERMS = 30


@dataclass(frozen=True, repr=False)
class SeriesCorrelation(Correlation):
    """A structure that a Kalman filter whitens. `per` is the unit of time it was fitted in."""

    per: str | None = field(default=None, kw_only=True, compare=False)

    _scale: ClassVar[str]

    def _dynamics(self, gaps: Floats) -> Dynamics:
        raise NotImplementedError

    def _unit(self, sites: Sites) -> str | None:
        """The unit of these times, if they can tell one."""
        return None

    def _adapted(self, layout: Layout) -> Self:
        self._plan(layout)
        unit = self._unit(layout.sites)
        if self.per and unit and _differ(self.per, unit):
            raise SpatialResError(
                f"This {self.name} was fitted with a step of {self.per}, and these times have a "
                f"step of {unit}. Give step={self.per!r}, or build a new correlation."
            )
        return self

    def _stamped(self, sites: Sites, estimated: tuple[str, ...]) -> Self:
        return replace(self, estimated=estimated, per=self._unit(sites))

    def _plan(self, layout: Layout) -> SeriesPlan:
        return layout.series(self._scale)

    def _whitener(self, layout: Layout, plan: SeriesPlan) -> SeriesWhitener:
        return SeriesWhitener(plan, self._dynamics(plan.gaps))

    def _at_lags(self, lags: Floats) -> Floats:
        """The correlation at any array of lags."""
        distinct, where = np.unique(lags, return_inverse=True)
        transitions, noises, _ = self._dynamics(np.append(distinct, np.inf))
        return (transitions[:-1, 0] @ noises[-1, 0])[where].reshape(lags.shape)

    def _between(self, sites: Sites, rows: Ints, columns: Ints) -> Floats:
        times = sites.clock.ticks if self._scale == "steps" else sites.clock.elapsed
        return self._at_lags(np.abs(times[rows, None] - times[columns]).astype(float))


def _differ(one: str, other: str) -> bool:
    """Whether two steps are known to differ. A plain number could be any length of time."""
    if " " in one or " " in other:
        return " " in one and " " in other and one != other
    return abs(float(one.replace(",", "")) / float(other.replace(",", "")) - 1) > 0.01


class SteppedCorrelation(SeriesCorrelation):
    """An ARMA process on whole time steps."""

    _scale = "steps"

    @property
    def _coefficients(self) -> tuple[Floats, Floats]:
        raise NotImplementedError

    def acf(self, lags: int) -> Floats:
        """The autocorrelations at lags 1 to `lags`."""
        return self._complete()._at_lags(np.arange(1.0, check_count("lags", lags) + 1))

    def pacf(self, lags: int) -> Floats:
        """The partial autocorrelations at lags 1 to `lags`."""
        return partial_autocorrelations(self.acf(lags))

    def _unit(self, sites: Sites) -> str | None:
        return None if sites.clock.origin == "position" else str(sites.clock.step)

    def _dynamics(self, gaps: Floats) -> Dynamics:
        return Dynamics(*arma_dynamics(*self._coefficients, gaps))


def partial_autocorrelations(autocorrelations: Floats) -> Floats:
    """The PACF for an ACF, both from lag 1. It is NaN from the first lag whose ACF is."""
    # statsmodels' levinson_durbin gives the same, but takes a second to import.
    from scipy.linalg import solve_toeplitz

    partials = np.full(len(autocorrelations), np.nan)
    column = np.append(1.0, autocorrelations)
    for lag in range(1, int(np.isfinite(autocorrelations).cumprod().sum()) + 1):
        try:
            partials[lag - 1] = solve_toeplitz(column[:lag], column[1 : lag + 1])[-1]
        except np.linalg.LinAlgError:
            break
    return partials


@dataclass(frozen=True, repr=False)
class AR1(SteppedCorrelation):
    """Rows k steps apart have correlation `phi`**k."""

    phi: float | None = None

    _fields = ("phi",)

    def __post_init__(self) -> None:
        self._check("phi", -1, 1)

    @property
    def _coefficients(self) -> tuple[Floats, Floats]:
        return np.array([self.phi], dtype=float), np.zeros(0)


@dataclass(frozen=True, repr=False)
class ARMA(SteppedCorrelation):
    """eₜ = Σ arᵢ·eₜ₋ᵢ + aₜ + Σ maⱼ·aₜ₋ⱼ.

    Give the orders `p` and `q` to estimate the coefficients, or `ar` and `ma` to hold them.
    """

    p: int | None = None
    q: int | None = None
    _: KW_ONLY
    ar: Sequence[float | None] | None = None
    ma: Sequence[float | None] | None = None

    def __post_init__(self) -> None:
        if self.p is None and self.q is None and self.ar is None and self.ma is None:
            raise SpatialResError("Give ARMA its orders, as in ARMA(1, 1), or ar= and ma=.")
        for order_name, name in (("p", "ar"), ("q", "ma")):
            order, given = getattr(self, order_name), getattr(self, name)
            if given is None:
                given = (None,) * check_count(order_name, order or 0, 0)
            cells = given if hasattr(given, "__len__") else (given,)
            values = tuple(None if value is None else float(value) for value in cells)
            if order is not None and order != len(values):
                raise SpatialResError(f"{order_name} is {order}, but {name} has {len(values)}.")
            if len(values) > MOST_TERMS or not all(v is None or abs(v) < np.inf for v in values):
                raise SpatialResError(f"{name} takes at most {MOST_TERMS} finite numbers.")
            object.__setattr__(self, order_name, len(values))
            object.__setattr__(self, name, values)
        if self.ar and None not in self.ar and to_partials(self.ar) is None:  # type: ignore[arg-type]
            raise SpatialResError(
                f"ar={list(self.ar)} is not stationary, so it has no correlations. Difference "
                "the series, or choose coefficients whose roots lie outside the unit circle."
            )

    @property
    def name(self) -> str:
        if self.p and self.q:
            return f"ARMA({self.p},{self.q})"
        return f"MA({self.q})" if self.q else f"AR({self.p})"

    @property
    def parameters(self) -> dict[str, float | None]:
        return {
            f"{part}{lag}": value
            for part, values in (("ar", self.ar), ("ma", self.ma))
            for lag, value in enumerate(values or (), 1)
        }

    def __repr__(self) -> str:
        parts = []
        for order, name, values in (("p", "ar", self.ar or ()), ("q", "ma", self.ma or ())):
            if all(value is None for value in values):
                parts.append(f"{order}={len(values)}")
            else:
                shown = ", ".join("None" if v is None else f"{v:.6g}" for v in values)
                parts.append(f"{name}=[{shown}]")
        return f"ARMA({', '.join(parts)})"

    @property
    def _coefficients(self) -> tuple[Floats, Floats]:
        return np.array(self.ar, dtype=float), np.array(self.ma, dtype=float)

    def _holding(self, **values: float | None) -> Self:
        merged = list((self.parameters | values).values())
        return replace(self, ar=merged[: self.p], ma=merged[self.p :])


@dataclass(frozen=True, repr=False)
class CAR1(SeriesCorrelation):
    """Rows any time t apart have correlation `phi`**t, with t in days for dates."""

    phi: float | None = None
    # Kept beside phi, which rounds to 0 or 1 in a unit of time far from the data's gaps.
    _rate: float | None = field(default=None, kw_only=True, compare=False)

    _fields = ("phi",)
    _scale = "elapsed"

    def __post_init__(self) -> None:
        if self._rate is None or np.exp(-self._rate) != self.phi:
            self._check("phi", 0, 1, "[)")
            rate = None if self.phi is None else -np.log(self.phi) if self.phi else np.inf
            object.__setattr__(self, "_rate", rate)

    @property
    def practical_range(self) -> float:
        """The time over which the correlation falls to 0.05."""
        return float(np.log(20) / (self._complete()._rate or 0.0))

    def _at_rate(self, rate: float) -> Self:
        return replace(self, phi=float(np.exp(-rate)), _rate=rate)

    def _shown(self, name: str, value: float) -> str:
        digits = 4 + (int(-np.log10(self._rate)) if self._rate and self._rate < 1 else 0)
        reach = duration(self.practical_range) if self.per else number(self.practical_range, 3)
        shown = number(value, digits) if value > 1e-99 or self._rate == np.inf else "<1e-99"
        return f"{shown} per {self.per or 'unit of time'} (practical range {reach})"

    def _unit(self, sites: Sites) -> str | None:
        return "day" if sites.clock.dated else None

    def _dynamics(self, gaps: Floats) -> Dynamics:
        assert self._rate is not None
        decay = (min(self._rate, 1e200) * gaps)[:, None, None]
        return Dynamics(np.exp(-decay), -np.expm1(-2 * decay))


@dataclass(frozen=True, repr=False)
class CompoundSymmetry(SeriesCorrelation):
    """Any two rows of a group have correlation `rho`, above −1 / (largest group − 1)."""

    rho: float | None = None

    _fields = ("rho",)
    _scale = "none"

    def __post_init__(self) -> None:
        self._check("rho", -1, 1)

    def _adapted(self, layout: Layout) -> Self:
        sizes = layout.sites.group_sizes
        if self.rho is None and np.count_nonzero(sizes) < 2:
            raise SpatialResError("Estimating rho takes several groups. Name them with groups=.")
        if self.rho is not None and 1 + self.rho * (sizes.max() - 1) < 1e-10:
            raise SpatialResError(
                f"With a group of {sizes.max()} rows, rho must be above "
                f"{-1 / (sizes.max() - 1):.4g}, not {self.rho:.4g}."
            )
        return self

    def _dynamics(self, gaps: Floats) -> Dynamics:
        assert self.rho is not None
        # The state is the group's shared effect. The algebra holds for a negative variance too.
        starts = np.isinf(gaps)[:, None, None]
        return Dynamics(np.where(starts, 0.0, 1.0), np.where(starts, self.rho, 0.0), 1 - self.rho)

    def _between(self, sites: Sites, rows: Ints, columns: Ints) -> Floats:
        return np.full((len(rows), len(columns)), self.rho)
