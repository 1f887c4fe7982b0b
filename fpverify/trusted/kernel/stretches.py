"""Bounds on a decoder at every position, with one box for each token and each stretch of positions.

A query in a stretch sees every position of the earlier stretches and at least one of its own. Rounded sums
are monotone in each term, so summing the least and the greatest term of each stretch bounds its
denominator and numerator. The last stretch never ends. Once a denominator's lower bound is inf, every
weight is 0, the head's box is a point, and the later layers no longer depend on the word.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fpverify.errors import LimitError
from fpverify.trusted.arithmetic.arrays import Array, distinct, flat
from fpverify.trusted.arithmetic.bounds import NOTHING, greater, hull, hull_by, is_finite, join, point, within
from fpverify.trusted.kernel.attention import Terms, Totals, attend
from fpverify.trusted.kernel.boxes import BoxForward
from fpverify.trusted.model.driver import Attending, Given, through_layers


class Cell(NamedTuple):
    """A token at the positions of one stretch that have one row of the position table."""

    stretch: int
    phase: int
    token: int
    role: int


START, LETTER, SEPARATOR, GENERATED = range(4)

_MOST_PRODUCTS = 2**26
_BOXES_AT_ONCE = 2**20


class HeadBounds(NamedTuple):
    """One layer's bounds by query and head. `values` is a hull over all that a query sees."""

    values: Array
    denominator: Array
    result: Array


@dataclass
class Survey:
    cells: list[Cell]
    """Those that a token may be generated from."""
    possible: Array
    layers: list[HeadBounds]
    scores_are_finite: bool
    """Whether that was asked, and shown."""
    silent_from: int
    """From this stretch on, every head gives exactly 0 wherever a token may be generated."""


class Stretches:
    """Words have at least `first` letters. `generated` are the tokens that may follow the separator."""

    def __init__(
        self, forward: BoxForward, edges: Sequence[int], first: int, generated: Collection[int]
    ) -> None:
        self.forward, self.generated = forward, sorted(generated)
        model = forward.model
        self.word_end = len(model.opening) + first
        self.first_output = max(0, self.word_end + len(model.closing) - 1)
        self.begins = sorted({0, len(model.opening), self.first_output, self.word_end, *edges})
        self.sizes = [b - a for a, b in itertools.pairwise(self.begins)]
        self.cells = [cell for stretch in range(len(self.begins)) for cell in self._cells(stretch)]

    def _cells(self, stretch: int) -> list[Cell]:
        model, begin = self.forward.model, self.begins[stretch]
        phases = min([model.period, *self.sizes[stretch : stretch + 1]])
        tokens = [(token, LETTER) for token in range(model.letters)]
        if begin < len(model.opening):
            tokens = [(token, START) for token in model.opening]
        if begin >= self.word_end:
            tokens += [(token, SEPARATOR) for token in model.closing]
            tokens += [(token, GENERATED) for token in self.generated]
        return [Cell(stretch, (begin + i) % model.period, *token) for i in range(phases) for token in tokens]

    def gives_output(self, cell: Cell) -> bool:
        closed = cell.role >= SEPARATOR or not self.forward.model.closing
        return closed and self.begins[cell.stretch] >= self.first_output

    def survey(
        self, exact: tuple[Array, Array] | None = None, every_score: bool = False, splits: int = 0
    ) -> Survey:
        """`exact` replaces the first layer: vectors, and for each the cell in which it may come out.

        In the last two layers, each box of head results is halved `splits` times.
        """
        forward, cells = self.forward, np.array(self.cells)
        method = _OverCells(self, every_score, splits)
        if exact is None:
            x = through_layers(forward, forward.embed_by_phase(cells[:, 2], cells[:, 1]), method)
        else:
            method.keep(exact[1])
            method.silent_from = len(self.begins)
            x = through_layers(forward, point(exact[0]), method, first=1)
        outputs = [Cell(*cell) for cell in method.cells[method.gives_output].tolist()]
        possible = forward.possible_tokens(x[method.gives_output])
        return Survey(outputs, possible, method.layers, method.scores_are_finite, method.silent_from)


class _OverCells(Attending[BoxForward]):
    """`cells` and `gives_output` are by vector. The other attributes become those of the `Survey`."""

    def __init__(self, stretches: Stretches, every_score: bool, splits: int) -> None:
        self._stretches, self._every_score, self._splits = stretches, every_score, splits
        self.cells = np.array(stretches.cells)
        self.gives_output = np.array([stretches.gives_output(cell) for cell in stretches.cells])
        self.layers: list[HeadBounds] = []
        self.scores_are_finite, self.silent_from = every_score, 0

    def keep(self, rows: Array) -> None:
        self.cells, self.gives_output = self.cells[rows], self.gives_output[rows]

    def heads(self, given: Given[BoxForward]) -> tuple[Array, Array]:
        forward = given.forward
        asked = np.flatnonzero(self.gives_output | (not given.is_last) | self._every_score)
        if len(asked) * given.x.size > _MOST_PRODUCTS:
            raise LimitError("there are too many boxes to bound each against each")
        some, item = distinct(given.keys, given.values)  # all of one token's are equal in the first layer
        queries, keys, values = given.queries(), given.keys[some], given.values[some]
        at_once, found = max(1, _BOXES_AT_ONCE // given.values.size), []
        for rows in (asked[i : i + at_once] for i in range(0, len(asked), at_once)):
            counted = _Counted(self._stretches, self.cells, item, rows)
            found.append(self._bounds(given.layer, counted, queries[rows], keys, values))
            if self._every_score:
                scores = forward.scores(given.layer, queries[rows], keys[:, None])
                self.scores_are_finite &= bool(is_finite(counted.by_stretch(scores)).all())
        heads = HeadBounds(*map(np.concatenate, zip(*found)))
        self.keep(asked)

        self.layers.append(HeadBounds(*(part[self.gives_output] for part in heads)))
        speaking = self.gives_output & ~flat(within(heads.result, point(0.0))).all(axis=1)
        self.silent_from = max(self.silent_from, int(self.cells[speaking, 0].max(initial=-1)) + 1)
        results, rows = forward.pieces(heads.result, self._splits if given.layer >= forward.depth - 2 else 0)
        self.keep(rows)
        return given.x[asked[rows]], results

    def _bounds(
        self, layer: int, counted: "_Counted", queries: Array, keys: Array, values: Array
    ) -> HeadBounds:
        forward = self._stretches.forward
        heads = attend(forward, layer, counted, queries, keys, values, _MOST_PRODUCTS * 2**8)
        seen_values = hull(
            counted.by_stretch(np.broadcast_to(values[:, None], (len(values), *heads.result.shape)))
        )
        count = np.array([*self._stretches.begins[1:], np.inf], float)[counted.own, None, None]
        result = forward.of(layer).as_average(heads.result, seen_values, heads.denominator, count)
        return HeadBounds(seen_values, heads.denominator, result)


class _Counted:
    """The `Positions` that the `asked` cells see, with `item` by cell. No case is ever split."""

    def __init__(self, stretches: Stretches, cells: Array, item: Array, asked: Array) -> None:
        self.ops, self.sizes, self.item = stretches.forward.inner, stretches.sizes, item
        self.stretch, role = cells[:, 0], cells[:, 3]
        self.own, self.cases = self.stretch[asked], np.arange(len(asked))
        alone = np.array([size == 1 for size in self.sizes] + [False])
        earlier = (self.stretch[:, None] < self.own) | (self.stretch[:, None] == self.own) & ~alone[self.own]
        self.others = earlier & ((role[:, None] <= LETTER) | (role[asked] == GENERATED))
        """By cell and case: whether the cell may stand before the query."""
        self.itself = item[asked], self.cases
        self.visible = self.others.copy()
        self.visible[asked, self.cases] = True

    def by_stretch(self, table: Array) -> Array:
        """From boxes by item and case, the hull of those that each case sees in each stretch."""
        mask = self.visible.reshape(self.visible.shape + (1,) * (table.ndim - 2))
        return hull_by(np.where(mask, table[self.item], NOTHING), self.stretch, len(self.sizes) + 1)

    def maximum(self, terms: Terms, key: list[Array]) -> Totals:
        table = terms(self.cases)
        reached = (np.arange(len(self.sizes) + 1)[:, None] <= self.own)[..., None]
        greatest = self.ops.max(np.where(reached, self.by_stretch(table), point(-np.inf)))
        return Totals(self.cases, greater(greatest, table[self.itself]))

    def sum(self, terms: Terms, key: list[Array]) -> Totals:
        table = terms(self.cases)
        # A hull lets the query's own term recur, but where all others are 0 the sum is that one alone.
        hidden = ~self.others.reshape(self.others.shape + (1,) * (table.ndim - 2))
        lone = (within(table, point(0.0))[self.item] | hidden).all(axis=0)
        own_total = self.ops.sum(table[self.itself][None])
        return Totals(self.cases, np.where(lone, own_total, self._total(self.by_stretch(table))))

    def _total(self, hulls: Array) -> Array:
        """Sum by stretch: all positions of the earlier ones, one of the query's own, perhaps the rest of it."""
        own, zero = self.own.reshape(-1, *[1] * (hulls.ndim - 2)), point(0.0)
        runs, counts = [], []
        for stretch, size in enumerate([*self.sizes, 1][: int(own.max()) + 1]):
            terms = np.where(stretch <= own, hulls[stretch], zero)
            if size > 1 and (own == stretch).any():
                runs += [terms, np.where(stretch == own, join(terms, zero), terms)]
                counts += [1, size - 1]
            else:
                runs.append(terms)
                counts.append(size)
        endless = np.where(own == len(self.sizes), hulls[-1], zero)
        return self.ops.sum_of_runs(np.stack(runs), counts, endless)
