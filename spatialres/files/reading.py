"""The one reader of users' files."""

from __future__ import annotations

import zipfile
from os import PathLike
from pathlib import Path

import pandas as pd

from spatialres.errors import SpatialResError, listed
from spatialres.files import grids
from spatialres.files.cells import Spelling, typed

_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".geoparquet", ".pq")
_LAYERS = (".gpkg", ".shp", ".zip", ".geojson", ".json", ".fgb")


def read(
    path: str | PathLike[str],
    *,
    layer: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
) -> pd.DataFrame:
    """Read CSV, TSV, Excel, Parquet, GeoPackage, Shapefile (zipped too) or GeoJSON.

    A file with geometry gives a GeoDataFrame. Separators, decimal commas, title rows, missing
    values and dates are recognised. What is ambiguous raises an error naming the option that
    settles it: `layer` (or sheet), `encoding`, `decimal` ("." or ","), or `dayfirst`.
    """
    frame = read_file(Path(path), layer, encoding, Spelling(decimal, dayfirst, strict=True))
    return frame.reset_index(drop=True) if frame.index.name == "line" else frame


def read_file(
    path: Path, layer: str | None, encoding: str | None, spelling: Spelling
) -> pd.DataFrame:
    """As `read`, but the rows of a text file or sheet are labelled by their lines."""
    if spelling.decimal not in (None, ".", ","):
        raise SpatialResError(f"decimal is '.' or ',', not {spelling.decimal!r}.")
    path = path.expanduser()
    if not path.is_file():
        raise SpatialResError(f"There is no file {path}.")
    if not path.stat().st_size:
        raise SpatialResError(f"{path.name} is empty.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if layer is not None and suffix not in _WORKBOOKS + _LAYERS:
        raise SpatialResError(f"{path.name} has no layers or sheets to choose from.")
    try:
        if suffix in _TEXT:
            return typed(grids.read_text(path, encoding), spelling, all_text=True)
        if suffix in _WORKBOOKS:
            return typed(grids.read_workbook(path, layer), spelling, all_text=True)
        if suffix in _PARQUET:
            return typed(_read_parquet(path), spelling, all_text=False)
        if suffix in _LAYERS:
            return typed(_read_layer(path, layer, encoding), spelling, all_text=False)
    except SpatialResError:
        raise
    except UnicodeError:
        raise SpatialResError(
            f"{path.name} is not in the encoding {encoding or 'UTF-8'}. Name its encoding, as in "
            "encoding='cp1252' (--encoding cp1252) for Windows, or 'utf-16' for Unicode text."
        ) from None
    except Exception as error:  # Each format's library has errors of its own.
        raise SpatialResError(f"{path.name} cannot be read as a {suffix} file: {error}") from error
    known = listed(_TEXT + _WORKBOOKS + _PARQUET + _LAYERS, 30)
    raise SpatialResError(f"{path.name} is not a kind of file that can be read: {known}.")


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    if b"geo" not in (parquet.read_schema(path).metadata or {}):
        return pd.read_parquet(path)
    import geopandas

    return geopandas.read_parquet(path)


def _read_layer(path: Path, layer: str | None, encoding: str | None) -> pd.DataFrame:
    import geopandas

    source = str(path.absolute())
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [Path(name) for name in archive.namelist() if not name.startswith("__MACOSX")]
        shapefiles = {name.stem: name for name in names if name.suffix.lower() == ".shp"}
        member = shapefiles[grids.choose(path, "shapefile", list(shapefiles), layer)]
        return geopandas.read_file(f"/vsizip/{{{source}}}/{member.as_posix()}", encoding=encoding)
    layers = [name for name in geopandas.list_layers(source)["name"] if name != "layer_styles"]
    return geopandas.read_file(
        source, layer=grids.choose(path, "layer", layers, layer), encoding=encoding
    )
