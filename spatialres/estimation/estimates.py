"""A model that was fitted to a study: all that inference starts from."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from spatialres.covariance.joint import JointSpace
from spatialres.covariance.model import CovarianceModel
from spatialres.data.formula.design import Design
from spatialres.data.sites.sites import Sites
from spatialres.estimation.accuracy import thresholds
from spatialres.estimation.accuracy.policy import SMALLEST, Accuracy
from spatialres.estimation.curvature import Curvature
from spatialres.estimation.gaussian.fitted_errors import FittedErrors
from spatialres.estimation.gaussian.least_squares import LeastSquares
from spatialres.estimation.gaussian.likelihood import Likelihood
from spatialres.estimation.latent.approximations import likelihood_of
from spatialres.estimation.latent.skewness import posterior_pseudo_data
from spatialres.estimation.marginal import MarginalLikelihood, MarginalSolution
from spatialres.estimation.optimum import Optimum
from spatialres.estimation.smooth_mean import errors_around_mean, penalty_roots, with_smooths
from spatialres.estimation.study.study import Study
from spatialres.estimation.study.zero_part import given_main
from spatialres.families.responses import Responses
from spatialres.families.zeros import Hurdle, Inflated
from spatialres.numerics.arrays import Floats
from spatialres.numerics.memo import Memo
from spatialres.numerics.parallel import serial_blas
from spatialres.solvers.conditioning import NEIGHBORHOODS

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Estimates:
    """A study, the model that was asked for, and the maximum. All else is found when needed."""

    study: Study
    template: CovarianceModel  # As it was asked for, with its parameters free.
    restricted: bool
    optimum: Optimum
    approximation: str | None = None  # Of the likelihood under a link, where it needs one.
    hurdle: Estimates | None = None  # The fit of a hurdle's zero part; see `zero`.
    _memo: Memo = field(default_factory=Memo, init=False, repr=False)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Without what was derived, which is large and can be found again."""
        fitted = self.template, self.restricted, self.optimum, self.approximation, self.hurdle
        return type(self), (self.study, *fitted)

    def once(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """A costly result, which is kept."""
        return self._memo.once(key, compute)

    @property
    def model(self) -> CovarianceModel:
        return self.optimum.model

    @cached_property
    def solution(self) -> LeastSquares:
        """Every coefficient of the mean, with the smooths' penalised ones last."""
        return with_smooths(self.fixed_solution)

    @property
    def penalty(self) -> Floats:
        """The root of each coefficient's penalty, which is 0 but for those of smooths."""
        return penalty_roots(self.model, self.design.x.shape[1])

    @cached_property
    def fixed_solution(self) -> LeastSquares:
        """The coefficients that are not penalised, and their covariance.

        Under a link they are not orthogonal to the covariance parameters, so their covariance
        gains how they move with those, to the first order.
        """
        solution, latent = self.optimum.solution, self.model.correlation or self.space.size
        if not (isinstance(solution, MarginalSolution) and latent):
            return solution
        with serial_blas():
            stand_in, around = self._around
            assert isinstance(stand_in, MarginalLikelihood)
            covariance = stand_in.covariance(self.model)
            moves = around.likely_moves
            # A cheaper likelihood that stands in gives only the factor by which the errors widen.
            whitening = around.centre.factor[:-1, :-1]
            widening = whitening @ (covariance + moves.T @ moves) @ whitening.T
            factor = solution.factor[:-1]
            return solution.with_information(factor[:, -1], np.linalg.inv(widening), factor[:, :-1])

    @cached_property
    def _around(self) -> tuple[Likelihood, Curvature]:
        """A likelihood that is cheap enough to take differences of, and its curvature.

        Under a link the smallest conditioning sets bias the intercept, by an amount that changes
        with the range. So any great dependence on the parameters is measured again on larger ones.
        """
        accuracy = Accuracy(self.likelihood, self.model)
        with serial_blas():
            rough = accuracy.stand_in()
            curvature = Curvature.of(rough, self.space, self.model)
            doubtful = self.model.latent and rough.solver.neighborhood == SMALLEST
            if doubtful and curvature.widening > thresholds.SLIGHT_WIDENING:
                closer = accuracy.stand_in(size=NEIGHBORHOODS[1])
                if closer is not rough:
                    return closer, Curvature.of(closer, self.space, self.model)
        return rough, curvature

    @property
    def curvature(self) -> Curvature:
        return self._around[1]

    @cached_property
    def design(self) -> Design:
        design, latent = self.study.design, self.model.latent
        if latent and latent.family.truncated:
            return replace(design, family_params=latent.params)
        return design

    @cached_property
    def zero(self) -> Estimates | None:
        """The logistic model of the chance of an extra zero, if the fit has one.

        A hurdle's is an independent fit. The parameters of inflation belong to this fit's own
        `model` and vary with its other estimates, so there the coefficients count as known.
        """
        inflation, study, responses = self.model.zero, self.study.zero, self._inflated
        if inflation is None or study is None or responses is None:
            return self.hurdle
        assert self.model.latent is not None
        template, logits = study.model(None, None), responses.logits(())
        of_main = responses.main.zero_chance(self.conditional, self.model.latent.params)
        study = replace(study, design=given_main(study.design, of_main))
        model = replace(template, random=inflation.random)
        solution = MarginalSolution.known(inflation.coefficients, logits, self.llf)
        optimum = Optimum(model, solution, None, model)
        return GivenMain(study, template, False, optimum, "laplace" if model.random else None)

    @property
    def fitted_parts(self) -> tuple[Estimates, ...]:
        """Those that had a search of their own: this, and the zero part of a hurdle."""
        return (self, self.hurdle) if self.hurdle else (self,)

    @cached_property
    def _inflated(self) -> Inflated | None:
        """The responses with the fitted inflation, whose random effects are at their modes."""
        responses, solution = self.study.design.responses, self.optimum.solution
        if not (self.model.zero and isinstance(responses, Inflated)):
            return None
        assert isinstance(solution, MarginalSolution)
        zero = responses.zero._replace(coefficients=self.model.zero.coefficients)
        if solution.zero_effects is not None:
            zero = zero._replace(latent=solution.zero_effects)
        return replace(responses, zero=zero)

    @cached_property
    def responses(self) -> Responses | None:
        """Those of the design, with any zero part at its estimates and conditional modes."""
        responses = self.study.design.responses
        if self.hurdle and isinstance(responses, Hurdle):
            return responses.with_logits(self.hurdle.conditional)
        return self._inflated or responses

    @cached_property
    def sites(self) -> Sites:
        """The rows as diagnostics pair them: as a single structure does, or else as the call."""
        return self.study.sites_for(self.model.correlation)

    @cached_property
    def space(self) -> JointSpace:
        return self.template.space(self.study.observations)

    @cached_property
    def likelihood(self) -> Likelihood:
        """That on which the fit ended."""
        solution = self.optimum.solution
        first = likelihood_of(
            self.study,
            self.template,
            self.restricted,
            self.approximation,
            near=solution if isinstance(solution, MarginalSolution) else None,
            responses=self._inflated,
            exact=self.optimum.neighborhood is None,
        )
        return first.with_neighbors(self.optimum.reference, self.optimum.neighborhood)

    @cached_property
    def errors(self) -> FittedErrors:
        """The fitted covariance V; under a link, that of the pseudo-data at the mode."""
        if isinstance(self.likelihood, MarginalLikelihood):
            working = self.likelihood.working_at(self.model, self.conditional)
            return errors_around_mean(working, self.model)
        solver = self.likelihood.solver
        if solver.neighborhood is not None or not self.likelihood.in_blocks:
            return errors_around_mean(self.likelihood.working(self.model), self.model)
        # The residuals must not depend on which of two exact ways happened to be the quicker.
        usual = Likelihood.of(self.study, self.template, self.restricted, quickest=False)
        return errors_around_mean(usual.with_neighbors(self.model, None), self.model)

    @cached_property
    def posterior(self) -> FittedErrors:
        """The covariance and the data from which to predict.

        Under a link the latent terms' mode is not their mean, and kriging from it overstates
        counts. So whatever the fit's approximation, they are those of expectation propagation.
        """
        if not isinstance(self.likelihood, MarginalLikelihood) or self.approximation is None:
            return self.errors
        with serial_blas():
            fixed = self.design.x @ self.optimum.solution.beta + self.design.offset
            own = self.likelihood, self.model, fixed, self.conditional
            return errors_around_mean(posterior_pseudo_data(*own), self.model)

    @cached_property
    def conditional(self) -> Floats:
        """Under a link, the linear predictor with every latent term at its mode."""
        solution, likelihood = self.optimum.solution, self.likelihood
        assert isinstance(solution, MarginalSolution) and isinstance(likelihood, MarginalLikelihood)
        # The fitted mean has the curves already.
        straight = tuple(term.with_deviation(0.0) for term in self.model.smooths)
        with serial_blas():
            return likelihood.mode(replace(self.model, smooths=straight), self.fitted, solution.eta)

    @property
    def count(self) -> int:
        """The likelihood's sample size."""
        return self.optimum.solution.df if self.restricted else self.optimum.solution.rows

    @property
    def mean_sigma(self) -> float:
        """The residual standard deviation of the mean row."""
        solution = self.optimum.solution
        return solution.held_sigma or float(np.sqrt(solution.squares / self.count))

    @property
    def sigma(self) -> float:
        if self.model.latent:
            return self.model.own_variance**0.5
        return self.model.sigma or self.mean_sigma / self.model.sigma_ratio

    @property
    def llf(self) -> float:
        return self.optimum.solution.llf(self.restricted) + (self.hurdle.llf if self.hurdle else 0)

    @property
    def parameters(self) -> int:
        own = len(self.design.names) + self.model.count
        return own + (self.hurdle.parameters if self.hurdle else 0)

    @property
    def aic(self) -> float:
        return 2 * self.parameters - 2 * self.llf

    @property
    def aicc(self) -> float:
        """Under REML the coefficients have already left the sample size, and cost no more."""
        k = self.model.count if self.restricted else self.parameters
        spare = self.count - k - 1
        return self.aic + (2 * k * (k + 1) / spare if spare > 0 else np.inf)

    @property
    def bic(self) -> float:
        return float(self.parameters * np.log(self.count) - 2 * self.llf)

    @cached_property
    def residuals(self) -> Floats:
        """The response less the formula's mean."""
        return self.design.y - self.design.mean(self.solution.beta)

    @property
    def fitted(self) -> Floats:
        return self.design.mean(with_smooths(self.optimum.solution).beta) + self.design.offset

    def with_optimum(self, **changes: Any) -> Estimates:
        return replace(self, optimum=self.optimum._replace(**changes))


class GivenMain(Estimates):
    """The zero part of an inflated model, with the main part held at its estimates."""

    @cached_property
    def fixed_solution(self) -> LeastSquares:
        """It comes from the whole model's likelihood, and so needs no widening."""
        return self.optimum.solution


class KnownMean(Estimates):
    """A fit whose coefficients are given, for simple kriging. They hold at any other covariance."""

    @cached_property
    def fixed_solution(self) -> LeastSquares:
        return self.optimum.solution
