"""Several terms' parameters laid end to end, and the global search over them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from spatialres.arrays import Floats
from spatialres.covariance.parameters import Parameter, ParameterSpace, RangeAxis
from spatialres.errors import SpatialResError
from spatialres.optimize import Function, Minimum, best_apart, contenders, descend, even_points

_FEW_ROWS = 500  # Few rows make for more maxima, and cost little to search.


class Member(NamedTuple):
    space: ParameterSpace
    get: Callable[[Any], Any]  # Its term, from the whole.
    prefix: str = ""  # For its parameters' names.


class JointSpace(ParameterSpace):
    def __init__(
        self, template: Any, members: Sequence[Member], assemble: Callable[..., Any], rows: int
    ) -> None:
        self.template, self.parameters, self.assemble, self.rows = template, [], assemble, rows
        self._set(members)

    def _set(self, members: Sequence[Member]) -> None:
        self.members = list(members)
        self.box = np.hstack([member.space.box for member in members])
        ends = np.cumsum([member.space.size for member in members]).tolist()
        self.spans = [slice(e - m.space.size, e) for m, e in zip(members, ends, strict=True)]
        self.free = [(m.space, s) for m, s in zip(members, self.spans, strict=True) if m.space.size]
        self.multimodal = any(space.multimodal for space, _ in self.free)
        # A term whose coordinates did not move stays the same object, which derivatives rely on.
        self._built = lru_cache(1024)(lambda k, x: members[k].space.build(np.frombuffer(x)))

    @property
    def decays(self) -> list[bool]:
        return [each for space, _ in self.free for each in space.decays]

    def build(self, x: Floats) -> Any:
        return self.assemble(*(self._built(k, x[s].tobytes()) for k, s in enumerate(self.spans)))

    def locate(self, term: Any) -> Floats:
        return np.concatenate([member.space.locate(member.get(term)) for member in self.members])

    def profiled(self, term: Any) -> list[Parameter]:
        return [
            self._lifted(k, parameter)
            for k, (space, get, _) in enumerate(self.members)
            for parameter in space.profiled(get(term))
        ]

    def _lifted(self, position: int, parameter: Parameter) -> Parameter:
        member = self.members[position]

        def hold(own: Callable[[float], ParameterSpace], t: float) -> ParameterSpace:
            held, members = copy(self), list(self.members)
            members[position] = member._replace(space=own(t))
            held._set(members)
            return held

        return replace(
            parameter,
            name=member.prefix + parameter.name,
            coordinate=lambda term: parameter.coordinate(member.get(term)),
            hold=parameter.hold and partial(hold, parameter.hold),
        )

    def scatter(self, uniform: Floats) -> Floats:
        return np.concatenate([space.scatter(uniform[span]) for space, span in self.free])

    def blocks(self, first: int = 0) -> Iterator[tuple[ParameterSpace, slice]]:
        """The spaces that are not themselves joint, with their coordinates."""
        for space, span in self.free:
            if isinstance(space, JointSpace):
                yield from space.blocks(first + span.start)
            else:
                yield space, slice(first + span.start, first + span.stop)

    def explore(self, f: Function, tolerance: float) -> list[Minimum]:
        """Descend from scattered points; then search each term afresh, beside the others' best."""
        blocks, few = list(self.blocks()), self.rows <= _FEW_ROWS
        if len(blocks) == 1:
            return blocks[0][0].explore(f, tolerance)
        rugged = [(space, span) for space, span in blocks if space.multimodal]
        final, tolerance = tolerance, max(tolerance, 2e-3)
        found = self.descend_from(f, [self.scatter(np.full(self.size, 0.5))], tolerance)
        if few or len(rugged) > 1 or found[0].value == np.inf:
            count = (32 if few else 16) * len(rugged) or 8
            points = np.array([self.scatter(point) for point in even_points(self.size, count)])
            most = (3 if few else 1) * (len(rugged) + sum(s.kinked for s, _ in rugged)) or 1
            found = self.descend_from(f, best_apart(f, points, most, 0.7), tolerance, found)
        for _ in range(3):
            start = min(found, key=_value)
            for space, span in rugged:
                best = min(found, key=_value)
                along = _along(f, best.x, span)
                others = [x for x in space.starts(along) if np.abs(x - best.x[span]).max() > 0.7]
                others = [x for x in others if along(x) < best.value + (4 if few else 2)]
                starts = [_with(best.x, span, x) for x in sorted(others, key=along)[:3]]
                found = self.descend_from(f, starts, tolerance, found)
            if not min(found, key=_value).value < start.value - 0.01:
                break
        if final == tolerance:
            return found
        close = contenders(found, 0.1, 2)
        return [descend(f, end.x, self.box, final, end.hessian) for end in close] + found

    def shortcut(self, f: Function, known: Sequence[Any]) -> list[Floats] | None:
        blocks = list(self.blocks())
        if len(blocks) == 1:
            return blocks[0][0].shortcut(f, known)
        centre = self.scatter(np.full(self.size, 0.5))
        x, taken = centre.copy(), list[Any]()
        for space, span in blocks:
            own = space.near(known)
            if own is not None and any(np.array_equal(own, other) for other in taken):
                x[span] = space.scatter(np.full(space.size, 0.05))  # A second, shorter scale.
            elif own is not None:
                x[span] = own
                taken += [own] * space.multimodal
            elif space.multimodal:
                points = [
                    space.scatter(np.full(space.size, u)) for u in (0.15, 0.35, 0.5, 0.7, 0.9)
                ]
                x[span] = min(points, key=_along(f, x, span))
        # A term that vanished beside other terms must have the chance to come back.
        return [
            min(
                [np.clip(x, centre - 3, centre + 3) + 0.1 * (centre - x).clip(-3, 3), centre], key=f
            )
        ]

    @property
    def kinked(self) -> bool:
        return any(space.kinked for space, _ in self.free)

    def range_axes(self, first: int = 0) -> list[RangeAxis]:
        return [axis for space, span in self.blocks(first) for axis in space.range_axes(span.start)]

    def rivals(self, f: Function, best: Minimum, tolerance: float) -> list[Minimum]:
        blocks = list(self.blocks())
        if len(blocks) == 1:
            return blocks[0][0].rivals(f, best, tolerance)
        found, scanned = [best], dict[int, float]()
        for space, span in [block for block in blocks if block[0].kinked] * 2:
            best = min(found, key=_value)
            if scanned.get(span.start) == best.value:  # Nothing has moved since.
                continue
            scanned[span.start] = best.value
            along = _along(f, best.x, span)
            own = Minimum(best.x[span], best.value, best.hessian[span, span])
            for end in sorted(space.rivals(along, own, tolerance), key=_value)[:4]:
                if np.abs(end.x - own.x).max() > 0.02:
                    start = _with(best.x, span, end.x)
                    found.append(descend(f, start, self.box, tolerance, known=found))
        return found[1:]

    def tidy(self, f: Function, x: Floats, tolerance: float) -> Floats:
        for space, span in self.free:
            x = _with(x, span, space.tidy(_along(f, x, span), x[span], tolerance))
        return x

    def check(self, f: Function) -> None:
        centre = (
            self.scatter(np.full(self.size, 0.5)) if len(self.free) > 1 else np.zeros(self.size)
        )
        for space, span in self.free:
            space.check(_along(f, centre, span))

    def degenerate(self, f: Function, x: Floats) -> bool:
        return any(space.degenerate(_along(f, x, span), x[span]) for space, span in self.free)

    def no_fit(self) -> SpatialResError:
        alone = len(self.free) == 1 or self.free[0][0].multimodal
        return self.free[0][0].no_fit() if alone else super().no_fit()

    def unbounded(self, x: Floats) -> bool:
        return any(space.unbounded(x[span]) for space, span in self.free)

    def notes(self, term: Any) -> list[str]:
        return [
            f"{prefix.rstrip('.')}: {note}" if prefix else note
            for space, get, prefix in self.members
            if space.size
            for note in space.notes(get(term))
        ]


def _value(end: Minimum) -> float:
    return end.value


def _with(x: Floats, span: slice, own: Floats) -> Floats:
    x = x.copy()
    x[span] = own
    return x


def _along(f: Function, x: Floats, span: slice) -> Function:
    return lambda own: f(_with(x, span, own))
