"""Proof by cases in a format of more than 8 bits, for two layers of one head each.

The first layer gives boxes for each edge of an automaton of inputs. For a set of last vectors, the second layer's
sums are bounded for each last edge and lane. What leaves the token open is split: first the boxes, then the set.
"""

from collections.abc import Callable, Generator, Iterator

import numpy as np

from fpverify.errors import EvidenceError, LimitError
from fpverify.trusted.arithmetic.arrays import Array, distinct
from fpverify.trusted.arithmetic.bounds import box, hull, hull_by, join, point
from fpverify.trusted.arithmetic.rounding import quiet, round_weights
from fpverify.trusted.cases.ratios import Ratios
from fpverify.trusted.cases.walks import Items, LastSums, Walk, require_finite
from fpverify.trusted.kernel.boxes import BoxForward
from fpverify.trusted.kernel.inputs import Inputs
from fpverify.trusted.kernel.layers import embedded
from fpverify.trusted.simulator.trunk import Simulator

_PIECES_ACROSS, _MOST_HALVINGS = 40, 16
"""A first-layer box is halved until its values span this part of their whole range."""
_CLOSE, _FAR = 0.25, 2.0
"""Last vectors whose scores differ by less are not told apart, and by more are never taken together."""
_MOST_BOXES, _MOST_OPTIONS = 2**22, 2**10


def _widths(boxes: Array) -> Array:
    return np.asarray(boxes["high"] - boxes["low"])


def first_layer_boxes(
    forward: Simulator, walk: Walk, inputs: Inputs
) -> Generator[None, None, tuple[Array, Array]]:
    """Edges and boxes, such that a position's vector is in some box of the edge that it takes."""
    boxes, (source, column, _) = walk.boxes, inputs.automaton.edges()
    stream = embedded(forward, inputs)
    x = stream.vectors[stream.item[source, column]]
    queries, keys, values = (part(0, x)[:, 0] for part in (forward.queries, forward.keys, forward.values))
    (first, query), found = distinct(queries), []
    for number, row in enumerate(first):
        items = Items(np.arange(len(x)), point(forward.scores(0, queries[row], keys)), point(values))
        last = items.only(query == number)
        some = yield from walk.sums(items.only(walk.before(last.edge)), last)
        found.append((some.edge, some.results(boxes)))
    edge, results = map(np.concatenate, zip(*found))
    require_finite(results)
    pieces, widest = [], None
    for left in range(_MOST_HALVINGS, -1, -1):
        if len(edge) > walk.limit // 8:
            raise LimitError("the first layer gives too many boxes")
        some_rows, same_as = distinct(x[edge], results)
        vectors = boxes.finish(0, point(x[edge[some_rows]]), results[some_rows, None])
        require_finite(seen := boxes.values(1, vectors)[:, 0])
        widest = _widths(hull(seen)).max() / _PIECES_ACROSS if widest is None else widest
        wide = (_widths(seen).max(axis=1) > widest)[same_as] & (left > 0)
        pieces.append((edge[~wide], vectors[same_as[~wide]]))
        if not wide.any():
            break
        results, origin = boxes.halves(results[wide])
        edge = edge[wide][origin]
        yield
    edge, vectors = map(np.concatenate, zip(*pieces))
    return edge, vectors


class _Rest:
    """The decoder from the second layer's sums on. A row is a box of the last vector and then of the numerator."""

    def __init__(
        self, boxes: BoxForward, sums: LastSums, ratios: Ratios, edge: Array, vectors: Array, allowed: Array
    ) -> None:
        """Each of the last `vectors` has its `edge`. `allowed` is by edge."""
        self.boxes, self.ratios, self.width = boxes, ratios, vectors.shape[1]
        first, lane = distinct(sums.denominator, allowed[sums.edge])
        self.allowed, self.denominator = allowed[sums.edge[first]], sums.denominator[first]
        self.product = hull_by(sums.product, lane, len(first))
        edges, number = np.unique(edge, return_inverse=True)
        if len(vectors) > _MOST_OPTIONS:
            vectors, number = hull_by(vectors, number, len(edges)), np.arange(len(edges))
        place = lane * len(edges) + np.searchsorted(edges, sums.edge)
        numerators = hull_by(sums.numerator, place, len(first) * len(edges)).reshape(
            len(first), len(edges), -1
        )
        options = np.dstack([np.tile(vectors, (len(first), 1, 1)), numerators[:, number]])
        self.whole = hull(options.swapaxes(0, 1))
        self.low, self.high = (options[end].astype(np.float32).transpose(2, 0, 1) for end in ("low", "high"))
        self.scale = self._scale()

    def _outputs(self, lane: Array, rows: Array) -> Array:
        total = self.boxes.ops.add(rows[:, self.width :], self.product[lane])
        results = self.boxes.normalise(total, self.denominator[lane])
        return self.boxes.finish(1, rows[:, : self.width], results[:, None])

    @quiet
    def _scale(self) -> Array:
        """How much the width of each side costs in the logits. It only guides the splitting."""
        sides = np.eye(self.whole.shape[1])
        spans = _widths(self.boxes.logits(self._outputs(np.zeros(len(sides), np.intp), box(-sides, sides))))
        return np.asarray(np.clip(np.nan_to_num(spans.sum(axis=1)), 2.0**-20, 2.0**20))

    def _open(self, lane: Array, rows: Array) -> tuple[Array, Array]:
        """Shrink the rows to what can occur, and keep those that may give a token that is not allowed."""
        rows = np.hstack([rows[:, : self.width], self.ratios.shrunk(rows[:, self.width :])])
        low, high = self.low[:, lane], self.high[:, lane]
        np.maximum(low, rows["low"].T[..., None].astype(np.float32), out=low)
        np.minimum(high, rows["high"].T[..., None].astype(np.float32), out=high)
        meets: Array = np.all(low <= high, axis=0)
        rows = box(
            low.min(axis=2, where=meets, initial=np.inf), high.max(axis=2, where=meets, initial=-np.inf)
        )
        lane, rows = lane[meets.any(axis=1)], rows.T[meets.any(axis=1)]
        kept = (self.boxes.possible_tokens(self._outputs(lane, rows)) & ~self.allowed[lane]).any(axis=1)
        return lane[kept], rows[kept]

    def _blocks(self, lane: Array, rows: Array) -> list[tuple[Array, Array]]:
        size = max(1, 2**20 // max(256, self.low.shape[2]))
        return [(lane[i : i + size], rows[i : i + size]) for i in range(0, len(rows), size)]

    def holds(self) -> Generator[None, None, bool]:
        waiting, budget = self._blocks(np.arange(len(self.whole)), self.whole), _MOST_BOXES
        while waiting:
            lane, rows = waiting.pop()
            budget -= len(rows)
            lane, rows = self._open(lane, rows)
            middle = round_weights(rows["low"] / 2 + rows["high"] / 2, self.boxes.model.arithmetic.format)
            if budget < 0 or len(self._open(lane[::16], point(middle[::16]))[0]):
                return False
            rows, origin = self.boxes.halves(rows, self.scale)
            if (np.bincount(origin) == 1).any():
                return False
            waiting += self._blocks(lane[origin], rows)
            yield
        return True


def _alike(edge: Array, queries: Array, doubt: Callable[[Array], Array]) -> Iterator[Array]:
    """Sets of rows. An edge joins the one whose queries are closest together, if that costs little."""
    edges, group = np.unique(edge, return_inverse=True)
    hulls, left = hull_by(queries, group, len(edges)), np.ones(len(edges), bool)
    while left.any():
        seed = hulls[left][doubt(hulls[left]).argmin()]
        near = left & (doubt(join(hulls, seed)) <= max(_CLOSE, 2 * doubt(seed)))
        yield np.flatnonzero(near[group])
        left &= ~near


def settle(
    forward: Simulator, inputs: Inputs, allowed: Callable[[int], Array], limit: int
) -> Generator[float | None, None, Array]:
    """Show that each input gives a token that its label allows. Gives those labels."""
    boxes, label = BoxForward(forward.model), inputs.automaton.label[inputs.automaton.edges()[2]]
    walk, labels = Walk(boxes, inputs.automaton, limit), np.unique(label[label >= 0])
    allowed_at = np.array([allowed(some) for some in labels])[np.searchsorted(labels, label)]
    edge, vectors = yield from first_layer_boxes(forward, walk, inputs)
    queries, keys, values = (part(1, vectors)[:, 0] for part in (boxes.queries, boxes.keys, boxes.values))
    scale = np.abs(1.0 if (own := forward.weights.layers[1].scale) is None else own)
    require_finite(vectors, queries, keys, point(scale))
    size = np.maximum(-hull(keys)["low"], hull(keys)["high"]) * scale

    def doubt(some: Array) -> Array:
        """By how much the score of one key may differ over a box of queries."""
        return np.asarray(_widths(some) @ size)

    ends, settled = np.flatnonzero(label[edge] >= 0), 0
    waiting = [ends[rows] for rows in _alike(edge[ends], queries[ends], doubt)]
    while waiting:
        query = hull(queries[rows := waiting.pop(0)])
        if doubt(query) <= _FAR or len(rows) == 1:
            used = walk.before(edge[rows])[edge]
            items = Items(edge[used], boxes.scores(1, query, keys[used]), values[used])
            last = Items(edge[rows], boxes.scores(1, queries[rows], keys[rows]), values[rows])
            yield settled / len(ends)
            sums = yield from walk.sums(items, last)
            ratios = Ratios(forward.model.arithmetic, items.values, sums.least_weight.min())
            rest = _Rest(boxes, sums, ratios, edge[rows], vectors[rows], allowed_at)
            if (yield from rest.holds()):
                settled += len(rows)
                continue
        is_worth_halving = len(rows) > 1 and doubt(query) > _CLOSE  # either answer is sound
        if not is_worth_halving:
            raise EvidenceError("a case leaves the token open")
        side = queries[rows, (_widths(query) * size).argmax()]
        waiting[:0] = np.array_split(rows[np.argsort(side["low"] + side["high"], kind="stable")], 2)
    return labels
