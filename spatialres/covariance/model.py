"""The whole covariance model: Var(e) = σ²·(S·R·S + Z·G·Zᵀ)."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spatialres.covariance.correlation import Correlation
from spatialres.covariance.joint import JointSpace, Member
from spatialres.covariance.latent import Latent
from spatialres.covariance.parameters import ParameterSpace
from spatialres.covariance.random_terms import RandomTerm
from spatialres.covariance.variance import VarianceFunction
from spatialres.data.sites.observations import Observations


@dataclass(frozen=True, eq=False)
class CovarianceModel:
    """Any term may be absent. `sigma` is None unless it is held.

    Under a link it is 1, and `latent` has the correlation's own scale.
    """

    correlation: Correlation | None = None
    variance: VarianceFunction | None = None
    random: tuple[RandomTerm, ...] = ()
    sigma: float | None = None
    latent: Latent | None = None

    @property
    def terms(self) -> tuple[Any, ...]:
        return self.correlation, *self.random, self.variance, self.latent

    @property
    def name(self) -> str:
        return ", ".join(term.name for term in self.terms[:-1] if term) or "independent"

    @property
    def plain(self) -> bool:
        """Whether it is at most a correlation."""
        return self.variance is None and self.latent is None and not self.random

    @property
    def count(self) -> int:
        """The parameters that AIC counts, σ among them."""
        count = sum(term.count for term in self.random) + (self.sigma is None)
        count += len(self.variance.names) if self.variance else 0
        count += self.latent.count if self.latent else 0
        return count + (len(self.correlation.counted) if self.correlation else 0)

    @property
    def sigma_ratio(self) -> float:
        """The mean row's standard deviation, in which a fit works, over σ."""
        return math.exp(min(self.variance.shift, 700)) if self.variance else 1.0

    @property
    def mean_sigma(self) -> float | None:
        """The mean row's standard deviation, if σ is held."""
        return self.sigma and self.sigma * self.sigma_ratio

    @property
    def own_variance(self) -> float:
        """The diagonal of R."""
        return self.latent.variance if self.latent else 1.0

    def sources(self) -> dict[str, float]:
        """Each source's variance, over the mean row's residual variance."""
        found: dict[str, float] = {}
        for term in self.random:
            for name, variance in zip(term.sources, np.sum(term.root**2, axis=1), strict=True):
                found[name + "'" * (name in found)] = float(variance)
        if self.correlation is None:
            return found if self.latent else found | {"Residual": 1.0}
        shares = self.correlation.shares_of_variance()
        return found | {name: self.own_variance * share for name, share in shares.items()}

    def space(self, observations: Observations) -> JointSpace:
        """The terms' parameters, end to end."""
        correlation, variance, nothing = self.correlation, self.variance, ParameterSpace(None)
        members = [
            Member(
                correlation.space(observations) if correlation else nothing, lambda m: m.correlation
            ),
            Member(variance.space() if variance else nothing, lambda m: m.variance),
            Member(self.latent.space() if self.latent else nothing, lambda m: m.latent),
            *(Member(t.space(), lambda m, k=k: m.random[k]) for k, t in enumerate(self.random)),  # type: ignore[misc]
        ]

        def assemble(correlation: Any, variance: Any, latent: Any, *random: Any) -> CovarianceModel:
            return CovarianceModel(correlation, variance, random, self.sigma, latent)

        return JointSpace(self, members, assemble, len(observations.sites))

    def stamped(self, observations: Observations, template: CovarianceModel) -> CovarianceModel:
        if self.correlation is None or template.correlation is None:
            return self
        return replace(
            self, correlation=self.correlation.stamped(observations, template.correlation)
        )
