"""A fit's summary, as lines and tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from spatialres.correlation.spatial import SpatialCorrelation
from spatialres.display import number

if TYPE_CHECKING:
    from spatialres.regression.fit import Fit


def describe_distances(fit: Fit) -> str:
    """How distance is measured."""
    space = fit._sites.located()[0]
    if space.crs is None:
        return f"planar, in the unit of {', '.join(map(str, space.axes))}"
    if not space.curved:
        return f"in {space.unit.name}, in {space.crs.name}"
    reason = "" if space.geographic else ", which distorts them here by over 2%"
    return f"in {space.unit.name}, straight through the ellipsoid of {space.crs.name}{reason}"


def describe_solver(fit: Fit) -> str:
    """Which solver ran."""
    if fit._estimate.reach is None:
        return "exact"
    neighbors = fit._setting.layout.blocks(fit._estimate.reach).neighbors
    return f"Vecchia approximation, each row given about {neighbors:.0f} others"


def parts(fit: Fit) -> list[str | pd.DataFrame]:
    """The summary's title, lines and table of coefficients."""
    correlation, sites = fit.correlation, fit._sites
    lines = [f"GLS by {fit.method}: {fit.formula}", sites.describe()]
    if correlation is None:
        lines.append("Correlation: none (independent errors)")
    else:
        lines.append(f"Correlation: {correlation.name}; {correlation._describe()}")
    if isinstance(correlation, SpatialCorrelation):
        lines += [f"Distances: {describe_distances(fit)}", f"Solver: {describe_solver(fit)}"]
    elif getattr(correlation, "_scale", "none") != "none" or sites.clock.origin == "column":
        lines.append(f"Time: {sites.clock.describe()}")
    table = pd.DataFrame({"estimate": fit.params, "se": fit.bse}).join(fit.conf_int())
    return [
        *lines,
        table.assign(t=fit.tvalues, p=fit.pvalues),
        f"σ {number(fit.sigma)} on {fit.df_resid:,} degrees of freedom",
        f"log-likelihood {fit.llf:.2f}, AIC {fit.aic:.2f}, AICc {fit.aicc:.2f}, BIC {fit.bic:.2f}",
        *(f"Note: {note}" for note in fit.notes),
    ]
