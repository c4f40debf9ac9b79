"""Fitting every structure that the data allow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

from spatialres.covariance.spatial import BY_FAMILY, SpatialCorrelation, anisotropy_obstacle
from spatialres.covariance.temporal import CAR1, CompoundSymmetry
from spatialres.diagnostics.orders import fit_orders, overfit_table, structure
from spatialres.diagnostics.signature import signature
from spatialres.errors import SpatialResError
from spatialres.estimation.estimates import Estimates
from spatialres.estimation.study import Study
from spatialres.fit import Fit, Request
from spatialres.inference.ranking import rankable
from spatialres.parallel import map_tiles, share
from spatialres.report.views import View
from spatialres.solvers.block_solver import EXACT_ROWS
from spatialres.solvers.plan import NEIGHBORHOODS

_TOO_FEW = "There are too few rows to rank a model with this many parameters by AICc."


@dataclass
class Candidates:
    """Each structure's fit, or the reason why it has none, by name."""

    independent: Fit
    views: list[View]
    solver: str
    executor: Any
    fits: dict[str, Fit | str] = field(default_factory=dict)
    view_of: dict[str, View] = field(default_factory=dict)
    overfit: Any = None

    def fit_all(self) -> None:
        self.fits["independent"] = self.independent
        # Sent to a cluster once, however many rounds of fits follow.
        self._study = share(self.independent.estimates.study, self.executor)
        for view in self.views:
            if view.kind == "space":
                self._fit_families(view)
            elif view.kind == "time":
                self._fit_processes(view)
            else:
                self._add(view, [CompoundSymmetry()])
        self._try_anisotropy()
        self._settle_contenders()

    def ranked(self, kind: str | None = None) -> list[tuple[str, Fit]]:
        """The fits by AICc; of one kind of view, if that is given."""
        fits = [(name, fit) for name, fit in self.fits.items() if isinstance(fit, Fit)]
        if kind is not None:
            fits = [
                (n, fit) for n, fit in fits if n in self.view_of and self.view_of[n].kind == kind
            ]
        return sorted(fits, key=lambda named: named[1].aicc)

    def _add(self, view: View, structures: Sequence[Any], settled: bool = False) -> list[Fit | str]:
        # Large data are first fitted at the least reach, and only the contenders at more.
        rough = not settled and self.solver != "exact" and view.sites.group_sizes.max() > EXACT_ROWS
        spatial = view.kind == "space"
        request = self.independent.request._replace(
            solver=self.solver if spatial else "auto",
            neighbors=NEIGHBORHOODS[0] if rough and spatial else None,
        )
        tasks = [request._replace(correlation=replace(s, within=view.within)) for s in structures]
        if self.executor is None:  # One at a time, since each fit fills the cores by itself.
            results = [_attempt(self._study, task) for task in tasks]
        else:
            results = list(
                map_tiles(_attempt, self._study, tasks, executor=self.executor, label="Fitting")
            )
        study = self.independent.estimates.study
        found: list[Fit | str] = [
            result if isinstance(result, str) else Fit(task, Estimates(study, *result))
            for task, result in zip(tasks, results, strict=True)
        ]
        found = [_TOO_FEW if isinstance(fit, Fit) and fit.aicc == inf else fit for fit in found]
        for each, fit in zip(structures, found, strict=True):
            (
                self.fits[each.family_name + view.suffix],
                self.view_of[each.family_name + view.suffix],
            ) = fit, view
        return found

    def _fit_families(self, view: View) -> None:
        families = [kind() for kind in BY_FAMILY.values()]
        self._add(
            view,
            [
                family
                for family in families
                if family.valid_for(self.independent.estimates.study.observations)
            ],
        )
        for family in families:
            if (
                not family.valid_for(self.independent.estimates.study.observations)
                and not view.suffix
            ):
                self.fits[family.name] = (
                    "It is not a valid correlation in two or more dimensions; Spherical is its "
                    "valid counterpart."
                )

    def _fit_processes(self, view: View) -> None:
        if not view.sites.clock.step.regular:
            self._add(view, [CAR1()])
            return
        try:
            orders = signature(view.sample(self.independent)).candidates
        except SpatialResError as error:
            if not any(other.kind == "space" for other in self.views):
                raise
            self.fits[structure((1, 0)).name] = str(error)
            return
        fits, best = fit_orders(self.independent, orders, lambda wanted: self._add(view, wanted))
        self.overfit = overfit_table(fits, best)

    def _try_anisotropy(self) -> None:
        for name, fit in self.ranked("space")[:1]:
            view = self.view_of[name]
            flat = view.sites.dimensions < 2 or fit.aicc >= self.independent.aicc
            if not flat and fit.correlation and not anisotropy_obstacle(view.sites):
                self._add(view, [type(fit.correlation)(anisotropic=True)])  # type: ignore[call-arg]

    def _settle_contenders(self) -> None:
        ranked = self.ranked()
        margin = 10 + ranked[0][1].nobs / 2000
        for name, fit in ranked[:3]:
            rough = fit.request.neighbors is not None
            if rough and fit.request.correlation and fit.aicc < ranked[0][1].aicc + margin:
                self._add(self.view_of[name], [fit.request.correlation], settled=True)
        spatial = {n: f for n, f in self.ranked() if isinstance(f.correlation, SpatialCorrelation)}
        common = rankable([fit.estimates for fit in spatial.values()], every_pair=False).fits
        self.fits.update(
            {n: Fit(f.request, e) for (n, f), e in zip(spatial.items(), common, strict=True)}
        )


def _attempt(study: Study, request: Request) -> tuple[Any, ...] | str:
    """Only the estimate travels back from a cluster, not the data."""
    try:
        found = Fit.of(request, study).estimates
    except SpatialResError as error:
        return str(error)
    return found.template, found.restricted, found.optimum
