"""Tests on a fit's coefficients and terms."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from spatialres.arrays import Floats
from spatialres.errors import check_choice, check_share
from spatialres.qr import r_factor
from spatialres.regression.likelihood import Solution

if TYPE_CHECKING:
    from spatialres.regression.fit import Fit


def two_sided(t: Floats, df: int) -> Floats:
    """The p-value of a t statistic."""
    return 2 * special.stdtr(df, -np.abs(t))


def critical(alpha: float, df: int) -> float:
    """How many standard errors a confidence limit lies from its estimate."""
    check_share("alpha", alpha)
    return -float(special.stdtrit(df, alpha / 2))


def term_effects(solution: Solution, span: slice, kind: str) -> Floats:
    """A term's effects, in units in which each is a t statistic when the term is null."""
    if kind == "sequential":
        signs = np.sign(solution.factor.diagonal()[span])
        return signs * solution.factor[span, -1] / np.sqrt(solution.squares / solution.df)
    factor = r_factor(solution.root[span].T)
    return np.linalg.solve((factor * np.sign(factor.diagonal())[:, None]).T, solution.beta[span])


def anova(fit: Fit, kind: str, adjusted: bool) -> pd.DataFrame:
    """An F test for each term."""
    kind, terms = check_choice("kind", kind, ("sequential", "marginal")), fit._design.terms
    df = np.array([span.stop - span.start for span in terms.values()])
    ratio = np.array([np.mean(term_effects(fit._solution, s, kind) ** 2) for s in terms.values()])
    mixture, p = fit._mixture(adjusted), []
    for size, span in zip(df, terms.values(), strict=True):
        lost = mixture.unidentified(np.eye(len(fit.params))[span]).any()
        used = fit._mixture(False) if lost else mixture
        effects = np.array([term_effects(node, span, kind) for node in used.nodes])
        if size == 1:  # The sign matters, so that this agrees with the coefficient's own test.
            p.append(used.p_values(effects)[0])
        else:
            p.append(used.weights @ special.fdtrc(size, fit.df_resid, (effects**2).mean(axis=1)))
    return pd.DataFrame({"df": df, "F": ratio, "p": p}, index=list(terms))


def variance_inflation(fit: Fit) -> pd.DataFrame:
    """Fox and Monette's factors, from the correlations of the coefficients."""
    terms = {name: span for name, span in fit._design.terms.items() if name != "Intercept"}
    root = fit._solution.root / fit._solution.errors()[:, None]
    slopes = np.array([k for span in terms.values() for k in range(span.start, span.stop)], int)

    def logdet(rows: np.ndarray) -> float:
        return float(np.linalg.slogdet(root[rows] @ root[rows].T)[1])

    df, factors = [], []
    for span in terms.values():
        own = (span.start <= slopes) & (slopes < span.stop)
        df.append(own.sum())
        factors.append(np.exp(logdet(slopes[own]) + logdet(slopes[~own]) - logdet(slopes)))
    table = pd.DataFrame({"vif": factors, "df": df}, index=list(terms))
    return table.assign(scaled=table["vif"] ** (0.5 / table["df"]))
