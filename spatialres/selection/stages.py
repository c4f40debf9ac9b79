"""The staged search: the kind of correlation, the sources, the variance, the family, the extras."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from spatialres.covariance.composite import Sum
from spatialres.covariance.correlation import Correlation, Structure
from spatialres.covariance.random_walk import RandomWalk
from spatialres.covariance.spatial import BY_FAMILY, anisotropy_obstacle
from spatialres.covariance.temporal import AR1
from spatialres.diagnostics.cutoffs import LOW_ORDERS
from spatialres.diagnostics.orders import OrderSearch
from spatialres.diagnostics.signature import Order, signature
from spatialres.messages.errors import SpatialResError
from spatialres.numerics.parallel import serial_blas
from spatialres.regression.fit import Fit
from spatialres.selection.candidate import Candidate
from spatialres.selection.candidates import Candidates
from spatialres.selection.cycles import cycles, seasons
from spatialres.selection.distributions import Distributions
from spatialres.selection.kinds import Kinds
from spatialres.selection.layout import Layout
from spatialres.selection.mimics import mimics
from spatialres.selection.stepwise import Stepwise
from spatialres.selection.unevenness import collapsed, screen

# An extra is chosen only if a likelihood-ratio test passes these levels.
_LEVEL_OF_ANISOTROPY, _LEVEL_OF_VARIANCE, _LEVEL_OF_SCALE, _LEVEL_OF_SEASON = 0.01, 0.03, 0.02, 0.01
_HOPELESS = 100  # In AICc. Other terms cannot make that up for a kind of correlation.
_ROUNDS = 3  # Of taking sources out, trying the other kinds, and adding sources.
_SHORT_SERIES = 15  # Shorter ones cannot tell ARMA orders apart.
_LONG_SERIES = 40  # Shorter ones cannot tell a slow process from a quick one beside it.
_MOST_ARMA_TERMS = 3  # To start from. Higher orders follow chance wiggles, and make tests too bold.
_FEW_ROWS = 200  # Nor can fewer rows tell families apart, beside other terms.
_LEADERS = 3  # How many of the best candidates are refitted with another family or variance.
# Levene's p-value below which a variance is worth a fit: one for each level, or along a number.
_WORTH_BY_LEVEL, _WORTH_ALONG = 0.1, 0.02
# In AICc, how near a kind of correlation must be to be tried with other sources, and how near a
# spatial candidate to be tried with other families.
_NEAR_KIND, _NEAR_SPATIAL = 8, 10
_SITES_FOR_ANISOTROPY, _SITES_FOR_TWO_SCALES = 25, 100  # Fewer cannot show either.
_SLIGHT_CHANGE = 0.1  # In a standard error. Another family moves it less than twice the range does.
_COLLAPSED = "It gains only by passing the mean through a few rows, whose variance then falls to 0."


@dataclass
class Stages:
    """Decides which candidates to fit. docs/analyze.md describes the stages."""

    candidates: Candidates
    families: Sequence[str] | str | None
    distributions: Distributions | None  # Under a link, it takes the place of the variance's stage.
    overfit: pd.DataFrame | None = None
    precautions: Sequence[Candidate] = ()  # The best, with the sources that may be there too.

    def __post_init__(self) -> None:
        self.layout: Layout = self.candidates.layout
        self.given = self.candidates.request.correlation
        if self.families and self.given is not None:
            raise SpatialResError("Give a correlation, or the families to choose from, not both.")
        self.kinds, self.stepwise = Kinds.of(self.layout, self.families), Stepwise(self.candidates)
        self.seasonal: list[Correlation] = []  # The seasonal kinds that have passed their test.

    def run(self) -> None:
        """What a model lacks misleads the rest, so the early stages are checked again later."""
        candidates, stepwise = self.candidates, self.stepwise
        kinds = [self.given] if self.given else self.kinds.all()
        plain = Candidate(kinds[0], (), candidates.request.variance)
        stepwise.offer(mimics(self.layout))
        self._compare_kinds(kinds, plain)
        if self.distributions:
            # A correlation can win by taking up overdispersion, so the plainest model goes on too.
            plainest = [plain] if plain in candidates.fits else []
            leaders = [each for each in self._ranked() if not any(each.distribution)][:_LEADERS]
            if candidates.many_rows:
                limit = candidates.score(leaders[0]) + _NEAR_KIND if leaders else 0
                leaders = [each for each in leaders if candidates.score(each) < limit]
            self.distributions.choose([*leaders, *plainest])
        start = candidates.best
        self._seasons(plain)
        self._variance()  # Before slopes that vary over the map or in time, which imitate it.
        leader = candidates.best
        if stepwise.forward(leader) != leader:
            self._variance()
        leader = candidates.best
        self._refine(kinds, start)
        if leader in candidates.distorted:  # The stages followed a model that is now barred.
            self._refine(kinds, start)
        if self.distributions:
            self.distributions.conclude(start)
        self.precautions = stepwise.precautions()
        candidates.finish()

    def _compare_kinds(self, kinds: list[Correlation | None], plain: Candidate) -> None:
        """Fit each kind beside the effects and slopes of independent levels that the data show."""
        candidates, start = self.candidates, plain
        candidates.add([plain], plain)
        if plain in candidates.fits:
            start = self.distributions.with_dispersion(plain) if self.distributions else plain
            start = self.stepwise.forward(start, lambda each: not (each.among or each.in_mean))
        for sources in (start.sources, ()):
            for correlation in kinds:
                if self._has_support(correlation, start):
                    kind = plain._replace(correlation=correlation, sources=sources)
                    candidates.add([kind], start)
            if candidates.allowed:
                break

    def _has_support(self, kind: Correlation | None, start: Candidate) -> bool:
        """Among many rows, space and time are tried together only if each gains by itself."""
        candidates, domains = self.candidates, _domains(kind)
        if self.given or not candidates.many_rows or start not in candidates.fits:
            return True
        alone = [[c for c in candidates.fits if _domains(c.correlation) == {d}] for d in domains]
        needed = candidates.score(start) - _NEAR_KIND
        return len(domains) < 2 or all(
            min(map(candidates.score, own)) < needed for own in alone if own
        )

    def _seasons(self, plain: Candidate) -> None:
        """Offer fixed cycles, and try errors whose seasonal pattern drifts."""
        candidates, best = self.candidates, self.candidates.best
        if self.layout.integrated or plain not in candidates.fits:
            return
        periods = seasons(self.layout, candidates.fits[plain])
        self.stepwise.offer(cycles(self.layout, candidates.fits[best], periods))
        for period in periods if self.given is None else ():
            if kind := self.kinds.seasonal(period):
                serial = best._replace(correlation=AR1(within=kind.leaves[0].within))
                candidates.add([serial], best)
                if serial in candidates.fits:
                    seasonal = best._replace(correlation=kind)
                    self._try_extra(seasonal, serial, _LEVEL_OF_SEASON)
                    self.seasonal += [kind] * (seasonal in candidates.allowed)

    def _refine(self, kinds: list[Correlation | None], start: Candidate) -> None:
        candidates, stepwise = self.candidates, self.stepwise
        for _ in range(_ROUNDS):
            leader = candidates.best
            stepwise.prune()
            self._other_kinds(kinds, start)
            stepwise.forward(candidates.best)
            if candidates.best == leader:
                break
        if self.given is None:
            leader = candidates.best
            shaped = self._shape_matters(leader)
            if shaped:
                self._families()
            self._orders()
            self._wandering()
            if shaped:
                self._extras()
            if candidates.best != leader:
                stepwise.prune()

    def _shape_matters(self, candidate: Candidate) -> bool:
        """Whether the family, anisotropy and scales of the errors' field are worth their fits.

        Beside a field of slopes they hardly move a test. Among many rows with random terms, they
        are left alone if even twice the range would not.
        """
        if any(each.is_field_of_responses for each in candidate.sources):
            return False
        estimates = self.candidates.fits[candidate].estimates
        model = estimates.model
        if not (self.candidates.many_rows and model.random and model.correlation):
            return True
        farther = replace(model, correlation=model.correlation.with_leaves(_twice_as_far))
        with serial_blas():
            working = estimates.likelihood.working(model)
            solutions = [working.solve(each) for each in (model, farther)]
        own, other = (each.errors() / np.sqrt(each.variance) for each in solutions)  # At one σ.
        return bool(np.abs(np.log(other / own)).max(initial=0) > _SLIGHT_CHANGE)

    def _ranked(self) -> list[Candidate]:
        return sorted(self.candidates.fits, key=self.candidates.score)

    def _other_kinds(self, kinds: list[Correlation | None], start: Candidate) -> None:
        """Try the other kinds again, since a kind and a source can stand in for each other."""
        candidates, best = self.candidates, self.candidates.best
        if best.sources == start.sources and not best.sources:
            return
        latest = {
            each.correlation: each for each in self._ranked()[::-1] if each.sources == start.sources
        }
        others = [latest[kind] for kind in [*kinds, *self.seasonal] if kind in latest]
        others = sorted(
            (each for each in others if each.correlation != best.correlation), key=candidates.score
        )
        # Without a source that was added since, a kind may have had to imitate it, or failed to.
        added = not set(best.sources) <= set(start.sources)
        for rank, other in enumerate(others):
            loss = candidates.score(other) - candidates.score(start)
            if loss < (_HOPELESS if added or not rank else _NEAR_KIND):
                candidates.add([best._replace(correlation=other.correlation)], other)
            if best.sources and loss < _NEAR_KIND and other.correlation == kinds[-1]:
                candidates.add([best._replace(correlation=other.correlation, sources=())], other)

    def _variance(self) -> None:
        """Try the one or two kinds of uneven variance that the residuals suggest most."""
        if self.distributions or self.candidates.request.variance is not None:
            return
        leader = self.candidates.best
        self.candidates.add([best := leader._replace(variance=None)], leader)
        if best not in self.candidates.fits:
            return
        tests = screen(self.candidates.fits[best], self.layout)
        if leader.variance:  # It may only have stood in for a source that was added since.
            self._try_extra(leader, best, _LEVEL_OF_VARIANCE / len(tests))
        for variance, pvalue, by_level in tests[:2]:
            if pvalue < (_WORTH_BY_LEVEL if by_level else _WORTH_ALONG):
                extra = best._replace(variance=variance)
                self._try_extra(extra, best, _LEVEL_OF_VARIANCE / len(tests))
                self._bar_collapsed([extra])
        if (winner := self.candidates.best).variance not in (None, leader.variance):
            self._leaders_with_variance(best, winner)

    def _leaders_with_variance(self, even: Candidate, winner: Candidate) -> None:
        """Refit the leading kinds of correlation with the uneven variance that has just won.

        Uneven variance can pass for correlation, or hide it. `even` is the winner without it.
        """
        score = self.candidates.score
        # Another kind may gain more from the variance than the winner did, so its lag behind
        # `even` may exceed the usual margin by that gain.
        gain = max(score(even) - score(winner), 0)
        limit = score(even) + gain + _HOPELESS
        alike = [c for c in self._ranked() if c.variance is None and c.sources == even.sources]
        hopeful = [each for each in alike[:_LEADERS] if score(each) < limit]
        uneven = [each._replace(variance=winner.variance) for each in hopeful]
        self.candidates.add(uneven, winner)
        self._bar_collapsed(uneven)

    def _bar_collapsed(self, uneven: list[Candidate]) -> None:
        for each in uneven:
            if each in self.candidates.fits and collapsed(self.candidates.fits[each]):
                self.candidates.barred[each] = _COLLAPSED

    def _try_extra(self, extra: Candidate, plain: Candidate, level: float) -> None:
        """Fit an extension of `plain`, and bar it unless its likelihood ratio passes `level`."""
        candidates = self.candidates
        candidates.add([extra], plain)
        if extra in candidates.fits:
            large, small = (candidates.fits[each].estimates for each in (extra, plain))
            ratio = max(2 * (large.llf - small.llf), 0.0)
            p = special.chdtrc(large.parameters - small.parameters, ratio)
            if p > level:
                reason = f"Chance could give its gain (p = {p:.2g}, where {level:.2g} is needed)."
                candidates.barred.setdefault(extra, reason)

    def _leading(self, domain: str, wanted: Callable[[Structure], bool] = bool) -> Candidate | None:
        """The best candidate that has one structure of this domain."""
        fits, barred = self.candidates.fits, self.candidates.barred
        having = [
            each
            for each in fits
            if each.correlation and each not in barred
            and [leaf.domain for leaf in each.correlation.leaves].count(domain) == 1
            and all(map(wanted, each.correlation.leaves))
        ]  # fmt: skip
        return min(having, key=self.candidates.score, default=None)

    def _families(self) -> None:
        """Try the other spatial families in the leading spatial candidate."""
        candidates, leading = self.candidates, self._leading("space")
        if leading is None:
            return
        fit, observations = candidates.fits[leading], self.layout.study.observations
        simple = fit.estimates.model.plain and len(fit.estimates.model.leaves) == 1
        close = candidates.score(leading) < candidates.score(candidates.best) + _NEAR_SPATIAL
        if not (simple or (close and fit.nobs >= _FEW_ROWS)):
            return
        for kind in self.kinds.spatial:
            other = _with_leaf(leading, "space", partial(_as_family, kind))
            if kind().valid_for(observations) or len(self.kinds.spatial) < len(BY_FAMILY):
                candidates.add([other], leading)
            elif simple:
                candidates.failed[other] = (
                    "It is not a valid correlation in two or more dimensions; Spherical is its "
                    "valid counterpart."
                )

    def _orders(self) -> None:
        """Try the ARMA orders that the ACF suggests, in place of a leading AR1."""
        candidates = self.candidates
        leading = self._leading("time", lambda leaf: leaf.scale != "walk")
        process = leading.correlation.single if leading and leading.correlation else None
        if leading is None or process is None or "arma" not in self.kinds.temporal:
            return
        if process != AR1(within=process.within):  # Other orders extend only that candidate.
            return
        if candidates.score(leading) > candidates.score(candidates.best) + _HOPELESS:
            return
        sites = process.sites(self.layout.study.observations)
        plain = leading._replace(correlation=None)
        if np.median(sites.group_sizes[sites.groups]) < _SHORT_SERIES:
            return
        candidates.add([plain], leading)
        if plain not in candidates.fits:
            return
        try:
            pattern = signature(replace(candidates.fits[plain].sample(None, {}), sites=sites))
        except SpatialResError:
            return
        # Orders read after differencing, or beside seasonal terms, do not suit plain ARMA ones.
        orders = (
            LOW_ORDERS[:3] if pattern.d else LOW_ORDERS if pattern.period else pattern.candidates
        )

        def fitter(structures: Sequence[Correlation]) -> list[Fit | str]:
            placed = (
                each.with_leaves(partial(replace, within=process.within)) for each in structures
            )
            wanted = [leading._replace(correlation=each) for each in placed]
            candidates.add(wanted, leading)
            return [candidates.fits.get(each) or candidates.failed[each] for each in wanted]

        search = OrderSearch(candidates.fits[plain], fitter, Order(1, 0))
        search.run([(1, 0), *(order for order in orders if sum(order) <= _MOST_ARMA_TERMS)])
        self.overfit = search.overfit()

    def _wandering(self) -> None:
        """Try a level that wanders beneath errors which are correlated over a few steps."""
        best = self.candidates.best
        process = best.correlation.single if best.correlation else None
        if process is None or process.domain != "time" or process.scale == "walk":
            return
        sites = process.sites(self.layout.study.observations)
        long = np.median(sites.group_sizes[sites.groups]) >= _LONG_SERIES
        if long and "random_walk" in self.kinds.temporal:
            both = Sum(process, RandomWalk(within=process.within), nugget=0)
            self._try_extra(best._replace(correlation=both), best, _LEVEL_OF_SCALE)

    def _extras(self) -> None:
        """Try anisotropy and a second scale, if the best candidate is spatial."""
        candidates, sites = self.candidates, self.layout.sites
        best = candidates.best
        if best != self._leading("space"):
            return
        if (
            sites.dimensions > 1
            and not anisotropy_obstacle(sites)
            and self.layout.site_codes.max() >= _SITES_FOR_ANISOTROPY
        ):
            turned = _with_leaf(best, "space", lambda leaf: leaf.holding(anisotropic=True))
            self._try_extra(turned, best, _LEVEL_OF_ANISOTROPY)
        leaf = best.correlation.single if best.correlation else None
        if leaf is not None and self.layout.site_codes.max() >= _SITES_FOR_TWO_SCALES:
            # A free smoothness is one way of imitating two scales, so it is not doubled.
            kind = type(leaf) if "smoothness" not in leaf.parameters else self.kinds.spatial[0]
            scales = Sum(kind(within=leaf.within), kind(within=leaf.within))
            self._try_extra(best._replace(correlation=scales), best, _LEVEL_OF_SCALE)


def _with_leaf(
    candidate: Candidate, domain: str, change: Callable[[Structure], Structure]
) -> Candidate:
    """The candidate with its structure of this domain changed."""
    assert candidate.correlation is not None
    changed = candidate.correlation.with_leaves(
        lambda leaf: change(leaf) if leaf.domain == domain else leaf
    )
    return candidate._replace(correlation=changed)


def _domains(correlation: Correlation | None) -> set[str]:
    return {leaf.domain for leaf in correlation.leaves} if correlation else set()


def _twice_as_far(leaf: Structure) -> Structure:
    reach = leaf.parameters.get("range")
    return leaf.holding(range=2 * reach) if reach else leaf


def _as_family(kind: type[Structure], leaf: Structure) -> Structure:
    return kind(within=leaf.within)
