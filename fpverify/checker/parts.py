"""The parts of a proof: what each establishes, and whether together they cover the lengths."""

from collections.abc import Sequence

import numpy as np

from fpverify.arithmetic.arrays import same
from fpverify.checker.audit import Audit
from fpverify.checker.cases import audit_cases
from fpverify.checker.enumeration import audit_enumeration
from fpverify.checker.exploration import audit_exploration
from fpverify.checker.invariants import audit_invariant
from fpverify.checker.saturation import audit_saturation
from fpverify.checker.scope import out_of_scope
from fpverify.checker.unrolling import audit_unrolling
from fpverify.claims.claim import Claim
from fpverify.claims.evidence import (
    Cases,
    Enumeration,
    Exploration,
    Identity,
    Invariant,
    Part,
    Saturation,
    Unrolling,
)
from fpverify.errors import EvidenceError, quote
from fpverify.languages.automaton import Automaton
from fpverify.simulator.trunk import simulator
from fpverify.smt.solver import discharge


def audit_part(claim: Claim, part: Part, words: Automaton | None = None) -> Audit:
    """What one part establishes about the claim's words. Saturation and invariants can take other `words`."""
    if not 0 <= part.first < 2**512 or (part.last is not None and part.last < part.first):
        raise EvidenceError(
            f"a part covers the lengths {quote(part.first)} to {quote(part.last)}, which is no range"
        )
    if reason := out_of_scope(
        "solver" if isinstance(part, Invariant) and part.solver else part.method, claim
    ):
        raise EvidenceError(f"the method {part.method} does not apply: {reason}")
    match part:
        case Enumeration():
            return audit_enumeration(claim, part)
        case Unrolling():
            return audit_unrolling(claim, claim.classes, part)
        case Saturation():
            return audit_saturation(claim, claim.scope if words is None else words, part)
        case Invariant():
            return audit_invariant(claim, claim.classes if words is None else words, part)
        case Exploration():
            return audit_exploration(claim, claim.classes, part)
        case Cases():
            return audit_cases(claim, claim.classes, part)
        case Identity():
            if not identical(claim):
                raise EvidenceError("the two models are not the same function")
            return Audit(set(), "the two have the same arithmetic and the same weights once rounded", ())


def identical(claim: Claim) -> bool:
    if claim.other is None or any(model.has_ranges for model in claim.models):
        return False
    outlines, weights = [], []
    for model in claim.models:
        arrays = dict(simulator(model).weights.arrays())
        outlines.append(
            (
                (model.vocabulary, model.start, model.separator, model.accept, model.arithmetic.to_json()),
                (model.positions_end, model.sinusoid_base),
                [(layer.heads, layer.activation) for layer in model.layers],
                [norm and (norm.centres, norm.epsilon, norm.after) for norm in model.norms],
                {place: values.shape for place, values in arrays.items()},
            )
        )
        weights.append(list(arrays.values()))
    return outlines[0] == outlines[1] and all(same(a, b).all() for a, b in zip(*weights))


def covered(parts: Sequence[Part], first: int, overlap: bool = False) -> float:
    """The length up to which the parts leave no gap from `first` on."""
    reach: float = first - 1
    for part in sorted(parts, key=lambda part: part.first):
        if part.first <= (max(reach, first) if overlap else reach + 1):
            reach = max(reach, np.inf if part.last is None else part.last)
    return reach


def establish(claim: Claim, parts: Sequence[Part], last: int | None) -> list[Audit]:
    """Check that the claim holds from its least length to `last`."""
    # With ranges, each part shows on its own that outputs agree, so neighbours must share a length.
    separately = claim.compares_words
    reach = covered(parts, claim.first, separately)
    if reach < (np.inf if last is None else last):
        raise EvidenceError(f"the proof does not cover the length {int(reach) + 1}")
    if separately and len(parts) > 1 and claim.inputs is not None:
        raise EvidenceError("with ranges and restricted inputs, collapse needs a proof in one part")
    audits = [audit_part(claim, part) for part in parts]
    groups = (
        [a.observations for a in audits] if separately else [set().union(*(a.observations for a in audits))]
    )
    for observations in groups:
        if conflict := claim.conflict(sorted(observations)):
            outputs = " and ".join(str([list(output) for output in outputs]) for _, outputs in conflict)
            raise EvidenceError(f"the proof does not rule out a counterexample (outputs {outputs})")
    for found in audits:
        for query in found.obligations:
            discharge(query)
    return audits


def trusts_of(audits: Sequence[Audit], *more: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*(item for found in audits for item in found.trusts), *more]))
