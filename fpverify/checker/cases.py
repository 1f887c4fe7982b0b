"""Proof by cases, for two layers in a small format.

The first layer's results are listed for each edge of an automaton of inputs. The second layer is then bounded
for a set of last vectors, in cases by each head's maximum score. What leaves the token open is split: first the
boxes of the heads' results, then the set.
"""

import collections
import itertools
import math
from collections.abc import Iterator

import numpy as np

from fpverify.arithmetic.arrays import Array, flat
from fpverify.arithmetic.bounds import hull_by, point
from fpverify.arithmetic.rounding import quiet, round_weights
from fpverify.checker import audit
from fpverify.checker.audit import Audit
from fpverify.checker.boxes import BoxForward
from fpverify.checker.exploration import MOST_STATES, empty_input
from fpverify.checker.extremes import Extremes
from fpverify.checker.first_layer import edge_results
from fpverify.checker.heads import Head
from fpverify.checker.inputs import Inputs
from fpverify.checker.invariants import partitioned
from fpverify.claims.claim import Claim, Observation
from fpverify.claims.evidence import Cases
from fpverify.errors import EvidenceError
from fpverify.languages.automaton import Automaton, merge, trim
from fpverify.simulator.trunk import Simulator, simulator

_EFFORTS = ((4, False, 2**11), (2**8, False, 2**13), (2**8, True, 2**15))
"""Groups of maxima, whether to tell denominators apart, and boxes to spend. Only a single vector gets them all."""


def applies(claim: Claim) -> bool:
    model, arithmetic = claim.model, claim.model.arithmetic
    small = arithmetic.sum == "sequential" and arithmetic.accumulator.bits <= 8
    plain = claim.steps == 1 and claim.question in ("collapse", "recognizes") and not model.has_ranges
    return small and plain and len(model.layers) == 2


class _Tree:
    """Rows, halved along their widest side again and again. A node's halves are `child` and `child + 1`."""

    @quiet
    def __init__(self, rows: Array, sides: Array) -> None:
        self._order, sides = np.arange(len(rows)), np.nan_to_num(sides, nan=-1e9, posinf=1e8, neginf=-1e8)
        spans, hulls, children, count = [np.array([[0, len(rows)]])], [], [], 1
        while len(span := spans[-1]):
            sizes = span[:, 1] - span[:, 0]
            node = np.repeat(np.arange(len(span)), sizes)
            places = np.arange(len(node)) + (span[:, 1] - np.cumsum(sizes))[node]
            members = self._order[places]
            hulls.append(hull_by(point(rows[members]), node, len(span)))
            extent = hull_by(point(sides[members]), node, len(span))
            side = (extent["high"] - extent["low"]).argmax(axis=1)
            upper = sides[members, side[node]] > (extent["low"] / 2 + extent["high"] / 2)[node, side[node]]
            self._order[places] = members[np.lexsort((upper, node))]
            middle = span[:, 1] - np.bincount(node[upper], minlength=len(span))
            splits = (span[:, 0] < middle) & (middle < span[:, 1])
            children.append(np.where(splits, count + 2 * np.cumsum(splits) - 2, 0))
            spans.append(np.column_stack([span[:, 0], middle, middle, span[:, 1]])[splits].reshape(-1, 2))
            count += len(spans[-1])
        self._spans, self.hull, self.child = map(np.concatenate, (spans, hulls, children))

    def members(self, node: int) -> Array:
        return self._order[slice(*self._spans[node])]

    def examples(self, nodes: Array) -> Array:
        return np.asarray(self._order[self._spans[nodes, 0]])


class _Rest:
    """The decoder from the second layer's heads on, for the last vectors of one edge."""

    def __init__(self, forward: Simulator, boxes: BoxForward, vectors: Array, allowed: Array) -> None:
        self.forward, self.boxes, self.vectors, self.allowed = forward, boxes, vectors, allowed
        self.tree = _Tree(vectors, np.hstack([vectors, flat(forward.queries(1, vectors))]))

    @quiet
    def holds(self, node: int, results: Array, budget: int) -> bool:
        """Whether the node's vectors, with any heads' results in any of these boxes, give an allowed token."""
        forward, tree, nodes = self.forward, self.tree, np.full(len(results), node)
        while (budget := budget - len(nodes)) >= 0:
            possible = self.boxes.possible_tokens(self.boxes.finish(1, tree.hull[nodes], results))
            undecided = (possible & ~self.allowed).any(axis=1)
            if not undecided.any():
                return True
            nodes, results = nodes[undecided], results[undecided]
            middle = round_weights(results["low"] / 2 + results["high"] / 2, forward.model.arithmetic.format)
            tokens = forward.logits(forward.finish(1, self.vectors[tree.examples(nodes)], middle)).argmax(
                axis=1
            )
            if results["nan"].any() or not self.allowed[tokens].all():
                return False
            halves, origin = self.boxes.halves(results)
            spread = flat(results["high"] - results["low"]).max(axis=1)
            own_spread = (tree.hull[nodes]["high"] - tree.hull[nodes]["low"]).max(axis=1)
            by_vector = (tree.child[nodes] > 0) & ~(spread > own_spread)
            if (~by_vector & (np.bincount(origin) == 1)).any():
                return False
            kept, child = ~by_vector[origin], tree.child[nodes[by_vector]]
            nodes = np.concatenate([nodes[origin[kept]], child, child + 1])
            results = np.concatenate([halves[kept], results[by_vector], results[by_vector]])
        return False


def _allowed(claim: Claim, part: Cases, label: int) -> Array:
    if label >= len(part.tokens) or not set(part.tokens[label]) <= set(claim.model.vocabulary):
        raise EvidenceError("a proof by cases must list tokens of the model for every class of words")
    return np.array([name in part.tokens[label] for name in claim.model.vocabulary])


_latest: dict[tuple[object, ...], set[Observation]] = {}
"""The last finished proof under everything that it depends on, so that checking a fresh one costs nothing."""


def _key(claim: Claim, classes: Automaton, part: Cases) -> tuple[object, ...]:
    return claim.model, classes.fingerprint(), repr(part)


def work_through(claim: Claim, classes: Automaton, part: Cases, limit: int) -> Iterator[None]:
    """Yields after each case. Raises EvidenceError at one that cannot be settled."""
    model, words = claim.model, trim(partitioned(merge(classes)[0], part.partition))
    inputs = Inputs.of(model, model.alphabet, words, [], limit)
    automaton, extra = inputs.automaton, inputs.opening + inputs.closing
    seen: set[Observation] = {
        (int(empty.label[0]), ((),)) for _, empty in empty_input(inputs, words) if part.first == 0
    }
    label = automaton.label[automaton.edges()[2]]
    if len(label):
        forward, boxes = simulator(model), BoxForward(model)
        last = math.inf if part.last is None else part.last + extra
        found = yield from edge_results(forward, inputs, part.first + extra, last, limit)
        extremes = Extremes(forward)
        heads = [Head(extremes, boxes, number, automaton, found) for number in range(model.layers[1].heads)]
    for edge in np.flatnonzero(label >= 0).tolist():
        if not len(rows := np.flatnonzero((found.edge == edge) & found.timely)):
            continue
        rest, waiting = _Rest(forward, boxes, found.vectors[rows], _allowed(claim, part, label[edge])), [0]
        seen |= {(int(label[edge]), ((name,),)) for name in part.tokens[label[edge]]}
        while waiting:
            yield
            child = int(rest.tree.child[node := waiting.pop()])
            members = rows[rest.tree.members(node)]
            for groups, apart, budget in _EFFORTS[: 1 if child else None]:
                options = [head.results(edge, members, part.first + extra, groups, apart) for head in heads]
                if math.prod(map(len, options)) <= budget and rest.holds(node, _combined(options), budget):
                    break
            else:
                if not child:
                    raise EvidenceError("a case leaves the token open")
                waiting += [child, child + 1]
    _latest.clear()
    _latest[_key(claim, classes, part)] = seen


def _combined(options: list[Array]) -> Array:
    """By combination and head. An empty box stands for a case that cannot occur."""
    options = [boxes[~np.isnan(boxes["low"]).any(axis=1)] for boxes in options]
    if not all(map(len, options)):
        raise EvidenceError("the bounds allow no result at all, so they prove nothing")
    choices = np.array(list(itertools.product(*(range(len(boxes)) for boxes in options))))
    return np.stack([boxes[choice] for boxes, choice in zip(options, choices.T)], axis=1)


def audit_cases(claim: Claim, classes: Automaton, part: Cases) -> Audit:
    if not applies(claim):
        raise EvidenceError(
            "a proof by cases needs two layers, one step, and sequential sums of up to 8 bits"
        )
    if (key := _key(claim, classes, part)) not in _latest:
        collections.deque(work_through(claim, classes, part, MOST_STATES), 0)
    why = "the first layer's results were listed, and bounds on the second leave the token no choice in any case"
    return Audit(set(_latest[key]), why, (audit.FOLDS, audit.BOUNDS))
