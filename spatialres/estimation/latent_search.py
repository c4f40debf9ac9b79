"""The global search under a link, where each evaluation of the likelihood is itself an iteration.

It runs on something cheaper: the Gaussian likelihood of the pseudo-data at one mode. Only the
parameters that the data leave vague are then profiled on the likelihood itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from spatialres.covariance.joint import JointSpace
from spatialres.covariance.parameters import ParameterSpace, with_values
from spatialres.covariance.profile_search import ProfileSearch
from spatialres.estimation.accuracy import thresholds
from spatialres.estimation.accuracy.policy import Accuracy
from spatialres.estimation.gaussian.likelihood import Likelihood
from spatialres.estimation.latent.propagation import Propagation
from spatialres.estimation.latent.pseudo_data import PseudoDataLikelihood
from spatialres.estimation.marginal import MarginalLikelihood
from spatialres.estimation.objective import objective
from spatialres.messages.errors import SpatialResError
from spatialres.numerics.arrays import Floats, Ints
from spatialres.numerics.optimize import (
    Differentiable,
    Function,
    Minimum,
    contenders,
    curvature,
    descend,
    gradient_change,
    lowest,
    positive,
)

_MISJUDGED = 1.5  # By how much the pseudo-data may misjudge the height of one maximum over another.
_VAGUE = 0.3  # In a coordinate of the search, a standard error that leaves room for other maxima.
_SIZE_GRID = np.array([-1, 0, 1, 2.5, 6])  # Logs of a family's parameter over its first guess.
# A rough search may understate a variance, and at 0 a descent would stay. So a start is moved this
# share of the way to the first guess, counting a distance as no more than this.
_SHRINKAGE, _FARTHEST = 0.1, 3
# A start for a family's parameter stays this far below its maximum. That may be at a limit, where
# the likelihood is level and a descent could not get away again.
_SHORT_OF_LIMIT = 0.1


@dataclass(frozen=True, eq=False)
class LatentSearch:
    space: ParameterSpace
    known: Sequence[object] | None

    def run(
        self, accuracy: Accuracy, precision: float
    ) -> tuple[list[Likelihood], Function, list[Minimum]]:
        """The likelihood that was searched and any other to end on; the first's f and minima."""
        space, template = self.space, self.space.template
        first, last = accuracy.first_and_last(space.build(self._first_guess))
        precision = max(precision, thresholds.NOISY) if last.solver.neighborhood else precision
        precision = precision if first is last else thresholds.COARSE
        f, rough = objective(first, space), max(precision, thresholds.NOISY)
        minima = self._from_pseudo_data(first, f, rough)
        affordable = Accuracy(first, template).affords(thresholds.DERIVATIVES)
        if self.known is None and (template.leaves or template.smooths) and affordable:
            minima = _finite(self._along_vague_profiles(f, minima, rough))
        if precision < rough:
            minima = _finite(space.polished(f, minima, precision))
        return [first] if first is last else [first, last], f, self._preferring_limits(minima)

    @cached_property
    def _first_guess(self) -> Floats:
        near = None if self.known is None else self.space.near(self.known)
        return self.space.centre if near is None else self._shrunk(near)

    def _from_pseudo_data(
        self, likelihood: Likelihood, f: Function, precision: float
    ) -> list[Minimum]:
        """The minima of f below those of the pseudo-data, which cost a third as much or less."""
        space, starts = self.space, [self._first_guess]
        costly = not Accuracy(likelihood, space.template).affords(thresholds.MANY_FITS)
        if space.multimodal:
            guess, similar = starts[0], costly and self.known is not None
            if similar:
                guess = self._with_family_fitted(likelihood, f, guess)
            working = likelihood.working(space.build(guess))
            pilots = Accuracy(working, space.template).pilots(near=self.known is not None)
            ends = self._rough_minima(
                [*pilots, working][0], precision if similar else thresholds.NOISY
            )
            # The pseudo-data at a similar fit's estimates already have the right curvature.
            hessians = [end.hessian if similar and not pilots else None for end in ends]
            near = [self._beside(end, guess) for end in ends]
            starts = [self._shrunk(end.x) for end in ends]
        else:
            costly = costly and isinstance(likelihood, PseudoDataLikelihood)
            near, hessians = starts, [None]
        if costly:
            guided = partial(self._guided_descent, likelihood, f, precision)
            if minima := _finite(list(map(guided, near, hessians))):
                return minima
        minima = _finite(space.descend_from(f, sorted(starts, key=f), precision))
        if not minima and not np.array_equal(starts, [space.centre]):
            minima = _finite(space.descend_from(f, [space.centre], precision))
        if not minima:
            assert isinstance(likelihood, MarginalLikelihood)
            raise SpatialResError(likelihood.no_maximum)
        return minima

    def _rough_minima(self, working: Likelihood, precision: float) -> list[Minimum]:
        """Those of a Gaussian likelihood of pseudo-data that may lead to the lowest of f."""
        space = self.space
        space.check(guide := objective(working, space))
        if self.known is not None and (near := space.shortcut(guide, self.known)):
            ends = space.descend_from(guide, near, precision)
        else:
            ends = space.explore(guide, thresholds.NOISY)
        return contenders(ends, _MISJUDGED)

    def _beside(self, rough: Minimum, guess: Floats) -> Floats:
        """A start within half a standard error of a minimum of the pseudo-data at `guess`.

        They know nothing of the family's own parameters, so those keep their values.
        """
        reach, own = rough.hessian.diagonal() ** -0.5 / 2, self._family_axes
        x = np.clip(self._shrunk(rough.x), rough.x - reach, rough.x + reach)
        return with_values(x, own, guess[own])

    def _guided_descent(
        self,
        likelihood: Likelihood,
        f: Function,
        precision: float,
        x: Floats,
        hessian: Floats | None,
    ) -> Minimum:
        """A descent of f with this Hessian, or else with that of the pseudo-data at its start.

        Only along the family's own parameters is the Hessian measured on f.
        """
        assert isinstance(f, Differentiable)
        box = self.space.box
        if hessian is None:
            x = self._with_family_fitted(likelihood, f, x)
        if (value := f(x)) == np.inf:
            return Minimum(x, value, np.eye(len(x)))
        if hessian is None:
            guide = objective(likelihood.working(self.space.build(x)), self.space)
            hessian = curvature(guide, x, guide(x), box)[1]
        hessian = hessian.copy()
        for axis in self._family_axes.tolist():
            hessian[axis] = hessian[:, axis] = gradient_change(f, x, axis, box)
        return descend(f, x, box, precision, positive(hessian))

    @cached_property
    def _family_axes(self) -> Ints:
        """The coordinates of the family's own parameters, and those of any zero inflation."""
        space, axes = self.space, list(self._family_grids())
        assert isinstance(space, JointSpace)
        for block, span in space.free:
            if block.template is space.template.zero:
                axes += range(span.start, span.stop)
        return np.array(axes, dtype=np.int64)

    def _with_family_fitted(self, likelihood: Likelihood, f: Function, x: Floats) -> Floats:
        """x, with the family's own parameters near their best for its covariance."""
        space, axes = self.space, self._family_axes
        if not (len(axes) and isinstance(likelihood, Propagation) and f(x) < np.inf):
            return x
        of_model = likelihood.leave_one_out(space.build(x))

        def along(values: Floats) -> float:
            return of_model(space.build(with_values(x, axes, values)))

        end = descend(along, x[axes], space.box[:, axes], _SHORT_OF_LIMIT)
        return min(x, with_values(x, axes, end.x), key=f)

    def _along_vague_profiles(
        self, f: Function, minima: list[Minimum], precision: float
    ) -> list[Minimum]:
        """These minima, and those along the parameters that the pseudo-data may have misjudged.

        The family's own parameters are among them, since the pseudo-data know nothing of those.
        """
        space, grids = self.space, self.space.grids() | self._family_grids()
        errors = np.sqrt(np.linalg.inv(positive(lowest(minima).hessian, least=1e-3)).diagonal())
        vague = {axis: np.unique(grid) for axis, grid in grids.items() if errors[axis] > _VAGUE}
        return ProfileSearch(space, f, vague, precision, margin=2 * _MISJUDGED).around(minima)

    def _preferring_limits(self, minima: list[Minimum]) -> list[Minimum]:
        """These minima, without any that is only negligibly lower than one at a family's limit.

        Where a family's parameter is huge the likelihood is almost level. Whether a descent finds a
        shallow maximum there is chance, and its place cannot be told, so the limit is reported.
        """
        tops = {axis: grid[-1] for axis, grid in self._family_grids().items()}
        limits = [end for end in minima if any(end.x[axis] > top for axis, top in tops.items())]
        if limits and (level := lowest(limits).value) < lowest(minima).value + thresholds.ITERATED:
            return [end for end in minima if end.value >= level]
        return minima

    def _family_grids(self) -> dict[int, Floats]:
        """Values of each of the family's own free parameters, which end the latent block."""
        space, latent = self.space, self.space.template.latent
        assert isinstance(space, JointSpace)
        return {
            axis: np.minimum(space.centre[axis] + _SIZE_GRID, space.box[1, axis])
            for block, span in space.blocks()
            if block.template is latent
            for axis in range(span.stop - len(latent.free), span.stop)
        }

    def _shrunk(self, x: Floats) -> Floats:
        return x + _SHRINKAGE * (self.space.centre - x).clip(-_FARTHEST, _FARTHEST)


def _finite(minima: list[Minimum]) -> list[Minimum]:
    """Those of descents that did not run off."""
    return [end for end in minima if end.value < np.inf]
