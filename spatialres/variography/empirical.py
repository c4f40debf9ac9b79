"""The empirical semivariogram."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from spatialres.arrays import Floats
from spatialres.data.sites.sites import Sites, Where
from spatialres.data.sites.sources import Model, Sample, read_sample
from spatialres.data.sites.space import Unit
from spatialres.display import Displayed, with_unit
from spatialres.errors import check_choice, check_count
from spatialres.variography.bins import Bins, no_pairs
from spatialres.variography.pairs import pair_sums

if TYPE_CHECKING:
    from spatialres.variography.model import VariogramModel

ESTIMATORS = ("matheron", "cressie", "dowd", "genton", "genton_signed")
_GENTON = (
    "scikit-gstat's Genton estimator takes absolute differences, which makes γ about 0.3 of its "
    "true size. Use estimator='genton_signed' for the right sill."
)


@dataclass(frozen=True, eq=False, repr=False)
class Variogram(Displayed):
    """An empirical semivariogram.

    `table` has a row for each bin that holds pairs, by direction and then lag: `lag` (the pairs'
    mean distance), `gamma`, `pairs`, the edges `lower` and `upper`, and `direction` (NaN for all).
    """

    table: pd.DataFrame
    label: str
    unit: Unit
    cutoff: float
    estimator: str
    directions: tuple[float, ...]
    tolerance: float | None
    dimensions: int
    in_time: bool
    rows: str
    notes: tuple[str, ...] = ()

    def fit(
        self,
        model: str | None = None,
        *,
        range: float | None = None,
        nugget: float | None = None,
        partial_sill: float | None = None,
        sill: float | None = None,
        smoothness: float | None = None,
        anisotropic: bool = False,
        azimuth: float | None = None,
        axis_ratio: float | None = None,
        weights: str | Sequence[float] = "pairs/lag2",
    ) -> VariogramModel:
        """Fit a model by weighted least squares, at the global optimum.

        `model` is "exponential", "gaussian", "spherical", "linear", "ratio" or "matern". Without
        it, the best of the first five that are valid for the sites is taken. A parameter that is
        given is held. `weights` is "pairs/lag2", "pairs", "equal", "cressie" (pairs over the
        model's γ²) or one number for each row of the table. One model serves all directions;
        `anisotropic=True` lets its range vary with them.
        """
        from spatialres.variography.curve_fit import Held, fit_model

        held = Held(range, nugget, partial_sill, sill, smoothness, azimuth, axis_ratio)
        return fit_model(self, model, held, anisotropic, weights)

    def _parts(self) -> list[str | pd.DataFrame]:
        cutoff = with_unit(self.cutoff, self.unit.name, 4)
        return [
            f"Semivariogram of {self.label}",
            f"{self.rows}; {self.estimator.capitalize()} estimator; cutoff {cutoff}",
            self.table if self.directions else self.table.drop(columns="direction"),
            *(f"Note: {note}" for note in self.notes),
        ]


def variogram(
    source: Any,
    values: Any = None,
    *,
    cutoff: float | None = None,
    bins: int | Sequence[float] | str | tuple[str, int] = 15,
    directions: float | Sequence[float] | None = None,
    tolerance: float | None = None,
    bandwidth: float | None = None,
    estimator: str = "matheron",
    residuals: str | None = None,
    executor: Any = None,
    **where: Unpack[Where],
) -> Variogram:
    """The empirical semivariogram of a fit's residuals, or of `values` at the rows of a frame.

    `bins` is a count or the edges; `cutoff` is by default a third of the bounding box's diagonal.
    `directions` are azimuths in degrees clockwise from north, `tolerance` is the half-angle about
    each, and `bandwidth` the greatest distance from its axis. `estimator` is "matheron" or
    "cressie". With `time=` and no `coords=`, lags are in time. `executor` is a Dask client or a
    `concurrent.futures` executor to run on.

    For up to five million pairs, scikit-gstat adds the estimators "dowd", "genton" and
    "genton_signed", and rules for `bins`: "sturges", "scott", "fd", "sqrt" and "doane"; or
    "uniform", "kmeans", "ward" and "stable_entropy", which take a count as in `("uniform", 10)`.
    """
    sample = variogram_sample(source, values, residuals, where)
    sites = lag_sites(sample.sites, where)
    estimator = check_choice("estimator", estimator, ESTIMATORS)
    edges: Any = bins
    if isinstance(bins, str) or (isinstance(bins, tuple) and bins and isinstance(bins[0], str)):
        from spatialres.variography.skgstat_bridge import edges_by_rule

        rule, count = (edges, 15) if isinstance(edges, str) else edges
        edges, cutoff = edges_by_rule(sites, rule, cutoff, check_count("bins", count)), None
    binning = Bins.of(sites, cutoff, edges, directions, tolerance, bandwidth)
    if estimator not in ("matheron", "cressie"):
        from spatialres.variography.skgstat_bridge import estimate

        sums, gamma = estimate(sites, sample.values, binning, estimator)
        result = tabulate(sample, sites, binning, sums, gamma, estimator)
        return replace(result, notes=(_GENTON,) if estimator == "genton" else ())
    sums = pair_sums(sites, sample.values, binning, estimator == "cressie", executor)
    pairs = np.maximum(sums[..., 0], 1)
    gamma = sums[..., 2] / pairs / 2
    if estimator == "cressie":
        gamma = (2 * gamma) ** 4 / (2 * (0.457 + 0.494 / pairs))
    return tabulate(sample, sites, binning, sums, gamma, estimator)


def variogram_sample(source: Any, values: Any, residuals: str | None, where: Where) -> Sample:
    """An independent fit gives response residuals, so that the sill has the response's units."""
    if isinstance(source, Model) and getattr(source, "correlation", ...) is None:
        residuals = residuals or "response"
    return read_sample(source, values, residuals, where).varying()


def lag_sites(sites: Sites, where: Where) -> Sites:
    """The sites themselves, or their times if those are asked for or are all that there is."""
    asked = where.get("time") is not None and where.get("coords") is None
    if asked or (sites.space is None and sites.clock.origin != "position"):
        return sites.along_time()
    return sites


def tabulate(
    sample: Sample, sites: Sites, bins: Bins, sums: Floats, gamma: Floats, estimator: str
) -> Variogram:
    """The result, from each direction's and bin's pair count, summed distance and γ."""
    unit = sites.located()[0].unit
    direction, lag_bin = np.nonzero(sums[..., 0])
    if not len(lag_bin):
        raise no_pairs(sites, bins)
    pairs, distances = sums[direction, lag_bin, :2].T
    table = pd.DataFrame(
        {
            "lag": np.where(distances > pairs * bins.rounding, distances / pairs, 0.0),
            "gamma": gamma[direction, lag_bin],
            "pairs": pairs.astype(np.int64),
            "lower": bins.edges[lag_bin],
            "upper": bins.edges[lag_bin + 1],
            "direction": bins.azimuths[direction] if len(bins.azimuths) else np.nan,
        }
    )
    return Variogram(
        table=table,
        label=sample.label,
        unit=unit,
        cutoff=float(bins.edges[-1]),
        estimator=estimator,
        directions=tuple(bins.azimuths.tolist()),
        tolerance=float(np.degrees(bins.tolerance)) if len(bins.azimuths) else None,
        dimensions=sites.dimensions,
        in_time=sites is not sample.sites,
        rows=sites.describe(),
    )
