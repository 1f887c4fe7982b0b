"""The work that a child process can be given. Each job takes a `Channel` first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fpverify.claims.claim import Claim
from fpverify.claims.emptiness import require_words
from fpverify.claims.evidence import Evidence
from fpverify.claims.verdict import Verdict
from fpverify.errors import InputError
from fpverify.languages.dfa import Dfa, minimal
from fpverify.model.decoder import Model
from fpverify.model.words import Word

if TYPE_CHECKING:
    from fpverify.simulator.trace import HeadTrace
    from fpverify.smt.text import Query


@dataclass(frozen=True)
class Channel:
    """A job's limits, and where it tells its progress and its provisional results."""

    deadline: float
    memory: int
    report: Callable[[str], None]
    publish: Callable[[Any], None]


def _without_models(verdict: Verdict) -> Verdict:
    return verdict._with(_claim=verdict._claim.but(model=None, other=None))


def with_models(verdict: Verdict, asked: Claim) -> Verdict:
    return verdict._with(_claim=verdict._claim.but(model=asked.model, other=asked.other))


def decide(channel: Channel, claim: Claim, engine: str, lane: str) -> Verdict:
    """Verdicts travel without the models, which may be large; `with_models` puts those back."""
    from fpverify.engines.decision import Decision
    from fpverify.engines.findings import Findings

    require_words(claim)
    findings = Findings(claim, channel.memory, channel.deadline, channel.report)
    decision = Decision(findings, engine, lambda verdict: channel.publish(_without_models(verdict)))
    return _without_models(decision.decide(lane))


def check(channel: Channel, claim: Claim, verdict: str, evidence: Evidence) -> Verdict:
    from fpverify.checker import check

    channel.report("checking the evidence")
    require_words(claim)
    return _without_models(check.check(claim, verdict, evidence))


def first_fault(_: Channel, claims: Sequence[Claim]) -> tuple[int, str] | None:
    """The first claim whose automata cannot be built or hold no word, with the reason."""
    for number, claim in enumerate(claims):
        try:
            require_words(claim)
        except InputError as error:
            return number, str(error)
    return None


def target(_: Channel, claim: Claim) -> Dfa:
    """The minimal DFA of the language that is claimed."""
    assert claim.target is not None
    return Dfa.of(minimal(claim.target), claim.model.alphabet)


def export(channel: Channel, verdict: Verdict) -> "list[Query]":
    from fpverify.checker.export import queries

    channel.report("writing the queries")
    return queries(verdict._claim, verdict.verdict, verdict._evidence, verdict.words)


def simulate(
    channel: Channel, model: Model, word: Word, steps: int, traced: bool
) -> "tuple[tuple[int, ...], Any, tuple[HeadTrace, ...] | None]":
    from fpverify.simulator import run, trace, trunk

    channel.report(f"simulating {word.length:,} letters")
    forward = trunk.simulator(model)
    result = run.simulate(forward, word, steps)
    return result.tokens, result.logits, trace.trace(forward, result) if traced else None


def build(channel: Channel, asked: Claim, construction: str, settings: dict[str, str]) -> Verdict:
    from fpverify.constructions import building

    require_words(asked)
    return building.build(asked, construction, settings, channel.report)
