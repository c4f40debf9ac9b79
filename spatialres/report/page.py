"""The report: one HTML page that needs no other file."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from spatialres.display import number, p_value
from spatialres.inference.summary import describe_solver
from spatialres.report import tables
from spatialres.report.figures import Drawing, drawings
from spatialres.report.finding import ABOUT_AS_GOOD

if TYPE_CHECKING:
    from spatialres.report.outcome import Outcome


def _embedded(drawing: Drawing) -> dict[str, Any]:
    """As an image rather than inline, so that a figure can never be taken for the page's markup."""
    buffer = io.BytesIO()
    drawing.figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
    return {
        "section": drawing.section,
        "name": drawing.name.replace("-", " "),
        "caption": drawing.caption,
        "wide": drawing.figure.get_figwidth() > 6,
        "source": "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode(),
    }


def render(analysis: Outcome, figures: Iterable[Drawing] | None = None) -> str:
    """The page's text. `figures` saves drawing them again."""
    environment = Environment(
        loader=PackageLoader("spatialres.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=lambda value, digits=4: number(value, digits).replace("-", "−"),
        fixed=lambda value: f"{value:,.2f}".replace("-", "−"),
        p=p_value,
    )
    best, time = analysis.best, analysis.before.time
    space = analysis.before.space and best.estimates.sites.space
    return environment.get_template("report.html.jinja").render(
        analysis=analysis,
        best=best,
        refitted=best is not analysis.independent,
        rows=analysis.independent.estimates.sites.describe(),
        unit=space and space.unit.name,
        distances=space and space.describe(),
        solver=describe_solver(best.estimates),
        clock=time and time.sites.clock.describe(),
        tables=tables.all_tables(analysis),
        overfit=analysis.overfit if time and hasattr(best.correlation, "acf") else None,
        figures=[_embedded(drawing) for drawing in figures or drawings(analysis)],
        about_as_good=ABOUT_AS_GOOD,
        version=version("spatialres"),
    )
