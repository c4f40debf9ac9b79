"""The numbers of an analysis, as the report, the exported files and the JSON show them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from spatialres.report.evidence import Evidence
from spatialres.report.finding import ABOUT_AS_GOOD

if TYPE_CHECKING:
    from spatialres.report.analysis import Analysis

_MOST_VALIDATED = 3


def tests(analysis: Analysis) -> pd.DataFrame:
    """Each test's p-value for the independent fit's residuals, and for the best fit's."""

    def p_values(evidence: Evidence) -> dict[str, float]:
        others = {"runs test": evidence.runs, "Shapiro–Wilk (normality)": evidence.normality}
        found = {name: test.pvalue for name, test in others.items() if test is not None}
        return evidence.in_space() | evidence.in_time() | found

    table = pd.DataFrame(
        {"p_independent": p_values(analysis._before), "p_best": p_values(analysis._after)}
    )
    return table.rename(index=lambda name: name[0].upper() + name[1:])


def validation(analysis: Analysis) -> pd.DataFrame:
    """Leave-one-out prediction by the leading models and the independent fit."""
    deltas = analysis.table["delta"].dropna()
    leading = [
        name for k, name in enumerate(deltas.index) if k < 2 or deltas[name] <= ABOUT_AS_GOOD
    ]
    names = dict.fromkeys([*leading[:_MOST_VALIDATED], "independent"])
    found = {name: analysis.fits[name].loo() for name in names}
    rows = {name: [each.rmse, each.coverage] for name, each in found.items()}
    return pd.DataFrame.from_dict(rows, orient="index", columns=["rmse", "coverage"])


def all_tables(analysis: Analysis) -> dict[str, pd.DataFrame]:
    """Every table, by the stem of its file's name."""
    tables = {
        "coefficients": analysis.coefficients.rename_axis("term"),
        "terms": analysis._terms.rename_axis("term"),
        "models": analysis.table,
        "tests": tests(analysis).rename_axis("test"),
        "validation": validation(analysis).rename_axis("model"),
    }
    if analysis._profiled:
        tables["parameters"] = analysis.best.intervals().rename_axis("parameter")
    if (variogram := analysis._before.variogram) is not None:
        tables["variogram"] = variogram.table.drop(columns="direction")
    if (pattern := analysis._before.signature) is not None:
        tables["acf"] = pattern.acf.table.rename(columns={"value": "acf"}).assign(
            pacf=pattern.pacf.table["value"]
        )
    return tables


def as_json(analysis: Analysis) -> dict[str, Any]:
    """The main numbers, as plain values."""
    best = analysis.best
    return {
        "formula": best.formula,
        "method": best.method,
        "nobs": best.nobs,
        "dropped": best._sites.dropped,
        "best": analysis.name,
        "solver": best.solver,
        "correlation": best.correlation.parameters if best.correlation else {},
        "unit": best._sites.space and best._sites.space.unit.name,
        "sigma": best.sigma,
        "coefficients": analysis.coefficients.to_dict("index"),
        "terms": analysis._terms.to_dict("index"),
        "models": analysis.table.reset_index().to_dict("records"),
        "tests": tests(analysis).to_dict("index"),
        "finding": list(analysis.finding),
        "notes": list(best.notes),
    }
