"""Whether one fit's model is a special case of another's."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spatialres.arrays import Floats, Ints
from spatialres.covariance.correlation import Structure
from spatialres.data.sites.groups import combined_codes
from spatialres.estimation.estimates import Estimates


class Aligned(NamedTuple):
    """A fit, with the order of its rows that matches the other fits'."""

    fit: Estimates
    rows: Ints

    @property
    def predictors(self) -> Floats:
        return self.fit.study.basis[self.rows, :-1]

    @property
    def offset(self) -> Floats:
        return self.fit.design.offset[self.rows]


def spans(large: Floats, small: Floats) -> bool:
    """Whether the columns of `small` lie within those of `large`."""
    rest = small - large @ np.linalg.lstsq(large, small, rcond=None)[0]
    return bool((np.linalg.norm(rest, axis=0) <= 1e-7 * np.linalg.norm(small, axis=0)).all())


def mean_nested(small: Aligned, large: Aligned) -> bool:
    if small.fit.design is large.fit.design:
        return True
    return spans(large.predictors, np.column_stack([small.predictors, small.offset - large.offset]))


def nested(small: Aligned, large: Aligned) -> bool:
    """Whether the larger fit was free to find the smaller one."""
    checks = (_correlation_nested, _random_nested, _variance_nested, mean_nested)
    held = large.fit.template.sigma
    return held in (None, small.fit.template.sigma) and all(check(small, large) for check in checks)


def _alike(one: Ints, other: Ints) -> bool:
    """Whether two sets of codes group the rows alike."""
    return np.array_equal(combined_codes([one]), combined_codes([other]))


def _correlation_nested(small: Aligned, large: Aligned) -> bool:
    inner, outer = small.fit.template.correlation, large.fit.template.correlation
    if outer is None:
        return inner is None
    if set(outer.counted) - set(outer.free) and inner != outer:
        return False  # Estimated elsewhere, so not at this likelihood's maximum.

    def same(own: Structure, other: Structure) -> bool:
        mine, its = (
            own.support(large.fit.study.observations),
            other.support(small.fit.study.observations),
        )
        groups, places, others = (
            mine.groups[large.rows],
            mine.places[large.rows],
            its.places[small.rows],
        )
        if not _alike(groups, its.groups[small.rows]):
            return False
        if own.scale == other.scale:
            return places.shape == others.shape and np.allclose(places, others, rtol=1e-9, atol=0)
        # Occasions hold any structure that follows from them alone.
        cells = combined_codes([places[:, 0]]) if own.scale == "occasions" else None
        return cells is not None and _alike(cells, combined_codes([cells, *others.T]))

    return outer.contains(inner, same)


def _random_nested(small: Aligned, large: Aligned) -> bool:
    return all(
        any(
            _alike(own.levels[small.rows], other.levels[large.rows])
            and spans(other.z[large.rows], own.z[small.rows])
            for other in large.fit.design.random
        )
        for own in small.fit.design.random
    )


def _variance_nested(small: Aligned, large: Aligned) -> bool:
    designs = [each.fit.study.variance for each in (small, large)]
    if designs[0] and designs[1] and designs[0].iterated:  # Each fit has its own mean.
        return designs[1].iterated and set(designs[0].names) <= set(designs[1].names)
    inner, outer = (
        np.zeros((len(each.rows), 1)) if design is None else design.columns[each.rows]
        for each, design in zip((small, large), designs, strict=True)
    )
    wanted = np.column_stack([inner[:, :-1], inner[:, -1] - outer[:, -1]])
    return spans(np.column_stack([np.ones(len(outer)), outer[:, :-1]]), wanted)
