"""The facts about rounding that the kernel relies on when it re-executes bounds and sums.

Each is stated at e4m3, and for all five rounding modes unless its title names some.
"""

from collections.abc import Callable, Iterator

import numpy as np

from fpverify.trusted.arithmetic.formats import FLOAT16, Arithmetic, Format
from fpverify.trusted.smt import circuits, text
from fpverify.trusted.smt.circuits import add, div, mul
from fpverify.trusted.smt.script import Script
from fpverify.trusted.smt.terms import Terms
from fpverify.trusted.smt.text import Query, all_of, is_finite

F = Format(4, 3)


def _n(value: float, target: Format = F) -> str:
    return text.literal(value, target)


def _ordered(a: str, b: str) -> str:
    return f"(or (fp.isNaN {a}) (fp.isNaN {b}) (fp.leq {a} {b}))"


def _lemma(
    title: str, names: str, premises: list[str], conclusion: Callable[[str], str], target: Format = F
) -> tuple[Query, str]:
    body = tuple(f"(declare-const {name} {text.sort(target)})" for name in names.split())
    goal = "(not (and\n  " + "\n  ".join(conclusion(mode) for mode in text.MODES) + "))"
    return Query(
        title, ("unsat: it holds in all five rounding modes",), body, goal, all_of(premises)
    ), "unsat"


def _shift(mode: str) -> str:
    """x + d is exact, d is an even number of ulps, and both results lie strictly inside (8, 16)."""
    moved, near = add("x", "d", F, mode), add("x", "t", F, mode)
    inside = [f"(fp.lt {_n(8)} {value} {_n(15)})" for value in (moved, near, add(near, "d", F, mode))]
    return f"(=> {all_of(inside)} (= {add(moved, 't', F, mode)} {add(near, 'd', F, mode)}))"


def _error(mode: str) -> str:
    """x stands for an exact result. The allowance is rounded down, and the error away from zero."""
    scale = 0.5 if mode.startswith("nearest") else 1
    rounded = circuits.convert(circuits.convert("x", FLOAT16, F, mode), F, FLOAT16, mode)
    relative = mul("x", _n(scale * 2.0**-F.mantissa_bits, FLOAT16), FLOAT16, "down")
    allowance = text.greater(relative, _n(scale * F.least, FLOAT16))
    errors = (add(a, f"(fp.neg {b})", FLOAT16, "up") for a, b in (("x", rounded), (rounded, "x")))
    return all_of(f"(fp.leq {error} {allowance})" for error in errors)


def _doubling() -> Iterator[tuple[str, Query, str]]:
    sums, products = [], []
    for mode in ("nearest-even", "nearest-away"):
        total, product = add("a", "b", F, mode), mul("a", "b", F, mode)
        a, b, twice_total, twice_product = (add(x, x, F, mode) for x in ("a", "b", total, product))
        normal = f"(fp.lt {_n(F.least_normal)} (fp.abs {product}) {_n(F.largest / 2)})"
        sums.append(f"(fp.eq {add(a, b, F, mode)} {twice_total})")
        products.append(f"(=> {normal} (fp.eq {mul('a', b, F, mode)} {twice_product}))")
    body = tuple(f"(declare-const {name} {text.sort(F)})" for name in "ab")
    small = all_of(f"(fp.leq (fp.abs {name}) {_n(F.largest / 4)})" for name in "ab")
    for name, facts, limits in (("sum", sums, "overflow"), ("product", products, "overflow and underflow")):
        title = f"rounding a {name} to nearest commutes with doubling, short of {limits}"
        yield f"doubling-{name}", Query(title, (), body, text.negate(all_of(facts)), small), "unsat"


def _exp_is_monotone() -> tuple[Query, str]:
    script, facts = Script(), []
    x = np.array([Terms(Arithmetic(F), script).variable(name) for name in "ab"])
    for mode in text.MODES:
        ops = Terms(Arithmetic(F, mode), script)
        a, b, low, high = map(ops.write, (*x, *ops.exp(x)))
        facts += [f"(fp.leq {_n(0)} {low} {high})", f"(=> (fp.isZero {a}) (= {low} {_n(1)}))"]
    premise = f"(fp.leq {a} {b})"
    title = "exp is monotone, never negative, and 1 at 0"
    return Query(title, (), tuple(script.lines), text.negate(all_of(facts)), premise), "unsat"


def entries() -> Iterator[tuple[str, Query, str]]:
    zero, one, infinity = _n(0), _n(1), _n(np.inf)
    rising, positive = ["(fp.leq a b)"], f"(fp.lt {zero} c)"

    def monotone(
        name: str, premises: list[str], f: Callable[[str, str], str], target: Format = F
    ) -> tuple[str, Query, str]:
        title = f"{name.replace('-', ' ')} is monotone wherever it is not NaN"
        return f"{name}-monotone", *_lemma(
            title, "a b c", rising + premises, lambda m: _ordered(f("a", m), f("b", m)), target
        )

    yield monotone("addition", [], lambda x, mode: add(x, "c", F, mode))
    yield monotone("positive-multiple", [positive], lambda x, mode: mul(x, "c", F, mode))
    yield monotone("positive-quotient", [positive], lambda x, mode: div(x, "c", F, mode))
    yield monotone("narrowing", [], lambda x, mode: circuits.convert(x, FLOAT16, F, mode), FLOAT16)
    yield "exp-monotone", *_exp_is_monotone()
    title, premises = (
        "a larger denominator gives a smaller quotient",
        [*rising, positive, "(fp.isPositive a)"],
    )
    yield (
        "denominator-antitone",
        *_lemma(title, "a b c", premises, lambda m: _ordered(div("c", "b", F, m), div("c", "a", F, m))),
    )
    title = "adding zero changes nothing, so hidden positions can be zeros"
    yield (
        "zero-neutral",
        *_lemma(title, "a", ["(not (fp.isNaN a))"], lambda m: f"(fp.eq a {add('a', zero, F, m)})"),
    )
    title = "a score minus the maximum is at most 0, and the maximum's own is 0"
    yield (
        "shift-nonpositive",
        *_lemma(
            title,
            "a b",
            [*rising, is_finite("b")],
            lambda m: (
                f"(and (fp.leq {add('a', '(fp.neg b)', F, m)} {zero}) (fp.isZero {add('b', '(fp.neg b)', F, m)}))"
            ),
        ),
    )
    title, premises = (
        "a term is at most its sum, so a weight is at most 1",
        [f"(fp.leq {zero} {x})" for x in "ab"],
    )
    yield (
        "weight-at-most-one",
        *_lemma(
            title,
            "a b",
            premises,
            lambda m: (
                f"(and (fp.leq a {add('a', 'b', F, m)}) {_ordered(div('a', add('a', 'b', F, m), F, m), one)})"
            ),
        ),
    )
    title, premises = "a finite term over inf, times a finite value, is 0", [is_finite("e"), is_finite("v")]
    yield (
        "weight-vanishes",
        *_lemma(title, "e v", premises, lambda m: f"(fp.isZero {mul(div('e', infinity, F, m), 'v', F, m)})"),
    )
    title = "NaN passes through any weight and any sum"
    yield (
        "nan-spreads",
        *_lemma(
            title, "x w s", ["(fp.isNaN x)"], lambda m: f"(fp.isNaN {add('s', mul('w', 'x', F, m), F, m)})"
        ),
    )
    even = text.any_of(f"(= d {_n(d)})" for d in (-4, -2, 2, 4))
    title = "inside a binade, addition commutes with a shift by an even number of ulps"
    yield "shift-in-binade", *_lemma(title, "x t d", [f"(fp.lt {_n(8)} x {_n(15)})", even], _shift)
    yield from _doubling()
    title = "rounding is off by one relative error, or by one underflow, at most"
    premises = [f"(fp.leq {_n(0, FLOAT16)} x {_n(F.largest, FLOAT16)})"]
    yield "rounding-error", *_lemma(title, "x", premises, _error, FLOAT16)
    stalled = f"(= partial {add('partial', one, F, 'nearest-even')})"
    body = (f"(declare-const partial {text.sort(F)})",)
    notes = ("sat: this is why Lemma 5.3 is false in general",)
    yield (
        "sums-stall",
        Query("can adding 1 leave a finite sum as it is?", notes, body, stalled, is_finite("partial")),
        "sat",
    )
