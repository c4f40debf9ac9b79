"""The p-value of a likelihood ratio where the smaller model lies on the larger one's boundary."""

from __future__ import annotations

import numpy as np
from scipy import special

from spatialres.covariance.composite import Sum
from spatialres.covariance.spatial import SpatialCorrelation
from spatialres.covariance.temporal import CAR1
from spatialres.estimation.estimates import Estimates


def ratio_pvalue(ratio: float, df: int, bounded: int) -> float:
    """The tail of a binomial mixture of χ² distributions (Self and Liang 1987).

    Each of the `bounded` parameters is estimated on its bound half of the time, and then costs no
    degree of freedom. For one variance that halves the usual p-value.
    """
    if ratio < 1e-6:
        return 1.0
    on_bound = np.arange(min(bounded, df) + 1)
    chances, left = special.comb(on_bound[-1], on_bound) / 2.0 ** on_bound[-1], df - on_bound
    return float(chances[left > 0] @ special.chdtrc(left[left > 0], ratio))


def bounded_parameters(small: Estimates, large: Estimates) -> int:
    """How many of the larger fit's extra parameters can move only one way from the smaller fit."""
    effects = [sum(len(term.names) for term in each.model.random) for each in (small, large)]
    sizes = [bool(each.model.latent and each.model.latent.size_name) for each in (small, large)]
    return max(effects[1] - effects[0], 0) + (sizes[1] > sizes[0]) + _in_correlation(small, large)


def _in_correlation(small: Estimates, large: Estimates) -> int:
    """The variances that it adds: of a field, of a sum's parts, and a nugget.

    A field that vanishes leaves its range without meaning. That keeps its degree of freedom, which
    in simulations more than pays for the search over it.
    """
    inner, outer = small.template.correlation, large.template.correlation
    if outer is None:
        return 0
    if inner is None and large.template.latent is not None:
        return int(large.template.latent.sigma is None)
    if inner is None:  # An AR1 or a compound symmetry may be negative, so 0 is no bound of theirs.
        return int("nugget" in outer.free or isinstance(outer, SpatialCorrelation | CAR1))
    parts = [len(each.parts) if isinstance(each, Sum) else 1 for each in (inner, outer)]
    without_nugget = "nugget" not in inner.free and not inner.parameters.get("nugget")
    return max(parts[1] - parts[0], 0) + ("nugget" in outer.free and without_nugget)
