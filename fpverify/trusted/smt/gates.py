"""Running the gates that Z3 makes of a formula, on many inputs at once.

Z3 folds constants by other code than it bit-blasts variables, so only its gates show what a query about free values
will compute. A wire carries an integer with one bit for each input, and a gate is one operation on such integers.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fpverify.trusted.smt.session import BLASTING, session


class GateError(Exception):
    """Z3 does not reduce the formula to gates that are known here."""


def wires(stem: str, codes: Sequence[int], width: int) -> dict[str, int]:
    """A wire for each bit of the codes, the highest first."""
    size = -(-width // 8)
    raw = np.frombuffer(b"".join([code.to_bytes(size, "little") for code in codes]), np.uint8)
    by_bit = np.unpackbits(raw.reshape(-1, size), axis=1, bitorder="little").T
    packed = np.packbits(np.ascontiguousarray(by_bit), axis=1, bitorder="little")
    return {f"{stem}{bit}": int.from_bytes(packed[bit], "little") for bit in reversed(range(width))}


def bit_vector(conditions: Sequence[str]) -> str:
    return f"(concat {' '.join(f'(ite {condition} #b1 #b0)' for condition in conditions)})"


def _meanings(z3: Any) -> dict[int, Callable[..., int]]:
    return {
        z3.Z3_OP_TRUE: lambda: -1,
        z3.Z3_OP_FALSE: lambda: 0,
        z3.Z3_OP_NOT: operator.invert,
        z3.Z3_OP_AND: lambda *inputs: functools.reduce(operator.and_, inputs),
        z3.Z3_OP_OR: lambda *inputs: functools.reduce(operator.or_, inputs),
        z3.Z3_OP_XOR: operator.xor,
        z3.Z3_OP_EQ: lambda a, b: ~(a ^ b),
        z3.Z3_OP_ITE: lambda condition, a, b: condition & a | ~condition & b,
    }


def run(formula: str, inputs: Mapping[str, int]) -> int:
    """The output wire of a formula over these Boolean inputs. Z3's C interface is five times as quick to walk."""
    z3, context = session()
    declarations = "".join(f"(declare-const {name} Bool)" for name in inputs)
    goal = z3.Goal(ctx=context)
    try:
        goal.add(z3.parse_smt2_string(f"{declarations}(assert {formula})", ctx=context))
        (blasted,) = z3.Then(*BLASTING, ctx=context)(goal)
    except z3.Z3Exception as error:
        raise GateError(str(error)) from None
    root, handle, meanings = blasted.as_expr(), context.ref(), _meanings(z3)
    known: dict[int, int] = {}
    waiting: list[tuple[Any, list[Any] | None]] = [(root.as_ast(), None)]
    while waiting:
        node, children = waiting.pop()
        if node.value in known:
            continue
        if children is None:
            count = z3.Z3_get_app_num_args(handle, node)
            children = [z3.Z3_get_app_arg(handle, node, i) for i in range(count)]
            waiting.append((node, children))
            waiting += [(child, None) for child in children]
            continue
        declaration = z3.Z3_get_app_decl(handle, node)
        meaning = meanings.get(z3.Z3_get_decl_kind(handle, declaration))
        if meaning is not None:
            known[node.value] = meaning(*(known[child.value] for child in children))
        elif (name := z3.FuncDeclRef(declaration, context).name()) in inputs:
            known[node.value] = inputs[name]
        else:
            raise GateError(f"{name} is not a gate")
    return known[root.as_ast().value]


def folds_to_true(formula: str) -> bool:
    """What Z3's rewriter makes of a formula without variables."""
    z3, context = session()
    (parsed,) = z3.parse_smt2_string(f"(assert {formula})", ctx=context)
    return bool(z3.is_true(z3.simplify(parsed)))
