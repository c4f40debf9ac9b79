"""Moran's I, overall and by distance, with the exact moments of regression residuals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy import special

from spatialres.arrays import Floats
from spatialres.data.sites.sites import Where
from spatialres.data.sites.sources import Sample
from spatialres.diagnostics.autocorrelation import BANDS, ENOUGH_PAIRS
from spatialres.diagnostics.serial_tests import Verdict
from spatialres.diagnostics.weights import read_neighbors
from spatialres.display import Displayed
from spatialres.errors import SpatialResError, check_choice, check_share
from spatialres.multiplicity import level_of_each
from spatialres.variography.bins import Binning, Bins
from spatialres.variography.empirical import bin_table, tabulate
from spatialres.variography.pairing import Pairing, read_pairing
from spatialres.variography.products import neighbor_products
from spatialres.variography.raster_cells import read_grid
from spatialres.variography.rings import ring_products


def _residualized(sample: Sample) -> tuple[Floats, Floats]:
    """The basis of what was fitted, and the values less that, at unit length."""
    basis = sample.basis()
    residual = sample.values - basis @ (basis.T @ sample.values)
    return basis, residual / np.linalg.norm(residual)


def _moments(inner: Floats, pushed: float, squares: float, df: int) -> tuple[float, float]:
    """The mean and variance of eᵀUe / eᵀe, from QᵀUQ, |UQ|² and |U|² for a symmetric U."""
    trace = -np.trace(inner)
    second = 2 * (squares - 2 * pushed + np.sum(inner**2)) + trace**2
    return trace / df, max(second / (df * (df + 2)) - (trace / df) ** 2, 0.0)


def moran(
    source: Any,
    values: Any = None,
    *,
    neighbors: int | None = None,
    distance: float | tuple[float, float] | None = None,
    weights: Any = None,
    residuals: str | None = None,
    **where: Unpack[Where],
) -> Verdict:
    """Moran's I, with `statistic`, `expected`, `variance` and a one-sided `pvalue`.

    Each site's neighbours are its `neighbors` nearest (by default 8), those within `distance` (a
    limit, or a pair of them), or as in `weights`: "queen" or "rook" for polygons, libpysal's or a
    DataFrame, matched by label, or a matrix in the rows' order. Rows of weights are standardised.
    For a fit, the moments are those of regression residuals. Where sites share their times,
    neighbours are those of the same time.
    """
    sample, links, method, _ = read_neighbors(
        source, values, residuals, where, neighbors, distance, weights
    )
    symmetric = (links + links.T) / 2
    basis, residual = _residualized(sample)
    pushed, df = symmetric @ basis, len(residual) - basis.shape[1]
    mean, variance = _moments(basis.T @ pushed, np.sum(pushed**2), np.sum(symmetric.data**2), df)
    if variance < 1e-14 / df:
        raise SpatialResError("Every site neighbours every other, so Moran's I cannot vary.")
    raw, scale = (
        residual @ (symmetric @ residual),
        len(residual) / np.count_nonzero(np.diff(links.indptr)),
    )
    p = float(special.ndtr((mean - raw) / np.sqrt(variance)))
    moments = float(scale * mean), float(scale**2 * variance)
    return Verdict("Moran's I", sample.label, float(scale * raw), p, *moments, method)


@dataclass(frozen=True, eq=False, repr=False)
class Correlogram(Displayed):
    """Moran's I by distance.

    `table` has `lag`, `value`, `pairs`, the bin's edges, the value `expected` of independent
    errors, the half-widths of the corrected `band` and the `pointwise` one about that, and
    whether the bin has enough pairs to be `tested`.
    """

    table: pd.DataFrame
    label: str
    unit: str | None
    alpha: float
    adjust: str

    def _parts(self) -> list[str | pd.DataFrame]:
        band = f"{1 - self.alpha:.0%} {BANDS[self.adjust]} band"
        return [f"Correlogram of {self.label}", band, self.table]


def _columns(pairing: Pairing) -> tuple[Floats, int]:
    """The basis and then the residuals along the last axis, and the number of values."""
    if pairing.grid is None:
        return np.column_stack(_residualized(pairing.sample)), len(pairing.sites)
    residual = pairing.values - np.nanmean(pairing.values)
    count = int(np.count_nonzero(~np.isnan(residual)))
    residual /= np.sqrt(np.nansum(residual**2))
    return np.stack([0 * residual + count**-0.5, residual], axis=-1), count


def _products(pairing: Pairing, columns: Floats, bins: Bins) -> tuple[Floats, Floats]:
    if (grids := pairing.grids(columns, bins.limits[-1])) is None:
        return neighbor_products(pairing.sites, columns, bins)
    sums, inner = zip(*(ring_products(grid, bins) for grid in grids), strict=True)
    return np.sum(sums, axis=0), np.sum(inner, axis=0)


def correlogram(
    source: Any,
    values: Any = None,
    *,
    cutoff: float | None = None,
    bins: Binning = 15,
    alpha: float = 0.05,
    adjust: str | None = "bonferroni",
    residuals: str | None = None,
    **where: Unpack[Where],
) -> Correlogram:
    """Moran's I among the pairs in each bin of distance, with a band corrected for the bins."""
    check_share("alpha", alpha)
    adjust = check_choice("adjust", adjust, BANDS)
    arguments = source, values, residuals, where
    pairing = read_grid(*arguments) or read_pairing(*arguments)
    binning = pairing.bins(cutoff, bins)
    columns, count = _columns(pairing)
    sums, inner = _products(pairing, columns, binning)
    binned = tabulate(
        pairing, binning, [bin_table(binning, sums[None], inner[None, :, -1, -1])], ""
    )
    table, df = binned.table.drop(columns="direction"), count - (columns.shape[-1] - 1)
    held = np.flatnonzero(sums[:, 0])
    moments = [_moments(inner[k, :-1, :-1], sums[k, 2], 2 * sums[k, 0], df) for k in held]
    mean, variance = np.transpose(moments)
    scale, tested = count / (2 * table["pairs"]), table["pairs"] >= ENOUGH_PAIRS
    each = level_of_each(adjust, alpha, int(tested.sum()))
    table = table.rename(columns={"gamma": "value"}).assign(
        value=scale * table["gamma"],
        expected=scale * mean,
        band=-special.ndtri(each / 2) * scale * np.sqrt(variance),
        pointwise=-special.ndtri(alpha / 2) * scale * np.sqrt(variance),
        tested=tested,
    )
    return Correlogram(table, binned.label, binned.unit.name, alpha, adjust)
