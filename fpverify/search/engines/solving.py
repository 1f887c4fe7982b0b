"""Z3 on the unrolled forward pass, one window of lengths after another."""

import functools
import math
from collections.abc import Callable, Generator
from typing import TypeVar

from fpverify.errors import InternalError, LimitError
from fpverify.search.elaborate.export import operations, word_for_each_ending
from fpverify.search.engines.findings import Findings, Work
from fpverify.search.engines.pumping import bound_output, from_words
from fpverify.trusted.claims.demands import Observation
from fpverify.trusted.kernel.lemmas import Lemma
from fpverify.trusted.model.words import Word, spell
from fpverify.trusted.smt.unrolling import Unrolled

T = TypeVar("T")

_FIRST_WINDOW = 3
_FIRST_SECONDS, _GROWTH = 2.0, 4
MOST_OPERATIONS = 10**6


class Patience:
    """Z3 cannot pause. So where it shares the time, a query gets a few seconds, and more each time they run out."""

    def __init__(self, findings: Findings, is_alone: bool) -> None:
        self._findings, self._seconds = findings, math.inf if is_alone else _FIRST_SECONDS

    def through(self, query: Callable[[float], T]) -> Generator[float, None, T]:
        while True:
            try:
                return query(min(self._seconds, self._findings.seconds_left))
            except LimitError:
                if self._seconds >= self._findings.seconds_left:
                    raise
            self._seconds *= _GROWTH
            yield _GROWTH


def unrolling(findings: Findings, is_alone: bool) -> Work:
    claim, patience = findings.claim, Patience(findings, is_alone)
    while findings.reach() < (needed := math.inf if findings.last_needed is None else findings.last_needed):
        if not is_alone and findings.conclusion():
            return
        first, floor = int(findings.reach()) + 1, findings.floor
        # A symbolic length hides which token stands where, which costs little only in the simplest case.
        wide = first == claim.first < 4 and claim.steps == 1 and all(len(m.layers) < 2 for m in claim.models)
        last = int(min(first + (_FIRST_WINDOW - 1) * wide, needed))
        if operations(claim, last) > MOST_OPERATIONS:
            raise LimitError(f"the formula for {last:,} letters would be too large")
        findings.report(f"Z3 is solving for {last:,} letters")
        unrolled = Unrolled(claim, first, last)
        holds = yield from patience.through(functools.partial(_decide_window, findings, unrolled))
        if not holds and findings.seeks_bound:
            # An output has changed, so the windows before this one belong to a bound that is too small.
            findings.lemmas = [
                found for found in findings.lemmas if found.last is None or found.last >= first
            ]
            if findings.floor == floor:
                return
        yield 2


def _expected(findings: Findings, first: int, last: int) -> dict[int, Observation]:
    """For collapse: each last letter's output, from the neighbouring parts or else from one simulated word."""
    known: dict[int, Observation] = {}
    for neighbour in findings.lemmas:
        if neighbour.last is None or neighbour.last >= findings.floor:
            known |= {observation[0]: observation for observation in neighbour.observations}
    for letter, word in word_for_each_ending(findings.claim, first, last).items():
        label = findings.claim.model.alphabet.index(letter)
        if label not in known and (seen := findings.try_word(word, "smt")):
            known[label] = seen
    return known


def _decide_window(findings: Findings, unrolled: Unrolled, seconds: float) -> bool:
    """Whether the claim holds at these lengths."""
    claim, (word,) = findings.claim, unrolled.words
    known = _expected(findings, word.first, word.last) if claim.pairs_words else {}
    expected = {claim.model.alphabet[label]: list(outputs[0]) for label, outputs in known.values()}
    values = unrolled.decide(expected, seconds)
    if isinstance(values, Lemma):
        return findings.proved(values)
    found = spell(word.read(values), claim.model.alphabet)
    seen = findings.try_word(found, "smt")
    if not seen or not claim.conflict([*known.values(), seen]):
        raise InternalError(f"Z3 and the simulator disagree on the word {found}")
    if claim.pairs_words and (bound := findings.bound):  # the other word of the pair
        findings.try_word(Word(((claim.model.alphabet[seen[0]], bound),)), "smt")
    return False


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
