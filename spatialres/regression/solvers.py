"""Choosing the plan: exact, or Vecchia with more neighbours until the answer settles."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spatialres.correlation.base import Correlation
from spatialres.correlation.spatial import SpatialCorrelation
from spatialres.errors import SpatialResError, check_count, check_memory
from spatialres.regression.descent import Minimum
from spatialres.regression.likelihood import Solution
from spatialres.regression.search import Problem, space_of
from spatialres.whitening.layout import REACHES, Layout, Plan
from spatialres.whitening.plan import Reach

SOLVERS = ("auto", "exact", "vecchia")

_EXACT_TOLERANCE, _VECCHIA_TOLERANCE = 1e-6, 1e-3
_SETTLED_SHIFT, _SETTLED_ERROR = 0.25, 0.03
_GROWTH = 5  # From the cost of one reach to that of the next.
# Costs of one evaluation, in floating-point operations; a core does about 3e10 a second.
_CHEAP, _REFINABLE, _SEARCHABLE, _AFFORDABLE = 4e7, 2.5e10, 1.5e11, 1.6e12
_MODERATE_ROWS = 30_000


class Estimate(NamedTuple):
    """The outcome of a search."""

    correlation: Correlation | None
    solution: Solution
    reach: Reach | None = None  # None where the likelihood is exact.
    maxima: tuple[Minimum, ...] = ()
    notes: tuple[str, ...] = ()


def plan_for(correlation: Correlation, layout: Layout, reach: Reach | None) -> Plan:
    """The plan of a fit."""
    if isinstance(correlation, SpatialCorrelation):
        return layout.blocks(reach)
    return correlation._plan(layout)


def leading_plans(correlation: Correlation, problem: Problem, final: Plan) -> list[Plan]:
    """Ever costlier plans that end in `final`, each several times cheaper than the next."""
    layout, cheap = problem.layout, final
    least = 20 * problem.regression.columns.shape[1]  # A sample must dwarf the coefficients.
    if isinstance(correlation, SpatialCorrelation):
        if final.cost < _CHEAP or not correlation._valid_for(layout.sites):
            return [final]
        cheap = layout.blocks(REACHES[0])
        sizes = [max(500, least), max(6000, least)]
    else:
        sizes = [max(2000, least), max(30_000, least)]
    plans: list[Plan] = [final]
    for plan in [cheap, *(cheap.thinned(size) for size in reversed(sizes))]:
        if plan.cost < plans[0].cost / (2 if len(plans) == 1 else 3):
            plans.insert(0, plan)
    return plans


def estimate(
    problem: Problem, template: Correlation, solver: str, neighbors: int | Reach | None
) -> Estimate:
    """Fit by the solver that was asked for, or that suits the data."""
    layout = problem.layout
    if not isinstance(template, SpatialCorrelation):
        if solver == "vecchia" or neighbors is not None:
            raise SpatialResError(f"{template.name} is exact at any size; leave solver='auto'.")
        return _on_plan(problem, template, None)
    if neighbors is not None and solver == "exact":
        raise SpatialResError("neighbors applies to solver='vecchia', not to solver='exact'.")
    approximate = solver == "vecchia" or neighbors is not None
    if not template._valid_for(layout.sites) and (
        approximate or not (layout.small or solver == "exact")
    ):
        raise SpatialResError(
            "Linear is not a valid correlation in two or more dimensions, so it has no Vecchia "
            "approximation, which data of this size need. Use Spherical."
        )
    if solver == "exact" or (layout.small and not approximate):
        rows = layout.sites.group_sizes.max()
        check_memory(
            8.0 * float(rows) ** 2,
            f"An exact fit, with a dense matrix of {rows:,} rows,",
            "Use solver='vecchia', or leave solver='auto'.",
        )
        return _on_plan(problem, template, None)
    if isinstance(neighbors, Reach):
        return _on_plan(problem, template, neighbors)
    if neighbors is not None:
        near = min(check_count("neighbors", neighbors), len(layout.sites))
        check_memory(
            32.0 * near * len(layout.sites), f"A plan of {near:,} neighbours", "Use fewer."
        )
        return _on_plan(problem, template, REACHES[0]._replace(near=near))
    return settle(problem, template, _on_plan(problem, template, REACHES[0]), solver == "auto")


def _on_plan(problem: Problem, template: Correlation, reach: Reach | None) -> Estimate:
    plan = plan_for(template, problem.layout, reach)
    if not template.free:
        return Estimate(template, problem.solve(template, plan), reach)
    space = space_of(template, problem.layout)
    plans = leading_plans(template, problem, plan)
    maxima = problem.maximize(space, plans, _tolerance(plan, reach))
    correlation = space.build(maxima[0].x)
    return Estimate(correlation, problem.solve(correlation, plan), reach, tuple(maxima))


def _tolerance(plan: Plan, reach: Reach | None) -> float:
    if reach is not None:
        return _VECCHIA_TOLERANCE * (1 if plan.cost < 2e10 else 5)
    return _EXACT_TOLERANCE if plan.cost < _CHEAP else 5e-5


def settle(
    problem: Problem, template: SpatialCorrelation, current: Estimate, may_be_exact: bool
) -> Estimate:
    """Widen a Vecchia estimate's reach until the coefficients and their errors stop moving."""
    layout = problem.layout
    may_be_exact = may_be_exact and layout.blocks(None).cost <= _SEARCHABLE
    # No set of near neighbours sees all the ripples that decide a compact family's range.
    rippled = template.family.compact and "range" in template.free
    if rippled and may_be_exact:
        return _widened(problem, template, _widened(problem, template, current, REACHES[2]), None)
    # A smooth family converges unevenly, and two reaches may agree by chance.
    wary = rippled or template.family.power > 1
    unrest = earlier = np.inf
    for reach in REACHES[1:]:
        before, current = current, _widened(problem, template, current, reach)
        shift, error = _change(before.solution, current.solution)
        earlier, unrest = unrest, max(shift / _SETTLED_SHIFT, error / _SETTLED_ERROR)
        if len(layout.sites) > _MODERATE_ROWS:  # The change is the narrower reach's error.
            settled = unrest < 1
        else:  # More is cheap, so ask for more.
            settled = unrest < 0.4 and not rippled and (earlier < 1 or not wary)
        if settled:
            return current
        if layout.blocks(reach).cost * _GROWTH > _AFFORDABLE:
            break
    if may_be_exact:
        return _widened(problem, template, current, None)
    if unrest < 1:
        return current
    note = (
        "The Vecchia approximation had not settled at the most neighbours that are affordable: "
        f"the last increase moved the coefficients by up to {shift:.2f} standard errors, and "
        f"the standard errors by up to {error:.0%}."
    )
    return current._replace(notes=(note,))


def _widened(
    problem: Problem, template: Correlation, current: Estimate, reach: Reach | None
) -> Estimate:
    """The estimate on a better plan, with the parameters refined if that is affordable."""
    plan = problem.layout.blocks(reach)
    correlation, maxima = current.correlation or template, current.maxima
    moderate = len(problem.layout.sites) <= _MODERATE_ROWS
    if template.free and plan.cost <= (_SEARCHABLE if moderate or reach is None else _REFINABLE):
        space = space_of(template, problem.layout)
        guide = problem.objective(space, leading_plans(template, problem, plan)[-2:][0])
        f = problem.objective(space, plan)
        maxima = tuple(problem.refine(space, f, guide, list(maxima), _tolerance(plan, reach)))
        correlation = space.build(maxima[0].x)
    return Estimate(correlation, problem.solve(correlation, plan), reach, maxima)


def _change(before: Solution, after: Solution) -> tuple[float, float]:
    """The largest move of a coefficient, in standard errors, and of an error, as a share."""
    errors = after.errors()
    shift = np.abs(after.beta - before.beta) / errors
    return float(shift.max()), float(np.abs(before.errors() / errors - 1).max())
