"""Witnesses side by side: what each computes on its way to the first token in which they differ."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fpverify.runtime.jobs import Channel
from fpverify.trusted.arithmetic.arrays import Array, same
from fpverify.trusted.claims.demands import Output
from fpverify.trusted.model.decoder import Model
from fpverify.trusted.model.words import Word, token_text
from fpverify.trusted.simulator.run import simulate
from fpverify.trusted.simulator.trunk import Trunk, simulator

_SHOWN_NUMBERS = 8


class Witness(NamedTuple):
    title: str
    model: Model
    word: Word
    output: Output


class SideBySide(NamedTuple):
    rows: list[tuple[str, list[str], bool]]
    """A stage, its value for each witness, and whether it is the first to differ."""
    parting: str


def _numbers(values: Array) -> str:
    shown = [f"{x + 0.0:.9g}" for x in values.ravel()[:_SHOWN_NUMBERS].tolist()]
    return ", ".join(shown + ["…"] * (values.size > _SHOWN_NUMBERS))


def _stages(trunk: Trunk) -> dict[str, Array]:
    """At the last position."""
    forward, stages, last = trunk.forward, {}, np.array([trunk.length - 1])
    x = trunk.last_inputs(last)
    for layer, memory in enumerate(trunk.memories):
        stages[f"layer {layer}: input"] = x = memory.vectors[memory.prefixes.items[last]]
        heads = memory.attend(memory.queries(memory.prefixes.items[last]), np.zeros(1, np.intp), last + 1)
        stages |= {f"layer {layer}: greatest scores": heads.maximum} if forward.shifted else {}
        stages[f"layer {layer}: denominators"] = heads.denominator
        stages[f"layer {layer}: heads' results"] = results = memory.forward.normalise(
            heads.numerator, heads.denominator
        )
        x = forward.finish(layer, x, results)
    return stages | {"last vector": x, "logits": forward.logits(x)}


def _earliest(trunks: Sequence[Trunk]) -> str:
    """The first position at which some layer's input differs."""
    length, found = min(trunk.length for trunk in trunks), []
    for layer, pair in enumerate(zip(*(trunk.memories for trunk in trunks))):
        if pair[0].vectors.shape[1] == pair[1].vectors.shape[1]:
            a, b = (memory.vectors[memory.prefixes.items[:length]] for memory in pair)
            found += [(int(position), layer) for position in np.flatnonzero(~same(a, b).all(axis=1))[:1]]
    if found:
        return "They part at position {:,}, counting from 0, in the input of layer {}. ".format(*min(found))
    longer = any(trunk.length > length for trunk in trunks)
    return f"The layers' inputs agree on all {length:,} positions of the shorter. " * longer


def compare(_: Channel, witnesses: Sequence[Witness]) -> SideBySide:
    outputs = [witness.output for witness in witnesses]
    if not all(outputs):
        return SideBySide([], "")
    step = next((i for i, tokens in enumerate(zip(*outputs)) if len(set(tokens)) > 1), 0)
    runs = [simulate(simulator(witness.model), witness.word, step + 1) for witness in witnesses]
    trunks = [run.trunk for run in runs if run.trunk]
    columns = [_stages(trunk) for trunk in trunks]
    rows, first = [], None
    for name in dict.fromkeys(name for column in columns for name in column):
        values = [column.get(name, np.empty(0)) for column in columns]
        if first is None and not (values[0].shape == values[-1].shape and same(values[0], values[-1]).all()):
            first = name
        rows.append((name, [_numbers(some) for some in values], name == first))
    rows.append((f"token {step + 1}", [token_text(output[step]) for output in outputs], False))
    if len(witnesses) < 2 or first is None:
        return SideBySide(rows, "")
    earliest = "" if any(run.skipped for run in runs) else _earliest(trunks)
    return SideBySide(rows, f"{earliest}At the last position, the first stage that differs is “{first}”.")
