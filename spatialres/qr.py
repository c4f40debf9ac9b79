"""The triangular factor of a long matrix."""

import numpy as np
from scipy.linalg import lapack

from spatialres.arrays import Floats

_CHUNK = 4096


def r_factor(columns: Floats) -> Floats:
    """R of the QR factorisation. Long matrices go in cache-sized parts."""
    rows, width = columns.shape
    if rows > 2 * (chunk := max(_CHUNK, 16 * width)):
        parts = [r_factor(columns[top : top + chunk]) for top in range(0, rows, chunk)]
        return r_factor(np.concatenate(parts))
    return np.triu(lapack.dgeqrf(columns, lwork=32 * width)[0][:width])
