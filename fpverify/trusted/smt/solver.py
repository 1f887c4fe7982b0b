"""Asking Z3 whether a query is satisfiable."""

import enum
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fpverify.errors import EvidenceError, LimitError
from fpverify.trusted.arithmetic.formats import Format
from fpverify.trusted.arithmetic.rounding import from_bits
from fpverify.trusted.smt.circuits import require_tried
from fpverify.trusted.smt.session import BLASTING, session
from fpverify.trusted.smt.text import Query

_REWRITING = ("solve-eqs", "simplify", "propagate-values")
"""Folds constants through FPSort definitions. On clauses it only costs time."""
_INTERRUPTED = "interrupted from keyboard"
"""Z3 takes Ctrl-C for itself while it solves, and reports it as a reason for having no answer."""


class Status(enum.Enum):
    """What the solver said, which is not yet a verdict."""

    SAT = "sat"
    UNSAT = "unsat"


@dataclass(frozen=True)
class Reply:
    status: Status
    values: dict[str, float] = field(default_factory=dict)
    """The wanted constants."""


def solve(query: Query, wanted: Sequence[str] = (), seconds: float | None = None) -> Reply:
    """Raises LimitError if Z3 gives no answer. `seconds` is a soft limit; the hard one is on the process."""
    (z3, context), text = session(), query.text()
    require_tried("\n".join(line for line in text.splitlines() if not line.startswith(";")))
    mostly_clauses = text.count("\n(assert (or ") > 10 * text.count("FloatingPoint")
    solver = z3.Then(*(() if mostly_clauses else _REWRITING), *BLASTING, "sat", ctx=context).solver()
    solver.set("ctrl_c", threading.current_thread() is threading.main_thread())
    if seconds is not None:
        solver.set("timeout", max(1, int(seconds * 1000)))
    try:
        solver.from_string(text)
        result = solver.check()
    except z3.Z3Exception as error:
        if "memory" in str(error):
            raise MemoryError from None
        raise
    if result == z3.unsat:
        return Reply(Status.UNSAT)
    if result != z3.sat:
        if solver.reason_unknown() == _INTERRUPTED:
            raise KeyboardInterrupt
        raise LimitError(f"Z3 gave no answer ({solver.reason_unknown()}) on: {query.name}")
    if not wanted:
        return Reply(Status.SAT)
    # Parsing the declarations again gives the same constants, without walking through the whole model.
    declarations = "".join(_declaration(text, name) for name in wanted)
    mentions = "".join(f"(assert (= {name} {name}))" for name in wanted)
    equations = z3.parse_smt2_string(declarations + mentions, ctx=context)
    model = solver.model()
    values = (_read(model.eval(equation.arg(0), model_completion=True)) for equation in equations)
    return Reply(Status.SAT, dict(zip(wanted, values, strict=True)))


def _declaration(text: str, name: str) -> str:
    first = text.index(f"\n(declare-const {name} ")
    return text[first : text.index("\n", first + 1)].partition(" (assert")[0]


def _read(value: Any) -> float:
    """Floats are read as bits: Z3's own conversions are wrong outside Float64."""
    z3, _ = session()
    if z3.is_bool(value):
        return float(z3.is_true(value))
    if not z3.is_fp(value):
        return float(value.as_long())
    if z3.is_true(z3.simplify(z3.fpIsNaN(value, value.ctx))):
        return float("nan")
    bits = z3.simplify(z3.fpToIEEEBV(value, value.ctx)).as_long()
    return float(from_bits(np.array(bits), Format(value.ebits(), value.sbits() - 1)))


def require_premises(query: Query, example: str = "true") -> None:
    """Guard against a vacuous proof. `example` narrows the search for a case where the premises hold."""
    if solve(Query(query.name, (), query.body, example, query.premises)).status is not Status.SAT:
        raise EvidenceError(f"the premises of this obligation cannot hold: {query.name}")


def discharge(query: Query) -> None:
    """Prove that the goal, which is the negation of a property, cannot hold under premises that can."""
    if query.premises != "true":
        require_premises(query)
    if solve(query).status is not Status.UNSAT:
        raise EvidenceError(f"Z3 refutes this obligation: {query.name}")
