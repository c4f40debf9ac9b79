"""Which rows are paired, and whether their lags are in space or in time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from spatialres.data.sites.occasions import shared_time, split_by, within_times
from spatialres.data.sites.sites import Sites, Where
from spatialres.data.sites.sources import Model, Sample, read_sample
from spatialres.data.sites.space import Unit
from spatialres.errors import SpatialResError


@dataclass(frozen=True, eq=False)
class Pairing:
    """A sample, and its `sites` as they are paired: within their groups, by their coordinates."""

    sample: Sample
    sites: Sites
    rows: str  # A line for summaries.
    in_time: bool = False

    @property
    def unit(self) -> Unit:
        return self.sites.located()[0].unit


def default_residuals(source: Any, residuals: str | None) -> str | None:
    """An independent fit gives response residuals, so that the sill has the response's units."""
    if isinstance(source, Model) and getattr(source, "correlation", ...) is None:
        return residuals or "response"
    return residuals


def in_space(source: Any, sample: Sample, where: Where) -> Pairing:
    """Pairs in space, which lie within one time where rows share their times."""
    own = sample.sites
    # A bare sample is already grouped as its maker wants.
    sites = own if sample is source else within_times(own, where.get("time") is not None)
    if sites is own:
        return Pairing(sample, own, own.describe())
    return Pairing(sample, sites, f"{own.describe()}; pairs within one {own.clock.name}")


def read_pairing(source: Any, values: Any, residuals: str | None, where: Where) -> Pairing:
    """Pairs in space; or in time, if that is all there is, or is asked for and parts the sites."""
    sample = read_sample(source, values, residuals, where).varying()
    sites = sample.sites
    if sites.space is None:
        in_time = sites.clock.origin != "position"
    else:
        asked = where.get("time") is not None and where.get("coords") is None
        in_time = asked and (sample is source or shared_time(sites) <= 0.5)
    if in_time:
        return Pairing(sample, sites.along_time(), sites.describe(), in_time=True)
    return in_space(source, sample, where)


def read_space_time(source: Any, values: Any, residuals: str | None, where: Where) -> Pairing:
    """Pairs in space, with a group for each step of time."""
    sample = read_sample(source, values, residuals, where).varying()
    sites = sample.sites
    if sites.space is None or sites.clock.origin == "position":
        raise SpatialResError(
            "time_lags needs both coordinates and times. Name them with coords= and time=."
        )
    rows = f"{sites.describe()}; time lags in steps of {sites.clock.step}"
    return Pairing(sample, split_by(sites, sites.clock.ticks), rows)
