"""The function calls in a formula, whose arguments are arithmetic and logic."""

import ast
import re
from collections.abc import Iterator
from functools import reduce

_BRACKETS = re.compile(r"""(?P<string>"[^"]*"|'[^']*')|[\w.]+\(|[()]""")
_LOGICAL = (ast.BitAnd, ast.BitOr, ast.Invert)


def calls(formula: str) -> Iterator[str]:
    """Each outermost call that Python can parse."""
    depth, start = 0, 0
    for match in _BRACKETS.finditer(formula):
        if match["string"]:
            continue
        if depth == 0 and len(match[0]) > 1:
            start, depth = match.start(), 1
        elif depth:
            depth += -1 if match[0] == ")" else 1
            if depth == 0:
                try:
                    ast.parse(call := formula[start : match.end()])
                except SyntaxError:
                    continue
                yield call


def elementwise_logic(call: str) -> str:
    """`and`, `or` and `not` bind as R's &, | and ! do; here they are made to work on columns."""
    before = ast.unparse(ast.parse(call))
    after = ast.unparse(_Logic().visit(ast.parse(call)))
    return call if after == before else after


def as_in_r(name: str) -> str:
    """A term's name, with what `elementwise_logic` wrote spelt as R spells it."""
    return name.replace(".astype(bool)", "").replace("~", "!")


def _truth(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Compare) or isinstance(getattr(node, "op", None), _LOGICAL):
        return node
    return ast.Call(ast.Attribute(node, "astype"), [ast.Name("bool")], [])


class _Logic(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        operator = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        return reduce(lambda a, b: ast.BinOp(a, operator, b), map(_truth, node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.op, ast.Not):
            return node
        return ast.UnaryOp(ast.Invert(), _truth(node.operand))
