"""Uneven variance: the log of a row's standard deviation is linear in some terms."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spatialres.arrays import Floats
from spatialres.covariance.parameters import Parameter, ParameterSpace
from spatialres.display import number
from spatialres.errors import SpatialResError
from spatialres.optimize import Function

_WIDEST = 40.0  # The log of the largest ratio of two rows' standard deviations.


@dataclass(frozen=True, eq=False)
class VarianceFunction:
    """Its columns end with the log of the standard deviation that known weights give.

    Within a fit, standard deviations are relative to that of the mean row, `centre`.
    """

    text: str
    names: tuple[str, ...]
    centre: Floats
    spans: Floats
    coefficients: Floats | None = None

    @classmethod
    def of(cls, text: str, names: list[str], columns: Floats) -> VarianceFunction:
        spans = np.ptp(columns[:, :-1], axis=0)
        return cls(text, tuple(names), columns.mean(axis=0), spans, None if names else np.zeros(0))

    @property
    def name(self) -> str:
        return f"variance ~ {self.text}" if self.text else "weights"

    def log_deviations(self, columns: Floats) -> Floats:
        return columns @ self._weights - self.shift

    @property
    def _weights(self) -> Floats:
        assert self.coefficients is not None
        return np.append(self.coefficients, 1.0)

    @property
    def shift(self) -> float:
        """The log of the mean row's standard deviation over σ."""
        return float(self.centre @ self._weights)

    def describe(self) -> str:
        slopes = [
            f"{name} {number(value, 3)}"
            + (f" (SD × {number(np.exp(value), 3)})" if span == 1 else "")
            for name, value, span in zip(self.names, self._weights, self.spans, strict=False)
        ]
        shown = ", ".join(slopes[:12]) + (", …" if len(slopes) > 12 else "")
        return f"log SD ~ {self.text}; {shown}"

    def space(self) -> ParameterSpace:
        return VarianceSpace(self)


class VarianceSpace(ParameterSpace):
    """Each coefficient, times half the span of its column."""

    multimodal = False

    def __init__(self, template: VarianceFunction) -> None:
        self.scales = np.maximum(template.spans / 2, 1e-300)
        parameters = [
            Parameter(
                f"variance.{name}",
                lambda t, scale=scale: t / scale,  # type: ignore[misc]
                lambda term, k=k: term.coefficients[k] * self.scales[k],  # type: ignore[misc]
                (-_WIDEST / 2, _WIDEST / 2),
                (-np.inf, np.inf),
                stride=0.25,
            )
            for k, (name, scale) in enumerate(zip(template.names, self.scales, strict=True))
        ]
        super().__init__(template, parameters)

    def build(self, x: Floats) -> VarianceFunction:
        return replace(self.template, coefficients=x / self.scales)

    def degenerate(self, f: Function, x: Floats) -> bool:
        return bool(np.abs(x).max() > _WIDEST / 2 - 1)

    def no_fit(self) -> SpatialResError:
        return SpatialResError(
            "The likelihood has no maximum: the variance of some rows falls to 0, as it does in a "
            "level whose values are all alike. Merge that level, or use a simpler variance."
        )

    def notes(self, term: Any) -> list[str]:
        far = (np.abs(term.coefficients) > np.log(1000)) & (term.spans == 1)
        return [
            f"The standard deviation differs over a thousandfold with {name}. Check for rows "
            "that are all alike."
            for name in np.array(term.names)[far]
        ]
