"""Proof by cases in a format of up to 8 bits.

The first layer's results are listed for each edge of an automaton of inputs. The second layer is then bounded
for a set of last vectors, in cases by each head's maximum score. What leaves the token open is split: first the
boxes of the heads' results, then the set.
"""

from collections.abc import Callable, Generator

import numpy as np

from fpverify.errors import EvidenceError
from fpverify.trusted.arithmetic.arrays import Array, flat, ranges
from fpverify.trusted.arithmetic.bounds import box, hull, hull_by, point
from fpverify.trusted.arithmetic.rounding import quiet, round_weights
from fpverify.trusted.cases.extremes import Extremes
from fpverify.trusted.cases.first_layer import edge_results
from fpverify.trusted.cases.heads import Head
from fpverify.trusted.kernel.boxes import BoxForward
from fpverify.trusted.kernel.inputs import Inputs
from fpverify.trusted.simulator.trunk import Simulator

_BRIEFLY, _THOROUGHLY = (6, 2**12), (2**8, 2**18)
"""Groups of maxima, and boxes to split. Only a single last vector gets a second, thorough try."""


class _Tree:
    """Rows, halved along their widest side again and again. A node's halves are `child` and `child + 1`."""

    @quiet
    def __init__(self, rows: Array, sides: Array) -> None:
        self._order, sides = np.arange(len(rows)), np.nan_to_num(sides, nan=-1e9, posinf=1e8, neginf=-1e8)
        spans, hulls, children, count = [np.array([[0, len(rows)]])], [], [], 1
        while len(span := spans[-1]):
            node, places = ranges(*span.T)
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
    def holds(self, node: int, options: list[Array], budget: int) -> bool:
        """Whether the node's vectors give an allowed token, with each head's result in any of its `options`."""
        forward, tree = self.forward, self.tree
        if any(boxes["nan"].any() for boxes in options):
            return bool(self.allowed.all())
        waiting = [(np.array([node]), np.stack([hull(boxes) for boxes in options])[None])]
        while waiting:
            nodes, results = waiting.pop()
            results, examples = (
                np.stack(x, axis=1) for x in zip(*map(_shrunk, results.swapaxes(0, 1), options))
            )
            rows = np.flatnonzero(~np.isnan(results["low"]).any(axis=(1, 2)))
            possible = self.boxes.possible_tokens(self.boxes.finish(1, tree.hull[nodes[rows]], results[rows]))
            if not len(rows := rows[(possible & ~self.allowed).any(axis=1)]):
                continue
            nodes, results = nodes[rows], results[rows]
            example = round_weights(examples[rows], forward.model.arithmetic.format)
            tokens = forward.logits(forward.finish(1, self.vectors[tree.examples(nodes)], example)).argmax(
                axis=1
            )
            if (budget := budget - len(rows)) < 0 or not self.allowed[tokens].all():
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
            waiting += [(nodes[i : i + 512], results[i : i + 512]) for i in range(0, len(nodes), 512)]
        return True


def _shrunk(boxes: Array, options: Array) -> tuple[Array, Array]:
    """For each box, the hull of what it shares with the options, which may be empty; and a point of that."""
    low, high = (
        np.maximum(boxes["low"], options["low"][:, None]),
        np.minimum(boxes["high"], options["high"][:, None]),
    )
    meets = (low <= high).all(axis=2, keepdims=True)
    example = (low / 2 + high / 2)[meets[..., 0].argmax(axis=0), np.arange(len(boxes))]
    return box(
        np.fmin.reduce(np.where(meets, low, np.nan)), np.fmax.reduce(np.where(meets, high, np.nan))
    ), example


def settle(
    forward: Simulator, inputs: Inputs, allowed: Callable[[int], Array], first: int, last: float, limit: int
) -> Generator[float | None, None, Array]:
    """Show that each input of `first` to `last` tokens gives a token that its label allows. Gives those labels."""
    automaton, boxes, extremes = inputs.automaton, BoxForward(forward.model), Extremes(forward)
    found = yield from edge_results(forward, inputs, first, last, limit)
    heads = [Head(extremes, boxes, h, automaton, found) for h in range(forward.model.layers[1].heads)]
    label = automaton.label[automaton.edges()[2]]
    ends, settled = np.flatnonzero(found.timely & (label[found.edge] >= 0)), 0
    for edge in np.unique(found.edge[ends]).tolist():
        rows = ends[found.edge[ends] == edge]
        rest, waiting = _Rest(forward, boxes, found.vectors[rows], allowed(label[edge])), [0]
        while waiting:
            yield settled / len(ends)
            child = int(rest.tree.child[node := waiting.pop()])
            members = rows[rest.tree.members(node)]
            for groups, budget in [_BRIEFLY] if child else [_BRIEFLY, _THOROUGHLY]:
                options = [head.results(edge, members, first, groups) for head in heads]
                if not all(map(len, options)):
                    raise EvidenceError("the bounds allow no result at all, so they prove nothing")
                if rest.holds(node, options, budget):
                    settled += len(members)
                    break
            else:
                if not child:
                    raise EvidenceError("a case leaves the token open")
                waiting += [child, child + 1]
    return np.unique(label[found.edge[ends]])
