"""Inference that holds under every model that the data cannot tell from the best."""

from __future__ import annotations

from collections.abc import Mapping

import pandas as pd

from spatialres.fit import Fit

CLOSE = 4.0  # In AICc.
_MOST_RIVALS = 6


def rivals(best: Fit, fits: Mapping[str, Fit]) -> dict[str, Fit]:
    """The best fit, and those within `CLOSE` of it."""
    close = [fit for fit in fits.values() if fit.converged and fit.aicc < best.aicc + CLOSE]
    close.sort(key=lambda fit: (fit is not best, fit.aicc))
    return {fit.name: fit for fit in close[:_MOST_RIVALS]}


def most_cautious(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """The first table, with the largest p of any, the `model` that gave it, and limits for all."""
    found = next(iter(tables.values())).copy()
    p = pd.DataFrame({name: table["p"] for name, table in tables.items()})
    found["p_best"], found["p"] = found["p"], p.max(axis=1)
    found["model"] = p.fillna(0).idxmax(axis=1)
    if "lower" in found:
        found["lower"] = pd.concat([table["lower"] for table in tables.values()], axis=1).min(
            axis=1
        )
        found["upper"] = pd.concat([table["upper"] for table in tables.values()], axis=1).max(
            axis=1
        )
    return found
