"""The kernels that eliminate the inner random effects, one cluster at a time.

A cluster's front is its rows of the Cholesky factor: first for its inner effects, and then for the
outer ones that it touches. `coupled` continues those rows for the dense columns. `columns` is the
whitened [Z X y], laid out by slot, with its rows in the order of `Clusters.rows`.
"""

import numpy as np

from spatialres.numerics.arrays import Floats, Ints
from spatialres.numerics.compiled import kernel, routine, summing_kernel, summing_routine
from spatialres.solvers import blas
from spatialres.solvers.sparsity import Clusters

_FEW_VALUES = 24  # For a group with no more in its slots, loops are quicker than a call of BLAS.


@kernel
def _front(clusters: Clusters, cluster: int, fronts: Floats) -> tuple[Floats, Ints, int]:
    """A cluster's part of `fronts`, its outer effects, and the number of its first inner one."""
    start, size = clusters.starts[cluster], clusters.starts[cluster + 1] - clusters.starts[cluster]
    outer = clusters.outer[clusters.outer_bounds[cluster] : clusters.outer_bounds[cluster + 1]]
    flat = fronts[clusters.offsets[cluster] : clusters.offsets[cluster + 1]]
    return flat.reshape((size, size + len(outer))), outer, start


@summing_routine
def _add(target: Floats, factor: float, source: Floats) -> None:
    for j in range(len(target)):
        target[j] += factor * source[j]


@summing_routine
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for j in range(len(first)):
        total += first[j] * second[j]
    return total


@summing_routine
def _slot_products(rows: Floats, products: Floats) -> None:
    """Those of each slot with every column, over one group's rows."""
    slots, width = products.shape
    for a in range(slots):
        for b in range(width):
            products[a, b] = 0.0
    if len(rows) * slots > _FEW_VALUES:
        blas.add_product(
            1.0, blas.N, blas.T, width, slots, len(rows), rows, width, rows, width, products, width
        )
        return
    for row in range(len(rows)):
        for a in range(slots):
            _add(products[a], rows[row, a], rows[row])


@summing_routine
def _times_slots(rows: Floats, inverse: Floats, result: Floats) -> None:
    """Add one group's rows times a symmetric matrix, of which `inverse` is the slots' rows.

    Its part for two dense columns is left out, as that is the same for all groups.
    """
    (slots, width), count = inverse.shape, len(rows)
    if count * slots > _FEW_VALUES:
        blas.add_product(
            1.0, blas.N, blas.N, width, count, slots, inverse, width, rows, width, result, width
        )
        blas.add_product(
            1.0, blas.T, blas.N, slots, count, width - slots,
            inverse[0, slots:], width, rows[0, slots:], width, result, width,
        )  # fmt: skip
        return
    for row in range(count):
        for a in range(slots):
            _add(result[row], rows[row, a], inverse[a])
            result[row, a] += _dot(rows[row, slots:], inverse[a, slots:])


@summing_kernel
def eliminate(
    clusters: Clusters, columns: Floats, fronts: Floats, coupled: Floats, border: Floats
) -> float:
    """Fill in the fronts and `coupled`, and return their part of the log-determinant.

    `border` gains the outer effects' cross-products, less what the inner ones explain.
    """
    slots, logdet = clusters.local.shape[1], 0.0
    first, products = len(border) - coupled.shape[1], np.empty((slots, columns.shape[1]))
    for cluster in range(len(clusters.starts) - 1):
        front, outer, start = _front(clusters, cluster, fronts)
        size, own = len(front), coupled[start:]
        for run in range(clusters.runs[cluster], clusters.runs[cluster + 1]):
            _slot_products(
                columns[clusters.run_bounds[run] : clusters.run_bounds[run + 1]], products
            )
            for a in range(slots):
                i = clusters.local[run, a]
                if i < 0:
                    continue
                for b in range(slots):
                    j = clusters.local[run, b]
                    if j >= i >= size:
                        border[outer[i - size], outer[j - size]] += products[a, b]
                    elif j >= i:
                        front[i, j] += products[a, b]
                dense = own[i] if i < size else border[outer[i - size], first:]
                _add(dense, 1.0, products[a, slots:])
        for i in range(size):
            front[i, i] += 1
            for k in range(i):
                _add(front[i, i:], -front[k, i], front[k, i:])
                _add(own[i], -front[k, i], own[k])
            logdet += np.log(front[i, i])
            scale = 1 / np.sqrt(front[i, i])
            _scale(front[i, i:], scale)
            _scale(own[i], scale)
            for a in range(len(outer)):
                value = front[i, size + a]
                for b in range(a, len(outer)):
                    border[outer[a], outer[b]] -= value * front[i, size + b]
                _add(border[outer[a], first:], -value, own[i])
    return logdet


@routine
def _scale(values: Floats, factor: float) -> None:
    for j in range(len(values)):
        values[j] *= factor


@summing_kernel
def back_substitute(clusters: Clusters, fronts: Floats, coupled: Floats) -> None:
    """Turn the factor into each cluster's inverse, and that times its coupling with the border."""
    for cluster in range(len(clusters.starts) - 1):
        front, _, start = _front(clusters, cluster, fronts)
        size, own = len(front), coupled[start:]
        upper = front[:, :size].copy()
        for i in range(size):  # The inverse of the factor's transpose takes its place.
            for j in range(size):
                front[i, j] = 1.0 * (i == j)
            for k in range(i):
                _add(front[i, : k + 1], -upper[k, i], front[k])
            _scale(front[i, : i + 1], 1 / upper[i, i])
        for i in range(size - 1, -1, -1):
            for k in range(i + 1, size):
                _add(front[i], -upper[i, k], front[k])
                _add(own[i], -upper[i, k], own[k])
            _scale(front[i], 1 / upper[i, i])
            _scale(own[i], 1 / upper[i, i])


@summing_kernel
def multiply(
    clusters: Clusters, fronts: Floats, coupled: Floats, across: Floats, inverse: Floats,
    columns: Floats, result: Floats,
) -> None:  # fmt: skip
    """Add to `result` the rows times the whole inverse, of which `inverse` is the border's part.

    Only those entries are formed that some row has both effects of. `fronts` and `coupled` are
    back-substituted. `across` is the part for an inner effect and a dense column, and on entry
    lacks only what passes through the outer effects.
    """
    slots, first = clusters.local.shape[1], len(inverse) - coupled.shape[1]
    entries = np.empty((slots, columns.shape[1]))
    for cluster in range(len(clusters.starts) - 1):
        front, outer, start = _front(clusters, cluster, fronts)
        size, own = len(front), front.copy()
        for i in range(size):
            for a in range(len(outer)):
                total = _dot(coupled[start + i], inverse[outer[a], first:])
                for b in range(len(outer)):
                    total += front[i, size + b] * inverse[outer[a], outer[b]]
                _add(across[start + i], -front[i, size + a], inverse[outer[a], first:])
                own[i, size + a] = -total
            for j in range(i, size):
                own[i, j] -= _dot(own[i, size:], front[j, size:])
                own[i, j] -= _dot(across[start + i], coupled[start + j])
        for run in range(clusters.runs[cluster], clusters.runs[cluster + 1]):
            entries[:] = 0.0
            for a in range(slots):
                i = clusters.local[run, a]
                if i < 0:
                    continue
                for b in range(slots):
                    j = clusters.local[run, b]
                    if min(i, j) >= size:
                        entries[a, b] = inverse[outer[i - size], outer[j - size]]
                    elif j >= 0:
                        entries[a, b] = own[min(i, j), max(i, j)]
                dense = across[start + i] if i < size else inverse[outer[i - size], first:]
                _add(entries[a, slots:], 1.0, dense)
            rows = slice(clusters.run_bounds[run], clusters.run_bounds[run + 1])
            _times_slots(columns[rows], entries, result[rows])
