"""The numbers behind the pictures of one word. They are worked out in a child process, under its limits."""

from typing import NamedTuple

import numpy as np

from fpverify.runtime.jobs import Channel
from fpverify.search.explain.trace import HeadTrace, running_denominators, trace
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.model.decoder import Model
from fpverify.trusted.model.words import Word
from fpverify.trusted.simulator.batch import Batch
from fpverify.trusted.simulator.run import Simulation, simulate
from fpverify.trusted.simulator.trunk import Trunk, simulator

_POINTS = 300


class Denominator(NamedTuple):
    """A head's denominator for the last query, after so many terms."""

    trace: HeadTrace
    terms: Array
    values: Array


class Series(NamedTuple):
    denominators: list[Denominator]
    lengths: Array
    margins: Array
    """For the prefixes of those lengths: the best accept token's logit less the best other's, at the first step."""


def _sample(last: int, *wanted: int) -> Array:
    """Numbers from 1 to `last`, dense at both ends."""
    spread = [
        *np.geomspace(1, last, _POINTS),
        *np.linspace(1, last, _POINTS),
        *range(last - 8, last + 1),
        *wanted,
    ]
    return np.unique(np.clip(np.rint(spread), 1, last).astype(np.intp))


def _written_out(run: Simulation, counts: Array) -> Array:
    """Counts of simulated positions as counts of the word's own."""
    return np.asarray(counts + sum((counts > end) * float(count) for end, count in run.skipped), float)


def along(channel: Channel, model: Model, word: Word) -> Series:
    channel.report(f"following {word.length:,} letters")
    forward = simulator(model)
    run = simulate(forward, word, 1)
    if run.trunk is None:
        return Series([], np.empty(0), np.empty(0))
    totals = [sums for memory in run.trunk.memories for sums in running_denominators(memory)[2].T]
    denominators = []
    for head, sums in zip(trace(forward, run), totals):
        finite = int(np.isfinite(sums).sum())
        counts = _sample(len(sums), finite, finite + 1, head.at or 1)
        denominators.append(Denominator(head, _written_out(run, counts), sums[counts - 1]))
    opening, letters = len(model.opening), len(run.inputs) - len(model.opening + model.closing)
    if not letters or not model.accept:
        return Series(denominators, np.empty(0), np.empty(0))
    cuts = opening + _sample(letters)
    logits = Batch.along(Trunk(forward, run.inputs[: opening + letters]), cuts).generate(1)[1]
    accepting = np.isin(np.arange(logits.shape[1]), list(model.accept))
    with np.errstate(invalid="ignore"):
        margins = logits[:, accepting].max(axis=1) - logits[:, ~accepting].max(axis=1)
    return Series(denominators, _written_out(run, cuts) - opening, margins)
