"""Every state of a first layer's running sums, for inputs that end where they are labelled.

This builds what the kernel's `graphs.py` would check. It is trusted instead because a lane here can have tens of
millions of states, which fit in memory only as bytes and without their edges.
"""

import copy
from collections.abc import Callable

import numpy as np

from fpverify.errors import LimitError
from fpverify.trusted.arithmetic.arrays import Array, distinct, pack
from fpverify.trusted.arithmetic.sums import Partials
from fpverify.trusted.cases.registers import Combine, registers
from fpverify.trusted.kernel.layers import Stream
from fpverify.trusted.languages.automaton import NONE, Automaton, Product, explore, split
from fpverify.trusted.simulator.trunk import Simulator

_WORDS_PER_STATE = 16
"""A limit on states also limits tables and wide states, at this many numbers for each state allowed."""

Reader = Callable[[Array], Array]


class EndFolds:
    """The cases are the labelled states. `known` has, by case, the query, the maximum and the denominator."""

    def __init__(self, forward: Simulator, stream: Stream, limit: int) -> None:
        self.forward, self.stream, self.limit = forward, stream, limit
        self.partials = Partials(forward.inner.arithmetic)
        self.keys, self.values = forward.keys(0, stream.vectors), forward.values(0, stream.vectors)
        queries = forward.queries(0, stream.vectors)
        some, query_of_item = distinct(queries)
        self.queries = queries[some]
        found = by_last_item(stream.automaton, stream.item, limit)
        last = found.registers[:, 0]
        self.automaton = found.automaton.labelled(np.where(last >= 0, found.automaton.label, NONE))
        self.item, self.last_item = stream.item[found.origin], last[last >= 0]
        self.known = [query_of_item[self.last_item]]

    def only(self, cases: Array) -> "EndFolds":
        """A copy with just the cases of a mask."""
        other, label = copy.copy(self), self.automaton.label.copy()
        label[np.flatnonzero(label >= 0)[~cases]] = NONE
        other.automaton, other.last_item = self.automaton.labelled(label), self.last_item[cases]
        other.known = [values[cases] for values in self.known]
        return other

    def _scores(self, cases: Array) -> Array:
        if len(cases) * max(self.keys.size, self.values.size) > _WORDS_PER_STATE * self.limit:
            raise LimitError("layer 0 has too many distinct queries and keys")
        return self.forward.scores(0, self.queries[self.known[0][cases]], self.keys[:, None])

    def _terms(self, cases: Array) -> Array:
        return self.forward.terms(self._scores(cases), self.known[1][cases])

    def _products(self, cases: Array) -> Array:
        return self.forward.products(self._terms(cases), self.known[2][cases], self.values[:, None])

    def denominators(self) -> None:
        if self.forward.shifted:
            self._learn(*self._explored(1, self._scores, -np.inf, np.maximum))
        else:
            self.known.append(np.zeros((len(self.last_item), 1)))
        self._learn(*self._explored(2, self._terms, 0.0, self.partials.add))
        self.known[2] = self.partials.leave(self.known[2])

    def numerators(self, edges: bool) -> tuple[Product, Reader]:
        return self._explored(2 + self.forward.divides_weights, self._products, 0.0, self.partials.add, edges)

    def _move(self, found: Product) -> None:
        case = np.cumsum(self.automaton.label >= 0) - 1
        cases = case[found.origin[found.automaton.label >= 0]]
        self.automaton, self.item = found.automaton, self.item[found.origin]
        self.last_item, self.known = self.last_item[cases], [values[cases] for values in self.known]

    def _learn(self, found: Product, read: Reader) -> None:
        self._move(found)
        self.known.append(read(found.automaton.label >= 0))

    def _explored(
        self, depends: int, table_of: Reader, start: float, combine: Combine, edges: bool = True
    ) -> tuple[Product, Reader]:
        """A refinement by one fold, whose terms depend on so many of `known`, and the fold's values at its states."""
        some_cases, lane_of_case = distinct(*self.known[:depends])
        table, ends = table_of(some_cases), np.flatnonzero(self.automaton.label >= 0)
        copies = split(self.automaton, ends, lane_of_case, self.limit)
        self._move(copies)
        shape, count = table.shape[2:], table[0, 0].size
        sums = registers(count, start, combine, self.forward.inner.arithmetic)
        terms, row = sums.terms(table.reshape(-1, count)), self.item * table.shape[1] + copies.registers

        def step(state: Array, column: Array, words: Array) -> Array:
            return sums.step(words, terms.take(row[state, column], axis=0))

        limit = self.limit * _WORDS_PER_STATE // max(_WORDS_PER_STATE, count)
        found = explore(self.automaton, sums.start, step, limit, edges=edges)
        return found, lambda states: sums.read(found.registers[states]).reshape(-1, *shape)


def by_last_item(base: Automaton, item: Array, limit: int) -> Product:
    """A refinement whose one register has the item that led to a labelled state, and NONE elsewhere."""

    def step(state: Array, column: Array, _: Array) -> Array:
        return pack(np.where(base.label[base.next[state, column]] >= 0, item[state, column], NONE))

    return explore(base, pack(np.array([NONE])), step, limit)
