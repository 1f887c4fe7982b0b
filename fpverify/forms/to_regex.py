"""A regular expression for a DFA, by eliminating its states one at a time."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fpverify import limits
from fpverify.trusted.languages.automaton import NONE, Automaton, trim

_MOST_STATES = 20_000


class _Factor(NamedTuple):
    """An atom of the syntax, repeated from `least` to `most` times (None: any number)."""

    atom: str
    least: int = 1
    most: int | None = 1

    def __str__(self) -> str:
        short = {(1, 1): "", (0, 1): "?", (0, None): "*", (1, None): "+"}.get((self.least, self.most))
        if short is not None:
            return self.atom + short
        if self.least == self.most:
            return min(self.atom * min(self.least, 9), f"{self.atom}{{{self.least}}}", key=len)
        return f"{self.atom}{{{self.least},{self.most or ''}}}"


_Sequence = tuple[_Factor, ...]
_Choice = frozenset[_Sequence]


def _then(*sequences: _Sequence) -> _Sequence:
    result: list[_Factor] = []
    for factor in itertools.chain(*sequences):
        if result and result[-1].atom == factor.atom:
            last = result.pop()
            most = None if last.most is None or factor.most is None else last.most + factor.most
            factor = _Factor(factor.atom, last.least + factor.least, most)
        result.append(factor)
    return tuple(result)


def _text(choice: _Choice) -> str:
    return "|".join(sorted(("".join(map(str, sequence)) for sequence in choice), key=lambda s: (len(s), s)))


def _repeated(choice: _Choice, least: int, most: int | None) -> _Sequence:
    """A choice as one factor, made optional or starred."""
    options = choice - {()}
    if not options:
        return ()
    least = 0 if () in choice else least
    if len(options) == 1:
        (sequence,) = options
        if (least, most) == (1, 1):
            return sequence
        if len(sequence) == 1 and sequence[0].least <= 1:
            return (_Factor(sequence[0].atom, 0, most and sequence[0].most),)
    return (_Factor(f"({_text(options)})", least, most),)


def _letters(names: Sequence[str]) -> _Choice:
    single = [re.escape(name) for name in names if len(name) == 1]
    atoms = [f"({re.escape(name)})" for name in names if len(name) > 1]
    atoms += single if len(single) < 2 else [f"[{''.join(single)}]"]
    return frozenset((_Factor(atom),) for atom in atoms)


def to_regex(dfa: Automaton, alphabet: Sequence[str]) -> str | None:
    """None if the expression would be too long to be of use, or if one letter's name begins another's."""
    live = trim(dfa.labelled(np.where(dfa.label == 1, 1, NONE)))
    if not len(live.starts):
        return "(?!)"
    names = sorted(alphabet)
    if len(live) > _MOST_STATES or any(b.startswith(a) for a, b in itertools.pairwise(names)):
        return None
    source, sink = len(live), len(live) + 1
    out: dict[int, dict[int, _Choice]] = {state: {} for state in range(sink + 1)}
    into: dict[int, set[int]] = {state: set() for state in range(sink + 1)}

    def connect(a: int, b: int, choice: _Choice) -> None:
        out[a][b] = out[a].get(b, frozenset()) | choice
        into[b].add(a)

    connect(source, int(live.starts[0]), frozenset([()]))
    for state, row in enumerate(live.next.tolist()):
        for target in set(row) - {NONE}:
            connect(state, target, _letters([name for name, t in zip(alphabet, row) if t == target]))
        if live.label[state] == 1:
            connect(state, sink, frozenset([()]))
    remaining = list(range(len(live)))
    while remaining:
        state = min(remaining[:-200:-1], key=lambda s: len(into[s] - {s}) * len(out[s].keys() - {s}))
        remaining.remove(state)
        loop = _repeated(out[state].pop(state, frozenset()), 0, None)
        exits = {b: _repeated(choice, 1, 1) for b, choice in out[state].items()}
        for a in into[state] - {state}:
            entry = _repeated(out[a].pop(state), 1, 1)
            for b, rest in exits.items():
                path = _then(entry, loop, rest)
                if sum(len(factor.atom) for factor in path) > limits.REGEX_LENGTH // 10:
                    return None
                connect(a, b, frozenset([path]))
        for b in exits:
            into[b].discard(state)
    return _text(out[source][sink])
