"""Inference from a weighted mixture of t distributions, one for each plausible correlation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from spatialres.arrays import Floats, Mask
from spatialres.data.formula.design import Linear
from spatialres.regression.inference import critical
from spatialres.regression.likelihood import Solution


@dataclass(frozen=True, eq=False)
class Mixture:
    """The GLS solutions at several correlations, around the `fitted` one."""

    fitted: Solution
    nodes: tuple[Solution, ...]
    weights: Floats

    @classmethod
    def of(cls, solution: Solution) -> Mixture:
        """The classical case, in which the correlation is known."""
        return cls(solution, (solution,), np.ones(1))

    def p_values(self, t: Floats) -> Floats:
        """Two-sided p-values for columns of t statistics, one row for each node."""
        df = self.fitted.df
        below, above = self.weights @ special.stdtr(df, -t), self.weights @ special.stdtr(df, t)
        return np.minimum(2 * np.minimum(below, above), 1.0)

    def table(self, linear: Linear, labels: pd.Index, alpha: float) -> pd.DataFrame:
        """`estimate`, `se`, `lower`, `upper` and `p` for each quantity."""
        contrasts, offset = linear.x, np.nan_to_num(linear.offset)
        estimate = contrasts @ self.fitted.beta + offset
        centres = np.array([contrasts @ node.beta + offset for node in self.nodes])
        scales = np.array([node.errors(contrasts) for node in self.nodes])
        columns = {
            "estimate": estimate,
            "se": np.sqrt(self.weights @ (scales**2 + (centres - estimate) ** 2)),
            "lower": self._lower_limit(centres, scales, alpha),
            "upper": -self._lower_limit(-centres, scales, alpha),
            "p": self.p_values(centres / scales),
        }
        table = pd.DataFrame(columns, index=labels)
        if (lost := self.unidentified(contrasts)).any():
            some = Linear(contrasts[lost], offset[lost])
            table[lost] = Mixture.of(self.fitted).table(some, labels[lost], alpha)
        table[np.isnan(linear.offset)] = np.nan
        return table

    def unidentified(self, contrasts: Floats) -> Mask:
        """Which contrasts have a classical error far above what the nodes allow.

        That is the intercept when no sill is in view. The nodes end at the extent of the data,
        and must not lend it a precision that the data do not.
        """
        variances = np.array([node.errors(contrasts) ** 2 for node in self.nodes])
        return self.fitted.errors(contrasts) ** 2 > 9 * (self.weights @ variances)

    def _lower_limit(self, centres: Floats, scales: Floats, alpha: float) -> Floats:
        """The alpha/2 quantile, which lies among the nodes' own, by false position."""
        df = self.fitted.df
        limits = centres - critical(alpha, df) * scales
        low, high = limits.min(axis=0), limits.max(axis=0)
        if len(self.nodes) == 1:
            return low

        def excess(value: Floats) -> Floats:
            tail = self.weights @ special.stdtr(df, (value - centres) / scales)
            return special.ndtri(np.clip(tail, 1e-300, 1 - 1e-16)) - special.ndtri(alpha / 2)

        below, above = excess(low), excess(high)
        for _ in range(60):
            share = -below / np.maximum(above - below, 1e-300)
            middle = low + np.clip(share, 0, 1) * (high - low)
            miss = excess(middle)
            if np.abs(miss).max() < 1e-9:
                break
            # Shrinking the end that stays keeps false position from creeping.
            short = miss < 0
            kept = 1 - miss / np.where(short, np.minimum(below, -1e-300), np.maximum(above, 1e-300))
            kept = np.where(kept > 0, kept, 0.5)
            low, below = np.where(short, middle, low), np.where(short, miss, below * kept)
            high, above = np.where(short, high, middle), np.where(short, above * kept, miss)
        return middle
