"""The finitely many vectors that a first layer can give when its sums are sequential, for saturation to start from."""

import functools
from typing import NamedTuple, final

import numpy as np

from fpverify.errors import LimitError
from fpverify.trusted.arithmetic.arrays import Array, distinct, read_only
from fpverify.trusted.kernel.domains import PointForward
from fpverify.trusted.kernel.graphs import Prover
from fpverify.trusted.kernel.layers import OverEdges, Stream
from fpverify.trusted.kernel.stretches import GENERATED, LETTER, SEPARATOR, START
from fpverify.trusted.languages.automaton import NONE, Automaton
from fpverify.trusted.languages.paths import Paths
from fpverify.trusted.model.decoder import Model
from fpverify.trusted.model.features import HARD, SEQUENTIAL


class Results(NamedTuple):
    """Vectors that a first layer gives, each with its token and the range of positions where it does."""

    vectors: Array
    token: Array
    role: Array
    phase: Array
    earliest: Array
    latest: Array


def _results(model: Model, generated: tuple[int, ...], prover: Prover) -> Results:
    """Every vector that the first layer gives at any position of any input."""
    if SEQUENTIAL.plus(*HARD).obstacle([model]) or len(model.layers) < 2:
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
    phases, forward = np.tile(np.arange(period), len(symbols)), PointForward(model)
    stream = Stream(base, np.maximum(base.next - 1, 0), forward.embed_by_phase(tokens, phases))
    method = OverEdges(forward, stream, prover, last=0)
    ends = method.ends(method.run())
    paths, symbol = Paths(ends.automaton), ends.automaton.label[ends.state]
    first, group = distinct(symbol, distinct(ends.vectors)[1][ends.case])
    earliest, latest = np.full(len(first), np.inf), np.zeros(len(first))
    np.minimum.at(earliest, group, paths.shortest[ends.state] - 1)
    np.maximum.at(latest, group, paths.longest[ends.state] - 1)
    symbol = symbol[first]
    found = ends.vectors[ends.case[first]], tokens[symbol], roles[symbol], phases[symbol], earliest, latest
    return Results(*map(read_only, found))


@final
class FirstLayers:
    """Lists a first layer's results by induction, once for each model and set of generated tokens."""

    def __init__(self, prover: Prover) -> None:
        self.results = functools.cache(functools.partial(_results, prover=prover))
