"""Layers with a sliding window, on single values.

What such a layer does at a position depends only on its inputs within the window. So the graph of inputs is refined
until each state remembers the items that it has read last. Each edge then has one list of positions that it sees, and
the layer is simply run on that list.
"""

from collections.abc import Iterator

import numpy as np

from fpverify.errors import LimitError
from fpverify.trusted.arithmetic.arrays import Array, distinct
from fpverify.trusted.kernel.domains import Domain
from fpverify.trusted.languages.automaton import NONE, Automaton, explore
from fpverify.trusted.model.driver import Given

_WIDEST = 64
_EDGES_AT_ONCE = 2**10


class Windows:
    """`automaton` is the refinement. `sight` is by its state and column, and numbers the distinct lists."""

    def __init__(self, given: Given[Domain], automaton: Automaton, item: Array, limit: int) -> None:
        parts = given.parts
        if parts.window is None or parts.window > _WIDEST:
            raise LimitError(f"it takes windows of up to {_WIDEST} positions")
        nothing_read = np.full((1, parts.window + parts.strict), NONE, np.int32)

        def read(state: Array, column: Array, latest: Array) -> Array:
            return np.column_stack([item[state, column], latest[:, :-1]])

        found = explore(automaton, nothing_read, read, limit // nothing_read.size)
        some, sight_of_state = distinct(found.registers)
        self.automaton, self.sight = found.automaton, sight_of_state[found.automaton.next]
        latest_first = found.registers[some]
        self._own, self._seen = latest_first[:, 0], latest_first[:, int(parts.strict) :]
        self._given = given

    def _batches(self) -> Iterator[tuple[Array, Array, Array]]:
        """Sights of one length, which is not 0; their queries; and the items that they see, earliest first."""
        counts, queries = (self._seen != NONE).sum(axis=1), self._given.queries()
        for count in np.unique(counts[counts > 0]).tolist():
            alike = np.flatnonzero(counts == count)
            for rows in np.array_split(alike, -(-len(alike) // _EDGES_AT_ONCE)):
                yield rows, queries[self._own[rows]], self._seen[rows, :count].T[::-1]

    def has_bad_score(self) -> Array:
        """By sight: whether a score is inf or NaN."""
        given, result = self._given, np.zeros(len(self._own), bool)
        for rows, queries, seen in self._batches():
            scores = given.forward.scores(given.layer, queries, given.keys[seen])
            result[rows] = ~np.isfinite(scores).all(axis=(0, 2))
        return result

    def heads(self) -> tuple[Array, Array]:
        """By sight: the layer's input, and the heads' results. A head that sees nothing gives 0."""
        given = self._given
        results = np.zeros((len(self._own), *given.values.shape[1:]))
        for rows, queries, seen in self._batches():
            visible = np.ones((len(seen), 1), bool)
            found = given.forward.attend(given.layer, queries, given.keys[seen], given.values[seen], visible)
            results[rows] = found.result
        return given.x[self._own], results
