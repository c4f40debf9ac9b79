"""The one reader of users' files."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
from pandas.api import types

from spatialres.data.files import sources
from spatialres.data.files.cells import typed
from spatialres.data.files.footers import trim_footer
from spatialres.data.files.grid import Grid
from spatialres.data.files.options import Options
from spatialres.data.files.strings import clean, cleaned
from spatialres.data.files.text import read_text
from spatialres.data.sites.columns import UNREAD
from spatialres.errors import SpatialResError, listed

_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".geoparquet", ".pq")
_LAYERS = (".gpkg", ".shp", ".zip", ".geojson", ".json", ".fgb")
_APPLIES = {
    "layer": _WORKBOOKS + _LAYERS,
    "encoding": _TEXT + _LAYERS,
    "header": _TEXT + _WORKBOOKS,
    "skipfooter": _TEXT + _WORKBOOKS,
}


class Table(NamedTuple):
    """What a file holds. The rows of a text file or sheet are labelled by their lines."""

    frame: pd.DataFrame
    note: str | None  # What was set aside.
    written: dict[int, Any]  # By position, the text columns as they came, if asked for.


def read(
    path: str | PathLike[str],
    *,
    layer: str | None = None,
    encoding: str | None = None,
    header: int | Sequence[int] | Sequence[str] | None = None,
    skipfooter: int | None = None,
    missing: Any = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    date_format: str | Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Read CSV, TSV, Excel, Parquet, GeoPackage, Shapefile (zipped too) or GeoJSON.

    A file with geometry gives a GeoDataFrame. Separators, decimal commas, titles, comments,
    missing values and dates need no option, and a warning names the lines that were set aside.
    A column with two readings stays text, with a warning, and is refused when it is used.

    `header` is the line of the names, counted from 1; or a list of that line and the lines of
    units; or the names themselves; or False. `skipfooter` counts the last rows to leave out.
    `missing` is one or more codes, such as -9999. `date_format` is a strptime format, or a
    mapping of columns to formats. `layer` names a layer or sheet, and `decimal` is "." or ",".
    """
    options = Options(layer, encoding, header, skipfooter, missing, decimal, dayfirst, date_format)
    frame, note, _ = read_file(Path(path), options)
    for message in filter(None, [note, *frame.attrs.get(UNREAD, {}).values()]):
        warnings.warn(message, stacklevel=2)
    if frame.index.name == "line":
        frame.index = pd.RangeIndex(len(frame))
    return frame


def read_file(path: Path, options: Options, keep_written: bool = False) -> Table:
    """As `read`, but with what a command needs besides the frame."""
    path = path.expanduser()
    if not path.is_file():
        raise SpatialResError(f"There is no file {path}.")
    if not path.stat().st_size:
        raise SpatialResError(f"{path.name} is empty.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in (known := _TEXT + _WORKBOOKS + _PARQUET + _LAYERS):
        raise SpatialResError(
            f"{path.name} is not a kind of file that can be read: {listed(known, 30)}."
        )
    for option, suffixes in _APPLIES.items():
        excused = options.shared and option == "encoding"
        if getattr(options, option) is not None and suffix not in suffixes and not excused:
            raise SpatialResError(f"{option}= (--{option}) does not apply to a {suffix} file.")
    try:
        if suffix in _TEXT + _WORKBOOKS:
            text = suffix in _TEXT
            grid = (
                read_text(path, options, keep_written)
                if text
                else sources.read_workbook(path, options)
            )
            frame, note, texts = _from_grid(grid, options, path.name)
            kind, mark = grid.kind, grid.amounts.mark
            del grid  # Each column's text is freed as it is converted.
        else:
            kind, mark, note, parquet = "typed", ".", None, suffix in _PARQUET
            frame = sources.read_parquet(path) if parquet else sources.read_layer(path, options)
            frame = frame.rename(columns=lambda name: clean(str(name)))
            texts = _text_columns(frame)
    except (SpatialResError, MemoryError):
        raise
    except UnicodeError:
        raise SpatialResError(
            f"{path.name} is not in the encoding {options.encoding or 'UTF-8'}. Name its "
            "encoding, as in encoding='cp1252' (--encoding cp1252) for Windows, or 'utf-16' for "
            "Unicode text."
        ) from None
    except Exception as error:  # Each format's library has errors of its own.
        raise SpatialResError(f"{path.name} cannot be read as a {suffix} file: {error}") from error
    written = dict(texts) if keep_written else {}
    return Table(typed(frame, texts, options, kind, mark), note, written)


def _text_columns(frame: pd.DataFrame) -> dict[int, Any]:
    return {
        position: pa.chunked_array([pa.array(values.astype(object), pa.string(), from_pandas=True)])
        for position, (_, values) in enumerate(frame.items())
        if values.dtype.kind in "OU" and types.infer_dtype(values) == "string"
    }


def _from_grid(grid: Grid, options: Options, name: str) -> Table:
    """An empty frame with the table's names and lines, and the cells for it."""
    rows = len(grid.lines)
    trim_footer(grid, options, name)
    names = [clean(" ".join(heading.split())) for heading in grid.header.names]
    if (line := min(grid.ragged, default=0)) and line in grid.lines:
        left = rows - grid.lines.get_loc(line)
        raise SpatialResError(
            f"Line {line} of {name} has {grid.ragged[line]} cells, and the header has "
            f"{len(names)}. Look for a missing or extra separator there, or write NA in a blank "
            f"cell between spaces. If the table has ended, give skipfooter={left} "
            f"(--skipfooter {left})."
        )
    if not len(grid.lines):
        raise SpatialResError(f"{name} has a header but no rows.")
    used = [
        k
        for k, column in enumerate(grid.columns)
        if names[k] or column.type != "string" or cleaned(column, [""]).null_count < len(column)
    ]
    frame = pd.DataFrame(False, grid.lines, [names[k] or f"column_{k + 1}" for k in used])
    if options.names and grid.header.line:
        grid.aside["the file's own header"] = [grid.header.line]
    note = f"Set aside in {name}: {'; '.join(notes)}." if (notes := grid.notes()) else None
    return Table(frame, note, dict(enumerate(grid.columns[k] for k in used)))
