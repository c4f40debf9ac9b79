"""Autoregressions among neighbouring areas, which are Gaussian Markov random fields.

Each has a sparse precision matrix (Rue and Held 2005). It is scaled so that the geometric mean of
the areas' variances is 1 (Sørbye and Rue 2014). An island, which has no neighbour, is independent
with a variance of 1.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from spatialres.messages.errors import check_memory
from spatialres.numerics.arrays import Floats, Ints, Mask
from spatialres.solvers.sparse_cholesky import Factorizer, SparseFactor

_KEPT_FIELDS = 3  # A gradient goes back and forth between a model and those next to it.
_LANDMARKS = 16  # The areas of a connected part from which the steps to all others are counted.
_SMOOTHINGS = 4  # Steps are whole numbers, and averaging with the neighbours evens that out.
_SOLVED_TOGETHER = 256  # Columns of a covariance matrix.
# Above this many areas, a SAR's variances come from a difference with this relative step.
_MANY_AREAS, _STEP = 5000, 1e-6


class Entries(NamedTuple):
    """The upper triangle of a symmetric matrix. Its pattern does not depend on its values."""

    rows: Ints
    columns: Ints
    values: Floats


class Graph:
    """Areas, and the weights that each gives to its neighbours.

    Parameters
    ----------
    weights : sparse matrix of shape (areas, areas)
        Positive or 0, and 0 on the diagonal. A CAR needs them to be symmetric.
    """

    def __init__(self, weights: sparse.sparray) -> None:
        self.weights = sparse.csr_array(weights, dtype=float, copy=True)
        self.weights.eliminate_zeros()
        self.size: int = self.weights.shape[0]
        self.factorizer, self.squared_factorizer = Factorizer(), Factorizer()
        self.field: Callable[..., MarkovField] = lru_cache(_KEPT_FIELDS)(self._new_field)

    def __reduce__(self) -> tuple[type[Graph], tuple[sparse.csr_array]]:
        return Graph, (self.weights,)

    def _new_field(self, kind: type[MarkovField], rho: float) -> MarkovField:
        return kind(self, rho)

    def conditional(self, rho: float) -> MarkovField:
        """The CAR, for −1 < rho ≤ 1. At 1 it is the intrinsic one."""
        return self.field(Intrinsic if rho == 1 else Conditional, rho)

    def simultaneous(self, rho: float) -> MarkovField:
        """The SAR, for −1 < rho < 1."""
        return self.field(Simultaneous, rho)

    @cached_property
    def symmetric(self) -> bool:
        return bool(abs(self.weights - self.weights.T).max() <= 1e-12 * self.weights.max())

    @cached_property
    def parts(self) -> Ints:
        """The connected part that each area is in."""
        return csgraph.connected_components(self.weights, directed=False)[1].astype(np.int64)

    @cached_property
    def islands(self) -> Mask:
        """Whether an area neither has a neighbour nor is one."""
        linked = np.diff(self.weights.indptr) > 0
        linked[self.weights.indices] = True
        return ~linked

    @cached_property
    def totals(self) -> Floats:
        """Each area's sum of weights, which is the diagonal of D; 1 where it has none."""
        totals = self.weights.sum(axis=1)
        return np.where(totals > 0, totals, 1.0)

    @cached_property
    def standardized(self) -> sparse.csr_array:
        """W, whose rows add up to 1 or are empty."""
        return sparse.csr_array(sparse.diags_array(1 / self.totals) @ self.weights)

    @cached_property
    def _links(self) -> Entries:
        upper, own = sparse.triu(self.weights, format="coo"), np.arange(self.size)
        return Entries(np.append(own, upper.row), np.append(own, upper.col), upper.data)

    def first_order(self, rho: float, added: Floats | float = 0.0) -> Entries:
        """D − ρA, with more `added` to its diagonal."""
        links = self._links
        return links._replace(values=np.append(self.totals + added, -rho * links.values))

    @cached_property
    def _products(self) -> tuple[sparse.coo_array, sparse.coo_array]:
        w = self.standardized
        return sparse.triu(w + w.T, format="coo"), sparse.triu(w.T @ w, format="coo")

    def second_order(self, rho: float) -> Entries:
        """(I − ρW)ᵀ(I − ρW)."""
        own, (linear, square) = np.arange(self.size), self._products
        return Entries(
            np.concatenate([own, linear.row, square.row]),
            np.concatenate([own, linear.col, square.col]),
            np.concatenate([np.ones(self.size), -rho * linear.data, rho**2 * square.data]),
        )

    @cached_property
    def positions(self) -> Floats:
        """Points in a plane that are about as far apart as the areas are in steps, (areas, 2).

        They come from classical scaling of the steps to a few landmarks that lie far apart (de
        Silva and Tenenbaum 2004). The connected parts lie side by side.
        """
        steps, nearest = np.empty((self.size, _LANDMARKS)), np.full(self.size, np.inf)
        firsts = np.append(0, np.cumsum(np.bincount(self.parts))[:-1])
        for column in steps.T:
            landmarks = np.lexsort((-nearest, self.parts))[firsts]
            column[:] = csgraph.dijkstra(
                self.weights, False, landmarks, unweighted=True, min_only=True
            )
            nearest = np.minimum(nearest, column)
        positions, centring = np.zeros((self.size, 2)), np.eye(_LANDMARKS) - 1 / _LANDMARKS
        for areas in np.split(np.argsort(self.parts, kind="stable"), firsts[1:]):
            products = -(steps[areas] ** 2) @ centring / 2
            values, axes = np.linalg.eigh(centring @ products[steps[areas].argmin(axis=0)])
            own = products @ axes[:, -2:] / np.sqrt(np.maximum(values[-2:], 1))
            positions[areas] = own - own.mean(axis=0)
        for _ in range(_SMOOTHINGS):
            positions = (positions + self.standardized @ positions) / 2
        positions[:, 0] += 2 * (np.ptp(positions) + 1) * self.parts
        return positions


class MarkovField:
    """A field at one value of ρ. A subclass gives its precision before scaling."""

    def __init__(self, graph: Graph, rho: float) -> None:
        self.graph, self.rho = graph, rho

    def on(self, graph: Graph) -> MarkovField:
        """The same model on another map."""
        return self if graph is self.graph else graph.field(type(self), self.rho)

    def unscaled(self) -> Entries:
        """The precision before scaling, which is 1 for an island."""
        raise NotImplementedError

    @cached_property
    def factor(self) -> SparseFactor:
        return self.graph.factorizer.factor(*self.unscaled(), self.graph.size)

    @property
    def unscaled_logdet(self) -> float:
        return self.factor.logdet

    def _unscaled_variances(self) -> Floats:
        return self.factor.inverse_diagonal()

    def _unscaled_solve(self, columns: Floats) -> Floats:
        return self.factor.solve(columns)

    def root(self) -> sparse.csr_array | None:
        """B, with BᵀB the unscaled precision, if the model is defined by one."""
        return None

    @property
    def constraints(self) -> Ints | None:
        """For each area, which of the sums that are held at 0 it is part of, or −1."""
        return None

    @cached_property
    def _raw_variances(self) -> Floats:
        return self._unscaled_variances()

    @cached_property
    def scales(self) -> Floats:
        """What each area's precision is multiplied by: the typical variance, or 1 for an island."""
        islands = self.graph.islands
        typical = 1.0 if islands.all() else np.exp(np.log(self._raw_variances[~islands]).mean())
        return np.where(islands, 1.0, typical)

    @property
    def variances(self) -> Floats:
        return self._raw_variances / self.scales

    @cached_property
    def entries(self) -> Entries:
        """The precision."""
        unscaled = self.unscaled()
        return unscaled._replace(values=unscaled.values * self.scales[unscaled.rows])

    @cached_property
    def precision(self) -> sparse.csr_array:
        """The same as a whole matrix. That of an intrinsic field is singular."""
        return symmetric_matrix(self.entries, self.graph.size)

    @property
    def logdet(self) -> float:
        """Of the precision; for an intrinsic field, of its eigenvalues that are not 0."""
        return self.unscaled_logdet + float(np.log(self.scales).sum())

    def times_covariance(self, columns: Floats) -> Floats:
        """The covariance times columns of shape (areas, columns)."""
        return self._unscaled_solve(columns) / self.scales[:, None]

    def covariance(self, areas: Ints) -> Floats:
        """The dense covariance of some areas."""
        check_dense_covariance(len(areas))
        matrix = np.empty((len(areas), len(areas)))
        for first in range(0, len(areas), _SOLVED_TOGETHER):
            some = areas[first : first + _SOLVED_TOGETHER]
            units = np.zeros((self.graph.size, len(some)))
            units[some, np.arange(len(some))] = 1.0
            matrix[:, first : first + len(some)] = self.times_covariance(units)[areas]
        return matrix


class Conditional(MarkovField):
    """The conditional autoregression (Besag 1974), whose precision is D − ρA."""

    def unscaled(self) -> Entries:
        return self.graph.first_order(self.rho)


class Intrinsic(Conditional):
    """The CAR at ρ = 1 (Besag, York and Mollié 1991), which sums to 0 in each connected part.

    Doubling the diagonal at one area of each part makes D − A positive definite, and changes
    only the part's level. Centring takes that level out again.
    """

    @cached_property
    def constraints(self) -> Ints:
        linked, constraints = ~self.graph.islands, np.full(self.graph.size, -1)
        constraints[linked] = np.unique(self.graph.parts[linked], return_inverse=True)[1]
        return constraints

    @cached_property
    def _members(self) -> sparse.csr_array:
        """Which areas are in each part, of shape (parts, areas)."""
        areas = np.flatnonzero(self.constraints >= 0)
        shape = self.constraints.max() + 1, self.graph.size
        return sparse.csr_array((np.ones(len(areas)), (self.constraints[areas], areas)), shape)

    @property
    def _firsts(self) -> Ints:
        return self._members.indices[self._members.indptr[:-1]]

    @cached_property
    def factor(self) -> SparseFactor:
        added = np.zeros(self.graph.size)
        added[self._firsts] = self.graph.totals[self._firsts]
        return self.graph.factorizer.factor(*self.graph.first_order(1.0, added), self.graph.size)

    @property
    def unscaled_logdet(self) -> float:
        """By Kirchhoff's theorem."""
        sizes = np.diff(self._members.indptr)
        return self.factor.logdet + float(np.log(sizes / self.graph.totals[self._firsts]).sum())

    @property
    def logdet(self) -> float:
        return super().logdet - float(np.log(self.scales[self._firsts]).sum())

    def _means(self, columns: Floats) -> Floats:
        """Each area's mean over its part; 0 for an island."""
        members = self._members
        return members.T @ (members @ columns / np.diff(members.indptr)[:, None])

    def _unscaled_solve(self, columns: Floats) -> Floats:
        solved = self.factor.solve(columns - self._means(columns))
        return solved - self._means(solved)

    def _unscaled_variances(self) -> Floats:
        shares = self._members.T @ (1 / np.diff(self._members.indptr))
        with_mean = self.factor.solve(shares[:, None])  # Each area's covariance with its part's.
        return self.factor.inverse_diagonal() + (self._means(with_mean) - 2 * with_mean)[:, 0]


class Simultaneous(MarkovField):
    """The simultaneous autoregression (Whittle 1954), whose precision is (I − ρW)ᵀ(I − ρW).

    That links the neighbours of neighbours, and takes several times as long to factor as a CAR's.
    But for symmetric weights I − ρW is D⁻¹M, with M = D − ρA, and a factor of M serves instead.
    """

    def unscaled(self) -> Entries:
        return self.graph.second_order(self.rho)

    def root(self) -> sparse.csr_array:
        return sparse.eye_array(self.graph.size, format="csr") - self.rho * self.graph.standardized

    @cached_property
    def factor(self) -> SparseFactor:
        return self.graph.squared_factorizer.factor(*self.unscaled(), self.graph.size)

    def _of_first_order(self, added: Floats | float) -> SparseFactor:
        graph = self.graph
        return graph.factorizer.factor(*graph.first_order(self.rho, added), graph.size)

    @cached_property
    def _first_order(self) -> SparseFactor:
        return self._of_first_order(0.0)

    @property
    def unscaled_logdet(self) -> float:
        if not self.graph.symmetric:
            return self.factor.logdet
        return 2 * (self._first_order.logdet - float(np.log(self.graph.totals).sum()))

    def _unscaled_solve(self, columns: Floats) -> Floats:
        if not self.graph.symmetric:
            return self.factor.solve(columns)
        solve = self._first_order.solve
        return solve(self.graph.totals[:, None] ** 2 * solve(columns))

    def _unscaled_variances(self) -> Floats:
        """The covariance M⁻¹D²M⁻¹ is minus the derivative of (M + tD²)⁻¹ at t = 0."""
        graph = self.graph
        if not graph.symmetric or graph.size <= _MANY_AREAS:
            return self.factor.inverse_diagonal()
        step = _STEP * (1 - abs(self.rho)) / graph.totals[~graph.islands].max()
        moved = self._of_first_order(step * graph.totals**2).inverse_diagonal()
        return np.where(graph.islands, 1.0, (self._first_order.inverse_diagonal() - moved) / step)


def symmetric_matrix(entries: Entries, size: int) -> sparse.csr_array:
    """The whole matrix whose upper triangle these are."""
    rows, columns, values = entries
    above = rows != columns
    index = np.append(rows, columns[above]), np.append(columns, rows[above])
    return sparse.csr_array((np.append(values, values[above]), index), shape=(size, size))


def check_dense_covariance(areas: int) -> None:
    """Refuse a field whose dense covariance will not fit."""
    check_memory(
        40.0 * areas**2,
        f"A dense covariance of {areas:,} areas",
        "A CAR or SAR alone needs none. Write other terms as random ones, with among=.",
    )
