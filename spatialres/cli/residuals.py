"""Commands for a column of residuals that the user already has."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import spatialres as sr
from spatialres.cli import shared
from spatialres.cli.shared import PATH
from spatialres.errors import SpatialResError

_source = shared.options(click.argument("file", type=PATH), click.argument("column"))
_outputs = shared.options(
    click.option("-o", "--output", type=PATH, metavar="FIGURE", help="A .png, .svg or .pdf file."),
    click.option("--table", type=PATH, metavar="FILE", help="A .csv, .tsv or .parquet file."),
    shared.as_json,
)


@click.command()
@_source
@shared.in_space
@click.option("--time", metavar="COLUMN", help="Without coordinates: take the lags in time.")
@shared.in_groups
@click.option("--cutoff", type=float, help="By default a third of the bounding box's diagonal.")
@click.option("--bins", help="A count (15), edges such as 0,50,200, or a rule such as sturges.")
@click.option("--directions", callback=shared.number_list, help="Azimuths, such as 0,45,90,135.")
@click.option("--tolerance", type=float, help="The half-angle about each direction.")
@click.option("--bandwidth", type=float, help="The greatest distance from a direction's axis.")
@click.option("--estimator", help="matheron (the default), cressie, dowd, genton or genton_signed.")
@click.option(
    "--model",
    type=click.Choice([*shared.FUNCTIONS, "best"], case_sensitive=False),
    multiple=True,
    help="Fit this model; may be repeated.",
)
@click.option("--anisotropic", is_flag=True, help="Let the model's range vary with the directions.")
@_outputs
@shared.reading
def variogram(file: Path, column: str, **given: Any) -> None:
    """The semivariogram of a column, with fitted models.

    \b
    Example:
      spatialres variogram meuse.csv elev --coords x y --crs 28992 --model spherical -o elev.png
    """
    data, bins = shared.load_checked(file, given), given["bins"]
    if bins is not None and not bins[:1].isalpha():
        try:
            given["bins"] = [float(edge) for edge in bins.split(",")] if "," in bins else int(bins)
        except ValueError:
            raise SpatialResError(f"--bins is {bins!r}; give a count, edges or a rule.") from None
    binning = shared.only_given(
        given, "cutoff", "bins", "directions", "tolerance", "bandwidth", "estimator"
    )
    result = sr.variogram(data, column, **binning, **shared.where(given))
    names = given["model"] or ["best"] * given["anisotropic"]
    models = [
        result.fit(None if n == "best" else n, anisotropic=given["anisotropic"]) for n in names
    ]
    count = max(len(result.directions), 1)
    columns = 1 if count == 1 else 2 if count <= 4 else 3
    size = (6.0, 4.2) if count == 1 else (3.8 * columns, 3.0 * -(-count // columns))
    table = result.table if result.directions else result.table.drop(columns="direction")
    written = shared.write_outputs(
        given, table, lambda ax: sr.plot.variogram(result, models, ax=ax), size, count, columns
    )
    fields = ["name", "nugget", "partial_sill", "sill", "range", "practical_range"]
    fields += ["smoothness", "azimuth", "axis_ratio", "sse", "notes"]
    numbers = {
        "column": column,
        "unit": result.unit.name,
        "cutoff": result.cutoff,
        "estimator": result.estimator,
        "bins": table.to_dict("records"),
        "models": [{name: getattr(model, name) for name in fields} for model in models],
        "notes": result.notes,
    }
    shared.finish((lambda: numbers) if given["as_json"] else None, [result, *models], written)


@click.command()
@_source
@shared.in_space
@shared.outline_file
@click.option(
    "-o",
    "--output",
    type=PATH,
    default="bubble.png",
    show_default=True,
    help="A .png, .svg or .pdf file.",
)
@shared.reading
def bubble(file: Path, column: str, **given: Any) -> None:
    """A map of a column: area by size, colour by sign.

    \b
    Example:
      spatialres bubble residuals.gpkg normalized --outline field.gpkg -o map.pdf
    """
    data, outline = shared.load_checked(file, given), shared.load_outline(given["outline"], given)
    where = shared.where(given)
    written = shared.write_outputs(
        given,
        None,
        lambda ax: sr.plot.bubble(data, column, outline=outline, ax=ax, **where),
        (6.4, 5.0),
    )
    shared.finish(None, [], written)


@click.command()
@_source
@shared.in_time
@shared.in_groups
@click.option("--lags", type=int, help="How many; by default 10·log10(rows).")
@click.option("--alpha", type=float, help="The level of the bands (0.05).")
@click.option("--adjust", help="The bands' correction: bonferroni (the default), sidak or none.")
@_outputs
@shared.reading
def acf(file: Path, column: str, **given: Any) -> None:
    """The ACF and PACF of a column, and the pattern that they show.

    \b
    Example:
      spatialres acf lake_huron.csv level --time year -o acf.svg
    """
    from spatialres.diagnostics.autocorrelation import partial_of
    from spatialres.display import formatted

    data, where = shared.load_checked(file, given), shared.where(given)
    full = sr.acf(data, column, **shared.only_given(given, "lags", "alpha", "adjust"), **where)
    pattern = sr.signature(data, column, **shared.only_given(given, "lags", "alpha"), **where)
    table = full.table.rename(columns={"value": "acf"}).drop(columns="tested")
    table.insert(2, "pacf", partial_of(full).table["value"])
    table["p_ljung_box"] = sr.ljung_box(data, column, lags=len(table), **where)["p"].to_numpy()

    def paint(axes: Any) -> None:
        sr.plot.acf(full, period=pattern.period, ax=axes[0])
        sr.plot.pacf(full, period=pattern.period, ax=axes[1])

    written = shared.write_outputs(given, table, paint, (9.0, 3.6), 2, 2)
    numbers = {
        name: getattr(pattern, name) for name in ("pattern", "order", "period", "reason", "advice")
    }
    numbers |= {"column": column, "step": full.step, "lags": table.to_dict("records")}
    text = [
        f"ACF and PACF of {column}\n{full.rows}",
        formatted(table).to_string(index=False),
        pattern,
    ]
    shared.finish((lambda: numbers) if given["as_json"] else None, text, written)
