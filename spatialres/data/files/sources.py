"""Workbooks, Parquet and layers, as their libraries give them."""

from __future__ import annotations

import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from spatialres.data.files.grid import Amounts, Grid
from spatialres.data.files.header import SEARCHED, find_header, is_value
from spatialres.data.files.options import Options
from spatialres.errors import SpatialResError, listed


def choose(path: Path, kind: str, names: Sequence[str], wanted: str | None) -> str:
    """The layer or sheet that was named, or the only one."""
    matches = [name for name in names if wanted is None or name == wanted]
    matches = matches or [name for name in names if name.casefold() == str(wanted).casefold()]
    if len(matches) == 1:
        return matches[0]
    if not names:
        raise SpatialResError(f"{path.name} holds no {kind} with a table.")
    problem = f"several {kind}s" if wanted is None else f"no {kind} {wanted!r}"
    raise SpatialResError(
        f"{path.name} has {problem}. Choose with layer= (--layer): {listed(map(repr, names), 20)}."
    )


def read_workbook(path: Path, options: Options) -> Grid:
    """The table in a sheet. Formulas give their saved values."""
    from python_calamine import CalamineWorkbook

    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)

    def cells(name: str, most: int | None = None) -> list[list[str]]:
        rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False, nrows=most)
        columns = map(_without_drift, zip(*rows, strict=True))
        mark = options.decimal or "."
        return [[_text(cell, mark) for cell in row] for row in zip(*columns, strict=True)]

    names = book.sheet_names
    if options.layer is None and len(names) > 1:  # A sheet of notes has no rows of numbers.
        names = [n for n in names if sum(any(map(is_value, r)) for r in cells(n, SEARCHED)) >= 3]
    rows = dict(enumerate(cells(choose(path, "sheet", names, options.layer)), 1))
    # Names that the user gives start at the first column that is used.
    left = next((k for k, cells in enumerate(zip(*rows.values(), strict=True)) if any(cells)), 0)
    rows = {line: row[left:] for line, row in rows.items()}
    head = dict(islice(rows.items(), SEARCHED + max(options.header_lines, default=0)))
    header = find_header(head, len(rows.get(1, [])), options, path.name)
    top = max([header.line, *header.below])
    grid = Grid(header, head, "workbook", Amounts())
    grid.add_rows({line: row for line, row in rows.items() if line > top})
    grid.close()
    return grid


def _text(cell: Any, mark: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", mark)
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, timedelta):
        hours, rest = divmod(abs(cell), timedelta(hours=1))
        return f"{'-' * (cell.days < 0)}{hours:02}{str(rest).removeprefix('0')}"
    return str(cell).strip()


def _without_drift(column: tuple[Any, ...]) -> Sequence[Any]:
    """Times filled down a sheet drift from their whole second by milliseconds."""
    parts = {
        k: cell.microsecond if isinstance(cell, datetime) else cell.microseconds
        for k, cell in enumerate(column)
        if isinstance(cell, datetime | timedelta)
    }
    drifts = {k: (part + 500_000) % 1_000_000 - 500_000 for k, part in parts.items() if part}
    if not drifts or max(map(abs, drifts.values())) >= 50_000:  # Or they count fractions.
        return column
    return [
        cell - timedelta(microseconds=drifts[k]) if k in drifts else cell
        for k, cell in enumerate(column)
    ]


def read_parquet(path: Path) -> pd.DataFrame:
    """A frame, with geometry if the file has it."""
    from pyarrow import parquet

    if b"geo" not in (parquet.read_schema(path).metadata or {}):
        return pd.read_parquet(path)
    import geopandas

    return geopandas.read_parquet(path)


def read_layer(path: Path, options: Options) -> pd.DataFrame:
    """The layer that was named, or the only one."""
    import geopandas

    with gdal_path(path) as plain:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                names = [Path(n) for n in archive.namelist() if not n.startswith("__MACOSX")]
            shapefiles = {name.stem: name for name in names if name.suffix.lower() == ".shp"}
            member = shapefiles[choose(path, "shapefile", list(shapefiles), options.layer)]
            source = f"/vsizip/{{{plain}}}/{member.as_posix()}"
            return geopandas.read_file(source, encoding=options.encoding)
        layers = [name for name in geopandas.list_layers(plain)["name"] if name != "layer_styles"]
        layer = choose(path, "layer", layers, options.layer)
        return geopandas.read_file(plain, layer=layer, encoding=options.encoding)


@contextmanager
def gdal_path(path: Path) -> Iterator[Path]:
    """A path to the file, or to a copy of it, in which pyogrio sees no archive or address."""
    if not set(str(path := path.absolute())) & set("!;?#"):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        stem = re.sub("[!;?#]", "_", path.stem)
        for part in path.parent.iterdir():  # A Shapefile has several.
            if part.stem == path.stem and part.is_file():
                shutil.copyfile(part, Path(folder, stem + part.suffix))
        yield Path(folder, stem + path.suffix)
