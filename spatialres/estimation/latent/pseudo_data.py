"""The likelihood from a Gaussian solve on pseudo-data, for Laplace's method and for propagation.

The two differ only in how they choose the pseudo-data (Rasmussen and Williams 2006, Gaussian
Processes for Machine Learning, sections 3.4 and 3.6). With n rows and p coefficients, arrays
have shape (n,) unless another is given.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np

from spatialres.covariance.model import CovarianceModel
from spatialres.estimation.gaussian.likelihood import Evaluation, Likelihood
from spatialres.estimation.marginal import (
    FALSE_MAXIMUM,
    MarginalLikelihood,
    MarginalSolution,
    params_of,
)
from spatialres.families.family import Taylor
from spatialres.families.responses import LONGEST_STEP
from spatialres.messages.errors import SingularError
from spatialres.numerics.arrays import Floats
from spatialres.numerics.optimize import positive
from spatialres.solvers.kernel import Kernel
from spatialres.solvers.whitener import Whitener

_MOST_STEPS = 60
_NEAR_MODE = 0.1  # A step so short changes no row's weight by much.
# Shares of the rows whose posterior variance comes out negative. A solver is taken on with room to
# spare, since a search adds to them.
_MOST_NEGATIVE, _WORKABLE = 0.06, 0.015

_TOO_NARROW = (
    "The latent field's mode cannot be found with so few neighbours. Raise neighbors or leave it "
    "out, or use solver='exact'."
)


class Step(NamedTuple):
    """One Gaussian solve, on the pseudo-data that `taylor` gives at `eta`."""

    eta: Floats
    taylor: Taylor
    working: Likelihood  # The Gaussian likelihood of those pseudo-data z.
    solved: Floats  # V⁻¹·[X z], (n, p + 1)
    variances: Floats  # Of each η, given the pseudo-data and β.
    shift: Floats  # Added to z, it makes β allow for the slope of Laplace's determinant.
    beta: Floats  # (p,)
    step: Floats  # From `eta` to the mean of η, given the pseudo-data.
    whitener: Whitener  # That of `working`.

    def score(self, beta: Floats) -> Floats:
        """The slope of the log-likelihood in β, (p,)."""
        columns = self.working.rows.columns
        return self.solved[:, :-1].T @ (columns[:, -1] + self.shift - columns[:, :-1] @ beta)

    @property
    def information(self) -> Floats:
        """XᵀV⁻¹X, (p, p)."""
        return self.working.rows.columns[:, :-1].T @ self.solved[:, :-1]

    @property
    def dual(self) -> Floats:
        """V⁻¹(z − Xβ), which is K⁻¹ times the latent values."""
        return self.solved[:, -1] - self.solved[:, :-1] @ self.beta


class Converged(NamedTuple):
    """The pseudo-data that a model settles on, and its likelihood."""

    model: CovarianceModel
    key: tuple[object, ...]  # The model and the solver, by which to know them again.
    last: Step
    gaussian: Likelihood  # Of two columns: the residuals z − Xβ, and the shift.
    evaluation: Evaluation  # Of `gaussian`.
    llf: float
    correction: float  # What a corrected solver has added to −2·llf.


@dataclass(frozen=True, eq=False)
class PseudoDataLikelihood(MarginalLikelihood[Converged]):
    """It repeats a Gaussian solve until the pseudo-data stop changing."""

    # If the data leave a typical row's η a larger standard deviation, the method has broken down.
    largest_deviation: ClassVar[float]
    most_negative: float = field(default=_MOST_NEGATIVE, kw_only=True)
    workable_negative: float = field(default=_WORKABLE, kw_only=True)

    @abstractmethod
    def iterate(self, model: CovarianceModel, eta: Floats) -> tuple[Step, bool]:
        """Find the pseudo-data, starting at `eta`. The last solve, and whether they converged."""

    @abstractmethod
    def _of_rows(self, model: CovarianceModel, last: Step) -> float:
        """The rows' own part of the log-likelihood."""

    @abstractmethod
    def _by_params(self, at: Converged, other: CovarianceModel, by_score: Floats) -> float:
        """The change in −2·log-likelihood on going to another model's family parameters.

        `by_score` is the log-likelihood's slope in each row's score, which moves the mode.
        """

    @abstractmethod
    def _true_weights(self, at: Converged) -> Floats:
        """The pseudo-data's weights as they were before those below 0 were raised."""

    def solve_pseudo_data(self, model: CovarianceModel, eta: Floats, taylor: Taylor) -> Step:
        """The Gaussian solve, with each row's log-likelihood replaced by a parabola at `eta`."""
        working, noise = self.pseudo_data(eta, taylor), 1 / taylor.weight
        columns, whitener = working.rows.columns, working.reusable_whitener(model)
        solved, diagonal = working.precision(model, whitener)
        variances = np.maximum(1 + 1e-12 - diagonal * noise, 0) * noise  # Rounding must not give 0.
        shift = -taylor.weight_slope * noise * variances / 2
        try:
            x = solved[:, :-1].T
            beta = np.linalg.solve(x @ columns[:, :-1], x @ (columns[:, -1] + shift))
        except np.linalg.LinAlgError:
            raise SingularError(self.no_maximum) from None
        step = (taylor.score - solved[:, -1] + solved[:, :-1] @ beta) * noise
        return Step(eta, taylor, working, solved, variances, shift, beta, step, whitener)

    def newton(self, model: CovarianceModel, eta: Floats) -> Step:
        """Newton's step towards the mode of the latent terms and β."""
        return self.solve_pseudo_data(model, eta, self.responses.around(eta, params_of(model)))

    def find_mode(
        self, model: CovarianceModel, eta: Floats, near_enough: float = 0.0
    ) -> tuple[Step, bool]:
        """The last of Newton's steps from `eta`, and whether they converged.

        A caller that needs only a start gives the length of a step that is `near_enough`.
        """
        vecchia, earlier = self.solver.neighborhood is not None, list[tuple[Floats, Floats]]()
        eta = np.where(self.responses.room(eta) > 0, eta, self.responses.start)
        if not self.responses.concave:
            eta = self._by_scoring(model, eta)
        for taken in range(_MOST_STEPS // 2 if vecchia else _MOST_STEPS):
            last = self.newton(model, eta)
            length = self.responses.step_length(eta, last.step)
            if not length > max(near_enough, 5e-4 if vecchia else 1e-5):
                return last, not np.isnan(length)
            # Vecchia's steps shrink slowly, so they end once the likelihood hardly feels them.
            if vecchia and taken and length < 0.05 and last.taylor.weight @ last.step**2 < 0.02:
                return last, True
            # Negative variances are tolerated only at first, or while the steps are short.
            tolerated = self.most_negative if taken < 6 or length < 0.3 else 0
            if taken > 2 and self._negative_share(last) > tolerated:
                break
            earlier = [*earlier[-4:], (eta, last.step)] if length < LONGEST_STEP else []
            onward = _accelerated(earlier or [(eta, last.step)])
            eta = np.clip(onward, *self.responses.step_limits(eta))
        return last, False

    def _by_scoring(self, model: CovarianceModel, eta: Floats) -> Floats:
        """An η near enough to the mode for Newton's method, by Fisher's scoring."""
        responses = self.responses
        for _ in range(_MOST_STEPS // 2):
            step = self.solve_pseudo_data(model, eta, responses.scoring(eta, params_of(model))).step
            if not responses.step_length(eta, step) > _NEAR_MODE:
                break
            eta = np.clip(eta + step, *responses.step_limits(eta))
        return eta

    def _negative_share(self, step: Step) -> float:
        """The share of the rows to which a Vecchia solver gives a negative posterior variance.

        That happens where many rows that each say little, such as 0/1 data, lie close together.
        A small conditioning set then misses most of what the other rows say about a row's η.
        """
        return float(np.mean(step.variances == 0)) if self.solver.neighborhood else 0.0

    def breaks_down(self, step: Step) -> bool:
        """Whether the conditioning sets are too small for these pseudo-data."""
        return self._negative_share(step) > self.most_negative

    def needs_more_neighbors(self, model: CovarianceModel) -> bool:
        with suppress(SingularError):
            wary = replace(self, most_negative=self.workable_negative)  # It gives up sooner.
            return wary.breaks_down(wary.evaluate(model).last)
        return True

    def evaluate(self, model: CovarianceModel) -> Converged:  # type: ignore[override]
        key = self.solver.neighborhood, self.solver.metric, self.in_blocks, model.terms
        if self.warm.last is not None and self.warm.last.key == key:
            return self.warm.last
        last, converged = self.iterate(model, self.first_eta)
        if not converged or self.breaks_down(last):
            raise SingularError(_TOO_NARROW if self._negative_share(last) else self.no_maximum)
        columns, weight, eta = last.working.rows.columns, last.taylor.weight, last.eta + last.step
        fixed = columns[:, :-1] @ last.beta
        gaussian = self.with_columns(
            np.column_stack([columns[:, -1] - fixed, last.shift]), 1 / weight
        )
        evaluation = gaussian.evaluate_on(
            gaussian.columns, model, factor_all=False, whitener=last.whitener
        )
        lighter = gaussian.whitener(model, evaluation.deviations)  # It holds no factors.
        last, evaluation = last._replace(whitener=lighter), evaluation._replace(whitener=lighter)
        # With u the latent values: the rows' part, less uᵀK⁻¹u / 2 and log|I + K·weight| / 2.
        llf = self._of_rows(model, last) - last.dual @ (eta - self.offset - fixed) / 2
        llf -= (evaluation.logdet + np.log(weight).sum()) / 2
        correction = self._correction(gaussian, model)
        at = Converged(
            model, key, last, gaussian, evaluation, float(llf) - correction / 2, correction
        )
        self.warm.eta, self.warm.last = eta, at
        return at

    def _correction(self, gaussian: Likelihood, model: CovarianceModel) -> float:
        """What the pairs that conditioning sets miss add to the pseudo-data's −2·llf."""
        if not self.solver.corrected:
            return 0.0
        assert gaussian.rows.noise is not None
        corrected = Likelihood.with_columns(self, gaussian.rows.columns, gaussian.rows.noise)

        def deviance(likelihood: Likelihood) -> float:
            at = likelihood.evaluate(model, factor_all=False)
            whitened = at.elimination.columns
            products = whitened[:, -2] @ at.elimination.residuals(whitened)
            return float(at.logdet + products[0] + 2 * products[1])

        return deviance(corrected) - deviance(gaussian)

    def working(self, model: CovarianceModel) -> Likelihood:
        return self.evaluate(model).last.working

    def dual(self, model: CovarianceModel) -> tuple[Kernel, Floats]:
        at = self.evaluate(model)
        return Kernel.of(at.gaussian.rows.expansion(model), len(self.rows)), at.last.dual

    def value(self, at: Converged) -> float:  # type: ignore[override]
        return -at.llf

    def objection(self, model: CovarianceModel) -> str | None:
        typical = np.sqrt(np.median(self.evaluate(model).last.variances)) / self.unit
        return FALSE_MAXIMUM if typical > self.largest_deviation else None

    def information(self, at: Converged) -> Floats:
        """The information on β, (p, p).

        Where a row's log-likelihood is not concave, its weight was raised above 0. That excess is
        taken out again: exactly without latent terms, and otherwise to the first order.
        """
        last, information = at.last, at.last.information
        if not self.responses.concave:
            moves = last.solved[:, :-1] / last.taylor.weight[:, None]  # Of each η with β.
            information -= moves.T * (last.taylor.weight - self._true_weights(at)) @ moves
        return positive(information, 0)

    def least_squares(self, at: Converged) -> MarginalSolution:  # type: ignore[override]
        last, logdet = at.last, at.evaluation.logdet
        own = self._solution(last.beta, self.information(at), last.eta + last.step, at.llf, logdet)
        if not at.model.smooths:
            return own
        gaussian = last.working.evaluate(at.model, factor_all=False)
        return replace(own, smooth_rows=last.working.smooth_rows(gaussian))

    def linearized(self, at: Converged) -> Callable[[CovarianceModel], float]:  # type: ignore[override]
        """The change in −2·log-likelihood on going to a model nearby.

        With r the residual pseudo-data and c the shift, K enters as it does in
        log|V| + (r + c)ᵀV⁻¹(r + c) − cᵀV⁻¹c, which allows for the mode's moving.
        """
        last, elimination = at.last, at.evaluation.elimination
        mixing = np.eye(2), np.array([[1.0, 1.0], [1.0, 0.0]])
        transposed, by_covariance = at.gaussian.pulled_back(
            at.evaluation, elimination.inverse(mixing)
        )
        by_score = last.shift - (transposed[:, -2] - transposed[:, -1]) / last.taylor.weight

        def change(other: CovarianceModel) -> float:
            total = by_covariance(other) + self._correction(at.gaussian, other) - at.correction
            if params_of(other) != params_of(at.model):
                total += self._by_params(at, other, by_score)
            return total

        return change


def _accelerated(history: list[tuple[Floats, Floats]]) -> Floats:
    """Where the last few η and their steps lead.

    Once the steps shrink slowly, that is found by Anderson's (1965) mixing.
    """
    starts, steps = np.transpose(history, (1, 0, 2))
    ends = starts + steps
    if len(steps) < 2 or np.abs(steps[-1]).max() < 0.05 * np.abs(steps[-2]).max():
        return ends[-1]
    changes = np.diff(steps, axis=0)
    weights = np.linalg.lstsq(changes @ changes.T, changes @ steps[-1], rcond=1e-12)[0]
    return ends[-1] - weights @ np.diff(ends, axis=0)
