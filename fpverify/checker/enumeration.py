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
from fpverify.languages.automaton import Automaton, trim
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


def _key(claim: Claim, classes: Automaton, first: int, last: int) -> tuple[object, ...]:
    return claim.models, claim.steps, first, last, classes.fingerprint()


def enumerate_words(
    claim: Claim, classes: Automaton, first: int, last: int
) -> Iterator[tuple[Observation, Array]]:
    """Observations on every word of these lengths, each with a word that gives it."""
    key, seen, classes = _key(claim, classes, first, last), set(), trim(classes)
    tokens = [np.array(letter_tokens(model, claim.model.alphabet)) for model in claim.models]
    size = sum(
        layer.key.weight.shape[0] + layer.value.weight.shape[0] for m in claim.models for layer in m.layers
    )
    size = max(size * (last + 2), *(len(model.vocabulary) for model in claim.models))
    at_once = max(1, min(2**12, 2**21 // size) // claim.model.letters)
    roots = [Batch.start(simulator(model)) for model in claim.models]
    stack = [(roots, classes.starts, np.zeros((1, 0), np.intp))] if len(classes.starts) else []
    while stack:
        batches, states, words = stack.pop()
        if words.shape[1]:
            batches = [batch.extend(own[words[:, -1:]]) for batch, own in zip(batches, tokens)]
        rows = np.flatnonzero(classes.label[states] >= 0)
        if words.shape[1] >= first and len(rows):
            steps = budget(claim.steps, words.shape[1])
            outputs = [batch.take(rows).generate(steps)[0] for batch in batches]
            for observation, row in sightings(claim, classes.label[states[rows]], outputs):
                seen.add(observation)
                yield observation, words[rows[row]]
        for i in reversed(range(0, len(states) if words.shape[1] < last else 0, at_once)):
            parent, letter = np.nonzero(classes.next[states[i : i + at_once]] >= 0)
            if len(parent := parent + i):
                longer = np.column_stack([words[parent], letter])
                stack.append(
                    ([batch.take(parent) for batch in batches], classes.next[states[parent], letter], longer)
                )
    _latest.clear()
    _latest[key] = seen


def audit_enumeration(claim: Claim, classes: Automaton, part: Enumeration) -> Audit:
    if claim.question == "assumption" or claim.steps == "all" or any(m.has_ranges for m in claim.models):
        raise EvidenceError("enumeration covers only outputs, of a limited number of steps, without ranges")
    if (key := _key(claim, classes, part.first, part.last)) not in _latest:
        collections.deque(enumerate_words(claim, classes, part.first, part.last), 0)
    observations = set(_latest[key])
    return Audit(observations, "every word was simulated", (audit.SIMULATOR,))
