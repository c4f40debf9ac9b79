"""The stages of a fit, for the solver that was asked for."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from spatialres.estimation.accuracy import thresholds
from spatialres.estimation.accuracy.policy import SMALLEST, Accuracy
from spatialres.estimation.gaussian.likelihood import Likelihood
from spatialres.estimation.optimum import Optimum
from spatialres.estimation.search import Search, Similar
from spatialres.estimation.study.confounding import check_variances
from spatialres.messages.errors import SpatialResError, TooLargeError, check_count, check_memory
from spatialres.solvers.block_solver import BlockSolver, approximable
from spatialres.solvers.conditioning import NEIGHBORHOODS, Neighborhood
from spatialres.solvers.markov_field import check_dense_covariance

SOLVERS = ("auto", "exact", "vecchia")
MOST_NEIGHBORS = 1000
_BYTES = 8  # Of a float or an index.


def estimate(
    likelihood: Likelihood,
    search: Search,
    solver: str,
    neighbors: int | Neighborhood | None,
    known: Similar = None,
) -> Optimum:
    """Maximise the exact likelihood, or Vecchia's with `neighbors` or with as many as it needs."""
    template = search.space.template
    accuracy, approximate = (
        Accuracy(likelihood, template),
        solver == "vecchia" or neighbors is not None,
    )
    if neighbors is not None and solver == "exact":
        raise SpatialResError("neighbors applies to solver='vecchia', not to solver='exact'.")
    check_variances(likelihood.rows, template)
    _check_dense_areas(likelihood)
    if not approximable(likelihood.solver):
        if approximate:
            raise SpatialResError(f"{template.name} is exact at any size; leave solver='auto'.")
        if solver == "auto":
            _check_dense_time(accuracy)
        return search.maximize(likelihood, known)
    if solver == "exact" or (accuracy.exact_by_default and not approximate):
        return _exact(accuracy.exact, search, known, directly=solver == "exact")
    if not likelihood.valid(template):
        raise SpatialResError(
            "Linear is not a valid correlation in two or more dimensions, so it has no Vecchia "
            "approximation, which data of this size need. Use Spherical."
        )
    if neighbors is not None:
        size = _size(neighbors, len(likelihood.rows))
        if known is not None:
            likelihood, search = likelihood.for_screening, replace(search, screening=True)
        optimum = _approximate(likelihood, search, size, known)
        search.recorder.explain("Stopped: the number of neighbours was given.")
        return optimum
    corrected = bool(search.space.range_axes()) and accuracy.correctable
    optimum = _approximate(likelihood, search, SMALLEST._replace(corrected=corrected), known)
    fitted = Accuracy(likelihood.with_neighbors(optimum.model, optimum.neighborhood), optimum.model)
    refit, may_be_exact = partial(search.refit, likelihood), solver == "auto"
    return fitted.good_to(
        fitted.tolerance, optimum, refit, search.recorder, may_be_exact=may_be_exact
    )


def _check_dense_areas(likelihood: Likelihood) -> None:
    """Refuse a field of too many areas now. A search would first spend minutes on its samples."""
    solver = likelihood.solver
    for piece in solver.reference.pieces if isinstance(solver, BlockSolver) else ():
        if piece.leaf.markov_field():
            check_dense_covariance(len(np.unique(piece.support.places[:, 0])))


def _check_dense_time(accuracy: Accuracy) -> None:
    """Refuse a dense fit that would take hours, unless the exact solver was asked for."""
    solver = accuracy.likelihood.solver
    if isinstance(solver, BlockSolver) and not accuracy.affords(thresholds.ENLARGEMENT):
        raise TooLargeError(
            f"{accuracy.model.name} has no neighbours by which to approximate it, so each step of "
            f"the fit would factor a matrix of {solver.largest:,} rows. If the structure has few "
            "distinct labels or places, make it a random term with among=. Or give solver='exact' "
            "and wait."
        )


def _exact(accuracy: Accuracy, search: Search, known: Similar, *, directly: bool) -> Optimum:
    """Unless `directly`, a costly likelihood leaves its range scan to corrected approximations."""
    likelihood = accuracy.likelihood
    assert isinstance(likelihood.solver, BlockSolver)
    largest = likelihood.solver.largest
    check_memory(
        _BYTES * float(largest) ** 2,
        f"An exact fit, with a dense matrix of {largest:,} rows,",
        "Use solver='vecchia', or leave solver='auto'.",
    )
    costly_scan = search.space.range_axes() and not accuracy.affords(thresholds.MANY_FITS)
    if directly or known is not None or not (costly_scan and accuracy.correctable):
        return search.maximize(likelihood, known)
    first, second = (size._replace(corrected=True) for size in NEIGHBORHOODS[:2])
    optimum = search.refit(likelihood, _approximate(likelihood, search, first, None), second)
    return search.refit(likelihood, optimum, None)


def _approximate(
    likelihood: Likelihood, search: Search, size: Neighborhood, known: Similar
) -> Optimum:
    """The fit with conditioning sets of one size. A correction comes last, with its range scan."""
    first = likelihood.with_neighbors(search.space.template, size.plain)
    optimum = search.maximize(first, known, scan=not size.corrected)
    reached = optimum.neighborhood or size  # Under a link it may have had to be larger.
    if size.corrected:
        return search.refit(likelihood, optimum, reached._replace(corrected=True))
    if first.with_neighbors(optimum.model, reached).solver.metric != first.solver.metric:
        optimum = search.refit(likelihood, optimum, reached)
        search.recorder.explain("The neighbours were chosen again, in the fitted metric.")
    return optimum


def _size(neighbors: int | Neighborhood, rows: int) -> Neighborhood:
    if isinstance(neighbors, Neighborhood):
        return neighbors
    if (near := min(check_count("neighbors", neighbors), rows)) > MOST_NEIGHBORS:
        raise TooLargeError(
            f"neighbors is {neighbors:,}, and the limit is {MOST_NEIGHBORS:,}. Leave it out, "
            "or use solver='exact'."
        )
    check_memory(
        4.0 * _BYTES * near * rows, f"A list of {near:,} neighbours for each row", "Use fewer."
    )
    return SMALLEST._replace(near=near)
