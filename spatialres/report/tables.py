"""The numbers of an analysis, as the report, the exported files and the JSON show them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from spatialres.report.evidence import Evidence
from spatialres.report.finding import ABOUT_AS_GOOD, finding

if TYPE_CHECKING:
    from spatialres.report.outcome import Outcome

_MOST_VALIDATED = 3


def tests(analysis: Outcome) -> pd.DataFrame:
    """Each test's p-value for the independent fit's residuals, and for the best fit's."""

    def p_values(evidence: Evidence) -> dict[str, float]:
        others = {"runs test": evidence.runs, "Shapiro–Wilk (normality)": evidence.normality}
        found = {name: test.pvalue for name, test in others.items() if test is not None}
        return evidence.in_space() | evidence.in_time() | found

    table = pd.DataFrame(
        {"p_independent": p_values(analysis.before), "p_best": p_values(analysis.after)}
    )
    return table.rename(index=lambda name: name[0].upper() + name[1:])


def validation(analysis: Outcome) -> pd.DataFrame:
    """Leave-one-out prediction by the leading models and the independent fit."""
    deltas = analysis.table["delta"].dropna()
    leading = [
        name for k, name in enumerate(deltas.index) if k < 2 or deltas[name] <= ABOUT_AS_GOOD
    ]
    names = dict.fromkeys([*leading[:_MOST_VALIDATED], "independent"])
    found = {name: analysis.fits[name].loo() for name in names}
    rows = {name: [each.rmse, each.coverage] for name, each in found.items()}
    return pd.DataFrame.from_dict(rows, orient="index", columns=["rmse", "coverage"])


def all_tables(analysis: Outcome) -> dict[str, pd.DataFrame]:
    """Every table, by the stem of its file's name."""
    tables = {
        "coefficients": analysis.coefficients.rename_axis("term"),
        "terms": analysis.terms.rename_axis("term"),
        "models": analysis.table,
        "tests": tests(analysis).rename_axis("test"),
        "validation": validation(analysis).rename_axis("model"),
    }
    if analysis.profiled:
        tables["parameters"] = analysis.best.intervals().rename_axis("parameter")
    if (variogram := analysis.before.variogram) is not None:
        tables["variogram"] = variogram.table.drop(columns="direction")
    if (pattern := analysis.before.signature) is not None:
        tables["acf"] = pattern.acf.table.rename(columns={"value": "acf"}).assign(
            pacf=pattern.pacf.table["value"]
        )
    return tables


def as_json(analysis: Outcome) -> dict[str, Any]:
    """The main numbers, as plain values."""
    best = analysis.best
    return {
        "formula": best.formula,
        "method": best.method,
        "nobs": best.nobs,
        "dropped": best.estimates.sites.dropped,
        "best": analysis.name,
        "solver": best.solver,
        "correlation": best.correlation.parameters if best.correlation else {},
        "unit": best.estimates.sites.space and best.estimates.sites.space.unit.name,
        "sigma": best.sigma,
        "coefficients": analysis.coefficients.to_dict("index"),
        "terms": analysis.terms.to_dict("index"),
        "models": analysis.table.reset_index().to_dict("records"),
        "tests": tests(analysis).to_dict("index"),
        "finding": list(finding(analysis)),
        "notes": list(best.notes),
    }
