"""The finitely many vectors that a first layer can give, when its sums are sequential."""

import functools
import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from fpverify.arithmetic.arrays import Array, RowIndex, distinct, pack, unpack
from fpverify.checker.folds import EndFolds, LastLayer, Stream
from fpverify.checker.inputs import Inputs
from fpverify.checker.stretches import GENERATED, LETTER, SEPARATOR, START
from fpverify.errors import LimitError
from fpverify.languages.automaton import NONE, Automaton
from fpverify.languages.paths import Paths
from fpverify.model.decoder import Model
from fpverify.simulator.trunk import Simulator, simulator


class Results(NamedTuple):
    """Vectors that a first layer gives, each with its token and the range of positions where it does."""

    vectors: Array
    token: Array
    role: Array
    phase: Array
    earliest: Array
    latest: Array


@functools.lru_cache(maxsize=4)
def first_layer_results(model: Model, generated: tuple[int, ...], limit: int = 2**23) -> Results:
    """Every vector that the first layer gives at any position of any input."""
    if model.arithmetic.sum != "sequential" or len(model.layers) < 2:
        raise LimitError("exact results of a first layer need sequential sums and a second layer")
    symbols = [(token, START) for token in model.opening] + [
        (token, LETTER) for token in range(model.letters)
    ]
    symbols += [(token, SEPARATOR) for token in model.closing] + [(token, GENERATED) for token in generated]
    period, after_word = model.period, SEPARATOR if model.closing else LETTER

    def may_follow(last: int | None, role: int) -> bool:
        if role == START or (last is None and model.opening):
            return role == START and last is None
        return (last or 0) >= after_word or not model.closing if role == GENERATED else (last or 0) <= LETTER

    # State 0 is the beginning; each other state has just read one symbol at one phase.
    read = [(None, period - 1)] + [(role, phase) for _, role in symbols for phase in range(period)]
    table = [
        [
            1 + i * period + (phase + 1) % period if may_follow(last, role) else NONE
            for i, (_, role) in enumerate(symbols)
        ]
        for last, phase in read
    ]
    base = Automaton.of(table, range(NONE, len(read) - 1))
    tokens, roles = np.repeat(np.array(symbols), period, axis=0).T
    phases, forward = np.tile(np.arange(period), len(symbols)), simulator(model)
    last = LastLayer(
        forward, 0, Stream(base, np.maximum(base.next - 1, 0), forward.embed_by_phase(tokens, phases)), limit
    )
    paths, symbol = Paths(last.automaton), last.automaton.label[last.ends]
    first, group = distinct(symbol, last.vectors[last.result])
    earliest, latest = np.full(len(first), np.inf), np.zeros(len(first))
    np.minimum.at(earliest, group, paths.shortest[last.ends] - 1)
    np.maximum.at(latest, group, paths.longest[last.ends] - 1)
    symbol = symbol[first]
    return Results(
        last.vectors[last.result[first]], tokens[symbol], roles[symbol], phases[symbol], earliest, latest
    )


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
    layer, forward = folds.layer, folds.layer.forward
    sums, read = folds.explored(*layer.numerator_fold(folds.known), edges=first > 0 or last < math.inf)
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
        heads = forward.normalise(layer.partials.leave(read(ends)), folds.known[2][cases])
        found.add(
            pack(label[ends], timely, forward.mix(0, layer.stream.vectors[folds.last_item[cases]], heads))
        )
    return len(label)


def edge_results(
    forward: Simulator, inputs: Inputs, first: int, last: float, limit: int
) -> Generator[None, None, EdgeResults]:
    """`first` and `last` count tokens. It yields after each few final denominators, whose states are then dropped."""
    stream = _ending_anywhere(Stream.embed(forward, inputs))
    shared = EndFolds(forward, 0, stream, limit)
    shared.layer.denominators(shared.fold, shared.known)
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
