"""Proof for short words by simulating them all. Words share the work on their prefixes."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fpverify.arithmetic.arrays import Array, distinct
from fpverify.checker import audit
from fpverify.checker.audit import Audit, letter_tokens, names
from fpverify.claims.claim import Claim, Observation
from fpverify.claims.evidence import Enumeration
from fpverify.errors import EvidenceError
from fpverify.languages.automaton import NONE, trim
from fpverify.model.words import budget
from fpverify.simulator.batch import Batch
from fpverify.simulator.trunk import simulator


class Sighting(NamedTuple):
    observation: Observation
    row: int


def sightings(claim: Claim, labels: Array, outputs: list[Array]) -> Iterator[Sighting]:
    """The distinct observations among labelled rows of generated tokens, each with its first row."""
    for row in distinct(labels, *outputs)[0].tolist():
        if labels[row] >= 0:
            named = tuple(names(model, tokens[row].tolist()) for model, tokens in zip(claim.models, outputs))
            yield Sighting((int(labels[row]), named), row)


_latest: dict[tuple[object, ...], set[Observation]] = {}
"""The last finished enumeration under everything that it depends on, so that a fresh proof is not repeated."""


def _key(claim: Claim, first: int, last: int) -> tuple[object, ...]:
    return claim.models, claim.question, claim.steps, first, last, claim.scope.fingerprint()


def enumerate_words(claim: Claim, first: int, last: int) -> Iterator[tuple[Observation, Array]]:
    """Observations on every word of these lengths, each with a word that gives it."""
    key, seen = _key(claim, first, last), set()
    classes = claim.scope if claim.inputs is None else trim(claim.scope)
    tokens = [np.array(letter_tokens(model, claim.model.alphabet)) for model in claim.models]
    size = sum(
        layer.key.weight.shape[0] + layer.value.weight.shape[0] for m in claim.models for layer in m.layers
    )
    size = max(size * (last + 2), *(len(model.vocabulary) for model in claim.models))
    rows_at_once = max(1, min(2**12, 2**21 // size))
    at_once = max(1, rows_at_once // claim.model.letters)
    roots = [Batch.start(simulator(model)) for model in claim.models]
    stack = [(roots, classes.starts, np.zeros((1, 0), np.intp))] if len(classes.starts) else []
    while stack:
        batches, states, words = stack.pop()
        if words.shape[1]:
            batches = [batch.extend(own[words[:, -1:]]) for batch, own in zip(batches, tokens)]
        labels = claim.class_of(classes.label[states], words[:, -1] if words.shape[1] else np.array([NONE]))
        rows = np.flatnonzero(labels >= 0)
        if words.shape[1] >= first and len(rows):
            steps = budget(claim.steps, words.shape[1])
            outputs = [batch.take(rows).generate(steps)[0] for batch in batches]
            for observation, row in sightings(claim, labels[rows], outputs):
                seen.add(observation)
                yield observation, words[rows[row]]
        for i in reversed(range(0, len(states) if words.shape[1] < last else 0, at_once)):
            parent, letter = np.nonzero(classes.next[states[i : i + at_once]] >= 0)
            for j in reversed(range(0, len(parent), rows_at_once)):
                some, by = parent[j : j + rows_at_once] + i, letter[j : j + rows_at_once]
                longer = np.column_stack([words[some], by])
                stack.append(
                    ([batch.take(some) for batch in batches], classes.next[states[some], by], longer)
                )
    _latest.clear()
    _latest[key] = seen


def audit_enumeration(claim: Claim, part: Enumeration) -> Audit:
    if claim.question == "assumption" or claim.steps == "all" or any(m.has_ranges for m in claim.models):
        raise EvidenceError("enumeration covers only outputs, of a limited number of steps, without ranges")
    if (key := _key(claim, part.first, part.last)) not in _latest:
        collections.deque(enumerate_words(claim, part.first, part.last), 0)
    observations = set(_latest[key])
    return Audit(observations, "every word was simulated", (audit.SIMULATOR,))
