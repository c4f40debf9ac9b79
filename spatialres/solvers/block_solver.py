"""The solver for any covariance: exact blocks, or Vecchia's approximation."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from spatialres.data.sites.groups import connected_groups
from spatialres.numerics.arrays import Floats, Ints
from spatialres.numerics.memo import Memo
from spatialres.solvers.blocks import BlockWhitener
from spatialres.solvers.conditioning import NEIGHBORHOODS, Conditioning, Neighborhood
from spatialres.solvers.correction import CorrectedWhitener
from spatialres.solvers.interpolation import interpolate, links
from spatialres.solvers.kernel import Kernel
from spatialres.solvers.kriging_neighbors import NARROW, WIDE, Reach
from spatialres.solvers.mesh import flattened
from spatialres.solvers.metric import Metric, Scaling
from spatialres.solvers.ordering import maxmin_order, shuffled_by_value
from spatialres.solvers.repeats import CollapsedWhitener, Repeats
from spatialres.solvers.solver import Interpolation, Solver
from spatialres.solvers.terms import Expansion
from spatialres.solvers.whitener import Whitener

EXACT_ROWS = 3000  # The largest group whose Cholesky factor takes about a third of a second.
_EXACT_WORK = 1e11  # The most that all groups may take, as the sum of their sizes cubed.
_BLOCK_ROWS = 200  # A group of this size is no larger than one of Vecchia's blocks would be.
_SAMPLED_ROWS = (6000, 500)  # From each level of the max-min order, in the samples for a search.


@dataclass(frozen=True, eq=False)
class Blocking:
    """What the block solvers for one set of supports share, whatever their conditioning sets.

    Rows that only their noise tells apart form a cell. If many do, the blocks are made of cells.
    """

    groups: Ints  # Rows of different groups are independent.
    apart: list[bool]  # For each piece, whether its own groups are finer.
    repeats: Repeats | None
    values: Floats | None
    has_neighbors: bool  # Without them it has no Vecchia approximation.
    _memo: Memo = field(default_factory=Memo, init=False)

    @classmethod
    def of(cls, expansion: Expansion, values: Floats | None) -> Blocking:
        groups = connected_groups([component.groups() for component in expansion.components])
        first = np.zeros(groups.max() + 1, dtype=np.int64)
        first[groups] = np.arange(len(groups))
        own = [piece.support.groups for piece in expansion.pieces]
        cells, repeats = expansion.cells(), None
        visits = np.bincount(cells)
        # A few repeats do no harm, and neighbours serve them as well.
        if visits.max() > 8 or len(cells) >= 1.5 * len(visits):
            sequence = np.arange(len(cells)) if values is None else shuffled_by_value(values)
            repeats = Repeats.of(cells, sequence)
        apart = [bool((each[first[groups]] != each).any()) for each in own]
        has_neighbors = all(
            any(piece.leaf.decay() for piece in pieces)
            for _, pieces in expansion.components
            if any(piece.leaf.arbitrary for piece in pieces)
        )
        return cls(groups, apart, repeats, values, has_neighbors)

    @property
    def cells(self) -> Ints | slice:
        """The index of one row of each cell."""
        return slice(None) if self.repeats is None else self.repeats.firsts

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.groups[self.cells])

    @property
    def small(self) -> bool:
        """Whether exact whitening is quick enough to be the default."""
        largest, work = self.sizes.max(), (self.sizes.astype(float) ** 3).sum()
        quick = largest <= _BLOCK_ROWS or (largest <= EXACT_ROWS and work <= _EXACT_WORK)
        return bool(quick or not self.has_neighbors)

    def solver(self, expansion: Expansion, neighborhood: Neighborhood | None) -> BlockSolver:
        neighborhood = neighborhood if self.has_neighbors else None
        # The exact order must not depend on the parameters, for the residuals do depend on it.
        scaling = Scaling.of(expansion, fitted=neighborhood is not None)
        return BlockSolver(self, expansion, scaling, neighborhood)

    def order(self, expansion: Expansion, scaling: Scaling) -> Ints:
        """The cells by group, and then in max-min order."""

        def find() -> Ints:
            points, groups = scaling.metrics(expansion, self.groups)[0].take(self.cells)
            values = None if self.values is None else self.values[self.cells]
            return maxmin_order(points, groups, values)

        return self._memo.once(("order", scaling.key), find)

    def conditioning(
        self, expansion: Expansion, scaling: Scaling, neighborhood: Neighborhood | None
    ) -> Conditioning:
        """The blocks with conditioning sets of this size, or for None, a block for each group."""

        def find() -> Conditioning:
            order, groups = self.order(expansion, scaling), self.groups[self.cells]
            if neighborhood is not None:
                metrics = [m.take(self.cells) for m in scaling.metrics(expansion, self.groups)]
                return Conditioning.vecchia(metrics, order, neighborhood)
            if not any(each.leaf.decay() and not each.leaf.markov for each in expansion.pieces):
                # Nothing is in space, so each row is whitened given those before it in time.
                times = [p.support.places[self.cells][order].T for p in reversed(expansion.pieces)]
                order = order[np.lexsort([*np.vstack(times), groups[order]])]
            return Conditioning.exact(order, groups)

        return self._memo.once((scaling.key, neighborhood), find)


@dataclass(frozen=True, eq=False)
class BlockSolver(Solver):
    """Whitens each block by its Cholesky factor, given the rows of its conditioning set."""

    blocking: Blocking
    reference: Expansion  # At whose places the conditioning sets are found.
    scaling: Scaling
    neighborhood: Neighborhood | None = None
    given: Conditioning | None = None  # A sample of the usual blocks, or blocks in another order.
    reach: Reach = WIDE  # The neighbours from which it kriges, unless it is exact.

    def takes_sparse(self, width: int) -> bool:
        """Whether `cross_products` should sum so many sparse columns over its blocks.

        It needs each block's rows of W. Those of an exact block cost as much as that many columns.
        """
        repays = self.neighborhood is not None or self.largest < width
        return repays and not (self.corrected or self.blocking.repeats)

    @property
    def largest(self) -> int:
        """The rows of the exact likelihood's largest block."""
        return int(self.blocking.sizes.max())

    @property
    def pairs(self) -> float:
        """The pairs of rows within the exact likelihood's blocks."""
        return float(np.sum(self.blocking.sizes**2.0) / 2)

    @cached_property
    def meshed(self) -> bool:
        """Whether a correction can run on a mesh, and need not visit each of those pairs."""
        pieces = self.reference.pieces
        if len(pieces) > 1 or len(self.reference.components) > 1 or len(self.blocking.sizes) > 1:
            return False
        decay, places = pieces[0].leaf.decay(), pieces[0].support.places
        return bool(decay and decay.spherical) and flattened(places) is not None

    @property
    def column_cost(self) -> float:  # type: ignore[override]
        exact = self.neighborhood is None and self.given is None
        return 2 * self.pairs if exact else float(np.sum(self.conditioning.sizes**2.0))

    @property
    def neighbors(self) -> float:
        """The mean number of rows on which a row is conditioned."""
        return self.conditioning.neighbors

    @property
    def metric(self) -> Hashable:  # type: ignore[override]
        return self.scaling.key

    @cached_property
    def plain(self) -> Solver:
        return replace(self, neighborhood=self.neighborhood and self.neighborhood.plain)

    @property
    def rough(self) -> Solver:
        return replace(self, reach=NARROW)

    @cached_property
    def conditioning(self) -> Conditioning:
        plain = self.neighborhood and self.neighborhood.plain
        return self.given or self.blocking.conditioning(self.reference, self.scaling, plain)

    @property
    def rows(self) -> Ints | None:  # type: ignore[override]
        thinned = self.given is not None and self.blocking.repeats is None
        return self.conditioning.rows if thinned else None

    @cached_property
    def groups(self) -> Ints:  # type: ignore[override]
        return self.blocking.groups if self.rows is None else self.blocking.groups[self.rows]

    @property
    def weights(self) -> Floats | None:  # type: ignore[override]
        if self.given is None or (used := self.conditioning.rows) is None:
            return None
        own = np.zeros(len(used))
        own[self.conditioning.own_rows] = np.repeat(
            self.conditioning.blocks.weight, self.conditioning.own_sizes
        )
        if self.blocking.repeats is None:
            return own
        weights = np.ones(len(self.groups))
        firsts = self.blocking.repeats.firsts
        weights[firsts], weights[firsts[used]] = 0.0, own
        return weights

    @property
    def cost(self) -> float:
        exact = self.neighborhood is None and self.given is None
        blocks = Conditioning.costs(self.blocking.sizes).sum() if exact else self.conditioning.cost
        if self.corrected:
            meshed = 2e5 * len(self.groups) if self.meshed else np.inf
            blocks = 3 * blocks + min(20 * self.pairs, meshed)
        return float(blocks) + (0 if self.blocking.repeats is None else 600.0 * len(self.groups))

    @property
    def order(self) -> Ints:
        own, repeats = self.conditioning.own_rows, self.blocking.repeats
        if repeats is None:
            return own
        return repeats.order[
            np.argsort(np.argsort(own)[repeats.cells[repeats.order]], kind="stable")
        ]

    def whitener(self, expansion: Expansion) -> Whitener:
        matrix = Kernel.of(expansion, len(self.groups), self.blocking.apart)
        kind: Callable[[Conditioning, Kernel], BlockWhitener] = BlockWhitener
        if self.corrected:
            kind = partial(CorrectedWhitener, groups=self.blocking.groups[self.blocking.cells])
        if self.blocking.repeats is None:
            return kind(self.conditioning, matrix)
        return CollapsedWhitener(self.blocking.repeats, matrix, self.conditioning, kind)

    def with_neighbors(self, expansion: Expansion, neighborhood: Neighborhood | None) -> Solver:
        return self.blocking.solver(expansion, neighborhood)

    def samples(self, least: int) -> list[Solver]:
        if not (self.reference.valid and self.blocking.has_neighbors):
            return []
        narrow = self.blocking.solver(self.reference, NEIGHBORHOODS[0])
        samples = [narrow.conditioning.thinned(max(size, least)) for size in _SAMPLED_ROWS]
        return [narrow, *(replace(narrow, given=conditioning) for conditioning in samples)]

    def in_row_order(self, expansion: Expansion) -> Solver:
        groups = self.blocking.groups
        conditioning = Conditioning.exact(np.argsort(groups, kind="stable"), groups)
        blocking = replace(self.blocking, repeats=None)
        return replace(self, blocking=blocking, neighborhood=None, given=conditioning)

    def interpolate(self, both: Expansion, columns: Floats) -> Interpolation:
        blocking = self.blocking
        targets, groups = links(both, blocking.groups)
        if not len(targets):
            return super().interpolate(both, columns)
        matrix, metrics, columns = self.arranged(both, columns, targets, groups)
        variances = both.variances(np.size(both.noise))[len(blocking.groups) + targets]
        reach = None if self.neighborhood is None else self.reach
        kriged = interpolate(matrix, metrics, columns, variances, reach)
        return Interpolation(targets, groups, *kriged)

    def arranged(
        self, both: Expansion, columns: Floats, targets: Ints, groups: Ints
    ) -> tuple[Kernel, list[Metric], Floats]:
        """The matrix and metrics of the cells in order and then `targets`, and the cells' means."""
        count, blocking = len(columns), self.blocking
        both = both.take(np.append(np.arange(count), count + targets))
        matrix = Kernel.of(both, count + len(targets))
        fitted, cells = matrix.take(np.arange(count)), np.arange(count)[blocking.cells]
        # Only fitted rows are factored, so new ones that have no noise are no cause for a check.
        fitted = fitted._replace(suspect=Kernel.of(both.take(np.arange(count)), count).suspect)
        if blocking.repeats is not None:
            fitted, columns = blocking.repeats.collapse(fitted, columns)
        order, new = blocking.order(self.reference, self.scaling), count + np.arange(len(targets))
        features = np.vstack([fitted.features[order], matrix.features[new]])
        metrics = Scaling.of(both).metrics(both, np.append(blocking.groups, groups))
        metrics = [metric.take(np.append(cells[order], new)) for metric in metrics]
        return fitted._replace(features=features), metrics, columns[order]


def approximable(solver: Solver) -> BlockSolver | None:
    """The solver, if it can give Vecchia's approximation as well as the exact likelihood."""
    return solver if isinstance(solver, BlockSolver) and solver.blocking.has_neighbors else None
