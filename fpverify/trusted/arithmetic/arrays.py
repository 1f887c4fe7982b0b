"""Array types, and exact numbering of the distinct rows of a matrix."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
"""Floats of a format held as float64, boxes, solver terms, indices or masks."""

RANGE = np.dtype([("low", np.float64), ("high", np.float64)])
"""A weight that stands for every value between two ends."""


def flat(values: Array) -> Array:
    """One row for each entry of the first axis."""
    return values.reshape(len(values), int(np.prod(values.shape[1:])))


def ranges(first: Array, end: Array) -> tuple[Array, Array]:
    """For every number from each `first` to below its `end`: which range it is from, and the number."""
    sizes = end - first
    which = np.repeat(np.arange(len(sizes)), sizes)
    return which, np.arange(len(which)) + (end - np.cumsum(sizes))[which]


def pack(*columns: Array) -> Array:
    """Rows of 32-bit words that are equal exactly when the values are, with one zero and one NaN.

    Floats must belong to a format, so that float32 holds them. Integers must fit in 32 bits.
    """
    words = []
    for column in columns:
        if column.dtype.names:
            words.append(pack(*(column[name] for name in column.dtype.names)))
        elif column.dtype.kind == "f":
            single = flat(column).astype(np.float32) + np.float32(0)
            single[np.isnan(single)] = np.nan
            words.append(single.view(np.int32))
        else:
            words.append(flat(column).astype(np.int32, copy=False))
    return np.concatenate(words, axis=1)


def unpack(words: Array) -> Array:
    """The floats that `pack` stored in these words."""
    return np.ascontiguousarray(words).view(np.float32).astype(np.float64)


def same(a: Array, b: Array) -> Array:
    """Equality under which NaN equals NaN."""
    result: Array = (a == b) | (np.isnan(a) & np.isnan(b))
    return result


def _any_in_row(mask: Array) -> Array:
    """NumPy reduces short rows slowly."""
    return np.asarray(functools.reduce(np.logical_or, mask.T) if 0 < mask.shape[1] <= 8 else mask.any(axis=1))


class RowIndex:
    """A growing set of packed rows, numbered from 0. Hashes only place rows; whole rows are compared."""

    def __init__(self, width: int) -> None:
        self._rows: Array = np.empty((64, width), np.int32)
        self._slots: Array = np.full(256, -1, np.int32)
        odd = np.arange(1, 2 * width, 2, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        self._mixers = (odd ^ (odd >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9) | np.uint64(1)
        self.size = 0

    @property
    def rows(self) -> Array:
        return self._rows[: self.size]

    def add(self, rows: Array) -> Array:
        """The number of each row. Rows not seen before get the next free numbers."""
        self._reserve(self.size + len(rows))
        numbers = np.empty(len(rows), np.int32)
        waiting, slot = np.arange(len(rows)), self._home(rows)
        while len(waiting):
            free = np.flatnonzero(self._slots[slot] < 0)
            claim = -2 - free
            self._slots[slot[free]] = claim
            winners = free[self._slots[slot[free]] == claim]
            end = self.size + len(winners)
            self._slots[slot[winners]] = np.arange(self.size, end)
            self._rows[self.size : end] = rows.take(winners, axis=0)
            self.size = end
            found = self._slots[slot]
            numbers[waiting] = found
            missed = np.flatnonzero(_any_in_row(self._rows.take(found, axis=0) != rows))
            waiting, rows = waiting[missed], rows.take(missed, axis=0)
            slot = (slot[missed] + 1) & (len(self._slots) - 1)
        return numbers

    def _home(self, rows: Array) -> Array:
        mixed = rows.view(np.uint32).astype(np.uint64) @ self._mixers
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x94D049BB133111EB)
        slot: Array = (mixed >> np.uint64(65 - len(self._slots).bit_length())).astype(np.intp)
        return slot

    def _reserve(self, count: int) -> None:
        if count > len(self._rows):
            grown = np.empty((count + count // 2, self._rows.shape[1]), np.int32)
            grown[: self.size] = self.rows
            self._rows = grown
        if 2 * count <= len(self._slots):
            return
        self._slots = np.full(1 << (3 * count).bit_length(), -1, np.int32)
        for first in range(0, self.size, 2**16):
            waiting = np.arange(first, min(first + 2**16, self.size))
            slot = self._home(self._rows[waiting])
            while len(waiting):
                free = self._slots[slot] < 0
                self._slots[slot[free]] = waiting[free]
                missed = self._slots[slot] != waiting
                waiting, slot = waiting[missed], (slot[missed] + 1) & (len(self._slots) - 1)


def distinct(*columns: Array) -> tuple[Array, Array]:
    """Group equal rows: the first row of each group, in order, and each row's group."""
    rows = pack(*columns)
    index = RowIndex(rows.shape[1])
    blocks = [index.add(rows[i : i + 2**15]) for i in range(0, len(rows), 2**15)]
    numbers = np.concatenate([np.empty(0, np.int32), *blocks])
    first = np.full(index.size, len(rows))
    np.minimum.at(first, numbers, np.arange(len(rows)))
    order = np.argsort(first)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return first[order], rank[numbers]


def read_only(array: Array) -> Array:
    """A view for code that is not trusted."""
    view = array.view()
    view.flags.writeable = False
    return view
