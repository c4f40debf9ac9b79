"""Whether a fit's mean and effects can be true, whatever its likelihood says.

A variance that depends on a predictor scales the correlated errors too. With a long range, their
common level then rises and falls with that predictor, and takes the place of its effect. Such a fit
can have by far the best likelihood, since it alone follows a skewed response.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from spatialres.messages.display import number
from spatialres.numerics.arrays import Floats, Mask
from spatialres.numerics.qr import r_factor
from spatialres.regression.fit import Fit

_UNDOUBTED = 0.001  # The p-value of an effect or a difference beyond doubt, over all effects.
_CLEAR = 0.01  # The p-value of a clear effect.
_WEAKENED = 0.75  # An effect that keeps this share of its t statistic has not been taken over.
_SKEWED = 1.0  # That of a lognormal variable whose log has a standard deviation of 0.3.
_BEYOND = 0.05  # As a share of the response's range. A line may overshoot a little by chance.


def outside_the_response(fit: Fit) -> Mask:
    """The rows whose fitted mean lies clearly beyond all that was observed, or across 0 from it."""
    observed, mean = fit.estimates.design.observed, fit.estimates.fitted
    if fit.estimates.design.family:  # The link keeps the mean within its domain.
        return np.zeros(len(mean), dtype=bool)
    low, high, margin = observed.min(), observed.max(), _BEYOND * np.ptp(observed)
    return (mean < (max(low - margin, 0) if low >= 0 else low - margin)) | (mean > high + margin)


def is_skewed(values: Floats) -> bool:
    """Whether they are amounts with a long upper tail."""
    centred = values - values.mean()
    return bool(values.min() >= 0 and np.mean(centred**3) > _SKEWED * np.mean(centred**2) ** 1.5)


def distortion(uneven: Fit, plainer: Fit) -> str | None:
    """Why a fit with uneven variance is not to be believed, beside one with even variance.

    The plainer estimates are unbiased under either model, and robust errors hold for them. If the
    uneven model is right, its own lie near them and are no less precise (Hausman 1978).
    """
    if outside_the_response(uneven).mean() > outside_the_response(plainer).mean() + 0.25:
        return "Its fitted mean lies outside the range of the response."
    design, own, plain = uneven.estimates.design, uneven.params, plainer.params
    effects = np.ptp(design.x, axis=0) > 0
    if not effects.any():
        return None
    z = -special.ndtri(_UNDOUBTED / 2 / effects.sum())
    errors = np.maximum(robust_estimates(plainer, design.y)[1], plainer.bse.to_numpy())
    bent = effects & (np.abs(own - plain) > z * errors)
    clear = effects & (np.abs(plain) > -special.ndtri(_CLEAR / 2) * plainer.bse)
    if clear.any() and not bent.any():
        halved = own * plain < plain**2 / 2  # Or reversed.
        weakened = np.abs(own / uneven.bse) < _WEAKENED * np.abs(plain / plainer.bse)
        # Uneven variance can fake a clear effect, so doubting one is not enough to bar a fit.
        # A few huge values make robust errors huge too, so the response's ranks may also testify.
        undoubted = (np.abs(plain) > z * errors) | (_by_ranks(plainer) * np.sign(plain) > z)
        confounded = follows_a_number(uneven) & (uneven.bse > 2 * errors)
        protected = undoubted | confounded
        if (clear & (halved | (weakened & protected))).any():  # Adjusted tests are slow.
            p = uneven.adjusted()["p"]
            lost = weakened & (p > np.maximum(_CLEAR, plainer.adjusted()["p"]))
            bent = clear & ((halved & (p < 0.05)) | ((halved | lost) & protected))
    if not bent.any():
        return None
    name = bent.idxmax()
    return (
        f"Its variance takes over the effect of {name}, which it puts at {number(own[name], 3)} "
        f"where the model with even variance has {number(plain[name], 3)}."
    )


def follows_a_number(fit: Fit) -> bool:
    """Whether its variance runs along a predictor, and is not one for each level."""
    variance = fit.estimates.study.variance
    return variance is not None and any(len(np.unique(c)) > 2 for c in variance.columns.T[:-1])


def _by_ranks(fit: Fit) -> Floats:
    """Each coefficient's robust z statistic for the response's normal scores."""
    ranks = pd.Series(fit.estimates.design.y).rank().to_numpy()
    return np.divide(*robust_estimates(fit, special.ndtri(ranks / (len(ranks) + 1))))


def robust_estimates(fit: Fit, response: Floats) -> tuple[Floats, Floats]:
    """A response's coefficients under the fit's covariance, and errors that hold under uneven
    variance: MacKinnon and White's HC3 of the whitened regression."""
    errors = fit.estimates.errors
    rows = errors.likelihood.rows
    rows = replace(rows, columns=np.column_stack([rows.columns[:, :-1], response]))
    whitened = replace(errors, likelihood=replace(errors.likelihood, rows=rows)).whitened
    x, y = whitened[:, :-1] @ errors.likelihood.back[:-1, :-1], whitened[:, -1]
    inverse = np.linalg.inv(r_factor(np.vstack([r_factor(x), np.diag(fit.estimates.penalty)])))
    basis = x @ inverse
    left = (y - basis @ (basis.T @ y)) / np.maximum(1 - np.sum(basis**2, axis=1), 1e-6)
    fixed = inverse[: len(fit.params)]  # Without the penalised coefficients of any smooths.
    return fixed @ (basis.T @ y), np.linalg.norm((basis * left[:, None]) @ fixed.T, axis=0)
