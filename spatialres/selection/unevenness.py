"""A quick look at a fit's residuals for what their variance may depend on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from spatialres.arrays import Floats, Ints
from spatialres.data.formula.variance import FITTED
from spatialres.data.sites.sites import BY_SITE, BY_TIME
from spatialres.fit import Fit
from spatialres.selection.layout import Layout, quoted

_MOST_LEVELS, _LEAST_ROWS = 40, 4


class Unevenness(NamedTuple):
    variance: str  # The formula that would model it.
    pvalue: float


def screen(fit: Fit, layout: Layout) -> list[Unevenness]:
    """A test for each factor, the groups and the mean; the strongest first.

    It is Levene's on the whitened residuals, which heavy tails do not mislead.
    """
    sizes = np.abs(fit.residuals("standardized").fillna(0.8).to_numpy())
    table = layout.study.design.variables.table
    groupings = {
        quoted(name) if table[name].dtype.kind in "Ob" else f"factor({quoted(name)})": codes
        for name, codes in layout.factors.items()
    }
    if layout.group_columns and not {BY_SITE, BY_TIME} & set(layout.group_columns):
        names = ", ".join(map(quoted, layout.group_columns))
        function = "factor" if len(layout.group_columns) == 1 else "interaction"
        if names not in groupings:
            codes = np.unique(layout.sites.groups, return_inverse=True)[1]
            groupings.setdefault(f"{function}({names})", codes)
    found = [
        Unevenness(f"~ {term}", _between(sizes, codes))
        for term, codes in groupings.items()
        if 0 < codes.max() < _MOST_LEVELS and np.bincount(codes).min() >= _LEAST_ROWS
    ]
    mean, frame = fit.estimates.fitted, layout.study.observations.frame
    if len(np.unique(mean.round(9))) > 2 and FITTED not in frame:
        # A power of the mean, where that is safely above 0.
        power = mean.min() > 0 and fit.predict(random=True)["mean"].min() > 0.02 * mean.mean()
        term, values = (f"log(abs({FITTED}))", np.log(mean)) if power else (FITTED, mean)
        centred = values - values.mean()
        line = centred * (centred @ sizes) / (centred @ centred) + sizes.mean()
        found.append(Unevenness(f"~ {term}", _explained(sizes, line, 1)))
    return sorted(found, key=lambda each: each.pvalue)


def collapsed(fit: Fit) -> bool:
    """Whether some rows are far quieter than all others, though the mean can pass through them."""
    rows = fit.estimates.likelihood.rows
    if (logs := rows.log_deviations(fit.estimates.model)) is None:
        return False
    levels = np.unique(logs)
    quiet = (rows.columns[logs <= top, :-1] for top in levels[:-1][np.diff(levels) > np.log(5)])
    return any(len(x) - np.linalg.matrix_rank(x) < 2 for x in quiet)


def _between(sizes: Floats, codes: Ints) -> float:
    return _explained(sizes, (np.bincount(codes, sizes) / np.bincount(codes))[codes], codes.max())


def _explained(sizes: Floats, fitted: Floats, df: int) -> float:
    rest = len(sizes) - df - 1
    ratio = np.var(fitted) / df / max(np.var(sizes - fitted) / rest, 1e-300)
    return float(special.fdtrc(df, rest, ratio))
