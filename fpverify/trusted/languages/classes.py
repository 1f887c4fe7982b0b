"""The paper's classes of languages, decided on a minimal DFA."""

import numpy as np

from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.languages.automaton import Automaton
from fpverify.trusted.languages.paths import Paths

LONGEST_PERIOD = 64


def size_class(dfa: Automaton) -> str:
    """`finite`, `cofinite` or `neither`."""
    endless = dfa.label[np.isinf(Paths(dfa).longest)]
    return "finite" if not endless.any() else "cofinite" if endless.all() else "neither"


def is_letter_set(dfa: Automaton) -> bool:
    """Whether membership depends only on the set of letters: repeats and swaps must change no state."""
    twice = dfa.next[dfa.next]
    return bool((twice == twice.transpose(0, 2, 1)).all() and (twice.diagonal(0, 1, 2) == dfa.next).all())


def is_cyclic(dfa: Automaton, period: int) -> bool:
    """Whether membership depends only on the length modulo m and the (letter, position modulo m) pairs.

    Two words agree in those exactly when one becomes the other by swapping letters m apart and by doubling
    or undoubling a block of m letters. So each of these moves must lead to the same state.
    """
    next_states, letters = dfa.next, dfa.next.shape[1]
    states = np.arange(len(dfa))

    def spread(tuples: Array, columns: slice, steps: int) -> Array:
        """Every way in which the chosen columns of the tuples can read the same word."""
        for _ in range(steps):
            moved = np.repeat(tuples[:, :, None], letters, axis=2)
            moved[:, columns] = next_states[tuples[:, columns]]
            tuples = np.unique(moved.transpose(0, 2, 1).reshape(-1, tuples.shape[1]), axis=0)
        return tuples

    for a in range(letters):
        for b in range(a):
            pairs = spread(next_states[:, [a, b]], slice(None), period - 1)
            if (next_states[pairs[:, 0], b] != next_states[pairs[:, 1], a]).any():
                return False
    # If a block leads from p to q, it must lead from q to q. Guess q, and read the block from both.
    ends = spread(np.stack([states, states], axis=1), slice(1, 2), period)
    triples = spread(ends[:, [0, 1, 1]], slice(0, 2), period)
    return not ((triples[:, 0] == triples[:, 2]) & (triples[:, 1] != triples[:, 2])).any()


def least_period(dfa: Automaton) -> int | None:
    """The least m up to LONGEST_PERIOD for which the language is m-cyclic."""
    by_one_letter = dfa.next
    for period in range(1, LONGEST_PERIOD + 1):
        doubled = np.take_along_axis(by_one_letter, by_one_letter, axis=0)
        if np.array_equal(doubled, by_one_letter) and is_cyclic(dfa, period):
            return period
        by_one_letter = np.take_along_axis(dfa.next, by_one_letter, axis=0)
    return None
