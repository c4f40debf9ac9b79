"""The stage that chooses the response's distribution: its family, and what describes its zeros.

Correlation that a model leaves out looks like overdispersion or extra zeros, and either of those
looks like correlation. So the distribution and the covariance are chosen in turn, each beside the
best of the other, which takes far fewer fits than all of their combinations.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from spatialres.data.formula.syntax import Call
from spatialres.diagnostics.counts import zero_test
from spatialres.families.builtin import FAMILIES
from spatialres.messages.errors import SpatialResError
from spatialres.selection.candidate import CONSTANT, Candidate, Distribution
from spatialres.selection.candidates import Candidates
from spatialres.selection.caution import CLOSE

# In AICc, how much better a model must be for its added zero part to be chosen. Chance gives a
# constant one that margin about 2 times in 100. Predictors of the zeros that are chosen by chance
# are then significant too, so their margin holds that to about 1 time in 200.
MARGIN_OF_CONSTANT, MARGIN_OF_PREDICTORS = 2.0, 6.0
_ZEROS_PER_COEFFICIENT = 5  # With fewer zeros, or other values, a logistic regression is unstable.
# Extra zeros are not fitted beside a model whose test for them gives a larger p-value, as it then
# expects more zeros than there are.
_ENOUGH_ZEROS_EXPECTED = 0.6
_SAME_VARIANCE = 1.05  # A smaller ratio of two families' variances hardly moves a standard error.
_SLIGHT_GAIN = 0.5  # In log-likelihood. With less, extra zeros are tried beside no other family.
_REAL_GAIN = 2.0  # In log-likelihood. A covariance that gains more can change the choice.
_HOPELESS = 10  # In AICc. Another covariance does not make that up for a distribution.


@dataclass
class Distributions:
    """Tries the distributions that suit a response.

    `named` says that the user gave the family, and `open_zeros` that a zero part may be added.
    """

    candidates: Candidates
    named: bool
    open_zeros: bool

    def __post_init__(self) -> None:
        design, request = self.candidates.layout.study.design, self.candidates.request
        assert design.responses is not None
        family, zeros = design.responses.family, bool((design.responses.y == 0).any())
        self.has_zeros = family.has_zeros
        self.inflatable = (
            self.open_zeros
            and zeros
            and family.has_zeros
            and family.discrete
            and not design.responses.binary
        )
        self.predictors = self._zero_predictors() if self.open_zeros else None
        self.alternatives: list[Distribution] = []
        for name in () if design.responses.binary else family.alternatives:
            if self.named and FAMILIES[name].limiting != family.name:
                continue  # A family that was named gives way only to one that contains it.
            if FAMILIES[name].has_zeros == family.has_zeros:
                self.alternatives.append(Distribution(name))
            elif self.open_zeros:
                self.alternatives.append(Distribution(name, self.predictors or CONSTANT))
        if request.zero is not None and not family.has_zeros:  # A hurdle from the start.
            self.alternatives.append(Distribution(None, self.predictors))
        self._barred: dict[Candidate, str] = {}

    def _zero_predictors(self) -> str | None:
        """The formula's own fixed terms. More effort finds more, so it bears on a hurdle too."""
        design = self.candidates.layout.study.design
        terms, zeros = design.matrix.codes, design.observed == 0
        if min(zeros.sum(), (~zeros).sum()) < _ZEROS_PER_COEFFICIENT * (len(design.names) - 1):
            return None
        if not self.inflatable and np.ptp(design.offset) > 0:
            offsets = (node for node in design.matrix.offsets if isinstance(node, Call))
            terms += [f"I({node.children[0].code})" for node in offsets]
        return f"~ {' + '.join(terms)}" if terms else None

    def with_dispersion(self, plain: Candidate) -> Candidate:
        """This fit or its first alternative, since left-out dispersion passes for any source."""
        other = self._fit(plain, self.alternatives[0]) if self.alternatives else None
        if other is None or other.zero is not None:
            return plain
        return min(plain, other, key=self.candidates.score)

    def choose(self, leaders: Sequence[Candidate]) -> None:
        """Find the best distribution, starting from the leading fits of the first family."""
        candidates = self.candidates
        for leader in leaders if self.alternatives else ():
            self._fit(leader, self.alternatives[0])
        first = min(candidates.allowed, key=candidates.score)
        self._compare_beside(first)
        for leader in leaders:
            self._fit(leader, candidates.best.distribution)
        self._apply_margins()
        if candidates.best.covariance != first.covariance:
            self._check_again()

    def conclude(self, earlier: Candidate) -> None:
        """Finish beside the final covariance. The distribution was chosen beside the `earlier`."""
        fits, best = self.candidates.fits, self.candidates.best
        if fits[best].llf > fits[earlier].llf + _REAL_GAIN:
            self._check_again()
        elif best.sources != earlier.sources:  # Or a close family would still pay for idle ones.
            for distribution, (each, loss) in self.candidates.distributions().items():
                if loss < CLOSE and each not in self.candidates.barred:
                    self._fit(best, distribution)
        self._place_field()

    def table(self) -> pd.DataFrame:
        """Each distribution's best `model`, and the `delta` of its AICc; the chosen one first."""
        candidates, best = self.candidates, self.candidates.best
        rows: dict[str, tuple[str, float]] = {}
        losses = candidates.distributions()
        for each in sorted(losses, key=lambda each: (each != best.distribution, losses[each][1])):
            model, loss = losses[each]
            rows.setdefault(candidates.in_words(each), (candidates.name(model), loss))
        table = pd.DataFrame.from_dict(rows, orient="index", columns=["model", "delta"])
        return table.rename_axis("distribution")

    def _check_again(self) -> None:
        """Fit the distributions that came close beside the best covariance, which has changed."""
        best = self.candidates.best
        for distribution, (_, loss) in self.candidates.distributions().items():
            if loss < _HOPELESS:
                self._fit(best, distribution)
        self._apply_margins()
        if self.candidates.best.zero is None:
            self._inflate(self.candidates.best)

    def _place_field(self) -> None:
        """Try a hurdle's field in only one of its parts."""
        candidates, best = self.candidates, self.candidates.best
        if best.correlation is not None and best.field_in == "both":
            candidates.add([best._replace(field_in="main")], best)
            if candidates.request.correlation is None:
                candidates.add([best._replace(field_in="zero")], best)

    def _compare_beside(self, start: Candidate) -> None:
        for distribution in self.alternatives:
            fitted = self._fit(start, distribution)
            if fitted and fitted.zero is None and not self._is_overdispersed(fitted):
                break  # The others differ from it only in how their extra variance grows.
        self._apply_margins()
        self._inflate(self.candidates.best)

    def _is_overdispersed(self, candidate: Candidate) -> bool:
        """Whether its family varies more than the first one, which is its limiting case."""
        fit, first = self.candidates.fits[candidate].estimates, self.candidates.layout.study.design
        own, latent = fit.design.responses, fit.model.latent
        if not (own and latent and first.family) or first.family.parameters:
            return True
        mean = own.mean(fit.conditional)
        variance = own.family.variance(mean, own.trials, latent.params).sum()
        return bool(variance > _SAME_VARIANCE * first.family.variance(mean, own.trials, ()).sum())

    def _inflate(self, plain: Candidate) -> None:
        """Try extra zeros: beside this fit, then the other families, then with predictors."""
        candidates = self.candidates
        if not (self.inflatable and self._may_lack_zeros(plain)):
            return
        inflated = self._fit(plain, Distribution(plain.family, CONSTANT))
        if inflated is None:
            return
        if candidates.fits[inflated].llf > candidates.fits[plain].llf + _SLIGHT_GAIN:
            families = (None, *(each.family for each in self.alternatives))
            if plain.family is None and candidates.score(inflated) > candidates.score(plain):
                families = (None,)  # Neither more dispersion nor more zeros gains by itself.
            fitted = [self._fit(inflated, Distribution(family, CONSTANT)) for family in families]
            inflated = min(filter(None, fitted), key=candidates.score)
            if self.predictors:
                self._fit(inflated, Distribution(inflated.family, self.predictors))
        self._apply_margins()

    def _may_lack_zeros(self, candidate: Candidate) -> bool:
        try:
            return zero_test(self.candidates.fits[candidate]).pvalue < _ENOUGH_ZEROS_EXPECTED
        except SpatialResError:
            return True

    def _fit(self, start: Candidate, distribution: Distribution) -> Candidate | None:
        """Fit a distribution beside the covariance of `start`. None is returned if that fails.

        A hurdle's zero part gets the same field and predictors. Zeros may be too few for those, or
        be separated by a predictor, so it then gets less.
        """
        candidates = self.candidates
        wanted = start._replace(family=distribution.family, zero=distribution.zero, field_in="main")
        family = candidates.family(wanted)
        if family and family.parameters and wanted.correlation and wanted.correlation.noise_only:
            # Noise and the family's own dispersion describe the same thing.
            if candidates.request.correlation is not None:
                return None
            wanted = wanted._replace(correlation=None)
        attempts = [wanted]
        if candidates.is_hurdle(wanted):
            if wanted.correlation and candidates.request.zero_correlation is None:
                attempts.insert(0, wanted._replace(field_in="both"))
            if wanted.zero and wanted.family:
                attempts.append(wanted._replace(zero=CONSTANT))
        for attempt in attempts:
            candidates.add([attempt], start)
            if attempt in candidates.fits and candidates.fits[attempt].converged:
                return attempt
        return None

    def _apply_margins(self) -> None:
        """Bar the fits with an added zero part unless the best of them gains its margin."""
        candidates = self.candidates
        for each, reason in self._barred.items():
            if candidates.barred.get(each) == reason:
                del candidates.barred[each]
        self._barred, lowest = {}, math.inf
        if not self.has_zeros:
            # Predictors that were chosen by their fit would then look too significant.
            if any(each.zero for each in candidates.allowed):
                constant = [each for each in candidates.allowed if not each.zero]
                self._barred = dict.fromkeys(constant, "Its zero part lacks the predictors.")
            candidates.barred |= self._barred
            return
        for margin in (0.0, MARGIN_OF_CONSTANT, MARGIN_OF_PREDICTORS):
            own = [each for each in candidates.allowed if self._margin(each) == margin]
            aicc = min(map(candidates.score, own), default=math.inf)
            if aicc < lowest - margin:
                lowest = aicc
            else:
                reason = f"Its model of the zeros gains less than {margin:g} AICc units."
                self._barred |= dict.fromkeys(own, reason)
        candidates.barred |= self._barred

    def _margin(self, candidate: Candidate) -> float:
        if candidate.zero is None:
            return 0.0
        constant = candidate.zero == CONSTANT and self.inflatable
        return MARGIN_OF_CONSTANT if constant else MARGIN_OF_PREDICTORS
