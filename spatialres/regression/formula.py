"""Formulas as R users write them, translated for formulaic.

Each column is replaced by a plain alias before formulaic sees the text. That lets `yield` and
`a.b` be names, and ensures that no header from a file is ever evaluated.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from spatialres.errors import SpatialResError, listed
from spatialres.regression.calls import as_in_r, calls, elementwise_logic
from spatialres.sites.columns import column, find_column
from spatialres.sites.coordinates import geometry_of

_TOKEN = re.compile(
    r"""
      (?P<string>"[^"]*"|'[^']*')
    | `(?P<quoted>[^`]*)`
    | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
    | (?P<name>[^\W\d][\w.]*)(?P<follower>\s*(?:\(|=(?!=)))?
    | (?P<dot>\.)
    | (?P<operator>\^|%in%|~|&&?|\|\|?|!(?!=))
    """,
    re.VERBOSE,
)
_ALIAS = re.compile(r"_column(\d+)_")
_CONSTANTS = {"pi": "pi", "TRUE": "True", "FALSE": "False"} | {
    word: word for word in ("True", "False", "None")
}
_OPERATORS = {"^": "**", "%in%": ":", "~": ") ~", "!": " not "}
_OPERATORS |= {"&": " and ", "&&": " and ", "|": " or ", "||": " or "}
_RENAMED = {"as.factor": "factor", "as.numeric": "I"}
_ELEMENTWISE = {
    name: getattr(np, name)
    for name in (
        "sqrt", "exp", "expm1", "log2", "log10", "log1p", "abs", "sign", "floor", "round",
        "sin", "cos", "tan", "sinh", "cosh", "tanh",
    )
} | {"asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "ceiling": np.ceil}  # fmt: skip


def _factor(values: Any, *arguments: Any, **options: Any) -> Any:
    """formulaic's C, with whole numbers as levels 1 and 2 rather than 1.0 and 2.0."""
    from formulaic.transforms import C

    if getattr(values, "dtype", None) == np.float64 and (values % 1 == 0).all():
        values = values.astype(np.int64)
    return C(values, *arguments, **options)


def _log(values: Any, base: float = np.e) -> Any:
    return np.log(values) / np.log(base)


CONTEXT: dict[str, Any] = _ELEMENTWISE | {
    "C": _factor, "factor": _factor, "log": _log, "pi": np.pi, "np": np,
}  # fmt: skip
_FROM_FORMULAIC = {"I", "poly", "bs", "cr", "cs", "cc", "scale", "center", "standardize"}
_CONTRASTS = {"Treatment", "Sum", "Helmert", "Poly", "Diff"}


@dataclass(frozen=True)
class Formula:
    """A formula as typed, and as formulaic is given it."""

    text: str
    translated: str
    variables: tuple[Hashable, ...]  # The k-th has the alias _columnk_.

    @classmethod
    def parse(cls, text: str, frame: pd.DataFrame) -> Formula:
        if not isinstance(text, str):
            raise SpatialResError("The formula comes first, as text: gls('y ~ x', data).")
        bare = re.sub(r"`[^`]*`|\"[^\"]*\"|'[^']*'", "x", text)
        if bare.count("~") != 1 or not all(side.strip() for side in bare.split("~")):
            raise SpatialResError(f"{text!r} is not of the form 'response ~ predictors'.")
        if "|" in re.sub(r"\w\((?:[^()]|\([^()]*\))*\)", "", bare):
            raise SpatialResError(
                "A formula has no '|' and no random effects. For a random intercept, give the "
                "column as groups= and use CompoundSymmetry."
            )
        variables: list[Hashable] = []

        def alias(name: Hashable) -> str:
            column(frame, name, as_names=True)
            if name not in variables:
                variables.append(name)
            return f"_column{variables.index(name)}_"

        def translate(token: re.Match[str]) -> str:
            if token["operator"]:  # The left side is arithmetic, as in R, and is closed at "~".
                return _OPERATORS[token["operator"]]
            if token["dot"]:
                used = [find_column(frame, name) for name in variables]
                used.append(getattr(geometry_of(frame), "name", None))
                return f"({' + '.join(alias(name) for name in frame if name not in used)})"
            if token["quoted"] is not None:
                return alias(token["quoted"])
            name = token["name"]
            if name is None or (token["follower"] or "").endswith("="):
                return token[0]
            if token["follower"]:
                return _function(name) + "("
            if name not in frame.columns and name.startswith(("np.", "contr.")):
                return name
            if name not in frame.columns and (name in _CONSTANTS or name in _CONTRASTS):
                return _CONSTANTS.get(name, name)
            return alias(name)

        translated = "I(" + _TOKEN.sub(translate, text).lstrip()
        if re.search(rf"\bpoly\([^(),]*,\s*{_ALIAS.pattern}", translated):
            raise SpatialResError(
                "poly() takes one column. For a surface, write poly(x, 2) + poly(y, 2) + x:y."
            )
        for call in calls(translated):
            translated = translated.replace(call, elementwise_logic(call))
        return cls(text, translated, tuple(variables))

    @property
    def response(self) -> str:
        """The left side as it was typed, without its backquotes."""
        tilde = next(token for token in _TOKEN.finditer(self.text) if token[0] == "~")
        return self.text[: tilde.start()].strip().replace("`", "")

    def alias(self, position: int) -> str:
        return f"_column{position}_"

    def uses(self, expression: str) -> tuple[Hashable, ...]:
        """The variables in a translated expression."""
        return tuple(dict.fromkeys(self.variables[int(k)] for k in _ALIAS.findall(expression)))

    def role(self, position: int) -> str | None:
        """'factor' or 'number' if the formula says which a variable is."""
        alias = self.alias(position)
        if re.search(rf"\b(C|factor)\(\s*{alias}\s*[,)]|{alias}\s*[=!]=\s*[\"']", self.translated):
            return "factor"
        return "number" if any(alias in call for call in calls(self.translated)) else None

    def is_trend(self, position: int) -> bool:
        """Whether a variable stands only bare or in a smooth basis, where its unit is free."""
        alias = self.alias(position)
        others = re.sub(
            rf"\b(poly|bs|cr|cs|scale|center)\(\s*{alias}\s*(,\s*((df|degree)\s*=\s*)?\d+\s*)*\)",
            "",
            self.translated,
        )
        return replace(self, translated=others).role(position) is None

    def restore(self, name: str) -> str:
        """A name made by formulaic, in the user's own words."""
        pieces = re.split(r"(\[.*?\](?=:|$))", name)  # The levels in brackets stay as they are.
        for k in range(0, len(pieces), 2):
            for spaced, typed in self._typed_calls().items():
                pieces[k] = pieces[k].replace(spaced, typed)
            pieces[k] = _ALIAS.sub(
                lambda alias: str(self.variables[int(alias[1])]), as_in_r(pieces[k])
            )
        return "".join(pieces)

    def _typed_calls(self) -> dict[str, str]:
        """Each call as Python would respace it, and as it was typed."""
        return {
            ast.unparse(ast.parse(typed)): typed.replace("**", "^") if "^" in self.text else typed
            for typed in calls(self.translated)
        }


def _function(name: str) -> str:
    name = _RENAMED.get(name, name)
    known = {*CONTEXT, *_FROM_FORMULAIC} - {"pi", "np"}
    if name in known or name in _CONTRASTS or name.startswith(("np.", "contr.")):
        return name
    if name == "offset":
        raise SpatialResError("Subtract an offset from the response instead: y - z ~ x.")
    raise SpatialResError(
        f"{name}() is not a function that formulas know. They know {listed(sorted(known), 50)} "
        "and numpy's, as np.name()."
    )
