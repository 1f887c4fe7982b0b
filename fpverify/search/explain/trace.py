"""What happens inside the heads on one input: the fate of each denominator."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.model.numbers import from_number
from fpverify.trusted.simulator.run import Simulation
from fpverify.trusted.simulator.trunk import Memory, Simulator, Trunk


@dataclass(frozen=True)
class HeadTrace:
    """The denominator of one head at the last input position. Terms are counted from 1."""

    layer: int
    head: int
    denominator: float
    fate: str
    """`grows`, `stalls`, `overflows` or `nan`."""
    at: int | None
    """The last term that moved a sum that stalls, or the one that made it inf or NaN."""
    first_absorbed: int | None
    """The first positive term that left the sum as it was."""
    first_underflow: int | None
    """The first term whose exponential is 0."""
    result_is_nan: bool

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "denominator": from_number(self.denominator)}

    def __str__(self) -> str:
        fate = "is NaN" if self.fate == "nan" else self.fate
        notes = [fate if self.at is None else f"{fate} at term {self.at}"]
        if self.fate == "grows" and self.first_absorbed:
            notes.append(f"term {self.first_absorbed} is the first to be absorbed")
        if self.first_underflow:
            notes.append(f"term {self.first_underflow} is the first to underflow to 0")
        if self.result_is_nan:
            notes.append("the head gives NaN")
        return f"layer {self.layer}, head {self.head}: denominator {self.denominator:g}, {'; '.join(notes)}"


def running_denominators(memory: Memory) -> tuple[Array, Array, Array]:
    """For the last query, by position and head: each term, the sum so far, and that sum in the format."""
    forward, prefixes = memory.forward, memory.prefixes
    cuts = np.arange(1, len(prefixes.items) + 1)
    scores = memory.scores(memory.queries(prefixes.items[-1:]), cuts)
    seen = slice(*memory.parts.seen(cuts[-1]))
    table = forward.terms(scores, scores[prefixes.items[seen]].max(axis=0, initial=-np.inf))
    lane = np.zeros_like(cuts)
    if forward.online or memory.parts.picks_one or memory.parts.strict or memory.parts.window is not None:
        query = memory.queries(prefixes.items[-1:])
        totals = memory.attend(query, lane, cuts).denominator
        terms = np.full(totals.shape, np.nan)  # a position that is hidden has none
        terms[seen] = table[prefixes.items[seen], 0]
        return terms, totals, totals
    totals = prefixes.totals(table, lane, cuts, np.empty((0, len(cuts), table.shape[2])))
    sequential = forward.model.arithmetic.sum == "sequential"
    return table[prefixes.items, 0], prefixes.partials(table, lane, cuts) if sequential else totals, totals


def trace(forward: Simulator, simulation: Simulation) -> tuple[HeadTrace, ...]:
    if not len(simulation.inputs):
        return ()

    def first(mask: Array) -> int | None:
        position = int(mask.argmax())
        skipped = sum(count for end, count in simulation.skipped if end <= position)
        return position + skipped + 1 if mask.any() else None

    sequential = forward.model.arithmetic.sum == "sequential"
    result = []
    for memory in Trunk(forward, simulation.inputs).memories:
        queries, items = memory.queries(), memory.prefixes.items
        heads = memory.attend(queries, items[-1:], np.array([len(items)]))
        nan = np.isnan(memory.forward.normalise(heads.numerator, heads.denominator))[0].any(axis=1)
        for head, (terms, sums, totals) in enumerate(zip(*(x.T for x in running_denominators(memory)))):
            absorbed = (sums == np.concatenate([[0], sums[:-1]])) & (terms > 0) & sequential
            absorbed &= not memory.parts.picks_one and memory.parts.window is None
            fate, at = "grows", None
            if np.isnan(totals[-1]):
                fate, at = "nan", first(np.isnan(totals))
            elif np.isinf(totals[-1]):
                fate, at = "overflows", first(np.isinf(totals))
            elif (absorbed & (sums == sums[-1])).any():
                fate, at = "stalls", first(sums == sums[-1])
            details = (first(absorbed), first(terms == 0), bool(nan[head]))
            result.append(HeadTrace(memory.layer, head, float(totals[-1]), fate, at, *details))
    return tuple(result)
