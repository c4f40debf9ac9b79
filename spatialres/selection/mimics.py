"""The sources of variation that could mimic a formula's terms.

A test goes wrong when something that the model lacks could make the same pattern as the term. So
each term is held against each way in which the rows fall into levels:

- Where it varies between the levels, their effects could mimic it, and more so if they are
  correlated along time or over the map.
- Where it varies within them, their own slopes or contrasts could, with the same correlations.
- Where it is related to another predictor, that predictor's curvature could.

`cycles.py` adds the cycles, `kinds.py` the errors' own correlation, and `unevenness.py` their
variance. Which of all these matter is for the score tests to say.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from spatialres.covariance.areal import CAR
from spatialres.covariance.composite import Sum
from spatialres.covariance.correlation import Correlation
from spatialres.covariance.random_walk import RandomWalk
from spatialres.covariance.spatial import Exponential
from spatialres.covariance.temporal import AR1, CAR1
from spatialres.data.formula.design import Design
from spatialres.data.formula.matrix import INTERCEPT, Coding
from spatialres.data.formula.syntax import Node
from spatialres.data.formula.values import as_column
from spatialres.data.sites.clock import Clock
from spatialres.data.sites.columns import find_column
from spatialres.data.sites.groups import alike, combined_codes, group_means
from spatialres.inference.score_tests import Transposed
from spatialres.numerics.arrays import Floats, Ints
from spatialres.selection.layout import Grouping, Layout, quoted
from spatialres.selection.sources import Field, Source, curve_of, effects_of, field_of

Offer = tuple[Source, Transposed]

_FEWEST_LEVELS = 3  # Two levels cannot tell a variance from the term that it would mimic.
# The levels that it takes to show a correlation among their effects, and among their slopes.
_LEVELS_FOR_CORRELATION, _LEVELS_FOR_FIELD = 5, 10
# A field of slopes has one of these shares of the diagonal as its range. A free range could run
# beyond the study, where the data cannot rule it out and no mean slope could ever be shown.
_REACHES = (1 / 15, 1 / 5)
_REACH_OF_EFFECTS = 1 / 6  # At which correlated effects are screened. Their fit has a free range.
# Under a link the fit is not restricted, and puts the correlation of a few years far too low, often
# below 0. So this value, which is usual for weather and populations, is tried as well.
_USUAL_PERSISTENCE = 0.5
_MOST_FIELDS = 6  # A factor with more levels is not given a field for each.
_VALUES_FOR_CURVE = 5
# A predictor's values count as levels from this many, if so many rows share each on average.
_FEWEST_VALUES, _ROWS_FOR_A_VALUE = 8, 3
# A rank correlation above which a predictor stands for the time or a coordinate.
_SAME_RANKS = 0.95
_MOST_CROSSED = 2000  # Levels of times, rows or values. More are slow beside another grouping.
_MOST_TERMS = 30  # Later terms of a formula get no sources of their own.


class Variable(NamedTuple):
    """One variable of a term, at the fitted rows."""

    code: str  # As a formula must have it.
    columns: tuple[Hashable, ...]  # The data's columns that it uses.
    codes: Ints  # Of its distinct values.
    values: Floats | None  # Standardised; None for a factor.

    @property
    def text(self) -> str:
        return self.code.replace("`", "")


def mimics(layout: Layout) -> dict[Source, Transposed]:
    """Each source that could mimic a term, with the pattern by which to screen it."""
    terms = _terms(layout.study.design)
    groupings = [each for each in layout.groupings if each.levels >= _FEWEST_LEVELS]
    offers = [
        *_effects(layout, groupings, terms),
        *_series_of_groups(layout),
        *_curves(layout, terms),
    ]
    for grouping in groupings:
        offers += _correlated_effects(layout, grouping)
        if grouping.over in ("groups", "sites", "times"):
            offers += (each for term in terms for each in _responses(layout, grouping, term))
    return dict(offers)


def _terms(design: Design) -> list[tuple[Variable, ...]]:
    codings = [own for name, own in design.matrix.terms.items() if name != INTERCEPT][:_MOST_TERMS]
    distinct = {coding.variable: coding for term in codings for coding in term}
    variables = {node: _variable(design, coding) for node, coding in distinct.items()}
    terms = [tuple(filter(None, (variables[c.variable] for c in term))) for term in codings]
    return list(filter(None, terms))


def _variable(design: Design, coding: Coding) -> Variable | None:
    """A polynomial or a spline is represented by the number that it is a function of."""
    node: Node = coding.smooth.predictor if coding.smooth else coding.variable
    columns, code = design.variables.names_in([node]), node.code
    value = design.variables.evaluate([node])[0][node]
    if coding.smooth and coding.smooth.spline.period:
        return None
    if not isinstance(value, pd.Series):
        if len(columns) != 1:
            return None
        value, code = design.variables.table[columns[0]], quoted(columns[0])
    if coding.levels is not None or value.dtype.kind == "O":
        return Variable(code, columns, combined_codes([pd.factorize(value)[0]]), None)
    x = as_column(value).to_numpy()
    return (
        Variable(code, columns, combined_codes([x]), (x - x.mean()) / x.std())
        if np.ptp(x)
        else None
    )


def _effects(
    layout: Layout, groupings: list[Grouping], terms: list[tuple[Variable, ...]]
) -> Iterator[Offer]:
    """Intercepts for each grouping, for the cells of two, and for a predictor's shared values."""
    offered = list(groupings)
    crossing = [each for each in layout.groupings if each.over in ("groups", "sites", "times")]
    crossing.sort(key=lambda each: each.over == "times")
    for one, other in combinations(crossing, 2):
        columns = tuple(dict.fromkeys([*one.columns, *other.columns]))
        offered.append(Grouping(columns, combined_codes([one.codes, other.codes]), "cells"))
    for variable, *others in terms:
        count, plain = variable.codes.max() + 1, variable.columns == (variable.text,)
        shared = _FEWEST_VALUES <= count <= len(variable.codes) / _ROWS_FOR_A_VALUE
        if shared and plain and not others and variable.values is not None:
            offered.append(Grouping((variable.code,), variable.codes, "values"))
    seen = [each.codes for each in layout.groupings if layout.has_intercept(each)]
    for grouping in offered:
        most = len(grouping.codes) if grouping.over == "cells" else _MOST_CROSSED
        if _FEWEST_LEVELS <= grouping.levels <= most and layout.is_stratum(grouping.codes, seen):
            seen.append(grouping.codes)
            yield (
                Source(grouping.intercept, "effects", grouping.over, grouping.text),
                effects_of(grouping.codes),
            )


def _points(layout: Layout, grouping: Grouping) -> Floats | None:
    """Each row's level's time or place, if the levels have one each."""
    if grouping.over == "times":
        clock = layout.clock_of(grouping)
        return None if clock is None else clock.elapsed[:, None]
    if not layout.spread or layout.renumbered or grouping.over not in ("groups", "sites"):
        return None
    points = layout.sites.local_points
    centres = group_means(points, grouping.codes)[grouping.codes]
    return centres if centres.var(axis=0).sum() > points.var(axis=0).sum() / 2 else None


def _correlated_effects(layout: Layout, grouping: Grouping) -> Iterator[Offer]:
    """Years that persist or wander, and sites that are like their neighbours.

    Where each row is a level of its own, that is the errors' correlation instead.
    """
    if layout.given_among(grouping) or grouping.levels < _LEVELS_FOR_CORRELATION:
        return
    if not layout.can_vary(grouping.codes) or (points := _points(layout, grouping)) is None:
        return
    clock, structures = layout.clock_of(grouping), dict[Correlation, float | None]()
    if clock:
        structures[AR1() if clock.step.regular else CAR1()] = _REACH_OF_EFFECTS
        structures[RandomWalk()] = None
        if layout.study.design.family and clock.step.regular:
            structures[AR1(_USUAL_PERSISTENCE)] = _REACH_OF_EFFECTS
    elif layout.areal and alike(grouping.codes, layout.site_codes):
        structures[CAR()] = _REACHES[0]
    else:
        structures[Exponential()] = _REACH_OF_EFFECTS
    for among, reach in structures.items():
        # A held persistence was not estimated, so it pays as if it had been, and is only a rival.
        tests = 2 - layout.has_intercept(grouping) + (among == AR1(_USUAL_PERSISTENCE))
        source = Source(grouping.intercept, "effects", grouping.over, grouping.text, among=among)
        yield source._replace(tests=tests), field_of(Field(points, reach))


def _series_of_groups(layout: Layout) -> Iterator[Offer]:
    """A persistent course for each group of several series, such as a region of stations."""
    clocks = [
        (each, layout.clock_of(each))
        for each in layout.groupings
        if each.time == layout.time_column
    ]
    for (times, clock), group in product(clocks, layout.groupings):
        column = find_column(layout.study.observations.frame, group.text.strip("`"))
        if clock is None or group.over != "groups" or column is None or layout.series is None:
            continue
        cells = combined_codes([group.codes, times.codes])
        if times.levels >= _LEVELS_FOR_CORRELATION and layout.is_stratum(cells, [times.codes]):
            text, among = (
                f"{group.text}:{times.text}",
                (AR1 if clock.step.regular else CAR1)(within=column),
            )
            source = Source(f"(1 | {text})", "effects", "cells", text, among=among, tests=2)
            yield (
                source,
                field_of(Field(clock.elapsed[:, None], _REACH_OF_EFFECTS), factor=group.codes),
            )


def _responses(layout: Layout, grouping: Grouping, term: tuple[Variable, ...]) -> Iterator[Offer]:
    """Each level's own response to a term: independent, and correlated in time or space."""
    within = [
        each
        for each in term
        if not alike(combined_codes([grouping.codes, each.codes]), grouping.codes)
    ]
    if within:
        source, slope, factor = _response(grouping, within)
        levels = grouping.codes if factor is None else combined_codes([grouping.codes, factor])
        if layout.can_vary(levels, slope):
            yield source, effects_of(levels, slope)
    points = _points(layout, grouping) if grouping.levels >= _LEVELS_FOR_FIELD else None
    # A slope in time that varies along time, or in a coordinate over the map, is only a field.
    if points is None or any(_follows(each, points) for each in term):
        return
    source, slope, factor = _response(grouping, list(term))
    factors = [each for each in term if each.values is None]
    if factor is not None and factor.max() >= _MOST_FIELDS:
        return
    if not all(_is_column(layout, each) for each in factors):
        return  # Only a column can say which field a level belongs to.
    separately = tuple(each.columns[0] for each in factors) or None
    noisy = len(within) == len(term)
    for reach in _REACHES:
        field = Field(points, reach)
        among = _held(layout.clock_of(grouping), reach * field.diagonal, separately, noisy=noisy)
        yield source._replace(among=among, tests=1 + noisy), field_of(field, slope, factor)


def _follows(variable: Variable, points: Floats) -> bool:
    """Whether it stands for the time or a coordinate: as a number, or as stretches of it."""
    if variable.values is None or variable.codes.max() == 1:
        orders = (np.lexsort([variable.codes, axis]) for axis in points.T if np.ptp(axis))
        return any(
            np.count_nonzero(np.diff(variable.codes[o])) == variable.codes.max() for o in orders
        )
    ranks = pd.DataFrame(points[:, np.ptp(points, axis=0) > 0]).rank()
    return bool((ranks.corrwith(pd.Series(variable.values).rank()).abs() > _SAME_RANKS).any())


def _is_column(layout: Layout, factor: Variable) -> bool:
    table = layout.study.design.variables.table
    return len(factor.columns) == 1 and alike(
        factor.codes, pd.factorize(table[factor.columns[0]])[0]
    )


def _response(
    grouping: Grouping, variables: list[Variable]
) -> tuple[Source, Floats | None, Ints | None]:
    """The source, the product of these variables' numbers, and the cells of their factors."""
    numbers = {each.code: each.values for each in variables if each.values is not None}
    factors = [each for each in variables if each.values is None]
    effect = "0 + " + ":".join(f"scale({code})" for code in numbers) if numbers else "1"
    term = f"({effect} | {':'.join([grouping.text, *(each.code for each in factors)])})"
    predictors = tuple(each.text for each in variables)
    return (
        Source(
            term, "slopes" if numbers else "contrasts", grouping.over, grouping.text, predictors
        ),
        np.prod(list(numbers.values()), axis=0) if numbers else None,
        combined_codes([each.codes for each in factors]) if factors else None,
    )


def _held(
    clock: Clock | None, reach: float, within: tuple[Hashable, ...] | None, *, noisy: bool
) -> Correlation:
    """An exponential correlation of this range, in space or by a clock; `noisy` adds a nugget."""
    if clock is None:
        return Exponential(float(f"{reach:.3g}"), None if noisy else 0, within=within)
    kind, steps = (AR1, reach / clock.step.length) if clock.step.regular else (CAR1, reach)
    digits = 3 + max(int(np.log10(steps)), 0)  # The call shows phi, so it is rounded.
    process = kind(float(f"{np.exp(-1 / steps):.{digits}g}"), within=within)
    return Sum(process) if noisy else process


def _curves(layout: Layout, terms: list[tuple[Variable, ...]]) -> Iterator[Offer]:
    """The bends of each number that the formula has as a line.

    A curve in time or in a coordinate would take up errors that wander, and so make a false trend
    look sure. The errors' correlation describes those.
    """
    design = layout.study.design
    curved = {
        name
        for term, names in design.term_variables.items()
        if term in design.matrix.curved_spans
        for name in names
    }
    places = [layout.sites.local_points] if layout.spread else []
    places += [
        clock.elapsed[:, None] for each in layout.groupings if (clock := layout.clock_of(each))
    ]
    for variable, *others in terms:
        if others or variable.values is None or variable.text not in design.terms:
            continue
        if variable.codes.max() + 1 < _VALUES_FOR_CURVE or curved & set(variable.columns):
            continue
        if not any(_follows(variable, points) for points in places):
            source = Source(f"s({variable.code})", "curve", predictors=(variable.text,))
            yield source, curve_of(variable.values)
