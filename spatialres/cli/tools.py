"""Commands for a column of residuals that the user already has, and for matrices."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import spatialres as sr
from spatialres.cli import shared
from spatialres.cli.shared import PATH
from spatialres.errors import SpatialResError

_FAMILIES = ["exponential", "gaussian", "spherical", "linear", "ratio", "matern"]
_STRUCTURES = {name: name.capitalize() for name in _FAMILIES} | {
    "ar1": "AR1", "arma": "ARMA", "car1": "CAR1", "compound-symmetry": "CompoundSymmetry",
}  # fmt: skip

_source = shared.options(click.argument("file", type=PATH), click.argument("column"))
_outputs = shared.options(
    click.option("-o", "--output", type=PATH, metavar="FIGURE", help="A .png, .svg or .pdf file."),
    click.option("--table", type=PATH, metavar="FILE", help="A .csv, .tsv or .parquet file."),
    shared.as_json,
)


def _numbers(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    try:
        return text and [float(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not numbers separated by commas.") from None


def _given(given: dict[str, Any], *names: str) -> dict[str, Any]:
    """Only what the user gave, so that the library's defaults hold."""
    return {name: given[name] for name in names if given[name] is not None}


def _load(file: Path, given: dict[str, Any]) -> Any:
    from spatialres.files.writing import FIGURES, TABLES

    inputs = [file, given.get("outline")]
    shared.check_outputs(inputs, (given["output"], FIGURES), (given.get("table"), TABLES))
    return shared.load(file, given)


def _write(given: dict[str, Any], table: Any, *drawing: Any, **sharing: Any) -> list[Path | None]:
    from spatialres.files.writing import staged, write_figure, write_table

    with staged() as stage:
        if given.get("table"):
            write_table(table, stage(given["table"]))
        if given["output"]:
            from spatialres.report.figures import draw

            write_figure(draw(*drawing, **sharing), stage(given["output"]))
    return [given["output"], given.get("table")]


@click.command()
@_source
@shared.in_space
@click.option("--time", metavar="COLUMN", help="Without coordinates: take the lags in time.")
@shared.in_groups
@click.option("--cutoff", type=float, help="By default a third of the bounding box's diagonal.")
@click.option("--bins", help="A count (15), edges such as 0,50,200, or a rule such as sturges.")
@click.option("--directions", callback=_numbers, help="Azimuths, such as 0,45,90,135.")
@click.option("--tolerance", type=float, help="The half-angle about each direction.")
@click.option("--bandwidth", type=float, help="The greatest distance from a direction's axis.")
@click.option("--estimator", help="matheron (the default), cressie, dowd, genton or genton_signed.")
@click.option(
    "--model",
    type=click.Choice([*_FAMILIES, "best"], case_sensitive=False),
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
    data, bins = _load(file, given), given["bins"]
    if bins is not None and not bins[:1].isalpha():
        try:
            given["bins"] = [float(edge) for edge in bins.split(",")] if "," in bins else int(bins)
        except ValueError:
            raise SpatialResError(f"--bins is {bins!r}; give a count, edges or a rule.") from None
    binning = _given(given, "cutoff", "bins", "directions", "tolerance", "bandwidth", "estimator")
    result = sr.variogram(data, column, **binning, **shared.where(given))
    names = given["model"] or ["best"] * given["anisotropic"]
    models = [
        result.fit(None if n == "best" else n, anisotropic=given["anisotropic"]) for n in names
    ]
    count = max(len(result.directions), 1)
    columns = 1 if count == 1 else 2 if count <= 4 else 3
    size = (6.0, 4.2) if count == 1 else (3.8 * columns, 3.0 * -(-count // columns))
    table = result.table if result.directions else result.table.drop(columns="direction")
    written = _write(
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
    data, outline = _load(file, given), shared.load_outline(given["outline"], given)
    where = shared.where(given)
    written = _write(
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

    data, where = _load(file, given), shared.where(given)
    full = sr.acf(data, column, **_given(given, "lags", "alpha", "adjust"), **where)
    pattern = sr.signature(data, column, **_given(given, "lags", "alpha"), **where)
    table = full.table.rename(columns={"value": "acf"}).drop(columns="tested")
    table.insert(2, "pacf", partial_of(full).table["value"])
    table["p_ljung_box"] = sr.ljung_box(data, column, lags=len(table), **where)["p"].to_numpy()

    def paint(axes: Any) -> None:
        sr.plot.acf(full, period=pattern.period, ax=axes[0])
        sr.plot.pacf(full, period=pattern.period, ax=axes[1])

    written = _write(given, table, paint, (9.0, 3.6), 2, 2)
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


@click.command()
@click.argument("file", type=PATH)
@click.argument(
    "structure", type=click.Choice(list(_STRUCTURES), case_sensitive=False), metavar="STRUCTURE"
)
@shared.in_space
@shared.in_time
@shared.in_groups
@click.option("--range", type=float, help="In the unit of the CRS; km for degrees.")
@click.option("--nugget", type=float, help="A share of the variance; 0 for none.")
@click.option("--smoothness", type=float, help="For matern.")
@click.option("--azimuth", type=float, help="Of the long axis, in degrees from north.")
@click.option("--axis-ratio", type=float, help="The short axis over the long.")
@click.option("--phi", type=float, help="For ar1 and car1.")
@click.option("--ar", callback=_numbers, help="For arma, such as 0.9,-0.6.")
@click.option("--ma", callback=_numbers, help="For arma.")
@click.option("--order", type=int, nargs=2, metavar="P Q", help="For arma with --formula.")
@click.option("--rho", type=float, help="For compound-symmetry.")
@click.option("--formula", help="Estimate the parameters that are not given, from this regression.")
@click.option(
    "--labels", metavar="COLUMN", help="Name the rows by this column, not by their lines."
)
@click.option(
    "-o",
    "--output",
    "table",
    type=PATH,
    metavar="FILE",
    help="A .csv, .tsv or .parquet file; matrix.csv without --json.",
)
@click.option("--figure", "output", type=PATH, metavar="FIGURE", help="A .png, .svg or .pdf file.")
@shared.as_json
@shared.reading
def matrix(file: Path, structure: str, **given: Any) -> None:
    """Write the correlation matrix of a file's rows.

    STRUCTURE is exponential, gaussian, spherical, linear, ratio, matern, ar1, arma, car1 or
    compound-symmetry.

    \b
    Example:
      spatialres matrix meuse.csv exponential --range 200 --nugget 0.25 --coords x y -o R.csv
    """
    from dataclasses import fields

    from spatialres.errors import check_memory, listed
    from spatialres.sites.columns import column

    if not given["table"] and not given["as_json"]:
        given["table"] = Path("matrix.csv")
    data, where, kind = _load(file, given), shared.where(given), getattr(sr, _STRUCTURES[structure])
    names = ("range", "nugget", "smoothness", "azimuth", "axis_ratio", "phi", "ar", "ma", "rho")
    values = _given(given, *names) | dict(zip("pq", given["order"] or (), strict=False))
    if foreign := set(values) - {field.name for field in fields(kind)}:
        raise SpatialResError(f"{structure} has no {listed(sorted(foreign))}.")
    check_memory(
        100.0 * len(data) ** 2,
        f"Writing a matrix of {len(data):,} rows",
        "analyze fits without one.",
    )
    if given["labels"]:
        data = data.set_axis(column(data, given["labels"], as_names=True), axis="index")
        if not data.index.is_unique:
            raise SpatialResError(
                f"--labels needs a different value in each row of {given['labels']!r}."
            )
    correlation = kind(**values)
    if given["formula"]:
        fit = sr.gls(given["formula"], data, correlation, **where)
        correlation, data, where = fit.correlation, fit, {}
    result = correlation.matrix(data, **where)
    table = result.rename_axis(index=result.index.name or "row", columns=None)
    written = _write(given, table, lambda ax: sr.plot.matrix(result, ax=ax), (5.6, 4.8))

    def numbers() -> dict[str, Any]:
        labels, rows = [str(label) for label in result.index], result.to_numpy().tolist()
        return {
            "structure": correlation.name,
            **correlation.parameters,
            "labels": labels,
            "matrix": rows,
        }

    shared.finish(
        numbers if given["as_json"] else None, [f"{correlation}: {len(result):,} rows"], written
    )
