"""GeoTIFF and NetCDF files."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spatialres.data.files.options import Options
from spatialres.data.files.sources import choose, gdal_path
from spatialres.data.sites.columns import CODES_GIVEN, missing_codes
from spatialres.data.sites.crs import parse_crs
from spatialres.data.sites.rasters import (
    ROTATED,
    Raster,
    band_names,
    georeferenced,
    raster_library,
)
from spatialres.errors import SpatialResError, check_memory

GEOTIFF, NETCDF = (".tif", ".tiff"), (".nc", ".nc4")
RASTERS = GEOTIFF + NETCDF

_MOST_LOADED = 2**28  # A larger NetCDF file stays on disk until its values are used.


def read_raster(path: Path, options: Options) -> Any:
    """A DataArray for one variable or band, and a Dataset for several."""
    codes = None if options.missing is None else missing_codes(options.missing)[1]
    reader = _read_geotiff if path.suffix.lower() in GEOTIFF else _read_netcdf
    data = reader(path, options.layer, codes or [])
    for each in data.data_vars.values() if codes is not None else ():
        each.attrs[CODES_GIVEN] = 1
    for each in data.data_vars.values() if "crs" in data.attrs else ():
        each.attrs.setdefault("crs", data.attrs["crs"])
    if len(data.data_vars) > 1:
        return data
    (only,) = data.data_vars.values()
    return only


def _read_geotiff(path: Path, layer: str | None, codes: list[float]) -> Any:
    xarray, rasterio = raster_library("xarray"), raster_library("rasterio")
    with gdal_path(path) as plain, warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(plain, driver="GTiff") as file:
            grid = file.transform
            if grid.b or grid.d or (grid.is_identity and (file.gcps[0] or file.rpcs)):
                raise SpatialResError(f"The grid of {path.name} {ROTATED}.")
            numbered = band_names((), file.indexes)
            names = band_names(file.descriptions, file.indexes)
            if file.count == 1 and names == numbered and path.stem.isidentifier():
                names = [path.stem]
            names = numbered if {"x", "y"} & set(names) else names
            wanted = names if layer is None else [choose(path, "band", names, layer)]
            size = 8.0 * file.width * file.height * (len(wanted) + 1)
            check_memory(size, f"Reading {path.name}", "Crop it, or choose a band with layer=.")
            bands = {name: (("y", "x"), _band(file, names.index(name), codes)) for name in wanted}
            x = grid.c + grid.a * (np.arange(file.width) + 0.5)
            y = grid.f + grid.e * (np.arange(file.height) + 0.5)
            crs = parse_crs(file.crs.to_wkt() if file.crs else None)
    return georeferenced(xarray.Dataset(bands, {"y": y, "x": x}), ("x", "y"), crs)


def _band(file: Any, position: int, codes: list[float]) -> np.ndarray:
    stored = file.read(position + 1, masked=True)
    if stored.dtype.kind == "c":
        raise SpatialResError(
            "The raster holds complex numbers. Take their modulus or angle first."
        )
    scale, offset = file.scales[position], file.offsets[position]
    single = stored.dtype == np.float32 and (scale, offset) == (1, 0)
    values = stored.data.astype(np.float32 if single else float, copy=False)
    values[np.ma.getmaskarray(stored) | np.isin(values, np.array(codes, values.dtype))] = np.nan
    return values if (scale, offset) == (1, 0) else values * scale + offset


def _read_netcdf(path: Path, layer: str | None, codes: list[float]) -> Any:
    xarray, _ = raster_library("xarray"), raster_library("netCDF4")
    with xarray.open_dataset(path.absolute(), engine="netcdf4", decode_coords="all") as whole:
        data = whole.set_coords([name for name, each in whole.items() if not each.ndim])
        names = list(data.data_vars)
        data = data if layer is None and names else data[[choose(path, "variable", names, layer)]]
        data = data.load() if data.nbytes < _MOST_LOADED else data
        for name, each in list(data.items()) if codes else ():
            if each.dtype.kind in "iuf":
                data[name] = _without(each, codes)
    return data


def _without(array: Any, codes: list[float]) -> Any:
    """The codes are stored values, which xarray has already unpacked."""
    values, stored = array.to_numpy(), np.dtype(array.encoding.get("dtype", array.dtype))
    unpacked = np.array(codes, stored if stored.kind == "f" else float)
    if values.dtype.kind == "f":  # In xarray's precision and order, so that they round alike.
        unpacked = unpacked.astype(values.dtype)
        unpacked *= array.encoding.get("scale_factor", 1)
        unpacked += array.encoding.get("add_offset", 0)
    absent = np.isin(values, unpacked)
    found = array.copy(data=np.where(absent, np.nan, values))
    found.encoding = {key: value for key, value in array.encoding.items() if key == "grid_mapping"}
    return found


def write_raster(data: Any, path: Path) -> None:
    """Write by the path's suffix. A GeoTIFF has a named band for each variable at each time."""
    if path.suffix.lower() in NETCDF:
        raster_library("netCDF4")
        data.to_netcdf(path, engine="netcdf4")
        return
    rasterio, raster = raster_library("rasterio"), Raster.of(data)
    assert raster.steps is not None
    (dx, dy), (height, width) = raster.steps, raster.shape[-2:]
    steps = [data.indexes[name].astype(str) for name in raster.others]
    labels = pd.MultiIndex.from_product([raster.names, *steps])
    bands = np.stack([raster.values(name) for name in raster.names]).reshape(-1, height, width)
    profile = {
        "driver": "GTiff",
        "width": width,
        "height": height,
        "count": len(bands),
        "dtype": "float64",
        "crs": raster.crs and raster.crs.to_wkt(),
        "transform": rasterio.Affine(dx, 0, raster.x[0] - dx / 2, 0, dy, raster.y[0] - dy / 2),
        "nodata": np.nan,
        "compress": "deflate",
        "interleave": "band",
        "bigtiff": "if_safer",
    }
    with rasterio.MemoryFile() as memory, warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with memory.open(**profile) as file:
            file.write(bands)
            file.descriptions = [" ".join(label) for label in labels]
            file.update_tags(**data.attrs)
        path.write_bytes(memory.read())
