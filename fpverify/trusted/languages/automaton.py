"""Automata as arrays, and the graph searches that build them.

An automaton has at most one edge for each state and column, but may have several start states. A word gets
the label of any labelled state that it reaches.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fpverify.errors import LimitError
from fpverify.limits import AUTOMATON_EDGES
from fpverify.trusted.arithmetic.arrays import Array, RowIndex, distinct, pack, ranges

NONE = -1
"""A missing edge or label."""

_USUAL_COLUMNS = 32
"""A limit on states also limits edges, at this many for each state allowed."""

Step = Callable[[Array, Array, Array], Array]
"""(states, columns, registers) to the registers after those edges."""


@dataclass(frozen=True)
class Automaton:
    next: Array
    label: Array
    starts: Array

    @staticmethod
    def of(next_states: object, label: object, start: int = 0) -> "Automaton":
        return Automaton(np.array(next_states, np.int32), np.array(label, np.int32), np.array([start]))

    def __len__(self) -> int:
        return len(self.label)

    def fingerprint(self) -> tuple[bytes, ...]:
        """Equal only for equal automata."""
        return tuple(part.astype(np.int64).tobytes() for part in (self.next, self.label, self.starts))

    def labelled(self, label: Array) -> "Automaton":
        return replace(self, label=np.asarray(label, np.int32))

    def edges(self) -> tuple[Array, Array, Array]:
        """Sources, columns and targets."""
        source, column = np.nonzero(self.next >= 0)
        return source, column, self.next[source, column]

    def walk(self, states: Array, words: Array) -> Array:
        """Where each row of letters leads, in an automaton with no missing edge."""
        for letters in words.T:
            states = self.next[states, letters]
        return states


class Product(NamedTuple):
    """An automaton each of whose states is a state of another (`origin`) with a row of registers."""

    automaton: Automaton
    origin: Array
    registers: Array


def explore(
    base: Automaton, initial: Array, step: Step, limit: int, starts: Array | None = None, edges: bool = True
) -> Product:
    """Run a machine with packed registers alongside an automaton, and keep every pair that is reached.

    Without `edges`, the result has no columns, which saves most of the memory.
    """
    starts = base.starts if starts is None else starts
    limit = min(limit, max(_USUAL_COLUMNS * limit, AUTOMATON_EDGES) // base.next.shape[1])
    index = RowIndex(1 + initial.shape[-1])
    new_starts = index.add(pack(starts, np.broadcast_to(initial, (len(starts), initial.shape[-1]))))
    blocks, done = [np.empty((0, base.next.shape[1] * edges), np.int32)], 0
    at_once = max(1, min(2**14, 2**20 // (index.rows.shape[1] * base.next.shape[1])))
    while done < index.size:
        if index.size > limit:
            raise LimitError(f"the automaton has more than {limit:,} states")
        rows = index.rows[done : done + at_once]
        block = base.next.take(rows[:, 0], axis=0)
        row, column = np.nonzero(block >= 0)
        sources = rows.take(row, axis=0)
        block[row, column] = index.add(pack(block[row, column], step(sources[:, 0], column, sources[:, 1:])))
        blocks.append(block if edges else np.empty((len(block), 0), np.int32))
        done += len(rows)
    origin = index.rows[:, 0]
    return Product(
        Automaton(np.concatenate(blocks), base.label[origin], new_starts), origin, index.rows[:, 1:]
    )


def product(base: Automaton, other: Automaton, limit: int) -> tuple[Automaton, Array]:
    """`base` refined by a complete automaton with one start, and the other's label at each state."""
    found = explore(base, pack(other.starts), lambda _, c, state: other.next[state, c[:, None]], limit)
    return found.automaton, other.label[found.registers[:, 0]]


def restrict(base: Automaton, allowed: Automaton, limit: int) -> Automaton:
    """Keep the labels only of words that `allowed` labels 1."""
    both, label = product(base, allowed, limit)
    return both.labelled(np.where(label == 1, both.label, NONE))


class Predecessors:
    """The edges into each state."""

    def __init__(self, automaton: Automaton) -> None:
        if (targets := automaton.next.ravel()).size >= 2**31:
            raise LimitError("the automaton has too many edges to number")
        self._columns = automaton.next.shape[1]
        edges = np.flatnonzero(targets >= 0)
        self._offsets = np.zeros(len(automaton) + 1, np.int32)
        np.cumsum(np.bincount(targets := targets[edges], minlength=len(automaton)), out=self._offsets[1:])
        edges |= targets.astype(np.int64) << 32  # a plain sort is far quicker than a stable argsort
        edges.sort()
        self._edges = edges.astype(np.int32)

    def of(self, states: Array) -> tuple[Array, Array, Array]:
        """For each edge into the states: which of them it enters, its source and its column."""
        which, places = ranges(self._offsets[states], self._offsets[states + 1])
        edges = self._edges[places]
        return which, edges // self._columns, edges % self._columns


def split(base: Automaton, finals: Array, value: Array, limit: int) -> Product:
    """One copy of the automaton for each value of these states, holding only the ways to that value.

    Every state then knows, in its one register, what a run will find at its end. This is a guess that is
    right by construction: a run that would end with another value is not in that copy.
    """
    index, predecessors = RowIndex(2), Predecessors(base)
    seeds = index.add(pack(finals, value))
    edges, done = [], 0
    while done < index.size:
        if index.size > limit:
            raise LimitError(f"the automaton has more than {limit:,} states")
        rows = index.rows[done : done + 2**14]
        which, source, column = predecessors.of(rows[:, 0])
        edges.append(np.array([index.add(pack(source, rows[which, 1])), column, done + which], np.int32))
        done += len(rows)
    next_states = np.full((index.size, base.next.shape[1]), NONE, np.int32)
    for source, column, target in edges:
        next_states[source, column] = target
    label = np.full(index.size, NONE, np.int32)
    label[seeds] = base.label[finals]
    origin = index.rows[:, 0]
    starts = np.flatnonzero(np.isin(origin, base.starts))
    return Product(Automaton(next_states, label, starts), origin, index.rows[:, 1:])


def trim(base: Automaton) -> Automaton:
    """Drop the states from which no label can be reached."""
    alive, predecessors = base.label >= 0, Predecessors(base)
    frontier = np.flatnonzero(alive)
    while len(frontier):
        sources = predecessors.of(frontier)[1]
        frontier = _unique(sources[~alive[sources]])
        alive[frontier] = True
    number = np.full(len(base) + 1, NONE, np.int32)
    number[:-1][alive] = np.arange(np.count_nonzero(alive))
    return Automaton(number[base.next[alive]], base.label[alive], number[base.starts[alive[base.starts]]])


def _unique(states: Array) -> Array:
    """Several times as fast as numpy.unique, which hashes."""
    states = np.sort(states)
    return np.concatenate([states[:1], states[1:][states[1:] != states[:-1]]])


def merge(base: Automaton, *kept: Array, rounds: int | None = None) -> tuple[Automaton, Array]:
    """Merge states with the same future and the same rows of `kept`; also give the new state of each old one.

    If that takes more than `rounds` rounds of refinement, nothing is merged.
    """
    first, group = distinct(base.label, *kept)
    for _ in range(len(base) + 1 if rounds is None else rounds):
        number = np.append(group, NONE).astype(np.int32)
        finer, group = distinct(group, number[base.next])
        if len(finer) == len(first):
            return Automaton(
                number[base.next[first]], base.label[first], np.unique(group[base.starts])
            ), group
        first = finer
    return base, np.arange(len(base))


def levels(base: Automaton) -> Iterator[Array]:
    """The states at distance 0, 1, 2, … from the starts."""
    seen = np.zeros(len(base) + 1, bool)
    seen[NONE] = True
    frontier = np.unique(base.starts)
    while len(frontier):
        seen[frontier] = True
        yield frontier
        targets = base.next[frontier].ravel()
        frontier = _unique(targets[~seen[targets]])
