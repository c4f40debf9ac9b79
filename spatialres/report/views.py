"""The ways in which one data set can be correlated, each with the grouping that suits it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spatialres.data.sites.observations import Observations
from spatialres.data.sites.sites import BY_SITE, BY_TIME, Sites
from spatialres.data.sites.sources import Sample
from spatialres.fit import Fit


@dataclass(frozen=True, eq=False)
class View:
    """The same rows, grouped for one kind of structure: "space", "time" or "groups"."""

    kind: str
    sites: Sites
    within: Any = None
    suffix: str = ""  # Tells its models from another view's.

    def sample(self, fit: Fit, residuals: str = "normalized") -> Sample:
        """Any fit's residuals, paired as this view pairs the rows."""
        return replace(fit.sample(residuals, {}), sites=self.sites)


def views_of(observations: Observations) -> list[View]:
    """What the coordinates, times and groups allow."""
    sites = observations.sites
    located, timed = sites.space is not None, sites.clock.origin != "position"
    grouped = sites.group_names is not None

    def view(kind: str, within: Any = None, suffix: str = "") -> View:
        return View(kind, observations.view(within), within, suffix)

    views = []
    if located:
        # Groups that are each one station leave no distances within them.
        views.append(view("space", () if grouped and sites.spacing.extent == 0 else None))
        if timed and views[0].sites.group_names is None and _crowded_times(views[0].sites):
            views.append(view("space", (BY_TIME,), f" within {sites.clock.name}"))
    if timed:
        revisited = located and _crowded_times(sites) and len(sites.spacing.duplicates)
        views.append(view("time", (BY_SITE,) if revisited else None))
    if grouped or (timed and views[-1].within):
        views.append(view("groups", None if grouped else views[-1].within))
    return views


def _crowded_times(sites: Sites) -> bool:
    """Whether most rows share their time with another of their group."""
    order = np.lexsort((sites.clock.elapsed, sites.groups))
    tied = (np.diff(sites.clock.elapsed[order]) == 0) & (np.diff(sites.groups[order]) == 0)
    return bool(tied.mean() > 0.3)
