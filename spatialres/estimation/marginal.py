"""What the approximations to the marginal likelihood of a model under a link have in common.

That likelihood is an integral over the latent terms. Around any linear predictor η, each row's own
likelihood resembles that of a normal pseudo-datum z = η + score / weight with variance 1 / weight.
With K the latent covariance, the pseudo-data have covariance V = K + diag(1 / weight), so the
Gaussian solvers, and all that is built on them, serve here too.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Generic, Self, TypeVar

import numpy as np
from scipy.linalg import solve_triangular

from spatialres.covariance.model import CovarianceModel
from spatialres.estimation.gaussian.least_squares import LeastSquares
from spatialres.estimation.gaussian.likelihood import Likelihood
from spatialres.families.family import Params, Taylor
from spatialres.families.responses import Responses
from spatialres.numerics.arrays import Floats

State = TypeVar("State")
Kind = TypeVar("Kind", bound="MarginalLikelihood")

_PASSES = 10  # What one evaluation costs, in Gaussian ones.
_SWEEPS = 3  # The solves that it usually takes.

FALSE_MAXIMUM = (
    "The likelihood has no proper maximum: it rises towards a huge latent variance, as it can with "
    "sparse counts or 0/1 data. Hold the range or sigma, drop a random term, or pool rows into "
    "larger counts."
)


@dataclass(eq=False)
class WarmStart(Generic[State]):
    """Where the last evaluation ended. A search moves little, so the next one starts there."""

    eta: Floats | None = None
    last: State | None = None
    pseudo_data: tuple[Floats, Floats, Floats] | None = None  # Those of expectation propagation.
    # Where the latent terms may have several modes: a similar fit, and the best evaluation so far.
    solution: MarginalSolution | None = None
    best: State | None = None


@dataclass(frozen=True, eq=False)
class MarginalSolution(LeastSquares):
    """Its factor gives β and their covariance, as a least-squares one does."""

    eta: Floats = field(kw_only=True)
    maximum: float = field(kw_only=True)
    # What the random terms of any zero inflation add to each row's logit, at their modes.
    zero_effects: Floats | None = field(default=None, kw_only=True)
    dual: Floats | None = field(default=None, kw_only=True)  # Which mode `DirectLaplace` ended on.
    pseudo_data: tuple[Floats, Floats, Floats] | None = field(default=None, kw_only=True)

    @property
    def test_df(self) -> float:
        return np.inf

    def llf(self, restricted: bool) -> float:
        return self.maximum

    @classmethod
    def known(cls, beta: Floats, eta: Floats, llf: float) -> Self:
        """With coefficients that have no error to speak of."""
        return cls(np.eye(1), 0.0, len(eta), 1.0, eta=eta, maximum=llf).with_known(beta)

    def with_information(self, beta: Floats, information: Floats, back: Floats) -> Self:
        """With this β (p,) and information (p, p), in a basis that `back` turns into X."""
        factor, upper = np.eye(len(beta) + 1), np.linalg.cholesky(information).T
        factor[:-1, :-1], factor[:-1, -1] = upper @ back, upper @ beta
        return replace(self, factor=factor)


@dataclass(frozen=True, eq=False)
class MarginalLikelihood(Likelihood, ABC, Generic[State]):
    """The likelihood of a covariance model, with β at its best for that model.

    β counts in the orthonormal basis of X. `State` is what a subclass's `evaluate` returns.
    """

    responses: Responses = field(kw_only=True)
    offset: Floats = field(kw_only=True)
    warm: WarmStart[State] = field(default_factory=WarmStart, kw_only=True)

    difference = 2e-2  # An iterated likelihood is noisier than a Gaussian one.

    @abstractmethod
    def evaluate(self, model: CovarianceModel) -> State:  # type: ignore[override]
        """Integrate over the latent terms, and find β."""

    @abstractmethod
    def working(self, model: CovarianceModel) -> Likelihood:
        """The Gaussian likelihood of the pseudo-data that stand for the responses at a model."""

    @abstractmethod
    def covariance(self, model: CovarianceModel) -> Floats:
        """That of the coefficients, (p, p), with the model's parameters held."""

    @property
    def cost(self) -> float:
        # However sparse Z is, the rows' posterior variances need every column of it solved.
        solved = 2 * self.sparsity.width * self.solver.column_cost if self.sums_sparsely else 0
        return _PASSES * super().cost + _SWEEPS * solved

    @property
    def unit(self) -> float:
        """In which every length along η counts."""
        return self.responses.domain.unit

    @property
    def no_maximum(self) -> str:
        """The likely cause and its remedy, for iterations or a search that did not converge."""
        if not self.responses.domain.bounded:
            return FALSE_MAXIMUM
        return (
            f"No maximum was found. Under the {self.responses.family.link} link the mean can reach "
            "a bound, where the likelihood has no derivative and Laplace's approximation fails. "
            "Leave out approximation, or use a link without a bound, such as the family's own."
        )

    @property
    def first_eta(self) -> Floats:
        """Where to start: at the last η, in the rows whose value is possible there."""
        responses, eta = self.responses, self.warm.eta
        if eta is None:
            return responses.start
        return np.where(responses.room(eta) > 0, eta, responses.start)

    def needs_more_neighbors(self, model: CovarianceModel) -> bool:
        """Whether a Vecchia solver's conditioning sets are too small for the model's likelihood."""
        return False

    def with_columns(self, columns: Floats, noise: Floats) -> Likelihood:
        """Without a solver's correction, which is only added to the likelihood at the end."""
        gaussian = super().with_columns(columns, noise)
        if self.solver.corrected:
            vars(gaussian).update(solver=self.solver.plain)
        return gaussian

    def pseudo_data(self, eta: Floats, taylor: Taylor) -> Likelihood:
        """The Gaussian likelihood of the pseudo-data that have this score and weight at `eta`."""
        columns = self.rows.columns.copy()
        columns[:, -1] = eta - self.offset + taylor.score / taylor.weight
        return self.with_columns(columns, 1 / taylor.weight)

    def working_at(self, model: CovarianceModel, eta: Floats) -> Likelihood:
        """The Gaussian likelihood of the pseudo-data from the family's derivatives at `eta`."""
        return self.pseudo_data(eta, self.responses.around(eta, params_of(model)))

    def given(self, fixed: Floats, kind: type[Kind]) -> Kind:
        """An approximation of this `kind` in which Xβ + offset is held at `fixed`."""
        rows = replace(self.rows, columns=self.rows.columns[:, -1:])
        parts = rows, np.eye(1), self.solver, self.in_blocks
        held = kind(*parts, restricted=False, responses=self.responses, offset=fixed)
        self.share_layout(held)
        return held

    def mode(self, model: CovarianceModel, fixed: Floats, eta: Floats) -> Floats:
        """η with every latent term at its mode, given a solution's Xβ + offset and its `eta`."""
        return eta

    def _solution(
        self, beta: Floats, information: Floats, eta: Floats, llf: float, logdet: float = 0.0
    ) -> MarginalSolution:
        empty = MarginalSolution(self.back, logdet, len(self.rows), 1.0, eta=eta, maximum=llf)
        return empty.with_information(beta, information, self.back[:-1, :-1])

    def _inverse(self, information: Floats) -> Floats:
        """The coefficients' covariance, from their information in the orthonormal basis."""
        root = solve_triangular(self.back[:-1, :-1], np.eye(len(information)))
        return root @ np.linalg.solve(information, root.T)


def params_of(model: CovarianceModel) -> Params:
    """The values of the family's own parameters, and then the coefficients of any inflation."""
    assert model.latent is not None
    return model.latent.params + (tuple(model.zero.coefficients.tolist()) if model.zero else ())
