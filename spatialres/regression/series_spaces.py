"""The global search over the parameters of temporal structures."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from spatialres.arrays import Floats
from spatialres.correlation.arma import from_partials, to_partials
from spatialres.correlation.temporal import AR1, ARMA, CAR1, CompoundSymmetry
from spatialres.data.sites.steps import gaps_within, stride
from spatialres.display import counted
from spatialres.errors import SingularError, SpatialResError
from spatialres.regression.descent import Function, Minimum
from spatialres.regression.spaces import ParameterSpace, best_apart, dips, midpoints
from spatialres.whitening.layout import Layout

# A correlation's prior is (1 − r²)^(shape − 1). Tests of a trend are too timid at Jeffreys' shape
# of ½, and too bold near a unit root at the uniform's 1.
_PRIOR_SHAPE = 0.75
_NEAR_UNIT = 9.0  # atanh of the largest partial autocorrelation, 1 − 3e-8.
# The radii of an AR root and of the MA root that nearly cancels it: real ones, and complex pairs.
_NOTCHES = [(0.8, 1.0), (0.93, 1.0), (0.98, 1.0), (0.6, 0.8), (0.85, 0.92)]
_PEAKS = [(0.8, 0.65), (0.95, 0.87), (0.99, 0.96)]
_RADII = {1: _NOTCHES + _PEAKS, 2: [(0.88, 1.0), (0.96, 1.0), (0.97, 0.9)]}
_UNIT_ROOT = (
    "The errors are at the edge of stationarity, so σ and the intercept's standard error are not "
    "identified. Add a trend in time, or difference the series."
)
_UNSIGNED = (
    "The rows lie an even number of steps apart, with too few exceptions to show the sign of phi. "
    "It is taken to be positive."
)


def _prior_quantiles(count: int) -> Floats:
    return 2 * special.betaincinv(_PRIOR_SHAPE, _PRIOR_SHAPE, midpoints(count)) - 1


def _unseen_stride(layout: Layout) -> int:
    """The steps that the rows lie apart, if too few nearby rows break that pattern; else 1."""
    gaps = gaps_within(layout.sites.clock.ticks * 1.0, layout.sites.groups).astype(np.int64)
    steps = stride(gaps)
    return steps if np.count_nonzero(gaps[gaps < 3 * steps] % steps) < 10 else 1


class _LineSpace(ParameterSpace):
    """One parameter, scanned from end to end."""

    grid: Floats

    def starts(self, f: Function) -> list[Floats]:
        values = np.array([f(x) for x in self.grid[:, None]])
        return [self.grid[k : k + 1] for (k,) in dips(values, 3, np.inf)]


class AR1Space(_LineSpace):
    """atanh(phi)."""

    box = np.array([[-_NEAR_UNIT], [_NEAR_UNIT]])
    grid = np.array([-4, -2.5, -1.6, -1, -0.6, -0.2, 0.2, 0.6, 1, 1.6, 2.5, 4])

    def __init__(self, template: AR1, layout: Layout) -> None:
        super().__init__(template, layout)
        # Over an even number of steps, phi and −phi give the same correlation.
        self.unsigned = _unseen_stride(layout) == 2
        if self.unsigned:
            self.box, self.grid = np.maximum(self.box, 0), self.grid[self.grid > 0]

    def build(self, x: Floats) -> AR1:
        return AR1(math.tanh(x[0]))

    def locate(self, correlation: Any) -> Floats:
        return np.maximum(np.arctanh([correlation.phi]), 0 if self.unsigned else -np.inf)

    def prior_grid(self) -> Floats:
        return np.arctanh(_prior_quantiles(96))[48 * self.unsigned :, None]

    def log_prior(self, x: Floats) -> float:
        return -2 * _PRIOR_SHAPE * math.log(math.cosh(x[0]))

    def notes(self, correlation: Any) -> list[str]:
        lasting = _outlasts(abs(correlation.phi), self.layout)
        return [_UNIT_ROOT] * lasting + [_UNSIGNED] * self.unsigned


def _outlasts(persistence: float, layout: Layout) -> bool:
    """Whether correlation that shrinks by this factor each step spans the longest series."""
    return bool(
        persistence ** float(layout.sites.clock.ticks.max()) > 0.9 or persistence > 1 - 1e-7
    )


class CAR1Space(_LineSpace):
    """The log of the time over which the correlation falls by a factor e, in median gaps."""

    def __init__(self, template: CAR1, layout: Layout) -> None:
        super().__init__(template, layout)
        plan = template._plan(layout)
        gaps = plan.gaps[plan.kinds]
        starts = np.flatnonzero(np.isinf(gaps))
        self.spacing = float(np.median(np.delete(gaps, starts)))
        self.extent = float(np.add.reduceat(np.where(np.isinf(gaps), 0, gaps), starts).max())
        shortest = plan.gaps[0] / self.spacing
        self.box = np.log([[shortest / 50], [1000 * self.extent / self.spacing]])
        self.grid = np.arange(np.log(max(shortest, 1e-4) / 4), self.box[1, 0] - 4, 0.7)

    def build(self, x: Floats) -> CAR1:
        return CAR1()._at_rate(math.exp(-x[0]) / self.spacing)

    def locate(self, correlation: Any) -> Floats:
        return np.clip(-np.log([correlation._rate * self.spacing]), *self.box)

    def prior_grid(self) -> Floats:
        """The prior is that of AR1, for the correlation at the median gap."""
        return -np.log(-np.log(_prior_quantiles(128)[64:]))[:, None]

    def log_prior(self, x: Floats) -> float:
        rate = math.exp(-x[0])
        return -x[0] - rate + (_PRIOR_SHAPE - 1) * math.log(-math.expm1(-2 * rate))

    def notes(self, correlation: Any) -> list[str]:
        return [_UNIT_ROOT] if correlation._rate * self.extent < 0.1 else []


class SymmetrySpace(_LineSpace):
    """The log of the ratio of the largest group's two eigenvalues."""

    box = np.array([[-14.0], [24.0]])
    grid = np.array([-6, -4, -3, -2, -1.4, -0.8, -0.3, 0.2, 0.8, 1.5, 2.5, 4, 6, 9])

    def __init__(self, template: CompoundSymmetry, layout: Layout) -> None:
        super().__init__(template, layout)
        self.largest = int(layout.sites.group_sizes.max())

    def build(self, x: Floats) -> CompoundSymmetry:
        return CompoundSymmetry(math.expm1(x[0]) / (math.exp(x[0]) + self.largest - 1))

    def locate(self, correlation: Any) -> Floats:
        return np.log([(1 + (self.largest - 1) * correlation.rho) / (1 - correlation.rho)])

    def prior_box(self) -> Floats:
        """The prior is uniform in x, which for equal groups gives the classical exact tests."""
        return np.array([[-6.0], [20.0]])

    def prior_grid(self) -> Floats:
        return -6 + 26 * midpoints(130)[:, None]

    def explore(self, f: Function, tolerance: float) -> list[Minimum]:
        values = [f(x) for x in self.grid[:, None]]
        if np.ptp(values) < 1e-6:
            raise SpatialResError(
                "rho cannot be estimated, because the formula already has a term for each group. "
                "Take that term out, or fit without CompoundSymmetry."
            )
        return super().explore(f, tolerance)

    def degenerate(self, f: Function, x: Floats) -> bool:
        """The likelihood may rise towards the edge without end, or only level off there."""
        return x[0] > self.box[1, 0] - 1 or (x[0] < -1 and f(x - 2) < f(x) + 1e-7) or x[0] < -12

    def no_fit(self) -> SpatialResError:
        return SpatialResError(
            "The CompoundSymmetry likelihood has no maximum: it rises until the matrix turns "
            f"singular, at rho = {-1 / (self.largest - 1):.3g} or 1. The group means vary less "
            "than independent rows' would (were the values centred by group?), or the rows of a "
            "group not at all. Fit without it, or hold rho."
        )


class ARMASpace(ParameterSpace):
    """Partial autocorrelations: the AR side's by tanh, and the MA side's by sine.

    A maximum with an MA root on the unit circle is common and legitimate, and the sine makes it
    an ordinary one. A side that is partly held is searched in its plain coefficients.
    """

    template: ARMA

    def __init__(self, template: ARMA, layout: Layout) -> None:
        super().__init__(template, layout)
        self.ar, self.ma = tuple(template.ar or ()), tuple(template.ma or ())
        self.split = self.ar.count(None)
        self.whole_ar = self.split == len(self.ar)
        self.whole_ma = self.ma.count(None) == len(self.ma)
        limits = [_NEAR_UNIT] * self.split + [20.0] * self.ma.count(None)
        self.box = np.array([np.negative(limits), limits])

    def explore(self, f: Function, tolerance: float) -> list[Minimum]:
        self._check_lags()
        return super().explore(f, tolerance)

    def _check_lags(self) -> None:
        """Refuse times whose lags would give several sets of coefficients the same likelihood."""
        sites, steps = self.layout.sites, _unseen_stride(self.layout)
        ar, ma = ([k for k, v in enumerate(side, 1) if v is None] for side in (self.ar, self.ma))
        if any(lag % steps for lag in ar + ma):
            raise SpatialResError(
                f"The used rows lie a multiple of {steps} steps of {sites.clock.step} apart, so "
                f"the coefficients of {self.template.name} cannot be told from others. Give a "
                "longer step=, or use AR1 or CAR1."
            )
        order = np.lexsort((sites.clock.ticks, sites.groups))
        ticks, groups, seen = sites.clock.ticks[order], sites.groups[order], set[int]()
        for k in range(1, len(self.ar) + len(self.ma) + 1):
            seen.update(np.unique((ticks[k:] - ticks[:-k])[groups[k:] == groups[:-k]]).tolist())
        # The first q − p autocorrelations are free of the others, so each needs its own pairs.
        unseen = [lag for lag in ma if lag <= len(self.ma) - len(self.ar) and lag not in seen]
        if unseen or len(seen) < len(ar + ma):
            cause = f"lie {counted(unseen[0], 'step')}" if unseen else "lie enough different lags"
            raise SpatialResError(
                f"No rows of a series {cause} apart, so the coefficients of {self.template.name} "
                "cannot all be estimated. Use fewer terms, or AR1."
            )

    def build(self, x: Floats) -> ARMA:
        first, second = x[: self.split], x[self.split :]
        ar = from_partials(np.tanh(first)) if self.whole_ar else _filled(self.ar, first)
        if self.whole_ma:
            ma = tuple(-value for value in from_partials(np.sin(second)))
        else:
            ma = _filled(self.ma, second)
            if to_partials(tuple(-value * 0.999999**k for k, value in enumerate(ma, 1))) is None:
                raise SingularError("The MA side is not invertible.")
        try:
            return ARMA(ar=ar, ma=ma)
        except SpatialResError as error:
            raise SingularError(str(error)) from None

    def locate(self, correlation: Any) -> Floats:
        ar, ma = correlation._coefficients
        first = np.arctanh(_partials(ar)) if self.whole_ar else ar[[v is None for v in self.ar]]
        second = np.arcsin(_partials(-ma)) if self.whole_ma else ma[[v is None for v in self.ma]]
        return np.clip(np.concatenate([first, second]), *self.box)

    def unbounded(self, x: Floats) -> bool:
        return bool((np.abs(x[: self.split]) > _NEAR_UNIT - 1).any())

    def prior_box(self) -> Floats:
        """The prior is AR1's for each AR partial, and uniform in the arcsine of each MA one."""
        box = self.box.copy()
        box[:, self.split :] = [[-np.pi / 2], [np.pi / 2]]
        return box

    def prior_grid(self) -> Floats | None:
        size = self.box.shape[1]
        if size > 2 or not (self.whole_ar and self.whole_ma):
            return None
        angles = np.pi * (midpoints(96 if size == 1 else 28) - 0.5)
        axes = [
            np.arctanh(_prior_quantiles(len(angles))) if k < self.split else angles
            for k in range(size)
        ]
        return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, size)

    def log_prior(self, x: Floats) -> float:
        return -2 * _PRIOR_SHAPE * self.whole_ar * float(np.log(np.cosh(x[: self.split])).sum())

    def starts(self, f: Function) -> list[Floats]:
        size = self.box.shape[1]
        partials = np.random.default_rng(0).uniform(-1, 1, (min(12 * 2**size, 200), size))
        spread = np.where(np.arange(size) < self.split, 2.0 if self.whole_ar else 1.0, np.pi / 2)
        scattered = best_apart(f, partials * spread, 2 * size, 0.6)
        return [np.zeros(size), *scattered, *self._cancelling_starts(f)]

    def _cancelling_starts(self, f: Function) -> list[Floats]:
        """A smaller model's best fit, times AR and MA factors that nearly cancel.

        Such factors make a narrow peak or notch in the spectrum, and most rival maxima are these.
        """
        p, q = len(self.ar), len(self.ma)
        if not (self.whole_ar and self.whole_ma):
            return []
        starts = []
        for order in range(1, min(p, q, 2) + 1):
            ar, ma = self._smaller_fit(f, p - order, q - order)._coefficients
            angles = [0.0, np.pi]
            if order == 2:
                count = int(np.clip(len(self.layout.sites) // 2, 24, 120))
                angles = list(np.pi * (np.arange(count) + 0.5) / count)
            points = [
                self.locate_polynomials(
                    np.convolve(np.append(1, -ar), _factor(pole, angle, order)),
                    np.convolve(np.append(1, ma), _factor(0.999 * zero, angle, order)),
                )
                for angle in angles
                for pole, zero in _RADII[order]
            ]
            halves = np.array_split(points, 2)
            starts += [x for half in halves for x in best_apart(f, half, 1 + order, 0.25)]
        return starts

    def locate_polynomials(self, ar: Floats, ma: Floats) -> Floats:
        """The x of the polynomials 1 − Σ arᵢ·Bⁱ and 1 + Σ maⱼ·Bʲ, padded to this order."""
        first = np.pad(_partials(-ar[1:]), (0, len(self.ar) + 1 - len(ar)))
        second = np.pad(_partials(-ma[1:]), (0, len(self.ma) + 1 - len(ma)))
        return np.clip(np.concatenate([np.arctanh(first), np.arcsin(second)]), *self.box)

    def _smaller_fit(self, f: Function, p: int, q: int) -> ARMA:
        smaller = ARMASpace(replace(self.template, p=p, q=q, ar=None, ma=None), self.layout)

        def padded(x: Floats) -> float:
            zeros = np.zeros(len(self.ar) - p), np.zeros(len(self.ma) - q)
            return f(np.concatenate([x[:p], zeros[0], x[p:], zeros[1]]))

        ends = smaller.descend_from(padded, [np.zeros(p + q)], 1e-3)
        return smaller.build(ends[0].x)

    def notes(self, correlation: Any) -> list[str]:
        ar, ma = correlation._coefficients
        poles, zeros = np.roots(np.append(1, -ar)), np.roots(np.append(1, ma))
        notes = []
        if self.split and _outlasts(np.abs(poles).max(), self.layout):
            notes.append(_UNIT_ROOT)
        if None in self.ma and len(zeros) and np.abs(zeros).max() > 0.999:
            notes.append(
                "An MA root lies on the unit circle, as happens when the model has too many terms "
                "or the series was differenced once too often."
            )
        if len(poles) and len(zeros) and np.abs(poles[:, None] - zeros).min() < 0.1:
            notes.append("An AR and an MA factor nearly cancel, so a smaller model fits as well.")
        return notes


def _filled(held: tuple[float | None, ...], free: Floats) -> tuple[float, ...]:
    values = iter(free.tolist())
    return tuple(next(values) if value is None else value for value in held)


def _partials(coefficients: Floats) -> Floats:
    """Partial autocorrelations, after drawing any root on the unit circle just inside."""
    for shrink in (1.0, 1 - 1e-9, 1 - 1e-6, 1 - 1e-3, 0.9):
        partials = to_partials(tuple(coefficients * shrink ** np.arange(1, len(coefficients) + 1)))
        if partials is not None:
            return partials
    return np.zeros(len(coefficients))


def _factor(radius: float, angle: float, order: int) -> list[float]:
    """The polynomial with one real root, or a pair of complex ones, at this radius and angle."""
    if order == 1:
        return [1, -radius * math.cos(angle)]
    return [1, -2 * radius * math.cos(angle), radius**2]
