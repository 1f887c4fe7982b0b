"""The inputs of bounded length as a graph without cycles, and the cheapest paths through it.

Every input is a path from the start, with one edge for each token. All paths to a node have one length. How well the
nodes tell words apart, as by their counts of letters, decides only how tight the bounds are.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from fpverify.trusted.arithmetic.arrays import Array, read_only
from fpverify.trusted.kernel.inputs import Inputs
from fpverify.trusted.languages.paths import Paths


def _runs(keys: Array) -> list[slice]:
    """The stretches of equal keys."""
    cuts = np.flatnonzero(np.diff(keys, prepend=-1, append=-1)).tolist()
    return [slice(first, end) for first, end in itertools.pairwise(cuts)]


@dataclass(frozen=True)
class Cone:
    """Some edges that are asked about, and all that can come before them, with the nodes renumbered.

    `edges` lists the earlier ones and then the asked ones, and `source` goes with it. `target` and `waves` are for
    the earlier ones alone.
    """

    edges: Array
    source: Array
    target: Array
    waves: list[slice]
    start: int
    nodes: int

    @property
    def asked(self) -> slice:
        return slice(len(self.target), None)

    def table(self, costs: Array) -> Array:
        """By node and column, the least sum of costs along a path to it. `costs` is by edge and column."""
        least = np.full((self.nodes, costs.shape[1]), np.inf)
        least[self.start] = 0
        for wave in self.waves:
            arriving = least.take(self.source[wave], axis=0) + costs[wave]
            least[self.target[wave]] = np.minimum(least.take(self.target[wave], axis=0), arriving)
        return least

    def cheapest(self, costs: Array) -> Array:
        """The same for the paths that end with each asked edge."""
        return np.asarray(self.table(costs)[self.source[self.asked]] + costs[self.asked])


class CountGraph:
    """Arrays by edge, in *waves*: those of one wave have one position and different targets. Positions rise."""

    def __init__(self, inputs: Inputs) -> None:
        automaton = inputs.automaton
        source, column, target = automaton.edges()
        position = Paths(automaton).shortest[source].astype(np.intp)

        by_target = np.argsort(target, kind="stable")
        rank = np.empty(len(target), np.intp)
        rank[by_target] = np.arange(len(target)) - np.searchsorted(target[by_target], target[by_target])
        wave = position * (rank.max(initial=0) + 1) + rank
        order = np.argsort(wave, kind="stable")

        self.nodes, self.start = len(automaton), int(automaton.starts.max(initial=0))  # there is one at most
        self.source, self.target = read_only(source[order]), read_only(target[order].astype(np.intp))
        self.position, self._wave = read_only(position[order]), wave[order]
        self.token = read_only(inputs.token[source, column][order])
        self.label = read_only(automaton.label[self.target])
        """NONE unless an input may end here."""
        is_letter = column[order] < automaton.next.shape[1] - 1
        self.length = read_only(np.maximum(self.position - inputs.opening + is_letter, 0))
        """The letters up to and including each edge."""
        self._levels = _runs(self.position)

    def cone(self, asked: Array, usable: Array) -> Cone | None:
        """Paths may take only the usable edges before their last. None if there is no such path."""
        needed = np.zeros(self.nodes, bool)
        needed[self.source[asked]] = True
        for level in reversed(self._levels[: self.position[asked].max()]):
            needed[self.source[level][needed[self.target[level]] & usable[level]]] = True
        if not needed[self.start]:
            return None
        earlier, number = np.flatnonzero(needed[self.target] & usable), np.cumsum(needed) - 1
        edges, waves = np.concatenate([earlier, asked]), _runs(self._wave[earlier])
        source, target = number[self.source[edges]], number[self.target[earlier]]
        return Cone(edges, source, target, waves, number[self.start], number[-1] + 1)
