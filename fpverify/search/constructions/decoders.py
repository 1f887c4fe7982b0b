"""The weights of each construction, in a given arithmetic. Whether they work there is for a proof to say."""

from collections.abc import Sequence

import numpy as np

from fpverify.search.constructions.formulas import Clauses
from fpverify.search.constructions.wiring import BIAS, Residual, Sum, Unit, affine
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.arithmetic.formats import Arithmetic
from fpverify.trusted.arithmetic.operations import Numbers
from fpverify.trusted.arithmetic.rounding import round_weights
from fpverify.trusted.model.decoder import Affine, Layer, Model
from fpverify.trusted.model.words import Alphabet

START, SEPARATOR, ACCEPT = "<bos>", "<sep>", "<eos>"
_VERDICT = "verdict"


def _model(
    alphabet: Sequence[str],
    arithmetic: Arithmetic,
    stream: Residual,
    layers: Sequence[Layer],
    positions: Array | None = None,
    negated: bool = False,
) -> Model:
    """The accept token wins when the verdict is at least 1 or, if `negated`, when it is 0."""
    special = (*[START] * (START in stream.units), SEPARATOR, ACCEPT)
    tokens: list[Unit] = [*range(len(alphabet)), *special]
    logits: dict[Unit, Sum] = {
        ACCEPT: {_VERDICT: -1, BIAS: 1} if negated else {_VERDICT: 1},
        SEPARATOR: {BIAS: 0.5},
    }
    return Model(
        alphabet=Alphabet(alphabet),
        special=special,
        start=tokens.index(START) if START in special else None,
        separator=tokens.index(SEPARATOR),
        accept=frozenset([tokens.index(ACCEPT)]),
        arithmetic=arithmetic,
        embedding=stream.one_hot(tokens),
        positions=positions,
        layers=tuple(layers),
        unembedding=affine(stream.units, (logits.get(token, {}) for token in tokens)),
    )


def _gain(least: float) -> float:
    """A power of two that lifts `least` to 1 or more."""
    return float(2 ** np.ceil(-np.log2(least))) if least > 0 else np.inf


def finite(
    alphabet: Sequence[str], arithmetic: Arithmetic, patterns: list[list[list[int]]], negated: bool
) -> Model:
    """Lemma 5.4, repaired: the words of the patterns or, if `negated`, all others.

    Only the start token has a value in the first layer, so position i gets 1/(i + 1), and thresholds turn that
    into the position itself. A token then says, for each pattern, whether it contradicts it. The second layer
    averages those, and a pattern matches if its average is 0. The separator must fit too, which rejects
    every longer word whatever becomes of the sums.
    """
    letters, places = range(len(alphabet)), range(max(map(len, patterns), default=0) + 2)
    reciprocal = Numbers(arithmetic).div(np.ones(1), np.arange(1.0, len(places) + 2)).tolist()
    kinds = range(len(patterns))
    tokens: list[Unit] = [*letters, SEPARATOR]
    stream = Residual(
        [*tokens, START, "reciprocal", *((name, k) for name in ("clash", "clashes") for k in kinds), _VERDICT]
    )
    passed: dict[Unit, Sum] = {token: {token: 1} for token in (*tokens, START)}
    fits: list[list[tuple[Unit, int]]] = [
        [*((c, i) for i, allowed in enumerate(pattern, 1) for c in allowed), (SEPARATOR, len(pattern) + 1)]
        for pattern in patterns
    ]
    marking = stream.ffn(
        passed | {("past", i): {"reciprocal": -1, BIAS: reciprocal[i]} for i in places},
        passed
        | {("by", i): {("past", i): -_gain(reciprocal[i] - reciprocal[i + 1]), BIAS: 1} for i in places},
        {START: passed[START]}
        | {(t, i): {t: 1, ("by", i): 1, ("by", i - 1): -1, BIAS: -1} for marks in fits for t, i in marks},
        {("clash", k): {BIAS: 1, START: -1, **dict.fromkeys(fits[k], -1)} for k in kinds},
    )
    gain = _gain(reciprocal[len(places) - 1])
    deciding = stream.ffn(
        {k: {("clashes", k): -gain, ("clash", k): -1, BIAS: 1} for k in kinds},
        {_VERDICT: dict.fromkeys(kinds, 1)},
    )
    layers = [
        stream.averaging({"reciprocal": {START: 1}}, marking),
        stream.averaging({("clashes", k): {("clash", k): 1} for k in kinds}, deciding),
    ]
    return _model(alphabet, arithmetic, stream, layers, negated=negated)


def flags(alphabet: Sequence[str], arithmetic: Arithmetic, formula: Clauses, detector: str) -> Model:
    """Theorems 6.1 and 6.2. The first layer marks tokens, and the second detects each flag in one of three ways.

    `average`: one head averages the marks. A mark stays visible because the denominator stalls.
    `mask`: a head for each flag sees only its marks and the separator, and gives 1 without them and at most
    1/2 with them, whether the denominator stalls or overflows.
    `inf`: the same, but other tokens score -inf, and one mark makes the denominator inf and the head 0.
    """
    numbers, phases = range(len(formula.flags)), [("phase", i) for i in range(formula.period)]
    clock = phases if formula.period > 1 else []
    stream = Residual(
        [
            *range(len(alphabet)),
            SEPARATOR,
            *clock,
            *((name, k) for name in ("mark", "seen") for k in numbers),
            _VERDICT,
        ]
    )
    marks = sorted(set().union(*formula.flags))
    marking = stream.ffn(
        {(c, i): {c: 1, phases[i]: 1, BIAS: -1} if clock else {c: 1} for c, i in marks},
        {("mark", k): dict.fromkeys(sorted(flag), 1) for k, flag in enumerate(formula.flags)},
    )
    clauses: dict[Unit, Sum] = {}
    for number, clause in enumerate(formula.clauses):
        needed: dict[Unit, float] = {k: -1 if present else 1 for k, present in clause.flags.items()}
        needed |= {phases[clause.phase]: 1} if clock and clause.phase is not None else {}
        clauses[number] = {**needed, BIAS: 1 - sum(weight > 0 for weight in needed.values())}
    stall = 2.0 ** (arithmetic.accumulator.mantissa_bits + 1 + (arithmetic.rounding == "nearest-away"))
    weight, bias = (-stall, 1) if detector == "average" else (2, -1)
    deciding = stream.ffn(
        {**{k: {("seen", k): weight, BIAS: bias} for k in numbers}, **{phase: {phase: 1} for phase in clock}},
        clauses,
        {_VERDICT: dict.fromkeys(clauses, 1)},
    )
    if detector == "average":
        second = stream.averaging({("seen", k): {("mark", k): 1} for k in numbers}, deciding)
    else:
        second = _head_per_flag(arithmetic, stream, len(numbers), detector == "inf", deciding)
    positions = stream.one_hot(clock) if clock else None
    return _model(alphabet, arithmetic, stream, [stream.averaging({}, marking), second], positions)


def _head_per_flag(
    arithmetic: Arithmetic, stream: Residual, heads: int, infinite: bool, ffn: tuple[Affine, ...]
) -> Layer:
    target = arithmetic.format
    hidden, seen, query = -target.largest, 0.0, 1.0
    if infinite:
        seen, query = float(round_weights(np.log(np.array(0.7 * target.largest)), target)) / 2, 2.0
    rest = [c for c in stream.units if isinstance(c, int)]
    keys = [{**dict.fromkeys(rest, hidden), ("mark", k): -hidden} for k in range(heads)]
    return Layer(
        affine(stream.units, [{BIAS: query}] * heads),
        affine(stream.units, [{**key, BIAS: seen} for key in keys]),
        affine(stream.units, [{SEPARATOR: 1}] * heads),
        heads,
        output=stream.into(range(heads), {("seen", k): {k: 1} for k in range(heads)}),
        ffn=ffn,
    )
