"""Small FPSort queries: each states one fact about one operation, and is unsatisfiable if it holds."""

import contextlib
from collections.abc import Iterator

import numpy as np

from fpverify.arithmetic import sums
from fpverify.arithmetic.arrays import Array
from fpverify.arithmetic.bounds import Ledger, box, is_finite
from fpverify.arithmetic.formats import Arithmetic, Format
from fpverify.arithmetic.rounding import Rounder
from fpverify.errors import LimitError
from fpverify.smt import circuits, text
from fpverify.smt.text import Query


class Variables:
    """Declares floating-point constants. A name includes its format, so queries can be combined."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def __call__(self, stem: str, target: Format) -> str:
        name = f"{stem}_{target}"
        self.lines.append(f"(declare-const {name} {text.sort(target)})")
        return name

    def claim(self, name: str, premises: list[str], conclusion: str, *notes: str) -> Query:
        return Query(name, notes, tuple(self.lines), text.negate(conclusion), text.all_of(premises))


def overflow(arithmetic: Arithmetic, place: str, terms: Array, values: Array) -> Iterator[Query]:
    """The steps of the overflow argument for a head whose late terms and whose values lie in these boxes.

    They confirm bounds that the checker re-executes, and those stand alone where Z3 has no circuit.
    """
    if not arithmetic.fused and arithmetic.division == "quotient":
        with contextlib.suppress(LimitError):
            yield from list(_overflow(arithmetic, place, terms, values))


def _overflow(arithmetic: Arithmetic, place: str, terms: Array, values: Array) -> Iterator[Query]:
    base, wide, mode = arithmetic.format, arithmetic.accumulator, arithmetic.rounding
    infinity, least = text.literal(np.inf, base), float(terms["low"])

    def overflowed(partial: str) -> str:
        return f"(= {circuits.convert(partial, wide, base, mode)} {infinity})"

    if arithmetic.sum != "exact":
        declare = Variables()
        partial, term = declare("partial", wide), declare("term", wide)
        after = circuits.add(partial, term, wide, mode)
        if arithmetic.sum == "sequential" and _never_stalls(arithmetic, least):
            premises = [f"(fp.geq {partial} {text.literal(0, wide)})", text.negate(overflowed(partial))]
            premises.append(f"(fp.geq {term} {text.literal(least, wide)})")
            yield declare.claim(f"{place}: no late term is absorbed", premises, f"(fp.gt {after} {partial})")
        premises = [overflowed(partial), f"(fp.geq {term} {text.literal(0, wide)})"]
        yield declare.claim("a denominator that has overflowed stays so", premises, overflowed(after))
    if arithmetic.divide == "weights":
        declare = Variables()
        term, value = declare("term", base), declare("value", base)
        premises = [text.inside(term, box(0, base.largest), base), text.inside(value, values, base)]
        product = circuits.mul(circuits.div(term, infinity, base, mode), value, base, mode)
        allowed = text.inside(product, box(0, 0, ~is_finite(values)), base)
        yield declare.claim(f"{place}: a term over inf, times a value, vanishes", premises, allowed)
    else:
        declare = Variables()
        numerator = declare("numerator", base)
        quotient = circuits.div(numerator, infinity, base, mode)
        yield declare.claim(
            "a finite numerator over inf is 0", [text.is_finite(numerator)], f"(fp.isZero {quotient})"
        )


def _never_stalls(arithmetic: Arithmetic, term: float) -> bool:
    """Whether the term moves even the largest partial sums that have not overflowed."""
    rounder = Rounder(arithmetic.accumulator, arithmetic.rounding)
    top = np.array([2.0**arithmetic.format.bias])
    reached = sums.repeat(rounder, top, np.array([[term]]), np.inf)
    return bool(rounder.add(top, np.array(term)) > top) and bool(
        np.isinf(sums.Partials(arithmetic).leave(reached))
    )


def from_ledger(ledger: Ledger, arithmetic: Arithmetic) -> list[Query]:
    """One query for each step that has a box for an operand, and one for all the steps on single numbers."""
    queries, ground = [], []
    for operation, target, (*operands, result) in ledger.steps.values():
        if any(np.isnan(x["low"]) and not x["nan"] for x in operands):
            continue  # an empty box: no run gets here
        declare, premises, names = Variables(), [], []
        for i, x in enumerate(operands):
            if x["low"] == x["high"] and not x["nan"]:
                names.append(text.literal(float(x["low"]), target))
            else:
                names.append(declare(f"x{i}", target))
                premises.append(text.inside(names[-1], x, target))
        if operation == "div":
            premises.append(f"(not (fp.isNegative {names[1]}))")
        written = _write(operation, names, target, arithmetic)
        conclusion = text.inside(written, result, arithmetic.format if operation == "narrow" else target)
        if declare.lines:
            ranges = " and ".join(f"[{x['low']:g}, {x['high']:g}]" for x in operands)
            queries.append(declare.claim(f"{operation} of {ranges} in {target}", premises, conclusion))
        else:
            ground.append(conclusion)
    return [Variables().claim("every step on single numbers", [], text.all_of(ground)), *queries]


def _write(operation: str, operands: list[str], target: Format, arithmetic: Arithmetic) -> str:
    mode = arithmetic.rounding
    if operation == "narrow":
        return circuits.convert(operands[0], target, arithmetic.format, mode)
    if operation == "sum":
        wide = circuits.exact_format(target, len(operands))
        total, *rest = (circuits.convert(x, target, wide, mode) for x in operands)
        for term in rest:
            total = circuits.add(total, term, wide, mode)
        return circuits.convert(total, wide, target, mode)
    a, b = operands
    if operation == "max":
        return text.greater(a, b)
    return {"add": circuits.add, "mul": circuits.mul, "div": circuits.div}[operation](a, b, target, mode)
