"""Proof by cases, for two layers: the first is listed or bounded, and the second is bounded case by case."""

import collections
import functools
import math
from collections.abc import Iterator

import numpy as np

from fpverify.arithmetic.arrays import Array
from fpverify.checker import audit, boxed_cases, listed_cases
from fpverify.checker.audit import Audit
from fpverify.checker.exploration import empty_input
from fpverify.checker.inputs import Inputs
from fpverify.checker.invariants import partitioned
from fpverify.claims.claim import Claim, Observation
from fpverify.claims.evidence import Cases
from fpverify.errors import EvidenceError
from fpverify.languages import dfa
from fpverify.languages.automaton import Automaton, merge, restrict, trim
from fpverify.model.decoder import Model
from fpverify.simulator.trunk import simulator

MOST_STATES = 2**27
"""For one final denominator of a listed first layer. With boxes, an arc counts as eight states."""
_COUNTED_LETTERS = 64
"""Boxes ignore a part's last length, and take a first length beyond this one for this one."""


def is_listed(model: Model) -> bool:
    return model.arithmetic.accumulator.bits <= 8


def applies(claim: Claim) -> bool:
    model, arithmetic = claim.model, claim.model.arithmetic
    coarse = arithmetic.accumulator == arithmetic.format and arithmetic.format.mantissa_bits <= 7
    boxed = (
        coarse
        and arithmetic.rounding not in ("up", "down")
        and all(layer.heads == 1 for layer in model.layers)
    )
    fits = is_listed(model) or boxed
    plain = claim.steps == 1 and claim.question in ("collapse", "recognizes") and not model.has_ranges
    return (
        fits and plain and arithmetic.sum == "sequential" and arithmetic.is_basic and len(model.layers) == 2
    )


def _allowed(claim: Claim, part: Cases, label: int) -> Array:
    if label >= len(part.tokens) or not set(part.tokens[label]) <= set(claim.model.vocabulary):
        raise EvidenceError("a proof by cases must list tokens of the model for every class of words")
    return np.array([name in part.tokens[label] for name in claim.model.vocabulary])


_latest: dict[tuple[object, ...], set[Observation]] = {}
"""The last finished proof under everything that it depends on, so that checking a fresh one costs nothing."""


def _key(claim: Claim, classes: Automaton, part: Cases) -> tuple[object, ...]:
    return claim.model, classes.fingerprint(), repr(part)


def work_through(claim: Claim, classes: Automaton, part: Cases, limit: int) -> Iterator[float | None]:
    """Yields now and then, at times the share of last vectors settled. Raises EvidenceError at an open case."""
    model, words = claim.model, trim(partitioned(merge(classes)[0], part.partition))
    if not is_listed(model):
        words = trim(
            restrict(words, dfa.lengths(model.letters, min(part.first, _COUNTED_LETTERS), None), limit)
        )
    inputs = Inputs.of(model, model.alphabet, words, [], limit)
    seen: set[Observation] = {
        (int(empty.label[0]), ((),)) for _, empty in empty_input(inputs, words) if part.first == 0
    }
    if len(inputs.automaton.edges()[0]):
        allowed, extra = functools.partial(_allowed, claim, part), inputs.opening + inputs.closing
        if is_listed(model):
            first, last = part.first + extra, math.inf if part.last is None else part.last + extra
            labels = yield from listed_cases.settle(simulator(model), inputs, allowed, first, last, limit)
        else:
            labels = yield from boxed_cases.settle(simulator(model), inputs, allowed, limit // 8)
        seen |= {(label, ((name,),)) for label in labels.tolist() for name in part.tokens[label]}
    _latest.clear()
    _latest[_key(claim, classes, part)] = seen


def audit_cases(claim: Claim, classes: Automaton, part: Cases) -> Audit:
    if not applies(claim):
        raise EvidenceError(
            "a proof by cases needs two layers, one step, and sequential sums either of up to 8 bits, "
            "or in one format of up to 7 mantissa bits, rounded neither up nor down, with one head to a layer"
        )
    if (key := _key(claim, classes, part)) not in _latest:
        collections.deque(work_through(claim, classes, part, MOST_STATES), 0)
    how = "listed" if is_listed(claim.model) else "bounded"
    why = f"the first layer's results were {how}, and bounds on the second leave the token no choice in any case"
    return Audit(set(_latest[key]), why, (audit.FOLDS, audit.BOUNDS))
