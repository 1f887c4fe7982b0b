"""Attention as a finite automaton, for sequential sums.

For one query, a head's maximum, denominator and numerator are each a left-to-right fold, and each needs the
final value of the one before. The last layer has one query, so its automaton is split by each final value
in turn (see `split`). An earlier layer is asked at every position, so it carries the folds of all its
queries side by side, and forgets each as soon as no later position can ask for it.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fpverify.arithmetic.arrays import Array, distinct, pack, unpack
from fpverify.arithmetic.registers import Combine, registers
from fpverify.arithmetic.sums import Partials
from fpverify.checker.inputs import Inputs
from fpverify.errors import LimitError
from fpverify.languages.automaton import NONE, Automaton, Predecessors, Product, explore, merge, split
from fpverify.simulator.trunk import Simulator

Fold = Callable[[int, Callable[[Array], Array], float, Combine], None]

_WORDS_PER_STATE = 16
"""A limit on states also limits tables and wide states, at this many numbers for each state allowed."""


@dataclass(frozen=True)
class Stream:
    """An automaton of inputs whose edges are labelled with a layer's input: `vectors[item[state, column]]`."""

    automaton: Automaton
    item: Array
    vectors: Array

    @staticmethod
    def embed(forward: Simulator, inputs: Inputs) -> "Stream":
        tokens, phases = inputs.token.ravel(), np.repeat(inputs.phase, inputs.token.shape[1])
        first, item = distinct(tokens, phases)
        item = item.reshape(inputs.token.shape).astype(np.int32)
        return Stream(inputs.automaton, item, forward.embed_by_phase(tokens[first], phases[first]))


class Layer:
    """One layer's folds over a stream."""

    def __init__(self, forward: Simulator, number: int, stream: Stream, limit: int) -> None:
        self.forward, self.number, self.stream, self.limit = forward, number, stream, limit
        self.partials = Partials(forward.inner.arithmetic)
        self.keys, self.values = forward.keys(number, stream.vectors), forward.values(number, stream.vectors)
        queries = forward.queries(number, stream.vectors)
        first, self.query_of_item = distinct(queries)
        self.queries = queries[first]

    def scores(self, query: Array) -> Array:
        """By item, lane and head."""
        if len(query) * max(self.keys.size, self.values.size) > _WORDS_PER_STATE * self.limit:
            raise LimitError(f"layer {self.number} has too many distinct queries and keys")
        return self.forward.scores(self.number, self.queries[query], self.keys[:, None])

    def attention(self, fold: Fold, known: list[Array]) -> Array:
        """Run the three folds. `known` holds the query, and `fold` appends each result for every case."""
        self.denominators(fold, known)
        fold(*self.numerator_fold(known))
        return self.forward.normalise(self.partials.leave(known[3]), known[2])

    def _terms(self, known: list[Array], rows: Array) -> Array:
        return self.forward.terms(self.scores(known[0][rows]), known[1][rows])

    def denominators(self, fold: Fold, known: list[Array]) -> None:
        if self.forward.shifted:
            fold(1, lambda rows: self.scores(known[0][rows]), -np.inf, np.maximum)
        else:
            known.append(np.zeros((len(known[0]), 1)))
        fold(2, lambda rows: self._terms(known, rows), 0.0, self.partials.add)
        known[2] = self.partials.leave(known[2])

    def numerator_fold(self, known: list[Array]) -> tuple[int, Callable[[Array], Array], float, Combine]:
        """The arguments of the third fold."""

        def products(rows: Array) -> Array:
            return self.forward.products(self._terms(known, rows), known[2][rows], self.values[:, None])

        return 3 if self.forward.divides_weights else 2, products, 0.0, self.partials.add


class EndFolds:
    """The folds of a layer that is asked only where the inputs end. Its cases are the labelled states."""

    def __init__(self, forward: Simulator, number: int, stream: Stream, limit: int) -> None:
        self.layer, self.limit = Layer(forward, number, stream, limit), limit
        self.automaton, self.item, self.last_item = _remember_last_item(stream, limit)
        self.known = [self.layer.query_of_item[self.last_item]]

    def only(self, cases: Array) -> "EndFolds":
        """A copy with just the cases of a mask."""
        other, label = copy.copy(self), self.automaton.label.copy()
        label[np.flatnonzero(label >= 0)[~cases]] = NONE
        other.automaton, other.last_item = self.automaton.labelled(label), self.last_item[cases]
        other.known = [values[cases] for values in self.known]
        return other

    def _move(self, found: Product) -> None:
        case = np.cumsum(self.automaton.label >= 0) - 1
        cases = case[found.origin[found.automaton.label >= 0]]
        self.automaton, self.item, self.last_item = (
            found.automaton,
            self.item[found.origin],
            self.last_item[cases],
        )
        self.known[:] = [values[cases] for values in self.known]

    def fold(self, depends: int, table_of: Callable[[Array], Array], start: float, combine: Combine) -> None:
        found, read = self.explored(depends, table_of, start, combine)
        self._move(found)
        self.known.append(read(found.automaton.label >= 0))

    def explored(
        self,
        depends: int,
        table_of: Callable[[Array], Array],
        start: float,
        combine: Combine,
        edges: bool = True,
    ) -> tuple[Product, Callable[[Array], Array]]:
        """A refinement of the automaton by one fold, and a function from its states to the fold's values."""
        first, lane_of_case = distinct(*self.known[:depends])
        table = table_of(first)
        copies = split(self.automaton, lane_of_case, self.limit)
        self._move(copies)
        shape, count = table.shape[2:], table[0, 0].size
        sums = registers(count, start, combine, self.layer.forward.inner.arithmetic)
        terms, row = sums.terms(table.reshape(-1, count)), self.item * table.shape[1] + copies.registers

        def step(state: Array, column: Array, words: Array) -> Array:
            return sums.step(words, terms.take(row[state, column], axis=0))

        limit = self.limit * _WORDS_PER_STATE // max(_WORDS_PER_STATE, count)
        found = explore(self.automaton, sums.start, step, limit, edges=edges)
        return found, lambda states: sums.read(found.registers[states]).reshape(-1, *shape)


class LastLayer(EndFolds):
    """At the labelled states, `ends`, the layer gives `vectors[result]`."""

    def __init__(self, forward: Simulator, number: int, stream: Stream, limit: int) -> None:
        super().__init__(forward, number, stream, limit)
        heads = self.layer.attention(self.fold, self.known)
        self.ends = np.flatnonzero(self.automaton.label >= 0)
        first, self.result = distinct(self.last_item, heads)
        self.vectors = forward.finish(number, stream.vectors[self.last_item[first]], heads[first])


def _remember_last_item(stream: Stream, limit: int) -> tuple[Automaton, Array, Array]:
    """Refine so that each labelled state knows the item that led to it. An empty input loses its label."""
    base = stream.automaton

    def step(state: Array, column: Array, _: Array) -> Array:
        return pack(np.where(base.label[base.next[state, column]] >= 0, stream.item[state, column], NONE))

    found = explore(base, pack(np.array([NONE])), step, limit)
    last = found.registers[:, 0]
    return (
        found.automaton.labelled(np.where(last >= 0, found.automaton.label, NONE)),
        stream.item[found.origin],
        last[last >= 0],
    )


class InnerLayer:
    """A layer that is asked at every position. Its cases are kinds of edges: `case[state, column]`."""

    def __init__(self, forward: Simulator, number: int, stream: Stream, limit: int) -> None:
        self.layer, self.limit = Layer(forward, number, stream, limit), limit
        self.automaton, self.case = stream.automaton, stream.item
        self.item = np.arange(len(stream.vectors))
        self.known = [self.layer.query_of_item]

    def output(self) -> Stream:
        layer = self.layer
        heads = layer.attention(self._fold, self.known)
        vectors = layer.forward.finish(layer.number, layer.stream.vectors[self.item], heads)
        first, item = distinct(vectors)
        return Stream(*_merged(self.automaton, item[self.case]), vectors[first])

    def bad_scores(self) -> tuple[Automaton, Array]:
        """A refinement of the inputs, and the states by which a score has been inf or NaN."""
        self._fold(
            1,
            lambda rows: np.where(np.isfinite(self.layer.scores(self.known[0][rows])), 0.0, 1.0),
            0.0,
            np.maximum,
        )
        bad = self.known[1].max(axis=1)[self.case].astype(np.int32)
        found = explore(
            self.automaton, pack(np.array([0])), lambda s, c, seen: seen | bad[s, c, None], self.limit
        )
        return found.automaton, found.registers[:, 0] == 1

    def _fold(self, depends: int, table_of: Callable[[Array], Array], start: float, combine: Combine) -> None:
        first, lane_of_case = distinct(*self.known[:depends])
        table, base, case = table_of(first), self.automaton, self.case
        lanes, shape = table.shape[1], table.shape[2:]
        table = table.reshape(len(table), lanes, -1)
        limit = self.limit * _WORDS_PER_STATE // max(_WORDS_PER_STATE, table[0].size)
        if len(base) > limit:
            raise LimitError(f"layer {self.layer.number} has too many sums to follow side by side")
        live = _live_lanes(base, lane_of_case[case], lanes)[..., None]

        def step(state: Array, column: Array, sums: Array) -> Array:
            after = combine(unpack(sums).reshape(-1, *table.shape[1:]), table[self.item[case[state, column]]])
            return pack(np.where(live[base.next[state, column]], after, 0))

        found = explore(base, pack(np.full((1, table[0].size), start)), step, limit)
        state, column, _ = found.automaton.edges()
        old = case[found.origin[state], column]
        before = unpack(found.registers.reshape(len(found.origin), lanes, -1)[state, lane_of_case[old]])
        result = combine(before, table[self.item[old], lane_of_case[old]])
        if combine is not np.maximum:
            result = self.layer.partials.leave(result)
        first, new = distinct(old, result)
        new_case = np.zeros_like(found.automaton.next)
        new_case[state, column] = new
        self.automaton, self.case = _merged(found.automaton, new_case)
        self.item = self.item[old[first]]
        self.known[:] = [*(values[old[first]] for values in self.known), result[first].reshape(-1, *shape)]


def _merged(automaton: Automaton, edge_label: Array) -> tuple[Automaton, Array]:
    edge_label = np.where(automaton.next >= 0, edge_label, 0).astype(np.int32)
    merged, first = merge(automaton, edge_label, rounds=256)
    return merged, edge_label[first]


def _live_lanes(automaton: Automaton, lane: Array, lanes: int) -> Array:
    """By state and lane: whether an edge from that state on asks for the lane."""
    live = np.zeros((len(automaton), lanes), bool)
    source, column, _ = automaton.edges()
    live[source, lane[source, column]] = True
    changed, predecessors = np.arange(len(automaton)), Predecessors(automaton)
    padded = np.vstack([live, np.zeros(lanes, bool)])
    while len(changed):
        sources = np.unique(predecessors.of(changed)[1])
        wider = padded[sources] | padded[automaton.next[sources]].any(axis=1)
        changed = sources[(wider != padded[sources]).any(axis=1)]
        padded[sources] = wider
    return padded[:-1]


def last_vectors(forward: Simulator, inputs: Inputs, limit: int) -> tuple[Automaton, Array, Array]:
    """A refinement of the non-empty inputs, the last vectors that occur, and which one at each labelled state."""
    stream = Stream.embed(forward, inputs)
    if not forward.depth:
        automaton, _, last = _remember_last_item(stream, limit)
        return automaton, stream.vectors, last
    for number in range(forward.depth - 1):
        stream = InnerLayer(forward, number, stream, limit).output()
    last_layer = LastLayer(forward, forward.depth - 1, stream, limit)
    return last_layer.automaton, last_layer.vectors, last_layer.result
