"""Which random effects each row touches once it is whitened, and their order of elimination.

Whitening mixes the rows of a group, so each row then touches every level that its group does.
A group's levels are numbered into slots, and Z is stored by slot: it has as many columns as the
fullest group has levels, however many levels there are in all.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from spatialres.data.sites.groups import connected_groups
from spatialres.messages.errors import TooLargeError, check_memory
from spatialres.numerics.arrays import Floats, Ints

Entries = tuple[slice, slice] | tuple[Ints, Ints]  # An index of some values in each row.

MOST_BORDERING = 12_000
_BORDER_BYTES = 32  # For each pair of those effects: the factor, its inverse, and copies of both.
_LARGEST_CLUSTER = 400
# If this share of the effects need a column each, so do the rest. That costs little, and without
# slots the cross-products can be summed sparsely.
_MOSTLY_DENSE = 0.8


class Clusters(NamedTuple):
    """Cluster c has the inner effects `starts[c]` to `starts[c + 1]`, and touches some outer ones.

    `rows` lists the rows by cluster and then by group, and `run_bounds` cuts that list into the
    runs of each group. Cluster c has the runs `runs[c]` to `runs[c + 1]`. `local[run, slot]` counts
    through the inner effects and then the outer ones, and is −1 for an empty slot.
    """

    rows: Ints
    run_bounds: Ints
    runs: Ints
    groups: Ints  # Of each row, in the rows' own order.
    local: Ints
    starts: Ints
    outer: Ints
    outer_bounds: Ints
    offsets: Ints


@dataclass(frozen=True, eq=False)
class Grouping:
    """A random term: each row's level, from 0 without a gap, and the effects that a level has."""

    levels: Ints
    size: int
    correlated: bool = False  # Whether its levels are.

    @cached_property
    def count(self) -> int:
        return int(self.levels.max()) + 1

    def slots(self, groups: Ints | None) -> tuple[Ints, Ints]:
        """Each row's slot, and each group's level in each slot. None means a group for each row."""
        if groups is None:
            return np.zeros(len(self.levels), dtype=np.int64), self.levels[:, None]
        pairs, pair = np.unique(groups * self.count + self.levels, return_inverse=True)
        group, level = np.divmod(pairs, self.count)
        slot = np.arange(len(pairs)) - np.searchsorted(group, group)
        table = np.full((groups.max() + 1, slot.max() + 1), -1)
        table[group, slot] = level
        return slot[pair], table


@dataclass(frozen=True, eq=False)
class Sparsity:
    """Effects are numbered inner first, then outer, then dense, which have a column each."""

    clusters: Clusters
    effects: Ints  # For each group and slot column, its effect, or −1.
    positions: tuple[Ints, ...]  # For each term and level, its first effect.
    columns: tuple[Ints | int, ...]  # For each term, each row's first column.
    inner: int
    outer: int
    dense: int

    @property
    def slots(self) -> int:
        return self.effects.shape[1]

    @property
    def width(self) -> int:
        return self.slots + self.dense

    @property
    def bordering(self) -> int:
        return self.outer + self.dense

    @classmethod
    def of(cls, terms: Sequence[Grouping], groups: Ints | None, rows: int) -> Sparsity:
        if not terms:
            return _NO_EFFECTS
        slots = [term.slots(groups) for term in terms]
        groups = np.arange(rows) if groups is None else groups
        inner, cluster = _choose_inner(terms, groups)
        rest = [k for k in range(len(terms)) if k not in inner]
        dense = [k for k in rest if 2 * slots[k][1].shape[1] >= terms[k].count]
        sizes_of_terms = np.array([term.count * term.size for term in terms])
        if sizes_of_terms[dense].sum() >= _MOSTLY_DENSE * sizes_of_terms.sum():
            inner, cluster = [], np.zeros_like(cluster)
            rest = dense = list(range(len(terms)))
        outer = [k for k in rest if k not in dense]
        counts = [int(sizes_of_terms[ks].sum()) for ks in (inner, outer, dense)]
        if counts[1] + counts[2] > MOST_BORDERING:
            raise TooLargeError(
                f"There are {counts[1] + counts[2]:,} random effects that are correlated, or "
                f"crossed with a larger factor's, and the limit is {MOST_BORDERING:,}. Merge "
                "levels, or drop a term."
            )
        check_memory(
            _BORDER_BYTES * float(counts[1] + counts[2]) ** 2,
            f"A model with {counts[1] + counts[2]:,} crossed or correlated random effects",
            "Merge levels, or drop a term.",
        )

        # Inner effects are sorted by cluster, and the others follow.
        order = inner + outer + dense
        homes: list[Ints] = []
        sizes: list[Ints] = []
        for k in order:
            home, table = np.full(terms[k].count, cluster.max() + 1), slots[k][1]
            if k in inner:
                home[table[table >= 0]] = cluster[np.nonzero(table >= 0)[0]]
            homes, sizes = [*homes, home], [*sizes, np.full(len(home), terms[k].size)]
        home, size = (np.concatenate([np.zeros(0, np.int64), *each]) for each in (homes, sizes))
        by_home, first = np.argsort(home, kind="stable"), np.empty(len(home), np.int64)
        first[by_home] = np.cumsum(size[by_home]) - size[by_home]
        positions = dict(zip(order, np.split(first, np.cumsum([*map(len, homes)])), strict=False))

        tables, columns, width = [np.zeros((len(cluster), 0), np.int64)], {}, 0
        for k in order:
            slot, table = terms[k].levels if k in dense else slots[k][0], slots[k][1]
            columns[k] = width + slot * terms[k].size if slot.any() else width
            width += (slot.max() + 1) * terms[k].size
            if k not in dense:
                effects = positions[k][table][..., None] + np.arange(terms[k].size)
                tables.append(np.where(table[..., None] < 0, -1, effects).reshape(len(table), -1))
        effects, clusters = np.hstack(tables), cluster.max(initial=-1) + 1
        starts = np.cumsum([0, *np.bincount(home, size, clusters + 1)[:clusters]], dtype=np.int64)
        return cls(
            _clusters(groups, cluster, effects, starts, counts[1]),
            effects,
            tuple(positions[k] for k in range(len(terms))),
            tuple(columns[k] for k in range(len(terms))),
            *counts,
        )

    def by_cluster(self, columns: Floats) -> Floats:
        """The rows in the order of `clusters.rows`.

        Kernels that looked each row up in turn would spend most of their time waiting for memory.
        """
        return np.take(columns, self.clusters.rows, axis=0)

    def by_row(self, columns: Floats) -> Floats:
        """The inverse of `by_cluster`."""
        return np.take(columns, self._ranks, axis=0)

    @cached_property
    def _ranks(self) -> Ints:
        return np.argsort(self.clusters.rows)

    def span(self, term: int, size: int) -> slice:
        """A bordering term's effects, counted from the first in the border."""
        first = int(self.positions[term][0]) - self.inner
        return slice(first, first + size * len(self.positions[term]))

    def entries(self, term: int, size: int) -> Entries:
        """The index of a term's values, by row, in an array that is laid out by slot."""
        first = self.columns[term]
        if not isinstance(first, np.ndarray):
            return slice(None), slice(first, first + size)
        return np.arange(np.size(first))[:, None], np.add.outer(first, np.arange(size))

    def slotted_rows(self, columns: Floats, groups: Ints | None = None) -> csr_array:
        """The inner and outer effects' part of rows that are laid out by slot."""
        count, total = len(columns), self.inner + self.outer
        if not self.slots:
            return csr_array((count, total))
        index = self.effects[self.clusters.groups if groups is None else groups]
        values = np.where(index < 0, 0.0, columns[:, : self.slots]).ravel()
        bounds = np.arange(count + 1) * self.slots
        return csr_array((values, np.maximum(index, 0).ravel(), bounds), shape=(count, total))

    def rows(self, columns: Floats, groups: Ints | None = None) -> csr_array:
        """The same for all effects."""
        count, dense = len(columns), columns[:, self.slots : self.width]
        index, bounds = np.tile(np.arange(self.dense), count), np.arange(count + 1) * self.dense
        own = csr_array((dense.ravel(), index, bounds), shape=dense.shape)
        return hstack([self.slotted_rows(columns, groups), own], format="csr")

    def combinations(self, term: int, weights: csr_array, loadings: Floats) -> csr_array:
        """Other rows as combinations of all effects, from their `weights` on a term's levels."""
        rows, size = np.repeat(np.arange(len(loadings)), np.diff(weights.indptr)), loadings.shape[1]
        effects = np.add.outer(self.positions[term][weights.indices], np.arange(size))
        values = weights.data[:, None] * loadings[rows]
        shape = len(loadings), self.inner + self.bordering
        return csr_array((values.ravel(), effects.ravel(), size * weights.indptr), shape=shape)

    def as_sparse(self, fronts: Floats) -> tuple[csr_array, csr_array]:
        """The inner and the outer part of every cluster's front, as two sparse matrices."""
        clusters = self.clusters
        sizes, touched = np.diff(clusters.starts), np.diff(clusters.outer_bounds)
        widths = np.repeat(sizes + touched, sizes)
        bounds = np.cumsum(np.append(0, widths))
        home = np.repeat(np.repeat(np.arange(len(sizes)), sizes), widths)
        local = np.arange(len(fronts)) - np.repeat(bounds[:-1], widths)
        index, beyond = clusters.starts[home] + local, local - sizes[home]
        outer = beyond >= 0
        index[outer] = self.inner + clusters.outer[(clusters.outer_bounds[home] + beyond)[outer]]
        both = csr_array((fronts, index, bounds), shape=(self.inner, self.inner + self.outer))
        return both[:, : self.inner], both[:, self.inner :]


_NONE = np.zeros(0, dtype=np.int64)
_NO_EFFECTS = Sparsity(Clusters(*[_NONE] * 9), _NONE.reshape(0, 0), (), (), 0, 0, 0)


def _choose_inner(terms: Sequence[Grouping], groups: Ints) -> tuple[list[int], Ints]:
    """The terms to eliminate first, and the cluster that they put each group in."""
    inner: list[int] = []
    cluster = np.zeros(groups.max(initial=-1) + 1, dtype=np.int64)
    for k in sorted(range(len(terms)), key=lambda k: -terms[k].count * terms[k].size):
        if terms[k].correlated:
            continue
        tried = [*inner, k]
        by_row = connected_groups([groups, *(terms[j].levels for j in tried)])
        sizes = np.zeros(by_row.max() + 1)
        for j in tried:
            home = np.zeros(terms[j].count, dtype=np.int64)
            home[terms[j].levels] = by_row
            sizes += terms[j].size * np.bincount(home, minlength=len(sizes))
        # Clusters are factored by plain loops, and the border by LAPACK.
        if sizes.max() <= min(_LARGEST_CLUSTER, sizes.sum() / 2):
            inner, cluster[groups] = tried, by_row
    return inner, cluster


def _clusters(groups: Ints, cluster: Ints, effects: Ints, starts: Ints, outer: int) -> Clusters:
    count, inner = len(starts) - 1, starts[-1]
    home, is_outer = np.broadcast_to(cluster[:, None], effects.shape), effects >= inner
    pairs, pair = np.unique((home * outer + effects - inner)[is_outer], return_inverse=True)
    owner, touched = np.divmod(pairs, max(outer, 1))
    outer_bounds, sizes = np.searchsorted(owner, np.arange(count + 1)), np.diff(starts)
    local = np.where(effects < 0, -1, effects - starts[home])
    local[is_outer] = pair + (sizes - outer_bounds[:-1])[home[is_outer]]
    order = np.argsort(cluster, kind="stable")
    return Clusters(
        rows=np.lexsort((groups, cluster[groups])),
        run_bounds=np.cumsum(np.append(0, np.bincount(groups, minlength=len(order))[order])),
        runs=np.cumsum(np.append(0, np.bincount(cluster, minlength=count))),
        groups=np.ascontiguousarray(groups, dtype=np.int64),
        local=local[order],
        starts=starts,
        outer=touched,
        outer_bounds=outer_bounds,
        offsets=np.cumsum(np.append(0, sizes * (sizes + np.diff(outer_bounds)))),
    )
