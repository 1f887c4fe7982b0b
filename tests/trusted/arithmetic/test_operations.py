"""Every operation against MPFR, in the simulator and as a Z3 circuit. `--bits 8` widens the formats."""

import functools
import math

import numpy as np
import pytest
import reference
from circuits import circuit_differs, clauses_differ
from helpers import equal
from reference import ROUNDINGS, Reference, values_of

from fpverify.trusted.arithmetic.formats import Arithmetic, Format
from fpverify.trusted.arithmetic.operations import Numbers
from fpverify.trusted.arithmetic.rounding import Rounder, all_values, from_bits, round_weights

BINARY = {
    "add": lambda ops, a, b: ops.add(a, b),
    "sub": lambda ops, a, b: ops.sub(a, b),
    "mul": lambda ops, a, b: ops.mul(a, b),
    "div": lambda ops, a, b: ops.div(a, b),
    "max": lambda ops, a, b: ops.max(np.stack([a, b])),
}


@functools.cache
def oracle(operation, name, mode):
    values = values_of(name)
    if operation in ("exp", "sqrt"):
        return np.array([reference.apply(operation, name, mode, a) for a in values])
    if operation == "relu":
        return np.array([0.0 if a < 0 else a for a in values])
    if operation == "max":
        return np.array([[math.nan if a != a or b != b else max(a, b) for b in values] for a in values])
    return np.array([[reference.apply(operation, name, mode, a, b) for b in values] for a in values])


@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize("operation", [*BINARY, "exp", "relu"])
@pytest.mark.sampled
def test_every_operand(small_format, mode, operation):
    values, table = np.array(values_of(small_format)), oracle(operation, small_format, mode)
    build = BINARY.get(operation) or (lambda ops, x: getattr(ops, operation)(x))
    numbers = Numbers(Arithmetic.parse({"format": small_format, "rounding": mode}))
    assert equal(build(numbers, *np.meshgrid(*[values] * table.ndim, indexing="ij")), table)
    assert not circuit_differs(small_format, {"rounding": mode}, build, table)
    assert not clauses_differ(small_format, {"rounding": mode}, build, table)


@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize(
    "settings", [{"sum": "exact"}, {"accumulator": "e6m6"}, {"accumulator": "bfloat16"}], ids=str
)
@pytest.mark.sampled
def test_every_sum_of_two_through_a_wider_format(small_format, mode, settings):
    arithmetic = {"format": small_format, "rounding": mode, **settings}
    summer, values = (
        Reference({"arithmetic": arithmetic, "alphabet": [], "special": []}),
        values_of(small_format),
    )
    table = np.array([[summer.sum([a, b]) for b in values] for a in values])
    assert equal(
        Numbers(Arithmetic.parse(arithmetic)).sum(np.array(np.meshgrid(values, values, indexing="ij"))), table
    )
    assert not circuit_differs(small_format, arithmetic, lambda ops, a, b: ops.sum(np.stack([a, b])), table)


@pytest.mark.parametrize("mode", ROUNDINGS)
def test_every_root(small_format, mode):
    table, rounder = oracle("sqrt", small_format, mode), Rounder(Format.parse(small_format), mode)
    assert equal(rounder.sqrt(np.array(values_of(small_format))), table)
    assert not clauses_differ(small_format, {"rounding": mode}, lambda ops, x: ops.sqrt(x), table)
    assert not circuit_differs(small_format, {"rounding": mode}, lambda ops, x: ops.sqrt(x), table)


def through_float32(ops, x):
    """x / 3 in float32, which then has to be rounded."""
    wide = ops.under(Arithmetic.parse({"format": "float32", "rounding": ops.arithmetic.rounding}))
    return ops.cast(wide.mul(wide.cast(x), wide.constant(1 / 3)))


def extremes_of(target):
    """Subnormals of every size, the ends of the range, and some values between."""
    tiny = [bits for k in range(target.mantissa_bits + 1) for bits in (1 << k, (2 << k) - 1)]
    some = np.random.default_rng(0).integers(2**target.bits, size=20)
    sizes = from_bits(np.array([*tiny, *some]), target).tolist()
    return [*sizes, *(-x for x in sizes[:8]), 0.0, 1.0, target.largest, math.inf]


def differing_circuits(name, mode):
    settings, values = {"format": name, "rounding": mode}, extremes_of(Format.parse(name))
    cases = {key: (settings, BINARY[key], 2) for key in ("add", "mul", "div")}
    cases |= {"sqrt": (settings, lambda ops, x: ops.sqrt(x), 1), "convert": (settings, through_float32, 1)}
    if Format.parse(name).exponent_bits < 5:
        fused = settings | {"products": "fused"}
        cases["fused"] = (fused, lambda ops, a, b: ops.dot(a[..., None], b[..., None], a), 2)
    for key, (arithmetic, build, arity) in cases.items():
        table = build(Numbers(Arithmetic.parse(arithmetic)), *np.meshgrid(*[values] * arity, indexing="ij"))
        if circuit_differs(name, arithmetic, build, table, values):
            yield key


@pytest.mark.parametrize(("name", "mode"), [*zip(("e2m3", "e3m5", "e4m9", "e5m17", "e3m8"), ROUNDINGS)])
@pytest.mark.sampled
def test_circuits_where_the_mantissa_is_long_for_the_exponent(name, mode):
    assert list(differing_circuits(name, mode)) == []


@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize("name", ["e4m2", "e5m2"])
@pytest.mark.sampled
def test_addition_where_the_exponent_is_wider_than_the_significand(name, mode):
    assert not circuit_differs(name, {"rounding": mode}, BINARY["add"], oracle("add", name, mode))


def test_the_comparisons_notice_one_wrong_entry():
    table = oracle("mul", "e2m2", "up").copy()
    table[9, 7] = -table[9, 7]
    assert circuit_differs("e2m2", {"rounding": "up"}, BINARY["mul"], table)
    assert clauses_differ("e2m2", {"rounding": "up"}, BINARY["mul"], table)


@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize("name", ["e5m2", "e8m2", "e2m23", "e6m12", "float16", "bfloat16", "float32"])
def test_random_operands_of_wide_formats(name, mode):
    target, random = Format.parse(name), np.random.default_rng(0)
    a, b = from_bits(random.integers(2**target.bits, size=(2, 600)), target)
    with np.errstate(all="ignore"):
        b[::2] = round_weights(a[::2] * random.choice([-1, 1, 2.0**-target.mantissa_bits / 2], 300), target)
    small = round_weights(random.normal(size=600) * 2.0 ** random.integers(-30, 7, 600), target)
    rounder = Rounder(target, mode)
    assert equal(rounder.sqrt(a), [reference.apply("sqrt", name, mode, x) for x in a.tolist()])
    for operation in ("add", "mul", "div"):
        expected = [reference.apply(operation, name, mode, x, y) for x, y in zip(a.tolist(), b.tolist())]
        assert equal(getattr(rounder, operation)(a, b), expected)
    for x in (a, small):
        assert equal(rounder.exp(x), [reference.apply("exp", name, mode, v) for v in x.tolist()])


@pytest.mark.parametrize("mode", ["nearest-even", "up"])
def test_exp_of_every_float16(mode):
    values = all_values(Format.parse("float16"))
    expected = [reference.apply("exp", "float16", mode, x) for x in values.tolist()]
    assert equal(Rounder(Format.parse("float16"), mode).exp(values), expected)


@pytest.mark.parametrize("mode", ROUNDINGS)
def test_exp_next_to_a_rounding_boundary(mode):
    """exp(k/2**24) is within 2**-45 of a float32 value or midpoint, too close for the float64 estimate."""
    arguments = [k * 2.0**-24 for k in range(-4, 5)]
    expected = [reference.apply("exp", "float32", mode, x) for x in arguments]
    assert equal(Rounder(Format.parse("float32"), mode).exp(np.array(arguments)), expected)


def test_weights_are_rounded_once():
    just_above_a_tie = 1 + 2.0**-11 + 2.0**-40
    values = np.array([just_above_a_tie, 65519.99, 65520, 1e308, 2.0**-25, 5e-324])
    assert equal(
        round_weights(values, Format.parse("float16")), [1 + 2.0**-10, 65504, math.inf, math.inf, 0, 0]
    )
