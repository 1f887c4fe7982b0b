"""The layers over an automaton of inputs. Each layer is proved by induction over the graph that the last one left."""

from typing import Any, NamedTuple

import numpy as np

from fpverify.errors import EvidenceError
from fpverify.trusted.arithmetic.arrays import Array, distinct, pack
from fpverify.trusted.kernel.attention import attend, score_table
from fpverify.trusted.kernel.domains import Domain
from fpverify.trusted.kernel.graphs import Graph, Induction, Prover, merged, refined_by
from fpverify.trusted.kernel.inputs import Inputs
from fpverify.trusted.kernel.windows import Windows
from fpverify.trusted.languages.automaton import NONE, Automaton, explore
from fpverify.trusted.model.driver import Attending, Given, through_layers
from fpverify.trusted.model.forward import Forward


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


class OverEdges(Attending[Domain]):
    """The vectors are by item, and `item` has each edge's. The layer `last` is needed only where an input ends.

    There, each box of the heads' results is halved `splits` times.
    """

    def __init__(self, forward: Domain, stream: Stream, prover: Prover, last: int, splits: int = 0) -> None:
        self.automaton, self.item, self._x = stream
        self._forward, self._prover, self._last, self._splits = forward, prover, last, splits
        self._case_of_edge = self.item
        self._at_ends: tuple[Graph, Array] | None = None
        """Once the layer `last` is done: its graph, and the case that each vector belongs to."""

    def _asking(self, at_ends: bool) -> tuple[Graph, Array]:
        """The graph with one case for each item that is asked about, and those items."""
        graph = Graph(self.automaton, self.item, self.item)
        graph = refined_by(graph, self._prover) if at_ends else graph
        following, label = graph.automaton.next, graph.automaton.label
        asked = (following >= 0) & (label[following] >= 0) if at_ends else following >= 0
        items = graph.item[asked]
        some, case_of_edge = distinct(items)
        case = np.full_like(graph.item, NONE)
        case[asked] = case_of_edge
        return graph._replace(case=case), items[some]

    def heads(self, given: Given[Domain]) -> tuple[Array, Array] | None:
        forward, prover, layer = given.forward, self._prover, given.layer
        if given.parts.window is not None:
            windows = Windows(given, self.automaton, self.item, prover.limit)
            self.automaton, self._case_of_edge = windows.automaton, windows.sight
            return windows.heads()
        at_ends = layer == self._last
        graph, items = self._asking(at_ends)
        induction = Induction(forward, graph, prover, at_ends=at_ends, layer=layer)
        heads = attend(
            forward, layer, induction, given.queries(items), given.keys, given.values, prover.limit
        )
        results, case = forward.pieces(heads.result, self._splits if at_ends else 0)
        self.automaton, self._case_of_edge = induction.graph.automaton, induction.graph.case
        self._at_ends = (induction.graph, case) if at_ends else None
        return given.x[items[heads.query[case]]], results

    def regrouped(self, x: Array) -> Array:
        """Cases with equal vectors become one item, and states that then behave alike may become one."""
        if self._at_ends:
            return x
        some, item_of_case = distinct(x)
        item = item_of_case[self._case_of_edge].astype(np.int32)
        self.automaton, (item,) = merged(self.automaton, [item], self._prover)
        self.item = np.maximum(item, 0)
        return np.asarray(x[some])

    def run(self) -> Array:
        return through_layers(self._forward, self._x, self, end=self._last + 1)

    def ends(self, x: Array) -> Ends:
        """From what `run` gave."""
        if self._at_ends:
            graph, case_of_vector = self._at_ends
        else:  # there is no layer, or the last had a window and was applied everywhere
            graph, items = self._asking(at_ends=True)
            x, case_of_vector = x[items], np.arange(len(items))
        asked = graph.case >= 0
        return Ends(graph.automaton, graph.automaton.next[asked], graph.case[asked], x, case_of_vector)

    def possible_tokens(self, x: Array) -> tuple[Automaton, Array]:
        """From what `run` gave: a refinement of the inputs, and which tokens may come next at each of its states."""
        ends = self.ends(x)
        some, vector = distinct(ends.vectors)
        by_vector = self._forward.possible_tokens(ends.vectors[some])[vector]
        by_case = _any_by(by_vector, ends.case_of_vector, int(ends.case.max()) + 1)
        if not np.asarray(by_case.any(axis=1))[ends.case].all():
            raise EvidenceError("an invariant allows no output at all, so it proves nothing")
        return ends.automaton, _any_by(by_case[ends.case], ends.state, len(ends.automaton))


class WatchingScores(OverEdges):
    """On points. Unless it `needs_tokens`, it stops once it has seen the last layer's scores."""

    def __init__(self, forward: Domain, stream: Stream, prover: Prover, needs_tokens: bool) -> None:
        super().__init__(forward, stream, prover, forward.depth - 1)
        self._needs_tokens = needs_tokens
        self.offences: list[tuple[Automaton, Array]] = []
        """For each layer: a refinement of the inputs, and its states by which a score has been inf or NaN."""

    def heads(self, given: Given[Domain]) -> tuple[Array, Array] | None:
        self.offences.append(_after(*self._bad_edges(given), self._prover.limit))
        return super().heads(given) if self._needs_tokens or not given.is_last else None

    def _bad_edges(self, given: Given[Domain]) -> tuple[Automaton, Array]:
        """A refinement of the inputs, and its edges whose query meets a score that is not finite."""
        forward, prover, layer = given.forward, self._prover, given.layer
        if given.parts.window is not None:
            windows = Windows(given, self.automaton, self.item, prover.limit)
            return windows.automaton, windows.has_bad_score()[windows.sight]
        graph, items = self._asking(at_ends=False)
        induction = Induction(forward, graph, prover, at_ends=False, layer=layer)
        scores, query = score_table(forward, layer, given.queries(items), given.keys, prover.limit)
        badness = np.where(np.isfinite(scores), 0.0, 1.0)[:, query]
        worst = induction.maximum(lambda cases: badness[:, cases], [query]).total
        return induction.graph.automaton, np.asarray((worst > 0).any(axis=1))[induction.graph.case]


def _any_by(rows: Array, group: Array, groups: int) -> Array:
    result = np.zeros((groups, rows.shape[1]), bool)
    row, column = np.nonzero(rows)
    result[group[row], column] = True
    return result


def _after(automaton: Automaton, edges: Array, limit: int) -> tuple[Automaton, Array]:
    """A refinement, and its states that lie after one of these edges."""
    found = explore(
        automaton, pack(np.array([0])), lambda state, c, seen: seen | edges[state, c, None], limit
    )
    return found.automaton, found.registers[:, 0] == 1
