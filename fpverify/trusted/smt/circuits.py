"""Rounded operations as FPSort terms. None is written until the installed Z3 has been seen to compute it.

This is the one place where an operation becomes SMT-LIB: for unrolling, `encode`, `--proof` and `--smtlib` alike.

An operation has a few *routes*, expressions that mean the same by IEEE 754. The first that passes its trial
(`trials.py`) is used for the rest of the process. If none does, the query is not written, and there is no verdict.
"""

import functools
import re
from collections.abc import Iterator

from fpverify.errors import LimitError
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.arithmetic.formats import Arithmetic, Format
from fpverify.trusted.smt import text
from fpverify.trusted.smt.session import session

_ROUNDED = {"fp.add", "fp.mul", "fp.div", "fp.sqrt"}
_OPERATOR = re.compile(r"\((fp\.\w+)")
_SORT = re.compile(r"\(_ (?:FloatingPoint|to_fp|NaN|\+oo|-oo) (\d+) (\d+)\)")
_LITERAL = re.compile(r"\(fp #b[01] #b([01]+) #b([01]+)\)")


def roomy(target: Format) -> Format:
    """The format with enough exponent bits to count its mantissa bits in, which Z3's circuits do."""
    while target.mantissa_bits > target.bias + 2:
        target = Format(target.exponent_bits + 1, target.mantissa_bits)
    return target


def exact_format(target: Format, count: int) -> Format:
    """A format in which any `count` values of `target` add without rounding."""
    spare = count.bit_length()
    exponent_bits = max(target.exponent_bits + 1, (target.bias + spare + 1).bit_length() + 1)
    return roomy(Format(exponent_bits, max(exponent_bits, 2 * target.bias + target.mantissa_bits + spare)))


def _cast(x: str, target: Format, mode: str) -> str:
    return f"((_ to_fp {text.fields(target)}) {text.MODES[mode]} {x})"


def routes(operation: str, source: Format, target: Format, mode: str) -> Iterator[str]:
    """Expressions over `a` and `b`: Z3's own operator, and then a detour through a wider format.

    A conversion's detour widens exactly before it rounds. The other operations round twice, which equals rounding
    once because the wider format has more than twice the precision.
    """
    both = source.joined(target)
    if operation == "convert":
        yield _cast("a", target, mode)
        wide = roomy(Format(both.exponent_bits + 2, both.mantissa_bits))
        yield _cast(_cast("a", wide, mode), target, mode)
        return
    names, head = ("a",) if operation == "sqrt" else ("a", "b"), f"fp.{operation} {text.MODES[mode]}"
    yield f"({head} {' '.join(names)})"
    # A sum that is subnormal is exact. Any other result needs its extra precision down there too.
    exponent_bits = both.exponent_bits + 2 * (operation != "add")
    wide = roomy(Format(exponent_bits, max(2 * both.mantissa_bits + 3 - (operation == "add"), exponent_bits)))
    yield _cast(f"({head} {' '.join(_cast(name, wide, mode) for name in names)})", target, mode)


@functools.cache
def _compares(target: Format) -> bool:
    from fpverify.trusted.smt import trials

    return trials.compares(target)


@functools.cache
def _route(operation: str, source: Format, target: Format, mode: str) -> str | None:
    from fpverify.trusted.smt import trials

    candidates = routes(operation, source, target, mode) if _compares(target) else ()
    return next(
        (route for route in candidates if trials.computes(route, operation, source, target, mode)), None
    )


def _refusal(what: str) -> LimitError:
    return LimitError(
        f"Z3 {session()[0].get_version_string()} has no circuit that agrees with MPFR for {what}"
    )


def _written(operation: str, source: Format, target: Format, mode: str, **operands: str) -> str:
    route = _route(operation, source, target, mode)
    if route is None:
        formats = f"in {target}" if source == target else f"from {source} to {target}"
        raise _refusal(f"{operation} {formats}, rounding {mode}")
    return re.sub(r"\b[ab]\b", lambda name: operands[name[0]], route)


def convert(x: str, source: Format, target: Format, mode: str) -> str:
    return x if source == target else _written("convert", source, target, mode, a=x)


def add(a: str, b: str, target: Format, mode: str) -> str:
    return _written("add", target, target, mode, a=a, b=b)


def mul(a: str, b: str, target: Format, mode: str) -> str:
    return _written("mul", target, target, mode, a=a, b=b)


def div(a: str, b: str, target: Format, mode: str) -> str:
    return _written("div", target, target, mode, a=a, b=b)


def sqrt(x: str, target: Format, mode: str) -> str:
    return _written("sqrt", target, target, mode, a=x)


def product_format(source: Format) -> Format:
    """One that holds every product of two values."""
    return roomy(source.of_products)


def partial_format(arithmetic: Arithmetic, count: int) -> Format:
    """Of the partial sums of up to `count` terms."""
    if arithmetic.sum != "exact":
        return arithmetic.accumulator
    return exact_format(product_format(arithmetic.format) if arithmetic.fused else arithmetic.format, count)


def exact_product(a: str, b: str, source: Format, mode: str) -> str:
    wide = product_format(source)
    return mul(convert(a, source, wide, mode), convert(b, source, wide, mode), wide, mode)


def fused_add(partial: str, term: str, target: Format, source: Format, mode: str) -> str:
    """Add a term of the format `source` exactly, and round once to `target`, the format of the partial sum."""
    exact = exact_format(target.joined(source), 2)
    total = add(convert(partial, target, exact, mode), convert(term, source, exact, mode), exact, mode)
    return convert(total, exact, target, mode)


def table(x: str, arguments: Array, results: Array, target: Format) -> str:
    """A function that Z3 lacks, by its results at all the sorted arguments that x may be. NaN stays NaN."""
    return f"(ite (fp.isNaN {x}) {x} {text.step_function(x, arguments, results, target)})"


def require_tried(query: str) -> None:
    """Before a query is solved: it has no operator without a trial, and its formats compare rightly."""
    formats = {Format(int(exponent), int(digits) - 1) for exponent, digits in set(_SORT.findall(query))}
    formats |= {Format(len(exponent), len(mantissa)) for exponent, mantissa in set(_LITERAL.findall(query))}
    if not formats:
        return
    from fpverify.trusted.smt import trials

    tried = _ROUNDED.union(_OPERATOR.findall(" ".join([*trials.PREDICATES, *trials.PROPERTIES])))
    for name in sorted(set(_OPERATOR.findall(query)) - tried):
        raise _refusal(name)
    for target in formats:
        if not _compares(target):
            raise _refusal(f"comparisons in {target}")
