"""Fitting exactly, or by Vecchia with more neighbours until the answer settles."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from spatialres.covariance.parameters import ParameterSpace
from spatialres.covariance.range_scan import ROUGHLY
from spatialres.errors import SpatialResError, TooLargeError, check_count, check_memory
from spatialres.estimation.least_squares import LeastSquares
from spatialres.estimation.likelihood import Likelihood
from spatialres.estimation.objective import objective
from spatialres.estimation.search import Known, Optimum, leading, maximize, refine, tolerance
from spatialres.optimize import contenders, descend
from spatialres.solvers.plan import NEIGHBORHOODS, Neighborhood

SOLVERS = ("auto", "exact", "vecchia")
MOST_NEIGHBORS = 1000

_SETTLED_SHIFT, _SETTLED_ERROR = 0.25, 0.03
GROWTH = 5  # From the cost of one plan to that of the next.
# Costs of one evaluation, in floating-point operations; a core does about 3e10 a second.
_REFINABLE, SEARCHABLE, AFFORDABLE = 2.5e10, 1.5e11, 1.6e12
_MODERATE_ROWS = 30_000
_COSTLY_SCAN = 5e8  # From here, an exact fit leaves the scan along the range to a corrected plan.
_MOST_PAIRS = 50_000**2 / 2  # For a correction, whose cost grows with them.


def estimate(
    likelihood: Likelihood,
    space: ParameterSpace,
    solver: str,
    neighbors: int | Neighborhood | None,
    known: Known = None,
) -> Optimum:
    """Fit by the solver that was asked for, or else by the default that `likelihood` has."""
    template, rows = space.template, len(likelihood.rows)
    approximate = solver == "vecchia" or neighbors is not None
    if neighbors is not None and solver == "exact":
        raise SpatialResError("neighbors applies to solver='vecchia', not to solver='exact'.")
    if not likelihood.solver.in_blocks:
        if approximate:
            raise SpatialResError(f"{template.name} is exact at any size; leave solver='auto'.")
        return maximize(likelihood, space, known)
    exact = likelihood.with_neighbors(template, None)
    if not likelihood.valid(template) and (approximate or not (exact.small or solver == "exact")):
        raise SpatialResError(
            "Linear is not a valid correlation in two or more dimensions, so it has no Vecchia "
            "approximation, which data of this size need. Use Spherical."
        )
    if solver == "exact" or (exact.small and not approximate):
        check_memory(
            8.0 * float(exact.solver.largest) ** 2,
            f"An exact fit, with a dense matrix of {exact.solver.largest:,} rows,",
            "Use solver='vecchia', or leave solver='auto'.",
        )
        costly = space.kinked and exact.cost > _COSTLY_SCAN and known is None
        scanned = costly and _correctable(exact, space)
        if not scanned or solver == "exact":
            return maximize(exact, space, known)
        found = maximize(likelihood.with_neighbors(template, NEIGHBORHOODS[0]), space)
        found = _scanned(likelihood, space, found)
        found = _widened(likelihood, space, found, NEIGHBORHOODS[1]._replace(corrected=True))
        return _widened(likelihood, space, found, None)
    if neighbors is not None and not isinstance(neighbors, Neighborhood):
        if (near := min(check_count("neighbors", neighbors), rows)) > MOST_NEIGHBORS:
            raise TooLargeError(
                f"neighbors is {neighbors:,}, and the limit is {MOST_NEIGHBORS:,}. Leave it out, "
                "or use solver='exact'."
            )
        check_memory(32.0 * near * rows, f"A plan of {near:,} neighbours", "Use fewer.")
        neighbors = NEIGHBORHOODS[0]._replace(near=near)
    if neighbors and known is not None:  # It is being screened, and the plan's error is far larger.
        likelihood = replace(likelihood, slack=0.02)
    narrow = likelihood.with_neighbors(template, neighbors or NEIGHBORHOODS[0])
    found = maximize(narrow, space, known)
    if narrow.with_neighbors(found.model, found.neighborhood).solver.metric != narrow.solver.metric:
        found = _widened(likelihood, space, found, found.neighborhood)
    return found if neighbors else settle(likelihood, space, found, solver == "auto")


def settle(
    likelihood: Likelihood, space: ParameterSpace, current: Optimum, may_be_exact: bool
) -> Optimum:
    """Widen a Vecchia estimate's neighbourhoods until the coefficients and errors stop moving."""
    assert current.neighborhood is not None
    model, moderate = current.model, len(likelihood.rows) <= _MODERATE_ROWS
    may_be_exact = may_be_exact and likelihood.with_neighbors(model, None).cost <= SEARCHABLE
    plans = list(NEIGHBORHOODS[min(NEIGHBORHOODS.index(current.neighborhood) + 1, 3) :])
    # A smooth family converges unevenly, and two plans may agree by chance.
    leaves = model.correlation.leaves if model.correlation else ()
    uneven = space.kinked or any(leaf.smooth for leaf in leaves)
    # No set of near neighbours sees all the close maxima along a compact family's range.
    if scanned := space.kinked and _correctable(likelihood, space):
        current = _scanned(likelihood, space, current)
        plans = [plan._replace(corrected=True) for plan in plans]
    elif uneven and moderate and _correctable(likelihood, space):
        plans[-1:] = [plan._replace(corrected=True) for plan in NEIGHBORHOODS[2:]]
    change = earlier = np.inf
    for plan in plans:
        before, current = current, _widened(likelihood, space, current, plan)
        if scanned:  # Tied maxima may swap places, which says nothing of the plan.
            narrower = likelihood.with_neighbors(before.planned, before.neighborhood)
            before = before._replace(solution=narrower.solve(current.model))
        shift, error = _change(before.solution, current.solution)
        earlier, change = change, max(shift / _SETTLED_SHIFT, error / _SETTLED_ERROR)
        if plan.corrected or not moderate or model.latent:
            settled = change < 1  # The change is the narrower plan's error.
        elif uneven:
            settled = change < 0.4 and earlier < 1 and not space.kinked
        else:  # The third plan is cheap, so ask more of the second.
            settled = change < (0.4 if plan == NEIGHBORHOODS[1] else 1)
        if settled:
            return current
        if likelihood.with_neighbors(current.planned, plan).cost * GROWTH > AFFORDABLE:
            break
    if may_be_exact:
        return _widened(likelihood, space, current, None)
    if change < 1:
        return current
    note = (
        "The Vecchia approximation had not settled at the most neighbours that are affordable: "
        f"the last increase moved the coefficients by up to {shift:.2f} standard errors, and "
        f"the standard errors by up to {error:.0%}."
    )
    return current._replace(notes=(note,))


def _correctable(likelihood: Likelihood, space: ParameterSpace) -> bool:
    model = space.template
    return not model.latent and likelihood.valid(model) and likelihood.solver.pairs <= _MOST_PAIRS


def _scanned(likelihood: Likelihood, space: ParameterSpace, current: Optimum) -> Optimum:
    """The highest maxima along the range, on the narrowest plan with its correction."""
    model, best = current.model, current.maxima[0]
    corrected = likelihood.with_neighbors(model, NEIGHBORHOODS[0]._replace(corrected=True))
    f = objective(corrected, space)
    guide = objective(likelihood.with_neighbors(model, NEIGHBORHOODS[0]), space)
    start = best._replace(value=f(best.x), converged=False)
    ends = space.rivals(f, guide, start, ROUGHLY)
    return refine(corrected, space, model, [*ends, start], f, moved=False, rivalled=False)


def _widened(
    likelihood: Likelihood, space: ParameterSpace, current: Optimum, neighbors: Neighborhood | None
) -> Optimum:
    """The estimate on a better plan, with the parameters refined if that is affordable."""
    model = current.model
    wider = likelihood.with_neighbors(model, neighbors).workable(model)
    moderate = len(likelihood.rows) <= _MODERATE_ROWS or neighbors is None
    needed = neighbors == NEIGHBORHOODS[1]  # The narrowest plan's parameters are too far off.
    if space.kinked and current.neighborhood is not None and current.neighborhood.corrected:
        # The range has been scanned. The margins allow for the plans' errors.
        f, found = objective(wider, space), contenders(list(current.maxima), 1.5, 3)
        found = [end._replace(value=f(end.x)) for end in found]
        leaders = contenders(found, 0.3 if neighbors is None else 0, 3)
        ends = [descend(f, e.x, space.box, tolerance(wider, model), e.hessian) for e in leaders]
        ends += [end for end in found if not any(end is leader for leader in leaders)]
        return refine(wider, space, model, ends, f, moved=False, rivalled=False)
    if space.size and (needed or wider.cost <= (SEARCHABLE if moderate else _REFINABLE)):
        guide = objective(leading(wider, model)[-2:][0], space)
        return refine(wider, space, model, list(current.maxima), guide)
    return Optimum(model, wider.solve(model), wider.solver.neighborhood, model, current.maxima)


def _change(before: LeastSquares, after: LeastSquares) -> tuple[float, float]:
    """The largest move of a coefficient, in standard errors, and of an error, as a share."""
    errors = after.errors()
    shift = np.abs(after.beta - before.beta) / errors
    return float(shift.max()), float(np.abs(before.errors() / errors - 1).max())
