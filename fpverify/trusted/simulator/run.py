"""One word through the decoder, however long."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fpverify import limits
from fpverify.errors import LimitError
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.model.decoder import Model
from fpverify.trusted.model.driver import decoded
from fpverify.trusted.model.words import Word, indices, loops_of
from fpverify.trusted.simulator import leaping
from fpverify.trusted.simulator.batch import Batch
from fpverify.trusted.simulator.pumping import never_settles, obstacle, stride
from fpverify.trusted.simulator.trunk import Simulator, Trunk

_WRITTEN_OUT = 2**16
"""Runs of up to this many letters are never shortened."""


@dataclass(frozen=True)
class Simulation:
    tokens: tuple[int, ...]
    logits: Array
    inputs: Array
    """The input tokens that were simulated."""
    trunk: Trunk | None
    """The inputs and every generated token but the last."""
    skipped: tuple[tuple[int, int], ...] = ()
    """(position, count): that many positions were left out there, having been shown to change nothing."""


def is_leapt(model: Model, word: Word, steps: int) -> bool:
    """Whether `leaping.leap` is the way to its output, for a caller that needs no trunk."""
    return word.length > 4 * _WRITTEN_OUT and steps > 0 and leaping.applies(model, steps)


def simulate(forward: Simulator, word: Word, steps: int, stepwise: bool = False) -> Simulation:
    """Generate the word's output. Long runs are cut short once they reach a fixed point.

    With `stepwise`, no shortcut is taken while the word can be afforded without it.
    """
    model = forward.model
    runs = [(indices(loop, model.alphabet), count) for loop, count in loops_of(word)]
    whole = stepwise and word.length <= 2 * _WRITTEN_OUT
    whole |= never_settles(model) is not None
    allowed = limits.WORD_LENGTH if whole else 2**10
    loops = [len(loop) for loop, count in runs if count > 1]
    while True:
        parts, cuts = [np.array(model.opening, np.intp)], []
        length = len(parts[0])
        for loop, count in runs:
            unit = stride(model) // math.gcd(stride(model), len(loop))
            kept = count if count * len(loop) <= _WRITTEN_OUT else max(allowed // len(loop), 2 * unit)
            kept = count if kept >= count else kept + (count - kept) % unit
            length += kept * len(loop)
            if length > limits.SIMULATED_POSITIONS:
                raise LimitError(
                    f"the word needs more than {limits.SIMULATED_POSITIONS:,} positions to be simulated, "
                    "since its sums reach no fixed point before that"
                )
            parts.append(np.tile(loop, kept))
            if kept < count:
                cuts.append((length, unit * len(loop), (count - kept) * len(loop)))
        inputs = np.concatenate([*parts, np.array(model.closing, np.intp)])
        tokens, logits, trunk = decode(forward, inputs, steps, loops, stepwise)
        if not trunk or not any(obstacle(trunk, end, period, len(inputs) - 1) for end, period, _ in cuts):
            return Simulation(tokens, logits, inputs, trunk, tuple((end, count) for end, _, count in cuts))
        allowed *= 3


def decode(
    forward: Simulator, inputs: Array, steps: int, loops: Sequence[int] = (), stepwise: bool = False
) -> tuple[tuple[int, ...], Array, Trunk | None]:
    """Greedy tokens, their logits, and the trunk of every position that they were generated from.

    Each pass guesses that the output goes on repeating, and keeps the tokens up to the first wrong guess.
    """
    logits: list[Array] = []
    """For each step that is settled, which may be more than have been taken."""
    trunk: Trunk | None = None

    def evaluate(continuation: Sequence[int]) -> Trunk:
        return Trunk(forward, np.concatenate([inputs, np.array(continuation, np.intp)]), loops, stepwise)

    def next_token(output: Sequence[int]) -> int:
        nonlocal trunk
        if len(logits) == len(output):
            guess = _continuation(list(output), min(3 * len(output), steps - len(output) - 1))
            trunk = evaluate([*output, *guess])
            rows = Batch.along(trunk, np.arange(len(inputs) + len(output), trunk.length + 1)).logits()
            wrong = np.flatnonzero(rows[:-1].argmax(axis=1) != guess)
            logits.extend(rows[: 1 + wrong.min(initial=len(guess))])
        return int(logits[len(output)].argmax())

    tokens = decoded(forward.model, steps if len(inputs) else 0, next_token)
    if trunk and trunk.length != len(inputs) + len(tokens) - 1:
        trunk = evaluate(tokens[:-1])
    return tokens, np.reshape(logits, (len(tokens), len(forward.model.outputs))), trunk


def _continuation(tokens: list[int], count: int) -> list[int]:
    periods = range(1, min(16, len(tokens) // 2) + 1)
    period = next((p for p in periods if tokens[-p:] == tokens[-2 * p : -p]), 1)
    return (tokens[-period:] * count)[:count]
