"""Proof by induction on the position: the layers in turn, each over the graph that the last one left.

With boxes for the running sums this is the method `invariant`. With points it is `automaton`, which is exact if its
prover keeps apart what differs. The rule is the same, and `graphs.py` has its argument.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fpverify.errors import EvidenceError, LimitError
from fpverify.limits import AUTOMATON_STATES
from fpverify.trusted.arithmetic.arrays import Array, distinct, pack
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.demands import BAD_SCORE, Observation, Output
from fpverify.trusted.claims.evidence import Exploration, Invariant
from fpverify.trusted.claims.ruling import Family
from fpverify.trusted.kernel.attention import attend, score_table
from fpverify.trusted.kernel.boxes import BoxForward
from fpverify.trusted.kernel.domains import Domain, PointForward
from fpverify.trusted.kernel.graphs import Graph, Induction, Prover, merged, refined_by
from fpverify.trusted.kernel.inputs import Inputs, empty_input, family_words, outcomes, partitioned
from fpverify.trusted.kernel.lemmas import BOUNDS, FOLDS, Lemma, admit, lemma, require_allowed
from fpverify.trusted.kernel.windows import Windows
from fpverify.trusted.languages import dfa
from fpverify.trusted.languages.automaton import NONE, Automaton, explore, restrict
from fpverify.trusted.languages.paths import Paths
from fpverify.trusted.model.decoder import Model
from fpverify.trusted.model.forward import Forward

_COUNTING_STATES = 10 * AUTOMATON_STATES


class Stream(NamedTuple):
    """What a layer is given: an edge's vector is `vectors[item[state, column]]`."""

    automaton: Automaton
    item: Array
    vectors: Array


class Ends(NamedTuple):
    """An input that ends at the state `state[i]` has its last vector in `vectors[j]`, for some i with `case[i] ==
    case_of_vector[j]`."""

    automaton: Automaton
    state: Array
    case: Array
    vectors: Array
    case_of_vector: Array


def embedded(forward: Forward[Any], inputs: Inputs) -> Stream:
    source, column, _ = inputs.automaton.edges()
    tokens, phases = inputs.token[source, column], inputs.phase[source]
    some, item_of_edge = distinct(tokens, phases)
    item = np.zeros_like(inputs.automaton.next)
    item[source, column] = item_of_edge
    return Stream(inputs.automaton, item, forward.embed_by_phase(tokens[some], phases[some]))


def _asking(graph: Graph, asked: Array) -> tuple[Graph, Array]:
    """The graph with one case for each item that these edges have, and those items."""
    items = graph.item[asked]
    some, case_of_edge = distinct(items)
    case = np.full_like(graph.item, NONE)
    case[asked] = case_of_edge
    return graph._replace(case=case), items[some]


def _everywhere(forward: Domain, stream: Stream, prover: Prover, layer: int) -> tuple[Induction, Array]:
    graph, items = _asking(Graph(stream.automaton, stream.item, stream.item), stream.automaton.next >= 0)
    return Induction(forward, graph, prover, at_ends=False, layer=layer), items


def _layer(
    forward: Domain, layer: int, x: Array, items: Array, induction: Induction, splits: int
) -> tuple[Array, Array]:
    """What the layer gives, and the case of the induction's graph that each vector belongs to."""
    queries, keys, values = forward.queries(layer, x[items]), forward.keys(layer, x), forward.values(layer, x)
    heads = attend(forward, layer, induction, queries, keys, values, induction.prover.limit)
    results, case = forward.pieces(heads.result, splits)
    return forward.finish(layer, x[items[heads.query[case]]], results), case


def inner_layer(forward: Domain, layer: int, stream: Stream, prover: Prover) -> Stream:
    if forward.model.layers[layer].window is None:
        induction, items = _everywhere(forward, stream, prover, layer)
        vectors, _ = _layer(forward, layer, stream.vectors, items, induction, splits=0)
        finer, case = induction.graph.automaton, induction.graph.case
    else:
        windows = Windows(forward, layer, *stream, prover.limit)
        vectors, finer, case = windows.outputs(), windows.automaton, windows.sight
    some, item_of_case = distinct(vectors)
    automaton, (item,) = merged(finer, [item_of_case[case].astype(np.int32)], prover)
    return Stream(automaton, np.maximum(item, 0), vectors[some])


def last_layer(forward: Domain, layer: int | None, stream: Stream, prover: Prover, splits: int = 0) -> Ends:
    """A layer that matters only where an input ends. With None, there is no layer."""
    if layer is not None and forward.model.layers[layer].window is not None:
        stream, layer = inner_layer(forward, layer, stream, prover), None
    graph = refined_by(Graph(stream.automaton, stream.item, stream.item), prover)
    following, label = graph.automaton.next, graph.automaton.label
    graph, items = _asking(graph, (following >= 0) & (label[following] >= 0))
    vectors, case_of_vector = stream.vectors[items], np.arange(len(items))
    if layer is not None:
        induction = Induction(forward, graph, prover, at_ends=True, layer=layer)
        vectors, case_of_vector = _layer(forward, layer, stream.vectors, items, induction, splits)
        graph = induction.graph
    asked = graph.case >= 0
    return Ends(graph.automaton, graph.automaton.next[asked], graph.case[asked], vectors, case_of_vector)


def _possible_tokens(forward: Domain, stream: Stream, prover: Prover, splits: int) -> tuple[Automaton, Array]:
    """A refinement of the inputs, and which tokens may come next at each of its states."""
    for layer in range(forward.depth - 1):
        stream = inner_layer(forward, layer, stream, prover)
    ends = last_layer(forward, forward.depth - 1 if forward.depth else None, stream, prover, splits)
    some, vector = distinct(ends.vectors)
    by_vector = forward.possible_tokens(ends.vectors[some])[vector]
    by_case = _any_by(by_vector, ends.case_of_vector, int(ends.case.max()) + 1)
    if not np.asarray(by_case.any(axis=1))[ends.case].all():
        raise EvidenceError("an invariant allows no output at all, so it proves nothing")
    return ends.automaton, _any_by(by_case[ends.case], ends.state, len(ends.automaton))


def _any_by(rows: Array, group: Array, groups: int) -> Array:
    result = np.zeros((groups, rows.shape[1]), bool)
    row, column = np.nonzero(rows)
    result[group[row], column] = True
    return result


def _bad_scores(forward: PointForward, stream: Stream, prover: Prover) -> Iterator[tuple[Automaton, Array]]:
    """For each layer, a refinement of the inputs, and the states by which a score there has been inf or NaN."""
    for layer in range(forward.depth):
        if forward.model.layers[layer].window is None:
            induction, items = _everywhere(forward, stream, prover, layer)
            queries, keys = forward.queries(layer, stream.vectors[items]), forward.keys(layer, stream.vectors)
            scores, query = score_table(forward, layer, queries, keys, prover.limit)
            badness = np.where(np.isfinite(scores), 0.0, 1.0)[:, query]
            worst = induction.maximum(lambda cases, table=badness: table[:, cases], [query]).total  # type: ignore[misc]
            finer, is_bad = (
                induction.graph.automaton,
                np.asarray((worst > 0).any(axis=1))[induction.graph.case],
            )
        else:
            windows = Windows(forward, layer, *stream, prover.limit)
            finer, is_bad = windows.automaton, windows.has_bad_score()[windows.sight]
        yield _after(finer, is_bad, prover.limit)
        if layer < forward.depth - 1:
            stream = inner_layer(forward, layer, stream, prover)


def _after(automaton: Automaton, edges: Array, limit: int) -> tuple[Automaton, Array]:
    """A refinement, and its states that lie after one of these edges."""
    found = explore(
        automaton, pack(np.array([0])), lambda state, c, seen: seen | edges[state, c, None], limit
    )
    return found.automaton, found.registers[:, 0] == 1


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
        if claim.about_scores:
            if not isinstance(forward, PointForward):
                raise EvidenceError("an invariant of boxes covers only outputs")
            offending.extend(inputs.words(*found) for found in _bad_scores(forward, stream, prover))
            if len(generated) + 1 == claim.steps:
                return
        automaton, possible = _possible_tokens(forward, stream, prover, splits)
        words_of = inputs.words if isinstance(forward, PointForward) else inputs.numbered_words
        for token in np.flatnonzero(possible.any(axis=0)).tolist():
            yield token, words_of(automaton, possible[:, token])

    for outputs, some in outcomes(claim, words, claim.steps, next_tokens):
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
