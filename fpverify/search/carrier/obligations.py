"""Predicates of claim.smt2, and the files that are obligations.

An obligation asserts its premises, denies its goal, and then asserts lemmas at some terms. `of_lemmas` has Z3 prove
each lemma of all floats, so no instance can rule out a counterexample. That is the only way in which a box of ours
enters a proof. With the instances, Z3 need not look inside any comparison of floats. Where that is not enough, as
for another model or a smaller bound, it goes on to the circuits, and finds the counterexample.

`checkers/check.sh` accepts these files only in the forms that are written here, so the two change together.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from fpverify.search.carrier.boxes import evaluate
from fpverify.search.carrier.lemmas import VARIABLES, Box, Cut, Lemmas
from fpverify.search.carrier.terms import Expression, Use, call, define, subterms
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.smt import text
from fpverify.trusted.smt.session import BLASTING

_BY_CIRCUITS = f"(then simplify {' '.join(BLASTING)} sat)"
_BY_LEMMAS = f"(or-else (then simplify bit-blast sat fail-if-undecided) {_BY_CIRCUITS})"


class Predicate:
    """A Boolean function of claim.smt2. Its parameters are some bit-vectors, and then some floats."""

    def __init__(
        self, name: str, counters: Sequence[tuple[str, str]], floats: Sequence[Expression], lemmas: Lemmas
    ) -> None:
        self.name, self.counters, self.floats, self._lemmas = name, counters, floats, lemmas
        self.cuts: dict[Expression, set[Cut]] = {x: set() for x in floats}

    def inside(self, floats: Iterable[Expression], boxes: Iterable[Box]) -> list[str]:
        """Conditions that together put each of these parameters in its box."""
        return [
            text.negate(way)
            for x, bounds in zip(floats, boxes)
            for way in self._lemmas.outside(x.name, bounds, x.format, self.cuts[x])
        ]

    def definition(self, body: str) -> str:
        return define(self.name, [*self.counters, *((x.name, x.format) for x in self.floats)], "Bool", body)


class Obligation:
    """One file: the premises imply the goal."""

    def __init__(self, name: str, sentence: str, lemmas: Lemmas) -> None:
        self.name, self.sentence, self._lemmas = name, sentence, lemmas
        self.premises: list[str] = []
        self.goal = "false"
        self._declarations: list[str] = []
        self._operands: dict[Expression, list[Array]] = defaultdict(list)
        self._cuts: dict[Expression, set[Cut]] = defaultdict(set)

    def variable(self, name: str, sort: object) -> str:
        self._declarations.append(f"(declare-const {name} {sort})")
        return name

    def floats(self, leaves: Iterable[Expression]) -> list[Use]:
        return [Use(self.variable(leaf.name, leaf.format), leaf) for leaf in leaves]

    def holds(self, predicate: Predicate, counters: Sequence[str], floats: Sequence[Use]) -> str:
        for parameter, argument in zip(predicate.floats, floats, strict=True):
            self._cuts[argument.term] |= predicate.cuts[parameter]
        return call(predicate.name, *counters, *(argument.text for argument in floats))

    def bound(self, roots: Sequence[Expression], given: dict[Expression, Array]) -> Array:
        """Boxes [case, root]. The obligation gets the lemmas that lead to them from the given boxes."""

        def note(term: Expression, operands: list[Array]) -> None:
            self._operands[term].append(np.stack(np.broadcast_arrays(*operands), axis=1))

        return evaluate(roots, given, self._lemmas.rounding, note)

    def by_circuits(self) -> None:
        """Do without lemmas."""
        self._cuts.clear()

    def _instances(self) -> list[str]:
        names: dict[Expression, str] = {}
        lines: list[str] = []
        for term in subterms([*self._operands, *self._cuts]):
            names[term] = term.name or f"t{len(lines)}"
            if term.operator is not None:
                value = call(term.operator.name, *(names[operand] for operand in term.operands))
                lines.append(define(names[term], [], term.format, value))
        for term, operands in self._operands.items():
            if term.operator is not None:
                cuts = [self._cuts[x] for x in (*term.operands, term)]
                named = [names[operand] for operand in term.operands]
                instances = self._lemmas.of_operation(term.operator, np.concatenate(operands), named, cuts)
                lines += [f"(assert {instance})" for instance in instances]
        for term, some in self._cuts.items():
            if term.ends is not None and term.ends[0] < term.ends[1]:
                some |= {Cut(term.ends[0], True), Cut(term.ends[1], False)}
            elif term.ends is not None:
                continue
            if some:
                lines.append(f"(assert ({self._lemmas.of_order(some, term.format)} {names[term]}))")
        return lines

    def _assumed(self) -> list[str]:
        return [*self._declarations, *(f"(assert {premise})" for premise in self.premises)]

    def statement(self) -> list[str]:
        """The lines that a referee reads."""
        return [text.comment(self.sentence), *self._assumed(), f"(assert (not {self.goal}))"]

    def text(self) -> str:
        """Adds its lemmas to those of claim.smt2."""
        lines = self.statement()
        if instances := self._instances():
            lines += [
                "",
                "; Instances of lemmas. The files lemmas-*.smt2 prove those of all floats.",
                *instances,
            ]
        return "\n".join([*lines, f"(check-sat-using {_BY_LEMMAS if instances else _BY_CIRCUITS})", ""])

    def premises_text(self) -> str:
        sentence = f"; The premises of {self.name}.smt2 can be met: this prints sat."
        return "\n".join([sentence, *self._assumed(), f"(check-sat-using {_BY_CIRCUITS})", ""])


def of_lemmas(lemmas: Lemmas) -> list[Obligation]:
    """All the lemmas of one operation share their variables, and so one circuit."""
    found = []
    for subject, some in lemmas.by_subject().items():
        obligation = Obligation(f"lemmas-{subject}", "These lemmas hold of all floats.", lemmas)
        names = [obligation.variable(name, target) for name, target in zip(VARIABLES, some[0].operands)]
        instances = "".join(f"    {call(lemma.name, *names)}\n" for lemma in some)
        obligation.goal = f"(and\n{instances})"
        found.append(obligation)
    return found
