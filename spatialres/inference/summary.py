"""A fit's summary, as lines and tables."""

from __future__ import annotations

import pandas as pd

from spatialres.display import number
from spatialres.estimation.estimates import Estimates
from spatialres.inference.tables import coefficients


def notes(estimates: Estimates) -> tuple[str, ...]:
    design = estimates.design
    return design.aliasing.notes(design.matrix.names) + estimates.optimum.notes


def describe_solver(estimates: Estimates) -> str:
    if estimates.optimum.neighborhood is None:
        return "exact"
    neighbors = estimates.likelihood.solver.neighbors
    return f"Vecchia approximation, each row given about {neighbors:.0f} others"


def describe_model(estimates: Estimates) -> list[str]:
    """A line or a few for each term, and for how they see the rows."""
    model, study = estimates.model, estimates.study
    first, *rest = model.correlation.describe() if model.correlation else ["none"]
    lines = [
        f"Correlation: {first}{' (independent errors)' * (model.name == 'independent')}",
        *rest,
    ] * bool(model.correlation or not model.random)
    lines += [f"Random effects: {term.describe(estimates.mean_sigma)}" for term in model.random]
    if model.variance and study.variance:
        lines += [f"Variance: {model.variance.describe()}"] if model.variance.names else []
        if (weights := study.variance.formula.weights) is not None:
            lines.append(f"Weights: the variance is proportional to 1 / {weights.text}")
    leaves = model.correlation.leaves if model.correlation else ()
    if any(leaf.domain == "space" for leaf in leaves):
        lines.append(f"Distances: {study.sites.located()[0].describe()}")
    clocks = [leaf.sites(study.observations).clock for leaf in leaves if leaf.domain == "time"]
    if not clocks and study.sites.clock.origin == "column":
        clocks = [study.sites.clock]
    lines += dict.fromkeys(f"Time: {clock.describe()}" for clock in clocks)
    if estimates.optimum.neighborhood or any(leaf.domain == "space" for leaf in leaves):
        lines.append(f"Solver: {describe_solver(estimates)}")
    return lines


def parts(estimates: Estimates) -> list[str | pd.DataFrame]:
    """The summary's title, lines and table of coefficients."""
    table = coefficients(estimates, 0.05, "satterthwaite")
    table.insert(4, "t", table["estimate"] / table["se"])
    table.insert(5, "df", table.pop("df"))
    sigma = f"σ {number(estimates.sigma)}"
    model = estimates.model
    if model.sigma is not None:
        sigma += " (held)"
    elif model.plain:
        sigma += f" on {estimates.solution.df:,} degrees of freedom"
    if model.variance:
        sigma += f"; a typical row's residual SD is {number(estimates.mean_sigma)}"
    elif model.random:
        sigma += ", the residual SD beside the random effects"
    return [
        f"GLS by {'REML' if estimates.restricted else 'ML'}: {estimates.design.formula}",
        estimates.sites.describe(),
        *describe_model(estimates),
        table if estimates.space.size else table.drop(columns="df"),
        sigma,
        f"log-likelihood {estimates.llf:.2f}, AIC {estimates.aic:.2f}, AICc {estimates.aicc:.2f}, "
        f"BIC {estimates.bic:.2f}",
        *(f"Note: {note}" for note in notes(estimates)),
    ]
