"""The correlation matrix of a set of points, and its Cholesky factor."""

from typing import NamedTuple

import numpy as np

from spatialres.arrays import Floats, Ints
from spatialres.compiled import kernel
from spatialres.errors import SingularError, check_memory
from spatialres.families import FAMILIES, correlate
from spatialres.parallel import map_tiles
from spatialres.whitening import blas

# Beyond this condition number, fewer than four digits of a solution can be trusted.
WORST_CONDITION = 1e12


class Covariance(NamedTuple):
    """R: 1 on the diagonal, and signal·ρ(distance between points) elsewhere."""

    points: Floats  # (n, 3), in units of the range.
    family: int
    table: Floats
    signal: float
    suspect: bool  # Whether the nugget is no guarantee that R is well-conditioned.


def singular(covariance: Covariance) -> SingularError:
    """The error for a matrix that failed."""
    if covariance.family == FAMILIES["linear"].code:
        return SingularError(
            "The Linear correlation matrix is not positive definite here, as happens in two or "
            "more dimensions. Use Spherical, which has a like shape and is always valid."
        )
    return SingularError(
        "The correlation matrix is singular, or too ill-conditioned to trust. Allow a nugget, "
        "shorten the range, or use a rougher family such as Exponential."
    )


@kernel
def gather(points: Floats, index: Ints) -> Floats:
    """Some points, with each axis contiguous."""
    axes = np.empty((3, len(index)))
    for i in range(len(index)):
        for axis in range(3):
            axes[axis, i] = points[index[i], axis]
    return axes


@kernel
def fill(
    covariance: Covariance, axes: Floats, matrix: Floats, stride: int,
    top: int, bottom: int, left: int, right: int,
) -> None:  # fmt: skip
    """Write the part of a rectangle of R that is on or below the diagonal."""
    # Short columns are packed end to end, so that `correlate` runs over long vectors.
    packed = np.empty(2048 + bottom - top)
    x, y, z, signal = axes[0], axes[1], axes[2], covariance.signal
    used, waiting = 0, left
    for j in range(left, right):
        start = max(top, j + 1)
        xj, yj, zj, source, target = x[j], y[j], z[j], np.uint64(start), np.uint64(used)
        for i in range(np.uint64(bottom - start)):
            dx, dy, dz = x[source + i] - xj, y[source + i] - yj, z[source + i] - zj
            packed[target + i] = dx * dx + dy * dy + dz * dz
        used += bottom - start
        if used >= 2048 or j == right - 1:
            correlate(covariance.family, covariance.table, packed[:used])
            source = np.uint64(0)
            for k in range(waiting, j + 1):
                start = max(top, k + 1)
                target, length = np.uint64(k * stride + start), np.uint64(bottom - start)
                for i in range(length):
                    matrix[target + i] = signal * packed[source + i]
                source += length
                if k >= top:
                    matrix[k * stride + k] = 1.0
            used, waiting = 0, j + 1


@kernel
def trustworthy(factor: Floats, size: int) -> bool:
    """Whether the matrix with this factor is conditioned well enough."""
    # No entry of R is negative, so its 1-norm is the largest entry of L·Lᵀ·1.
    sums = np.zeros(size)
    for j in range(size):
        total = 0.0
        for i in range(j, size):
            total += factor[j * size + i]
        for i in range(j, size):
            sums[i] += factor[j * size + i] * total
    norm = 0.0
    for i in range(size):
        norm = max(norm, sums[i])
    return blas.reciprocal_condition(factor, size, norm) * WORST_CONDITION > 1


@kernel
def factor_small(covariance: Covariance, index: Ints, matrix: Floats) -> bool:
    """Factor R for the points `index` into `matrix`; False if it cannot be trusted."""
    size = len(index)
    fill(covariance, gather(covariance.points, index), matrix, size, 0, size, 0, size)
    if not blas.cholesky(matrix, size, size):
        return False
    return not covariance.suspect or trustworthy(matrix, size)


@kernel
def _factor_tile(
    covariance: Covariance, axes: Floats, matrix: Floats,
    top: int, bottom: int, left: int, right: int,
) -> bool:  # fmt: skip
    """One tile of the factor, given the columns to its left and the diagonal tile above it."""
    size, height, width = axes.shape[1], bottom - top, right - left
    tile = matrix[left * size + top :]
    fill(covariance, axes, matrix, size, top, bottom, left, right)
    blas.add_product(
        -1.0, blas.N, blas.T, height, width, left,
        matrix[top:], size, matrix[left:], size, tile, size,
    )  # fmt: skip
    if top == left:
        return blas.cholesky(tile, width, size)
    blas.solve_lower(blas.R, blas.T, matrix[left * size + left :], size, tile, height, width, size)
    return True


def _factor_tiles(shared: tuple[Covariance, Floats, Floats], tiles: list[tuple[int, ...]]) -> bool:
    return all(_factor_tile(*shared, *tile) for tile in tiles)


def check_dense(size: int, copies: int = 1) -> None:
    """Refuse a dense matrix that will not fit."""
    check_memory(
        8.0 * copies * size**2,
        f"A dense correlation matrix of {size:,} rows",
        "gls with solver='auto' fits, and simulate simulates, without building it.",
    )


def factor(covariance: Covariance, index: Ints) -> Floats:
    """The flat Cholesky factor of R for the points `index`; large ones in parallel tiles."""
    size = len(index)
    check_dense(size)
    matrix = np.zeros(size * size)
    if size <= 512:
        if not factor_small(covariance, index, matrix):
            raise singular(covariance)
        return matrix
    shared = (covariance, gather(covariance.points, index), matrix)
    width = 128 if size < 2500 else 256
    usable = _factor_tile(*shared, 0, width, 0, width)
    for right in range(width, size, width):
        if not usable:
            break
        left, below = right - width, min(right + width, size)
        # The next diagonal tile is done along with this column, which saves a wait.
        jobs = [[(right, below, left, right), (right, below, right, below)]]
        cuts = np.linspace(below, size, -(-(size - below) // (2 * width)) + 1).astype(int).tolist()
        jobs += [[(cuts[i], cuts[i + 1], left, right)] for i in range(len(cuts) - 1)]
        finished = list(map_tiles(_factor_tiles, shared, jobs))
        usable = all(finished)
    if not usable or (covariance.suspect and not trustworthy(matrix, size)):
        raise singular(covariance)
    return matrix
