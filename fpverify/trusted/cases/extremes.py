"""The least and greatest result of a head over all sequences of terms, for sequential sums of up to 8 bits.

A term that moves the running denominator can occur only so often, and one that does not is small. So, for each
final denominator, the extreme numerator is found for each value of the running denominator in rising order.
Rounded addition is monotone, which makes the extreme so far the only one that matters.
"""

import numpy as np

from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.arithmetic.bounds import NOTHING, box
from fpverify.trusted.arithmetic.rounding import all_values, quiet
from fpverify.trusted.arithmetic.sums import Partials
from fpverify.trusted.simulator.trunk import Simulator

ANYTHING = box(-np.inf, np.inf, True)


class _Direction:
    """Values as ranks from 1 on, rising with `sign`. The rank 0 says that there is no such sum."""

    def __init__(self, partials: Partials, sign: int) -> None:
        self._sign, self._sorted = sign, all_values(partials.rounder.format)
        self.values = np.append(np.nan, sign * self._sorted)
        self._sum = np.zeros((256, 256), np.uint8)
        self._sum[: len(self.values), : len(self.values)] = self.rank(
            partials.add(self.values[:, None], self.values)
        )
        self._limit = self._sum
        for _ in range(8):  # a monotone sequence of ranks stops within 2**8 steps
            self._limit = np.take_along_axis(self._limit, self._limit.astype(np.intp), axis=0)

    def rank(self, values: Array) -> Array:
        return np.where(np.isnan(values), 0, 1 + np.searchsorted(self._sorted, self._sign * values)).astype(
            np.uint8
        )

    def add(self, sums: Array, terms: Array) -> Array:
        return np.asarray(self._sum.take(sums.astype(np.uint16) << 8 | terms))

    def add_at_will(self, sums: Array, terms: Array) -> Array:
        return np.asarray(np.maximum(sums, self._limit.take(sums.astype(np.uint16) << 8 | terms)))


class _Ranges:
    """The maximum of any range of rows, as that of two ranges whose size is a power of two."""

    def __init__(self, rows: Array) -> None:
        levels = [rows]
        for size in (1 << level for level in range(len(rows).bit_length() - 1)):
            levels.append(np.maximum(levels[-1], np.roll(levels[-1], -size, axis=0)))
        self._levels = np.stack(levels)

    def maxima(self, first: Array, end: Array) -> Array:
        level = np.frexp(end - first)[1] - 1
        return np.asarray(np.maximum(self._levels[level, first], self._levels[level, end - (1 << level)]))


class Extremes:
    def __init__(self, forward: Simulator) -> None:
        self.forward, self.partials = forward, Partials(forward.model.arithmetic)
        values = all_values(self.partials.rounder.format)
        self._sums = values[values >= 0]
        self._directions = _Direction(self.partials, -1), _Direction(self.partials, 1)

    @quiet
    def results(self, terms: Array, values: Array, peak: Array, least: Array) -> Array:
        """Boxes by case, final denominator and coordinate.

        `terms` rise, and `values[term, case]` is a box around the values that may come with a term, or empty.
        Some term is at least `peak[case]`, and the denominator's accumulator ends at `least[case]` or above.
        """
        forward, sums = self.forward, self._sums
        following = np.searchsorted(sums, self.partials.add(sums[:, None], terms))
        top = 0
        while following[top, -1] > top:
            top = following[top, -1]
        finals = np.arange(np.searchsorted(sums, min(max(peak.min(), least.min()), sums[top])), top + 1)
        denominator = self.partials.leave(sums[finals])
        # By term, case, final denominator and coordinate.
        occurs = ~np.isnan(values["low"][:, :, None]) & (terms[:, None] <= denominator)[:, None, :, None]
        ends, unsure = [], np.zeros((values.shape[1], len(finals)), bool)
        for direction, end in zip(self._directions, ("low", "high")):
            products = forward.products(terms[:, None, None], denominator, values[end][:, :, None])
            unsure |= (occurs & ~np.isfinite(products)).any(axis=(0, 3))
            ranks = direction.rank(np.where(occurs, np.where(np.isfinite(products), products, 0), np.nan))
            peaks = ranks * (terms[:, None] >= peak)[..., None, None]
            reached = self._walk(direction, following[: top + 1], ranks, peaks)[
                finals, :, np.arange(len(finals))
            ]
            ends.append(direction.values[reached].swapaxes(0, 1))
        possible = ~np.isnan(ends[0]) & (sums[finals] >= least[:, None])[..., None]
        low, high = (forward.normalise(self.partials.leave(end), denominator) for end in ends)
        unsure = unsure[..., None] | np.isnan(low) | np.isnan(high)
        return np.where(possible, np.where(unsure, ANYTHING, box(low, high)), NOTHING)

    def _walk(self, direction: _Direction, following: Array, ranks: Array, peaks: Array) -> Array:
        """By running denominator: the greatest rank of a numerator that has had one of the `peaks`."""
        before, after = np.zeros((2, len(following), *ranks.shape[1:]), np.uint8)
        before[0], any_term, peak_term = direction.rank(np.zeros(1)), _Ranges(ranks), _Ranges(peaks)
        lowest_peak = peaks.any(axis=(1, 2, 3)).argmax()
        for now, targets in enumerate(following):
            if not before[now].any() and not after[now].any():
                continue
            first = np.flatnonzero(np.diff(targets, prepend=-1))
            end, target = np.append(first[1:], len(targets)), targets[first]
            best, absorbs = any_term.maxima(first, end), target[0] == now
            for state in (before, after):
                if state[now].any():
                    if absorbs:
                        state[now] = direction.add_at_will(state[now], best[0])
                    state[target] = np.maximum(state[target], direction.add(state[now], best))
                if state is before:
                    some = end > lowest_peak
                    moved = direction.add(before[now], peak_term.maxima(first[some], end[some]))
                    after[target[some]] = np.maximum(after[target[some]], moved)
        return np.asarray(after)
