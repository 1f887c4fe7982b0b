"""Formats of up to 8 bits, whose values fit in a byte and whose operations are look-ups."""

import functools
import itertools
from collections.abc import Callable, Iterable

import numpy as np

from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.arithmetic.formats import Arithmetic, Format
from fpverify.trusted.arithmetic.rounding import Rounder, all_values


class Codes:
    """The values of a format, numbered in rising order. NaN comes last."""

    def __init__(self, target: Format) -> None:
        self.values = np.append(all_values(target), np.nan)
        # The sign, exponent and first mantissa bits of a float64 tell the values apart.
        self._by_bits = np.full(2**17, len(self.values) - 1, np.uint8)
        for values in (self.values, np.where(self.values == 0, -0.0, self.values)):
            self._by_bits[self._leading(values)] = np.arange(len(values))

    @staticmethod
    def _leading(values: Array) -> Array:
        return (np.asarray(values, np.float64).view(np.uint64) >> np.uint64(47)).view(np.int64)

    def of(self, values: Array) -> Array:
        """Each must be NaN or a value of the format."""
        return np.asarray(self._by_bits.take(self._leading(values)))

    def table(self, operation: Callable[[Array, Array], Array]) -> Array:
        """The code of a result, at the place `right << 8 | left` of its operands' codes."""
        table, size = np.zeros((256, 256), np.uint8), len(self.values)
        table[:size, :size] = self.of(operation(self.values, self.values[:, None]))
        return table.ravel()


codes = functools.cache(Codes)


def has_table(arithmetic: Arithmetic, weight: Array) -> bool:
    narrow = arithmetic.accumulator == arithmetic.format and arithmetic.format.bits <= 8
    return narrow and arithmetic.sum == "sequential" and not arithmetic.fused and weight.size <= 2**10


@functools.cache
def _sums(target: Format, rounding: str) -> Array:
    return codes(target).table(Rounder(target, rounding).add)


class AffineTable:
    """An affine map with these exact weights, where `has_table` holds."""

    def __init__(self, arithmetic: Arithmetic, weight: Array, bias: Array | None) -> None:
        self._codes, self._sums = codes(arithmetic.format), _sums(arithmetic.format, arithmetic.rounding)
        rounder, values = Rounder(arithmetic.format, arithmetic.rounding), self._codes.values
        self._products = (
            self._codes.of(rounder.mul(weight.T[:, None], values[:, None])).astype(np.uint16) << 8
        )
        """By input, operand and output."""
        self._rising = weight.T[:, None] >= 0
        self._bias = self._codes.of(np.zeros(len(weight)) if bias is None else bias).astype(np.uint16) << 8

    def _total(self, terms: Iterable[Array], bias: Array) -> Array:
        total = self._codes.of(np.zeros(1))
        for term in itertools.chain(terms, [bias]):
            total = self._sums.take(term | total)
        return np.asarray(self._codes.values.take(total))

    def at(self, rows: Array) -> Array:
        operands = self._codes.of(rows.T)
        return self._total((table.take(x, axis=0) for table, x in zip(self._products, operands)), self._bias)

    @functools.cached_property
    def _by_end(self) -> tuple[Array, Array]:
        """What an operand's lower end gives to the least results and then the greatest, and its upper end."""
        rising, falling = self._products * self._rising, self._products * ~self._rising
        return np.concatenate([rising, falling], axis=2), np.concatenate([falling, rising], axis=2)

    def ends(self, low: Array, high: Array) -> list[Array]:
        """For rows of intervals, the results at the corners where every product is least, and greatest."""
        terms = (
            from_low.take(lower, axis=0) | from_high.take(upper, axis=0)
            for from_low, from_high, lower, upper in zip(
                *self._by_end, self._codes.of(low.T), self._codes.of(high.T)
            )
        )
        return np.split(self._total(terms, np.tile(self._bias, 2)), 2, axis=1)
