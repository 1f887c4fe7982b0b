"""The forward pass's operations on SMT-LIB terms.

A term that depends on at most two finite choices, such as two tokens, is a table that is worked out in
advance. Any other is an `FPSort` constant defined by an equation. It carries the values that it can take
while those are few, so that its exponential is a small exact table.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fpverify.arithmetic import sums
from fpverify.arithmetic.arrays import RANGE, Array, same
from fpverify.arithmetic.bounds import Bounds
from fpverify.arithmetic.formats import Arithmetic, Format
from fpverify.arithmetic.operations import Numbers, Operations
from fpverify.arithmetic.rounding import Rounder, all_values, quiet
from fpverify.smt import text

_TABLE_ENTRIES = 1024
_VALUE_PAIRS = 2**16


class Script:
    """Declarations and definitions. Equal expressions share one name."""

    def __init__(self, prefix: str = "") -> None:
        self.lines: list[str] = []
        self._prefix = prefix
        self._names: dict[str, str] = {}

    def declare(self, sort: str, stem: str = "t") -> str:
        name = f"{self._prefix}{stem}{len(self.lines)}"
        self.lines.append(f"(declare-const {name} {sort})")
        return name

    def define(self, sort: str, expression: str, stem: str = "t") -> str:
        """Defined with `=`, under which NaN equals itself. With fp.eq, a NaN would make the query vacuous."""
        if not expression.startswith("(") or expression.startswith(("(fp #", "(_ ")):
            return expression
        if expression not in self._names:
            name = self._names[expression] = self.declare(sort, stem)
            self.lines[-1] += f" (assert (= {name} {expression}))"
        return self._names[expression]

    def function(self, stem: str, sort: str, body: Callable[[str], str]) -> str:
        name = f"{self._prefix}{stem}"
        if name not in self._names:
            self._names[name] = name
            self.lines.append(f"(define-fun {name} ((x {sort})) {sort} {body('x')})")
        return name


Choice = tuple[str, ...]
"""Conditions of which exactly one holds."""


@dataclass(frozen=True, eq=False)
class Term:
    format: Format
    values: Array | None
    """A table with one axis for each choice; or, if `name` is set, a superset of the values, or None."""
    choices: tuple[Choice, ...] = ()
    name: str | None = None


@quiet
def _each(function: Callable[..., Term], *operands: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), object)


class Terms(Operations):
    """`exact_exp_bits` is the widest format for which exp of an arbitrary value is an exact table.

    Past that it is a fresh constant with sound bounds, listed in `relaxed` for `tighten`.
    """

    def __init__(self, arithmetic: Arithmetic, script: Script, exact_exp_bits: int = 11) -> None:
        super().__init__(arithmetic)
        self.script, self._exact_exp_bits = script, exact_exp_bits
        self.relaxed: dict[str, str] = {}
        self.free_weights: list[str] = []
        self._format, self._mode = arithmetic.format, arithmetic.rounding
        self._numbers = Numbers(arithmetic)
        self._known: dict[tuple[object, ...], Term] = {}
        self._written: dict[Term, str] = {}

    def table(self, values: Array, choices: tuple[Choice, ...] = (), target: Format | None = None) -> Term:
        values = np.asarray(values) + 0.0
        if len(np.unique(values)) == 1:
            values, choices = np.asarray(values.flat[0]), ()
        key = (target or self._format, values.tobytes(), choices)
        return self._known.setdefault(key, Term(target or self._format, values, choices))

    def variable(self, stem: str) -> Term:
        """Any bit pattern."""
        return Term(self._format, None, name=self.script.declare(text.sort(self._format), stem))

    def write(self, term: Term) -> str:
        """The term's name, or its literal."""

        def lookup(values: Array, choices: Sequence[Choice]) -> str:
            if not choices:
                return text.literal(float(values), term.format)
            return text.cases([(c, lookup(row, choices[1:])) for c, row in zip(choices[0], values)])

        if term.values is not None and term.name is None and term not in self._written:
            self._written[term] = self.script.define(
                text.sort(term.format), lookup(term.values, term.choices)
            )
        return term.name or self._written[term]

    def _apply(
        self,
        key: str,
        target: Format,
        compute: Callable[..., Array] | None,
        write: Callable[..., str],
        *args: Term,
    ) -> Term:
        """`compute` is the operation on numbers, and `write` the same on names."""
        if (key, target, *args) in self._known:
            return self._known[key, target, *args]
        known = [term.values for term in args if term.values is not None]
        if compute and (choices := _table_axes(args)) is not None:
            result = self.table(compute(*(_spread(term, choices) for term in args)), choices, target)
        else:
            values = None
            if (
                compute
                and len(known) == len(args)
                and np.prod([float(v.size) for v in known]) <= _VALUE_PAIRS
            ):
                values = np.unique(compute(*np.meshgrid(*map(np.unique, known))))
            if values is not None and len(values) == 1:
                result = self.table(values, (), target)
            else:
                name = self.script.define(text.sort(target), write(*map(self.write, args)))
                result = Term(target, values, name=name)
        return self._known.setdefault((key, target, *args), result)

    def weights(self, values: Array) -> Array:
        if values.dtype != RANGE:
            return _each(self.table, self._numbers.weights(values))
        result = np.empty(values.shape, object)
        for at, bounds in np.ndenumerate(Bounds(self.arithmetic).weights(values)):
            if bounds["low"] < bounds["high"]:
                result[at] = weight = self.variable("weight")
                self.free_weights.append(name := self.write(weight))
                self.script.lines.append(f"(assert {text.inside(name, bounds, self._format)})")
            else:
                result[at] = self.table(bounds["low"])
        return result

    def choose(self, choice: Choice, options: Sequence[Array]) -> Array:
        """The option whose condition holds."""

        def pick(*terms: Term) -> Term:
            if len(set(terms)) == 1:
                return terms[0]
            known = [term.values for term in terms if term.values is not None]
            if all(term.name is None and not term.choices for term in terms):
                return self.table(np.array(known), (choice,))
            name = self.script.define(
                text.sort(self._format), text.cases(list(zip(choice, map(self.write, terms))))
            )
            values = (
                np.unique(np.concatenate([v.ravel() for v in known])) if len(known) == len(terms) else None
            )
            return Term(self._format, values, name=name)

        stacked = np.stack(np.broadcast_arrays(*options), axis=-1)
        result = np.empty(stacked.shape[:-1], object)
        for at in np.ndindex(result.shape):
            key = ("choose", choice, *stacked[at])
            result[at] = self._known[key] = self._known.get(key) or pick(*stacked[at])
        return result

    def mask(self, visible: Array, x: Array, filler: float) -> Array:
        """`visible` holds conditions as text."""
        hidden = self.weights(np.array(filler))

        def one(condition: str, term: Term) -> Term:
            if condition in ("true", "false"):
                return term if condition == "true" else hidden.item()
            chosen: Term = self.choose((condition, text.negate(condition)), [np.array(term), hidden]).item()
            return chosen

        return _each(one, visible, x)

    def _add(self, target: Format, a: Array, b: Array) -> Array:
        def one(x: Term, y: Term) -> Term:
            for zero, other in ((x, y), (y, x)):
                if zero is self.table(np.array(0.0), (), target):
                    return other
            compute = Rounder(target, self._mode).add if target.fits_float32 else None
            return self._apply("add", target, compute, lambda p, q: text.add(p, q, target, self._mode), x, y)

        return _each(one, a, b)

    def add(self, a: Array, b: Array) -> Array:
        return self._add(self._format, a, b)

    def _map(
        self, key: str, compute: Callable[..., Array], write: Callable[..., str], *operands: Array
    ) -> Array:
        return _each(lambda *terms: self._apply(key, self._format, compute, write, *terms), *operands)

    def sub(self, a: Array, b: Array) -> Array:
        return self.add(a, self._map("neg", np.negative, lambda x: f"(fp.neg {x})", b))

    def mul(self, a: Array, b: Array) -> Array:
        return self._map("mul", self._numbers.mul, lambda x, y: text.mul(x, y, self._mode), a, b)

    def div(self, a: Array, b: Array) -> Array:
        return self._map("div", self._numbers.div, lambda x, y: text.div(x, y, self._mode), a, b)

    def relu(self, x: Array) -> Array:
        return self._map("relu", self._numbers.relu, lambda name: text.relu(name, self._format), x)

    def max(self, terms: Array) -> Array:
        return sums.in_order(
            "sequential", lambda a, b: self._map("max", np.maximum, text.greater, a, b), terms
        )

    def _convert(self, x: Array, target: Format) -> Array:
        def one(term: Term) -> Term:
            def write(name: str) -> str:
                return text.convert(name, term.format, target, self._mode)

            compute = Rounder(target, self._mode).round if target == self._format else np.asarray
            return term if term.format == target else self._apply("convert", target, compute, write, term)

        return _each(one, x)

    def sum(self, terms: Array) -> Array:
        order, wide = self.arithmetic.sum, self.arithmetic.accumulator
        if order == "exact":
            wide = text.exact_format(self._format, len(terms))
        result = np.empty(terms.shape[1:], object)
        for at in np.ndindex(result.shape):
            column = terms[:, *at]
            if (choices := _table_axes(column.tolist())) is not None:
                result[at] = self.table(
                    self._numbers.sum(np.stack([_spread(t, choices) for t in column])), choices
                )
            else:
                total = sums.in_order(order, lambda a, b: self._add(wide, a, b), self._convert(column, wide))
                result[at] = self._convert(total, self._format).item()
        return result

    def exp(self, x: Array) -> Array:
        return _each(
            lambda term: self._apply("exp", self._format, self._numbers.exp, self._exp(term), term), x
        )

    def _exp(self, term: Term) -> Callable[[str], str]:
        target = self._format

        def tree(x: str, arguments: Array) -> str:
            arguments = np.unique(arguments[~np.isnan(arguments)])
            results = self._numbers.exp(arguments)
            steps = text.step_function(x, arguments, results, target, lambda y: text.literal(y, target))
            return f"(ite (fp.isNaN {x}) {x} {steps})"

        def write(x: str) -> str:
            if term.values is not None and term.values.size <= 2 * _TABLE_ENTRIES:
                return tree(x, term.values)
            if target.bits <= self._exact_exp_bits:
                name = self.script.function(
                    f"exp_{target}_{self._mode}", text.sort(target), lambda v: tree(v, all_values(target))
                )
                return f"({name} {x})"
            y = self.relaxed[x] = self.script.declare(text.sort(target), "exp")
            self.script.lines.append(
                f"(assert (= (fp.isNaN {x}) (fp.isNaN {y}))) (assert (not (fp.isNegative {y})))"
            )
            sizes = [0, *2.0 ** np.arange(-4, 1), *np.arange(1.5, 12, 0.5), 16, 24, 48, 96, 128, np.inf]
            for sign, size in itertools.product((-1, 1), sizes):
                self.tighten(x, float(self._numbers.weights(np.array(sign * size))))
            return y

        return write

    def tighten(self, x: str, at: float) -> None:
        """Make the relaxed exponential of x exact at one argument, and bound it on either side."""
        y, argument = self.relaxed[x], text.literal(at, self._format)
        result = text.literal(float(self._numbers.exp(np.array(at))), self._format)
        self.script.lines += [
            f"(assert (=> ({side} {x} {argument}) ({side} {y} {result})))" for side in ("fp.leq", "fp.geq")
        ]

    def tighten_at(self, values: Mapping[str, float]) -> int:
        """Tighten each relaxed exponential that these values get wrong, and count them."""
        wrong = [
            x
            for x, y in self.relaxed.items()
            if not same(self._numbers.exp(np.array(values[x])), np.array(values[y]))
        ]
        for x in wrong:
            self.tighten(x, values[x])
        return len(wrong)

    def is_finite(self, term: Term) -> str:
        known = term.values is not None and np.isfinite(term.values).all()
        return "true" if known else text.is_finite(self.write(term))

    def argmax(self, logits: Array) -> Choice:
        """For each token, the condition that it is the first NaN or else the first maximum."""
        names = [self.write(term) for term in logits]

        def beats(i: int, j: int) -> str:
            a, b = names[i], names[j]
            if i < j:
                return f"(or (fp.isNaN {a}) (fp.geq {a} {b}))"
            return f"(not (or (fp.isNaN {b}) (fp.geq {b} {a})))"

        tokens = range(len(names))
        return tuple(
            self.script.define("Bool", text.all_of(beats(i, j) for j in tokens if j != i), "wins")
            for i in tokens
        )


def _table_axes(terms: Sequence[Term]) -> tuple[Choice, ...] | None:
    """The choices that a function of these terms depends on, if it can be a table."""
    choices = tuple(dict.fromkeys(choice for term in terms for choice in term.choices))
    small = len(choices) <= 2 and np.prod([len(choice) for choice in choices]) <= _TABLE_ENTRIES
    return choices if small and all(term.name is None for term in terms) else None


def _spread(term: Term, choices: tuple[Choice, ...]) -> Array:
    """A table with an axis for each of these choices."""
    values = np.asarray(term.values)
    order = sorted(range(values.ndim), key=lambda axis: choices.index(term.choices[axis]))
    shape = [len(choice) if choice in term.choices else 1 for choice in choices]
    return np.broadcast_to(values.transpose(order).reshape(shape), [len(choice) for choice in choices])
