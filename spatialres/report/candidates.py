"""Fitting every structure that the data allow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

from spatialres.correlation.base import Correlation
from spatialres.correlation.spatial import BY_FAMILY, SpatialCorrelation, anisotropy_obstacle
from spatialres.correlation.temporal import CAR1, CompoundSymmetry
from spatialres.diagnostics.orders import fit_orders, overfit_table, structure
from spatialres.diagnostics.signature import signature
from spatialres.errors import SpatialResError
from spatialres.parallel import map_tiles, share
from spatialres.regression.comparison import on_common_plan
from spatialres.regression.fit import Fit, Setting
from spatialres.regression.gls import fit_setting
from spatialres.regression.solvers import Estimate
from spatialres.report.views import View
from spatialres.whitening.layout import REACHES

_Task = tuple[int, Correlation, Any]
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
        self._settings = share([view.setting for view in self.views], self.executor)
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

    def _add(
        self, view: View, structures: Sequence[Correlation], settled: bool = False
    ) -> list[Fit | str]:
        # Large data are first fitted at the least reach, and only the contenders at more.
        rough = not settled and self.solver != "exact" and not view.setting.layout.small
        spatial = view.kind == "space"
        options = (self.solver if spatial else "auto", REACHES[0] if rough and spatial else None)
        method = self.independent.method
        tasks = [(self.views.index(view), each, (method, *options)) for each in structures]
        if self.executor is None:  # One at a time, since each fit fills the cores by itself.
            results = [_attempt(self._settings, task) for task in tasks]
        else:
            results = list(
                map_tiles(_attempt, self._settings, tasks, executor=self.executor, label="Fitting")
            )
        found: list[Fit | str] = [
            result if isinstance(result, str) else Fit(view.setting, each, method, options, result)
            for each, result in zip(structures, results, strict=True)
        ]
        found = [_TOO_FEW if isinstance(fit, Fit) and fit.aicc == inf else fit for fit in found]
        for each, fit in zip(structures, found, strict=True):
            self.fits[each.name + view.suffix], self.view_of[each.name + view.suffix] = fit, view
        return found

    def _fit_families(self, view: View) -> None:
        families = [kind() for kind in BY_FAMILY.values()]
        self._add(view, [family for family in families if family._valid_for(view.sites)])
        for family in families:
            if not family._valid_for(view.sites) and not view.suffix:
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
            rough = fit._options[1] is not None
            if rough and fit._template and fit.aicc < ranked[0][1].aicc + margin:
                self._add(self.view_of[name], [fit._template], settled=True)
        spatial = {n: f for n, f in self.ranked() if isinstance(f.correlation, SpatialCorrelation)}
        self.fits.update(zip(spatial, on_common_plan(list(spatial.values())), strict=True))


def _attempt(settings: list[Setting], task: _Task) -> Estimate | str:
    """Only the estimate travels back from a cluster, not the data."""
    position, correlation, options = task
    try:
        return fit_setting(settings[position], correlation, *options)._estimate
    except SpatialResError as error:
        return str(error)
