"""Sums over prefixes of one long sequence that holds few distinct items.

A *lane* is one way of turning items into terms (one query, maximum and denominator). A *readout* asks for
the sum of a lane's terms over the first `cut` positions. Readouts that share a lane share the work.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from fpverify.trusted.arithmetic import sums
from fpverify.trusted.arithmetic.arrays import Array, distinct, flat, same
from fpverify.trusted.arithmetic.formats import Arithmetic

_MANY_SUMS = 2**10


class Prefixes:
    """A sequence of item numbers, with items numbered in order of first appearance.

    Stretches that repeat with one of `periods` are leapt through. With no periods, a sequential sum makes
    every addition.
    """

    def __init__(self, arithmetic: Arithmetic, items: Array, periods: Sequence[int]) -> None:
        self.arithmetic, self.items, self._periods = arithmetic, items, periods
        self._rounder = sums.accumulating(arithmetic)

    @cached_property
    def seen(self) -> Array:
        """How many distinct items there are before each cut."""
        return np.concatenate([[0], np.maximum.accumulate(self.items) + 1])

    def totals(self, table: Array, lane: Array, cut: Array, more: Array) -> Array:
        """Each readout's sum, continued with its own terms `more[:, readout]`. `table` is by item and lane."""
        if self.arithmetic.sum != "sequential":
            return self._tree_totals(table, lane, cut, more)
        partial = sums.fold(self._rounder, self.partials(table, lane, cut), more)
        return sums.Partials(self.arithmetic).leave(partial)

    def partials(self, table: Array, lane: Array, cut: Array) -> Array:
        """Each readout's partial sum in the accumulator, for sequential sums."""
        result = np.zeros((len(lane), *table.shape[2:]))
        running = np.zeros(table.shape[1:])
        last_cut = np.zeros(len(running), np.intp)
        np.maximum.at(last_cut, lane, cut)
        order = np.argsort(cut, kind="stable")
        sorted_cuts = cut[order]
        for first, end, period in self._pieces(int(cut.max()), max(8, 2**18 // running.size)):
            live = np.flatnonzero(last_cut > first)
            rows = order[slice(*np.searchsorted(sorted_cuts, [first, end], side="right"))]
            slot, offset = np.searchsorted(live, lane[rows]), cut[rows] - first
            items = self.items[first : first + period if period else end]
            if not period and running.size > _MANY_SUMS and len(table) <= len(items):
                result[rows], running[live] = self._stepped(
                    running[live], table[:, live], items, slot, offset
                )
                continue
            terms = table[items[:, None], live]
            if period:
                slot = np.concatenate([slot, np.arange(len(live))])
                offset = np.concatenate([offset, np.minimum(last_cut[live], end) - first])
                reached = self._periodic(running[live], terms, slot, offset)
                result[rows], running[live] = reached[: len(rows)], reached[len(rows) :]
            else:
                reached = sums.scan(self._rounder, running[live], terms)
                result[rows], running[live] = reached[offset, slot], reached[-1]
        return result

    def _stepped(
        self, running: Array, table: Array, items: Array, lane: Array, offset: Array
    ) -> tuple[Array, Array]:
        """The sums at the rising offsets, and at the end. Nothing else is kept, so the work stays in the cache."""
        found, ends = (
            np.empty((len(lane), *running.shape[1:])),
            np.searchsorted(offset, np.arange(len(items) + 1), "right"),
        )
        for item, first, end in zip(items.tolist(), ends.tolist(), ends[1:].tolist()):
            running = self._rounder.add(running, table[item])
            found[first:end] = running[lane[first:end]]
        return found, running

    def _periodic(self, start: Array, block: Array, lane: Array, offset: Array) -> Array:
        """Partial sums `offset` terms into an endless repetition of the block."""
        rounds, rest = np.divmod(offset, len(block))
        fewest, most = np.full(len(start), rounds.max()), np.zeros(len(start), np.intp)
        np.minimum.at(fewest, lane, rounds)
        np.maximum.at(most, lane, rounds)

        def advance(origin: Array, terms: Array, counts: Array) -> Array:
            return sums.repeat(self._rounder, origin, terms, counts.reshape(-1, *[1] * (origin.ndim - 1)))

        early = advance(start, block, fewest)
        late = advance(early, block, most - fewest)
        # Repeating a monotone map gives a monotone sequence: if its ends agree, so does all between.
        result: Array = late[lane]
        moving = np.flatnonzero(
            ~np.asarray(flat(same(early, late)).all(axis=1))[lane] & (rounds < most[lane])
        )
        at_once = max(1, 2**16 // block[:, 0].size)
        for rows in (moving[i : i + at_once] for i in range(0, len(moving), at_once)):
            own = lane[rows]
            result[rows] = advance(early[own], block[:, own], rounds[rows] - fewest[own])
        for j in range(int(rest.max())):
            rows = np.flatnonzero(rest > j)
            result[rows] = self._rounder.add(result[rows], block[j, lane[rows]])
        return result

    def _pieces(self, length: int, stride: int) -> Iterator[tuple[int, int, int]]:
        """Cover the first positions by (first, end, period), with period 0 where nothing repeats."""
        at = 0
        for first, end, period in [*self._stretches, (length, length, 0)]:
            first, end = min(first, length), min(end, length)
            yield from ((i, min(i + stride, first), 0) for i in range(at, first, stride))
            if end - first >= 2 * period > 0:
                yield first, end, period
            elif end > first:
                yield first, end, 0
            at = end

    @cached_property
    def _stretches(self) -> list[tuple[int, int, int]]:
        found = []
        free = np.ones(len(self.items), bool)
        for period in sorted(p for p in set(self._periods) if max(96, 16 * p) < len(free)):
            repeats = (self.items[period:] == self.items[:-period]) & free[period:] & free[:-period]
            edges = np.flatnonzero(np.diff(repeats, prepend=False, append=False)).reshape(-1, 2)
            for first, end in edges[edges[:, 1] - edges[:, 0] >= max(96, 15 * period)].tolist():
                if free[first:end].all():
                    free[first:end] = False
                    found.append((first, end, period))
        return sorted(found)

    @cached_property
    def _tree(self) -> list[tuple[Array, Array]]:
        """For each level of the pairwise tree: the halves of each distinct block, and each block's number."""
        levels, blocks = [], self.items
        while len(blocks) > 1:
            pairs = blocks[: len(blocks) & ~1].reshape(-1, 2)
            first, blocks = distinct(pairs)
            levels.append((pairs[first], blocks))
        return levels

    def _tree_totals(self, table: Array, lane: Array, cut: Array, more: Array) -> Array:
        """A prefix is one whole block for each binary digit of its length; more terms carry like a counter."""
        longest = int(cut.max())
        partials = sums.Partials(self.arithmetic, [table, more], longest + len(more))
        values, blocks = partials.enter(table), self.items
        shape = (len(lane), *[1] * (table.ndim - 2))
        stack = np.zeros(((longest + len(more)).bit_length(), len(lane), *table.shape[2:]), values.dtype)
        for level in range(longest.bit_length()):
            if level:
                halves, blocks = self._tree[level - 1]
                halves = halves[: blocks[: longest >> level].max() + 1]
                values = partials.add(values[halves[:, 0]], values[halves[:, 1]])
            rows = np.flatnonzero(cut >> level & 1)
            stack[level, rows] = values[blocks[(cut[rows] >> level) - 1], lane[rows]]
        for j, carry in enumerate(partials.enter(more)):
            carrying = np.ones(shape, bool)
            for level in range(len(stack)):
                full = ((cut + j) >> level & 1).reshape(shape) == 1
                merged = partials.add(stack[level], carry)
                stack[level] = np.where(carrying, np.where(full, np.zeros_like(carry), carry), stack[level])
                carry, carrying = merged, carrying & full
                if not carrying.any():
                    break
        return partials.leave(sums.in_order("sequential", partials.add, stack))
