"""The fits and checks of an analysis, from which its finding and its page are made."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from spatialres.fit import Fit
from spatialres.inference.anova import anova
from spatialres.internal import internal
from spatialres.report.evidence import Evidence

_MOST_PROFILED = 200_000


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    best: Fit
    independent: Fit
    table: pd.DataFrame
    fits: dict[str, Fit]
    before: Evidence
    after: Evidence
    overfit: pd.DataFrame | None
    outline: Any

    @property
    def name(self) -> str:
        """The name of the best model in `table`."""
        return str(self.table.index[0])

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        """The best fit's adjusted table, with its classical and the independent fit's figures."""
        ols = self.independent
        return self.best.adjusted().assign(
            se_classical=self.best.bse,
            p_classical=self.best.classical()["p"],
            estimate_independent=ols.params,
            se_independent=ols.bse,
            p_independent=ols.pvalues,
        )

    @cached_property
    def terms(self) -> pd.DataFrame:
        """The adjusted test of each term, after all those that do not contain it."""
        best, kind = self.best, "marginal"
        return best.anova(kind, adjusted=True).assign(
            p_classical=anova(best.estimates, kind, "classical")["p"],
            p_independent=self.independent.anova(kind)["p"],
        )

    @property
    @internal
    def profiled(self) -> bool:
        """Whether the report has profile intervals, which for huge spatial fits take minutes."""
        return self.best.solver == "exact" or self.best.nobs <= _MOST_PROFILED
