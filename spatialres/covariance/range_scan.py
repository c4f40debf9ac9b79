"""A compact family's likelihood has a local maximum wherever the range passes many distances."""

from __future__ import annotations

from typing import Any

import numpy as np

from spatialres.arrays import Floats, Ints
from spatialres.covariance.parameters import Humps
from spatialres.optimize import Function, Minimum, descend, local_minima

ROUGHLY = 0.25  # The tolerance that the parabolas alone meet.
_FINEST_STEP = 0.004
_GAP_BEND = 150  # Half the curvature, in the log range, that a sketch may miss.


def scan_range(
    space: Any, f: Function, guide: Function, best: Minimum, tolerance: float, humps: Humps = None
) -> list[Minimum]:
    """The minima of f along the ridge through `best`. `guide` says where f is worth a look."""
    step = 0.04 if space.template.family.name == "spherical" else 0.01
    if space.observations.noisy and space.valid and len(space.sites) > 400:
        step = 0.1  # Under a link the likelihood is costlier, and its humps are broader.
    step = _FINEST_STEP if humps else step
    shortest = max(space.closest, space.spacing / 4) / space.spacing
    ends = np.log([shortest, 1.3 * space.extent / space.spacing])
    logs = np.arange(ends[0], ends[1] + step, step)
    if f is guide:
        points, values = _ridge(space, f, best.x, logs, 2 if space.valid else 1)
    else:
        stride = round((0.32 if humps else 0.16) / step)
        points, guessed = _smooth_ridge(space, guide, best.x, logs, stride)
        # Few pairs are nearly as far apart as the extent, so humps fade out there.
        far = logs > np.log(0.7 * space.extent / space.spacing)
        strides = np.where(far, 4, 2) if step >= 0.04 else np.ones(len(logs), dtype=int)
        close = np.flatnonzero(guessed <= min(guessed.min(), guide(best.x)) + 10)
        if not len(close):  # The best lies far beyond the scan, as where no sill is in view.
            return []
        if humps:
            ranges = space.build(best.x).range * np.exp(logs - best.x[0])
            values = _sketched(f, points, np.arange(close[0], close[-1] + 1), humps(ranges))
        else:
            values = _sampled(f, points, close, strides)
    if not space.valid or space.repeats:
        chosen = local_minima(values, 25, np.inf)
    else:
        chosen = [
            (k,)
            for (k,) in local_minima(values, 5, 1.5 if humps else 1.0)
            if values[k] < best.value + 1.0
        ]
    if f is guide:
        return [_settle(space, f, points[k], step, tolerance) for (k,) in chosen]
    if humps:
        return [_at_hump(f, points[k], values[max(k - 1, 0) : k + 2], best) for (k,) in chosen]
    found, known = list[Minimum](), [best] * best.converged
    for k in [k for (k,) in chosen if not known or abs(logs[k] - best.x[0]) > step][:3]:
        near = [j for j in (k - 1, k, k + 1) if 0 <= j < len(logs) and values[j] < np.inf]
        gap = np.poly1d(
            np.polyfit(logs[near], values[near] - [*map(guide, points[near])], len(near) - 1)
        )
        # Around a hump, f is the guide and a parabola in the range, which is cheap to descend.
        box = space.box.copy()
        box[:, 0] = np.clip(logs[k] + np.array([-step, step]), *space.box[:, 0])
        start = descend(lambda x, gap=gap: guide(x) + gap(x[0]), points[k], box, 0.01)  # type: ignore[misc]
        if tolerance >= ROUGHLY:
            found.append(start._replace(value=f(start.x)))
        else:
            found.append(descend(f, start.x, space.box, tolerance, start.hessian, known))
    return found


def _sampled(f: Function, points: Floats, wanted: Ints, strides: Ints) -> Floats:
    """f at some of the wanted points, and then at those beside its lowest minima."""
    values, first = (
        np.full(len(points), np.inf),
        wanted[(wanted - wanted[0]) % strides[wanted] == 0],
    )
    values[first] = [f(x) for x in points[first]]
    for (k,) in local_minima(values[first], 5, 5.0):
        beside = wanted[np.abs(wanted - first[k]) <= 1]
        values[beside] = [f(x) for x in points[beside]]
    return values


def _sketched(f: Function, points: Floats, wanted: Ints, sketch: Floats) -> Floats:
    """f at the wanted points, as `sketch` and a smooth gap. It is taken where it may be lowest."""
    logs, values = points[:, 0], np.full(len(points), np.inf)
    taken = np.unique(np.append(wanted[:: round(0.4 / _FINEST_STEP)], wanted[-1]))
    while len(taken := taken[[f(x) < np.inf for x in points[taken]]]) > 1:
        gaps = [*map(f, points[taken])] - sketch[taken]
        values[wanted] = sketch[wanted] + np.interp(logs[wanted], logs[taken], gaps)
        after = np.searchsorted(taken, wanted).clip(1, len(taken) - 1)
        between = (logs[wanted] - logs[taken[after - 1]]) * (logs[taken[after]] - logs[wanted])
        hopes = values[wanted] - _GAP_BEND * between
        dips = [k for (k,) in local_minima(hopes, len(hopes), np.inf) if between[k] > 0]
        if not dips or hopes[dips[0]] > values[taken].min() + 0.5:
            break
        if f(points[wanted[dips[0]]]) == np.inf:
            break
        taken = np.union1d(taken, wanted[dips[0]])
    return values


def _at_hump(f: Function, x: Floats, around: Floats, best: Minimum) -> Minimum:
    """A point of the finest scan, whose values `around` it tell how sharp its hump is."""
    hessian, bend = best.hessian.copy(), np.diff(around, 2).sum() / _FINEST_STEP**2
    hessian[0, 0] += bend if bend < np.inf else 0
    return Minimum(x, f(x), hessian)


def _smooth_ridge(
    space: Any, f: Function, x: Floats, logs: Floats, stride: int
) -> tuple[Floats, Floats]:
    """The same as `_ridge`, of a likelihood without humps, from a few of the ranges."""
    few = np.append(logs[:-1:stride], logs[-1])
    points, values = _ridge(space, f, x, few, 1)
    if not (reached := values < np.inf).any():
        return np.tile(x, (len(logs), 1)), np.full(len(logs), np.inf)
    points = np.column_stack([np.interp(logs, few[reached], each) for each in points[reached].T])
    return points, np.interp(logs, few[reached], values[reached], np.inf, np.inf)


def _ridge(space: Any, f: Function, x: Floats, logs: Floats, every: int) -> tuple[Floats, Floats]:
    """Walk both ways from x through the ranges, and move to the best nugget at `every` step."""
    points, values = np.tile(x, (len(logs), 1)), np.full(len(logs), np.inf)
    points[:, 0] = logs
    middle, base = int(np.argmin(np.abs(logs - x[0]))), f(x)
    for walk in (range(middle, len(logs)), range(middle - 1, -1, -1)):
        nugget = x[1] if "nugget" in space.names else None
        for taken, k in enumerate(walk):
            if nugget is not None:
                points[k, 1] = nugget
                if space.valid and every == 1 and taken > 1:
                    points[k, 1] = 2 * nugget - points[walk[taken - 2], 1]
                if taken % every == 0:
                    nugget = points[k, 1] = _better_nugget(space, f, points[k])
            values[k] = f(points[k])
            if space.valid and values[k] > base + 25:
                break
    return points, values


def _better_nugget(space: Any, f: Function, x: Floats) -> float:
    """One parabolic step in the nugget, away from a singular matrix if need be."""
    centre, axis = np.clip(x[1], *space.box[:, 1] + [0.15, -0.15]), np.eye(len(x))[1]
    for _ in range(12):
        below, here, above = (f(x + (centre + d - x[1]) * axis) for d in (-0.15, 0, 0.15))
        if max(below, here, above) < np.inf:
            bend = max(below - 2 * here + above, 1e-9)
            shift = np.clip(0.075 * (below - above) / bend, -0.5 if space.valid else -0.15, 0.5)
            return float(np.clip(centre + shift, *space.box[:, 1]))
        centre += 0.2
    return float(x[1])


def _settle(space: Any, f: Function, x: Floats, step: float, tolerance: float) -> Minimum:
    """The nearest local minimum."""
    end = descend(f, x, space.box, tolerance)
    if space.template.family.name == "linear" and end.value < np.inf:
        from scipy.optimize import minimize

        # Its likelihood has kinks, at which differences mislead.
        simplex = np.clip(np.vstack([end.x, end.x + step * np.eye(len(x))]), *space.box)
        options = {"initial_simplex": simplex, "fatol": tolerance, "xatol": 1e-4}
        with np.errstate(invalid="ignore"):
            result = minimize(f, end.x, method="Nelder-Mead", bounds=space.box.T, options=options)
        return Minimum(result.x, result.fun, end.hessian)
    return end
