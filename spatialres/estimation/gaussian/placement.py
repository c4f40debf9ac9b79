"""Whether each random term is eliminated, or becomes part of the solver's matrix.

Eliminating is exact, but is cubic in the levels that correlation ties together. As part of the
matrix a term costs the same for any number of levels, and is as exact as the solver is.
"""

from __future__ import annotations

import numpy as np

from spatialres.covariance.model import CovarianceModel
from spatialres.estimation.study.effects import EffectRows
from spatialres.estimation.study.rows import ModelRows
from spatialres.solvers.block_solver import approximable
from spatialres.solvers.markov_solver import MarkovSolver
from spatialres.solvers.solver import Solver
from spatialres.solvers.sparse_columns import MANY_COLUMNS
from spatialres.solvers.sparsity import Grouping
from spatialres.solvers.terms import Expansion

# Eliminating m correlated effects takes about this many times m³ operations.
DENSE_PASSES = 5
_FEW_EFFECTS = 150  # That takes under a millisecond for this many,
_MOST_EFFECTS = 1000  # and a fifth of a second for this many.
# What one evaluation may spend on the products of a term's whitened columns, in operations.
_CHEAP_PRODUCTS, _COSTLY_PRODUCTS = 3e8, 5e10
_MOST_ENTRIES = 1e8  # Of those columns, which kriging and residuals hold in memory.


def terms_in_blocks(rows: ModelRows, model: CovarianceModel, *, quickest: bool) -> tuple[int, ...]:
    """The random terms that become part of the matrix.

    In a small dense matrix, a term of many independent levels is `quickest` as more entries. That
    leaves the likelihood as it is, but would whiten the residuals another way.
    """

    def solver_with(terms: tuple[int, ...]) -> Solver:
        return rows.solvers.choose(rows.expansion(model, terms))

    every = tuple(k for k, term in enumerate(model.effects) if not term.in_mean)
    if model.correlation and model.correlation.differencing:
        return ()  # Only a Kalman filter takes a diffuse start.
    if sparse := _with_sparse_precision(rows, model):
        return sparse
    correlated = {
        k: term.levels * len(term.names) for k, term in enumerate(model.effects) if term.among
    }
    if (effects := sum(correlated.values())) > _FEW_EFFECTS:
        merged = solver_with(every)
        if merged.neighborhood is None and merged.cost < DENSE_PASSES * float(effects) ** 3:
            return every
    # A known matrix has no neighbours, so it would make the whole matrix dense.
    movable = [k for k in every if not any(leaf.arbitrary for leaf in model.effects[k].leaves)]
    chosen = tuple(k for k in movable if correlated.get(k, 0) > _MOST_EFFECTS)
    expansion, solver = rows.expansion(model, chosen), solver_with(chosen)
    widths = {k: _whitened_width(rows.random[k], solver) for k in movable if k not in chosen}
    filling = [k for k, width in widths.items() if _fills(rows.random[k], width, expansion)]
    if chosen or filling or not (quickest and approximable(solver) and solver.neighborhood is None):
        return tuple(sorted([*chosen, *filling]))
    wide = tuple(k for k, width in widths.items() if width > MANY_COLUMNS)
    merged = solver_with(wide)
    return wide if merged.neighborhood is None and merged.cost <= 1.2 * solver.cost else ()


def _with_sparse_precision(rows: ModelRows, model: CovarianceModel) -> tuple[int, ...]:
    """The terms that join fields of areas in one sparse factor, which is exact and quick.

    Those are the terms among areas and those of many levels, if every row has noise of its own.
    """
    if not any(leaf.markov_field() for leaf in model.leaves):
        return ()
    chosen = tuple(
        k
        for k, term in enumerate(model.random)
        if all(leaf.markov_field() for leaf in term.leaves)
        and (term.among or term.levels > MANY_COLUMNS)
    )
    expansion = rows.expansion(model, chosen)
    noisy = rows.observations.noisy or np.any(expansion.noise)
    return chosen if noisy and isinstance(rows.solvers.choose(expansion), MarkovSolver) else ()


def _whitened_width(term: EffectRows, solver: Solver) -> int:
    """The columns of a term's Z, once whitening has mixed the rows of each correlated group."""
    size = term.z.shape[1]
    return Grouping(term.levels, size).slots(solver.groups)[1].shape[1] * size


def _fills(term: EffectRows, width: int, expansion: Expansion) -> bool:
    """Whether a term's whitened Z would be so wide that it is better made part of the matrix."""
    rows = len(term.levels)
    if not expansion.components or rows * width**2 < _CHEAP_PRODUCTS:
        return False
    if rows * width**2 > _COSTLY_PRODUCTS or rows * width > _MOST_ENTRIES:
        return True
    # At revisited sites that each have one level, it costs nothing and is as accurate as the rest.
    cells = expansion.cells()
    first = np.unique(cells, return_index=True)[1][cells]
    constant = (term.levels[first] == term.levels).all() and (term.z[first] == term.z).all()
    return bool(constant and rows > 2 * (cells.max() + 1))
