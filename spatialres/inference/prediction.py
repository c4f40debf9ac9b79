"""The mean at new rows, with or without random effects, and what kriging is made of."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from spatialres.arrays import Floats, Mask
from spatialres.data.formula.design import Linear
from spatialres.data.formula.variance import FITTED
from spatialres.data.sites.sites import Where
from spatialres.data.sites.targets import NewRows
from spatialres.errors import SpatialResError
from spatialres.estimation.estimates import Estimates
from spatialres.estimation.new_terms import NewTerms
from spatialres.estimation.rows import ModelRows, RandomRows
from spatialres.inference.tables import critical
from spatialres.inference.uncertainty import Uncertainty


def band(mean: Floats, se: Floats, margin: Any, labels: pd.Index, complete: Mask) -> pd.DataFrame:
    """`mean`, `se`, `lower` and `upper`, with NaN in the incomplete rows."""
    se, table = np.where(np.isnan(mean), np.nan, se), np.full((len(labels), 4), np.nan)
    table[complete] = np.column_stack([mean, se, mean - margin * se, mean + margin * se])
    return pd.DataFrame(table, index=labels, columns=["mean", "se", "lower", "upper"])


def read_new(estimates: Estimates, data: Any, where: Where) -> NewRows:
    observations = estimates.study.observations
    return NewRows.read(data, observations.sites, observations.where, where)


def predict(estimates: Estimates, data: Any, alpha: float, random: bool) -> pd.DataFrame:
    """The mean and its confidence band."""
    design, solution = estimates.design, estimates.solution
    if not isinstance(random, bool | np.bool_):
        raise SpatialResError(
            f"random is True or False, not {random!r}. To leave one grouping's effects out, "
            "empty its column in the new rows."
        )
    random = random and bool(design.random)
    if data is None:
        linear, labels = Linear(design.x, design.offset), estimates.sites.labels
        rows, complete = estimates.likelihood.rows, np.ones(len(labels), dtype=bool)
    else:
        new = read_new(estimates, data, {})
        labels, (linear, complete) = new.frame.index, design.rows_for(new.frame)
        if random:
            rows, linear, complete = _complete(_random_rows(estimates, new), linear, complete)
    if random and len(rows):
        mean, se = kriged(estimates, rows, linear, correlated=False)
    else:
        mean, se = linear.x @ solution.beta + linear.offset, solution.errors(linear.x)
    df = Uncertainty.of(estimates).of_each(linear.x)[0]
    return band(mean, se, critical(alpha, df), labels, complete)


def locate(estimates: Estimates, new: NewRows) -> tuple[ModelRows, Linear, Mask]:
    """The new rows that have all that every term needs, their mean, and which they are."""
    study, correlation = estimates.study, estimates.model.correlation
    linear, complete = study.design.rows_for(new.frame)
    leaves = correlation.leaves if correlation else ()
    supports = tuple(leaf.new_support(study.observations, new) for leaf in leaves)
    rows = replace(_random_rows(estimates, new), supports=supports)
    if study.variance is not None:
        frame = new.frame
        if study.variance.iterated:
            frame = frame.assign(
                **{FITTED: predict(estimates, frame, 0.05, True)["mean"].to_numpy()}
            )
        rows = replace(rows, variance=study.variance.new_rows(frame))
    return _complete(rows, linear, complete)


def _random_rows(estimates: Estimates, new: NewRows) -> ModelRows:
    """A row without a level is taken to have a new one."""
    fitted, design, count = estimates.likelihood.rows, estimates.design, len(new.frame)
    random = []
    for term in design.random:
        levels, z = term.new_rows(design.variables, new.frame)
        fresh = max(levels.max() + 1, len(term.level_names)) + np.arange(count)
        random.append(RandomRows(np.where(levels < 0, fresh, levels), z))
    columns = np.zeros((count, fitted.columns.shape[1]))
    return replace(fitted, columns=columns, supports=(), variance=None, random=tuple(random))


def _complete(rows: ModelRows, linear: Linear, has_mean: Mask) -> tuple[ModelRows, Linear, Mask]:
    complete = has_mean.copy()
    for support in rows.supports:
        complete &= support.groups >= 0
    for values in [*(s.places for s in rows.supports), *(z for _, z in rows.random), rows.variance]:
        complete &= values is None or ~np.isnan(values).any(axis=1)
    kept = complete[has_mean]
    return (
        rows.take(np.flatnonzero(complete)),
        Linear(linear.x[kept], linear.offset[kept]),
        complete,
    )


def kriged(
    estimates: Estimates, rows: ModelRows, linear: Linear, correlated: bool
) -> tuple[Floats, Floats]:
    """The mean and standard error of each row."""
    return universal(estimates, linear, *estimates.errors.predict(rows, correlated))


def drawn_errors(
    estimates: Estimates, terms: NewTerms, linear: Linear, random: np.random.Generator, size: int
) -> tuple[Floats, Floats]:
    """The kriged mean of each row, and joint draws of its error, β's included."""
    solution, (means, errors) = estimates.solution, estimates.errors.draw(terms, random, size)
    errors *= np.sqrt(solution.variance)
    moves = solution.root @ random.standard_normal((len(solution.beta), size))
    errors += (linear.x - means[:, :-1]) @ moves
    return universal(estimates, linear, means, np.zeros(len(means)))[0], errors


def universal(
    estimates: Estimates, linear: Linear, means: Floats, left: Floats
) -> tuple[Floats, Floats]:
    """The residuals and the columns of X are kriged alike; what X leaves is β's uncertainty."""
    solution = estimates.solution
    if left.min() < -1e-6:
        raise SpatialResError(
            "The correlation is so negative that a group cannot have one more row, so none can be "
            "kriged. Use predict for the mean."
        )
    x = linear.x - means[:, :-1]
    variance = np.maximum(left, 0) * solution.variance + solution.errors(x) ** 2
    return x @ solution.beta + linear.offset + means[:, -1], np.sqrt(variance)


def random_effects(estimates: Estimates) -> pd.DataFrame:
    """Each level's predicted effects."""
    fitted, solution, tables = estimates.likelihood.rows, estimates.solution, []
    if not fitted.random:
        raise SpatialResError("This fit has no random effects. Write them as in 'y ~ x + (1 | g)'.")
    for k, term in enumerate(estimates.design.random):
        count, size = len(term.level_names), term.z.shape[1]
        # Each effect is a row that has that effect and nothing else.
        rows = fitted.take(np.unique(term.levels, return_index=True)[1].repeat(size))
        random = [RandomRows(levels, 0 * z) for levels, z in rows.random]
        random[k] = RandomRows(random[k].levels, np.tile(np.eye(size), (count, 1)))
        means, left = estimates.errors.predict(replace(rows, random=tuple(random)), False)
        conditional = np.sqrt(np.maximum(left, 0) * solution.variance)
        names = [":".join(map(str, v)) if isinstance(v, tuple) else v for v in term.level_names]
        index = pd.MultiIndex.from_product(
            [[term.group], names, term.matrix.names], names=["group", "level", "term"]
        )
        columns = {
            "effect": means[:, -1] - means[:, :-1] @ solution.beta,
            "se": np.hypot(conditional, solution.errors(means[:, :-1])),
            "se_conditional": conditional,
        }
        tables.append(pd.DataFrame(columns, index))
    return pd.concat(tables)
