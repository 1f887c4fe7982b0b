"""The prover for the method `automaton`: every reachable state of the running sums, as a point.

It keeps apart all that differs, so whatever the kernel then observes, some word gives. The last layer has one query,
so each of its lanes gets a copy of the graph. An earlier layer is asked at every position: it carries all its lanes
side by side, and forgets each as soon as no later position can ask for it.
"""

from collections.abc import Callable

import numpy as np

from fpverify.errors import LimitError
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.cases.folds import by_last_item
from fpverify.trusted.cases.registers import Registers, registers
from fpverify.trusted.kernel.graphs import Copies, Fold, Graph, Prover, Refinement, Sums
from fpverify.trusted.languages.automaton import Automaton, Predecessors, Product, explore, merge, split

MOST_STATES = 2**26
_NUMBERS_PER_STATE = 16
"""A limit on states also limits tables and wide states, at this many numbers for each state allowed."""


def _nodes(found: Product) -> Refinement:
    return Refinement(found.origin, found.automaton.next, found.automaton.starts)


def _live_slots(fold: Fold) -> Array:
    """By state and slot: whether an edge from that state on reads it."""
    automaton = fold.automaton
    live = np.zeros((len(automaton) + 1, fold.terms.shape[1]), bool)  # a missing edge leads to the last row
    source, column = np.nonzero(fold.slot >= 0)
    live[source, fold.slot[source, column]] = True
    changed, predecessors = np.arange(len(automaton)), Predecessors(automaton)
    while len(changed):
        sources = np.unique(predecessors.of(changed)[1])
        wider = live[sources] | live[automaton.next[sources]].any(axis=1)
        changed = sources[(wider != live[sources]).any(axis=1)]
        live[sources] = wider
    return live[:-1]


class Explorer(Prover):
    """It calls `pause` often, so that a caller can let other work run."""

    def __init__(self, states: int = MOST_STATES, pause: Callable[[], None] = lambda: None) -> None:
        self.states, self.limit, self._pause = states, _NUMBERS_PER_STATE * states, pause

    def refinement(self, graph: Graph) -> Refinement:
        return _nodes(by_last_item(graph.automaton, graph.item, self.states))

    def copies(self, automaton: Automaton, states: Array, lanes: Array) -> Copies:
        self._pause()
        found = split(automaton, states, lanes, self.states)
        return Copies(found.origin, found.registers[:, 0], found.automaton.next)

    def groups(self, automaton: Automaton, tags: list[Array]) -> Array:
        self._pause()
        return merge(automaton, *tags, rounds=256)[1]

    def sums(self, fold: Fold) -> Sums:
        base, running, (rows, slots, *shape) = fold.automaton, fold.running, fold.terms.shape
        count = fold.terms[0].size
        most = self.limit // max(_NUMBERS_PER_STATE, count)
        if len(base) > most:
            raise LimitError("there are too many sums to follow side by side")

        def combine(sums: Array, terms: Array) -> Array:
            return running.step(np.asarray(sums)[..., None], terms)[..., 0]

        def combine_by_head(sums: Array, terms: Array) -> Array:
            return combine(sums.reshape(-1, *shape), terms.reshape(-1, *shape)).reshape(-1, count)

        if running.is_coupled:
            words = Registers(count, float(running.start[0]), combine_by_head)
        else:
            words = registers(count, float(running.start[0]), combine, running.arithmetic)
        terms = words.terms(fold.terms.reshape(rows, count))
        live = np.ones((len(base), 1), bool) if slots == 1 else _live_slots(fold)

        def step(state: Array, column: Array, before: Array) -> Array:
            self._pause()
            after = words.step(before, terms.take(fold.row[state, column], axis=0))
            return (
                after
                if slots == 1
                else words.only(after, live[base.next[state, column]].repeat(count // slots, 1))
            )

        size = words.start.size

        def remembering(state: Array, column: Array, both: Array) -> Array:
            """A node also keeps what its edge has read, or else words that end there could differ."""
            before = both[:, :size]
            return np.hstack([step(state, column, before), before * (fold.slot[state, column, None] >= 0)])

        if fold.is_strict:
            found = explore(base, np.tile(words.start, 2), remembering, most)
        else:
            found = explore(base, words.start, step, most)
        values = np.empty((len(found.origin), count), np.float32)
        for first in range(0, len(values), 2**16):
            values[first : first + 2**16] = words.read(found.registers[first : first + 2**16, :size])
        return Sums(_nodes(found), values.reshape(-1, slots, *shape, 1), live)
