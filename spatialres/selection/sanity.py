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

from spatialres.arrays import Floats, Mask
from spatialres.display import number
from spatialres.fit import Fit
from spatialres.qr import r_factor

_UNDOUBTED = 0.001  # The p-value of an effect or a difference beyond doubt, over all effects.
_KEPT = 0.01  # The p-value that an undoubted effect must still reach.
_BEYOND = 0.05  # As a share of the response's range. A line may overshoot a little by chance.


def outside_the_response(fit: Fit) -> Mask:
    """The rows whose fitted mean lies clearly beyond all that was observed, or across 0 from it."""
    observed, mean = fit.estimates.design.observed, fit.estimates.fitted
    if fit.family != "gaussian":  # The link keeps the mean within its domain.
        return np.zeros(len(mean), dtype=bool)
    low, high, margin = observed.min(), observed.max(), _BEYOND * np.ptp(observed)
    return (mean < (max(low - margin, 0) if low >= 0 else low - margin)) | (mean > high + margin)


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
    apart = effects & (np.abs(own - plain) > z * errors)
    # A few huge values make robust errors huge too, so the response's ranks may also testify.
    scores = special.ndtri(pd.Series(design.y).rank().to_numpy() / (len(design.y) + 1))
    by_ranks = np.divide(*robust_estimates(plainer, scores)) * np.sign(plain)
    undoubted = (
        effects
        & (np.abs(plain) > z * plainer.bse)
        & ((np.abs(plain) > z * errors) | (by_ranks > z))
    )
    lost = undoubted & (own * plain < plain**2 / 2)  # Reversed, or less than half as large.
    if undoubted.any() and not (lost | apart).any():
        lost = undoubted & (uneven.adjusted()["p"] > np.maximum(_KEPT, plainer.adjusted()["p"]))
    if not (bent := lost | apart).any():
        return None
    name = bent.idxmax()
    return (
        f"Its variance takes over the effect of {name}, which it puts at {number(own[name], 3)} "
        f"where the model with even variance has {number(plain[name], 3)}."
    )


def robust_estimates(fit: Fit, response: Floats) -> tuple[Floats, Floats]:
    """A response's coefficients under the fit's covariance, and errors that hold under uneven
    variance: MacKinnon and White's HC3 of the whitened regression."""
    errors = fit.estimates.errors
    rows = errors.likelihood.rows
    rows = replace(rows, columns=np.column_stack([rows.columns[:, :-1], response]))
    whitened = replace(errors, likelihood=replace(errors.likelihood, rows=rows)).whitened
    x, y = whitened[:, :-1] @ errors.likelihood.back[:-1, :-1], whitened[:, -1]
    inverse = np.linalg.inv(r_factor(x))
    basis = x @ inverse
    left = (y - basis @ (basis.T @ y)) / np.maximum(1 - np.sum(basis**2, axis=1), 1e-6)
    return inverse @ (basis.T @ y), np.linalg.norm((basis * left[:, None]) @ inverse.T, axis=0)
