"""A computation on a raster's cells, done a tile at a time so that its memory stays small.

The tiles depend on the raster's shape alone. So the result is the same whether it is held in
memory, left to Dask, run on an executor or written to a file.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sized
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from spatialres.data.sites.rasters import Origin, Raster, Window
from spatialres.messages.errors import check_memory
from spatialres.numerics.arrays import Floats
from spatialres.numerics.parallel import Executor, in_turn

if TYPE_CHECKING:
    from xarray import Dataset

# Kriging a tile of this many rows takes about 150 MB, and long enough to outweigh its setting up.
TILE_ROWS = 2**18
_MANY_CELLS = 10**7  # The results may not fit in memory, which one cell shows sooner than a tile.
BLOCK = 16  # The sides of a GeoTIFF's blocks are multiples of this, and so those of a tile are.


class Results(NamedTuple):
    """Arrays along a raster's `dims`. There are none if there was nothing to compute."""

    layers: dict[Hashable, Floats]
    attrs: dict[Hashable, object]


@dataclass(frozen=True, eq=False)
class Tiling:
    """`compute` takes a frame of cells, and gives columns of numbers for some or all of them."""

    raster: Raster
    compute: Callable[[pd.DataFrame], pd.DataFrame]
    rows: int = TILE_ROWS  # About how many a tile has, counting each cell once for each time.

    @property
    def side(self) -> int:
        steps = math.prod(self.raster.shape[:-2])
        return max(math.isqrt(self.rows // steps) // BLOCK, 1) * BLOCK

    @property
    def windows(self) -> list[Window]:
        height, width = self.raster.shape[-2:]
        if math.prod(self.raster.shape) <= self.rows:
            return [Window(slice(0, height), slice(0, width))]
        down, across = (
            [slice(k, min(k + self.side, size)) for k in range(0, size, self.side)]
            for size in (height, width)
        )
        return [Window(rows, columns) for rows in down for columns in across]

    def tiles(self, executor: Executor | None = None) -> Iterator[tuple[Window, Results]]:
        """Each window, with its results."""
        parts = [self.raster.part(window) for window in self.windows]
        shared = self.compute, len(parts) == 1
        results = in_turn(_computed, shared, parts, executor=executor, label="Mapping")
        return zip(self.windows, results, strict=True)

    def loaded(self, executor: Executor | None = None) -> Results:
        """The results, in memory."""
        layers: dict[Hashable, Floats] = {}
        attrs: dict[Hashable, object] = {}
        if math.prod(self.raster.shape) > _MANY_CELLS:
            middle = Window(*(slice(size // 2, size // 2 + 1) for size in self.raster.shape[-2:]))
            self._check_memory(_computed((self.compute, False), self.raster.part(middle)).layers)
        for window, (own, own_attrs) in self.tiles(executor):
            if own and not layers:
                self._check_memory(own)
                layers, attrs = (
                    {name: np.full(self.raster.shape, np.nan) for name in own},
                    own_attrs,
                )
            for name, values in own.items():
                layers[name][(..., *window)] = values
        return Results(layers, attrs)

    def _check_memory(self, layers: Sized) -> None:
        check_memory(
            8.0 * math.prod(self.raster.shape) * len(layers),
            f"A map of {math.prod(self.raster.shape):,} cells",
            "Write it to a file with fit.map(path=), or pass a raster that Dask holds.",
        )

    def deferred(self) -> Results:
        """The results as Dask arrays, with a chunk for each tile."""
        import dask.array
        import xarray

        raster, (x, y), first = self.raster, self.raster.axes, self.windows[0]
        # This gives the names of the results, and shows a mistake now and not when they are used.
        trial = self.compute(raster.part(Window(slice(0, 1), slice(0, 1))).frame(tile=True))
        chunks = dict.fromkeys(raster.layers.dims, -1) | {y: first.rows.stop, x: first.columns.stop}
        # Each chunk learns where it lies from its coordinates, which number the cells meanwhile.
        numbers = {x: np.arange(len(raster.x)), y: np.arange(len(raster.y))}
        source = raster.layers.assign_coords(numbers).chunk(chunks)
        empty = dask.array.empty(raster.shape, chunks=[chunks[name] for name in raster.dims])
        template = xarray.Dataset(dict.fromkeys(trial.columns, (raster.dims, empty)), numbers)
        bare = replace(raster, layers=raster.layers.isel({x: slice(0), y: slice(0)}).compute())
        work = partial(_of_chunk, (self.compute, len(self.windows) == 1), bare)
        result = xarray.map_blocks(work, source, template=template)
        return Results({name: each.data for name, each in result.items()}, trial.attrs)


_Shared = tuple[Callable[[pd.DataFrame], pd.DataFrame], bool]


def _computed(shared: _Shared, part: Raster) -> Results:
    compute, whole = shared
    cells = part.frame(tile=not whole)
    table = compute(cells)
    attrs, table = table.attrs, table.reindex(cells.index)
    layers = {name: values.to_numpy(float).reshape(part.shape) for name, values in table.items()}
    return Results(layers, attrs)


def _of_chunk(shared: _Shared, bare: Raster, chunk: Dataset) -> Dataset:
    """`bare` is the whole raster, without its values."""
    import xarray

    x, y = bare.axes
    window = Window(*(slice(int(chunk[n][0]), int(chunk[n][-1]) + 1) for n in (y, x)))
    origin = Origin(window, len(bare.y), len(bare.x))
    part = replace(bare, layers=chunk, x=bare.x[window[1]], y=bare.y[window[0]], origin=origin)
    layers = {name: (part.dims, values) for name, values in _computed(shared, part).layers.items()}
    return xarray.Dataset(layers, {x: chunk[x].to_numpy(), y: chunk[y].to_numpy()})
