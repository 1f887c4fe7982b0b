"""The only way to a `proved` or `refuted` verdict."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fpverify import limits
from fpverify.checker.parts import audit_part, establish, trusts_of
from fpverify.checker.refutations import family_audit, refutation
from fpverify.checker.scores import audit_vectors
from fpverify.claims.claim import Claim
from fpverify.claims.evidence import (
    Evidence,
    Invariant,
    Part,
    Saturation,
    Unrolling,
)
from fpverify.claims.verdict import Verdict
from fpverify.errors import EvidenceError, InputError, LimitError
from fpverify.languages import classes, dfa
from fpverify.languages.automaton import Automaton, product
from fpverify.languages.paths import Paths
from fpverify.languages.regex import compile_regex
from fpverify.languages.to_regex import to_regex
from fpverify.smt.solver import discharge
from fpverify.smt.text import Query


def check(claim: Claim, verdict: str, evidence: Evidence) -> Verdict:
    """Raises EvidenceError unless the evidence establishes that verdict on that claim."""
    return _proof(claim, evidence) if verdict == "proved" else refutation(claim, evidence)


def obligations(claim: Claim, evidence: Evidence) -> list[Query]:
    """The solver's share of the evidence."""
    if claim.over in ("finite", "all"):
        return audit_vectors(claim, solver_only=True).obligations
    audits = [
        audit_part(claim, part)
        for part in evidence.parts
        if isinstance(part, Unrolling | Saturation | Invariant)
    ]
    audits += [family_audit(claim, pumped, pumped.proof) for pumped in evidence.families if pumped.proof]
    return list(dict.fromkeys(query for found in audits for query in found.obligations))


def _proof(claim: Claim, evidence: Evidence) -> Verdict:
    if claim.over in ("finite", "all"):
        found = audit_vectors(claim, solver_only=evidence.solver)
        for query in found.obligations:
            discharge(query)
        return Verdict(
            "proved", claim, evidence, "smt" if found.obligations else "bounds", found.why, found.trusts
        )
    if (claim.question == "collapse" and claim.bound is None) or (
        claim.question == "language" and claim.dfa is None
    ):
        raise EvidenceError(f"a proof of {claim.question} must state what it found")
    parts = sorted(evidence.parts, key=lambda part: part.first)
    audits = establish(claim, parts, claim.up_to)
    reasons: dict[str, list[Part]] = {}
    for part, found in zip(parts, audits):
        reasons.setdefault(found.why, []).append(part)
    why = "; ".join(
        f"{_span(some)}, {reason}" if len(reasons) > 1 else reason for reason, some in reasons.items()
    )
    method = "+".join(dict.fromkeys(part.method for part in parts))
    verdict = Verdict("proved", claim, evidence, method, why, trusts_of(audits))
    if claim.question == "language":
        return verdict._with(details=_language(claim))
    if claim.question != "collapse" or not evidence.words:
        return verdict._with(least=claim.first == 1 if claim.question == "collapse" else None)
    pair = refutation(claim.but(bound=1), Evidence(words=evidence.words, steps=evidence.steps))
    least = min(word.length for word in pair.words) == claim.first - 1
    return verdict._with(
        least=least, words=pair.words, outputs=pair.outputs, trusts=trusts_of(audits, *pair.trusts)
    )


def _span(parts: Sequence[Part]) -> str:
    """The lengths of these sorted parts, with neighbours joined."""
    spans: list[tuple[int, float]] = []
    for part in parts:
        first, last = part.first, math.inf if part.last is None else part.last
        if spans and first <= spans[-1][1] + 1:
            first, last = spans[-1][0], max(spans.pop()[1], last)
        spans.append((first, last))
    return " and ".join(
        f"from length {first:,} on" if last == math.inf else f"at lengths {first:,} to {last:,}"
        for first, last in spans
    )


def outside(claim: Claim) -> list[int] | None:
    """A word that the claim's DFA accepts although it is not among the inputs, or is too long."""
    assert claim.target is not None
    both, allowed = product(claim.target, claim.domain, 10 * limits.AUTOMATON_STATES)
    paths = Paths(both)
    for state in np.flatnonzero(both.label == 1).tolist():
        if allowed[state] != 1:
            return paths.word(state, paths.shortest)
        if claim.up_to is not None and paths.longest[state] > claim.up_to:
            prefix, loop, count, suffix = paths.word_of_at_least(state, claim.up_to + 1)
            if count > limits.AUTOMATON_STATES:
                raise LimitError(f"counting to {claim.up_to:,} takes too many states")
            return prefix + loop * count + suffix
    return None


def _regex(language: Automaton, alphabet: Sequence[str]) -> str | None:
    """One that has been read back into the same minimal DFA."""
    if (regex := to_regex(language, alphabet)) is None:
        return None
    try:
        read_back = dfa.minimal(compile_regex(regex, alphabet))
    except InputError:  # too large to read
        return None
    return regex if read_back.fingerprint() == language.fingerprint() else None


def _language(claim: Claim) -> dict[str, Any]:
    assert claim.target is not None
    found, alphabet = dfa.minimal(claim.target), claim.model.alphabet
    if outside(claim) is not None:
        raise EvidenceError("the DFA accepts words that the claim does not speak of")
    return {
        "class": classes.size_class(found),
        "dfa": dataclasses.asdict(dfa.Dfa.of(found, alphabet)),
        "regex": _regex(found, alphabet),
        "letter_set": classes.is_letter_set(found),
        "cyclic": classes.least_period(found),
    }
