"""Expectation propagation (Minka 2001), which comes nearer the exact likelihood than Laplace does.

Laplace's approximation takes each row's pseudo-datum from the likelihood's slope and curvature at
the mode. Here it is chosen so that the row's linear predictor gets the mean and variance that the
row's true likelihood would give it. The two differ where a row says little, as 0/1 data and small
counts do. All rows are updated at once, so a sweep costs one Gaussian solve (Rasmussen and Williams
2006, section 3.6).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from spatialres.covariance.model import CovarianceModel
from spatialres.estimation.accuracy import thresholds
from spatialres.estimation.accuracy.policy import Accuracy
from spatialres.estimation.latent.normal_rules import (
    crosses_bound,
    normal_rule,
    rule_numbers,
    widths,
)
from spatialres.estimation.latent.pseudo_data import Converged, PseudoDataLikelihood, Step
from spatialres.estimation.marginal import MarginalSolution, params_of
from spatialres.families.family import Params, Taylor
from spatialres.families.responses import Responses
from spatialres.numerics.arrays import Floats, Ints

_MOST_SWEEPS = 80
_HANDOVER = 0.3  # The sweeps can take over from a step of Newton's method that is this short.
# Shares of rows with a negative variance. The sweeps still converge with the first. A fit with the
# second may be two standard errors off, which is near enough to screen candidate models by.
_MOST_NEGATIVE, _NEGATIVE_IN_SCREENING = 0.3, 0.15
_STALLING = 6  # Sweeps in whose later half the divergence does not halve have stalled.
_LEFT_OF_STEP = 2e-3  # Of the divergence after a small step. It leaves a slope under 5% short.
_NO_GAP = 1e-6  # It moves a coefficient by a thousandth of its standard error at most.
_LONGEST_MOVE = 3.0  # Of η in one sweep, beside 3 standard deviations. The nodes reach no farther.
_LEAST_DEVIATION = 1e-5  # Of η, so that the nodes of a row that is known exactly still differ.
_CHUNK = 2**15  # Nodes times rows at a time, which keeps the arrays in the processor's cache.
# A pseudo-datum overshot if its next move takes back this share of its last one, or more.
_REVERSAL = 0.3
# In one sweep its share of a move is cut at most threefold, or else recovers by this factor.
_STRONGEST_CUT, _RECOVERY, _LEAST_SHARE = 3, 1.3, 0.02


class PseudoData(NamedTuple):
    """Parabolas that stand for the rows' log-likelihoods: their `weight`, and `slope` at `eta`.

    The literature calls them site approximations; here a site is a place. Each has shape (rows,).
    """

    eta: Floats
    slope: Floats
    weight: Floats

    @classmethod
    def at_mean(cls, step: Step) -> PseudoData:
        """Those of a solve, with `eta` at the posterior mean that it gives."""
        return cls(step.eta + step.step, step.dual, step.taylor.weight)

    @property
    def taylor(self) -> Taylor:
        zero = np.zeros(len(self.eta))
        return Taylor(zero, self.slope, self.weight, zero)


class Tilted(NamedTuple):
    """Some rows' distributions of η, with the true likelihood in the pseudo-datum's place."""

    rows: Ints
    responses: Responses
    eta: Floats  # (nodes, rows), as are the next two.
    taylor: Taylor
    probabilities: Floats
    log_mass: Floats  # (rows,): the log of the mean ratio of the likelihood to its parabola's.


def tilted(
    responses: Responses, params: Params, pseudo: PseudoData, variances: Floats
) -> Iterator[Tilted]:
    """All rows, a few at a time. `pseudo.eta` and `variances` are each η's posterior moments."""
    deviations = np.maximum(np.sqrt(variances), _LEAST_DEVIATION * responses.domain.unit)
    numbers = rule_numbers(widths(responses, params, pseudo.eta, deviations))
    for number in np.unique(numbers):
        (nodes, log_weights), chosen = normal_rule(number), np.flatnonzero(numbers == number)
        for rows in np.array_split(chosen, len(chosen) * len(nodes) // _CHUNK + 1):
            own, apart = responses.take(rows), np.outer(nodes, deviations[rows])
            eta = pseudo.eta[rows] + apart
            taylor = own.derivatives(eta, params)
            logs = taylor.value + apart * (pseudo.weight[rows] / 2 * apart - pseudo.slope[rows])
            logs += log_weights[:, None]
            highest = logs.max(axis=0)
            masses = np.exp(logs - highest)
            mass = masses.sum(axis=0)
            yield Tilted(rows, own, eta, taylor, masses / mass, highest + np.log(mass))


def matched(
    responses: Responses, params: Params, pseudo: PseudoData, variances: Floats
) -> tuple[PseudoData, Floats]:
    """The pseudo-data that give each η its tilted mean and variance, and `Tilted.log_mass`.

    A weight is minus the slope of the score's regression on η. By Stein's lemma that is the usual
    difference of two precisions, and unlike that it loses no digits. It may be negative.
    """
    mean, variance, slope, covariance, log_mass = np.empty((5, len(variances)))
    for rows, _, eta, taylor, probabilities, own_mass in tilted(
        responses, params, pseudo, variances
    ):
        mean[rows] = np.einsum("ij,ij->j", probabilities, eta)
        slope[rows] = np.einsum("ij,ij->j", probabilities, taylor.score)
        apart = eta - mean[rows]
        covariance[rows] = np.einsum(
            "ij,ij,ij->j", probabilities, apart, taylor.score - slope[rows]
        )
        variance[rows] = np.einsum("ij,ij,ij->j", probabilities, apart, apart)
        log_mass[rows] = own_mass
    # Pseudo-data from a model far away can leave all the probability on one node.
    variance = np.maximum(variance, 1e-300)
    weight = -covariance / variance
    if responses.domain.bounded:  # There the score jumps, and only the moments integrate well.
        near = crosses_bound(responses.domain, pseudo.eta, np.sqrt(variances)) & (variances > 0)
        cavity = 1 / variances[near] - pseudo.weight[near]  # The precision from the other rows.
        weight[near] = 1 / variance[near] - cavity
        slope[near] = pseudo.slope[near] + cavity * (mean - pseudo.eta)[near]
    return PseudoData(mean, slope, weight), log_mass


def divergence(old: PseudoData, new: PseudoData, leverages: Floats) -> float:
    """A bound on the Kullback–Leibler divergence between the posteriors of two sets of pseudo-data.

    The likelihood is stationary where they agree, so this also measures its remaining error.
    """
    pulls = new.slope - new.weight * (old.eta - new.eta) - old.slope
    of_means = np.sum(pulls**2 / np.maximum(old.weight, new.weight)) / 2
    return float(of_means + leverages @ np.log(new.weight / old.weight) ** 2 / 4)


class Damping:
    """Many rows that say the same, such as a group of zeros, overshoot when all move at once.

    So where the sweeps swing, each pseudo-datum makes only a share of its move, which the secant
    through its last two moves gives. No weight changes more than e-fold in a sweep.
    """

    def __init__(self, responses: Responses, params: Params) -> None:
        self.responses, self.params = responses, params
        self.shares: Floats = np.ones(len(responses.y))
        self.change: Floats = np.zeros(len(responses.y))  # What was last asked of each log weight.
        self.sweeps = 0

    def floored(self, pseudo: PseudoData) -> PseudoData:
        """With weights above 0."""
        weight = self.responses.floored(pseudo.weight, pseudo.slope)
        if not self.responses.concave:  # The log of a weight near 0 would never settle.
            weight = np.maximum(weight, self.responses.small_weight(pseudo.eta, self.params))
        return pseudo._replace(weight=weight)

    def towards(self, old: PseudoData, wanted: PseudoData) -> PseudoData:
        """The next pseudo-data."""
        weight = self.floored(wanted).weight
        earlier, change = self.change, np.log(weight / old.weight)
        ratio = np.divide(change, earlier, np.zeros(len(change)), where=earlier != 0)
        swinging = (ratio < -_REVERSAL) & (np.abs(change).max() > np.abs(earlier).max() / 2)
        # The second sweep from a mode rightly takes back the first, which moved the means.
        swinging &= self.sweeps > 1
        shares = np.where(
            swinging, self.shares / np.clip(1 - ratio, 1, _STRONGEST_CUT), _RECOVERY * self.shares
        )
        shares = np.minimum(np.maximum(shares, _LEAST_SHARE), 1 / np.maximum(np.abs(change), 1))
        self.shares, self.change, self.sweeps = shares, change, self.sweeps + 1
        # The blend of the two parabolas whose log weight has moved by that share.
        blend = shares * special.exprel(shares * change) / special.exprel(change)
        old_slope = old.slope - old.weight * (wanted.eta - old.eta)
        slope = old_slope + blend * (wanted.slope - old_slope)
        return PseudoData(wanted.eta, slope, old.weight * np.exp(shares * change))


@dataclass(frozen=True, eq=False)
class Propagation(PseudoDataLikelihood):
    """It starts from the mode, and later from the pseudo-data of the last model."""

    # It stays accurate far beyond Laplace, until the latent terms decide each row.
    largest_deviation = 15.0
    most_negative: float = field(default=_MOST_NEGATIVE, kw_only=True)
    # Where differences are taken: the pseudo-data from which every evaluation starts, and the share
    # of its first divergence that it may leave.
    anchor: tuple[Floats, Floats, Floats] | None = field(default=None, kw_only=True)
    share_left: float = field(default=np.inf, kw_only=True)

    @property
    def for_screening(self) -> Propagation:
        return replace(self, workable_negative=_NEGATIVE_IN_SCREENING)

    def around(self, model: CovarianceModel) -> Propagation:
        """Whatever the sweeps had left undone would swamp the effect of a small step.

        So they converge closely at this model. Each step starts from there, and its sweeps go on
        until little of its own effect is left.
        """
        warm = replace(self.warm, last=None)
        replace(self, warm=warm, share_left=0.0).evaluate(model)
        return replace(self, warm=warm, anchor=warm.pseudo_data, share_left=_LEFT_OF_STEP)

    def iterate(self, model: CovarianceModel, eta: Floats) -> tuple[Step, bool]:
        if start := self.anchor or self.warm.pseudo_data:
            last, converged = self._sweep(model, PseudoData(*start))
            if converged:
                return last, True
        mode = self.find_mode(model, eta, _HANDOVER)[0]
        return self._sweep(model, PseudoData(mode.eta, mode.taylor.score, mode.taylor.weight))

    def newton(self, model: CovarianceModel, eta: Floats) -> Step:
        """Towards the plain mode, without the pull of Laplace's determinant on β."""
        taylor = self.responses.around(eta, params_of(model))
        return self.solve_pseudo_data(model, eta, taylor._replace(weight_slope=np.zeros(len(eta))))

    def mode(self, model: CovarianceModel, fixed: Floats, eta: Floats) -> Floats:
        """A solution's own η is the posterior mean, so the mode is yet to be found."""
        last = self.given(fixed, Propagation).find_mode(model, eta)[0]
        return last.eta + last.step

    def _sweep(self, model: CovarianceModel, pseudo: PseudoData) -> tuple[Step, bool]:
        """Update all pseudo-data until they stay put. The last solve, and whether they did."""
        damping, gaps = Damping(self.responses, params_of(model)), list[float]()
        pseudo, tolerance = damping.floored(pseudo), Accuracy(self, model).of_sweeps
        for sweep in range(_MOST_SWEEPS):
            last = self.solve_pseudo_data(model, pseudo.eta, pseudo.taylor)
            move = np.abs(last.step).max() / self.unit
            if not move < _LONGEST_MOVE + 3 * np.sqrt(last.variances.max()) / self.unit:
                break
            if sweep > 2 and self.breaks_down(last):
                break
            current = PseudoData.at_mean(last)
            wanted, log_mass = matched(self.responses, params_of(model), current, last.variances)
            pseudo = damping.towards(current, wanted)
            leverages = current.weight * last.variances + max(len(last.beta), 1) / len(log_mass)
            gaps.append(divergence(current, damping.floored(wanted), leverages))
            if self._settled(gaps, tolerance):
                self.warm.pseudo_data = pseudo
                return last._replace(taylor=last.taylor._replace(value=log_mass)), True
        return last, False

    def _settled(self, gaps: list[float], tolerance: float) -> bool:
        """Whether the sweeps can end, given the divergence that each has left."""
        gap, late = gaps[-1], len(gaps) > _MOST_SWEEPS // 2
        stalled = len(gaps) > _STALLING and gap > min(gaps[: -_STALLING // 2]) / 2
        if self.solver.neighborhood and (stalled or late):
            return gap < thresholds.COARSE  # Rows alternate between a negative variance and not.
        if not self.responses.concave and (stalled or late):
            # Rows alternate between two quadrature rules, or else are only held back by damping.
            return gap < (thresholds.COARSE if late else max(tolerance, thresholds.FINE))
        if late or not gaps[0]:
            return gap < tolerance
        return gap < min(tolerance, max(self.share_left * gaps[0], _NO_GAP))

    def _of_rows(self, model: CovarianceModel, last: Step) -> float:
        return float(last.taylor.value.sum()) - self._penalty(model)

    def _penalty(self, model: CovarianceModel) -> float:
        """What keeps the latent variance of 0/1 data finite.

        As that variance grows, the latent terms come to decide each row by themselves, and the
        likelihood levels off. In a tenth or more of small surveys it has no maximum at all. The
        penalty is minus twice the log of the share of all variance that is the link's own noise.
        It does not grow with the rows, so large data overrule it.
        """
        if not self.responses.all_or_none:
            return 0.0
        latent = model.own_variance + sum(np.sum(term.orthonormal_root**2) for term in model.random)
        # Another link's noise counts as the logistic noise that has the same quartiles.
        scale = np.ptp(self.responses.family.link.link(np.array([0.25, 0.75]))) / np.log(9)
        return 2 * float(np.log1p(latent / (scale**2 * np.pi**2 / 3)))

    def linearized(self, at: Converged) -> Callable[[CovarianceModel], float]:  # type: ignore[override]
        """The likelihood is stationary in the pseudo-data, so they need not move with the model."""
        change = super().linearized(at)
        return lambda other: change(other) + 2 * (self._penalty(other) - self._penalty(at.model))

    def least_squares(self, at: Converged) -> MarginalSolution:  # type: ignore[override]
        """It keeps the pseudo-data, from which any later sweeps start."""
        return replace(super().least_squares(at), pseudo_data=PseudoData.at_mean(at.last))

    def _by_params(self, at: Converged, other: CovarianceModel, by_score: Floats) -> float:
        total, pseudo = 0.0, PseudoData.at_mean(at.last)
        for own in tilted(self.responses, params_of(at.model), pseudo, at.last.variances):
            rise = own.responses.derivatives(own.eta, params_of(other)).value - own.taylor.value
            total -= 2 * float(np.vdot(own.probabilities, rise))
        return total

    def leave_one_out(self, model: CovarianceModel) -> Callable[[CovarianceModel], float]:
        """Minus the log-likelihood of another model's family parameters, for little cost.

        Each row is judged against what the other rows say of its η under this model. There the
        slope is that of the likelihood itself.
        """
        last = self.evaluate(model).last
        pseudo = PseudoData.at_mean(last)

        def value(other: CovarianceModel) -> float:
            parts = tilted(self.responses, params_of(other), pseudo, last.variances)
            return -float(sum(own.log_mass.sum() for own in parts))

        return value

    def _true_weights(self, at: Converged) -> Floats:
        pseudo = PseudoData.at_mean(at.last)
        return matched(self.responses, params_of(at.model), pseudo, at.last.variances)[0].weight

    def covariance(self, model: CovarianceModel) -> Floats:
        """The pseudo-data already allow for the spread of η, so their information is the whole."""
        return self._inverse(self.information(self.evaluate(model)))
