"""Small FPSort queries: each states one fact about one operation, and is unsatisfiable if it holds."""

from typing import Self

import numpy as np

from fpverify.errors import EvidenceError
from fpverify.search.elaborate.invariants import StoredProver
from fpverify.trusted.arithmetic.arrays import Array, distinct, pack
from fpverify.trusted.arithmetic.bounds import Bounds, clip
from fpverify.trusted.arithmetic.formats import Arithmetic, Format
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.evidence import Invariant
from fpverify.trusted.claims.ruling import Family
from fpverify.trusted.kernel.boxes import BoxForward
from fpverify.trusted.kernel.induction import invariant_words, observed_on_boxes
from fpverify.trusted.model.decoder import Model
from fpverify.trusted.model.features import BASIC
from fpverify.trusted.smt import circuits, text
from fpverify.trusted.smt.text import Query

_STEPPED = BASIC.plus("ranges", "sinusoid_base").without(
    "attention_norm", "ffn_norm", "final_norm", "activation=gelu", "activation=gelu-tanh", "activation=silu"
)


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


Steps = dict[tuple[str, Format, bytes], Array]
"""The distinct steps of a computation on boxes: each one's operands and result, by its operation and format."""


class _Noting(Bounds):
    def __init__(self, arithmetic: Arithmetic, steps: Steps) -> None:
        super().__init__(arithmetic)
        self.steps = steps

    def _sibling(self, arithmetic: Arithmetic) -> Self:
        return type(self)(arithmetic, self.steps)

    def _noted(self, operation: str, target: Format, result: Array, *operands: Array) -> Array:
        rows = np.stack([x.ravel() for x in np.broadcast_arrays(*operands, result)], axis=1)
        for row in rows[distinct(rows)[0]]:
            self.steps.setdefault((operation, target, pack(row[None]).tobytes()), row)
        return result

    def add(self, a: Array, b: Array) -> Array:
        return self._noted("add", self.arithmetic.format, super().add(a, b), a, b)

    def accumulate(self, partial: Array, term: Array) -> Array:
        return self._noted(
            "add", self.arithmetic.accumulator, super().accumulate(partial, term), partial, term
        )

    def narrow(self, total: Array) -> Array:
        return self._noted("narrow", self.arithmetic.accumulator, super().narrow(total), total)

    def mul(self, a: Array, b: Array) -> Array:
        return self._noted("mul", self.arithmetic.format, super().mul(a, b), a, b)

    def div(self, a: Array, b: Array) -> Array:
        return self._noted("div", self.arithmetic.format, super().div(a, b), a, clip(b, 0, np.inf))

    def greater(self, a: Array, b: Array) -> Array:
        return self._noted("max", self.arithmetic.format, super().greater(a, b), a, b)


def beyond_the_solver(claim: Claim) -> str | None:
    """Why the steps of an invariant cannot be written as queries."""
    return _STEPPED.obstacle(claim.models)


def of_invariant(claim: Claim, part: Invariant, family: Family | None) -> list[Query]:
    """Each operation on boxes that the kernel makes in checking the part."""
    if reason := beyond_the_solver(claim):
        raise EvidenceError(f"Z3 cannot prove the steps of this invariant: {reason}")
    steps: dict[Model, Steps] = {model: {} for model in claim.models}
    forwards = {model: BoxForward(model, _Noting(model.arithmetic, steps[model])) for model in claim.models}
    observed_on_boxes(claim, invariant_words(claim, part, family), forwards, StoredProver(part), part.splits)
    return [query for model in claim.models for query in _of_steps(steps[model], model.arithmetic)]


def _of_steps(steps: Steps, arithmetic: Arithmetic) -> list[Query]:
    """One query for each step that has a box for an operand, and one for all the steps on single numbers."""
    queries, ground = [], []
    for (operation, target, _), (*operands, result) in steps.items():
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
    a, b = operands
    if operation == "max":
        return text.greater(a, b)
    return {"add": circuits.add, "mul": circuits.mul, "div": circuits.div}[operation](a, b, target, mode)
