"""Find, model and correct for regression residuals that are correlated in space or time.

Each name is imported when first used, so that `import spatialres` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spatialres import plot as plot

_HOMES = {
    "errors": ["SpatialResError"],
    "correlation.spatial": ["Exponential", "Gaussian", "Linear", "Matern", "Ratio", "Spherical"],
    "correlation.temporal": ["AR1", "ARMA", "CAR1", "CompoundSymmetry"],
    "variography.empirical": ["Variogram", "variogram"],
    "variography.model": ["VariogramModel"],
    "regression.gls": ["gls"],
    "regression.fit": ["Fit"],
    "regression.comparison": ["compare"],
    "variography.cloud": ["variogram_cloud"],
    "variography.surface": ["variogram_map"],
    "diagnostics.autocorrelation": ["acf", "pacf"],
    "diagnostics.serial_tests": ["ljung_box", "runs_test", "shapiro"],
    "diagnostics.signature": ["signature"],
    "diagnostics.orders": ["select_order"],
    "diagnostics.moran": ["correlogram", "moran"],
    "diagnostics.envelope": ["envelope"],
    "multiplicity": ["bonferroni", "familywise_error", "sidak"],
    "files.reading": ["read"],
    "report.analysis": ["Analysis", "analyze"],
}
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names}
__all__ = ["plot", *_MODULE_OF]


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("spatialres.plot")
    if name == "__version__":
        return import_module("importlib.metadata").version("spatialres")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'spatialres' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"spatialres.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
