"""Reading the rows at which a fit is to predict."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from spatialres.data.sites.place_columns import in_fitted_terms
from spatialres.data.sites.sites import Where
from spatialres.data.sites.targets import NewRows
from spatialres.estimation.estimates import Estimates


def read_new(estimates: Estimates, data: Any, where: Where, *, kriged: bool = True) -> NewRows:
    """Any table, layer or raster as rows whose columns mean what the fitted ones do.

    Unless they are to be `kriged`, their places matter only where a column holds them.
    """
    if isinstance(data, NewRows):
        return data
    observations, correlation = estimates.study.observations, estimates.model.correlation
    new = NewRows.read(data, observations.sites, observations.where, where)
    leaves = correlation.leaves if correlation and kriged else ()
    by_place = any(leaf.domain == "space" for leaf in leaves)
    return in_fitted_terms(new, observations, _used_columns(estimates), by_place=by_place)


def _used_columns(estimates: Estimates) -> list[Hashable]:
    """The columns that the mean, the random terms, the variance and the correlation read."""
    design, study, correlation = estimates.design, estimates.study, estimates.model.correlation
    names = list(design.predictors)
    for term in design.random:
        names += design.variables.names_in(term.matrix.variables)
        names += term.variables.table.columns.tolist()
    if study.variance is not None:
        names += study.variance.variables.table.columns.tolist()
    for leaf in correlation.leaves if correlation else ():
        where = study.observations.keywords(leaf.within, leaf.time_column)
        groups = where.get("groups")
        names += groups if isinstance(groups, list | tuple) else [groups]
        names += [where.get("time")] if leaf.domain == "time" else []
    return [name for name in dict.fromkeys(names) if name is not None]
