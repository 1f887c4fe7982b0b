"""Z3 on the unrolled forward pass, one window of lengths after another."""

import math

from fpverify.checker.export import operations
from fpverify.checker.unrolling import Unrolled
from fpverify.claims.claim import Observation
from fpverify.claims.evidence import Unrolling
from fpverify.engines.findings import Findings, Work
from fpverify.engines.pumping import bound_output, from_words
from fpverify.errors import InternalError, LimitError
from fpverify.model.words import spell

_FIRST_WINDOW = 3
MOST_OPERATIONS = 10**6


def unrolling(findings: Findings, patience: float | None = None) -> Work:
    """With `patience`, a query gets that many seconds, and more each time that it runs out."""
    claim, alphabet = findings.claim, findings.claim.model.alphabet
    while findings.reach() < (float("inf") if (needed := findings.last_needed) is None else needed):
        first = int(findings.reach()) + 1
        # A symbolic length hides which token stands where, which costs little only in the simplest case.
        wide = first == claim.first < 4 and claim.steps == 1 and all(len(m.layers) < 2 for m in claim.models)
        last = min(first + (_FIRST_WINDOW - 1) * wide, first + _FIRST_WINDOW if needed is None else needed)
        if operations(claim, last) > MOST_OPERATIONS or (patience and findings.conclusion()):
            raise LimitError(f"the formula for {last:,} letters would be too large")
        findings.report(f"Z3 is solving for {last:,} letters")
        unrolled = Unrolled(claim, claim.classes, first, last)
        known: dict[int, Observation] = {}
        for _, observations in findings.parts if claim.question == "collapse" else []:
            known |= {
                observation[0]: observation
                for observation in observations
                if _.last is None or _.last >= findings.floor
            }
        while True:
            expected = {alphabet[label]: list(outputs[0]) for label, outputs in known.values()}
            try:
                values = unrolled.find(expected, min(patience or math.inf, findings.seconds_left))
            except LimitError:
                if patience is None or findings.seconds_left <= 0:
                    raise
                patience *= 4
                yield 4
                continue
            if values is None:
                findings.proved(Unrolling(first, last, expected), set(known.values()))
                break
            word = spell(unrolled.words[0].read(values), alphabet)
            seen = findings.try_word(word, "smt")
            if seen and claim.question == "collapse" and seen[0] not in known:
                known[seen[0]] = seen
            elif seen and claim.conflict([*known.values(), seen]):
                if findings.reach() + 1 == first and not findings.witness and not findings.conclusion():
                    _forget(findings, first)
                break
            else:
                raise InternalError(f"Z3 and the simulator disagree on the word {word}")
        yield 2


def _forget(findings: Findings, first: int) -> None:
    """Drop the windows below a length at which the output has changed, so that a new run starts there."""
    findings.parts = [
        (part, seen) for part, seen in findings.parts if part.last is None or part.last >= first
    ]


def families(findings: Findings) -> Work:
    """Extend the solver's differing words to families, with invariants that Z3 proves."""
    tried = set()
    while findings.bound is None:
        for lasso in [lasso for lasso in from_words(findings) if lasso not in tried]:
            tried.add(lasso)
            bound_output(findings, lasso, solver=True)
            yield 1
        if "smt" in findings.limits:
            return
        yield float("inf")
