"""Comparing fits by information criteria and likelihood-ratio tests."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from spatialres.arrays import Floats, Ints
from spatialres.correlation.base import Correlation
from spatialres.correlation.spatial import Exponential, Matern, SpatialCorrelation
from spatialres.correlation.temporal import AR1, ARMA
from spatialres.errors import SpatialResError
from spatialres.parallel import serial_blas
from spatialres.regression.fit import Fit


def compare(*fits: Fit) -> pd.DataFrame:
    """A row for each fit: `k` parameters, `llf`, `aic`, `aicc`, `bic`, and `delta` in AICc.

    A fit that is nested with an earlier one is tested `against` the nearest such, with the
    likelihood ratio `lr`, its `df` and `p`. Fits that are not nested get no test.
    """
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise SpatialResError("compare takes one or more fits, as in compare(ols, fit).")
    orders = [_matching_rows(fits[0], fit) for fit in fits]
    if len({fit.method for fit in fits}) > 1:
        raise SpatialResError("REML and ML fits cannot be compared. Use refit(method='ML').")
    bases = [
        fit._setting.regression.columns[rows, :-1] for fit, rows in zip(fits, orders, strict=True)
    ]
    offsets = [fit._design.offset[rows] for fit, rows in zip(fits, orders, strict=True)]
    if fits[0].method == "REML":
        _check_same_predictors(fits, bases, offsets)
    fits = tuple(on_common_plan(fits))
    labels = _labels(fits)
    table = pd.DataFrame(
        [[fit._parameters, fit.llf, fit.aic, fit.aicc, fit.bic] for fit in fits],
        index=pd.Index(labels, name="model"),
        columns=["k", "llf", "aic", "aicc", "bic"],
    )
    table["delta"] = table["aicc"] - table["aicc"].min()
    tests = []
    for later in range(len(fits)):
        test: tuple[str, float, float, float] = ("", np.nan, np.nan, np.nan)
        for earlier in reversed(range(later)):
            small, large = sorted((earlier, later), key=lambda k: fits[k]._parameters)
            df = fits[large]._parameters - fits[small]._parameters
            nested = df > 0 and _errors_nested(
                fits[small], fits[large], orders[small], orders[large]
            )
            shift = offsets[small] - offsets[large]
            if nested and _spans(bases[large], bases[small], shift):
                ratio = max(2 * (fits[large].llf - fits[small].llf), 0.0)
                test = (labels[earlier], ratio, df, special.chdtrc(df, ratio))
                break
        tests.append(test)
    return table.join(pd.DataFrame(tests, table.index, ["against", "lr", "df", "p"]))


def on_common_plan(fits: Sequence[Fit]) -> list[Fit]:
    """The fits with every Vecchia likelihood taken at the widest reach among them.

    A wider reach gives a higher likelihood, which would otherwise decide the ranking.
    """
    reaches = [f._estimate.reach for f in fits if isinstance(f.correlation, SpatialCorrelation)]
    known = [reach for reach in reaches if reach is not None]
    if not known:
        return list(fits)
    widest = max(known, key=lambda reach: reach.near) if len(known) == len(reaches) else None
    common = []
    for fit in fits:
        if fit.correlation is not None and fit._estimate.reach not in (None, widest):
            with serial_blas():
                solution = fit._problem.solve(fit.correlation, fit._setting.layout.blocks(widest))
            fit = replace(fit, _estimate=fit._estimate._replace(solution=solution, reach=widest))
        common.append(fit)
    return common


def _matching_rows(first: Fit, other: Fit) -> Ints:
    """The order of `other`'s rows that matches the first fit's."""
    mine, theirs = first._sites.labels, other._sites.labels
    candidates = [np.arange(len(theirs))] if len(mine) == len(theirs) else []
    if candidates and theirs.is_unique and mine.isin(theirs).all():
        candidates.insert(0, theirs.get_indexer(mine))
    if not candidates:
        raise SpatialResError(
            f"The fits use different rows ({len(mine):,} and {len(theirs):,}). Drop the rows that "
            "lack any variable of either model, and refit both with refit(data=...)."
        )
    scale = np.abs(_response(first)).max()
    for order in candidates:
        if np.allclose(_response(first), _response(other)[order], rtol=1e-12, atol=1e-12 * scale):
            return order
    if first._design.response != other._design.response:
        raise SpatialResError(
            f"The fits have different responses ({first._design.response} and "
            f"{other._design.response}). Refit one with refit(formula=...)."
        )
    raise SpatialResError("The fits use different rows. Refit both to one with refit(data=...).")


def _response(fit: Fit) -> Floats:
    return fit._design.y + fit._design.offset


def _spans(large: Floats, small: Floats, shift: Floats) -> bool:
    """Whether one orthonormal basis, and the shift between two offsets, lie within another."""
    if shift.any():
        small = np.column_stack([small, shift / np.linalg.norm(shift)])
    return bool(np.abs(np.linalg.norm(large.T @ small, axis=0) - 1).max() < 1e-9)


def _check_same_predictors(fits: Sequence[Fit], bases: list[Floats], offsets: list[Floats]) -> None:
    # The restricted likelihood changes even with a predictor's unit, through this volume.
    volumes = [np.log(np.abs(fit._setting.regression.back.diagonal()[:-1])).sum() for fit in fits]
    same = all(
        basis.shape == bases[0].shape and _spans(bases[0], basis, offset - offsets[0])
        for basis, offset in zip(bases, offsets, strict=True)
    )
    if not same or np.ptp(volumes) > 1e-6:
        raise SpatialResError(
            "REML fits with different predictors cannot be compared. Refit each with "
            "refit(method='ML')."
        )


def _labels(fits: Sequence[Fit]) -> list[str]:
    names = [fit.name for fit in fits]
    if len({fit.formula for fit in fits}) > 1:
        names = [f"{fit.formula}, {fit.name}" for fit in fits]
    return [f"{name} ({k})" if names.count(name) > 1 else name for k, name in enumerate(names, 1)]


def _errors_nested(small: Fit, large: Fit, small_rows: Ints, large_rows: Ints) -> bool:
    """Whether the larger fit was free to find the smaller one's correlation."""
    inner, outer = small._template, large._template
    if outer is None:
        return inner is None
    if inner is not None and not _same_sites(small, large, small_rows, large_rows):
        return False
    if set(outer.estimated) - set(inner.estimated if inner == outer and inner else ()):
        return False  # Estimated elsewhere, so not at this likelihood's maximum.
    if inner is None:
        if isinstance(outer, SpatialCorrelation):
            return outer.range is None or outer.nugget is None
        return all(value in (None, 0) for value in outer.parameters.values())
    (kind, given), (outer_kind, allowed) = _general_form(inner), _general_form(outer)
    if kind is not outer_kind:
        return False
    plain: dict[str, float | None] = {"axis_ratio": 1.0}
    for name in given.keys() | allowed.keys():
        held = allowed.get(name, plain.get(name, 0.0))
        free_turn = name == "azimuth" and name not in given
        if held is not None and not free_turn and held != given.get(name, plain.get(name, 0.0)):
            return False
    return True


def _general_form(correlation: Correlation) -> tuple[type, dict[str, float | None]]:
    if isinstance(correlation, Exponential):
        return Matern, correlation.parameters | {"smoothness": 0.5}
    if isinstance(correlation, AR1):
        return ARMA, {"ar1": correlation.phi}
    return type(correlation), correlation.parameters


def _same_sites(one: Fit, other: Fit, one_rows: Ints, other_rows: Ints) -> bool:
    mine, theirs = one._sites, other._sites
    if not np.array_equal(mine.groups[one_rows], theirs.groups[other_rows]):
        return False
    if isinstance(one.correlation, SpatialCorrelation):
        located = theirs.space is not None
        return located and np.array_equal(mine.points[one_rows], theirs.points[other_rows])
    unordered = getattr(one.correlation, "_scale", None) == "none"
    return unordered or np.array_equal(
        mine.clock.elapsed[one_rows], theirs.clock.elapsed[other_rows]
    )
