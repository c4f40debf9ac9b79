"""Profile likelihoods of the correlation parameters and σ, and the intervals that they give."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special

from spatialres.arrays import Floats
from spatialres.correlation.base import Correlation
from spatialres.correlation.temporal import CAR1
from spatialres.display import Displayed, number
from spatialres.errors import SpatialResError, check_choice, check_share
from spatialres.families import SMOOTHNESS_SEARCHED
from spatialres.parallel import progress, serial_blas
from spatialres.regression.descent import descend
from spatialres.regression.search import contenders, space_of
from spatialres.regression.spaces import Pinned
from spatialres.regression.spatial_space import FARTHEST
from spatialres.regression.surface import Surface

if TYPE_CHECKING:
    from spatialres.regression.fit import Fit

_BUDGET = 1e8
_CORRECTABLE = 5e9  # Up to this cost, a stand-in's limits are checked on the true likelihood.
_FAR_DROP = 12.0


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Displayed):
    """A parameter's profile likelihood.

    `table` has the highest log-likelihood `llf` at each `value`, and its `drop` from the maximum.
    `lower` and `upper` enclose all values whose drop is under `threshold`.
    """

    parameter: str
    estimate: float
    lower: float
    upper: float
    alpha: float
    threshold: float
    table: pd.DataFrame
    unit: str | None = None

    def _parts(self) -> list[str | pd.DataFrame]:
        limits = f"{number(self.lower)} to {number(self.upper)}"
        return [
            f"Profile likelihood of {self.parameter}",
            f"estimate {number(self.estimate)}; {1 - self.alpha:.0%} interval {limits}",
        ]


class _Axis(NamedTuple):
    """A scale t along which a parameter is walked."""

    value: Callable[[float], float]
    centre: float
    ends: tuple[float, float]
    limits: tuple[float, float]  # What is reported where the walk reaches an end.
    stride: float = 0.5  # The longest step near the threshold.


def intervals(fit: Fit, alpha: float) -> pd.DataFrame:
    """`estimate`, `lower` and `upper` for each parameter."""
    found = [profile(fit, name, alpha) for name in parameters(fit)]
    rows = {each.parameter: [each.estimate, each.lower, each.upper] for each in found}
    return pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "lower", "upper"])


def parameters(fit: Fit) -> tuple[str, ...]:
    """What can be profiled."""
    return (*(fit._template.free if fit._template else ()), "sigma")


def profile(fit: Fit, name: str, alpha: float) -> Profile:
    """One parameter's profile, found once."""
    check_share("alpha", alpha)
    name = check_choice("The parameter", name, parameters(fit))
    if (name, alpha) not in fit._found:
        with serial_blas(), progress(f"Profiling {name}") as tick:
            fit._found[name, alpha] = _Walk(fit, name, alpha, tick).profile()
    return fit._found[name, alpha]


def _axis(fit: Fit, name: str) -> _Axis:
    correlation: Any = fit.correlation
    layout = fit._setting.layout
    if name == "sigma":
        centre = np.log(fit.sigma)
        return _Axis(np.exp, centre, (centre - 12, centre + 12), (0.0, np.inf), 0.3)
    value = correlation.parameters[name]
    if name == "range":
        ends = np.log(layout.spacing[0] / 50), np.log(FARTHEST * layout.extent)
        return _Axis(np.exp, np.log(value), ends, (0.0, np.inf), 0.35)
    if name == "nugget":
        centre = special.logit(np.clip(value, 1e-9, 1 - 1e-6))
        return _Axis(special.expit, centre, (special.logit(1e-9), 14.0), (0.0, 1.0), 0.6)
    if name == "smoothness":
        return _Axis(np.exp, np.log(value), tuple(np.log(SMOOTHNESS_SEARCHED)), (0.0, np.inf))
    if name == "axis_ratio":
        return _Axis(np.exp, np.log(value), (np.log(0.01), 0.0), (0.0, 1.0), 0.3)
    if name == "azimuth":  # Limits may pass 0 or 180, so that they enclose the estimate.
        centre, ends = np.radians(value), (value - 90, value + 90)
        return _Axis(np.degrees, centre, tuple(np.radians(ends)), ends, 0.2)
    if name[:2] in ("ar", "ma"):
        order = correlation.p if name[:2] == "ar" else correlation.q
        most = float(special.comb(order, int(name[2:])))
        inside = most * (1 - 1e-7)
        return _Axis(float, value, (-inside, inside), (-most, most), 0.1)
    assert fit._template is not None
    space = space_of(fit._template, layout)
    least = {"CAR1": 0.0, "AR1": -1.0}.get(correlation.name)
    limits = (-1 / (layout.sites.group_sizes.max() - 1) if least is None else least, 1.0)

    def at(t: float) -> float:
        return space.build(np.array([t])).parameters[name] or 0.0

    def reach(t: float) -> float:
        return space.build(np.array([t])).practical_range  # type: ignore[attr-defined]

    if _vanishes(correlation):
        at, limits = reach, (0.0, np.inf)
    return _Axis(at, space.locate(correlation)[0], tuple(space.box[:, 0]), limits, 0.3)


def _vanishes(correlation: Correlation | None) -> bool:
    """Whether a CAR1's phi is too near 0 to read, so that its practical range is shown instead."""
    return isinstance(correlation, CAR1) and correlation.phi is not None and correlation.phi < 1e-9


class _Walk:
    """Walks a parameter both ways from its estimate, maximising over the others at each step."""

    def __init__(self, fit: Fit, name: str, alpha: float, tick: Callable[[], object]) -> None:
        self.fit, self.name, self.alpha, self.axis = fit, name, alpha, _axis(fit, name)
        self.threshold = float(special.chdtri(1, alpha)) / 2
        self.drops: dict[float, float] = {self.axis.centre: 0.0}
        self.surface: Surface | None = None
        self.costly = False  # Whether evaluations must be spared.
        self.hessian: Floats | None = None
        if fit._template is None or fit.correlation is None or not fit._template.free:
            return
        self.template = fit._template
        self.surface = Surface(fit, replace(fit._problem, tick=tick), _BUDGET)
        self.costly = self.surface.plan.cost > _BUDGET
        self.pinned = Pinned(fit.correlation, fit._setting.layout)
        self.peak = self.surface.objective(self.pinned)(np.zeros(0))
        self.best = {self.axis.centre: fit.correlation}
        space = space_of(self.template, fit._setting.layout)
        self.rivals = [space.build(m.x) for m in contenders(list(fit._estimate.maxima), 3.0, 5)[1:]]
        self.rippled = getattr(getattr(self.template, "family", None), "compact", False)

    def _space(self, t: float) -> tuple[Any, float | None]:
        """The other parameters' space at t, and σ if that is what is held."""
        layout, value = self.fit._setting.layout, float(self.axis.value(t))
        if self.name == "sigma":
            return space_of(self.template, layout), value
        if isinstance(self.template, CAR1):
            return Pinned(space_of(self.template, layout).build(np.array([t])), layout), None
        return space_of(self.template._holding(**{self.name: value}), layout), None

    def drop(self, t: float, thorough: bool = False) -> float:
        """How far the likelihood at t falls short of the maximum."""
        if t in self.drops and not thorough:
            return self.drops[t]
        if self.surface is None:  # Only σ is estimated, and its profile has a closed form.
            excess = 2 * (t - self.axis.centre)
            self.drops[t] = self.fit._count / 2 * (excess + np.expm1(-excess))
            return self.drops[t]
        try:
            space, sigma = self._space(t)
        except SpatialResError:  # Outside the stationary region.
            return self.drops.setdefault(t, np.inf)
        f = self.surface.objective(space, sigma)
        starts = sorted([self._guess(space, t), *map(space.locate, self.rivals)], key=f)
        hessian, tolerance = (self.hessian, 5e-3) if self.costly else (None, 1e-4)
        ends = [
            descend(f, x, space.box, tolerance, hessian) for x in starts if f(x) <= f(starts[0]) + 2
        ]
        self.hessian = ends[0].hessian if ends[0].value < np.inf else None
        # With many parameters a global search is slow, and the fit's own rivals have to do.
        if len(starts[0]) and (ends[0].value == np.inf or (thorough and len(starts[0]) < 3)):
            ends += space.explore(f, 1e-4)
        if not self.costly and (len(starts[0]) < 3 or thorough):
            ends += space.rivals(f, f, min(ends, key=lambda end: end.value), 1e-4)
        ends = [end for end in ends if end.value < np.inf]
        if self.name != "sigma" and not getattr(space, "valid", True):
            ends = [end for end in ends if not space.degenerate(f, end.x)]
        if ends:
            best = min(ends, key=lambda end: end.value)
            if best.value - self.peak < self.drops.get(t, np.inf):
                self.drops[t], self.best[t] = max(best.value - self.peak, 0.0), space.build(best.x)
        return self.drops.setdefault(t, np.inf)

    def _guess(self, space: Any, t: float) -> Floats:
        """The other parameters at t, on the line through the two nearest points of the walk."""
        near, *others = sorted(self.best, key=lambda known: abs(known - t))
        x = space.locate(self.best[near])
        if not others or not self.costly or abs(t - near) > 6 * abs(others[0] - near):
            return x
        slope = (space.locate(self.best[others[0]]) - x) / (others[0] - near)
        return np.clip(x + np.clip(slope * (t - near), -1, 1), *space.box)

    def _scan(self, sign: int, start: float) -> None:
        """Step outward until the likelihood is far below the threshold, or the axis ends."""
        axis, end = self.axis, self.axis.ends[sign > 0]
        ripples = self.name == "range" and self.surface is not None and self.rippled
        t, step = start, axis.stride * min(0.3, 2 / np.sqrt(self.fit.nobs))
        height = np.sqrt(self.drop(t))
        while sign * (end - t) > 0:
            t = t + sign * step if sign * (end - t) > step else end
            previous, height = height, np.sqrt(self.drop(t))
            if height**2 > max(_FAR_DROP / (3 if self.costly else 1), 2 * self.threshold):
                return
            flat = abs(height - previous) < 0.03
            longest = axis.stride * (4 if flat else 1)
            if ripples and axis.value(t) / self.fit._setting.layout.spacing[1] > 1:
                longest = 0.05 if axis.value(t) < self.fit._setting.layout.extent else longest
            climb, growth = (0.6, 6) if self.costly else (0.35, 2)
            step = min(
                step * np.clip(climb / max(abs(height - previous), 1e-9), 0.5, growth), longest
            )

    def _limit(self, sign: int) -> float:
        """The outermost value on one side at which the drop crosses the threshold."""
        self._scan(sign, self.axis.centre)
        threshold, root = self.threshold, self.axis.centre
        for _ in range(6):
            side = sorted(
                (t for t in self.drops if sign * (t - self.axis.centre) >= 0), reverse=sign < 0
            )
            last = max(k for k, t in enumerate(side) if self.drops[t] <= threshold)
            if last == len(side) - 1:
                return self.axis.limits[sign > 0]
            root = optimize.brentq(
                lambda t, level=threshold: np.sqrt(min(self.drop(t), 1e4)) - np.sqrt(level),
                side[last], side[last + 1],
                xtol=(0.05 if self.costly else 1e-4) * abs(side[last + 1] - side[last]) + 1e-12,
            )  # fmt: skip
            if self.surface is None or self.drop(root) == np.inf:
                break
            if not self.surface.exact:
                if self.surface.true_plan.cost > _CORRECTABLE:
                    break
                miss = self._true_drop(root) / self.threshold
                if not 0.02 < abs(miss - 1) < 2:
                    break
                threshold /= max(miss, 0.3)
            elif not self.costly and self.drop(root) - self.drop(root, thorough=True) > 2e-3:
                # Another maximum is higher here, so what lies beyond must be walked again.
                self.drops = {t: d for t, d in self.drops.items() if sign * (t - root) <= 0}
                self.best = {t: c for t, c in self.best.items() if t in self.drops}
                self._scan(sign, root)
            else:
                break
        if (self.name, sign) in (("sigma", 1), ("nugget", -1)) and self._runs_off(root):
            return self.axis.limits[sign > 0]
        return float(self.axis.value(root))

    def _true_drop(self, t: float) -> float:
        assert self.surface is not None
        problem, plan, layout = self.surface.problem, self.surface.true_plan, self.pinned.layout
        there = problem.objective(Pinned(self.best[t], layout), plan, self._space(t)[1])
        return there(np.zeros(0)) - problem.objective(self.pinned, plan)(np.zeros(0))

    def _runs_off(self, t: float) -> bool:
        """Whether a limit was set by the end of the search for the range, not by the data."""
        if self.surface is None or t not in self.best:
            return False
        space = space_of(self.template, self.pinned.layout)
        return space.unbounded(space.locate(self.best[t]))

    def profile(self) -> Profile:
        lower, upper = self._limit(-1), self._limit(1)
        walked = sorted(t for t, drop in self.drops.items() if drop < np.inf)
        drops = np.array([self.drops[t] for t in walked])
        values = [float(self.axis.value(t)) for t in walked]
        correlation: Correlation | None = self.fit.correlation
        own = correlation.parameters.get(self.name) if correlation else None
        unit = getattr(correlation, "unit", None) if self.name == "range" else None
        name = self.name
        if name == "phi" and _vanishes(correlation):
            name, own = "practical_range", float(self.axis.value(self.axis.centre))
        return Profile(
            name,
            self.fit.sigma if own is None else own,
            lower,
            upper,
            self.alpha,
            self.threshold,
            pd.DataFrame({"value": values, "llf": self.fit.llf - drops, "drop": drops}),
            "°" if self.name == "azimuth" else unit.name if unit else None,
        )
