"""The rule: each layer in turn is bounded at every edge of the graph, until the token is settled where inputs end.

A `Horizon` keeps one promise. On every input of up to `_longest` letters, the vector that the current layer is given at
each position lies in the set of that position's edge, as do its query, key and value. Untrusted code calls the methods
in any order and with any hints. What it leaves undone only shortens the lemma.
"""

import dataclasses
from typing import Any, NamedTuple, Protocol, final

import numpy as np

from fpverify.errors import EvidenceError
from fpverify.trusted.arithmetic.arrays import Array, distinct, flat, read_only
from fpverify.trusted.arithmetic.rounding import quiet
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.demands import Observation
from fpverify.trusted.claims.evidence import Lattice
from fpverify.trusted.kernel.inputs import Inputs, allowed_tokens, empty_input, partitioned
from fpverify.trusted.kernel.lemmas import ERROR_BOUNDS, Lemma, admit, lemma
from fpverify.trusted.languages import dfa
from fpverify.trusted.languages.automaton import restrict, trim
from fpverify.trusted.lattice.blocks import ZonotopeForward
from fpverify.trusted.lattice.graph import Cone, CountGraph
from fpverify.trusted.lattice.heads import Averages, Hints, averages
from fpverify.trusted.lattice.tolerances import MOST_TERMS, SPARE
from fpverify.trusted.lattice.zonotopes import Zonotope
from fpverify.trusted.model.forward import Forward
from fpverify.trusted.simulator.trunk import simulator

_NUMBERS_AT_ONCE = 2**15


class Margins(NamedTuple):
    """By how much an allowed token leads all the forbidden ones, for each piece: at least, and about."""

    low: Array
    middle: Array


class Guide(Protocol):
    """Untrusted. It steers `Horizon.settle` through sets of paths, each given by the edges that they may use."""

    def hints(self, usable: Array) -> Hints: ...

    def sides(self, widths: Array, margins: Margins) -> Array:
        """For each piece of a box of the heads' results: the side to halve, or a negative number to leave it."""

    def fork(self, margins: Array) -> tuple[int, Array] | None:
        """To divide the paths: a position, and a mask of the edges there that one part of them takes."""


def obstacle(claim: Claim) -> str | None:
    if claim.steps != 1 or not (claim.pairs_words or claim.target_is_given):
        return "it needs one step, and collapse or a language"
    if any(max(values.shape, default=0) > MOST_TERMS for _, values in claim.model.arrays()):
        return f"it takes no matrix with more than {MOST_TERMS:,} rows or columns"
    return None


def _point(vectors: Array) -> Zonotope:
    return Zonotope.around(vectors, np.zeros(vectors.shape))


def _unknown(like: Zonotope, rows: int) -> Zonotope:
    shape = (rows, *like.shape[1:])
    return Zonotope(np.full(shape, np.nan), np.zeros((len(like.noise), *shape)), np.zeros(shape))


def _copied(hints: Hints) -> Hints:
    """Plain arrays, which the caller can neither change nor give behaviour of its own. Make them before all else."""
    return Hints(*(np.array(hint, np.float64) for hint in hints))


@final
class Horizon:
    """`partition` is any transition table. `symbols` is how many an edge's sets keep from one layer to the next."""

    @quiet
    def __init__(
        self, claim: Claim, part: Lattice, partition: list[list[int]], symbols: int, limit: int
    ) -> None:
        admit(claim, part, "lattice")
        if reason := obstacle(claim) or (part.last > MOST_TERMS and f"it ends at {MOST_TERMS:,} letters"):
            raise EvidenceError(f"the method lattice does not apply: {reason}")
        model, self._claim, self._part, self._symbols = claim.model, claim, part, symbols
        lengths = dfa.lengths(model.letters, part.first, part.last)
        words = trim(restrict(claim.classes_up_to(part.last, limit), lengths, limit))
        words = trim(partitioned(words, partition, limit))
        inputs = Inputs.of(model, model.alphabet, words, [], limit)
        self._seen: set[Observation] = {(int(w.label[0]), ((),)) for _, w in empty_input(inputs, words)}
        self._forward, self.graph = ZonotopeForward(model, claim.any_kernel), CountGraph(inputs)
        self._longest, self._layer = part.last, 0
        self._margins = np.full(len(self.graph.token), -np.inf)
        self._allowed = np.zeros((self.graph.label.max(initial=-1) + 1, len(model.outputs)), bool)
        for label in np.unique(self.graph.label[self.graph.label >= 0]).tolist():
            self._allowed[label] = allowed_tokens(claim, part.tokens, label)
            self._seen |= {(label, ((name,),)) for name in part.tokens[label]}
        self._embed()

    def _embed(self) -> None:
        """Edges with one token and one row of positions share an item. For one kernel, its vectors are exact."""
        graph, model, ledger = self.graph, self._claim.model, self._forward.ledger
        phase = graph.position if model.tells_positions_apart else graph.position % model.period
        some, item = distinct(graph.token, phase)
        self._begin_layer(len(some))
        for rows in self._blocks(len(some)):
            tokens, positions = graph.token[some[rows]], graph.position[some[rows]]
            if self._claim.any_kernel:
                found = self._vectors_of(self._forward, 0, self._forward.embedded(tokens, positions))
                self._store(rows, found, ledger.sound)
            else:
                found = self._vectors_of(simulator(model), 0, simulator(model).embed(tokens, positions))
                finite = np.isfinite(np.hstack([flat(vectors) for vectors in found])).all(axis=1)
                self._store(rows, [_point(vectors) for vectors in found], finite)
        self._enter_layer(item)

    @staticmethod
    def _vectors_of(forward: Forward[Any], layer: int, x: Any) -> list[Any]:
        maps = (forward.queries, forward.keys, forward.values) if layer < forward.depth else ()
        return [x, *(apply(layer, x) for apply in maps)]

    def _blocks(self, rows: int) -> list[Array]:
        size = max(8, _NUMBERS_AT_ONCE // self._claim.model.width**2)
        return [np.arange(first, min(first + size, rows)) for first in range(0, rows, size)]

    def _begin_layer(self, items: int) -> None:
        self._coming: list[Zonotope] = []
        self._bounded = np.zeros(items, bool)

    def _store(self, items: Array, found: list[Zonotope], sound: Array) -> None:
        """Note the next layer's vectors at these items."""
        found = [whole.condensed(self._symbols) for whole in found]
        self._coming = self._coming or [_unknown(like, len(self._bounded)) for like in found]
        for whole, some in zip(self._coming, found):
            whole.centre[items], whole.slack[items] = some.centre, some.slack
            whole.noise[:, items] = some.noise
        self._bounded[items] = sound

    def _enter_layer(self, item: Array) -> None:
        unbounded = self.graph.length[~self._bounded[item]]
        self._longest = min(self._longest, int(unbounded.min(initial=MOST_TERMS + 1)) - 1)
        self.item = read_only(item)
        self.vectors = tuple(Zonotope(*map(read_only, (z.centre, z.noise, z.slack))) for z in self._coming)
        """By item: the current layer's inputs, queries, keys and values."""
        if self._hidden_scores_may_overflow():
            self._longest = -1
        self._begin_layer(len(item))

    def _hidden_scores_may_overflow(self) -> bool:
        """PyTorch may score each query against the later keys too, and then add -inf. An inf there gives NaN."""
        tolerance = self._forward.inner.tolerance
        if not tolerance.kernels.leeway or self._layer == self._forward.depth:
            return False
        queries, keys = (some.size[self._bounded].max(axis=0, initial=0) for some in self.vectors[1:3])
        scale = self._forward.weights.layers[self._layer].scale
        greatest = (queries * keys).sum(axis=-1).max() * max(1, abs(float(scale or 1)))
        # All the roundings of a score together do not double it, or the visible scores have no bound either.
        return not 2 * greatest <= tolerance.largest

    def _heads(self, cone: Cone, hints: Hints) -> Averages:
        forward, edges, (_, queries, keys, values) = self._forward, cone.edges[cone.asked], self.vectors
        (_, heads, key_size), value_size = keys.shape, values.shape[2]
        shapes = [(key_size, key_size), (value_size, value_size), (2 * value_size,), (key_size,)]
        if [hint.shape for hint in hints] != [(heads, *shape) for shape in shapes]:
            raise EvidenceError("the hints for a layer's heads have the wrong shape")
        items, item = np.unique(self.item[cone.edges], return_inverse=True)
        vectors = queries.rows(np.unique(self.item[edges])), keys.rows(items), values.rows(items)
        scale = forward.weights.layers[self._layer].scale
        tolerances, counts = (forward.inner.tolerance, forward.ops.tolerance), self.graph.position[edges] + 1
        return averages(
            tolerances, 1.0 if scale is None else float(scale), cone, item, vectors, counts, hints
        )

    def _finished(self, edges: Array, results: Zonotope | None) -> Any:
        """The rest of the layer, as a new computation in which the heads have symbols of their own."""
        forward, x = self._forward, self.vectors[0].rows(self.item[edges])
        forward.ledger.begin(x)
        if results is None:
            return x
        heads = forward.ledger.extended(Zonotope.around(results.centre, results.slack), results.noise)
        inputs: Any = x
        return forward.finish(self._layer, inputs, forward.ops.cast(heads))

    def _edges(self, proposed: Array, last_layer: bool) -> Array:
        edges = np.arange(len(self.item))[np.array(proposed, np.intp).ravel()]
        if (self._layer >= self._forward.depth - 1) != last_layer:
            raise EvidenceError("the layers must be bounded in order")
        return edges

    @quiet
    def advance(self, proposed: Array, hints: Hints) -> None:
        """Bound what a layer other than the last gives at these edges."""
        hints = _copied(hints)
        edges = self._edges(proposed, last_layer=False)
        cone = self.graph.cone(edges, np.ones(len(self.item), bool))
        assert cone is not None  # every edge can be reached
        found = self._heads(cone, hints)
        for rows in self._blocks(len(edges)):
            x = self._finished(edges[rows], found.zonotope(rows, found.low[rows], found.high[rows]))
            vectors = self._vectors_of(self._forward, self._layer + 1, x)
            self._store(edges[rows], vectors, found.sound[rows] & self._forward.ledger.sound)

    @quiet
    def next_layer(self) -> None:
        self._edges(np.empty(0), last_layer=False)
        self._layer += 1
        self._enter_layer(np.arange(len(self.item)))

    def _lead(self, edges: Array, results: Zonotope | None) -> Margins:
        logits: Any = self._forward.logits(self._finished(edges, results))
        allowed, rows = self._allowed[self.graph.label[edges]], np.arange(len(edges))
        best = np.where(allowed, logits.centre, -np.inf).argmax(axis=1)
        centre, slack = logits.centre[rows, best, None], logits.slack[rows, best, None]
        behind = Zonotope(
            logits.centre - centre, logits.noise - logits.noise[:, rows, best, None], logits.slack + slack
        )
        behind = behind.widened(2 * SPARE * logits.size.max(axis=1, keepdims=True))
        low = np.where(allowed, np.inf, -behind.centre - behind.radius).min(axis=1)
        sound = self._forward.ledger.sound & allowed[rows, best] & ~np.isnan(low)
        return Margins(np.where(sound, low, -np.inf), np.where(allowed, np.inf, -behind.centre).min(axis=1))

    @quiet
    def settle(self, proposed: Array, guide: Guide) -> Array:
        """A lower bound on the margin of every input that ends with each edge."""
        edges = self._edges(proposed, last_layer=True)
        if (self.graph.label[edges] < 0).any():
            raise EvidenceError("only an edge where inputs end can be settled")
        if self._forward.depth:
            least = self._by_routes(edges, guide)
        else:
            least = np.concatenate([self._lead(edges[rows], None).low for rows in self._blocks(len(edges))])
        is_promised = self.graph.length[edges] <= self._longest
        np.maximum.at(self._margins, edges[is_promised], least[is_promised])
        return self.margins(edges)

    def margins(self, edges: Array) -> Array:
        """The best lower bounds so far."""
        return np.array(self._margins[edges])

    def _by_routes(self, edges: Array, guide: Guide) -> Array:
        """A path has one edge at each position, so it keeps clear of one of two disjoint sets of such edges."""
        least, waiting = np.full(len(edges), np.inf), [np.ones(len(self.item), bool)]
        while waiting:
            usable = waiting.pop()
            if (cone := self.graph.cone(edges, usable)) is None:
                continue
            margins = self._by_pieces(edges, self._heads(cone, _copied(guide.hints(usable.copy()))), guide)
            if (fork := guide.fork(margins.copy())) is None:
                least = np.minimum(least, margins)
            else:
                there, chosen = self.graph.position == int(fork[0]), np.array(fork[1], bool)
                waiting += [usable & ~(there & chosen), usable & ~(there & ~chosen)]
        return least

    def _by_pieces(self, edges: Array, found: Averages, guide: Guide) -> Array:
        """The pieces that are left, with those still to be looked at, always cover each row's box."""
        least, row = np.where(found.sound, np.inf, -np.inf), np.flatnonzero(found.sound)
        low, high = found.low[row], found.high[row]
        while len(row):
            blocks = [
                self._lead(edges[row[some]], found.zonotope(row[some], low[some], high[some]))
                for some in self._blocks(len(row))
            ]
            margins = Margins(*map(np.concatenate, zip(*blocks)))
            proposed = guide.sides(flat(high - low), Margins(*map(np.copy, margins)))
            side = np.array(proposed, np.intp).reshape(len(row))
            left = side < 0
            np.minimum.at(least, row[left], margins.low[left])
            row, low, high = row[~left], low[~left], high[~left]
            cut = (np.arange(found.low[0].size) == side[~left, None]).reshape(low.shape)
            middle = (low + high) / 2
            lower_ends, upper_starts = np.where(cut, middle, high), np.where(cut, middle, low)
            low, high = np.concatenate([low, upper_starts]), np.concatenate([lower_ends, high])
            row = np.concatenate([row, row])
        return least

    def reached(self) -> Lemma | None:
        """For the part's lengths below the first at which something is left open, if there are any."""
        is_open = (self.graph.label >= 0) & ~(self._margins > 0)
        last = int(self.graph.length[is_open].min(initial=self._part.last + 1)) - 1
        if last < self._part.first:
            return None
        why = "on the lattice of letter counts, no path and no rounding error can change the answer"
        return lemma(self._claim, dataclasses.replace(self._part, last=last), self._seen, why, [ERROR_BOUNDS])
