"""The observed responses, and their likelihood as a function of the linear predictor η.

Everything here follows from a `Family` and its `Link`, so that estimation need know neither. An η
may have any shape, with the rows along its last axis.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from spatialres.families.constants import Constants
from spatialres.families.distributions import Tails
from spatialres.families.domain import Domain
from spatialres.families.family import Family, Params
from spatialres.families.taylor import Taylor
from spatialres.numerics.arrays import Floats, Ints

if TYPE_CHECKING:
    from scipy.stats.distributions import rv_frozen

# Lengths along η count in `Domain.unit`, here and throughout estimation.
LONGEST_STEP = 2.0  # Of Newton's method, over which a log-likelihood is still roughly a parabola.
_LEAST_WEIGHT = 1e-10
_FARTHEST_PSEUDO_DATUM = 1e6  # From its η. A farther one would cost the solve too many digits.
_SMALL_SHARE = 0.02  # Of a row's expected weight. So much more moves a likelihood by little.
_KEPT_DISTANCE = 0.2  # The share of its distance from a bound that a step leaves to a row.
# The most steps of the search for a row's own best η, and the gain that it may leave.
_MOST_STEPS, _SATURATED = 100, 1e-12

# Five-point differences. This step keeps the error of a score and of a weight near 1e-9.
_DIFFERENCE = 0.01
_POINTS = np.arange(-2.0, 3.0)
_STENCILS = (
    np.array([[1, -8, 0, 8, -1], [1, -16, 30, -16, 1], [6, -12, 0, 12, -6], [12, -48, 72, -48, 12]])
    / 12
)
_MOST_SHORTENINGS = 5  # Each is tenfold.
_ROUNDING = 1e-4  # A smaller fourth difference may be the rounding of a mean near its bound.
_NEGLIGIBLE = -1e4  # A node with so low a log-likelihood has no say in an integral.
_IMPOSSIBLE = -1e100  # It stands for a log-likelihood that has overflowed, so that sums are finite.


@dataclass(frozen=True, eq=False)
class Responses:
    """Each row's value and number of trials, with their family."""

    family: Family
    y: Floats
    trials: Floats
    domain: Domain
    success: str | None = None  # The label that counts as 1.

    @classmethod
    def of(cls, family: Family, y: Floats, trials: Floats, success: str | None = None) -> Responses:
        domain = Domain.of(family.link, family.mean_bounds, family.first_means(y, trials))
        return cls(family, y, trials, domain, success)

    def take(self, rows: Ints) -> Responses:
        """The same for some rows."""
        taken = replace(self, y=self.y[rows], trials=self.trials[rows])
        vars(taken).update(_constants=self._constants.take(rows))
        return taken

    @property
    def shares(self) -> Floats:
        """Each row's value for one trial, which is on the scale of the mean."""
        return self.y / self.trials

    @property
    def binary(self) -> bool:
        """Whether each row is a single success or failure."""
        return self.family.takes_trials and bool(self.trials.max() == 1)

    @property
    def all_or_none(self) -> bool:
        """Whether each row has only successes or only failures, as 0/1 data do."""
        return self.family.takes_trials and bool(self.pull.all())

    @property
    def tells_nugget(self) -> bool:
        """Whether latent noise can be told from the family's own."""
        return not (self.family.parameters or self.binary)

    @property
    def smooth(self) -> bool:
        """Whether every row's likelihood has a derivative at every η that is possible for it.

        That fails for a count of 0 under the identity link: the mean falls at full slope to 0, and
        then stays there. Under a square root it levels off first.
        """
        domain = self.domain
        for side, bound in zip((-1, 1), domain.bounds, strict=True):
            if np.isfinite(bound) and (self.pull == side).any():
                at_bound, inside = domain.slope(bound - side * domain.unit * np.array([1e-6, 1e-2]))
                if abs(at_bound) > abs(inside) / 2:
                    return False
        return True

    @cached_property
    def start(self) -> Floats:
        """An η for each row that its own value suggests."""
        return self.family.link.link(self.family.first_means(self.y, self.trials))

    @cached_property
    def pull(self) -> Floats:
        """For a row at a bound of the mean, such as a count of 0, the way to it along η: −1 or 1.

        Its likelihood rises all that way. Any other row has 0.
        """
        low, high = self.family.extremes
        return self.domain.direction * (1.0 * (self.shares == high) - (self.shares == low))

    def mean(self, eta: Floats) -> Floats:
        """The inverse of the link: the mean of one trial, before any truncation."""
        return self.domain.mean(eta)

    def expected(self, eta: Floats, params: Params) -> Floats:
        """The expected response of one trial."""
        return self.family.expected(self.mean(eta), params)

    def expected_slope(self, eta: Floats, params: Params) -> Floats:
        """The derivative of `expected` in η."""
        return self.family.expected_slope(self.mean(eta), params) * self.domain.slope(eta)

    def tails(self, eta: Floats, params: Params) -> Tails:
        """The probabilities that each row is below its value, at it, and above it."""
        return self.family.tails(self.y, self.mean(self.domain.inside(eta)), self.trials, params)

    def zero_chance(self, eta: Floats, params: Params) -> Floats:
        """The probability that each row is 0."""
        if not self.family.has_zeros:
            return np.zeros(eta.shape)
        mean, zeros = self.mean(self.domain.inside(eta)), np.zeros(len(self.y))
        return np.exp(self.family.log_likelihood(zeros, mean, self.trials, params))

    def draw(self, eta: Floats, params: Params, random: np.random.Generator) -> Floats:
        """New responses, in the shape of η."""
        return self.family.draw(self.mean(self.domain.inside(eta)), self.trials, params, random)

    def distribution(self, eta: Floats, params: Params) -> rv_frozen:
        return self.family.distribution(self.mean(self.domain.inside(eta)), self.trials, params)

    def deviation(self, mean: Floats, params: Params) -> Floats:
        """The standard deviation of each row's share, given its mean."""
        return np.sqrt(self.family.variance(mean, self.trials, params)) / self.trials

    def deviance(self, eta: Floats, params: Params) -> Floats:
        """Twice the distance of each row's log-likelihood from the highest that any η gives it."""
        return 2 * np.maximum(self._saturated(params) - self.derivatives(eta, params).value, 0)

    def _saturated(self, params: Params) -> Floats:
        """That highest value. Only in an exponential family is it at a mean of the row's own."""
        inner = np.flatnonzero(self.pull == 0)  # A row at a bound of the mean can be certain.
        highest, own = np.zeros(len(self.y)), self.take(inner)
        eta = self.family.link.link(own.shares)
        longest, step = np.full(len(inner), LONGEST_STEP * self.domain.unit), np.zeros(len(inner))
        for _ in range(_MOST_STEPS):
            value, score, weight, _ = own.around(eta, params)
            if np.max(score**2 / weight, initial=0) < _SATURATED:
                break
            longest = np.where(score * step < 0, np.abs(step) / 2, longest)
            step = np.clip(score / weight, -longest, longest)
            eta = np.clip(eta + step, *own.step_limits(eta))
        highest[inner] = value
        return highest

    def expected_weight(self, eta: Floats, params: Params) -> Floats:
        """Fisher's information on each η, which does not depend on the row's own value."""
        eta = np.clip(eta, *self.domain.accurate)
        weight = (self.expected_slope(eta, params) / self.deviation(self.mean(eta), params)) ** 2
        return np.maximum(weight, _LEAST_WEIGHT / self.domain.unit**2)

    def derivatives(self, eta: Floats, params: Params) -> Taylor:
        """The log-likelihood's own, whose weight is negative where it is not concave."""
        if not self.in_closed_form:
            return self._by_differences(eta, params)
        value, *slopes = self.family.derivatives(self.y, eta, self.trials, params)
        return Taylor(value + self._constants.at(params), *slopes)

    def around(self, eta: Floats, params: Params) -> Taylor:
        """The derivatives with weights above 0, as the precisions of pseudo-data must be."""
        value, score, weight, weight_slope = self.derivatives(eta, params)
        if not self.concave:
            # Weights below 0 are raised along a curve, so that Laplace's determinant stays smooth.
            width = self.small_weight(eta, params)
            rise = np.clip((weight + width) / (2 * width), 0, 1)
            weight, weight_slope = np.maximum(weight, width * rise**2), weight_slope * rise
        return Taylor(value, score, self.floored(weight, score), weight_slope)

    def small_weight(self, eta: Floats, params: Params) -> Floats:
        """A weight for each row that is slight beside the information that it usually has."""
        return _SMALL_SHARE * np.minimum(self.expected_weight(eta, params), self.domain.unit**-2)

    def floored(self, weight: Floats, score: Floats) -> Floats:
        """Weights no smaller than the Gaussian solve can take."""
        unit = self.domain.unit
        least = np.maximum(np.abs(score) / (_FARTHEST_PSEUDO_DATUM * unit), _LEAST_WEIGHT / unit**2)
        return np.maximum(weight, least)

    def scoring(self, eta: Floats, params: Params) -> Taylor:
        """The derivatives for a step of Fisher's scoring, with no weight below the expected one.

        Far from the mode of a likelihood that is not concave, Newton's own step can go anywhere.
        """
        taylor, expected = self.around(eta, params), self.expected_weight(eta, params)
        # At a bound the expected weight may be infinite, and would hold a row that lies there.
        expected = np.where(self.pull == 0, expected, np.minimum(expected, self.domain.unit**-2))
        return taylor._replace(weight=np.maximum(taylor.weight, expected), weight_slope=0 * eta)

    def turning_length(self, params: Params) -> float:
        """The change in η over which a typical row's weight changes e-fold, or at most a unit.

        Quadrature must resolve it. For a Weibull response it is the inverse of the shape.
        """
        unit = self.domain.unit
        if self.in_closed_form:
            return unit
        weight = self.around(self.start, params).weight
        apart = np.minimum(weight**-0.5, np.minimum(unit, self.domain.distance(self.start) / 2))
        beside = self.around(self.start + np.outer([-1, 1], apart), params).weight
        # A weight that has met its floor says only that it changed a lot.
        changes = np.minimum(np.abs(np.log(beside / weight)).max(axis=0), 2)
        return 1 / max(float(np.median(changes / apart)), 1 / unit)

    def step_length(self, eta: Floats, step: Floats) -> float:
        """The longest move of any row: in units, or as a share of its `room` if that is less."""
        return float(np.max(np.abs(step) / np.minimum(self.domain.unit, self.room(eta))))

    def step_limits(self, eta: Floats) -> tuple[Floats, Floats]:
        """How low and how high one of Newton's steps may take each η.

        A step can overshoot only away from the row's own value, and it must not cross a bound of
        the link's domain beyond which that value would be impossible.
        """
        longest, (low, high) = LONGEST_STEP * self.domain.unit, self.domain.bounds
        lowest, highest = (
            np.minimum(eta - longest, self.start),
            np.maximum(eta + longest, self.start),
        )
        if np.isfinite(low):
            lowest = np.maximum(lowest, low + _KEPT_DISTANCE * (eta - low))
        if np.isfinite(high):
            highest = np.minimum(highest, high - _KEPT_DISTANCE * (high - eta))
        return np.where(self.pull < 0, -np.inf, lowest), np.where(self.pull > 0, np.inf, highest)

    def room(self, eta: Floats) -> Floats:
        """How far each η is from where the row's value becomes impossible, which is mostly ∞.

        It is negative beyond that bound, as for a count above 0 at a negative square root.
        """
        low, high = self.domain.bounds
        below = np.where(self.pull < 0, np.inf, eta - low)
        return np.minimum(below, np.where(self.pull > 0, np.inf, high - eta))

    def _by_differences(self, eta: Floats, params: Params) -> Taylor:
        """Five-point differences, which are continued by a parabola where they would be inaccurate.

        A row at a bound of the mean has a constant likelihood beyond the link's domain. Any other
        has none there, and the steep parabola leads Newton's method back.
        """
        domain, step = self.domain, _DIFFERENCE * self.domain.unit
        (low, high), (lowest, highest) = domain.bounds, domain.accurate
        down, up = self.pull < 0, self.pull > 0
        # Towards its own bound a row's likelihood is smooth, and a shorter step would be noisy.
        floor = np.where(down, max(lowest, low + 3 * step), lowest)
        ceiling = np.where(up, min(highest, high - 3 * step), highest)
        centre = np.clip(eta, floor, ceiling)
        taylor = self._differenced(
            centre, np.minimum(step, _DIFFERENCE * self.room(centre)), params
        )
        if not (outside := centre != eta).any():
            return taylor
        value, score, weight, weight_slope = taylor
        low, high = (
            bound if np.isfinite(bound) else end
            for bound, end in zip(domain.bounds, domain.accurate, strict=True)
        )
        reached = np.clip(eta, np.where(down, low, -np.inf), np.where(up, high, np.inf))
        apart, moving = reached - centre, reached == eta
        weight = np.where(outside, np.maximum(weight, 0), weight)
        value = value + apart * (score - weight * apart / 2)
        return Taylor(
            value, (score - weight * apart) * moving, weight * moving, weight_slope * ~outside
        )

    def _differenced(self, eta: Floats, steps: Floats, params: Params) -> Taylor:
        """On these steps, or on shorter ones where the weight changes too much within them."""
        for _ in range(_MOST_SHORTENINGS):
            with np.errstate(all="ignore"):
                means = self.family.link.inverse(eta + np.multiply.outer(_POINTS, steps))
                values = self.family.log_likelihood(self.y, means, self.trials, params)
            values = np.fmax(values, _IMPOSSIBLE)
            first, second, third, fourth = np.tensordot(_STENCILS, values - values[2], axes=1)
            taylor = Taylor(values[2], first / steps, second / steps**2, third / steps**3)
            coarse = np.abs(fourth) > 0.01 * np.abs(second) + _ROUNDING
            if not (coarse := coarse & (values[2] > _NEGLIGIBLE)).any():
                break
            steps = np.where(coarse, steps / 10, steps)
        return taylor

    @property
    def in_closed_form(self) -> bool:
        """Whether the family gives its own derivatives under this link."""
        return self.family.in_closed_form

    @property
    def concave(self) -> bool:
        """Whether every row's log-likelihood is known to be concave in η."""
        return self.in_closed_form and self.family.concave

    @cached_property
    def _constants(self) -> Constants:
        return Constants(self.family, self.y, self.trials)
