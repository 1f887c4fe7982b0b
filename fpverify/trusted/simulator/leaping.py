"""One layer on a word that is never written out.

The cost follows the binades that a sum crosses, not its terms,
unless the terms of a loop nearly cancel.

With one layer, the last position's terms depend only on each token and its row of positions. So a run of the word is a
run of terms, through which `sums.repeat` leaps. The online softmax is such a sum too once its maximum stands still,
since it then rescales by exactly 1.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fpverify import limits
from fpverify.errors import LimitError
from fpverify.trusted.arithmetic import sums
from fpverify.trusted.arithmetic.arrays import Array, distinct
from fpverify.trusted.arithmetic.rounding import Rounder
from fpverify.trusted.model.decoder import Model
from fpverify.trusted.model.driver import Attending, Given, decoded, through_layers
from fpverify.trusted.model.features import EVERY_SETTING, HARDWARE
from fpverify.trusted.model.forward import Heads
from fpverify.trusted.model.words import Word, indices, loops_of
from fpverify.trusted.simulator.pumping import never_settles, stride
from fpverify.trusted.simulator.trunk import Simulator

FOR_EVER = 2**40
"""A sum that is moved one way has stopped after so many rounds, since no format has as many values."""

MOST_STEPS = 64
"""Each step starts afresh."""


class Piece(NamedTuple):
    """Tokens from a position on, so many times over."""

    tokens: Array
    position: int
    times: int


class Leap(NamedTuple):
    """For each step: the token, the logits and the heads' sums."""

    tokens: tuple[int, ...]
    logits: Array
    heads: list[Heads]


def applies(model: Model, steps: int) -> bool:
    is_plain = not EVERY_SETTING.plus(*HARDWARE).obstacle([model]) and not never_settles(model)
    return len(model.layers) == 1 and steps <= MOST_STEPS and is_plain


def _pieces(model: Model, word: Word, after: list[int]) -> list[Piece]:
    """The whole input. Each piece but the last begins and ends at a multiple of the stride."""
    pieces, pending = list[Piece](), [np.array(model.opening, np.intp)]
    begun, position = 0, len(model.opening)
    for loop, count in loops_of(word):
        letters, length = indices(loop, model.alphabet), loop.length * count
        head, unit = -position % stride(model), math.lcm(loop.length, stride(model))
        times, tail = divmod(length - head, unit)
        if (
            sum(len(piece.tokens) for piece in pieces) + position - begun + min(length, 4 * unit)
            > limits.SIMULATED_POSITIONS
        ):
            raise LimitError(
                f"the word needs more than {limits.SIMULATED_POSITIONS:,} positions to be simulated"
            )
        if times < 3:
            pending.append(np.tile(letters, count))
        else:
            turned = np.resize(np.roll(letters, -head), unit)
            pieces.append(Piece(np.concatenate([*pending, np.resize(letters, head)]), begun, 1))
            pieces.append(Piece(turned, position + head, times))
            pending, begun = [turned[:tail]], position + length - tail
        position += length
    pieces.append(Piece(np.concatenate([*pending, np.array(after, np.intp)]), begun, 1))
    return [piece for piece in pieces if len(piece.tokens)]


def _added(rounder: Rounder, start: Array, terms: Array, times: int) -> Array:
    return (
        sums.fold(rounder, start, terms)
        if times == 1
        else sums.repeat(rounder, start, terms, float(min(times, FOR_EVER)))
    )


def _two_passes(forward: Simulator, scores: list[Array], values: list[Array], times: list[int]) -> Heads:
    partials = sums.Partials(forward.inner.arithmetic)

    def total(by_piece: list[Array]) -> Array:
        running = np.zeros(by_piece[0].shape[1:])
        for some, count in zip(by_piece, times):
            running = _added(partials.rounder, running, some, count)
        return partials.leave(running)

    maximum = forward.inner.max(np.concatenate(scores))
    terms = [forward.terms(some, maximum) for some in scores]
    denominator = total(terms)
    return Heads(
        maximum, denominator, total([forward.products(e, denominator, v) for e, v in zip(terms, values)])
    )


def _one_pass(forward: Simulator, scores: list[Array], values: list[Array], times: list[int]) -> Heads:
    arithmetic, state = forward.inner.arithmetic, forward.nothing_seen()
    rounder, size = Rounder(arithmetic.format, arithmetic.rounding), arithmetic.block
    for some_scores, some_values, count in zip(scores, values, times):
        state = forward.one_pass(state, some_scores, some_values, np.ones((len(some_scores), 1), bool))
        if count > 1:  # side by side, what each block adds to sums of 0
            blocks = (
                part.reshape(-1, size, *part.shape[1:]).swapaxes(0, 1) for part in (some_scores, some_values)
            )
            empty = forward.nothing_seen()._replace(maximum=state.maximum)
            gains = forward.one_pass(empty, next(blocks), next(blocks), np.ones((size, 1, 1), bool))
            denominator = _added(rounder, state.denominator, gains.denominator, count - 1)
            state = Heads(
                state.maximum, denominator, _added(rounder, state.numerator, gains.numerator, count - 1)
            )
    return state


class _Leaping(Attending[Simulator]):
    """One step. Each distinct pair of a token and its row of positions has one vector in `x`."""

    sums: Heads

    def __init__(self, forward: Simulator, pieces: list[Piece]) -> None:
        period, sizes = forward.model.period, [len(piece.tokens) for piece in pieces]
        tokens = np.concatenate([piece.tokens for piece in pieces])
        positions = [piece.position % period + np.arange(len(piece.tokens)) for piece in pieces]
        phases = np.concatenate(positions) % period
        some, item = distinct(tokens, phases)
        self.x = forward.embed_by_phase(tokens[some], phases[some])
        self._items, self._times = np.split(item, np.cumsum(sizes)[:-1]), [piece.times for piece in pieces]

    def heads(self, given: Given[Simulator]) -> tuple[Array, Array]:
        forward, last = given.forward, self._items[-1][-1:]
        scores = forward.scores(given.layer, given.queries(last), given.keys)
        by_piece = [scores[item] for item in self._items], [given.values[item] for item in self._items]
        self.sums = (_one_pass if forward.online else _two_passes)(forward, *by_piece, self._times)
        return given.x[last], forward.normalise(self.sums.numerator, self.sums.denominator)[None]


def leap(forward: Simulator, word: Word, steps: int) -> Leap:
    """Generate from a word that is not empty, where `applies` holds."""
    model, logits, found = forward.model, [], []

    def next_token(output: Sequence[int]) -> int:
        method = _Leaping(forward, _pieces(model, word, [*model.closing, *output]))
        logits.append(forward.logits(through_layers(forward, method.x, method))[0])
        found.append(method.sums)
        return int(logits[-1].argmax())

    return Leap(decoded(model, steps, next_token), np.array(logits), found)


def settled(
    forward: Simulator, prefix: Word, loop: Word, suffix: Word, count: int, steps: int
) -> Leap | None:
    """What prefix·loop^k·suffix gives for every k from `count` on, if that can be shown.

    From the fourth loop on, one more puts the same terms into each sum, at the same place. Rounded addition is
    monotone, so a sum then moves one way as k grows, and what follows keeps that order. So where the final sums are
    the same for the first k and for ever, and not NaN, they are the same for every k. That holds of the denominators
    first, and then of the numerators, whose terms depend on them.
    """
    if count < 4 or not loop.length or loop.length % stride(forward.model):
        return None
    first, last = (leap(forward, prefix + loop * k + suffix, steps) for k in (count, count + FOR_EVER))
    pairs = (pair for both in zip(first.heads, last.heads) for pair in zip(*both))
    return first if all(np.array_equal(*pair) for pair in pairs) else None
