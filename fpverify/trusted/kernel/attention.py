"""Attention as three folds. Every bound that the kernel has on a head comes from here.

For one query, the maximum, the denominator and the numerator are each a fold over the positions, and the terms of each
depend on the totals before it. Those totals need no guessing: a fold splits the *cases* of a query by the totals that
they may have, and the next fold is bounded for each. Cases that agree in all that the terms depend on share a *lane*.

How a fold is bounded is up to a `Positions`: by an inductive invariant (`graphs.py`), or by its count of terms
(`stretches.py`).
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from fpverify.errors import LimitError
from fpverify.trusted.arithmetic.arrays import Array, distinct
from fpverify.trusted.arithmetic.bounds import NOTHING, clip, join, point
from fpverify.trusted.kernel import online, picking
from fpverify.trusted.kernel.boxes import BoxForward
from fpverify.trusted.kernel.domains import Domain

Terms = Callable[[Array], Array]
"""Given some cases: their terms, by item, case and head, and for a numerator by coordinate too."""


class Totals(NamedTuple):
    """The cases after a fold: which earlier case each is a part of, and the total that it has."""

    parent: Array
    total: Array


class Positions(Protocol):
    """What the queries see. Each position holds an *item*. Cases with equal rows of `key` have equal terms."""

    def maximum(self, terms: Terms, key: list[Array]) -> Totals: ...

    def sum(self, terms: Terms, key: list[Array]) -> Totals: ...


class HeadCases(NamedTuple):
    """By case, then by head."""

    query: Array
    denominator: Array
    result: Array


def score_table(forward: Domain, layer: int, queries: Array, keys: Array, limit: int) -> tuple[Array, Array]:
    """Scores by item, distinct query and head; and the number of each query among the distinct ones."""
    (some_queries, query), (some_keys, key) = distinct(queries), distinct(keys)
    if len(some_queries) * keys.size > limit:
        raise LimitError(f"layer {layer} has too many distinct queries and keys")
    return forward.scores(layer, queries[some_queries], keys[some_keys, None])[key], query


def attend(
    forward: Domain, layer: int, positions: Positions, queries: Array, keys: Array, values: Array, limit: int
) -> HeadCases:
    """Begins with one case for each query. Keys and values are by item. `limit` is on the size of a table."""
    forward, parts = forward.of(layer), forward.model.layers[layer]
    head = _Head(forward, layer, positions, values, limit, *score_table(forward, layer, queries, keys, limit))
    if not isinstance(forward, BoxForward) and (forward.online or parts.picks_one):
        found = head.in_one_fold()
    else:
        head.find_maxima(queries)
        if isinstance(forward, BoxForward) and (forward.online or parts.picks_one):
            found = head.online_bounds(forward) if forward.online else head.picked_bounds()
        else:
            found = head.in_two_folds()
    return head.zero_at_the_start(found) if parts.strict else found


class _Head:
    """`asker`, `query` and `maximum` are by case, and follow each split."""

    def __init__(
        self,
        forward: Domain,
        layer: int,
        positions: Positions,
        values: Array,
        limit: int,
        scores: Array,
        query: Array,
    ) -> None:
        self.forward, self.layer, self.positions, self.limit = forward, layer, positions, limit
        self.scores, self.values = scores, values[:, None]
        self.asker, self.query = np.arange(len(query)), query
        self.maximum: Array = np.zeros(len(query))

    def _split(self, totals: Totals) -> Array:
        parent = totals.parent
        self.asker, self.query, self.maximum = self.asker[parent], self.query[parent], self.maximum[parent]
        return totals.total

    def _scores(self, cases: Array) -> Array:
        return np.asarray(self.scores[:, self.query[cases]])

    def _affordable(self, cases: Array) -> Array:
        if len(cases) * self.values.size > self.limit:
            raise LimitError(f"layer {self.layer} has too many sums to follow")
        return cases

    def _terms(self, cases: Array) -> Array:
        return self.forward.terms(self._scores(self._affordable(cases)), self.maximum[cases])

    def find_maxima(self, queries: Array) -> None:
        if self.forward.shifted:
            self.maximum = self._split(self.positions.maximum(self._scores, [self.query]))
        else:
            self.maximum = queries[..., 0]  # a plain softmax ignores it

    def in_two_folds(self) -> HeadCases:
        forward = self.forward
        denominator = forward.denominator(
            self._split(self.positions.sum(self._terms, [self.query, self.maximum]))
        )

        def products(cases: Array) -> Array:
            return forward.products(self._terms(cases), denominator[cases], self.values)

        key = (
            [self.query, self.maximum, denominator] if forward.divides_weights else [self.query, self.maximum]
        )
        totals = self.positions.sum(products, key)
        numerator, denominator = self._split(totals), denominator[totals.parent]
        return HeadCases(self.asker, denominator, forward.normalise(numerator, denominator))

    def in_one_fold(self) -> HeadCases:
        """On points, for the online softmax and for a head that picks."""

        def steps(cases: Array) -> Array:
            return online.steps(self._scores(self._affordable(cases)), self.values)

        state = self._split(self.positions.sum(steps, [self.query]))
        denominator = state[..., online.DENOMINATOR]
        return HeadCases(
            self.asker, denominator, self.forward.normalise(state[..., online.NUMERATOR], denominator)
        )

    def online_bounds(self, forward: BoxForward) -> HeadCases:
        """Both sums in one fold, the denominator as the first coordinate. `online.py` has the argument."""
        ones = point(np.ones((*self.values.shape[:-1], 1)))
        running = online.running_sums(forward.inner, np.concatenate([ones, self.values], axis=-1))

        def leaves(cases: Array) -> Array:
            terms = self._terms(cases)
            own = np.concatenate([terms[..., None], forward.online_products(terms, self.values)], axis=-1)
            is_below = ~(self._scores(cases)["low"] >= self.maximum[cases]["high"])
            return online.leaves(forward, own, terms[..., None], is_below[..., None], running)

        sums = clip(
            self._split(self.positions.sum(leaves, [self.query, self.maximum])),
            running["low"],
            running["high"],
        )
        denominator = forward.denominator(sums[..., 0])
        return HeadCases(self.asker, denominator, forward.normalise(sums[..., 1:], denominator))

    def picked_bounds(self) -> HeadCases:
        """Any position whose score may be the greatest may be the one."""

        def candidates(cases: Array) -> Array:
            table = picking.candidates(
                self._scores(self._affordable(cases)), self.maximum[cases], self.values
            )
            return table.reshape(*table.shape[:2], -1)

        greatest = self._split(self.positions.maximum(candidates, [self.query, self.maximum]))
        result = picking.picked(greatest.reshape(*self.maximum.shape, -1))
        ones = point(np.ones(self.maximum.shape))
        return HeadCases(self.asker, ones, self.forward.normalise(result, ones))

    def zero_at_the_start(self, found: HeadCases) -> HeadCases:
        """Under a strict mask, the first position sees nothing. Only there is the greatest of zeros -inf."""
        zero = self.forward.inner.constant(0)
        parent, greatest = self.positions.maximum(
            lambda cases: np.full((len(self.values), len(cases), 1), zero), [0 * self.query]
        )
        asker, denominator, result = (part[parent] for part in found)
        if not isinstance(self.forward, BoxForward):
            return HeadCases(asker, denominator, np.where(greatest[..., None] < 0, zero, result))
        may_be_first, may_be_later = (greatest["low"] < 0)[..., None], (greatest["high"] >= 0)[..., None]
        return HeadCases(
            asker,
            denominator,
            join(np.where(may_be_first, zero, NOTHING), np.where(may_be_later, result, NOTHING)),
        )
