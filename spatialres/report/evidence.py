"""The tests and diagnostics of one fit's residuals, in space and in time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import pandas as pd

from spatialres.data.sites.sites import Where
from spatialres.data.sites.sources import Sample
from spatialres.diagnostics.envelope import Envelope, envelope
from spatialres.diagnostics.moran import Correlogram, correlogram, moran
from spatialres.diagnostics.serial_tests import Verdict, ljung_box, runs_test, shapiro
from spatialres.diagnostics.signature import Signature, signature
from spatialres.errors import SpatialResError
from spatialres.fit import Fit
from spatialres.report.views import View
from spatialres.variography.empirical import Variogram, variogram
from spatialres.variography.surface import VariogramMap, variogram_map
from spatialres.variography.thinning import keep_close_pairs

Result = TypeVar("Result")

VARIOGRAM_ROWS, ENVELOPE_ROWS = 20_000, 3000
_SHORT_LAGS, _LJUNG_BOX_LAGS = 4, 10


def attempt(work: Callable[[], Result]) -> Result | None:
    """The result, or None where these data do not allow it."""
    try:
        return work()
    except SpatialResError:
        return None


@dataclass(frozen=True, eq=False)
class Evidence:
    """Each piece is computed when first asked for, and is None where it does not apply."""

    fit: Fit
    space: View | None
    time: View | None
    seed: int
    reach: float  # How far the best model's correlation runs in space.
    executor: Any = None

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Without the executor, which does not pickle."""
        return Evidence, (self.fit, self.space, self.time, self.seed, self.reach)

    def _sample(self, view: View, most: int) -> Sample:
        kind = "response" if self.fit.correlation is None else "normalized"
        sample = view.sample(self.fit, kind)
        sites = view.sites if view.kind == "space" else view.sites.along_time()
        return keep_close_pairs(sample, sites, most, self.seed)

    @cached_property
    def _spatial(self) -> Sample:
        assert self.space is not None
        return self._sample(self.space, VARIOGRAM_ROWS)

    @cached_property
    def _cutoff(self) -> float:
        """A third of the largest group's extent; less if the correlation would hide in one bin."""
        assert self.space is not None
        spacing = self.space.sites.spacing
        usual, close = spacing.extent / 3, max(3 * self.reach, 10 * spacing.nearest[1])
        return close if close < usual / 3 else usual

    def _test(self, view: View | None, work: Callable[[Sample], Result]) -> Result | None:
        return None if view is None else attempt(lambda: work(view.sample(self.fit)))

    def _in_space(self, work: Callable[..., Result], **options: Any) -> Result | None:
        if self.space is None:
            return None
        return attempt(lambda: work(self._spatial, cutoff=self._cutoff, **options))

    @cached_property
    def variogram(self) -> Variogram | None:
        return self._in_space(variogram, executor=self.executor)

    @cached_property
    def directional(self) -> Variogram | None:
        if self.space is None or self.space.sites.dimensions < 2:
            return None
        return self._in_space(
            variogram, directions=[0, 45, 90, 135], bins=10, executor=self.executor
        )

    @cached_property
    def variogram_map(self) -> VariogramMap | None:
        bins = 4 if self.fit.nobs < 400 else 8
        return self._in_space(variogram_map, bins=bins) if self.directional else None

    @cached_property
    def correlogram(self) -> Correlogram | None:
        return self._in_space(correlogram)

    @cached_property
    def moran(self) -> Verdict | None:
        return self._test(self.space, moran)

    @cached_property
    def envelope(self) -> Envelope | None:
        if self.space is None:
            return None
        sample = self._sample(self.space, ENVELOPE_ROWS)
        return attempt(lambda: envelope(sample, cutoff=self._cutoff, seed=self.seed))

    @cached_property
    def time_envelope(self) -> Envelope | None:
        """For irregular times, which have no ACF."""
        view = self.time
        if view is None or view.sites.clock.step.regular:
            return None
        where: Where = {"time": view.sites.clock.name}
        spans = pd.Series(view.sites.clock.elapsed).groupby(view.sites.groups)
        cutoff = (spans.max() - spans.min()).max() / (3 if view.sites.group_names is None else 1.5)
        sample = self._sample(view, ENVELOPE_ROWS)
        return attempt(lambda: envelope(sample, cutoff=cutoff, seed=self.seed, **where))

    @cached_property
    def signature(self) -> Signature | None:
        return self._test(self.time, signature)

    @cached_property
    def ljung_box(self) -> dict[str, float]:
        """The p-values at a short lag and a long one, both chosen without looking."""
        if self.time is None or self.signature is None:
            return {}
        sample, season = self.time.sample(self.fit), self.signature.acf.season or 0
        short = _SHORT_LAGS if sample.arma_parameters < _SHORT_LAGS else sample.arma_parameters + 1
        long = min(max(_LJUNG_BOX_LAGS, season, short), len(self.signature.acf.table))
        p = ljung_box(sample, lags=long)["p"].loc[sorted({min(short, long), long})].dropna()
        return {f"Ljung–Box to lag {lag}": float(value) for lag, value in p.items()}

    @cached_property
    def runs(self) -> Verdict | None:
        return self._test(self.time, runs_test)

    @cached_property
    def normality(self) -> Verdict | None:
        return attempt(lambda: shapiro(self.fit))

    def in_space(self) -> dict[str, float]:
        """The p-value of each test for correlation in space."""
        tests = {"Moran's I": self.moran, "variogram envelope": self.envelope}
        return {name: test.pvalue for name, test in tests.items() if test is not None}

    def in_time(self) -> dict[str, float]:
        """The p-value of each test for correlation in time."""
        if self.ljung_box:
            return self.ljung_box
        return (
            {"envelope of the variogram in time": self.time_envelope.pvalue}
            if self.time_envelope
            else {}
        )
