"""Checking a refutation: words, families, vectors, or one decoder out of ranges of weights."""

import dataclasses

from fpverify import limits
from fpverify.checker.audit import Audit
from fpverify.checker.parts import audit_part, covered, establish, trusts_of
from fpverify.checker.witnesses import Replay, read_word
from fpverify.claims.claim import Claim, Observation
from fpverify.claims.evidence import (
    Evidence,
    Invariant,
    Pumped,
    Saturation,
)
from fpverify.claims.verdict import Family, Verdict
from fpverify.errors import EvidenceError
from fpverify.languages import dfa
from fpverify.languages.automaton import Automaton
from fpverify.model import ranges
from fpverify.model.numbers import from_number, to_number
from fpverify.model.words import indices
from fpverify.model.writing import write_model
from fpverify.smt.solver import discharge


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


def family_audit(claim: Claim, pumped: Pumped, proof: Saturation | Invariant) -> Audit:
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
            found := family_audit(claim.but(steps=replay.budget(first_member)), pumped, pumped.proof)
        )
        proved = {outputs for _, outputs in found.observations}
        if len(proved) != 1:
            raise EvidenceError(f"the proof for the words {family} leaves their output open")
        for query in found.obligations:
            discharge(query)
        observations.append((replay.family_label(family), proved.pop()))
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
        "in each family, every running sum has reached a fixed point",
        "bounds fix one family's output, and in the other every running sum has reached a fixed point",
        "bounds fix each family's output",
    )[len(audits)]
    words, outputs = tuple(f.member(f.start) for f in families), tuple(o[1][0] for o in observations)
    trusts = trusts_of(audits, *replay.trusts)
    return Verdict(
        "refuted", claim, evidence, "pumping", why, trusts, words=words, outputs=outputs, families=families
    )


def _refute_ranges(claim: Claim, evidence: Evidence) -> Verdict:
    """One decoder within the ranges fails. What it does on shorter words says nothing of the others."""
    try:
        model, chosen = ranges.instance(claim.model, [to_number(x) for x in evidence.weights or []])
    except ValueError as error:
        raise EvidenceError(f"the weights do not pick a decoder from the ranges: {error}") from None
    found = refutation(claim.but(model=model), dataclasses.replace(evidence, weights=None, parts=[]))
    details = found.details | {
        "weights": {place: from_number(x) for place, x in chosen.items()},
        "model": write_model(model),
    }
    return found._with(_claim=claim, _evidence=evidence, details=details)


def refutation(claim: Claim, evidence: Evidence) -> Verdict:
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
    trusts = trusts_of(audits, *replay.trusts)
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
