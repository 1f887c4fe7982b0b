"""Correctly rounded operations on float64 arrays that hold values of a narrower format.

With at most 24 significant bits, a product is exact in float64, and a float64 quotient or root never lands on or
across a rounding boundary by mistake. A float64 sum can, so its error is kept in the last bit ("round to
odd"). The sign of a zero result is not specified, since it never reaches a token.
"""

import decimal
import struct

import numpy as np

from fpverify.errors import InputError
from fpverify.trusted.arithmetic import compiled
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.arithmetic.formats import CHOICES, FLOAT32, Format

quiet = np.errstate(all="ignore")
"""Decorates functions for which inf and NaN are ordinary results."""

_EXPONENT_FIELD = np.int64(0x7FF << 52)
_JUST_UNDER_HALF = float(np.nextafter(0.5, 0))


def require_ieee_mode() -> None:
    """All the arithmetic here is the processor's, and any library in the process can change how that rounds."""
    least_subnormal = np.array([1], np.int64).view(np.float64)
    with np.errstate(all="ignore"):
        doubled = least_subnormal + least_subnormal
    if doubled.view(np.int64)[0] != 2:
        raise InputError(
            "the processor is set to flush subnormal numbers to zero, which would change the results; "
            "call torch.set_flush_denormal(False) first, or do without the library that sets it"
        )
    ulp = np.finfo(np.float64).eps
    if (1 + np.array([0.25, 0.75]) * ulp != [1, 1 + ulp]).any():
        raise InputError("the processor is set not to round to nearest, which would change the results")


def binade(x: Array) -> Array:
    """The greatest power of two that is at most |x|: 0 for 0, inf for inf and NaN."""
    result: Array = (x.view(np.int64) & _EXPONENT_FIELD).view(np.float64)
    return result


def product_to_odd(factors: Array, counts: Array) -> Array:
    """A float64 times a whole number below 2**26. Where that is inexact, the neighbour whose last bit is 1.

    Such a value is never a tie of a narrower format, so it rounds to that format as the exact product does. The factor
    is cut into its first 26 bits and the other 27. Their products are exact, and give the error of the rounded one.
    """
    head = (factors.view(np.int64) >> 27 << 27).view(np.float64)
    product = factors * counts
    error = (head * counts - product) + (factors - head) * counts
    is_even = product.view(np.int64) & 1 == 0
    return np.where((error != 0) & is_even, np.nextafter(product, np.copysign(np.inf, error)), product)


def _round_half_away(x: Array) -> Array:
    result: Array = np.trunc(x + np.copysign(_JUST_UNDER_HALF, x))
    return result


class Rounder:
    """The operations of one format under one rounding mode. With `fused`, a term may be any exact product."""

    def __init__(self, target: Format, mode: str, fused: bool = False) -> None:
        self.format, self.mode, self.fused = target, mode, fused
        self._to_integer = {
            "nearest-even": np.rint,
            "nearest-away": _round_half_away,
            "up": np.ceil,
            "down": np.floor,
            "zero": np.trunc,
        }[mode]
        self._directed = not mode.startswith("nearest")
        self._floor = -target.largest if mode in ("up", "zero") else -np.inf
        self._ceiling = target.largest if mode in ("down", "zero") else np.inf
        self._native = target == FLOAT32 and mode == "nearest-even"
        sums_exactly = 2 * target.largest / target.least <= 2.0**53
        self._keeps_error = fused or (self._directed and not sums_exactly)
        self._top, self._epsilon = 2.0 ** (target.bias + target.is_hardware), 2.0**-target.mantissa_bits
        limits = target.largest, target.beyond, self._floor, self._ceiling
        sizes = target.least_normal, self._top, self._epsilon, *limits
        self.fields = struct.pack("9d", *sizes, CHOICES["rounding"].index(mode), self._keeps_error)
        """For the compiled loops."""

    @quiet
    def round(self, x: Array) -> Array:
        return self._round(np.asarray(x, np.float64))

    def _round(self, x: Array) -> Array:
        if compiled.loops:
            return compiled.rounded(self.fields, x)
        if self._native:
            return x.astype(np.float32).astype(np.float64)
        if self._directed:
            x = np.where(np.isinf(x), x, np.minimum(np.maximum(x, self._floor), self._ceiling))
        ulp = np.minimum(np.maximum(binade(x), self.format.least_normal), self._top)
        ulp *= self._epsilon
        result: Array = self._to_integer(x / ulp)  # type: ignore[operator]
        result *= ulp
        return np.where(np.abs(result) > self.format.largest, np.copysign(self.format.beyond, result), result)

    @quiet
    def add(self, a: Array, b: Array) -> Array:
        total = a + b
        if self._keeps_error:
            b_share = total - a
            error = (a - (total - b_share)) + (b - b_share)
            inexact_and_even = (np.abs(error) > 0) & (total.view(np.int64) & 1 == 0)
            total = np.where(inexact_and_even, np.nextafter(total, error * np.inf), total)
        return self._round(total)

    @quiet
    def mul(self, a: Array, b: Array) -> Array:
        return self._round(a * b)

    @quiet
    def div(self, a: Array, b: Array) -> Array:
        return self._round(a / b)

    @quiet
    def sqrt(self, x: Array) -> Array:
        return self._round(np.sqrt(x))

    @quiet
    def exp(self, x: Array) -> Array:
        """Round a float64 estimate, unless a boundary lies within 256 of its ulps: then use 60 digits."""
        x = np.asarray(x, np.float64)
        # In every format, exp is constant below -120, above 100, and on each side of 0 within 2**-30.
        argument = np.copysign(np.maximum(np.abs(np.clip(x, -120, 100)), 2.0**-30), x)
        estimate = np.exp(argument)
        result = np.array(self._round(estimate * (1 - 2.0**-44)))
        for i in np.flatnonzero(result < self._round(estimate * (1 + 2.0**-44))):
            result.flat[i] = self._round(np.asarray(_exp_to_odd(float(argument.flat[i]))))
        return np.where(x == 0, 1.0, np.where(np.isinf(x), np.maximum(x, 0), result))


def _exp_to_odd(x: float) -> float:
    precise = decimal.Context(prec=60).exp(decimal.Decimal(x))
    nearest = float(precise)
    if np.float64(nearest).view(np.int64) & 1:
        return nearest
    return float(np.nextafter(nearest, np.inf if precise > decimal.Decimal(nearest) else 0))


def round_weights(weights: Array, target: Format) -> Array:
    """A file's numbers in the format: nearest-even, whatever the rounding mode."""
    return np.asarray(Rounder(target, "nearest-even").round(weights) + 0.0)


def all_values(target: Format) -> Array:
    """Every value but NaN in increasing order, with one zero."""
    magnitudes = from_bits(np.arange(1 << target.bits - 1), target)
    magnitudes = magnitudes[~np.isnan(magnitudes)]
    return np.concatenate([-magnitudes[:0:-1], magnitudes])


@quiet
def from_bits(bits: Array, target: Format) -> Array:
    """The values of bit patterns."""
    width, top = target.mantissa_bits, (1 << target.exponent_bits) - 1
    mantissa, exponent = bits & ((1 << width) - 1), (bits >> width) & top
    size = (mantissa + (exponent > 0) * 2.0**width) * target.least * 2.0 ** np.maximum(exponent - 1, 0)
    size = np.where(size > target.largest, np.where(mantissa == 0, np.inf, np.nan), size)
    return np.where(bits >> (target.bits - 1), -size, size)
