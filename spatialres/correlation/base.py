"""What all correlation structures share: their parameters, matrices and simulation."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, Unpack

import numpy as np
import pandas as pd

from spatialres.arrays import Floats, Ints
from spatialres.data.sites.sites import Sites, Where, read_sites
from spatialres.data.sites.sources import Model
from spatialres.display import number
from spatialres.errors import SpatialResError, check_count, listed
from spatialres.whitening.base import Whitener
from spatialres.whitening.dense import check_dense
from spatialres.whitening.layout import Layout, Plan


@dataclass(frozen=True, repr=False)
class Correlation:
    """A correlation structure. A parameter that is given is held; one left as None is estimated.

    One that came from a fit is held when reused, and `estimated` names the parameters that AIC
    still counts.
    """

    estimated: tuple[str, ...] = field(default=(), kw_only=True, compare=False)

    _fields: ClassVar[tuple[str, ...]] = ()

    @property
    def name(self) -> str:
        """How tables and reports call this structure."""
        return type(self).__name__

    @property
    def parameters(self) -> dict[str, float | None]:
        """Each parameter by name."""
        return {name: getattr(self, name) for name in self._fields}

    @property
    def free(self) -> tuple[str, ...]:
        """The parameters that are left to be estimated."""
        return tuple(name for name, value in self.parameters.items() if value is None)

    def matrix(self, data: Any, **where: Unpack[Where]) -> pd.DataFrame:
        """The correlation matrix of the rows of `data`, labelled by its index.

        Rows without a site are left out. Given a fit, it covers the rows that were fitted.
        """
        sites = _sites_of(data, where)
        check_dense(len(sites))
        layout = Layout(sites)
        values = self._complete()._adapted(layout)._matrix(layout)
        return pd.DataFrame(values, index=sites.labels, columns=sites.labels, copy=False)

    def simulate(
        self,
        data: Any,
        *,
        seed: int | np.random.Generator | None = None,
        sigma: float = 1.0,
        size: int | None = None,
        **where: Unpack[Where],
    ) -> pd.Series | pd.DataFrame:
        """Normal errors with this correlation and standard deviation `sigma`, one for each row.

        Returns a Series, or a DataFrame with `size` independent columns.
        """
        layout = Layout(_sites_of(data, where))
        correlation = self._complete()._adapted(layout)
        plan = correlation._plan(layout)
        noise = np.empty((len(layout.sites), 1 if size is None else check_count("size", size)))
        # Noise goes to sites rather than to rows, so shuffled rows get the same field.
        noise[plan.own_rows] = np.random.default_rng(seed).standard_normal(noise.shape)
        errors = sigma * correlation._whitener(layout, plan).color(noise)
        if size is None:
            return layout.sites.series(errors[:, 0], "simulated")
        return pd.DataFrame(errors, index=layout.sites.labels)

    def __repr__(self) -> str:
        given = {name: value for name, value in self.parameters.items() if value is not None}
        return f"{type(self).__name__}({', '.join(f'{k}={v:.6g}' for k, v in given.items())})"

    def _describe(self) -> str:
        """The parameters, for a summary."""
        return ", ".join(
            f"{name.replace('_', ' ')} {self._shown(name, value)}"
            + ("" if name in self.estimated else " (held)")
            for name, value in self.parameters.items()
            if value is not None
        )

    def _shown(self, name: str, value: float) -> str:
        return number(value)

    def _complete(self) -> Self:
        if self.free:
            hint = " (nugget=0 for none)" if "nugget" in self.free else ""
            raise SpatialResError(
                f"{self.name} has no value for {listed(self.free)}. Give each{hint}, or use the "
                "correlation of a fit or of a variogram model."
            )
        return self

    def _check(self, name: str, low: float, high: float, ends: str = "()") -> None:
        """Store a parameter as a float, and refuse it outside its interval."""
        value = getattr(self, name)
        if value is None:
            return
        above = not isinstance(value, str) and (value >= low if ends[0] == "[" else value > low)
        if not (above and (value <= high if ends[1] == "]" else value < high)):
            interval = f"{ends[0]}{low:g}, {high:g}{ends[1]}"
            raise SpatialResError(f"{name} must lie in {interval}, not {value!r}.")
        object.__setattr__(self, name, float(value))

    def _holding(self, **values: float | None) -> Self:
        """A copy with other values for some parameters."""
        return replace(self, **values)  # type: ignore[arg-type]

    def _adapted(self, layout: Layout) -> Self:
        """This correlation in the units of these sites, after checking that it suits them."""
        raise NotImplementedError

    def _stamped(self, sites: Sites, estimated: tuple[str, ...]) -> Self:
        """This correlation as the result of a fit, which remembers its units."""
        return replace(self, estimated=estimated)

    def _plan(self, layout: Layout) -> Plan:
        """The plan to use where no likelihood is there to choose one."""
        raise NotImplementedError

    def _whitener(self, layout: Layout, plan: Any) -> Whitener:
        raise NotImplementedError

    def _between(self, sites: Sites, rows: Ints, columns: Ints) -> Floats:
        """Correlations between distinct observations of one group."""
        raise NotImplementedError

    def _matrix(self, layout: Layout, rows: Ints | None = None) -> Floats:
        sites = layout.sites
        rows = np.arange(len(sites)) if rows is None else rows
        matrix = np.empty((len(rows), len(rows)))
        for top in range(0, len(rows), 256):
            some = rows[top : top + 256]
            together = sites.groups[some, None] == sites.groups[rows]
            matrix[top : top + 256] = np.where(together, self._between(sites, some, rows), 0.0)
        np.fill_diagonal(matrix, 1.0)
        return matrix


def _sites_of(data: Any, where: Where) -> Sites:
    if isinstance(data, Model):
        return data._sample("response", where).sites
    return read_sites(data, where)


def as_correlation(candidate: Any) -> Correlation | None:
    """A correlation, or the one that a variogram model or a fit stands for."""
    if isinstance(candidate, type) and issubclass(candidate, Correlation):
        raise SpatialResError(f"Call the class to make a correlation: {candidate.__name__}().")
    correlation = getattr(candidate, "correlation", candidate)
    if correlation is not None and not isinstance(correlation, Correlation):
        raise SpatialResError(
            f"{type(candidate).__name__} is not a correlation. Pass one such as Exponential() or "
            "AR1(), or a variogram model."
        )
    return correlation
