"""The only way to a `proved` or `refuted` verdict."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from fpverify import limits
from fpverify.arithmetic.arrays import same
from fpverify.arithmetic.bounds import Bounds
from fpverify.checker.audit import Audit
from fpverify.checker.enumeration import audit_enumeration
from fpverify.checker.exploration import audit_exploration
from fpverify.checker.invariants import audit_invariant
from fpverify.checker.saturation import audit_saturation
from fpverify.checker.scores import audit_vectors
from fpverify.checker.unrolling import audit_unrolling
from fpverify.checker.witnesses import Replay, read_word
from fpverify.claims.claim import Claim, Observation
from fpverify.claims.evidence import (
    Enumeration,
    Evidence,
    Exploration,
    Identity,
    Invariant,
    Part,
    Pumped,
    Saturation,
    Unrolling,
)
from fpverify.claims.verdict import Family, Verdict
from fpverify.errors import EvidenceError, LimitError, quote
from fpverify.languages import classes, dfa
from fpverify.languages.automaton import Automaton, product
from fpverify.languages.paths import Paths
from fpverify.languages.to_regex import to_regex
from fpverify.model import ranges
from fpverify.model.numbers import from_number, to_number
from fpverify.model.words import indices
from fpverify.model.writing import write_model
from fpverify.smt.solver import discharge
from fpverify.smt.text import Query


def check(claim: Claim, verdict: str, evidence: Evidence) -> Verdict:
    """Raises EvidenceError unless the evidence establishes that verdict on that claim."""
    return _proof(claim, evidence) if verdict == "proved" else _refutation(claim, evidence)


def audit_part(claim: Claim, part: Part, words: Automaton | None = None) -> Audit:
    """What one part establishes about the claim's words, or about `words` instead."""
    if not 0 <= part.first < 2**512 or (part.last is not None and part.last < part.first):
        raise EvidenceError(
            f"a part covers the lengths {quote(part.first)} to {quote(part.last)}, which is no range"
        )
    words = claim.classes if words is None else words
    match part:
        case Enumeration():
            return audit_enumeration(claim, words, part)
        case Unrolling():
            return audit_unrolling(claim, words, part)
        case Saturation():
            return audit_saturation(claim, words, part)
        case Invariant():
            return audit_invariant(claim, words, part)
        case Exploration():
            return audit_exploration(claim, words, part)
        case Identity():
            if not identical(claim):
                raise EvidenceError("the two models are not the same function")
            return Audit(set(), "the two have the same arithmetic and the same weights once rounded", ())


def identical(claim: Claim) -> bool:
    if claim.other is None or any(model.has_ranges for model in claim.models):
        return False
    outlines, weights = [], []
    for model in claim.models:
        arrays = dict(model.arrays())
        outline = (model.vocabulary, model.start, model.separator, model.accept, model.arithmetic.to_json())
        outlines.append(
            (outline, [layer.heads for layer in model.layers], {k: v.shape for k, v in arrays.items()})
        )
        weights.append([Bounds(model.arithmetic).weights(values)["low"] for values in arrays.values()])
    return outlines[0] == outlines[1] and all(same(a, b).all() for a, b in zip(*weights))


def obligations(claim: Claim, evidence: Evidence) -> list[Query]:
    """The solver's share of the evidence."""
    if claim.over in ("finite", "all"):
        return audit_vectors(claim, solver_only=True).obligations
    audits = [
        audit_part(claim, part)
        for part in evidence.parts
        if isinstance(part, Unrolling | Saturation | Invariant)
    ]
    audits += [_family_audit(claim, pumped, pumped.proof) for pumped in evidence.families if pumped.proof]
    return list(dict.fromkeys(query for found in audits for query in found.obligations))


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
    separately = claim.question == "collapse" and claim.model.has_ranges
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


def _trusts(audits: Sequence[Audit], *more: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*(item for found in audits for item in found.trusts), *more]))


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
    verdict = Verdict("proved", claim, evidence, method, why, _trusts(audits))
    if claim.question == "language":
        return verdict._with(details=_language(claim))
    if claim.question != "collapse" or not evidence.words:
        return verdict._with(least=claim.first == 1 if claim.question == "collapse" else None)
    pair = _refutation(claim.but(bound=1), Evidence(words=evidence.words, steps=evidence.steps))
    least = min(word.length for word in pair.words) == claim.first - 1
    return verdict._with(
        least=least, words=pair.words, outputs=pair.outputs, trusts=_trusts(audits, *pair.trusts)
    )


def _span(parts: Sequence[Part]) -> str:
    last = parts[-1].last
    return (
        f"from length {parts[0].first:,} on" if last is None else f"at lengths {parts[0].first:,} to {last:,}"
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


def _language(claim: Claim) -> dict[str, Any]:
    assert claim.target is not None
    found, alphabet = dfa.minimal(claim.target), claim.model.alphabet
    if outside(claim) is not None:
        raise EvidenceError("the DFA accepts words that the claim does not speak of")
    return {
        "class": classes.size_class(found),
        "dfa": dataclasses.asdict(dfa.Dfa.of(found, alphabet)),
        "regex": to_regex(found, alphabet),
        "letter_set": classes.is_letter_set(found),
        "cyclic": classes.least_period(found),
    }


def _family(claim: Claim, pumped: Pumped) -> Family:
    prefix, loop, suffix = (read_word(claim, runs) for runs in (pumped.prefix, pumped.loop, pumped.suffix))
    family = Family(prefix, loop, suffix, pumped.count)
    if not family.loop.length or not 1 <= family.start < 2**512:
        raise EvidenceError("a family needs a loop that is not empty, at least once")
    return family


def family_words(claim: Claim, family: Family) -> Automaton:
    """Labels prefix·loop*·suffix with 0."""
    pieces = (indices(word, claim.model.alphabet) for word in (family.prefix, family.loop, family.suffix))
    words = dfa.pumped(claim.model.letters, *pieces)
    return words.labelled(words.label - 1)


def _family_audit(claim: Claim, pumped: Pumped, proof: Part) -> Audit:
    family = _family(claim, pumped)
    if proof.last is not None or proof.first > family.member(family.start).length:
        raise EvidenceError(f"the proof for the words {family} does not cover them all")
    return audit_part(claim, proof, family_words(claim, family))


def _refute_every_bound(claim: Claim, evidence: Evidence, replay: Replay) -> Verdict:
    families = tuple(_family(claim, pumped) for pumped in evidence.families)
    observations, audits = [], []
    for family, pumped in zip(families, evidence.families):
        if pumped.proof is None:
            observations.append(replay.pump(family))
            continue
        first_member = family.member(family.start)
        audits.append(
            found := _family_audit(claim.but(steps=replay.budget(first_member)), pumped, pumped.proof)
        )
        if len(found.observations) != 1:
            raise EvidenceError(f"the proof for the words {family} leaves their output open")
        for query in found.obligations:
            discharge(query)
        observations.append((replay.family_label(family), next(iter(found.observations))[1]))
        if (
            first_member.length <= limits.SIMULATED_POSITIONS // 8
            and replay.word(first_member) != observations[-1]
        ):
            raise EvidenceError(
                f"the word {first_member} does not give the output that its family's proof says"
            )
    if len(families) != 2 or claim.up_to is not None or not claim.conflict(observations):
        raise EvidenceError(
            "refuting every bound takes two families that end alike and give different outputs"
        )
    why = (
        "bounds fix each family's output"
        if audits
        else "in each family, every running sum has reached a fixed point"
    )
    words, outputs = tuple(f.member(f.start) for f in families), tuple(o[1][0] for o in observations)
    trusts = _trusts(audits, *replay.trusts)
    return Verdict(
        "refuted", claim, evidence, "pumping", why, trusts, words=words, outputs=outputs, families=families
    )


def _refute_ranges(claim: Claim, evidence: Evidence) -> Verdict:
    """One decoder within the ranges fails."""
    try:
        model, chosen = ranges.instance(claim.model, [to_number(x) for x in evidence.weights or []])
    except ValueError as error:
        raise EvidenceError(f"the weights do not pick a decoder from the ranges: {error}") from None
    found = _refutation(claim.but(model=model), dataclasses.replace(evidence, weights=None))
    details = found.details | {
        "weights": {place: from_number(x) for place, x in chosen.items()},
        "model": write_model(model),
    }
    return found._with(_claim=claim, _evidence=evidence, details=details)


def _refutation(claim: Claim, evidence: Evidence) -> Verdict:
    if claim.question == "language":
        raise EvidenceError("language finds a language; it has nothing to refute")
    if claim.model.has_ranges:
        return _refute_ranges(claim, evidence)
    replay = Replay(claim, evidence.steps)
    if claim.over in ("finite", "all"):
        if evidence.vectors is None:
            raise EvidenceError("the refutation has no vectors")
        replay.vectors(evidence.vectors)
        method = "smt" if evidence.solver else "search"
        return Verdict(
            "refuted",
            claim,
            evidence,
            method,
            "the score was recomputed",
            tuple(replay.trusts),
            details=replay.details,
        )
    if claim.question == "collapse" and claim.bound is None:
        return _refute_every_bound(claim, evidence, replay)
    words = tuple(read_word(claim, runs) for runs in evidence.words)
    if len(words) != (2 if claim.question == "collapse" else 1) or min(w.length for w in words) < claim.first:
        raise EvidenceError("the refutation has the wrong number of words, or words below the bound")
    observations: list[Observation] = [seen for word in words if (seen := replay.word(word))]
    if not claim.conflict(observations):
        raise EvidenceError(f"replaying {' and '.join(map(str, words))} does not contradict the claim")
    shortest, audits = None, []
    if claim.question == "recognizes":
        accepted = claim.accepts(observations[0][1][0])
        if claim.steps == "all" and not accepted:
            raise EvidenceError("a word that is not accepted yet may still be accepted at a later step")
        replay.details["error"] = "false accept" if accepted else "false reject"
    if claim.question in ("recognizes", "equivalent"):
        shortest = covered(evidence.parts, 0) >= words[0].length - 1
        reach = int(min(covered(evidence.parts, 0), words[0].length - 1))
        audits = establish(claim, evidence.parts, reach)
        replay.details["checked_up_to"] = reach if reach >= 0 else None
    outputs = tuple(output for _, some in observations for output in some)
    why = "the words were replayed" if len(words) > 1 else "the word was replayed"
    trusts = _trusts(audits, *replay.trusts)
    return Verdict(
        "refuted",
        claim,
        evidence,
        "replay",
        why,
        trusts,
        words=words,
        outputs=outputs,
        shortest=shortest,
        details=replay.details,
    )
