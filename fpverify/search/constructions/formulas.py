"""A language as a formula over flags, each of which says whether some set of marks occurs in the word."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fpverify.errors import InputError, LimitError
from fpverify.trusted.arithmetic.arrays import pack
from fpverify.trusted.languages import dfa
from fpverify.trusted.languages.automaton import NONE, Automaton, explore, product, trim
from fpverify.trusted.languages.paths import Paths

Mark = tuple[int, int]
"""A letter, and its position modulo the period."""
Marks = frozenset[Mark]

MOST_FLAGS = 18
MOST_PATTERNS = 256
LONGEST_WORD = 64
_STATES = 2**18


@dataclass(frozen=True)
class Clause:
    """Holds for words of this length modulo the period (None: any) in which these flags are as stated."""

    phase: int | None
    flags: dict[int, bool]


@dataclass(frozen=True)
class Clauses:
    """Accepts if some clause holds."""

    period: int
    flags: list[Marks]
    clauses: list[Clause]


class _Cyclic:
    """Finds flags by refinement: whenever two words agree on all flags but not in membership, add one."""

    def __init__(self, language: Automaton, period: int) -> None:
        self.language, self.period, self.letters = language, period, language.next.shape[1]
        self.clocked, self.phase = product(language, dfa.cycle(self.letters, period), _STATES)
        self.marks = [(letter, phase) for letter in range(self.letters) for phase in range(period)]

    def accepts(self, word: Iterable[int]) -> bool:
        return bool(
            self.language.label[self.language.walk(self.language.starts, np.array([list(word)], np.intp))][0]
        )

    def accepts_marks(self, marks: Marks, phase: int) -> bool:
        """For words of at least one period, which have a letter at every phase."""
        columns = [[letter for letter, at in sorted(marks) if at == i] for i in range(self.period)]
        rounds = [columns[i][r % len(columns[i])] for r in range(self.letters) for i in range(self.period)]
        return self.accepts(rounds + rounds[:phase])

    def table(self, flags: list[Marks]) -> tuple[dict[tuple[int, int], bool], list[list[int]]]:
        """Membership by phase and set of flags; or, as soon as that is no function, two words that show it."""
        bits = np.array(
            [
                [sum(((c, i) in flag) << k for k, flag in enumerate(flags)) for c in range(self.letters)]
                for i in range(self.period)
            ],
            np.int32,
        )
        found = explore(
            self.clocked, pack(np.array([0])), lambda s, c, seen: seen | bits[self.phase[s], c, None], _STATES
        )
        keys = list(zip(self.phase[found.origin].tolist(), found.registers[:, 0].tolist()))
        first: dict[tuple[int, int], int] = {}
        label = found.automaton.label
        for state, key in reversed(list(enumerate(keys))):  # long words first: their flags tend to serve all
            if label[first.setdefault(key, state)] != label[state]:
                paths = Paths(found.automaton)
                return {}, [paths.word(s, paths.shortest) for s in (first[key], state)]
        return {key: bool(label[state]) for key, state in first.items()}, []

    def separate(self, one: list[int], other: list[int]) -> Marks:
        """A flag that is new, and as large as can be while it still decides something."""
        ours, theirs = (frozenset((c, i % self.period) for i, c in enumerate(word)) for word in (one, other))
        if len(one) < self.period:
            return frozenset([min(ours - theirs)])
        phase = len(one) % self.period

        def flips(marks: Marks, mark: Mark) -> bool:
            return self.accepts_marks(marks, phase) != self.accepts_marks(marks | {mark}, phase)

        # On the way from either word's marks to their union no flag changes, but membership does.
        chains = (
            itertools.accumulate(sorted(ours | theirs), lambda s, m: s | {m}, initial=start)
            for start in (ours, theirs)
        )
        marks, mark = next(
            (s, m) for chain in chains for s, m in zip(chain, sorted(ours | theirs)) if flips(s, m)
        )
        for extra in self.marks:
            if not flips(marks, extra) and flips(marks | {extra}, mark):
                marks |= {extra}
        return frozenset(m for m in self.marks if flips(marks, m))


def cyclic_formula(language: Automaton, period: int) -> Clauses:
    """For a language that is cyclic with this period; with period 1, a letter-set language."""
    finder = _Cyclic(language, period)
    flags = [frozenset((letter, period - 1) for letter in range(finder.letters))]  # a whole period has passed
    try:
        while conflict := finder.table(flags)[1]:
            flags.append(finder.separate(*conflict))
            if len(flags) > MOST_FLAGS:
                raise LimitError
    except LimitError:
        raise InputError(
            f"the language is cyclic, but needs more than {MOST_FLAGS} flags, or too many combinations of them"
        ) from None
    for flag in sorted(flags, key=len):
        if len(flags) > 1 and not finder.table([f for f in flags if f != flag])[1]:
            flags.remove(flag)
    table = finder.table(flags)[0]
    rejected = [key for key, accepted in table.items() if not accepted]

    def holds(clause: Clause, key: tuple[int, int]) -> bool:
        return clause.phase in (None, key[0]) and all(
            bool(key[1] >> k & 1) == on for k, on in clause.flags.items()
        )

    clauses: list[Clause] = []
    for key in (key for key, accepted in table.items() if accepted):
        if not any(holds(clause, key) for clause in clauses):
            clause = Clause(key[0], {k: bool(key[1] >> k & 1) for k in range(len(flags))})
            for dropped in (None, *range(len(flags))):
                kept = {k: on for k, on in clause.flags.items() if k != dropped}
                wider = Clause(None if dropped is None else clause.phase, kept)
                clause = clause if any(holds(wider, other) for other in rejected) else wider
            clauses.append(clause)
    return Clauses(period, flags, clauses)


def patterns(language: Automaton) -> list[list[list[int]]]:
    """A finite language as patterns, each giving the letters allowed at each position."""
    live = trim(language.labelled(np.where(language.label == 1, 1, NONE)))
    found: list[list[list[int]]] = []
    stack: list[tuple[int, list[list[int]]]] = [(int(start), []) for start in live.starts]
    while stack:
        state, pattern = stack.pop()
        found += [pattern] * int(live.label[state] == 1)
        if len(found) > MOST_PATTERNS or len(pattern) > LONGEST_WORD:
            raise InputError(
                f"the language lists more than {MOST_PATTERNS} kinds of words, or words of more than "
                f"{LONGEST_WORD} letters, which is the limit of the finite construction"
            )
        row = live.next[state]
        stack += [(int(t), [*pattern, np.flatnonzero(row == t).tolist()]) for t in np.unique(row[row >= 0])]
    return found
