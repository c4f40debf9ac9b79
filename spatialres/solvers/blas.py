"""SciPy's BLAS and LAPACK, called from kernels in place and without the GIL.

A matrix is a flat array by columns: entry (i, j) is at `j * stride + i`.
"""

from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import get_cython_function_address

from spatialres.arrays import Floats
from spatialres.compiled import kernel

# L stands for both "lower" and "left".
L, R, N, T = (ord(flag) for flag in "LRNT")


def _bind(library: str, name: str, arguments: int) -> Any:
    """By symbol rather than by address, so that the kernels can be cached."""
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    add_symbol(f"spatialres_{name}", address)
    return types.ExternalFunction(f"spatialres_{name}", types.void(*[types.voidptr] * arguments))


_dpotrf = _bind("lapack", "dpotrf", 5)
_dpocon = _bind("lapack", "dpocon", 9)
_dpotri = _bind("lapack", "dpotri", 5)
_dsyrk = _bind("blas", "dsyrk", 10)
_dsyr2k = _bind("blas", "dsyr2k", 12)
_dtrsm = _bind("blas", "dtrsm", 11)
_dgemm = _bind("blas", "dgemm", 13)


@kernel
def cholesky(matrix: Floats, size: int, stride: int) -> bool:
    """Overwrite the lower triangle with its factor; False if it is not positive definite."""
    flag, ints = np.full(1, L, np.uint8), np.zeros(3, np.int32)
    ints[0], ints[1] = size, stride
    _dpotrf(flag.ctypes, ints.ctypes, matrix.ctypes, ints[1:].ctypes, ints[2:].ctypes)
    return ints[2] == 0


@kernel
def invert(factor: Floats, size: int) -> None:
    """Overwrite a Cholesky factor with the lower triangle of its matrix's inverse."""
    flag, ints = np.full(1, L, np.uint8), np.full(2, size, np.int32)
    _dpotri(flag.ctypes, ints.ctypes, factor.ctypes, ints.ctypes, ints[1:].ctypes)


@kernel
def add_symmetric(
    kept: float, sign: float, a: Floats, b: Floats, size: int, width: int, target: Floats
) -> None:
    """target's lower triangle becomes kept·target + sign·(a·bᵀ + b·aᵀ), or sign·a·aᵀ without b."""
    flags, ints, scales = np.empty(2, np.uint8), np.empty(2, np.int32), np.empty(2)
    flags[0], flags[1], ints[0], ints[1], scales[0], scales[1] = L, N, size, width, sign, kept
    if len(b):
        _dsyr2k(
            flags.ctypes, flags[1:].ctypes, ints.ctypes, ints[1:].ctypes, scales.ctypes, a.ctypes,
            ints.ctypes, b.ctypes, ints.ctypes, scales[1:].ctypes, target.ctypes, ints.ctypes,
        )  # fmt: skip
    else:
        _dsyrk(
            flags.ctypes, flags[1:].ctypes, ints.ctypes, ints[1:].ctypes, scales.ctypes, a.ctypes,
            ints.ctypes, scales[1:].ctypes, target.ctypes, ints.ctypes,
        )  # fmt: skip


@kernel
def reciprocal_condition(factor: Floats, size: int, norm: float) -> float:
    """LAPACK's estimate, from the Cholesky factor and the matrix's 1-norm."""
    flag, ints = np.full(1, L, np.uint8), np.zeros(2 + size, np.int32)
    work = np.zeros(2 + 3 * size)
    ints[0], work[0] = size, norm
    _dpocon(
        flag.ctypes, ints.ctypes, factor.ctypes, ints.ctypes, work.ctypes,
        work[1:].ctypes, work[2:].ctypes, ints[2:].ctypes, ints[1:].ctypes,
    )  # fmt: skip
    return work[1]


@kernel
def solve_lower(
    side: int, transpose: int, factor: Floats, factor_stride: int,
    target: Floats, rows: int, columns: int, stride: int,
) -> None:  # fmt: skip
    """Multiply `target`, from the given side, by the inverse of a lower triangle."""
    flags, ints, one = np.empty(4, np.uint8), np.empty(4, np.int32), np.ones(1)
    flags[0], flags[1], flags[2], flags[3] = side, L, transpose, N
    ints[0], ints[1], ints[2], ints[3] = rows, columns, factor_stride, stride
    _dtrsm(
        flags.ctypes, flags[1:].ctypes, flags[2:].ctypes, flags[3:].ctypes,
        ints.ctypes, ints[1:].ctypes, one.ctypes,
        factor.ctypes, ints[2:].ctypes, target.ctypes, ints[3:].ctypes,
    )  # fmt: skip


@kernel
def add_product(
    sign: float, transpose_a: int, transpose_b: int, rows: int, columns: int, inner: int,
    a: Floats, a_stride: int, b: Floats, b_stride: int, target: Floats, stride: int,
) -> None:  # fmt: skip
    """target += sign · a · b."""
    flags, ints, scales = np.empty(2, np.uint8), np.empty(6, np.int32), np.ones(2)
    flags[0], flags[1], scales[0] = transpose_a, transpose_b, sign
    ints[0], ints[1], ints[2] = rows, columns, inner
    ints[3], ints[4], ints[5] = a_stride, b_stride, stride
    _dgemm(
        flags.ctypes, flags[1:].ctypes, ints.ctypes, ints[1:].ctypes, ints[2:].ctypes,
        scales.ctypes, a.ctypes, ints[3:].ctypes, b.ctypes, ints[4:].ctypes,
        scales[1:].ctypes, target.ctypes, ints[5:].ctypes,
    )  # fmt: skip
