"""Estimated marginal means, and contrasts among them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from spatialres.arrays import Floats
from spatialres.data.formula.design import Design
from spatialres.data.sites.columns import with_missing
from spatialres.errors import SpatialResError, check_choice, check_memory, check_share, listed
from spatialres.estimation.estimates import Estimates
from spatialres.inference.tables import estimate_table, method_of
from spatialres.multiplicity import holm, level_of_each

Weights = Mapping[str, Mapping[Any, float] | Sequence[float]]


def _variables(design: Design, term: str | Sequence[Hashable]) -> list[Hashable]:
    if not isinstance(term, str):
        return [design.find_predictor(name) for name in term]
    if term not in design.predictors and ":" in term:
        return list(design.term_variables.get(term) or _variables(design, term.split(":")))
    return [design.find_predictor(term)]


def _several(values: Any) -> list[Any]:
    return list(values) if pd.api.types.is_list_like(values) else [values]


def reference_rows(
    design: Design, term: str | Sequence[Hashable], at: Mapping[str, Any]
) -> tuple[Floats, pd.Index]:
    """The row of all columns behind each marginal mean, and their labels."""
    chosen = _variables(design, term)
    given = {design.find_predictor(name): _several(values) for name, values in at.items()}
    values: dict[Hashable, Any] = {}
    for name in design.predictors:
        levels = design.levels(name)
        if name in chosen and levels is None and name not in given:
            raise SpatialResError(
                f"{name!r} is a number, which has no levels. Give its values, as in "
                f"at={{{name!r}: [0, 1]}}, or write factor({name}) in the formula."
            )
        usual = [design.variables.table[name].mean()] if levels is None else levels
        values[name] = given.get(name, usual)

    cells = pd.MultiIndex.from_product([values[name] for name in chosen], names=chosen)
    x = np.empty((len(cells), len(design.matrix.names) + 1))
    parts = [(span, design.term_variables[name]) for name, span in design.matrix.spans.items()]
    # Each term is averaged over its own variables, so the full grid is never built.
    for span, used in [*parts, (slice(-1, None), design.variables.names_in(design.matrix.offsets))]:
        varied = [*chosen, *(v for v in used if v not in chosen)]
        grid = pd.MultiIndex.from_product([values[v] for v in varied], names=varied)
        fixed = {v: values[v][0] for v in design.predictors if v not in varied}
        frame = grid.to_frame(index=False).join(pd.DataFrame(fixed, index=range(len(grid))))
        rows = design.all_columns(with_missing(frame, []))[0]
        x[:, span] = rows.reshape(len(cells), -1, x.shape[1])[..., span].mean(axis=1)
    return x, cells.get_level_values(0) if len(chosen) == 1 else cells


def marginal_means(
    estimates: Estimates,
    term: str | Sequence[Hashable],
    at: Mapping[str, Any],
    alpha: float,
    adjusted: bool,
) -> pd.DataFrame:
    """`mean`, `se`, `lower` and `upper` by level."""
    rows, levels = reference_rows(estimates.design, term, at)
    table = estimate_table(
        estimates, estimates.design.linear(rows), levels, alpha, method_of(adjusted)
    )
    table = table.drop(columns=["p", "df"]).rename(columns={"estimate": "mean"})
    table.attrs = {"response": estimates.design.response, "alpha": alpha}
    return table


def contrasts(
    estimates: Estimates,
    term: str | Sequence[Hashable],
    weights: Weights | None,
    control: Any,
    adjust: str | None,
    at: Mapping[str, Any],
    alpha: float,
    adjusted: bool,
) -> pd.DataFrame:
    """Contrasts of the means, corrected for their number."""
    check_share("alpha", alpha)
    x, levels = reference_rows(estimates.design, term, at)
    pairwise = weights is None and control is None
    methods = ("auto", "tukey", "holm", "bonferroni", "sidak", "none")
    adjust = check_choice("adjust", adjust, methods)
    if adjust == "auto":
        adjust = "tukey" if pairwise else "holm"
    if adjust == "tukey" and not pairwise:
        raise SpatialResError("Tukey's correction is for all pairs. Use adjust='holm'.")
    if weights is not None and control is not None:
        raise SpatialResError("Give weights or a control, not both.")
    if weights is not None:
        names, rows = list(weights), _weight_matrix(weights, levels) @ x
    else:
        check_memory(4.0 * len(x) ** 2 * (x.shape[1] + 1000), "This many pairs", "Give a control.")
        pairs = list(combinations(range(len(x)), 2))
        if control is not None:
            base = _position(levels, control)
            pairs = [(k, base) for k in range(len(x)) if k != base]
        shown = [" ".join(map(str, v)) if isinstance(v, tuple) else str(v) for v in levels]
        names = [f"{shown[a]} - {shown[b]}" for a, b in pairs]
        rows = np.array([x[a] - x[b] for a, b in pairs])
    if not len(rows) or not np.abs(rows[:, :-1]).max(axis=1).all():
        raise SpatialResError("A contrast is empty: it needs two different means, or a weight.")

    linear = estimates.design.linear(rows)
    estimable = ~np.isnan(linear.offset)
    count = max(int(estimable.sum()), 1)
    means = int(np.ceil((1 + np.sqrt(1 + 8 * count)) / 2))  # That have so many pairs.
    labels, method = pd.Index(names, name="contrast"), method_of(adjusted)
    # Holm's steps have no intervals of their own, so Bonferroni's serve.
    table = estimate_table(estimates, linear, labels, level_of_each(adjust, alpha, count), method)
    p, df = table["p"].to_numpy()[estimable], table["df"].to_numpy()[estimable]
    if adjust == "tukey":
        from scipy.stats import studentized_range

        rounded, limits = (
            np.exp(np.round(np.log(np.minimum(df, 1e5)), 2 if len(df) < 60 else 1)),
            p.copy(),
        )
        for each in np.unique(rounded):
            own = rounded == each
            p[own] = _tukey(p[own], means, df[own].mean())
            limits[own] = studentized_range.isf(alpha, means, df[own].mean()) / np.sqrt(2)
        estimate, margin = table["estimate"][estimable], limits * table["se"][estimable]
        table.loc[estimable, "lower"], table.loc[estimable, "upper"] = (
            estimate - margin,
            estimate + margin,
        )
    elif adjust == "sidak":
        p = -np.expm1(count * np.log1p(-np.minimum(p, 1 - 1e-16)))
    elif adjust != "none":
        p = holm(p) if adjust == "holm" else np.minimum(p * count, 1.0)
    table.loc[estimable, "p"] = p
    table.attrs = {"response": estimates.design.response, "alpha": alpha}
    return table


def _position(levels: pd.Index, level: Any) -> int:
    for position, known in enumerate(levels):
        if known == level or str(known) == str(level):
            return position
    raise SpatialResError(f"{level!r} is not one of the levels: {listed(levels, 12)}.")


def _weight_matrix(weights: Weights, levels: pd.Index) -> Floats:
    matrix = np.zeros((len(weights), len(levels)))
    for row, (name, given) in zip(matrix, weights.items(), strict=True):
        if isinstance(given, Mapping | pd.Series):
            for level, weight in given.items():
                row[_position(levels, level)] = weight
        elif np.shape(given) == row.shape:
            row[:] = given
        else:
            raise SpatialResError(f"{name!r} needs a weight for each of {len(levels)} levels.")
    return matrix


def _tukey(p: Floats, means: int, df: int) -> Floats:
    """Tukey's p-values for the t statistics that have these plain ones."""
    from scipy.interpolate import CubicSpline
    from scipy.special import stdtrit
    from scipy.stats import studentized_range

    floor, pairs = 1e-9, means * (means - 1) / 2
    spread = -np.sqrt(2) * stdtrit(df, np.maximum(p, floor) / 2)
    # Each value is a double integral, so many are interpolated from a few.
    knots = spread if len(p) <= 60 else np.sinh(np.linspace(0, np.arcsinh(spread.max()), 60))
    tails = np.maximum(studentized_range.sf(knots, means, df), 1e-300)
    if knots is not spread:
        tails = np.exp(CubicSpline(knots, np.log(tails))(spread))
    return np.clip(tails, p, np.minimum(p * pairs, 1.0))
