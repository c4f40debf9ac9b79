"""Which likelihood is good enough for a job, and how precisely to maximise it.

Vecchia's approximation conditions each row on a set of earlier rows, and approaches the exact
likelihood as those conditioning sets grow (Vecchia 1988; Stein, Chi and Welty 2004). They come in
the sizes of `NEIGHBORHOODS`, and None stands for the exact likelihood.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import pairwise

from spatialres.covariance.model import CovarianceModel
from spatialres.covariance.parameters import ParameterSpace
from spatialres.estimation.accuracy import thresholds
from spatialres.estimation.accuracy.range_scan import scan_ranges
from spatialres.estimation.accuracy.recorder import Recorder
from spatialres.estimation.accuracy.samples import samples
from spatialres.estimation.gaussian.likelihood import Likelihood
from spatialres.estimation.marginal import MarginalLikelihood
from spatialres.estimation.objective import objective
from spatialres.estimation.optimum import Change, Optimum
from spatialres.numerics.optimize import Function, Minimum
from spatialres.solvers.block_solver import approximable
from spatialres.solvers.conditioning import NEIGHBORHOODS, Neighborhood
from spatialres.solvers.mesh import sketch_of_ranges

SMALLEST = NEIGHBORHOODS[0]
# Where the error shrinks slowly and unevenly, two neighbouring sizes may agree by chance. Then the
# enlargements skip the second size, and then add the correction.
_UNEVEN_SIZES = NEIGHBORHOODS[2], *(size._replace(corrected=True) for size in NEIGHBORHOODS[2:])


@dataclass(frozen=True, eq=False)
class Accuracy:
    """The choices for one likelihood, near one model."""

    likelihood: Likelihood
    model: CovarianceModel

    @property
    def size(self) -> Neighborhood | None:
        """That of its conditioning sets."""
        return self.likelihood.solver.neighborhood

    def affords(self, budget: float) -> bool:
        """Whether the likelihood is cheap enough for a job, by its budget in `thresholds`."""
        return self.likelihood.cost <= budget

    # The stopping rule.

    def good_to(
        self,
        tolerance: Change,
        optimum: Optimum,
        refit: Callable[[Optimum, Neighborhood | None], Optimum],
        recorder: Recorder,
        *,
        may_be_exact: bool,
    ) -> Optimum:
        """Refit with ever larger conditioning sets, until the fit is within `tolerance`.

        The error that remains is estimated from the change that the last enlargement made: as all
        of it after the smallest, uncorrected sets, and as `REMAINING_SHARE` of it after any others.
        """
        assert self.size is not None
        error, corrected = None, self.size.corrected
        sizes = self.enlargements(self.size, exact=may_be_exact)
        if self._uneven and not corrected:
            sizes = [*_UNEVEN_SIZES, *(size for size in sizes if size is None)]
        for size in sizes:
            last = optimum.neighborhood
            if size and last and (size == last or size.near < last.near):
                continue  # Under a link, an earlier stage had to skip ahead to this size.
            before, optimum = optimum, refit(optimum, size)
            if size is None:
                return optimum
            solution = before.solution
            if corrected:  # Tied local maxima may swap places, which says nothing of the error.
                solution = self.likelihood.with_neighbors(before.reference, last).solve(
                    optimum.model
                )
            change = Change.between(solution, optimum.solution)
            error = change.times(remaining_share(last))
            if error.within(tolerance):
                outcome = f"Stopped: the estimated error, {error}, is under {tolerance}."
                recorder.explain(outcome, change)
                return optimum
            recorder.explain(f"The estimated error, {error}, exceeds the tolerance.", change)
        recorder.explain("Stopped: no larger conditioning sets are affordable.")
        if error is None or error.within(thresholds.PROMISED):
            return optimum
        note = (
            "The Vecchia approximation had not settled at the most neighbours that are affordable: "
            f"the last increase moved the coefficients by up to {change.coefficients:.2f} standard "
            f"errors, and the standard errors by up to {change.errors:.0%}."
        )
        return optimum._replace(notes=(note,))

    @property
    def strict(self) -> bool:
        """Whether more accuracy takes only a few seconds."""
        likelihood = self.likelihood
        # A design with many columns or levels costs as much as several times the rows.
        rows = len(likelihood.rows) * likelihood.cost / likelihood.solver.cost
        return self.model.latent is None and rows <= thresholds.STRICT_ROWS

    @property
    def tolerance(self) -> Change:
        """That of a default fit."""
        if self.model.latent:
            return thresholds.PROMISED
        return thresholds.STRICT_TOLERANCE if self.strict else thresholds.TOLERANCE

    def enlargements(self, after: Neighborhood, *, exact: bool) -> list[Neighborhood | None]:
        """The affordable sizes `after` one, and last the `exact` likelihood if that is affordable.

        The first is taken at any cost, since nothing else would show the error of this one.
        """
        larger = [size for size in NEIGHBORHOODS if size.near > after.near]
        sizes: list[Neighborhood | None] = [
            size._replace(corrected=after.corrected)
            for steps, size in enumerate(larger, 1)
            if steps == 1 or self.affords(thresholds.ENLARGEMENT / thresholds.GROWTH**steps)
        ]
        return sizes + [None] * (exact and self.exact.affords(thresholds.EXACT_AS_LAST_RESORT))

    # Other likelihoods of the same data.

    def given(self, size: Neighborhood | None) -> Likelihood:
        """With conditioning sets of this size, found in the model's metric."""
        return self.usable(self.likelihood.with_neighbors(self.model, size))

    def usable(self, likelihood: Likelihood) -> Likelihood:
        """The same, or with larger conditioning sets if under a link these give no likelihood."""
        for size, larger in pairwise(NEIGHBORHOODS):
            if (
                isinstance(likelihood, MarginalLikelihood)
                and likelihood.solver.neighborhood == size
                and likelihood.needs_more_neighbors(self.model)
            ):
                likelihood = likelihood.with_neighbors(self.model, larger)
        return likelihood

    @property
    def exact(self) -> Accuracy:
        """The choices for the exact likelihood."""
        return replace(self, likelihood=self.likelihood.with_neighbors(self.model, None))

    @property
    def exact_by_default(self) -> bool:
        """Whether the exact likelihood is quick enough that nothing need be approximated."""
        blocks = approximable(self.likelihood.solver)
        return (blocks is None or blocks.blocking.small) and (
            self.model.latent is None or self.exact.affords(thresholds.EXACT_UNDER_LINK)
        )

    @property
    def screening_size(self) -> Neighborhood | None:
        """That with which to fit one of many candidate models."""
        possible = approximable(self.likelihood.solver) and self.likelihood.valid(self.model)
        return SMALLEST if possible and not self.exact.affords(thresholds.MANY_FITS) else None

    def stand_in(
        self, budget: float = thresholds.DERIVATIVES, size: Neighborhood = SMALLEST
    ) -> Likelihood:
        """The likelihood for work around a fit: its own, or else that of sets of this `size`.

        It is never a sample, whose noise would swamp a weakly determined range.
        """
        if self.affords(budget) or not self.likelihood.valid(self.model):
            return self.likelihood
        cheaper = self.given(size)
        saves = cheaper.cost < thresholds.STAND_IN_SHARE * self.likelihood.cost
        return cheaper if saves else self.likelihood

    def pilots(self, *, near: bool = False) -> list[Likelihood]:
        """Cheaper likelihoods that lead a search towards this one's maximum, the cheapest first.

        A search that starts `near` the maximum has less to gain from them.
        """
        stages, likelihood = [self.likelihood], self.likelihood
        # The cost of any other likelihood is known too roughly to forgo its samples.
        well_known = approximable(likelihood.solver) or likelihood.reduced is not likelihood
        if not (well_known and self.affords(thresholds.GLOBAL_SEARCH)):
            for sample in samples(self.likelihood, self.model):
                if sample.cost * thresholds.LEAST_SAVING < stages[0].cost:
                    stages.insert(0, sample)
        if near and stages[0].cost * thresholds.LEAST_SAVING_NEAR > likelihood.cost:
            return []
        return stages[:-1]

    def first_and_last(self, start: CovarianceModel) -> tuple[Likelihood, Likelihood]:
        """Under a link, the likelihoods on which a search starts and ends. They may be the same.

        The first is the closest of the pilots, since its pseudo-data have cheaper ones in turn.
        """
        first = replace(self, model=start).usable([self.likelihood, *self.pilots()][-1])
        if first.cost < self.likelihood.cost:
            return first, self.likelihood
        return (first, first) if self.size else (self.likelihood, self.likelihood)

    # How precisely to search.

    @property
    def precision(self) -> float:
        """How near a search should come to this likelihood's maximum, in log-likelihood."""
        if self.model.latent and self.size:
            return thresholds.NOISY
        if self.model.latent:
            cheap = self.affords(thresholds.CLOSE_ITERATION)
            return thresholds.FINEST_UNDER_LINK if cheap else thresholds.ITERATED
        if self.size and self.size.corrected:
            return thresholds.ROUGH if self._uneven else thresholds.COARSE
        if self.size:
            return thresholds.STRICT if self.strict else thresholds.ROUGH
        if self.affords(thresholds.GLOBAL_SEARCH):
            return thresholds.FINEST if self.model.plain else thresholds.ROUNDING
        few = self.model.count <= 3  # More than a range, a nugget and σ make for flat ridges.
        return thresholds.FINE if few or self.affords(thresholds.FEW_FITS) else thresholds.ROUGH

    @property
    def of_sweeps(self) -> float:
        """The bound on its error in the log-likelihood at which expectation propagation stops.

        The error itself is usually about a tenth of that bound.
        """
        if self.affords(thresholds.CLOSE_ITERATION):
            return thresholds.FINE if self.size else thresholds.FINEST_SWEEPS
        if self.affords(thresholds.DERIVATIVES):
            return thresholds.ROUGH if self.size else thresholds.FINE
        return thresholds.COARSE if self.size else thresholds.ROUGH

    def profile_effort(self, space: ParameterSpace) -> thresholds.ProfileEffort:
        """A compact family's profile has local maxima, so it is worth more evaluations."""
        budget = thresholds.PROFILE if space.range_axes() else thresholds.DENSE_PROFILE
        full = self.affords(budget) and space.size <= thresholds.FULL_PROFILE_PARAMETERS
        return thresholds.FULL_PROFILE if full else thresholds.SPARING_PROFILE

    # Compact and smooth families.

    @property
    def correctable(self) -> bool:
        """Whether a correction for the pairs that the conditioning sets miss is affordable."""
        if (solver := approximable(self.likelihood.solver)) is None:
            return False
        affordable = solver.pairs <= thresholds.CORRECTED_PAIRS or solver.meshed
        return affordable and self.likelihood.valid(self.model)

    @property
    def _uneven(self) -> bool:
        """Whether the error shrinks slowly and unevenly, and correcting for it is cheap.

        That is so for a differentiable field, and for the field of a slope, of which a row with a
        small predictor says little however near it is.
        """
        terms = [self.model.random[k] for k in self.likelihood.in_blocks]
        leaves = [*(self.model.correlation.leaves if self.model.correlation else ())]
        leaves += [leaf for term in terms for leaf in term.leaves]
        sloped = any(term.among and term.names != ("Intercept",) for term in terms)
        return self.strict and (sloped or any(leaf.smooth for leaf in leaves)) and self.correctable

    def scan(
        self, space: ParameterSpace, f: Function, best: Minimum, guide: Function, precision: float
    ) -> list[Minimum]:
        """The other local minima of f, this likelihood's objective, along compact ranges.

        `guide` is the objective of a cheaper likelihood, or f itself.
        """
        rows = len(self.likelihood.rows)
        if not self.likelihood.solver.corrected:
            if self.model.latent and not self.affords(thresholds.DERIVATIVES):
                return []
            return scan_ranges(space, f, best, precision, rows, guide)
        plain = replace(self.likelihood, solver=self.likelihood.solver.plain)
        blocks = approximable(plain.solver)
        alone = blocks is not None and blocks.meshed and len(space.range_axes()) == 1
        sketch = sketch_of_ranges(*plain.dual(self.model)) if alone else None
        # The descents are left to the next stage, which would have to repeat them.
        return scan_ranges(space, f, best, None, rows, objective(plain, space), sketch)


def remaining_share(before: Neighborhood | None) -> float:
    """The share of the change since conditioning sets of this size that remains as error."""
    return 1.0 if before == SMALLEST else thresholds.REMAINING_SHARE


def common_size(sizes: Iterable[Neighborhood]) -> Neighborhood:
    """Where a ranking starts: one enlargement short of the largest of its fits' sizes."""
    largest = max(size.near for size in sizes)
    return [SMALLEST, *(size for size in NEIGHBORHOODS[:-1] if size.near < largest)][-1]
