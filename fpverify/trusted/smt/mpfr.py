"""IEEE 754 operations on bit patterns of any format, by MPFR, which shares no code with Z3 or the simulator."""

import functools
from collections.abc import Sequence
from typing import Any

import gmpy2

from fpverify.trusted.arithmetic.formats import Format

_MODES = {
    "nearest-even": gmpy2.RoundToNearest,
    "up": gmpy2.RoundUp,
    "down": gmpy2.RoundDown,
    "zero": gmpy2.RoundToZero,
}


def sign_bit(target: Format) -> int:
    return 1 << target.bits - 1


def infinity(target: Format) -> int:
    return sign_bit(target) - (1 << target.mantissa_bits)


def _context(target: Format, rounding: int, extra_bits: int = 0) -> Any:
    precision = target.mantissa_bits + 1 + extra_bits
    least = 3 - target.bias - precision
    return gmpy2.context(
        precision=precision, emax=target.bias + 1, emin=least, subnormalize=True, round=rounding
    )


def _number(code: int, source: Format) -> Any:
    negative, size = divmod(code, sign_bit(source))
    exponent, mantissa = divmod(size, 1 << source.mantissa_bits)
    exact = gmpy2.context(precision=source.mantissa_bits + 1)
    if size > infinity(source):
        return gmpy2.nan()
    if size == infinity(source):
        result = gmpy2.inf()
    else:
        significand = gmpy2.mpfr(mantissa + ((exponent > 0) << source.mantissa_bits), exact.precision)
        result = exact.mul(significand, exact.exp2(max(exponent, 1) - source.bias - source.mantissa_bits))
    return exact.minus(result) if negative else result


def numbers(codes: Sequence[int], source: Format) -> list[Any]:
    known = {code: _number(code, source) for code in set(codes)}
    return [known[code] for code in codes]


def codes(values: Sequence[Any], target: Format) -> list[int]:
    """The bit patterns of values that the format holds."""
    width, sign, top = target.mantissa_bits, sign_bit(target), infinity(target)

    @functools.cache
    def of_regular(value: Any) -> int:
        whole, scale = map(int, value.as_mantissa_exp())
        power = max(abs(whole).bit_length() - 1 + scale, 1 - target.bias)
        shift = scale + width - power
        significand = abs(whole) << shift if shift >= 0 else abs(whole) >> -shift
        return sign * (whole < 0) + (power + target.bias - 1 << width) + significand

    def of_special(value: Any) -> int:
        return top + 1 if value.is_nan() else sign * value.is_signed() + top * value.is_infinite()

    return [of_regular(value) if value.is_regular() else of_special(value) for value in values]


def results(operation: str, target: Format, mode: str, operands: Sequence[Sequence[Any]]) -> list[Any]:
    """`add`, `mul`, `div`, `sqrt` or `convert` on columns of numbers, each result rounded once."""
    if operation == "convert":
        return results("mul", target, mode, [operands[0], [gmpy2.mpfr(1)] * len(operands[0])])
    if mode != "nearest-away":
        return list(map(getattr(_context(target, _MODES[mode]), operation), *operands))
    # MPFR has no such mode. Truncating to one more bit tells on which side of the midpoint a result is.
    finer = map(getattr(_context(target, gmpy2.RoundToZero, 1), operation), *operands)
    away, one = _context(target, gmpy2.RoundAwayZero), gmpy2.mpfr(1)
    return [away.mul(value, one) for value in finer]
