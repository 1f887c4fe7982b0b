"""Driving a `Horizon`. Ends that lie close together share one pass; a group that stays open is halved."""

import functools
import heapq
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from fpverify.errors import EvidenceError
from fpverify.search.elaborate.lattice.extremes import ExtremePaths
from fpverify.search.elaborate.lattice.guides import Insisting, WithoutSplits
from fpverify.search.elaborate.lattice.partition import counting
from fpverify.trusted.arithmetic.arrays import Array, distinct, flat
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.evidence import Lattice
from fpverify.trusted.kernel.lemmas import Lemma, admit
from fpverify.trusted.lattice.heads import Hints
from fpverify.trusted.lattice.rule import Horizon
from fpverify.trusted.model.decoder import Model

MOST_NODES = 2**22
FORKS = 128
"""How often a search divides the paths to one end. A check allows itself more."""

_ROUNDING_GOAL = 2.0**-10
"""A search asks for this margin, so that the proof still holds where float64 sums in another order."""
_KEPT_SYMBOLS = 12
_FEW = 3


def is_placed(model: Model) -> bool:
    """Whether a token's vector varies with its position. A table of equal rows only limits the length."""
    table = model.positions
    return model.tells_positions_apart or (table is not None and bool((table != table[0]).any()))


class LatticeProver:
    def __init__(self, claim: Claim, part: Lattice, limit: int = MOST_NODES) -> None:
        admit(claim, part, "lattice")
        model = self._model = claim.model
        self._is_placed = is_placed(model)
        thin = len(model.layers) + self._is_placed <= 2
        partition = counting(model.letters, part, limit)
        self.horizon = Horizon(claim, part, partition, 0 if thin else _KEPT_SYMBOLS, limit)
        self.graph, self._layer = self.horizon.graph, 0
        self.ends = np.flatnonzero(self.graph.label >= 0)

    @property
    def _depends_on_counts_alone(self) -> bool:
        """Then all paths to a node give one result, and one pass is exact for all edges with one token."""
        return self._layer == 0 and not self._is_placed

    def extremes(self, edge: int, usable: Array | None = None) -> ExtremePaths:
        scale, every_edge = self._model.layers[self._layer].scale, np.ones(len(self.graph.token), bool)
        return ExtremePaths(
            self.horizon,
            edge,
            1.0 if scale is None else float(scale),
            every_edge if usable is None else usable,
        )

    def _hints(self, edges: Array, rounds: int = 1) -> Hints:
        if not self._depends_on_counts_alone:
            features = self._features(edges)
            middle = edges[np.square(features - features.mean(axis=0)).sum(axis=1).argmin()]
            return self.extremes(middle).hints(edges, rounds)
        (_, heads, keys), values = self.horizon.vectors[2].shape, self.horizon.vectors[3].shape[2]
        axes = [np.tile(np.eye(size), (heads, 1, 1)) for size in (keys, values)]
        return Hints(axes[0], axes[1], np.zeros((heads, 2 * values)), np.zeros((heads, keys)))

    def _features(self, edges: Array) -> Array:
        """Edges that are close in these have much the same weights and the same extremes."""
        queries = flat(self.horizon.vectors[1].centre[self.horizon.item[edges]])
        return np.column_stack([np.nan_to_num(queries), np.log1p(self.graph.length[edges]) / 2])

    def _grouped(self, edges: Array, *keys: Array) -> list[Array]:
        first, group = distinct(*keys)
        return np.split(edges[np.argsort(group, kind="stable")], np.cumsum(np.bincount(group))[:-1])[
            : len(first)
        ]

    def inner_layers(self) -> Iterator[float]:
        """Yields the share of a layer that is done."""
        edges = np.arange(len(self.graph.token))
        while self._layer < len(self._model.layers) - 1:
            groups = self._grouped(edges, self.graph.token if self._depends_on_counts_alone else edges)
            for done, group in enumerate(groups):
                self.horizon.advance(group, self._hints(group, rounds=2))
                yield done / len(groups)
            self.horizon.next_layer()
            self._layer += 1

    def _halves(self, edges: Array) -> list[Array]:
        if len(edges) <= _FEW or self._depends_on_counts_alone or not self._model.layers:
            return list(edges[:, None])
        features = self._features(edges)
        side = features[:, np.ptp(features, axis=0).argmax()]
        upper = side > (side.min() + side.max()) / 2
        return [edges[~upper], edges[upper]] if 0 < upper.sum() < len(edges) else np.array_split(edges, 2)

    def bounds(self, ends: Array) -> Array:
        """On their margins, from one more pass."""
        return self.horizon.settle(ends, WithoutSplits(lambda: self._hints(ends)))

    def hard_ends(
        self, ends: Array, goal: Callable[[], float], longest: Callable[[], float]
    ) -> Iterator[int | None]:
        """Each end of up to `longest` letters whose whole box misses the goal, shortest first. None is a pause."""
        length, order = self.graph.length, itertools.count()
        groups = self._grouped(ends, self.graph.token[ends], self.graph.label[ends])
        waiting = sorted((length[group].min(), next(order), group) for group in groups)
        while waiting and waiting[0][0] <= longest():
            group = heapq.heappop(waiting)[2]
            group = group[length[group] <= longest()]
            margins = self.bounds(group)
            still_open = group[margins <= goal()]
            for half in self._halves(still_open) if len(group) > 1 else ():
                heapq.heappush(waiting, (length[half].min(), next(order), half))
            yield int(group[0]) if len(group) == len(still_open) == 1 else None

    def insist(self, edge: int, goal: float = _ROUNDING_GOAL, forks: int = FORKS) -> bool:
        """Whether the margin at one end reaches the goal with more effort."""
        if not self._model.layers:
            return False
        layer, width = self._model.layers[-1], self._model.width
        output = (np.eye(width) if layer.output is None else layer.output.weight).reshape(
            width, layer.heads, -1
        )
        guide = Insisting(functools.partial(self.extremes, edge), output, goal, forks)
        return bool(self.horizon.settle(np.array([edge]), guide)[0] > goal)

    def hard_ends_to_prove(self, longest: Callable[[], float]) -> Iterator[int | None]:
        return self.hard_ends(self.ends, lambda: _ROUNDING_GOAL, longest)


def by_lattice(claim: Claim, part: Lattice) -> Lemma:
    """The whole of a part, as a check needs it."""
    prover = LatticeProver(claim, part)
    for _ in prover.inner_layers():
        pass
    for edge in prover.hard_ends(prover.ends, lambda: 0, lambda: part.last):
        if edge is not None and not prover.insist(edge, 0, 16 * FORKS):
            break
    found = prover.horizon.reached()
    if found is None or found.last != part.last:
        length = part.first if found is None or found.last is None else found.last + 1
        raise EvidenceError(f"the bounds on the lattice leave the answer open at length {length:,}")
    return found
