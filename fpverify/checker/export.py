"""The SMT-LIB queries behind a verdict, for another solver to answer."""

from fpverify.checker.check import obligations
from fpverify.checker.unrolling import Unrolled, windows
from fpverify.checker.witnesses import Replay
from fpverify.claims.claim import Claim
from fpverify.claims.evidence import Evidence
from fpverify.errors import LimitError
from fpverify.languages import dfa
from fpverify.languages.automaton import restrict
from fpverify.languages.paths import Paths
from fpverify.model.words import Word, spell
from fpverify.smt.text import Query

_MOST_OPERATIONS = 2 * 10**6
_LENGTHS_SHOWN = 4


def operations(claim: Claim, length: int) -> int:
    """About how many operations an unrolling to this length has."""
    weights = sum(values.size for model in claim.models for _, values in model.arrays())
    attention = sum(
        model.width * (1 + length * (len(model.layers) - 1)) for model in claim.models if model.layers
    )
    return (weights + attention) * length


def bounded_queries(claim: Claim, first: int, last: int) -> list[Query]:
    """Satisfiable exactly if the claim fails at these lengths, unless a note says that exp is only bounded."""
    if operations(claim, last) > _MOST_OPERATIONS or claim.steps == "all":
        raise LimitError(f"the unrolled query for {last:,} letters would be too large")
    expected = {}
    if claim.question == "collapse" and not claim.model.has_ranges:
        words = restrict(claim.classes, dfa.lengths(claim.model.letters, first, last), 10**6)
        paths = Paths(words)
        for label, letter in enumerate(claim.model.alphabet):
            for state in (words.label == label).nonzero()[0][:1].tolist():
                seen = Replay(claim).word(spell(paths.word(state, paths.shortest), claim.model.alphabet))
                expected[letter] = seen[1][0] if seen else ()
    return [
        Unrolled(claim, claim.classes, *window, plain=True).query(expected)
        for window in windows(claim, first, last)
    ]


def queries(claim: Claim, verdict: str, evidence: Evidence, witnesses: tuple[Word, ...]) -> list[Query]:
    """A bounded claim as one unrolled query; else the proof's obligations; else a bounded part of the claim."""
    if claim.up_to is not None:
        return bounded_queries(claim, claim.first, claim.up_to)
    proof = evidence if verdict == "proved" else Evidence(families=evidence.families)
    if found := obligations(claim, proof):
        return found
    if claim.over in ("finite", "all") or (claim.question == "language" and claim.dfa is None):
        raise LimitError("there is no query to export")
    lengths = (
        [word.length for word in witnesses]
        if verdict == "refuted"
        else [claim.first, claim.first + _LENGTHS_SHOWN]
    )
    return bounded_queries(claim, min(lengths), max(lengths))
