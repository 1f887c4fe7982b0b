"""Bounds on a second layer's head, when each position may hold any vector that its edge allows."""

import numpy as np

from fpverify.trusted.arithmetic import sums
from fpverify.trusted.arithmetic.arrays import Array, distinct
from fpverify.trusted.arithmetic.bounds import box, hull, hull_by, point, within
from fpverify.trusted.arithmetic.rounding import all_values, quiet
from fpverify.trusted.cases.extremes import ANYTHING, Extremes
from fpverify.trusted.cases.first_layer import EdgeResults
from fpverify.trusted.kernel.boxes import BoxForward
from fpverify.trusted.languages.automaton import Automaton


def _scatter(size: int, index: Array, rows: Array) -> Array:
    """The maximum of the rows with each index; -inf where there is none."""
    result, columns = np.full(size * rows.shape[1], -np.inf), np.arange(rows.shape[1])
    np.maximum.at(result, (index[:, None] * len(columns) + columns).ravel(), rows.ravel())
    return result.reshape(size, -1)


def _spread(size: int, low: Array, high: Array, rows: Array) -> Array:
    """The same, where each row has every index from `low` to `high`: two spans that are a power of two."""
    level = np.frexp(high - low + 1)[1] - 1
    index = np.concatenate([level * size + low, level * size + high + 1 - (1 << level)])
    levels = _scatter((level.max() + 1) * size, index, np.tile(rows, (2, 1))).reshape(-1, size, rows.shape[1])
    for k in range(len(levels) - 1, 0, -1):
        levels[k - 1] = np.maximum(
            levels[k - 1], np.maximum(levels[k], np.roll(levels[k], 1 << k - 1, axis=0))
        )
    return np.asarray(levels[0])


def _bottleneck(size: int, origins: Array, source: Array, target: Array, cost: Array) -> Array:
    """For each state, the least that the dearest edge on a way from the origins can cost."""
    result = np.full(size, np.inf)
    result[origins] = 0
    while (better := (arriving := np.maximum(result[source], cost)) < result[target]).any():
        np.minimum.at(result, target[better], arriving[better])
    return result


def _outermost(boxes: Array) -> Array:
    """Of distinct rows of boxes, those that lie in no other."""
    blocks = (
        within(boxes[i : i + 256, None], boxes).all(axis=2).sum(axis=1) for i in range(0, len(boxes), 256)
    )
    return np.asarray(boxes[np.concatenate([np.empty(0), *blocks]) == 1])


class Head:
    """Scores are handled as their numbers among the format's values, and boxes of values as (-low, high)."""

    def __init__(
        self, extremes: Extremes, boxes: BoxForward, number: int, automaton: Automaton, found: EdgeResults
    ) -> None:
        self.extremes, self.boxes, self.automaton = extremes, boxes, automaton
        forward = self.forward = extremes.forward
        self.queries, keys, self.values = (
            part(1, found.vectors)[:, number] for part in (forward.queries, forward.keys, forward.values)
        )
        self.own_scores = forward.scores(1, self.queries, keys)
        self.source, _, self.target = automaton.edges()
        some, item = distinct(found.edge, keys)
        self.edge, self.keys = found.edge[some], point(keys[some])
        self.item_values = hull_by(point(self.values), item, len(some))
        self.scores = all_values(forward.model.arithmetic.format)
        self.terms = forward.terms(*np.broadcast_arrays(self.scores, self.scores[:, None]))
        """By maximum and score."""

    @quiet
    def results(self, edge: int, rows: Array, count: int, groups: int) -> Array:
        """Boxes that between them hold the result, if one of `rows` ends an input of `count` tokens or more.

        The possible maximum scores are divided into at most so many groups, and each gives a box for each denominator.
        """
        size, state, width = len(self.scores), self.source[edge], self.values.shape[1]
        scores = self.boxes.scores(1, hull(point(self.queries[rows])), self.keys)
        cheapest = np.full(len(self.source), np.inf)
        low = np.where(scores["nan"], 0, np.searchsorted(self.scores, scores["low"]))
        np.minimum.at(cheapest, self.edge, low.astype(float))
        ahead = _bottleneck(len(self.automaton), self.automaton.starts, self.source, self.target, cheapest)
        behind = _bottleneck(len(self.automaton), np.array([state]), self.target, self.source, cheapest)
        # An item takes part only if the maximum is so high that some way through its edge stays below it.
        needs = np.maximum(ahead[self.source], behind[self.target])[self.edge]
        used = needs < np.inf
        scores = np.concatenate([scores[used], point(self.own_scores[rows])])
        values = np.concatenate([self.item_values[used], point(self.values[rows])])
        if scores["nan"].any() or values["nan"].any() or np.isinf([values["low"], values["high"]]).any():
            return np.full((1, width), ANYTHING)
        low, high = (np.searchsorted(self.scores, scores[end]) for end in ("low", "high"))
        floor = int(max(ahead[state], low[-len(rows) :].min()))
        steps, step = np.unique(
            np.maximum(np.append(needs[used], [0] * len(rows)), floor), return_inverse=True
        )
        ends = np.hstack([-values["low"], values["high"]])
        table = _spread(len(steps) * size, step * size + low, step * size + high, ends)
        table = np.maximum.accumulate(table.reshape(len(steps), size, -1))
        maxima = np.arange(floor, size)
        step = np.searchsorted(steps, maxima, side="right") - 1
        attained = table[step, maxima, 0] > -np.inf
        maxima, step = maxima[attained], step[attained]
        which, score = np.nonzero((table[step, :, 0] > -np.inf) & (np.arange(size) <= maxima[:, None]))
        terms, term = np.unique(self.terms[maxima[which], score], return_inverse=True)
        if np.isnan(terms).any() or np.isneginf(self.scores[maxima]).any():
            return np.full((1, width), ANYTHING)
        first, group = self._grouped(table[step, maxima], groups)
        ends = _scatter(len(terms) * len(first), term * len(first) + group[which], table[step[which], score])
        ends = np.where(ends > -np.inf, ends, np.nan).reshape(len(terms), len(first), -1)
        smallest = terms[(~np.isnan(ends[..., 0])).argmax(axis=0)]
        least = sums.repeat(
            self.extremes.partials.rounder, np.zeros(len(first)), smallest[None], min(count, 256)
        )
        peak = self.terms[maxima[first], maxima[first]]
        found = self.extremes.results(terms, box(-ends[..., :width], ends[..., width:]), peak, least)
        found = found[~np.isnan(found["low"]).any(axis=2)]
        return _outermost(found[distinct(found)[0]])

    @staticmethod
    def _grouped(values: Array, groups: int) -> tuple[Array, Array]:
        """Cut a sequence where the values change most: the first of each group, and the group of each."""
        change = np.abs(np.diff(values, axis=0)).sum(axis=1)
        if len(values) > groups:
            way = np.cumsum(change + change.mean() + 2.0**-20)
            change = np.diff(np.floor(way / way[-1] * (groups - 0.5)), prepend=0)
        starts = np.append(True, (change > 0) | (len(values) <= groups))
        return np.flatnonzero(starts), np.cumsum(starts) - 1
