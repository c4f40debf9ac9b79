"""Cheaper likelihoods that estimate a costly one well enough to say where its maxima are."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from spatialres.covariance.model import CovarianceModel
from spatialres.estimation.accuracy import thresholds
from spatialres.estimation.gaussian.likelihood import Likelihood
from spatialres.estimation.marginal import MarginalLikelihood
from spatialres.solvers.block_solver import approximable
from spatialres.solvers.conditioning import NEIGHBORHOODS
from spatialres.solvers.sparse_columns import MANY_COLUMNS


def samples(likelihood: Likelihood, model: CovarianceModel) -> list[Likelihood]:
    """From the costliest to the cheapest."""
    cheaper = _of_fewer_terms(likelihood, model)
    if not isinstance(likelihood, MarginalLikelihood):
        return cheaper
    if likelihood.solver.neighborhood == NEIGHBORHOODS[0]:
        return []  # Its search runs on the pseudo-data, which have samples of their own.
    # The latent terms' mode needs every row and column.
    whole = [each for each in cheaper if each.rows is likelihood.rows]
    return [each for each in whole if each.solver.weights is None and each.solver.rows is None]


def _of_fewer_terms(likelihood: Likelihood, model: CovarianceModel) -> list[Likelihood]:
    """Those of fewer rows, and then those that are spared the cost of a wide Z or X."""
    rows, thinned = likelihood.rows, _of_fewer_rows(likelihood, model)
    every = tuple(k for k, term in enumerate(model.effects) if not term.in_mean)
    curved = sum(len(term.names) for term in model.smooths)
    wide_z = likelihood.sparsity.width - curved > MANY_COLUMNS
    if wide_z and approximable(likelihood.solver) and likelihood.valid(model):
        # As entries of the blocks, random terms are only approximate, but cost next to nothing.
        solver = rows.solvers.choose(rows.expansion(model, every))
        merged = replace(likelihood, solver=solver, in_blocks=every)
        return [*_unweighted(thinned), *_of_fewer_terms(merged, model)]
    if rows.columns.shape[1] <= MANY_COLUMNS:
        return thinned
    # The least-squares residuals show roughly where to look, without the coefficients' cost.
    residual = replace(likelihood, rows=rows.with_only(np.array([0, -1])))
    return [*thinned, residual, *_of_fewer_terms(residual, model)]


def _of_fewer_rows(likelihood: Likelihood, model: CovarianceModel) -> list[Likelihood]:
    """The solver's own samples or, where those would cut levels apart, whole clusters."""
    least, sparsity = (
        thresholds.ROWS_PER_COLUMN * likelihood.rows.columns.shape[1],
        likelihood.sparsity,
    )
    cheaper = [replace(likelihood, solver=solver) for solver in likelihood.solver.samples(least)]
    if not sparsity.slots:
        return cheaper
    clusters = sparsity.clusters
    cheaper, sizes = _unweighted(cheaper), np.diff(clusters.run_bounds[clusters.runs])
    drawn = np.random.default_rng(0).permutation(len(sizes))
    for wanted in thresholds.CLUSTER_SAMPLES if sparsity.bordering < thresholds.FEW_CROSSED else ():
        count = np.searchsorted(np.cumsum(sizes[drawn]), max(wanted, least))
        chosen = drawn[: max(int(count), thresholds.FEWEST_CLUSTERS)]
        if len(chosen) < thresholds.CLUSTER_SHARE * len(sizes):
            kept = clusters.rows[np.repeat(np.isin(np.arange(len(sizes)), chosen), sizes)]
            rows = likelihood.rows.take(np.sort(kept))
            solver = rows.solvers.choose(rows.expansion(model, likelihood.in_blocks))
            scale = len(likelihood.rows) / len(kept)
            cheaper.append(replace(likelihood, rows=rows, solver=solver, scale=scale))
    return cheaper


def _unweighted(likelihoods: list[Likelihood]) -> list[Likelihood]:
    """Those that use all of the rows, with smaller conditioning sets."""
    return [each for each in likelihoods if each.solver.weights is None]
