"""Comparing an operation's encoding with a table, on every operand and with no constant folding.

Tables are indexed like `reference.values_of`, or like a sample of `values`.
"""

import functools
import itertools
import math
import operator

import numpy as np
import z3
from reference import fields, values_of

from fpverify.trusted.arithmetic.formats import Arithmetic
from fpverify.trusted.smt import text
from fpverify.trusted.smt.script import Script
from fpverify.trusted.smt.solver import Status, solve
from fpverify.trusted.smt.terms import Terms

GATES = {
    z3.Z3_OP_TRUE: lambda: -1,
    z3.Z3_OP_FALSE: lambda: 0,
    z3.Z3_OP_NOT: operator.invert,
    z3.Z3_OP_AND: lambda *inputs: functools.reduce(operator.and_, inputs),
    z3.Z3_OP_OR: lambda *inputs: functools.reduce(operator.or_, inputs),
    z3.Z3_OP_XOR: operator.xor,
    z3.Z3_OP_EQ: lambda a, b: ~(a ^ b),
    z3.Z3_OP_ITE: lambda c, a, b: c & a | ~c & b,
}


def encode(name, settings, build, arity, lowered):
    script = Script()
    ops = Terms(Arithmetic.parse({"format": name, **settings}), script, lowered)
    operands = [ops.variable("x") for _ in range(arity)]
    return script, ops, operands, build(ops, *map(np.array, operands)).item()


def code_of(x, exponent, mantissa):
    if not math.isfinite(x):
        return (x < 0) << exponent + mantissa | (2**exponent - 1) << mantissa | (x != x)
    lowest = 2 - 2 ** (exponent - 1)
    power = max(math.frexp(x)[1] - 1, lowest) if x else lowest
    size = (power - lowest << mantissa) + int(math.ldexp(abs(x), mantissa - power))
    return (math.copysign(1, x) < 0) << exponent + mantissa | size


def circuit_differs(name, settings, build, table, values=None):
    """Have Z3 bit-blast the FPSort term over free operands, then run those gates on all operands at once."""
    script, ops, operands, result = encode(name, settings, build, table.ndim, lowered=False)
    (exponent, mantissa), values, wires = fields(name), values or values_of(name), {}
    width = 1 + exponent + mantissa
    codes = np.array([code_of(x, exponent, mantissa) for x in values])

    def from_wires(stem, cases):
        """A float made of Boolean inputs. A wire's value has one bit for each case."""
        for bit in range(width):
            wires[f"{stem}{bit}"] = int.from_bytes(
                np.packbits(cases.ravel() >> bit & 1, bitorder="little"), "little"
            )
        bits = " ".join(f"(ite {stem}{bit} #b1 #b0)" for bit in reversed(range(width)))
        return f"((_ to_fp {exponent} {mantissa + 1}) (concat {bits}))"

    inputs = [
        from_wires(stem, cases)
        for stem, cases in zip("ab", np.meshgrid(*[codes] * table.ndim, indexing="ij"))
    ]
    got, want = (
        ops.write(result),
        from_wires("r", np.array([code_of(x, exponent, mantissa) for x in table.ravel().tolist()])),
    )
    lines = [*(f"(declare-const {wire} Bool)" for wire in wires), *script.lines]
    lines += [f"(assert (= {ops.write(x)} {bits}))" for x, bits in zip(operands, inputs)]
    goal = z3.Goal()
    goal.add(
        z3.parse_smt2_string("\n".join([*lines, f"(assert (or (= {got} {want}) (fp.eq {got} {want})))"]))
    )
    free = z3.With("solve-eqs", context_solve=False)
    (gates,) = z3.Then(free, "fpa2bv", "simplify", "bit-blast", z3.With("simplify", flat=False))(goal)
    root, known = gates.as_expr(), {}
    stack = [(root, None)]
    while stack:
        node, children = stack.pop()
        if children is None and node.get_id() not in known:
            children = node.children()
            stack += [(node, children), *((child, None) for child in children)]
        elif children is not None:
            gate = GATES.get(node.decl().kind())
            known[node.get_id()] = (
                gate(*(known[c.get_id()] for c in children)) if gate else wires[node.decl().name()]
            )
    return ~known[root.get_id()] & (2**table.size - 1) != 0


def clauses_differ(name, settings, build, table):
    """Ask Z3 for operands on which the lowered operation is not the table. A ladder's one zero is +0."""
    script, ops, operands, result = encode(name, settings, build, table.ndim, lowered=True)
    *operands, z = (ops.single(term) for term in (*operands, result))
    index = {repr(x): i for i, x in enumerate(values_of(name))}
    numbers = operands[0].values.tolist()
    table = table[np.ix_(*[[index[repr(x)] for x in (*numbers, np.nan)]] * table.ndim)].reshape(
        -1, len(numbers) + 1
    )

    def among(x, first, end):
        return text.all_of([text.negate(x.nan), x.rungs[first], text.negate(x.rungs[end])])

    results = {repr(value): among(z, i, i + 1) for i, value in enumerate(z.values.tolist())} | {"nan": z.nan}
    x, y, wrong = operands[0], operands[-1], []
    rows = [*(among(x, i, i + 1) for i in range(len(numbers))), x.nan] if len(operands) == 2 else ["true"]
    for row, (*entries, at_nan) in zip(rows, (table + 0.0).tolist(), strict=True):
        spans = [(y.nan, repr(at_nan))]
        for value, run in itertools.groupby(range(len(entries)), lambda j, entries=entries: repr(entries[j])):
            run = list(run)
            spans.append((among(y, run[0], run[-1] + 1), value))
        wrong.append(
            text.all_of(
                [row, text.any_of(text.all_of([c, text.negate(results.get(v, "false"))]) for c, v in spans)]
            )
        )

    def satisfiable(goal):
        return solve(text.Query("test", (), tuple(script.lines), goal)).status is Status.SAT

    return satisfiable(text.any_of(wrong)) or not satisfiable("true")
