"""A fitted regression: a frozen value whose names follow statsmodels."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from spatialres.arrays import Floats
from spatialres.correlation.base import Correlation
from spatialres.data.formula.design import Design, Linear
from spatialres.data.sites.sites import Sites, Where
from spatialres.data.sites.sources import Sample, read_sample
from spatialres.display import Displayed, Text
from spatialres.regression import (
    inference,
    kriging,
    means,
    prediction,
    profiles,
    residuals,
    summary,
    validation,
)
from spatialres.regression.averaging import average_over_correlations
from spatialres.regression.likelihood import Regression, Solution
from spatialres.regression.mixture import Mixture
from spatialres.regression.search import Problem
from spatialres.regression.solvers import Estimate, plan_for
from spatialres.whitening.base import Independent, Whitener
from spatialres.whitening.layout import Layout

if TYPE_CHECKING:
    from spatialres.whitening.plan import Reach

_SAME: Any = ...


class Setting(NamedTuple):
    """Checked data, which refits with another correlation share."""

    data: pd.DataFrame
    where: Where
    design: Design
    layout: Layout
    regression: Regression


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Displayed):
    """The result of `gls`."""

    _setting: Setting
    _template: Correlation | None  # As it was asked for, with None for what was estimated.
    method: str
    _options: tuple[str, int | Reach | None]
    _estimate: Estimate

    @property
    def formula(self) -> str:
        """The formula as it was given."""
        return self._design.formula

    @property
    def correlation(self) -> Correlation | None:
        """The correlation structure with its estimates; None for independent errors."""
        return self._estimate.correlation

    @property
    def name(self) -> str:
        """The structure's name, or "independent"."""
        return "independent" if self.correlation is None else self.correlation.name

    @property
    def solver(self) -> str:
        """Which solver ran: "exact" or "vecchia"."""
        return "exact" if self._estimate.reach is None else "vecchia"

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader should know before trusting this fit."""
        design = self._design
        return design.aliasing.notes(design.matrix.names) + self._estimate.notes

    @property
    def nobs(self) -> int:
        """The number of rows that were fitted."""
        return self._solution.rows

    @property
    def df_resid(self) -> int:
        """Rows less coefficients."""
        return self._solution.df

    @property
    def params(self) -> pd.Series:
        """The coefficients."""
        return self._by_name(self._solution.beta)

    @property
    def bse(self) -> pd.Series:
        """The coefficients' standard errors, with the correlation taken as known."""
        return self._by_name(self._solution.errors())

    @property
    def tvalues(self) -> pd.Series:
        """The coefficients over their standard errors."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values, with the correlation taken as known."""
        return self._by_name(inference.two_sided(self.tvalues.to_numpy(), self.df_resid))

    @property
    def sigma(self) -> float:
        """The errors' standard deviation."""
        return float(np.sqrt(self._solution.squares / self._count))

    @property
    def llf(self) -> float:
        """The log-likelihood, restricted under REML."""
        return self._solution.llf(self.method == "REML")

    @property
    def aic(self) -> float:
        """AIC, counting the coefficients, σ and the estimated correlation parameters."""
        return 2 * self._parameters - 2 * self.llf

    @property
    def aicc(self) -> float:
        """AIC with the correction for small samples."""
        k, spare = self._parameters, self._count - self._parameters - 1
        return self.aic + (2 * k * (k + 1) / spare if spare > 0 else np.inf)

    @property
    def bic(self) -> float:
        """BIC, with rows less coefficients as the sample size under REML."""
        return float(self._parameters * np.log(self._count) - 2 * self.llf)

    @property
    def fittedvalues(self) -> pd.Series:
        """The regression mean at each fitted row."""
        design = self._design
        return self._sites.series(design.x @ self._solution.beta + design.offset, "fitted")

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """The `lower` and `upper` confidence limits of the coefficients."""
        margin = inference.critical(alpha, self.df_resid) * self.bse
        return pd.DataFrame({"lower": self.params - margin, "upper": self.params + margin})

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of the coefficients."""
        root, names = self._solution.root, list(self._design.names)
        return pd.DataFrame(root @ root.T, index=names, columns=names)

    def corr_params(self) -> pd.DataFrame:
        """The correlation matrix of the coefficients."""
        return self.cov_params() / np.outer(self.bse, self.bse)

    def summary(self) -> Text:
        """The fit as text."""
        return Text(self)

    def adjusted(self, alpha: float = 0.05) -> pd.DataFrame:
        """The coefficients' `estimate`, `se`, `lower`, `upper` and `p`, allowing for the
        correlation having been estimated.

        The t distribution is averaged over the correlations that the restricted likelihood
        supports. Where nothing was estimated, this is the classical table.
        """
        names = list(self._design.names)
        return self._mixture(True).table(
            Linear(np.eye(len(names)), np.zeros(len(names))), pd.Index(names), alpha
        )

    def intervals(self, alpha: float = 0.05) -> pd.DataFrame:
        """Profile-likelihood limits for each estimated correlation parameter, and for σ.

        Where the data set no bound, the limit is the end of the parameter's domain, such as ∞.
        """
        return profiles.intervals(self, alpha)

    def profile(self, parameter: str, alpha: float = 0.05) -> profiles.Profile:
        """The profile likelihood of an estimated correlation parameter, or of "sigma"."""
        return profiles.profile(self, parameter, alpha)

    def marginal_means(
        self,
        term: str | Sequence[Hashable],
        *,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        adjusted: bool = False,
    ) -> pd.DataFrame:
        """The `mean` at each level of a factor, with its `se`, `lower` and `upper`.

        As in emmeans, other factors' levels weigh equally and numeric predictors are at their
        means, unless `at` gives their values. Several names, or "a:b", give their combinations.
        """
        return means.marginal_means(self, term, at or {}, alpha, adjusted)

    def contrasts(
        self,
        term: str | Sequence[Hashable],
        weights: Mapping[str, Mapping[Any, float] | Sequence[float]] | None = None,
        *,
        control: Any = None,
        adjust: str | None = "auto",
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        adjusted: bool = False,
    ) -> pd.DataFrame:
        """Differences of marginal means, with `estimate`, `se`, `lower`, `upper` and `p`.

        They are all pairs, or each level less `control`, or named `weights` of the levels, as in
        {"a vs rest": {"a": 1, "b": -0.5, "c": -0.5}}. `adjust` corrects p and the limits for
        their number: "tukey" (the default for all pairs), "holm" (otherwise), "bonferroni",
        "sidak" or None.
        """
        return means.contrasts(self, term, weights, control, adjust, at or {}, alpha, adjusted)

    def loo(self, alpha: float = 0.05) -> validation.CrossValidation:
        """Predict each row from all the others, at the fitted correlation and σ."""
        if ("loo", alpha) not in self._found:
            self._found["loo", alpha] = validation.leave_one_out(self, alpha)
        return self._found["loo", alpha]

    def anova(self, kind: str = "sequential", *, adjusted: bool = False) -> pd.DataFrame:
        """An F test for each term, the intercept first, with `df`, `F` and `p`.

        "sequential" tests each term after those before it; "marginal" after all the others.
        With `adjusted=True`, `p` allows for the correlation having been estimated.
        """
        return inference.anova(self, kind, adjusted)

    def vif(self) -> pd.DataFrame:
        """Each term's generalised variance inflation factor `vif`, with `df` and `scaled`.

        `scaled` is vif^(1 / 2df): how much wider collinearity makes an interval.
        """
        return inference.variance_inflation(self)

    def residuals(self, kind: str = "normalized", *, order: str = "sites") -> pd.Series:
        """Residuals, labelled as the input rows.

        `kind` is "response", "pearson" (over σ), "normalized" (whitened) or "standardized"
        (whitened, and adjusted for leverage). Whitening follows the sites, so that the order of
        the rows does not matter; `order="rows"` follows the rows, as nlme does.
        """
        return self._sites.series(residuals.residuals(self, kind, order), kind.lower())

    def influence(self) -> pd.DataFrame:
        """Each row's `leverage` and Cook's distance `cooks` in the whitened regression."""
        return residuals.influence(self)

    def predict(self, new: pd.DataFrame | None = None, *, alpha: float = 0.05) -> pd.DataFrame:
        """The regression `mean` at new rows, with its `se` and the band `lower` to `upper`.

        A row that lacks a predictor gets NaN. Without `new`, the fitted rows serve.
        """
        return prediction.predict(self, new, alpha)

    def krige(
        self, new: pd.DataFrame, *, alpha: float = 0.05, **where: Unpack[Where]
    ) -> pd.DataFrame:
        """A new observation at each row of `new`: its `mean`, `se`, `lower` and `upper`.

        This is universal kriging, with the uncertainty of the coefficients; in time it
        interpolates and forecasts. `new` is located as the fitted data were, unless `coords`,
        `crs`, `time` or `groups` say otherwise. A GeoDataFrame gives one back.
        """
        return kriging.krige(self, new, alpha, where)

    def refit(
        self,
        correlation: Any = _SAME,
        *,
        formula: str | None = None,
        data: pd.DataFrame | None = None,
        method: str | None = None,
        solver: str | None = None,
        neighbors: int | None = None,
        **where: Unpack[Where],
    ) -> Fit:
        """Fit again with some things changed. Estimated parameters are estimated anew.

        `refit(None)` gives the independent fit.
        """
        from spatialres.regression.gls import fit_setting, prepare

        setting, options = self._setting, self._options
        if formula is not None or data is not None or where:
            frame = setting.data if data is None else data
            setting = prepare(formula or self.formula, frame, setting.where | where)
        if correlation is _SAME:
            correlation = self._template
        elif not hasattr(getattr(correlation, "correlation", correlation), "family"):
            options = ("auto", None)
        if solver is not None or neighbors is not None:
            options = (solver or "auto", neighbors)
        return fit_setting(setting, correlation, method or self.method, *options)

    @property
    def _design(self) -> Design:
        return self._setting.design

    @property
    def _sites(self) -> Sites:
        return self._setting.layout.sites

    @property
    def _solution(self) -> Solution:
        return self._estimate.solution

    @property
    def _problem(self) -> Problem:
        return Problem(self._setting.regression, self._setting.layout, self.method == "REML")

    @property
    def _count(self) -> int:
        return self.df_resid if self.method == "REML" else self.nobs

    @property
    def _parameters(self) -> int:
        estimated = () if self.correlation is None else self.correlation.estimated
        return len(self._design.names) + 1 + len(estimated)

    def _whitener(self) -> Whitener:
        correlation, layout = self.correlation, self._setting.layout
        if correlation is None:
            return Independent()
        return correlation._whitener(layout, plan_for(correlation, layout, self._estimate.reach))

    @cached_property
    def _whitened(self) -> Floats:
        return self._whitener().whiten(self._setting.regression.columns)[0]

    @cached_property
    def _posterior(self) -> Mixture:
        return average_over_correlations(self)

    @cached_property
    def _found(self) -> dict[tuple[str, float], Any]:
        """Costly results, by name and level."""
        return {}

    def _mixture(self, adjusted: bool) -> Mixture:
        return self._posterior if adjusted else Mixture.of(self._solution)

    def _by_name(self, values: Floats) -> pd.Series:
        return pd.Series(values, index=list(self._design.names), copy=True)

    def _sample(self, residuals: str | None, where: Where) -> Sample:
        values = self.residuals(residuals or "normalized")
        label = f"{values.name} residuals".replace("pearson", "Pearson")
        whitened = values.name in ("normalized", "standardized")
        stepped = getattr(self.correlation, "_scale", "none") != "none"
        used = len(self.correlation.estimated) if self.correlation and whitened and stepped else 0
        predictors = (self._whitened if whitened else self._setting.regression.columns)[:, :-1]
        if not where:
            return Sample(self._sites, values.to_numpy(), label, used, predictors)
        padded = np.full(len(self._setting.data), np.nan)
        padded[self._sites.rows] = values
        placed = read_sample(self._setting.data, padded, None, self._setting.where | where)
        kept = np.searchsorted(self._sites.rows, placed.sites.rows)
        return Sample(placed.sites, placed.values, label, used, predictors[kept])

    def _parts(self) -> list[str | pd.DataFrame]:
        return summary.parts(self)
