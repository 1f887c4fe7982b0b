"""One long token sequence, evaluated once so that any prefix of it can be continued.

Equal vectors are stored once, and equal queries share their sums, so memory is linear in the length.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fpverify.trusted.arithmetic import compiled
from fpverify.trusted.arithmetic.arrays import Array, distinct
from fpverify.trusted.arithmetic.operations import Numbers
from fpverify.trusted.arithmetic.tables import AffineTable, has_table
from fpverify.trusted.model.decoder import Affine, Model
from fpverify.trusted.model.driver import Attending, Given, through_layers
from fpverify.trusted.model.features import EVERYTHING
from fpverify.trusted.model.forward import Forward, Heads
from fpverify.trusted.simulator.prefix import Prefixes

_TABLE_SIZE = 2**21
_SCORES_AT_ONCE = 2**17
_POSITIONS_PER_ITEM = 8
_PLAIN_ADDITIONS = 2**26
_LEAST_STEP = 2**11
"""A position costs about this many additions, however few are made there."""


class Simulator(Forward[Numbers]):
    """The forward pass on exact numbers, compiled or by look-up where that is quicker."""

    def __init__(self, model: Model) -> None:
        EVERYTHING.plus("ranges").require(model)  # ranges get an error of their own
        super().__init__(model, Numbers(model.arithmetic))
        self._tables: dict[Affine, AffineTable] = {}
        self.multiplies = bool(compiled.loops) and model.arithmetic.sum == "sequential"

    def affine(self, weights: Affine, x: Array) -> Array:
        if self.multiplies:
            return self.ops.dot(weights.weight, x[..., None, :], weights.bias)
        if not has_table(self.model.arithmetic, weights.weight):
            return super().affine(weights, x)
        if weights not in self._tables:
            self._tables[weights] = AffineTable(self.model.arithmetic, weights.weight, weights.bias)
        return (
            self._tables[weights].at(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], len(weights.weight))
        )

    def numerator(self, terms: Array, denominator: Array, values: Array, visible: Array) -> Array:
        """A product of matrices, if a hidden position's value times 0 is 0."""
        if not self.multiplies or not np.isfinite(values).all():
            return super().numerator(terms, denominator, values, visible)
        weights = (
            self.inner.mask(visible, self.shares(terms, denominator), 0) if self.divides_weights else terms
        )
        return self.inner.dot(np.moveaxis(weights[..., None], 0, -1), np.moveaxis(values, 0, -1))

    def picked(self, terms: Array, values: Array) -> Array:
        step = 1 if self.hard == "leftmost" else -1
        at = terms[::step].argmax(axis=0)[None, ..., None]
        values = np.broadcast_to(values, (*terms.shape, values.shape[-1]))[::step]
        best = terms.max(axis=0)[..., None]
        return self.inner.if_at_least(
            best, np.ones(1), np.take_along_axis(values, at, axis=0)[0], np.zeros(1)
        )


@functools.lru_cache(maxsize=2)
def simulator(model: Model) -> Simulator:
    return Simulator(model)


class Own(NamedTuple):
    """Positions that follow the cut, by position and readout."""

    keys: Array
    values: Array
    visible: Array


def groups(lane: Array, size: int) -> Iterator[tuple[slice, Array]]:
    """Lanes `size` at a time, each time with the readouts that use them."""
    lanes, size = int(lane.max()) + 1, max(1, size)
    order = np.argsort(lane, kind="stable")
    edges = np.searchsorted(lane[order], np.arange(0, lanes + size, size))
    for i, first in enumerate(range(0, lanes, size)):
        yield slice(first, first + size), order[edges[i] : edges[i + 1]]


class Memory:
    """What one layer sees of a trunk: its distinct input vectors, and which stands at each position.

    In a model that tells positions apart, each position has an item of its own, so an item's number is its position.
    """

    def __init__(self, given: Given[Simulator], prefixes: Prefixes) -> None:
        self.forward, self.layer, self.parts = given.forward.of(given.layer), given.layer, given.parts
        self.vectors, self.prefixes = given.x, prefixes
        self.queries, self.keys, self.values = given.queries, given.keys, given.values

    def scores(self, queries: Array, cut: Array) -> Array:
        """By item and query, for the items that come before the last cut."""
        items = max(1, self.prefixes.seen[cut.max()])
        return self.forward.scores(self.layer, queries, self.keys[:items, None])

    def attend(self, queries: Array, query: Array, cut: Array, own: Own | None = None) -> Heads:
        """For each readout, attention from queries[query], as the last of `cut` positions and then of its own."""
        if own is None:
            keys, values = (np.empty((0, len(cut), *x.shape[1:])) for x in (self.keys, self.values))
            own = Own(keys, values, np.empty((0, len(cut)), bool))
        own_count, shape = own.visible.sum(axis=0), (len(cut), *self.values.shape[1:])
        first, end = self.parts.seen(cut + own_count)
        cut, own = np.minimum(cut, end), own._replace(visible=np.arange(len(own.keys))[:, None] < end - cut)
        # A head that sees nothing gives 0.
        result = Heads(np.zeros(shape[:2]), np.ones(shape[:2]), np.zeros(shape))
        some, number = distinct(queries)
        queries, query, seeing = queries[some], number[query], np.flatnonzero(end > 0)
        is_gathered = self.parts.picks_one or self.parts.window is not None
        lane, size = query[seeing], self.keys[..., 0].size
        if is_gathered:
            lane = np.arange(len(seeing))
            size = int((end - first).max()) * (self.keys[0].size + self.values[0].size)
        for lanes, chosen in groups(lane, _TABLE_SIZE // size) if len(seeing) else ():
            if len(rows := seeing[chosen]):
                mine = Own(*(part[:, rows] for part in own))
                if is_gathered:
                    found = self._gathered(queries[query[rows]], first[rows], cut[rows], end[rows], mine)
                else:
                    found = self._attend(queries[lanes], query[rows] - lanes.start, cut[rows], mine)
                for whole, part in zip(result, found):
                    whole[rows] = part
        return result

    def _gathered(self, queries: Array, first: Array, cut: Array, end: Array, own: Own) -> Heads:
        """With every position that a readout sees written out."""
        positions = first + np.arange((end - first).max())[:, None]
        items = self.prefixes.items[np.minimum(positions, cut - 1)]
        keys, values = self.keys[items], self.values[items]
        place, readout = np.nonzero((cut <= positions) & (positions < end))
        own_place = positions[place, readout] - cut[readout]
        keys[place, readout], values[place, readout] = (
            own.keys[own_place, readout],
            own.values[own_place, readout],
        )
        return self.forward.heads(
            self.forward.scores(self.layer, queries, keys), values, (positions < end)[..., None]
        )

    def _attend(self, queries: Array, query: Array, cut: Array, own: Own) -> Heads:
        forward, visible = self.forward, own.visible[..., None]
        scores = self.scores(queries, cut)
        own_scores = own.keys[..., 0]
        if len(own.keys):
            own_scores = forward.scores(self.layer, queries[query], own.keys)
        if forward.online:
            return self._one_pass(scores, query, cut, own._replace(keys=own_scores))
        maximum = np.zeros(own_scores.shape[1:])
        if forward.shifted:
            so_far = np.maximum.accumulate(np.concatenate([np.full_like(scores[:1], -np.inf), scores]))
            own_maximum = np.where(visible, own_scores, -np.inf).max(axis=0, initial=-np.inf)
            maximum = np.maximum(so_far[self.prefixes.seen[cut], query], own_maximum)

        def terms(items: slice, rows: Array) -> Array:
            return forward.terms(scores[items, query[rows]], maximum[rows])

        def products(items: slice, rows: Array) -> Array:
            return forward.products(terms(items, rows), denominator[rows], self.values[items, None])

        own_terms = np.where(visible, forward.terms(own_scores, maximum), 0)
        denominator = self._totals(terms, (query, maximum), cut, own_terms)
        own_products = np.where(visible[..., None], forward.products(own_terms, denominator, own.values), 0)
        lanes = (query, maximum, denominator) if forward.divides_weights else (query, maximum)
        return Heads(maximum, denominator, self._totals(products, lanes, cut, own_products))

    def _one_pass(self, scores: Array, query: Array, cut: Array, own: Own) -> Heads:
        """Whole blocks are shared by the readouts of a query. `own` has scores in place of keys."""
        forward, items, size = self.forward, self.prefixes.items, self.forward.inner.arithmetic.block
        shape, state = (len(cut), *self.values.shape[1:]), forward.nothing_seen()
        result = Heads(np.empty(shape[:2]), np.empty(shape[:2]), np.empty(shape))
        for blocks, rows in groups(cut // size, 1):
            if blocks.start:
                some = items[(blocks.start - 1) * size : blocks.start * size]
                state = forward.one_pass(
                    state, scores[some], self.values[some, None], np.ones((size, 1, 1), bool)
                )
            for whole, part in zip(result, state):
                whole[rows] = part[query[rows]] if blocks.start else part
        at_once = max(1, _TABLE_SIZE // ((size + len(own.keys)) * self.values[0].size))
        for rows in np.array_split(np.argsort(cut % size), -(-len(cut) // at_once)):
            left = cut[rows] % size
            step = np.arange(left.max() + len(own.keys))[:, None]
            some = items[np.minimum(cut[rows] - left + step, cut[rows] - 1)]
            rest = Own(scores[some, query[rows]], self.values[some], step < left)
            for j in range(len(own.keys)):
                for whole, part in zip(rest, own):
                    whole[left + j, np.arange(len(rows))] = part[j, rows]
            state = Heads(*(part[rows] for part in result))
            for whole, part in zip(
                result, forward.one_pass(state, rest.keys, rest.values, rest.visible[..., None])
            ):
                whole[rows] = part
        return result

    def _totals(
        self, table: Callable[[slice, Array], Array], key: tuple[Array, ...], cut: Array, more: Array
    ) -> Array:
        """Sum `table(items, readouts)`, building it only for one readout of each lane."""
        first, lane = distinct(*key)
        result = np.empty(more.shape[1:])
        for lanes, rows in groups(lane, _TABLE_SIZE // self.values.size):
            items = slice(max(1, self.prefixes.seen[cut[rows].max()]))
            terms = table(items, first[lanes])
            result[rows] = self.prefixes.totals(terms, lane[rows] - lanes.start, cut[rows], more[:, rows])
        return result


class Trunk(Attending[Simulator]):
    """`loops` are lengths of blocks that may repeat, beyond the short ones that are always looked for.

    With `stepwise`, every addition is made one by one unless a layer has too many; `leapt` tells
    whether one had.
    """

    def __init__(
        self, forward: Simulator, tokens: Array, loops: Sequence[int] = (), stepwise: bool = False
    ) -> None:
        self.forward, self.length, self.leapt = forward, len(tokens), not stepwise
        self.memories: list[Memory] = []
        model, positions = forward.model, np.arange(len(tokens))
        self._stepwise = stepwise
        self._periods = [int(np.lcm(p, m)) for p in (*range(1, 7), *loops) for m in (1, model.period)]
        self.positions = positions if model.tells_positions_apart else None
        self._apart = positions * model.tells_positions_apart
        """Positions that differ in this never share an item."""
        self._first, self._items = distinct(tokens, positions % model.period, self._apart)
        """Where each item first stands, and the item at each position."""
        self._vectors = through_layers(forward, forward.embed(tokens[self._first], self._first), self)

    def heads(self, given: Given[Simulator]) -> tuple[Array, Array] | None:
        """The last layer is only remembered. A `Batch` applies it where it is needed."""
        forward, items = self.forward, self._items

        def summed(periods: Sequence[int]) -> tuple[Memory, tuple[Array, Array] | None]:
            memory = Memory(given, Prefixes(forward.inner.arithmetic, items, periods))
            return memory, None if given.is_last else self._everywhere(memory)

        memory, found = summed(self._periods)
        if self._stepwise and not forward.online:
            lanes = len(distinct(items, found[0])[0]) if found else 1
            additions = max(lanes * memory.values[0].size, _LEAST_STEP) * self.length
            if additions <= _PLAIN_ADDITIONS:
                memory, found = summed(())
            else:
                self.leapt = True
        self.memories.append(memory)
        if found is None:
            return None
        self._first, self._items = distinct(items, found[1])
        return given.x[items[self._first]], found[1][self._first]

    def regrouped(self, x: Array) -> Array:
        some, number = distinct(x, self._apart[self._first])
        self._items = number[self._items]
        return np.asarray(x[some])

    def _everywhere(self, memory: Memory) -> tuple[Array, Array]:
        """The denominators and results at each position. While most vectors are new, there is no work to share."""
        forward, queries, items = memory.forward, memory.queries(), memory.prefixes.items
        is_varied = memory.prefixes.seen * _POSITIONS_PER_ITEM > np.arange(len(items) + 1)
        sees_all = not memory.parts.strict and memory.parts.window is None
        varied = int(np.flatnonzero(is_varied).max(initial=0)) * (
            forward.multiplies and not forward.online and sees_all
        )
        keys, values = memory.keys[items[:varied], None], memory.values[items[:varied], None]
        found, first = [], 0
        while first < varied:
            end = min(varied, first + max(16, _SCORES_AT_ONCE // ((first + 256) * keys.shape[2])))
            visible = np.arange(end)[:, None] <= np.arange(first, end)
            heads = forward.attend(memory.layer, queries[items[first:end]], keys[:end], values[:end], visible)
            found.append((heads.denominator, heads.result))
            first = end
        for first in range(varied, len(items), 2**18):
            positions = np.arange(first, min(first + 2**18, len(items)))
            _, denominator, numerator = memory.attend(queries, items[positions], positions + 1)
            found.append((denominator, forward.normalise(numerator, denominator)))
        denominators, results = map(np.concatenate, zip(*found))
        return denominators, results

    def last_inputs(self, positions: Array) -> Array:
        """The last layer's input at these positions."""
        return np.asarray(self._vectors[self._items[positions]])
