"""A compact family's likelihood has a local maximum wherever the range passes many distances."""

from __future__ import annotations

from typing import Any

import numpy as np

from spatialres.arrays import Floats, Ints
from spatialres.optimize import Function, Minimum, descend, local_minima

ROUGHLY = 0.25  # The tolerance that the parabolas alone meet.


def scan_range(
    space: Any, f: Function, guide: Function, best: Minimum, tolerance: float
) -> list[Minimum]:
    """The minima of f along the ridge through `best`. `guide` says where f is worth a look."""
    step = 0.04 if space.template.family.name == "spherical" else 0.01
    if space.observations.noisy and space.valid and len(space.sites) > 400:
        step = 0.1  # Under a link the likelihood is costlier, and its humps are broader.
    shortest = max(space.closest, space.spacing / 4) / space.spacing
    ends = np.log([shortest, 1.3 * space.extent / space.spacing])
    logs = np.arange(ends[0], ends[1] + step, step)
    points, values = _ridge(space, guide, best.x, logs, step)
    if f is not guide:
        # Few pairs are nearly as far apart as the extent, so humps fade out there.
        far = logs > np.log(0.7 * space.extent / space.spacing)
        strides = np.where(far, 4, 2) if step >= 0.04 else np.ones(len(logs), dtype=int)
        close = np.flatnonzero(values <= min(values.min(), guide(best.x)) + 10)
        if not len(close):  # The best lies far beyond the scan, as where no sill is in view.
            return []
        guessed, values = values, _sampled(f, points, close, strides)
    if not space.valid or space.repeats:
        chosen = local_minima(values, 25, np.inf)
    else:
        chosen = [(k,) for (k,) in local_minima(values, 5, 1.0) if values[k] < best.value + 1.0]
    if f is guide:
        return [_settle(space, f, points[k], step, tolerance) for (k,) in chosen]
    found, known = list[Minimum](), [best] * best.converged
    for k in [k for (k,) in chosen if not known or abs(logs[k] - best.x[0]) > step][:3]:
        near = [j for j in (k - 1, k, k + 1) if 0 <= j < len(logs) and values[j] < np.inf]
        gap = np.poly1d(np.polyfit(logs[near], values[near] - guessed[near], len(near) - 1))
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


def _ridge(space: Any, f: Function, x: Floats, logs: Floats, step: float) -> tuple[Floats, Floats]:
    """Walk both ways from x through the ranges, keeping near the best nugget."""
    points, values = np.tile(x, (len(logs), 1)), np.full(len(logs), np.inf)
    points[:, 0] = logs
    middle, base = int(np.argmin(np.abs(logs - x[0]))), f(x)
    for walk in (range(middle, len(logs)), range(middle - 1, -1, -1)):
        nugget = x[1] if "nugget" in space.names else None
        for taken, k in enumerate(walk):
            if nugget is not None:
                points[k, 1] = nugget
                if not space.valid or taken % 2 == 0:
                    nugget = points[k, 1] = _better_nugget(space, f, points[k])
            values[k] = f(points[k])
            if space.valid and values[k] > base + 25:
                break
    return points, values


def _better_nugget(space: Any, f: Function, x: Floats) -> float:
    """One parabolic step in the nugget, away from a singular matrix if need be."""
    centre, axis = max(x[1], space.box[0, 1] + 0.15), np.eye(len(x))[1]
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
