"""The ways in which one data set can be correlated, each with the grouping that suits it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from spatialres.data.sites.sites import BY_SITE, BY_TIME, Sites, Where, read_sites
from spatialres.data.sites.sources import Sample
from spatialres.errors import SpatialResError
from spatialres.regression.fit import Fit, Setting
from spatialres.whitening.layout import Layout


@dataclass(frozen=True, eq=False)
class View:
    """The same rows, grouped for one kind of structure: "space", "time" or "groups"."""

    kind: str
    setting: Setting
    suffix: str = ""  # Tells its models from another view's.

    @property
    def sites(self) -> Sites:
        return self.setting.layout.sites

    def sample(self, fit: Fit, residuals: str = "normalized") -> Sample:
        """Any fit's residuals, paired as this view pairs the rows."""
        return replace(fit._sample(residuals, {}), sites=self.sites)


def views_of(setting: Setting) -> list[View]:
    """What the coordinates, times and groups allow."""
    sites = setting.layout.sites
    located, timed = sites.space is not None, sites.clock.origin != "position"
    grouped = sites.group_names is not None
    if not (located or timed or grouped):
        raise SpatialResError(
            "Nothing says where or when the rows were observed. Give coords, time or groups "
            "(--coords, --time or --groups)."
        )
    views = []
    if located:
        # Groups that are each one station leave no distances within them.
        spatial = _regrouped(setting, None) if grouped and setting.layout.extent == 0 else setting
        views.append(View("space", spatial))
        if timed and spatial.layout.sites.group_names is None and _crowded_times(spatial):
            views.append(View("space", _regrouped(setting, BY_TIME), f" within {sites.clock.name}"))
    if timed:
        temporal = setting
        if located and _crowded_times(setting) and len(setting.layout.duplicates):
            temporal = _regrouped(setting, BY_SITE)
        views.append(View("time", temporal))
    if grouped or (timed and views[-1].setting is not setting):
        views.append(View("groups", setting if grouped else views[-1].setting))
    return views


def _crowded_times(setting: Setting) -> bool:
    """Whether most rows share their time with another of their group."""
    sites = setting.layout.sites
    order = np.lexsort((sites.clock.elapsed, sites.groups))
    tied = (np.diff(sites.clock.elapsed[order]) == 0) & (np.diff(sites.groups[order]) == 0)
    return bool(tied.mean() > 0.3)


def _regrouped(setting: Setting, groups: str | None) -> Setting:
    before = setting.layout.sites
    where: Where = setting.where | {"groups": groups}
    left_out = np.ones(len(setting.data), dtype=bool)
    left_out[before.rows] = False
    sites = replace(read_sites(setting.data, where, {"": left_out}), missing=before.missing)
    return setting._replace(where=where, layout=Layout(sites, setting.design.columns))
