"""The shortest and longest words that reach a state, and loops on the way to it."""

from functools import cached_property

import numpy as np

from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.languages.automaton import Automaton, Predecessors, levels


class Paths:
    """Lengths are inf for `longest` where there is a loop on the way, and for `shortest` if unreachable."""

    def __init__(self, automaton: Automaton) -> None:
        self.automaton = automaton

    @cached_property
    def _predecessors(self) -> Predecessors:
        return Predecessors(self.automaton)

    @cached_property
    def shortest(self) -> Array:
        result = np.full(len(self.automaton), np.inf)
        for distance, states in enumerate(levels(self.automaton)):
            result[states] = distance
        return result

    @cached_property
    def longest(self) -> Array:
        """Peel off the states that nothing leads to, round by round. Every state must be reachable."""
        next_states = self.automaton.next
        waiting = np.bincount(next_states[next_states >= 0], minlength=len(next_states))
        result = np.full(len(next_states), np.inf)
        frontier, length = np.flatnonzero(waiting == 0), 0
        while len(frontier):
            result[frontier] = length
            targets = next_states[frontier].ravel()
            targets, counts = np.unique(targets[targets >= 0], return_counts=True)
            waiting[targets] -= counts
            frontier, length = targets[waiting[targets] == 0], length + 1
        return result

    def _back(self, state: int, lengths: Array) -> tuple[int, int]:
        """An edge into the state from one whose length is one less: its source and column."""
        _, source, column = self._predecessors.of(np.array([state]))
        fitting = np.flatnonzero(lengths[source] == lengths[state] - 1)
        best = fitting[np.argmin(self.shortest[source[fitting]])]
        return int(source[best]), int(column[best])

    def word(self, state: int, lengths: Array) -> list[int]:
        """A word that reaches the state with its finite length in `lengths`, `shortest` or `longest`."""
        letters = []
        while lengths[state] > 0:
            state, letter = self._back(state, lengths)
            letters.append(letter)
        return letters[::-1]

    def lasso(self, state: int) -> tuple[list[int], list[int], list[int]]:
        """Prefix, loop and suffix of words of unbounded length that reach a state whose `longest` is inf."""
        visited: dict[int, int] = {}
        letters: list[int] = []
        while state not in visited:
            visited[state] = len(letters)
            if (own := np.flatnonzero(self.automaton.next[state] == state)).size:
                letters.append(int(own[0]))
                break
            state, letter = self._back(state, self.longest)
            letters.append(letter)
        loop, suffix = letters[visited[state] :], letters[: visited[state]]
        return self.word(state, self.shortest), loop[::-1], suffix[::-1]

    def word_of_at_least(self, state: int, length: int) -> tuple[list[int], list[int], int, list[int]]:
        """Prefix, loop, count and suffix of a word to the state that has at least that length, if any has."""
        if self.shortest[state] >= length:
            return self.word(state, self.shortest), [], 0, []
        if np.isfinite(self.longest[state]):
            return self.word(state, self.longest), [], 0, []
        prefix, loop, suffix = self.lasso(state)
        return prefix, loop, max(0, -((len(prefix) + len(suffix) - length) // len(loop))), suffix
