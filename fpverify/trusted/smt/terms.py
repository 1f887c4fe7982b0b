"""The forward pass's operations on symbolic values.

A term is a table of values over at most two finite choices, such as two tokens. Whatever depends on tokens
alone is thus worked out in advance, and a head needs one divider and one multiplier for each token rather
than for each position. A table becomes a single value only when it meets a sum.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fpverify.trusted.arithmetic import sums
from fpverify.trusted.arithmetic.arrays import RANGE, Array
from fpverify.trusted.arithmetic.bounds import Bounds
from fpverify.trusted.arithmetic.formats import Arithmetic
from fpverify.trusted.arithmetic.operations import Numbers, Operations
from fpverify.trusted.arithmetic.rounding import all_values, quiet
from fpverify.trusted.smt import circuits, ladders, text
from fpverify.trusted.smt.relaxed import Relaxed
from fpverify.trusted.smt.script import Choice, Script
from fpverify.trusted.smt.values import Float, Value, Values, is_constant

_TABLE_ENTRIES = 256
_LADDER_WEIGHT_BITS = 10


@dataclass(frozen=True)
class Tabulated:
    entries: tuple[Value, ...]
    """One for each combination of the choices, the last choice changing fastest."""
    choices: tuple[Choice, ...] = ()

    def over(self, choices: tuple[Choice, ...]) -> Sequence[Value]:
        """The entries of the same table over more choices."""
        if choices == self.choices:
            return self.entries
        axes = [choices.index(choice) for choice in self.choices]
        strides = [math.prod(map(len, self.choices[i + 1 :])) for i in range(len(axes))]
        cells = itertools.product(*(range(len(choice)) for choice in choices))
        return [
            self.entries[sum(cell[axis] * stride for axis, stride in zip(axes, strides))] for cell in cells
        ]


def _table(entries: Sequence[Value], choices: tuple[Choice, ...]) -> Tabulated:
    return Tabulated((entries[0],)) if len(set(entries)) == 1 else Tabulated(tuple(entries), choices)


@quiet
def _each(function: Callable[..., Tabulated], *operands: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), object)


class Terms(Operations):
    """`free_weights` lists the FPSort constants that stand for ranges, each with a value that it may take."""

    def __init__(
        self,
        arithmetic: Arithmetic,
        script: Script,
        lowered: bool = False,
        table_bits: int = 11,
        relaxed: Relaxed | None = None,
    ) -> None:
        super().__init__(arithmetic)
        self.script = script
        relaxed = Relaxed(script) if relaxed is None else relaxed
        self.values = Values(arithmetic.format, arithmetic.rounding, relaxed, lowered, table_bits)
        self.free_weights: dict[str, float] = {}

    def _sibling(self, arithmetic: Arithmetic) -> Self:
        return type(self)(
            arithmetic, self.script, self.values.lowered, self.values.table_bits, self.values.relaxed
        )

    def cast(self, x: Array) -> Array:
        return self._map(lambda value: self.values.convert(value, self.arithmetic.format), x)

    def _constant(self, number: float) -> Tabulated:
        return Tabulated((self.values.constant(number),))

    def variable(self, stem: str) -> Tabulated:
        """Any bit pattern."""
        target = self.arithmetic.format
        if self.values.lowered:
            return Tabulated((ladders.free(self.script, target, np.append(all_values(target), np.nan)),))
        return Tabulated((Float(target, self.script.declare(text.sort(target), stem)),))

    def single(self, term: Tabulated) -> Value:
        entries = term.entries
        for choice in reversed(term.choices):
            size = len(choice)
            entries = tuple(
                self.values.choose(choice, entries[i : i + size]) for i in range(0, len(entries), size)
            )
        return entries[0]

    def write(self, term: Tabulated) -> str:
        return self.values.write(self.single(term))

    def _apply(self, function: Callable[..., Value], spreads: bool, *terms: Tabulated) -> Tabulated:
        """Entry by entry if the table stays small and either `spreads` or holds only constants."""
        choices = tuple(dict.fromkeys(choice for term in terms for choice in term.choices))
        small = len(choices) <= 2 and math.prod(map(len, choices)) <= _TABLE_ENTRIES
        if small and (spreads or all(is_constant(entry) for term in terms for entry in term.entries)):
            return _table([function(*cell) for cell in zip(*(term.over(choices) for term in terms))], choices)
        return Tabulated((function(*map(self.single, terms)),))

    def _map(self, function: Callable[..., Value], *operands: Array, spreads: bool = True) -> Array:
        return _each(lambda *terms: self._apply(function, spreads, *terms), *operands)

    def weights(self, values: Array) -> Array:
        if values.dtype != RANGE:
            return _each(self._constant, Numbers(self.arithmetic).weights(values))
        result = np.empty(values.shape, object)
        for at, bounds in np.ndenumerate(Bounds(self.arithmetic).weights(values)):
            result[at] = (
                self._range(bounds) if bounds["low"] < bounds["high"] else self._constant(bounds["low"])
            )
        return result

    def _range(self, bounds: Array) -> Tabulated:
        target = self.arithmetic.format
        weight: Value
        if self.values.lowered and target.bits <= _LADDER_WEIGHT_BITS:
            every = all_values(target)
            weight = ladders.free(
                self.script, target, every[(bounds["low"] <= every) & (every <= bounds["high"])]
            )
        else:
            weight = Float(target, self.script.declare(text.sort(target), "weight"))
            self.script.lines.append(f"(assert {text.inside(weight.name, bounds, target)})")
        name = self.script.declare(text.sort(target), "reading")
        self.script.lines.append(f"(assert (= {name} {self.values.write(weight)}))")
        self.free_weights[name] = float(bounds["low"])
        return Tabulated((weight,))

    def _choose(self, choice: Choice, *options: Tabulated) -> Tabulated:
        if len(set(options)) == 1:
            return options[0]
        if all(not option.choices and is_constant(option.entries[0]) for option in options):
            return _table([self.single(option) for option in options], (choice,))
        return Tabulated((self.values.choose(choice, [self.single(option) for option in options]),))

    def choose(self, choice: Choice, options: Sequence[Array]) -> Array:
        """The option whose condition holds."""
        stacked = np.stack(np.broadcast_arrays(*options), axis=-1)
        result = np.empty(stacked.shape[:-1], object)
        for at in np.ndindex(result.shape):
            result[at] = self._choose(choice, *stacked[at])
        return result

    def mask(self, visible: Array, x: Array, filler: float) -> Array:
        """`visible` holds conditions as text."""

        def one(condition: str, term: Tabulated) -> Tabulated:
            hidden = Tabulated((self.values.constant(filler, term.entries[0].format),))
            if condition in ("true", "false"):
                return term if condition == "true" else hidden
            return self._choose((condition, text.negate(condition)), term, hidden)

        return _each(one, visible, x)

    def add(self, a: Array, b: Array) -> Array:
        return self._map(self.values.add, a, b, spreads=False)

    def sub(self, a: Array, b: Array) -> Array:
        return self._map(lambda x, y: self.values.add(x, self.values.negative(y)), a, b)

    def mul(self, a: Array, b: Array) -> Array:
        return self._map(self.values.mul, a, b)

    def div(self, a: Array, b: Array) -> Array:
        return self._map(self.values.div, a, b)

    def exp(self, x: Array) -> Array:
        return self._map(functools.partial(self.values.function, "exp"), x)

    def smooth(self, x: Array, name: str) -> Array:
        return self._map(functools.partial(self.values.function, name), x)

    def sqrt(self, x: Array) -> Array:
        return self._map(self.values.sqrt, x)

    def exact_product(self, a: Array, b: Array) -> Array:
        return self._map(self.values.exact_product, a, b)

    def relu(self, x: Array) -> Array:
        return self._map(self.values.relu, x)

    def if_at_least(self, a: Array, b: Array, then: Array, otherwise: Array) -> Array:
        def chosen(x: Value, y: Value, *options: Value) -> Value:
            unordered, holds = text.any_of(map(self.values.is_nan, (x, y))), self.values.at_least(x, y)
            conditions = holds, text.negate(text.any_of([holds, unordered])), unordered
            ways = zip(conditions, (*options, self.values.constant(np.nan)))
            choice, possible = zip(*(way for way in ways if way[0] != "false"))
            return self.values.choose(tuple(self.script.define("Bool", c) for c in choice), possible)

        return self._map(chosen, a, b, then, otherwise, spreads=False)

    def max(self, terms: Array) -> Array:
        return sums.in_order(
            "sequential", lambda a, b: self._map(self.values.greater, a, b, spreads=False), terms
        )

    def sum(self, terms: Array) -> Array:
        order, base = self.arithmetic.sum, self.arithmetic.format
        wide = circuits.partial_format(self.arithmetic, len(terms))

        def total(*column: Value) -> Value:
            if all(map(is_constant, column)):
                numbers = np.concatenate([np.asarray(value.possible) for value in column])
                return self.values.constant(float(sums.total(self.arithmetic, numbers)))
            if self.arithmetic.fused and order == "sequential":
                start = self.values.constant(0, wide)
                return self.values.convert(functools.reduce(self.values.add_fused, column, start), base)
            widened = np.array([self.values.convert(value, wide) for value in column])
            return self.values.convert(
                sums.in_order(order, np.frompyfunc(self.values.add, 2, 1), widened).item(), base
            )

        result = np.empty(terms.shape[1:], object)
        for at in np.ndindex(result.shape):
            result[at] = quiet(self._apply)(total, False, *terms[:, *at])
        return result

    def is_finite(self, term: Tabulated) -> str:
        return self.values.is_finite(self.single(term))

    def argmax(self, logits: Array) -> Choice:
        """For each token, the condition that it is the first NaN or else the first maximum."""
        values, tokens = [self.single(term) for term in logits], range(len(logits))
        keeps = {
            (i, j): text.any_of([self.values.is_nan(values[i]), self.values.at_least(values[i], values[j])])
            for i, j in itertools.combinations(tokens, 2)
        }
        beats = [
            [keeps[i, j] if i < j else text.negate(keeps[j, i]) for j in tokens if j != i] for i in tokens
        ]
        return tuple(self.script.define("Bool", text.all_of(each), "wins") for each in beats)
