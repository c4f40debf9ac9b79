"""Weighing the correlations that the restricted likelihood supports, for adjusted inference."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from spatialres.arrays import Floats
from spatialres.errors import SingularError
from spatialres.parallel import progress, serial_blas
from spatialres.regression.descent import curvature, descend, positive
from spatialres.regression.likelihood import Solution
from spatialres.regression.mixture import Mixture
from spatialres.regression.search import space_of
from spatialres.regression.spaces import ParameterSpace
from spatialres.regression.surface import Surface

if TYPE_CHECKING:
    from spatialres.regression.fit import Fit

_BUDGET = 3e8
_GRID_COST = 6e7  # Costlier data have too sharp a likelihood for a grid over the whole prior.
_SAMPLE_COST = 6e8  # And for still costlier data the adjustment hardly matters.
_TAIL_DF = 5


def average_over_correlations(fit: Fit) -> Mixture:
    """Nodes on a grid over the prior or, where that is too coarse, around the likelihood's peak."""
    correlation = fit.correlation
    if correlation is None or not correlation.estimated:
        return Mixture.of(fit._solution)
    with serial_blas(), progress("Adjusting the p-values") as tick:
        problem = replace(fit._problem, restricted=True, tick=tick)
        surface = Surface(fit, problem, _BUDGET)
        template = correlation._holding(**dict.fromkeys(correlation.estimated))
        space = space_of(template, problem.layout)
        start = space.locate(correlation)
        grid = space.prior_grid() if surface.plan.cost < _GRID_COST else None
        if grid is not None:
            nodes, weights = _weigh(surface, space, grid, np.zeros(len(grid)))
            start = grid[np.argmax(weights)] if weights.any() else start
        if surface.plan.cost > _SAMPLE_COST:
            nodes, weights = _sigma_points(surface, space, start)
        elif grid is None or _effective(weights) < 4 * len(start):
            nodes, weights = _importance_sample(surface, space, start)
    kept = np.flatnonzero(weights > 1e-9)
    if not len(kept):
        return Mixture.of(fit._solution)
    return Mixture(
        fit._solution, tuple(nodes[k] for k in kept), weights[kept] / weights[kept].sum()
    )


def _effective(weights: Floats) -> float:
    """How many equally weighted nodes these are worth."""
    return float(1 / np.sum(weights**2)) if weights.any() else 0.0


def _weigh(
    surface: Surface, space: ParameterSpace, points: Floats, offsets: Floats
) -> tuple[list[Solution], Floats]:
    """The solution at each point, and weights in proportion to likelihood times exp(offset)."""
    nodes, logs = [surface.fit._solution] * len(points), np.full(len(points), -np.inf)
    for k in np.flatnonzero(offsets > -np.inf):
        surface.problem.tick()
        try:
            nodes[k], llf = surface.node(space.build(points[k]))
        except SingularError:
            continue
        logs[k] = llf + offsets[k]
    return nodes, special.softmax(logs) if logs.max() > -np.inf else np.zeros(len(points))


def _sigma_points(
    surface: Surface, space: ParameterSpace, centre: Floats
) -> tuple[list[Solution], Floats]:
    """A standard deviation or so each way along each axis of the peak, at equal weight."""
    f = surface.objective(space)
    slope, hessian = curvature(f, centre, f(centre), space.box)
    values, vectors = np.linalg.eigh(positive(hessian + np.diag(slope**2 / 2), least=1.0))
    steps = (vectors * np.sqrt(len(centre) / values)).T
    points = np.clip(centre + np.vstack([steps, -steps]), *space.box)
    nodes, weights = _weigh(surface, space, points, np.zeros(len(points)))
    return nodes, 1.0 * (weights > 1e-9)


def _importance_sample(
    surface: Surface, space: ParameterSpace, start: Floats
) -> tuple[list[Solution], Floats]:
    """Fixed quasi-random points from a t distribution that is fitted to the posterior."""
    from scipy.stats import qmc

    box, f, size = space.prior_box(), surface.objective(space), len(start)
    peak = descend(f, start, box, 1e-2)
    slope, hessian = curvature(f, peak.x, peak.value, box) if peak.value < np.inf else (0, 0)
    # At a bound the slope sets the width, and where the likelihood is flat the prior does.
    precision = positive(hessian + np.diag(np.square(slope) / 2 + np.full(size, 0.25)))
    centre, spread = peak.x, np.linalg.inv(precision)
    power = 5 + min(size, 4) if surface.plan.cost < _GRID_COST else 4 + min(size, 3)
    uniform = qmc.Sobol(size + 1, scramble=False).random_base2(power) + 2.0 ** -(power + 1)
    stretch = np.sqrt(_TAIL_DF / special.chdtri(_TAIL_DF, uniform[:, -1:]))
    draws = special.ndtri(uniform[:, :-1]) * stretch
    density = -(_TAIL_DF + size) / 2 * np.log1p((draws**2).sum(axis=1) / _TAIL_DF)

    best: tuple[list[Solution], Floats] = ([], np.zeros(0))
    for _ in range(3):
        points = centre + draws @ np.linalg.cholesky(spread).T
        inside = ((points >= box[0]) & (points <= box[1])).all(axis=1)
        prior = [
            space.log_prior(x) if ok else -np.inf for x, ok in zip(points, inside, strict=True)
        ]
        nodes, weights = _weigh(surface, space, points, prior - density)
        best = max(best, (nodes, weights), key=lambda sample: _effective(sample[1]))
        if _effective(weights) > 0.4 * len(points) or not weights.any():
            break
        centre = weights @ points
        spread = 0.2 * spread + 0.8 * (weights * (points - centre).T) @ (points - centre)
    return best
