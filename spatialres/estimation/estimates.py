"""A model that was fitted to a study: all that inference starts from."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from spatialres.arrays import Floats
from spatialres.covariance.joint import JointSpace
from spatialres.covariance.model import CovarianceModel
from spatialres.data.formula.design import Design
from spatialres.data.sites.sites import Sites
from spatialres.estimation.fitted_errors import FittedErrors
from spatialres.estimation.least_squares import LeastSquares
from spatialres.estimation.likelihood import Likelihood
from spatialres.estimation.search import Optimum
from spatialres.estimation.study import Study

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Estimates:
    study: Study
    template: CovarianceModel  # As it was asked for, with its parameters free.
    restricted: bool
    optimum: Optimum
    _found: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Estimates, (self.study, self.template, self.restricted, self.optimum)

    def once(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """A costly result, which is kept."""
        if key not in self._found:
            self._found[key] = compute()
        return self._found[key]

    @property
    def model(self) -> CovarianceModel:
        return self.optimum.model

    @property
    def solution(self) -> LeastSquares:
        return self.optimum.solution

    @property
    def design(self) -> Design:
        return self.study.design

    @cached_property
    def sites(self) -> Sites:
        """The rows as diagnostics pair them: as a single structure does, or else as the call."""
        leaves = self.model.correlation.leaves if self.model.correlation else ()
        return leaves[0].sites(self.study.observations) if len(leaves) == 1 else self.study.sites

    @cached_property
    def space(self) -> JointSpace:
        return self.template.space(self.study.observations)

    @cached_property
    def likelihood(self) -> Likelihood:
        found = Likelihood.of(self.study, self.template, self.restricted)
        return found.with_neighbors(self.optimum.planned, self.optimum.neighborhood)

    @cached_property
    def errors(self) -> FittedErrors:
        if not self.likelihood.in_blocks or self.optimum.neighborhood is not None:
            return FittedErrors(self.likelihood, self.model)
        found = Likelihood.of(self.study, self.template, self.restricted, quickest=False)
        return FittedErrors(found.with_neighbors(self.model, None), self.model)

    @property
    def count(self) -> int:
        """The likelihood's sample size."""
        return self.solution.df if self.restricted else self.solution.rows

    @property
    def mean_sigma(self) -> float:
        """The residual standard deviation of the mean row."""
        return self.solution.held_sigma or float(np.sqrt(self.solution.squares / self.count))

    @property
    def sigma(self) -> float:
        return self.model.sigma or self.mean_sigma / self.model.sigma_ratio

    @property
    def llf(self) -> float:
        return self.solution.llf(self.restricted)

    @property
    def parameters(self) -> int:
        return len(self.design.names) + self.model.count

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
        """The response less the population mean."""
        return self.design.y - self.design.x @ self.solution.beta

    @property
    def fitted(self) -> Floats:
        return self.design.x @ self.solution.beta + self.design.offset

    def with_optimum(self, **changes: Any) -> Estimates:
        return replace(self, optimum=self.optimum._replace(**changes))
