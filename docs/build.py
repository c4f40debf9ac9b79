"""Write the API reference from the docstrings, and the tutorials' output and figures.

Run from the project's root: python docs/build.py [PAGE ...]
"""

import contextlib
import inspect
import io
import os
import re
import runpy
import shutil
import sys
import tempfile
from functools import cached_property
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

import spatialres as sr

DOCS = Path(__file__).resolve().parent
# A block of Python, with the output or figure that follows it.
BLOCK = re.compile(
    r"```python\n(?P<code>.*?)```\n(?:\n```text\n(?P<text>.*?)```\n)?"
    r"(?:\n!\[[^]]*\]\((?P<figure>[^)]+)\)\n)?",
    re.DOTALL,
)
SECTIONS = {
    "The whole loop": "analyze Analysis read grid",
    "Regression": "gls glm Fit compare select_order",
    "Correlation structures": "Exponential Gaussian Spherical Linear Ratio Matern AR1 ARMA CAR1 "
    "CompoundSymmetry Unstructured Noise Sum Product",
    "Diagnostics in space": "variogram Variogram VariogramModel envelope moran correlogram "
    "variogram_map variogram_cloud",
    "Models of several parts": "NestedModel SpaceTimeModel",
    "Clusters and folds": "local_moran spatial_folds",
    "Diagnostics in time": "acf pacf signature ljung_box runs_test shapiro",
    "Diagnostics for counts": "dispersion_test zero_test",
    "Corrections and errors": "bonferroni sidak familywise_error SpatialResError",
}
INTRODUCTION = """# API reference

Built from the docstrings by `docs/build.py`. All names are in `import spatialres as sr`.
`**where` stands for the [site keywords](conventions.md#sites) `coords`, `crs`, `time`, `groups`,
`step`, `date_format` and `missing`. `source, values` is a fit, or a frame and
[values](ecosystem.md#values).
"""


@contextlib.contextmanager
def scratch_folder():
    """A temporary working folder that has the data."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(DOCS.parent / "data", "data")
        yield


def save_small(path):
    """The current figure, in 256 colours, which takes a third of the room."""
    plt.savefig(buffer := io.BytesIO(), format="png", dpi=110, bbox_inches="tight")
    shrink(buffer, path)


def shrink(source, path):
    picture = Image.open(source).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        path, optimize=True
    )


def run_page(page, save=False):
    """Run a page's code, and return its text with the output filled in."""
    namespace = {}

    def run(block):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(block["code"], str(page), "exec"), namespace)
        if save and block["figure"]:
            save_small(page.parent / block["figure"])
        plt.close("all")
        if block["text"] is None:
            return block[0]
        start, end = (position - block.start() for position in block.span("text"))
        return block[0][:start] + re.sub(" +\n", "\n", output.getvalue()) + block[0][end:]

    with scratch_folder():
        return BLOCK.sub(run, page.read_text(encoding="utf-8"))


def signature(name, function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name
        not in ("self", "estimated", "unit", "per", "rate", "occasions", "sse", "notes")
        and not parameter.name.startswith("_")
    ]
    return f"{name}{inspect.Signature(parameters)}".replace("=Ellipsis", "=...")


def is_internal(kind, name):
    found = (vars(owner).get(name) for owner in kind.__mro__)
    functions = [getattr(each, key, each) for each in found for key in ("fget", "func", "__func__")]
    return name[0] == "_" or any(hasattr(function, "is_internal") for function in functions)


def members(kind, shown):
    """The public methods and properties that no earlier class has shown."""
    for owner in kind.__mro__:
        if owner.__module__.startswith("spatialres") and owner not in shown:
            shown.add(owner)
            for name, member in vars(owner).items():
                member = getattr(member, "__func__", member)
                value = isinstance(member, property | cached_property)
                if (
                    not is_internal(kind, name)
                    and (value or inspect.isfunction(member))
                    and member.__doc__
                ):
                    call = name if value else signature(name, member)
                    yield f"- `.{call}`: {' '.join(inspect.getdoc(member).split())}"


def entry(name, thing, shown):
    made_by_users = not isinstance(thing, type) or hasattr(thing, "leaves") or "Model" in name
    lines = [f"### {name}", ""]
    if made_by_users:
        lines += [f"`{signature(name, thing)}`", ""]
    lines += [inspect.getdoc(thing), ""]
    if isinstance(thing, type):
        lines += [*members(thing, shown), ""]
    elif inspect.isfunction(thing):
        result = thing.__globals__.get(str(thing.__annotations__.get("return")))
        own = isinstance(result, type) and result.__module__.startswith("spatialres")
        if own and result not in shown and result.__name__ not in sr.__all__:
            lines += [f"Result: {inspect.getdoc(result)}", "", *members(result, shown), ""]
    return "\n".join(lines)


def reference():
    """The text of api.md."""
    parts, shown = [INTRODUCTION], set()
    for title, names in SECTIONS.items():
        parts.append(f"## {title}\n")
        if title == "Correlation structures":
            for base in [
                *reversed(sr.Exponential.__mro__[1:4]),
                sr.AR1.__mro__[2],
                sr.Sum.__base__,
            ]:
                parts += [inspect.getdoc(base), "", *members(base, shown), ""]
        parts += [entry(name, getattr(sr, name), shown) for name in names.split()]
    parts += [f"## Figures\n\n{inspect.getdoc(sr.plot)}\n"]
    parts += [entry(f"plot.{name}", getattr(sr.plot, name), shown) for name in sr.plot.__all__]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(parts))


def main(pages):
    os.makedirs(DOCS / "figures", exist_ok=True)
    (DOCS / "api.md").write_text(reference(), encoding="utf-8")
    for page in pages or DOCS.glob("*.md"):
        page.write_text(run_page(page, save=True), encoding="utf-8")
    if pages:
        return
    with scratch_folder():
        runpy.run_path(str(DOCS.parent / "examples/soil_zinc.py"))
        shrink("output/soil_zinc.png", DOCS / "figures/soil_zinc.png")


if __name__ == "__main__":
    main([Path(name).resolve() for name in sys.argv[1:]])
