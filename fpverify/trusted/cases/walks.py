"""Boxes around a head's sums, in formats with too many values to list what a layer gives.

A node is a state of the inputs, a value of the running denominator, and whether the maximum score may have been
met. The denominator never falls, so the nodes have an order, and one pass in that order bounds the numerator at
each. The pass is made for each narrow range of final denominators, a lane, since the products depend on it.
Rounding must commute with negation.
"""

from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from fpverify.errors import EvidenceError, LimitError
from fpverify.trusted.arithmetic import sums
from fpverify.trusted.arithmetic.arrays import Array, distinct, ranges
from fpverify.trusted.arithmetic.bounds import box, clip, hull_by, is_finite, point
from fpverify.trusted.arithmetic.rounding import Rounder, all_values, round_weights
from fpverify.trusted.kernel.boxes import BoxForward
from fpverify.trusted.languages.automaton import NONE, Automaton
from fpverify.trusted.languages.paths import Paths

_SMALL = 2.0**-20
"""Running denominators up to this one are not told apart."""
_MAXIMA_APART, _MOST_MAXIMA = 0.25, 256


class Items(NamedTuple):
    """A position that takes the edge `edge[i]` has its score and value in the boxes of some such row."""

    edge: Array
    scores: Array
    values: Array

    def only(self, rows: Array) -> "Items":
        return Items(*(part[rows] for part in self))


class LastSums(NamedTuple):
    """A row for each last edge and lane: the numerator before the last position, and that position's product."""

    edge: Array
    denominator: Array
    numerator: Array
    product: Array
    least_weight: Array
    """No value in the numerator was multiplied by less."""

    def results(self, boxes: BoxForward) -> Array:
        return boxes.normalise(boxes.ops.add(self.numerator, self.product), self.denominator)


def require_finite(*boxes: Array) -> None:
    if not all(is_finite(some).all() for some in boxes):
        raise EvidenceError("a score, value or sum may be inf or NaN")


def _ranges(first: Array, end: Array, limit: int) -> tuple[Array, Array]:
    if (end - first).sum() > limit:
        raise LimitError("the running denominator has too many ways to go")
    return ranges(first, end)


def _greatest(node: Array, rows: Array) -> tuple[Array, Array]:
    """Each of these sorted nodes once, with the maximum of its rows."""
    first = np.flatnonzero(np.diff(node, prepend=-1))
    return node[first], np.maximum.reduceat(rows, first)


class _Moves(NamedTuple):
    """Items under one range of maxima, merged where their terms are alike, in the order of their states."""

    edge: Array
    state: Array
    peak: Array
    terms: Array
    values: Array


class _Graph(NamedTuple):
    """Nodes in the order of their `time`, which rises along every arc but a loop. Arcs are in that of `target`.

    An arc stands for all the moves of `bundles[bundle]`, a range from a first to a last.
    """

    state: Array
    peaked: Array
    level: Array
    time: Array
    source: Array
    bundle: Array
    target: Array
    bundles: Array


class Walk:
    """`limit` is on the number of arcs. States that lie on or after a cycle, other than a loop, count as one."""

    def __init__(self, boxes: BoxForward, automaton: Automaton, limit: int) -> None:
        self.boxes, self.limit, arithmetic = boxes, limit, boxes.model.arithmetic
        self._rounder, states = Rounder(arithmetic.format, arithmetic.rounding), np.arange(len(automaton))
        onward = np.where(automaton.next == states[:, None], NONE, automaton.next)
        depth = Paths(Automaton(onward, automaton.label, automaton.starts)).longest
        merged = np.where(depth < np.inf, states, depth.argmax())
        self._depth, self._starts = np.minimum(depth, len(states)).astype(np.intp), merged[automaton.starts]
        self._source, self._target = merged[automaton.edges()[0]], merged[automaton.edges()[2]]
        values = all_values(arithmetic.format)
        self._levels = point(values[values >= _SMALL])
        self._levels["low"][0] = 0

    def _carried_back(self, states: Array, numbers: Array) -> Array:
        """For each state, the greatest number at a state that it leads to; -1 if there is none."""
        result = np.full(len(self._depth), -1)
        np.maximum.at(result, states, numbers)
        while (result[self._source] < result[self._target]).any():
            np.maximum.at(result, self._source, result[self._target])
        return result

    def before(self, edges: Array) -> Array:
        """For each edge, whether it can come before one of these."""
        return np.asarray(self._carried_back(self._source[edges], np.zeros_like(edges))[self._target] == 0)

    def sums(self, items: Items, last: Items) -> Generator[None, None, LastSums]:
        """For inputs that end with one of `last`."""
        require_finite(items.scores, items.values, last.scores, last.values)
        found = []
        for maximum in self._maxima(np.concatenate([items.scores, last.scores]), last.scores["low"].min()):
            moves, ends = (self._moves(some, maximum) for some in (items, last))
            for block in self._lanes(self._graph(moves), moves, ends):
                found.append(block)
                yield
        if not found:
            raise EvidenceError("the bounds allow no result at all, so they prove nothing")
        return LastSums(*map(np.concatenate, zip(*found)))

    def _maxima(self, scores: Array, floor: float) -> Array:
        """Boxes that between them hold every one of the scores from `floor` on."""
        if not self.boxes.shifted:
            return box(-np.inf, np.inf)[None]
        scores = clip(scores[scores["high"] >= floor], floor, np.inf)
        if (scores["low"] == scores["high"]).all():
            return point(np.unique(scores["low"]))
        top = scores["high"].max()
        if (count := int(np.ceil((top - floor) / _MAXIMA_APART))) > _MOST_MAXIMA:
            raise LimitError("the maximum score has too wide a range")
        cuts = round_weights(np.linspace(floor, top, count + 1), self._rounder.format)
        return box(cuts[:-1], cuts[1:])

    def _moves(self, items: Items, maximum: Array) -> _Moves:
        items = items.only(np.flatnonzero(items.scores["low"] <= maximum["high"]))
        terms, peak = self.boxes.terms(items.scores, maximum), items.scores["high"] >= maximum["low"]
        require_finite(terms)
        first, move = distinct(items.edge, peak, _step(terms["low"] + terms["high"] + _SMALL, 3))
        edge, merged = items.edge[first], (hull_by(x, move, len(first)) for x in (terms, items.values))
        moves = _Moves(edge, self._source[edge], peak[first], *merged)
        order = np.lexsort((moves.terms["high"], moves.peak, edge, moves.state))
        return _Moves(*(part[order] for part in moves))

    def _after(self, state: Array, level: Array, moves: _Moves) -> tuple[Array, Array, Array]:
        """Every way on from these nodes: which node, by which move, and to which level."""
        first, end = np.searchsorted(moves.state, [state, state + 1])
        node, move = _ranges(first, end, self.limit)
        total = self.boxes.ops.add(self._levels[level[node]], moves.terms[move])
        low, high = np.searchsorted(self._levels["high"], [total["low"], total["high"]])
        way, reached = _ranges(low, high + 1, self.limit)
        return node[way], move[way], reached

    def _graph(self, moves: _Moves) -> _Graph:
        shape = len(self._depth), 2, len(self._levels)
        if np.prod(shape) > 8 * self.limit:
            raise LimitError("the partition has too many states")
        seen, frontier, arcs, count = np.zeros(np.prod(shape), bool), self._starts * 2 * shape[2], [], 0
        while len(frontier):
            seen[frontier] = True
            state, peaked, level = np.unravel_index(frontier, shape)
            node, move, level = self._after(state, level, moves)
            arriving = self._target[moves.edge[move]], peaked[node] | moves.peak[move], level
            target = np.ravel_multi_index(arriving, shape)
            first, arc = distinct(node, moves.edge[move], target)
            last = np.zeros(len(first), np.intp)
            np.maximum.at(last, arc, move)
            arcs.append(np.array([frontier[node[first]], move[first], last, target[first]]))
            frontier = np.unique(target[~seen[target]])
            if (count := count + len(first)) > self.limit:
                raise LimitError("the running denominator has too many ways to go")
        nodes, (source, first, last, target) = np.flatnonzero(seen), np.hstack(arcs)
        some, bundle = distinct(first, last)
        state, peaked, level = np.unravel_index(nodes, shape)
        time = self._depth[state] + peaked + level
        order = np.argsort(time, kind="stable")
        source, target = np.argsort(order)[np.searchsorted(nodes, [source, target])]
        by_target = np.argsort(target, kind="stable")
        by_node = state[order], peaked[order], level[order], time[order]
        by_arc = source[by_target], bundle[by_target], target[by_target]
        return _Graph(*by_node, *by_arc, np.column_stack([first[some], last[some]]))

    def _lanes(self, graph: _Graph, moves: _Moves, ends: _Moves) -> Iterator[LastSums]:
        boxes = self.boxes
        node, end, final = self._after(graph.state, graph.level, ends)
        real = ((graph.peaked[node] == 1) | ends.peak[end]) & (self._levels["high"][final] >= boxes.shifted)
        node, end, final = node[real], end[real], self._levels[final[real]]
        require_finite(final)
        bits = max(3, 21 - len(graph.time).bit_length())  # a small graph can afford narrow lanes
        steps, lane = np.unique(_step(final["high"], bits), return_inverse=True)
        denominators = hull_by(final, lane, len(steps))
        at_once = max(16, 2**19 // max(len(graph.time), len(graph.bundles), len(moves.edge)))
        for i in range(0, len(steps), at_once):
            lanes, ways = denominators[i : i + at_once], (i <= lane) & (lane < i + at_once)
            products = boxes.products(moves.terms[:, None], lanes, moves.values[:, None])
            require_finite(products)
            column = (lane[ways] - i) * boxes.divides_weights  # otherwise the lanes share their products
            numerators = self._numerators(graph, products, node[ways], column)
            first, row = distinct(ends.edge[end[ways]], lane[ways])
            own = boxes.products(ends.terms[end[ways]], denominators[lane[ways]], ends.values[end[ways]])
            require_finite(numerators, own)
            weights = boxes.shares(moves.terms, lanes[-1:]) if boxes.divides_weights else moves.terms
            yield LastSums(
                ends.edge[end[ways][first]],
                denominators[lane[ways][first]],
                hull_by(numerators, row, len(first)),
                hull_by(own, row, len(first)),
                np.full(len(first), weights["low"].min(initial=1)),
            )

    def _numerators(self, graph: _Graph, products: Array, node: Array, lane: Array) -> Array:
        """The boxes at these nodes and lanes. They are carried as (-low, high), so that a hull is a maximum."""
        add = self._rounder.add
        bundle, move = _ranges(graph.bundles[:, 0], graph.bundles[:, 1] + 1, self.limit)
        _, products = _greatest(bundle, np.concatenate([-products["low"], products["high"]], axis=2)[move])
        if len(graph.time) * np.prod(products.shape[1:]) > 16 * self.limit:
            raise LimitError("there are too many running sums")
        stalls = sums.repeat(self._rounder, np.zeros_like(products), products[None], np.inf)
        table = np.full((len(graph.time), *products.shape[1:]), -np.inf, np.float32)
        table[np.isin(graph.state, self._starts) & (graph.peaked + graph.level == 0)] = 0
        needed = graph.level <= self._carried_back(graph.state[node], graph.level[node])[graph.state]
        arcs = np.flatnonzero(needed[graph.target])
        turn = 2 * graph.time[graph.target[arcs]] + (graph.source == graph.target)[arcs]
        order = np.argsort(turn, kind="stable")
        for some in np.split(arcs[order], np.flatnonzero(np.diff(turn[order])) + 1) if len(arcs) else ():
            source, bundle, target = graph.source[some], graph.bundle[some], graph.target[some]
            if source[0] != target[0]:
                nodes, reached = _greatest(target, add(table[source], products[bundle]))
                table[nodes] = np.maximum(table[nodes], reached)
                continue
            # Addition is monotone, so no number of rounds leads past a sum that the product does not raise.
            (nodes, product), (_, stall) = (
                _greatest(target, products[bundle]),
                _greatest(target, stalls[bundle]),
            )
            reached = np.maximum(table[nodes], add(table[nodes], product))
            for further in (stall, np.inf):
                reached = np.where(add(reached, product) <= reached, reached, np.maximum(reached, further))
            table[nodes] = reached
        low, high = np.split(table[node, lane], 2, axis=1)
        return box(-low, high)


def _step(x: Array, bits: int) -> Array:
    """The exponent and the first bits of the mantissa."""
    return np.asarray(x.view(np.int64) >> 52 - bits)
