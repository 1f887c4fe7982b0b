"""Trying an FPSort expression on the Z3 that is installed, against MPFR.

Z3's floating-point circuits have been wrong in more than one release, each time for some formats only. So nothing
is taken from a list or from another version: an expression is bit-blasted in this process, and its gates must give
MPFR's bits on every operand of `operands.py`. Z3's constant folding, which is other code, must do so on a sample.
"""

from collections.abc import Callable, Sequence
from typing import Any

from fpverify.trusted.arithmetic.formats import Format
from fpverify.trusted.smt import gates, mpfr, operands, text

_FOLDED_CASES = 96

PREDICATES: dict[str, Callable[[Any, Any], bool]] = {
    "(fp.lt a b)": lambda a, b: bool(a < b),
    "(fp.leq a b)": lambda a, b: bool(a <= b),
    "(fp.gt a b)": lambda a, b: bool(a > b),
    "(fp.geq a b)": lambda a, b: bool(a >= b),
    "(fp.eq a b)": lambda a, b: bool(a == b),
    "(= a b)": lambda a, b: bool(a.is_signed() == b.is_signed() if a == b else a.is_nan() and b.is_nan()),
}
PROPERTIES: dict[str, Callable[[Any], bool]] = {
    "(fp.isNaN a)": lambda a: bool(a.is_nan()),
    "(fp.isInfinite a)": lambda a: bool(a.is_infinite()),
    "(fp.isZero a)": lambda a: bool(a.is_zero()),
    "(fp.isNegative a)": lambda a: bool(a.is_signed() and not a.is_nan()),
    "(fp.isPositive a)": lambda a: bool(not a.is_signed() and not a.is_nan()),
    "(fp.lt a (fp.neg a))": lambda a: bool(a < 0),
    "(fp.eq a (fp.abs a))": lambda a: bool(a >= 0),
    "(= (fp.abs a) (ite (fp.isNegative a) (fp.neg a) a))": lambda _: True,
}
"""Between them, these use every operator that queries have and that does not round."""


class _Column:
    """One float of each case: as wires into a circuit, or as a literal."""

    def __init__(self, name: str, codes: Sequence[int], target: Format) -> None:
        self.name, self.codes, self.format = name, codes, target
        self.wires = gates.wires(name, codes, target.bits)

    def symbolic(self) -> str:
        sign, *rest = self.wires
        exponent, mantissa = rest[: self.format.exponent_bits], rest[self.format.exponent_bits :]
        return f"(fp (ite {sign} #b1 #b0) {gates.bit_vector(exponent)} {gates.bit_vector(mantissa)})"

    def literal(self, case: int) -> str:
        bits, cut = f"{self.codes[case]:0{self.format.bits}b}", 1 + self.format.exponent_bits
        return f"(fp #b{bits[0]} #b{bits[1:cut]} #b{bits[cut:]})"


def _holds(formula: str, columns: Sequence[_Column], truth: Sequence[bool]) -> bool:
    """Whether Z3 gives the formula this truth value in each case, both as gates and by folding."""

    def bound(values: Sequence[str]) -> str:
        return f"(let ({' '.join(f'({c.name} {value})' for c, value in zip(columns, values))}) {formula})"

    inputs = {name: wire for column in columns for name, wire in column.wires.items()}
    try:
        output = gates.run(bound([column.symbolic() for column in columns]), inputs)
    except gates.GateError:
        return False
    (expected,) = gates.wires("", truth, 1).values()
    if (output ^ expected) & ((1 << len(truth)) - 1):
        return False
    sample = range(0, len(truth), len(truth) // _FOLDED_CASES | 1)
    ground = {case: bound([column.literal(case) for column in columns]) for case in sample}
    return gates.folds_to_true(
        text.all_of(f if truth[case] else text.negate(f) for case, f in ground.items())
    )


def _operands(operation: str, source: Format, target: Format) -> list[_Column]:
    if operation in ("sqrt", "convert"):
        return [_Column("a", operands.singles(source, target), source)]
    return [
        _Column(name, codes, source) for name, codes in zip("ab", zip(*operands.pairs(operation, source)))
    ]


def computes(expression: str, operation: str, source: Format, target: Format, mode: str) -> bool:
    """Whether an expression over `a`, or `a` and `b`, is this operation. It relies on `compares(target)`."""
    columns = _operands(operation, source, target)
    results = mpfr.results(
        operation, target, mode, [mpfr.numbers(column.codes, source) for column in columns]
    )
    expected = _Column("r", mpfr.codes(results, target), target)
    return _holds(f"(= {expression} r)", [*columns, expected], [True] * len(results))


def compares(target: Format) -> bool:
    """Whether comparisons, tests, signs and choices are right in this format."""
    columns = _operands("compare", target, target)
    a, b = (mpfr.numbers(column.codes, target) for column in columns)
    if not all(_holds(formula, columns, list(map(test, a, b))) for formula, test in PREDICATES.items()):
        return False
    alone = _Column("a", sorted(set(columns[0].codes)), target)
    values = mpfr.numbers(alone.codes, target)
    return all(_holds(formula, [alone], list(map(test, values))) for formula, test in PROPERTIES.items())
