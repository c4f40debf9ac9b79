"""The likelihood's curvature at a fit, and how the coefficients move with its parameters."""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

import numpy as np

from spatialres.covariance.model import CovarianceModel
from spatialres.covariance.parameters import ParameterSpace
from spatialres.estimation.accuracy import thresholds
from spatialres.estimation.accuracy.policy import Accuracy
from spatialres.estimation.gaussian.least_squares import LeastSquares
from spatialres.estimation.gaussian.likelihood import Likelihood
from spatialres.estimation.objective import Objective
from spatialres.numerics.arrays import Floats

FLATTEST = 1e-3  # A curvature below this is rounding.
LEAST_CURVATURE = 0.25  # Along a flatter ridge, a straight line says little of the coefficients.
_STEP = 1e-2  # Over which a second difference of the likelihood stands out from its rounding.


def spread(hessian: Floats, flattest: float = FLATTEST) -> Floats:
    """A matrix whose rows are independent steps of one standard error, given the information."""
    values, vectors = np.linalg.eigh(hessian)
    return (vectors / np.sqrt(np.maximum(np.abs(values), flattest))).T


class Curvature(NamedTuple):
    """The observed information of the covariance parameters, by differences.

    Only the k parameters that are off their bounds count, so `hessian` has shape (k, k). `sides`
    maps each one's axis to two solutions that are twice the `step` apart. They lie either side of
    the fit's, which is `centre`. But if the gradient is costly, the lower one is `centre` itself.
    """

    hessian: Floats
    centre: LeastSquares
    sides: dict[int, tuple[LeastSquares, LeastSquares]]
    step: float

    @classmethod
    def of(cls, likelihood: Likelihood, space: ParameterSpace, model: CovarianceModel) -> Curvature:
        x = space.locate(model)
        f = Objective(likelihood.around(space.build(x)), space)
        step = likelihood.difference if f.analytic else _STEP
        middle, centre = f(x), likelihood.least_squares(f.evaluation(x))
        sides, slopes, values = {}, [], []
        forward = f.analytic and not Accuracy(likelihood, model).affords(thresholds.MANY_FITS)
        half = step / 2 if forward else step
        at_centre = (middle, centre, f.gradient(x)) if forward else None
        for axis, move in enumerate(step * np.eye(len(x))):
            if not space.box[0, axis] <= x[axis] - step < x[axis] + step <= space.box[1, axis]:
                continue
            both = [
                (f(at), likelihood.least_squares(f.evaluation(at)), f.analytic and f.gradient(at))
                for at in ([x + move] if forward else [x + move, x - move])
                if f(at) < np.inf
            ]
            both += [at_centre] if at_centre else []
            if len(both) == 2:
                (above, first, rise), (below, second, fall) = both
                sides[axis] = first, second
                slopes.append((rise - fall) / (2 * half))
                values.append(above + below - 2 * middle)
        axes = list(sides)
        if f.analytic and axes:
            hessian = np.array(slopes)[:, axes]
            return cls((hessian + hessian.T) / 2, centre, sides, half)
        hessian = np.diag(values) / step**2
        for i, j in combinations(range(len(axes)), 2):
            move = step * np.isin(np.arange(len(x)), [axes[i], axes[j]])
            mixed = f(x + move) + f(x - move) - 2 * middle - values[i] - values[j]
            hessian[i, j] = hessian[j, i] = mixed / (2 * step**2) if np.isfinite(mixed) else 0.0
        return cls(hessian, centre, sides, step)

    @property
    def moves(self) -> Floats:
        """The coefficients' derivatives, with shape (k parameters, p coefficients)."""
        rises = [above.beta - below.beta for above, below in self.sides.values()]
        return np.reshape(rises, (len(rises), len(self.centre.beta))) / (2 * self.step)

    @property
    def likely_moves(self) -> Floats:
        """The same along independent steps of one standard error of the parameters."""
        return spread(self.hessian, LEAST_CURVATURE) @ self.moves

    @property
    def widening(self) -> float:
        """The largest share that those add to the variance of a coefficient."""
        added = np.sum(self.likely_moves**2, axis=0)
        return float(np.max(added / self.centre.errors() ** 2, initial=0))
