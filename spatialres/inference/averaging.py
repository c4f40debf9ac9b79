"""The response's mean over the latent terms, which a link or a log sets apart from that at 0."""

from __future__ import annotations

import numpy as np

from spatialres.arrays import Floats
from spatialres.covariance.model import CovarianceModel
from spatialres.estimation.estimates import Estimates
from spatialres.estimation.rows import ModelRows
from spatialres.inference.predictor import Predict, Predictor, nearby_predictors
from spatialres.inference.scales import Scale


def spread_and_error(
    estimates: Estimates,
    rows: ModelRows,
    scale: Scale,
    mean: Floats,
    predict: Predict,
    *,
    random: bool,
) -> tuple[Floats, Floats]:
    """Each row's standard deviation around its linear `mean`, and the error of its average.

    That error is on the linear scale, by the delta method: a change in the latent variance counts
    as the change in η that would move the average alike. With `random`, the effects of fitted
    levels are part of the mean.
    """
    solution, everything = estimates.solution, np.arange(len(rows))
    variance = _latent_variances(estimates.model, rows, random=random) * solution.variance
    spread = np.sqrt(np.maximum(variance, 1e-8))
    _, by_eta, by_variance = scale.hermite(np.nan_to_num(mean), spread, 2).T
    rate = np.divide(by_variance, by_eta * spread, np.zeros(len(rows)), where=by_eta != 0)

    def equivalent(predictor: Predictor) -> tuple[Floats, Floats]:
        eta, se = predict(predictor, everything)
        own = _latent_variances(predictor.errors.model, rows, random=random)
        return eta + rate * own * predictor.solution.variance, se

    centre, *others = nearby_predictors(estimates)
    middle, se = equivalent(centre)
    squares = se**2 + sum((equivalent(other)[0] - middle) ** 2 / 2 for other in others)
    if solution.held_sigma is None:
        squares += 2 * (rate * variance) ** 2 / solution.df
    return np.sqrt(variance), np.sqrt(squares)


def _latent_variances(model: CovarianceModel, rows: ModelRows, *, random: bool) -> Floats:
    """Over σ²."""
    logs = rows.log_deviations(model)
    total = model.own_variance * np.exp(2 * (np.zeros(len(rows)) if logs is None else logs))
    for k, term in enumerate(model.random):
        unseen = (rows.random[k].levels >= term.levels) | (not random)
        total += unseen * np.sum(rows.loadings(model, k, None) ** 2, axis=1)
    return total
