"""A logit that was written out by hand, recognised so that it can be undone like `qlogis`."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from spatialres.data.formula.syntax import Call, Literal, Name, Node, is_call


class _Line(NamedTuple):
    """The expression slope * column + shift. A constant has no column."""

    column: Hashable | None
    slope: float
    shift: float

    def times(self, factor: float) -> _Line:
        return _Line(self.column, self.slope * factor, self.shift * factor)


def with_qlogis(node: Node) -> Node:
    """The expression with log(a / b) and log(a) - log(b) as qlogis(a / (a + b)).

    That is done wherever a and b are linear in one column and their sum is a constant, as in
    log(p / (1 - p)), log(percent / (100 - percent)) and log((p + 0.01) / (1.01 - p)).
    """
    if not isinstance(node, Call):
        return node
    odds = _odds_under_log(node)
    if odds is None or (total := _constant_sum(*odds)) is None:
        return replace(node, arguments=tuple(map(with_qlogis, node.arguments)))
    share = Call(f"({odds[0].text}) / {total:g}", "/", (odds[0], Literal(f"{total:g}", total)))
    return Call(node.text, "qlogis", (share,))


def _unbracketed(node: Node) -> Node:
    while isinstance(node, Call) and is_call(node, "(", "I") and len(node.children) == 1:
        node = node.children[0]
    return node


def _under_log(node: Node) -> Node | None:
    """The argument of a natural logarithm."""
    node = _unbracketed(node)
    if isinstance(node, Call) and is_call(node, "log", "np.log") and len(node.children) == 1:
        return _unbracketed(node.children[0])
    return None


def _odds_under_log(node: Call) -> tuple[Node, Node] | None:
    """The a and b of log(a / b), or of log(a) - log(b)."""
    ratio = _under_log(node)
    if isinstance(ratio, Call) and is_call(ratio, "/"):
        return ratio.arguments[0], ratio.arguments[1]
    if is_call(node, "-") and len(node.arguments) == 2:
        above, below = map(_under_log, node.arguments)
        if above is not None and below is not None:
            return above, below
    return None


def _constant_sum(above: Node, below: Node) -> float | None:
    first, second = _as_line(above), _as_line(below)
    if first is None or second is None or first.column is None or first.column != second.column:
        return None
    total = first.shift + second.shift
    return total if total and math.isclose(first.slope, -second.slope) else None


def _as_line(node: Node) -> _Line | None:
    """None unless the expression is linear in at most one column."""
    node = _unbracketed(node)
    if isinstance(node, Name):
        return _Line(node.name, 1.0, 0.0)
    if isinstance(node, Literal):
        return None if isinstance(node.value, str) else _Line(None, 0.0, node.value)
    assert isinstance(node, Call)
    parts = [line for line in map(_as_line, node.children) if line is not None]
    columns = {part.column for part in parts} - {None}
    if len(parts) < len(node.children) or len(columns) > 1:
        return None
    if is_call(node, "+", "-"):
        if node.function == "-":
            parts[-1] = parts[-1].times(-1.0)
        slope, shift = sum(part.slope for part in parts), sum(part.shift for part in parts)
        return _Line(next(iter(columns), None), slope, shift)
    if is_call(node, "*") and parts[0].column is None:
        return parts[1].times(parts[0].shift)
    if is_call(node, "*", "/") and parts[1].column is None and parts[1].shift:
        return parts[0].times(parts[1].shift if node.function == "*" else 1 / parts[1].shift)
    return None
