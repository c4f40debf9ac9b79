"""Imports run one way, down the layers."""

import ast

import spatialres as sr

LAYERS = [
    "cli", "report", "plot", "diagnostics", "regression", "variography", "correlation",
    "whitening", "data", "qr", "families", "multiplicity", "parallel", "display", "compiled",
    "errors", "arrays",
]  # fmt: skip


def test_no_module_imports_from_a_layer_above(root):
    package, upward = root / "spatialres", []
    for path in package.rglob("*.py"):
        layer = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            module = getattr(node, "module", None) or ""
            inside = module.startswith("spatialres.") and not layer.startswith("__")
            if inside and LAYERS.index(module.split(".")[1]) < LAYERS.index(layer):
                upward.append((path.name, module))
    assert not upward


def test_type_checkers_see_the_public_names(root):
    tree = ast.parse((root / "spatialres/__init__.py").read_text(encoding="utf-8"))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    assert {name.asname for node in imports for name in node.names} - {None} == set(sr.__all__)
    assert all(getattr(sr, name).__doc__ for name in sr.__all__)
