"""Looking for counterexamples where a language's verdict turns, as MAJORITY's does at a^86 b^85.

Random words almost never lie there. For each length, the words of two runs are labelled, which costs little, and those
on either side of a turn are simulated, with their letters in several orders.
"""

import itertools

import numpy as np

from fpverify.search.engines.findings import Findings, Work
from fpverify.search.engines.probe import Prober
from fpverify.trusted.arithmetic.arrays import Array

_LONGEST, _GROWTH = 1024, 1.2
_MOST_TURNS = 4


def _orders(prober: Prober, word: Array) -> Array:
    """The word, its reverse, its letters evenly mixed, and two shuffles."""
    place = np.zeros(len(word))
    for letter in np.unique(word):
        place[word == letter] = np.linspace(0, 1, np.count_nonzero(word == letter) + 2)[1:-1]
    shuffles = [prober.random.permutation(word) for _ in range(2)]
    return np.stack([word, word[::-1], word[np.argsort(place, kind="stable")], *shuffles])


def _at_length(prober: Prober, length: int) -> Work:
    few = range(min(prober.letters, 3))
    for first, second in itertools.combinations(few, 2):
        words = np.where(np.arange(length) < np.arange(length + 1)[:, None], first, second)
        turns = np.flatnonzero(np.diff(prober.labels(words)))[:_MOST_TURNS]
        yield 1  # there may be no turn, at this length or at any
        for row in np.union1d(turns, turns + 1):
            prober.words(_orders(prober, words[row]))
            yield 1
    if len(few) > 2:  # three runs of one length, give or take a letter
        for changes in np.eye(4, 3, dtype=np.intp):
            if (length - changes.sum()) % 3 == 0:
                prober.words(_orders(prober, np.repeat(few, (length - changes.sum()) // 3 + changes)))
                yield 1


def boundaries(findings: Findings) -> Work:
    """Lengths at growing scales first. Then every length, from the first witness down."""
    prober = Prober(findings, "search")

    def longest() -> int:
        return _LONGEST if findings.last_needed is None else min(findings.last_needed, _LONGEST)

    length = 2
    while length < longest():
        yield from _at_length(prober, length)
        yield from _at_length(prober, length + 1)
        length = int(length * _GROWTH) + 2
    while (length := min(length - 1, longest())) > max(findings.reach(), 1):
        yield from _at_length(prober, length)
