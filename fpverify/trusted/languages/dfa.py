"""Complete automata with one start: the common ones, the minimal one, and the DFA file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fpverify import limits
from fpverify.errors import InputError, LimitError, quote, suggest
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.languages.automaton import NONE, Automaton, merge, product, trim
from fpverify.trusted.model.words import Alphabet, Word, indices


@dataclass(frozen=True)
class Dfa:
    """A DFA as it stands in JSON. A letter with no entry in `next` leads to rejection."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    start: int
    accepting: list[int]
    next: list[dict[str, int]]

    @staticmethod
    def of(automaton: Automaton, alphabet: Sequence[str]) -> "Dfa":
        rows = [dict(zip(alphabet, row)) for row in automaton.next.tolist()]
        return Dfa(int(automaton.starts[0]), np.flatnonzero(automaton.label == 1).tolist(), rows)

    def automaton(self, alphabet: Sequence[str], place: str = "dfa") -> Automaton:
        """Labelled 1 where it accepts and 0 elsewhere."""
        size = len(self.next)
        if size > limits.AUTOMATON_STATES:
            raise InputError(f"{place} has {size:,} states, but the limit is {limits.AUTOMATON_STATES:,}")

        def state(number: int, where: str) -> int:
            if not 0 <= number < size:
                raise InputError(f"{place}.{where} is {number}, but next lists the states 0 to {size - 1}")
            return number

        table, column = np.full((size + 1, len(alphabet)), size), Alphabet.of(alphabet).number
        for i, row in enumerate(self.next):
            for letter, target in row.items():
                if letter not in column:
                    raise InputError(
                        f"{place}.next[{i}] has the key {quote(letter)}, which is not in the model's "
                        f"alphabet{suggest(letter, alphabet)}"
                    )
                table[i, column[letter]] = state(target, f"next[{i}][{quote(letter)}]")
        label = np.zeros(size + 1)
        label[[state(number, f"accepting[{i}]") for i, number in enumerate(self.accepting)]] = 1
        return Automaton.of(table, label, state(self.start, "start"))


def everything(letters: int, label: int = 1) -> Automaton:
    return Automaton.of([[0] * letters], [label])


def last_letter(letters: int) -> Automaton:
    """Labels each non-empty word with its last letter."""
    if letters**2 > limits.AUTOMATON_EDGES:
        raise LimitError(f"it needs an edge for each pair of the {letters:,} letters")
    return Automaton.of(np.tile(np.arange(1, letters + 1), (letters + 1, 1)), range(NONE, letters))


def lengths(letters: int, first: int, last: int | None) -> Automaton:
    """Accepts the words with a length from `first` to `last`."""
    top = first if last is None else last + 1
    length = np.arange(top + 1)
    accepted = (length >= first) & (last is None or length < top)
    return Automaton.of(np.tile(np.minimum(length + 1, top)[:, None], letters), accepted)


def cycle(letters: int, period: int, offset: int = 0) -> Automaton:
    """Labels each word with its length, plus `offset`, modulo `period`."""
    length = np.arange(period)
    return Automaton.of(np.tile(((length + 1) % period)[:, None], letters), (length + offset) % period)


def word_list(words: Iterable[Word], alphabet: Sequence[str]) -> Automaton:
    """Accepts exactly these words."""
    table, label = [[1] * len(alphabet), [1] * len(alphabet)], [0, 0]
    for word in words:
        state = 0
        too_large = word.length > limits.AUTOMATON_STATES
        for letter in [] if too_large else indices(word, alphabet).tolist():
            if table[state][letter] == 1:
                table[state][letter] = len(table)
                table.append([1] * len(alphabet))
                label.append(0)
            state = table[state][letter]
        if too_large or len(table) > limits.AUTOMATON_STATES:
            raise InputError(f"the word list needs more than the limit of {limits.AUTOMATON_STATES:,} states")
        label[state] = 1
    return Automaton.of(table, label)


def complete(automaton: Automaton, label: int = NONE) -> Automaton:
    """Send missing edges, and a missing start, to a new state with this label."""
    sink = len(automaton)
    table = np.vstack([automaton.next, np.full(automaton.next.shape[1], NONE)])
    starts = automaton.starts if len(automaton.starts) else np.array([sink])
    return Automaton(
        np.where(table < 0, sink, table).astype(np.int32), np.append(automaton.label, label), starts
    )


def minimal(automaton: Automaton) -> Automaton:
    """The minimal automaton, with its states numbered breadth first, so that equal languages look equal."""
    merged, _ = merge(automaton)
    order = {int(merged.starts[0]): 0}
    queue, table = list(order), merged.next.tolist()
    for state in queue:
        for target in table[state]:
            if target not in order:
                order[target] = len(order)
                queue.append(target)
    return Automaton.of([[order[target] for target in table[state]] for state in queue], merged.label[queue])


def determinise(parts: Sequence[Automaton], letters: int, limit: int) -> Automaton:
    """One complete automaton for automata that agree wherever they both label a word."""
    result = everything(letters, NONE)
    for part in parts:
        whole = complete(merge(trim(part))[0])
        for start in whole.starts:
            both, label = product(result, Automaton(whole.next, whole.label, np.array([start])), limit)
            result, _ = merge(both.labelled(np.maximum(both.label, label)))
    return result


def pumped(letters: int, prefix: Array, loop: Array, suffix: Array) -> Automaton:
    """Accepts prefix, any number of loops, then suffix."""
    ends = len(prefix) + len(loop)
    moves: dict[tuple[int, int], set[int]] = {}
    for source, letter in enumerate([*prefix, *loop]):
        moves.setdefault((source, letter), set()).add(source + 1 if source + 1 < ends else len(prefix))
    for i, letter in enumerate(suffix):
        moves.setdefault((ends + i - 1 if i else len(prefix), letter), set()).add(ends + i)
    final = ends + len(suffix) - 1 if len(suffix) else len(prefix)
    number = {frozenset([0]): 0}
    queue, table = list(number), []
    for states in queue:
        targets = [frozenset(t for s in states for t in moves.get((s, c), ())) for c in range(letters)]
        for target in targets:
            if target not in number:
                number[target] = len(number)
                queue.append(target)
        if len(number) > limits.AUTOMATON_STATES:
            raise LimitError(f"the family needs more than {limits.AUTOMATON_STATES:,} states")
        table.append([number[target] for target in targets])
    return Automaton.of(table, [final in states for states in queue])
