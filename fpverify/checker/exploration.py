"""Proof by visiting every state of the running sums. It is exact: what it observes, some word gives."""

from collections.abc import Iterator

import numpy as np

from fpverify.checker import audit
from fpverify.checker.audit import Audit
from fpverify.checker.folds import InnerLayer, Stream, last_vectors
from fpverify.checker.inputs import Inputs, outcomes
from fpverify.claims.claim import BAD_SCORE, Claim, Observation, Output
from fpverify.claims.evidence import Exploration
from fpverify.errors import EvidenceError, LimitError
from fpverify.languages import dfa
from fpverify.languages.automaton import NONE, Automaton, merge, restrict
from fpverify.languages.paths import Paths
from fpverify.model.decoder import Model
from fpverify.simulator.trunk import simulator

MOST_STATES = 2**26


def applies(claim: Claim) -> bool:
    folds = all(model.arithmetic.sum == "sequential" and not model.has_ranges for model in claim.models)
    return folds and isinstance(claim.steps, int)


def empty_input(inputs: Inputs, words: Automaton) -> Iterator[tuple[int, Automaton]]:
    """The empty word, where nothing is put around it and it has a label."""
    label = words.label[words.starts]
    if not inputs.opening and not inputs.closing and (label >= 0).any():
        yield NONE, Automaton.of([[NONE] * words.next.shape[1]], [label.max()])


Outcomes = list[tuple[tuple[Output, ...], Automaton]]

_latest: dict[tuple[object, ...], Outcomes] = {}
"""The last exploration under everything that it depends on, so that checking a fresh proof need not repeat it."""


def explore_outputs(claim: Claim, classes: Automaton, last: int | None, limit: int) -> Outcomes:
    """The words of up to `last` letters that give each combination of outputs.

    For the assumption, the words that meet a score that is not finite, under an empty combination.
    """
    key = (claim.models, claim.steps, claim.question == "assumption", last, classes.fingerprint())
    if key not in _latest:
        _latest.clear()
        _latest[key] = list(_explore(claim, classes, last, limit))
    return _latest[key]


def _explore(
    claim: Claim, classes: Automaton, last: int | None, limit: int
) -> Iterator[tuple[tuple[Output, ...], Automaton]]:
    if not applies(claim) or not isinstance(claim.steps, int):
        raise EvidenceError("an automaton needs sequential sums, a constant number of steps and no ranges")
    if last is not None:
        if last > limit:
            raise LimitError(f"counting to {last:,} takes more than {limit:,} states")
        classes = restrict(classes, dfa.lengths(claim.model.letters, 0, last), limit)
    offending: list[Automaton] = []

    def next_tokens(model: Model, words: Automaton, generated: list[int]) -> Iterator[tuple[int, Automaton]]:
        forward = simulator(model)
        inputs = Inputs.of(model, claim.model.alphabet, merge(words, rounds=256)[0], generated, limit)
        yield from empty_input(inputs, words)
        if not (inputs.automaton.next >= 0).any():
            return
        if claim.question == "assumption":
            stream = Stream.embed(forward, inputs)
            for number in range(forward.depth):
                offending.append(inputs.words(*InnerLayer(forward, number, stream, limit).bad_scores()))
                if number < forward.depth - 1:
                    stream = InnerLayer(forward, number, stream, limit).output()
            if len(generated) + 1 == claim.steps:
                return
        automaton, vectors, which = last_vectors(forward, inputs, limit)
        token = np.full(len(automaton), NONE, np.int32)
        token[automaton.label >= 0] = forward.logits(vectors).argmax(axis=1)[which]
        for value in np.unique(token[token >= 0]).tolist():
            yield value, inputs.words(automaton, token == value)

    for outputs, words in outcomes(claim, classes, claim.steps, next_tokens):
        if claim.question != "assumption":
            yield outputs, words
    yield from (((), words) for words in offending if len(words))


def audit_exploration(claim: Claim, classes: Automaton, part: Exploration) -> Audit:
    observations: set[Observation] = set()
    for outputs, words in explore_outputs(claim, classes, part.last, MOST_STATES):
        long_enough = Paths(words).longest >= min(part.first, 2**53)
        for label in np.unique(words.label[long_enough & (words.label >= 0)]).tolist():
            observations.add((label, outputs) if outputs else BAD_SCORE)
    return Audit(observations, "every reachable state of the running sums was visited", (audit.FOLDS,))
