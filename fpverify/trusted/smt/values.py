"""One symbolic float at a time: a constant, a ladder (see `ladders.py`) or an `FPSort` term.

An `FPSort` term carries the values that it can take while those are few, so that its exponential is a
small exact table, and so that a term with one possible value becomes a constant.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.arithmetic.formats import Format
from fpverify.trusted.arithmetic.rounding import Rounder, all_values, quiet
from fpverify.trusted.smt import circuits, ladders, text
from fpverify.trusted.smt.ladders import Ladder
from fpverify.trusted.smt.relaxed import Relaxed, evaluate
from fpverify.trusted.smt.script import Choice

_VALUE_PAIRS = 2**16
_WIDE_LADDER_PAIRS = 2**11
"""Past 8 bits, results seldom coincide, so a larger table makes more clauses than a circuit."""
_TABLE_ENTRIES = 2**11
_MOST_CLAUSES = 1_500_000


@dataclass(frozen=True, eq=False)
class Float:
    format: Format
    name: str
    possible: Array | None = None


Value = Ladder | Float


def is_constant(value: Value) -> bool:
    return isinstance(value, Ladder) and value.is_constant


class Values:
    """With `lowered`, operands with few values stay ladders; without, everything is plain `FPSort`.

    `table_bits` is the widest format for which exp or GELU of an arbitrary value is an exact table. Past that
    it is `relaxed`.
    """

    def __init__(self, base: Format, mode: str, relaxed: Relaxed, lowered: bool, table_bits: int) -> None:
        self.format, self.mode, self.script, self.relaxed = base, mode, relaxed.script, relaxed
        self.lowered, self.table_bits = lowered, table_bits
        self._rounder = Rounder(base, mode)
        self._known: dict[tuple[object, ...], Value] = {}

    def constant(self, number: float, target: Format | None = None) -> Value:
        key = (target or self.format, repr(float(number) + 0.0))
        if key not in self._known:
            values, nan = (np.zeros(1), "true") if np.isnan(number) else (np.array([number + 0.0]), "false")
            self._known[key] = Ladder(key[0], values, ("true", "false"), nan)
        return self._known[key]

    def write(self, value: Value) -> str:
        """Its name or literal as an FPSort term."""
        if isinstance(value, Float):
            return value.name
        return self.script.define(text.sort(value.format), value.as_float())

    def _settled(self, value: Value) -> Value:
        possible = value.possible
        return (
            self.constant(possible[0], value.format) if possible is not None and len(possible) == 1 else value
        )

    @quiet
    def _apply(
        self,
        key: str,
        target: Format,
        compute: Callable[..., Array] | None,
        write: Callable[..., str],
        *operands: Value,
    ) -> Value:
        """`compute` is the operation on numbers, and `write` the same on FPSort terms."""
        if (key, target, *operands) in self._known:
            return self._known[key, target, *operands]
        known = [x.possible for x in operands if x.possible is not None]
        lowered = [x for x in operands if isinstance(x, Ladder) and self.lowered]
        pairs = math.prod(map(len, known))
        few = compute and len(known) == len(operands) and pairs <= _VALUE_PAIRS
        # Two wide ladders make far more clauses than a circuit would, which only a small query can afford.
        affordable = len(self.script.lines) < _MOST_CLAUSES or min(map(len, known), default=0) <= 4
        affordable &= target.bits <= 8 or pairs <= _WIDE_LADDER_PAIRS
        result: Value
        if (
            compute
            and few
            and affordable
            and len(lowered) == len(operands)
            and not all(map(is_constant, operands))
        ):
            x, y, *_ = *lowered, Ladder(target, np.zeros(1), ("true", "false"))
            table = compute(*(x.values[:, None], y.values[None])[: len(operands)])
            result = ladders.apply(self.script, target, table, x, y)
        else:
            possible = np.unique(compute(*np.ix_(*known))) + 0.0 if compute and few else None
            single = possible is not None and len(possible) == 1
            name = "" if single else self.script.define(text.sort(target), write(*map(self.write, operands)))
            result = Float(target, name, possible)
        return self._known.setdefault((key, target, *operands), self._settled(result))

    def add(self, x: Value, y: Value) -> Value:
        target = x.format
        for zero, other in ((x, y), (y, x)):
            if zero is self.constant(0, target):
                return other
        # Only an exact sum has a wider format than float32, and there nothing is rounded.
        compute = (
            Rounder(target, self.mode).add
            if target.fits_float32
            else np.add
            if target.mantissa_bits <= 52
            else None
        )
        return self._apply("add", target, compute, lambda a, b: circuits.add(a, b, target, self.mode), x, y)

    def negative(self, x: Value) -> Value:
        return self._apply("neg", self.format, np.negative, lambda a: f"(fp.neg {a})", x)

    def mul(self, x: Value, y: Value) -> Value:
        return self._apply(
            "mul",
            self.format,
            self._rounder.mul,
            lambda a, b: circuits.mul(a, b, self.format, self.mode),
            x,
            y,
        )

    def div(self, x: Value, y: Value) -> Value:
        return self._apply(
            "div",
            self.format,
            self._rounder.div,
            lambda a, b: circuits.div(a, b, self.format, self.mode),
            x,
            y,
        )

    def exact_product(self, x: Value, y: Value) -> Value:
        write = functools.partial(circuits.exact_product, source=self.format, mode=self.mode)
        return self._apply("product", circuits.product_format(self.format), np.multiply, write, x, y)

    def add_fused(self, partial: Value, term: Value) -> Value:
        """Add a term of any format exactly, and round once to the format of the partial sum."""
        target, mode = partial.format, self.mode
        if target.joined(term.format) == target:
            return self.add(partial, self.convert(term, target))
        write = functools.partial(circuits.fused_add, target=target, source=term.format, mode=mode)
        return self._apply("fused", target, Rounder(target, mode, fused=True).add, write, partial, term)

    def sqrt(self, x: Value) -> Value:
        return self._apply(
            "sqrt", self.format, self._rounder.sqrt, lambda a: circuits.sqrt(a, self.format, self.mode), x
        )

    def relu(self, x: Value) -> Value:
        return self._apply(
            "relu", self.format, lambda a: np.maximum(a, 0), lambda a: text.relu(a, self.format), x
        )

    def greater(self, x: Value, y: Value) -> Value:
        return x if x is y else self._apply("max", self.format, np.maximum, text.greater, x, y)

    def convert(self, x: Value, target: Format) -> Value:
        if x.format == target:
            return x
        compute = np.asarray if target.joined(x.format) == target else Rounder(target, self.mode).round
        return self._apply(
            "convert", target, compute, lambda a: circuits.convert(a, x.format, target, self.mode), x
        )

    def choose(self, choice: Choice, options: Sequence[Value]) -> Value:
        if len(set(options)) == 1:
            return options[0]
        if (key := ("choose", choice, *options)) not in self._known:
            known = [x.possible for x in options if x.possible is not None]
            lowered = [x for x in options if isinstance(x, Ladder) and self.lowered]
            if len(lowered) == len(options):
                self._known[key] = ladders.choose(self.script, choice, lowered)
            else:
                target = options[0].format
                name = self.script.define(
                    text.sort(target), text.cases(list(zip(choice, map(self.write, options))))
                )
                self._known[key] = Float(
                    target, name, np.unique(np.concatenate(known)) if len(known) == len(options) else None
                )
        return self._known[key]

    def is_nan(self, x: Value) -> str:
        if isinstance(x, Ladder):
            return x.nan
        return (
            "false" if x.possible is not None and not np.isnan(x.possible).any() else f"(fp.isNaN {x.name})"
        )

    def is_finite(self, x: Value) -> str:
        if x.possible is not None and np.isfinite(x.possible).all():
            return "true"
        return text.is_finite(self.write(x))

    def at_least(self, x: Value, y: Value) -> str:
        """x >= y, which is false if either is NaN."""
        if (
            isinstance(x, Ladder)
            and isinstance(y, Ladder)
            and len(x.values) * len(y.values) <= 16 * _VALUE_PAIRS
        ):
            flag = ladders.apply(self.script, self.format, 1.0 * (x.values[:, None] >= y.values), x, y)
            return text.all_of([text.negate(flag.nan), flag.rungs[int(flag.values[0] == 0)]])
        if x.possible is not None and y.possible is not None:
            if x.possible.min() >= y.possible.max():
                return "true"
            if x.possible.max() < y.possible.min():
                return "false"
        return f"(fp.geq {self.write(x)} {self.write(y)})"

    def function(self, name: str, x: Value) -> Value:
        """exp, or a smooth activation. Z3 has none of them."""
        target, compute = self.format, functools.partial(evaluate, name, self._rounder)

        def tree(argument: str, values: Array) -> str:
            self.script.kinds.add(name.partition("-")[0])
            values = values[~np.isnan(values)]
            return circuits.table(argument, values, compute(values), target)

        def write(argument: str) -> str:
            if x.possible is not None and len(x.possible) <= _TABLE_ENTRIES:
                return tree(argument, x.possible)
            if target.bits > self.table_bits:
                return self.relaxed.apply(name, self._rounder, argument)
            stem, sort = f"{name}_{target}_{self.mode}", text.sort(target)
            return f"({self.script.function(stem, sort, lambda v: tree(v, all_values(target)))} {argument})"

        return self._apply(name, target, compute, write, x)
