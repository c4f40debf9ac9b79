"""What a diagnostic looks at: a fit, or values beside a frame, as one checked sample."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from spatialres.arrays import Floats, Ints
from spatialres.errors import SpatialResError, check_choice, listed
from spatialres.sites.columns import column, numbers, rows_named
from spatialres.sites.sites import Sites, Where, read_sites


@dataclass(frozen=True, eq=False)
class Sample:
    """One value at each site."""

    sites: Sites
    values: Floats
    label: str  # What the values are, for results and axes.
    arma_parameters: int = 0  # How many were estimated on the way to these residuals.
    predictors: Floats | None = None  # The columns that these residuals are orthogonal to.

    def basis(self) -> Floats:
        """An orthonormal basis of what was fitted to the values: a mean, if nothing else."""
        if self.predictors is None:
            return np.full((len(self.values), 1), len(self.values) ** -0.5)
        vectors, sizes, _ = np.linalg.svd(self.predictors, full_matrices=False)
        return vectors[:, sizes > 1e-12 * sizes[0]]

    def settled_order(self, sites: Sites) -> Ints:
        """The rows by group, site and value, so that seeded draws ignore the order of the input."""
        return np.lexsort([self.values, *sites.points.T, sites.groups])

    def subset(self, which: Ints) -> Sample:
        """Some of the sites, by increasing position."""
        predictors = None if self.predictors is None else self.predictors[which]
        sites, values = self.sites.subset(which), self.values[which]
        return replace(self, sites=sites, values=values, predictors=predictors)

    def _sample(self, residuals: str | None, where: Where) -> Sample:
        return self

    def varying(self) -> Sample:
        """This sample, unless its values are all the same."""
        if np.ptp(self.values) == 0:
            raise SpatialResError(f"All values of {self.label} are the same; nothing varies.")
        return self


@runtime_checkable
class Model(Protocol):
    """A fit, which brings its own sites."""

    def _sample(self, residuals: str | None, where: Where) -> Sample: ...


def read_sample(source: Any, values: Any, residuals: str | None, where: Where) -> Sample:
    """Resolve `(fit)`, `(frame, values)`, or a bare array, Series or statsmodels result."""
    if isinstance(source, Model):
        if values is not None:
            raise SpatialResError("A fit brings its own values; choose their kind with residuals=.")
        return source._sample(residuals, where)
    if isinstance(source, pd.DataFrame):
        if values is None:
            raise SpatialResError(
                "Say which values to look at: a column name, an array, a Series or a fitted model."
            )
        frame = source
    elif values is not None:
        raise SpatialResError("Values come after a DataFrame; pass an array or a result alone.")
    else:
        frame, values = None, source

    label, parameters, predictors = None, 0, None
    if isinstance(values, Model):
        inner = values._sample(residuals, {})
        values, label = inner.sites.series(inner.values), inner.label
        parameters = inner.arma_parameters
    elif hasattr(values, "model") and hasattr(values, "params"):
        if type(values.model).__name__ == "OLS":
            predictors = np.asarray(values.model.exog, dtype=float)
        subjects = getattr(values.model, "groups", None)
        values, label, parameters, model_frame = _statsmodels_residuals(values, residuals)
        if frame is None and subjects is not None and not where.get("groups"):
            # A mixed model alone brings its groups, as a fit of ours does.
            frame = pd.DataFrame(index=getattr(values, "index", range(len(values))))
            frame = frame if model_frame is None else model_frame
            if len(frame) == len(subjects):
                frame, where = frame.assign(**{"(group)": subjects}), where | {"groups": "(group)"}
        frame = model_frame if frame is None else frame
    elif residuals is not None:
        raise SpatialResError("residuals= picks a kind of residual, so it needs a fitted model.")
    elif frame is not None and isinstance(values, Hashable) and not isinstance(values, tuple):
        values = column(frame, values)

    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if not isinstance(values, pd.Series):
        values = _by_position(values, frame)
    if frame is None:
        frame = pd.DataFrame(index=values.index)
    label = label or ("values" if values.name is None else str(values.name))
    aligned = numbers(_aligned(values, frame).rename(label))
    sites = read_sites(frame, where, {label: np.isnan(aligned)})
    if predictors is not None:
        fitted = values.notna()
        source_rows = _aligned(fitted.cumsum().where(fitted) - 1, frame).to_numpy()[sites.rows]
        whole = len(source_rows) == len(predictors)
        scales = np.linalg.norm(predictors, axis=0) + 1e-300
        predictors = predictors[source_rows.astype(int)] / scales if whole else None
    return Sample(sites, aligned[sites.rows], label, parameters, predictors)


def _by_position(values: Any, frame: pd.DataFrame | None) -> pd.Series:
    array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMA(values) else np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise SpatialResError(f"Expected one value for each row, not shape {array.shape}.")
    if frame is not None and len(array) != len(frame):
        raise SpatialResError(
            f"There are {len(array):,} values for {len(frame):,} rows. If a model dropped rows, "
            "pass a Series labelled by the rows that it kept."
        )
    return pd.Series(array, index=None if frame is None else frame.index)


def _aligned(values: pd.Series, frame: pd.DataFrame) -> pd.Series:
    if values.index.equals(frame.index):
        return values
    if not (values.index.is_unique and frame.index.is_unique):
        raise SpatialResError(
            "The values cannot be matched to the rows, because row labels repeat. Call "
            "reset_index() on the frame before fitting, or pass an array in the frame's order."
        )
    if (strange := ~values.index.isin(frame.index)).all() or (
        strange.any() and not frame.index.isin(values.index).all()
    ):
        raise SpatialResError(
            f"The values' labels differ from the frame's ({rows_named(values.index, strange)} "
            "not found). Use the frame that they came from, or pass an array in its order."
        )
    return values.reindex(frame.index)


def _statsmodels_residuals(
    result: Any, kind: str | None
) -> tuple[Any, str, int, pd.DataFrame | None]:
    """Residuals with NaN for dropped and start-up rows, their name, ARMA count and frame."""
    model, data = result.model, result.model.data
    attributes = {
        "response": "resid_response" if hasattr(result, "resid_response") else "resid",
        "pearson": "resid_pearson",
        "deviance": "resid_deviance",
    }
    offered = [name for name, attribute in attributes.items() if hasattr(result, attribute)]
    if not offered:
        raise SpatialResError(f"{type(result).__name__} has none of {listed(attributes.values())}.")
    default = "pearson" if hasattr(model, "family") else offered[0]
    kind = check_choice("residuals", kind or default, offered)
    values = np.array(getattr(result, attributes[kind]), dtype=float)
    if hasattr(result, "loglikelihood_burn"):
        values[: max(result.loglikelihood_burn, result.nobs_diffuse)] = np.nan
    orders = ("k_ar_params", "k_ma_params", "k_seasonal_ar_params", "k_seasonal_ma_params")
    parameters = sum(int(getattr(model, order, 0)) for order in orders)
    parameters += len(getattr(model, "ar_lags", None) or ()) if not parameters else 0

    frame = getattr(data, "frame", None)
    frame = frame if isinstance(frame, pd.DataFrame) else None
    labels, dropped = data.row_labels, list(getattr(data, "missing_row_idx", None) or [])
    if labels is not None:
        labels = pd.Index(labels)[len(labels) - len(values) :]
    restored = np.full(len(values) + len(dropped), np.nan)
    kept = np.delete(np.arange(len(restored)), dropped)
    restored[kept] = values
    name = f"{kind} residuals".replace("pearson", "Pearson")
    if labels is None:
        return restored, name, parameters, frame
    if frame is not None and len(frame) == len(restored) and frame.index[kept].equals(labels):
        return pd.Series(restored, index=frame.index), name, parameters, frame
    if frame is None and dropped and not isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex):
        # Placeholders keep the gaps that the dropped rows leave in a bare series.
        places = np.array([object() for _ in restored])
        places[kept] = labels.to_numpy(dtype=object)
        frame = pd.DataFrame(index=pd.Index(places))
    return pd.Series(values, index=labels), name, parameters, frame
