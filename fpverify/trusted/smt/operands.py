"""The operands on which a circuit is tried, as bit patterns: all of them if they are few, else the boundaries.

A rounding circuit has few ways to go wrong. It finds a leading bit, shifts by a difference of exponents, keeps a
sticky bit, breaks a tie, carries into the next binade, and underflows or overflows. The cases here take each of
those at every position or distance, and seeded random ones are added.
"""

import itertools
import random
from collections.abc import Iterable, Iterator

from fpverify.trusted.arithmetic.formats import Format
from fpverify.trusted.smt.mpfr import infinity, sign_bit

EXHAUSTIVE_BITS = 16
"""All operands are tried if they have at most so many bits together."""

_RANDOM_CASES = 2048


def _code(target: Format, power: int, mantissa: int) -> int:
    """1.mantissa * 2**power, cut short if it is subnormal and held within the finite values."""
    exponent = power + target.bias
    if exponent < 1:
        return max(1, ((1 << target.mantissa_bits) + mantissa) >> 1 - exponent)
    return min((exponent << target.mantissa_bits) + mantissa, infinity(target) - 1)


def _edge_mantissas(target: Format) -> list[int]:
    """Both edges of a binade and their neighbours, and its middle."""
    end = 1 << target.mantissa_bits
    return [0, 1, end // 2, end - 2, end - 1]


def _tie_mantissas(target: Format) -> Iterator[int]:
    """For each position: a tie there after an even and after an odd bit, and one unit to each side of it."""
    for position, kept, nudge in itertools.product(range(target.mantissa_bits), (0, 2), (-1, 0, 1)):
        yield ((kept + 1 << position) + nudge) % (1 << target.mantissa_bits)


def _powers(target: Format) -> range:
    """The binades, those of the subnormals included."""
    return range(1 - target.bias - target.mantissa_bits, target.bias + 1)


def _landmarks(target: Format) -> list[int]:
    """Zero, the ends of the subnormals and of the normals, the neighbours of 1, inf and NaN, with both signs."""
    normal, one, top = 1 << target.mantissa_bits, target.bias << target.mantissa_bits, infinity(target)
    sizes = [0, 1, 2, 3, normal - 1, normal, normal + 1, one - 1, one, one + 1, top - 1, top, top + 1]
    return [*sizes, *(sign_bit(target) + size for size in sizes), sign_bit(target) - 1]


def singles(source: Format, target: Format) -> list[int]:
    """For a root, or a conversion to `target`."""
    if source.bits <= EXHAUSTIVE_BITS:
        return list(range(1 << source.bits))
    chance = random.Random(0)
    sizes = [
        _code(source, power, mantissa) for power in _powers(source) for mantissa in _edge_mantissas(source)
    ]
    # Ties matter most where the target's precision changes: among its subnormals, and at its largest binade.
    critical = {
        0,
        1,
        *(end + step for end in (_powers(target)[0], 1 - target.bias) for step in (-2, -1, 0, 1)),
    }
    for power in sorted({*critical, target.bias}):
        sizes += [_code(source, power, mantissa) for mantissa in _tie_mantissas(source)]
    for power in range(_powers(target)[0], 1 - target.bias):
        half = source.mantissa_bits - (power - _powers(target)[0]) - 1
        ties = ((kept << max(half, 0)) + nudge for kept in (1, 3) for nudge in (-1, 0, 1))
        sizes += [_code(source, power, mantissa % (1 << source.mantissa_bits)) for mantissa in ties]
    dropped = max(source.mantissa_bits - target.mantissa_bits, 1)
    overflowing = (1 << source.mantissa_bits) - (1 << dropped - 1)
    sizes += [_code(source, target.bias, overflowing) + nudge for nudge in (-1, 0, 1)]
    sizes += [chance.getrandbits(source.bits - 1) for _ in range(_RANDOM_CASES)]
    return [*_landmarks(source), *sizes, *(sign_bit(source) + size for size in sizes)]


def _sums(target: Format) -> Iterator[tuple[int, int]]:
    """Every distance of exponents at which bits meet, and every number of bits that can cancel."""
    edges, width = _edge_mantissas(target), target.mantissa_bits
    for power in (1 - target.bias, min(width + 2 - target.bias, target.bias), 0, target.bias):
        for distance, mantissa in itertools.product(range(width + 4), (edges[0], edges[1], edges[-1])):
            for other in edges[:3]:
                yield _code(target, power, mantissa), _code(target, power - distance, other)
        yield from ((_code(target, power, 1 << bit), _code(target, power, 0)) for bit in range(width))
    yield from ((_code(target, target.bias, 1), _code(target, power, 1)) for power in _powers(target))


def _products(target: Format) -> Iterator[tuple[int, int]]:
    """Each binade against the extreme ones, and against those that take the result to an end of the range.

    Subnormals also meet each other in every size, since a circuit adds up their leading zeros.
    """
    edges, powers = _edge_mantissas(target), _powers(target)
    mantissas = itertools.cycle(itertools.product(edges, edges))
    for power, partner in itertools.product(powers[: target.mantissa_bits + 1], repeat=2):
        yield from ((_code(target, power, edge), _code(target, partner, edge)) for edge in (0, edges[-1]))
    for power in powers:
        for edge, partner in itertools.product(edges, (powers[0], 0, powers[-1])):
            yield _code(target, power, edge), _code(target, partner, edges[2])
        for end, step in itertools.product((powers[0], 1 - target.bias, target.bias), (-1, 0, 1)):
            for partner in (end + step - power, power - end - step):
                mantissa, other = next(mantissas)
                yield _code(target, power, mantissa), _code(target, partner, other)
    for mantissa, other in itertools.product(_tie_mantissas(target), edges):
        yield _code(target, 0, mantissa), _code(target, 0, other)


def _neighbours(target: Format) -> Iterator[tuple[int, int]]:
    """Values that are equal, or differ in one bit."""
    for code in _landmarks(target):
        yield from ((code, code ^ 1 << bit >> 1) for bit in range(target.bits + 1))


def pairs(operation: str, target: Format) -> Iterable[tuple[int, ...]]:
    """For `add`, `mul`, `div` or `compare`."""
    if 2 * target.bits <= EXHAUSTIVE_BITS:
        return itertools.product(range(1 << target.bits), repeat=2)
    chance, sign = random.Random(0), sign_bit(target)
    boundaries = {"add": _sums, "mul": _products, "div": _products, "compare": _neighbours}[operation]
    found = list(itertools.product(_landmarks(target), repeat=2))
    for a, b in boundaries(target):
        flip = sign * chance.getrandbits(1)
        found += [(a ^ flip, b ^ flip), (b ^ flip, a ^ flip ^ sign)]
    for _ in range(_RANDOM_CASES):
        a = chance.getrandbits(target.bits)
        nearby = (
            a
            ^ chance.getrandbits(min(target.mantissa_bits + 3, target.bits - 1))
            ^ sign * chance.getrandbits(1)
        )
        found += [(a, chance.getrandbits(target.bits)), (a, nearby)]
    return found
