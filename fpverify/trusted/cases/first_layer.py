"""The finitely many vectors that a first layer can give at each edge of the inputs."""

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from fpverify.trusted.arithmetic.arrays import Array, RowIndex, distinct, pack, unpack
from fpverify.trusted.cases.folds import EndFolds
from fpverify.trusted.kernel.inputs import Inputs
from fpverify.trusted.kernel.layers import Stream, embedded
from fpverify.trusted.languages.automaton import NONE, Automaton
from fpverify.trusted.languages.paths import Paths
from fpverify.trusted.simulator.trunk import Simulator


class EdgeResults(NamedTuple):
    """`vectors[i]` may come out at edge `edge[i]`; if `timely[i]`, also at one of the positions asked about."""

    vectors: Array
    edge: Array
    timely: Array


def _ending_anywhere(stream: Stream) -> Stream:
    """Each edge gets a twin that leads to a state of its own, labelled with the edge's number."""
    base = stream.automaton
    source, column, _ = base.edges()
    size, columns = base.next.shape
    table = np.full((size + len(source), 2 * columns), NONE, np.int32)
    table[:size, :columns], table[source, columns + column] = base.next, size + np.arange(len(source))
    label = np.concatenate([np.full(size, NONE), np.arange(len(source))]).astype(np.int32)
    item = np.pad(np.tile(stream.item, 2), ((0, len(source)), (0, 0)))
    return Stream(Automaton(table, label, base.starts), item, stream.vectors)


def _add_results(found: RowIndex, folds: EndFolds, first: int, last: float) -> int:
    """Add rows of an edge, `timely` and a vector before the feed-forward block. Gives the number of states."""
    forward = folds.forward
    sums, read = folds.numerators(edges=first > 0 or last < math.inf)
    label, paths, case = (
        sums.automaton.label,
        Paths(sums.automaton),
        np.cumsum(folds.automaton.label >= 0) - 1,
    )
    for i in range(0, len(label), 2**15):
        ends = i + np.flatnonzero(label[i : i + 2**15] >= 0)
        timely, cases = np.ones(len(ends), bool), case[sums.origin[ends]]
        if first:
            timely &= paths.longest[ends] >= min(first, 2**53)
        if last < math.inf:
            timely &= paths.shortest[ends] <= min(last, 2**53)
        heads = forward.normalise(folds.partials.leave(read(ends)), folds.known[2][cases])
        found.add(
            pack(label[ends], timely, forward.mix(0, folds.stream.vectors[folds.last_item[cases]], heads))
        )
    return len(label)


def edge_results(
    forward: Simulator, inputs: Inputs, first: int, last: float, limit: int
) -> Generator[None, None, EdgeResults]:
    """`first` and `last` count tokens. It yields after each few final denominators, whose states are then dropped."""
    stream = _ending_anywhere(embedded(forward, inputs))
    shared = EndFolds(forward, stream, limit)
    shared.denominators()
    lanes, lane = distinct(*shared.known)
    found, done, at_once = RowIndex(2 + forward.model.width), 0, 1
    while done < len(lanes):
        folds = shared.only((done <= lane) & (lane < done + at_once))
        states = _add_results(found, folds, first if first > inputs.opening + inputs.closing else 0, last)
        done += at_once
        at_once = min(2 * at_once, 4) if states < 2**14 else 1
        yield
    vectors = forward.feed(0, unpack(found.rows[:, 2:]))
    some = distinct(found.rows[:, :2], vectors)[0]
    return EdgeResults(vectors[some], found.rows[some, 0], found.rows[some, 1] == 1)
