"""Proof by induction on the position. `layers.py` takes an automaton of inputs through the decoder.

With boxes for the running sums this is the method `invariant`. With points it is `automaton`, which is exact if its
prover keeps apart what differs. The rule is the same, and `graphs.py` has its argument.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from fpverify.errors import EvidenceError, LimitError
from fpverify.limits import AUTOMATON_STATES
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.demands import BAD_SCORE, Observation, Output
from fpverify.trusted.claims.evidence import Exploration, Invariant
from fpverify.trusted.claims.ruling import Family
from fpverify.trusted.kernel.boxes import BoxForward
from fpverify.trusted.kernel.domains import Domain, PointForward
from fpverify.trusted.kernel.graphs import Prover, merged
from fpverify.trusted.kernel.inputs import Inputs, empty_input, family_words, outcomes, partitioned
from fpverify.trusted.kernel.layers import OverEdges, WatchingScores, embedded
from fpverify.trusted.kernel.lemmas import BOUNDS, FOLDS, Lemma, admit, lemma, require_allowed
from fpverify.trusted.languages import dfa
from fpverify.trusted.languages.automaton import Automaton, restrict, trim
from fpverify.trusted.languages.paths import Paths
from fpverify.trusted.model.decoder import Model

_COUNTING_STATES = 10 * AUTOMATON_STATES


def _outcomes(
    claim: Claim, words: Automaton, forwards: Mapping[Model, Domain], prover: Prover, splits: int
) -> Iterator[tuple[tuple[Output, ...], Automaton]]:
    """Each combination of outputs, with the words that may give it. An empty one stands for a bad score."""
    if not isinstance(claim.steps, int):
        raise EvidenceError("an induction covers only a constant number of steps")
    offending: list[Automaton] = []

    def next_tokens(model: Model, words: Automaton, generated: list[int]) -> Iterator[tuple[int, Automaton]]:
        forward, limit = forwards[model], max(prover.limit, _COUNTING_STATES)
        inputs = Inputs.of(model, claim.model.alphabet, merged(words, [], prover)[0], generated, limit)
        yield from empty_input(inputs, words)
        if not (inputs.automaton.next >= 0).any():
            return
        stream = embedded(forward, inputs)
        if not claim.about_scores:
            method = OverEdges(forward, stream, prover, forward.depth - 1, splits)
            x = method.run()
        elif isinstance(forward, PointForward):
            has_more_steps = len(generated) + 1 != claim.steps
            method = watching = WatchingScores(forward, stream, prover, has_more_steps)
            x = watching.run()
            offending.extend(inputs.words(*found) for found in watching.offences)
            if not has_more_steps:
                return
        else:
            raise EvidenceError("an invariant of boxes covers only outputs")
        automaton, possible = method.possible_tokens(x)
        words_of = inputs.words if isinstance(forward, PointForward) else inputs.numbered_words
        for token in np.flatnonzero(possible.any(axis=0)).tolist():
            yield token, words_of(automaton, possible[:, token])

    for outputs, some in outcomes(claim.models, trim(words), claim.steps, next_tokens):
        if not claim.about_scores:
            yield outputs, some
    yield from (((), some) for some in offending if len(some))


def _labels(words: Automaton) -> list[int]:
    return [int(label) for label in np.unique(words.label[words.label >= 0])]


def invariant_words(claim: Claim, part: Invariant, family: Family | None) -> Automaton:
    """The classes or the family, split by the partition and cut to the part's lengths."""
    if max(part.first, part.last or 0) > AUTOMATON_STATES:
        raise EvidenceError(f"an invariant can count to {AUTOMATON_STATES:,} at most")
    words = partitioned(claim.classes if family is None else family_words(claim, family), part.partition)
    return restrict(words, dfa.lengths(claim.model.letters, part.first, part.last), _COUNTING_STATES)


def observed_on_boxes(
    claim: Claim, words: Automaton, forwards: Mapping[Model, BoxForward], prover: Prover, splits: int
) -> set[Observation]:
    """Stops with an EvidenceError at the first observation that the claim rules out."""
    observations: set[Observation] = set()
    for outputs, some in _outcomes(claim, words, forwards, prover, splits):
        observations.update((label, outputs) for label in _labels(some))
        require_allowed(claim, observations)
    return observations


def by_invariant(claim: Claim, part: Invariant, prover: Prover, family: Family | None = None) -> Lemma:
    admit(claim, part, "invariant")
    words, forwards = (
        invariant_words(claim, part, family),
        {model: BoxForward(model) for model in claim.models},
    )
    observations = observed_on_boxes(claim, words, forwards, prover, part.splits)
    why = f"bounds on the running sums are inductive over {len(words):,} classes of prefixes"
    return lemma(claim, part, observations, why, [BOUNDS], family)


Sightings = list[tuple[Observation, Paths, Array]]
"""An observation, the paths through an automaton of words, and the states there at which words give it."""


def by_automaton(claim: Claim, last: int | None, prover: Prover) -> tuple[Lemma, Sightings]:
    """For the words of up to `last` letters. A search can read witnesses off the sightings."""
    part, words = Exploration(0, last), claim.classes_up_to(last)
    admit(claim, part, "automaton")
    if last is not None:
        if last > prover.limit:
            raise LimitError(f"counting to {last:,} takes too many states")
        words = restrict(words, dfa.lengths(claim.model.letters, 0, last), prover.limit)
    forwards = {model: PointForward(model) for model in claim.models}
    sightings: Sightings = []
    lengths: dict[Observation, tuple[float, float]] = {}
    for outputs, some in _outcomes(claim, words, forwards, prover, splits=0):
        paths = Paths(some)
        for label in _labels(some):
            seen, states = (label, outputs) if outputs else BAD_SCORE, np.flatnonzero(some.label == label)
            shortest, longest = lengths.get(seen, (np.inf, 0.0))
            lengths[seen] = (
                min(shortest, float(paths.shortest[states].min())),
                max(longest, float(paths.longest[states].max())),
            )
            sightings.append((seen, paths, states))
    why = "every reachable state of the running sums was visited"
    return lemma(claim, part, lengths, why, [FOLDS]), sightings
