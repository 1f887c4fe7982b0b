"""The questions that a user can ask: what each takes, and the demand that it compiles to."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fpverify.errors import InputError, quote, suggest
from fpverify.trusted.claims.demands import Agreement, Allowed, Demand, FiniteScores
from fpverify.trusted.model.decoder import Model

TARGETS = ("regex", "words", "dfa", "formula", "predicate")
"""The ways to give a language."""


@dataclass(frozen=True)
class Question:
    name: str
    demand: Callable[[Model], Demand] | Demand = field(compare=False)
    """Or the function that makes it for a model."""
    own_parameters: tuple[str, ...] = ()
    finds_language: bool = False

    @property
    def parameters(self) -> tuple[str, ...]:
        return (*self.own_parameters, "steps", "up_to", "inputs")

    @property
    def has_target(self) -> bool:
        """Whether the user gives a language."""
        return "regex" in self.own_parameters

    @property
    def has_other(self) -> bool:
        """Whether the user gives a second model."""
        return self.demand == Agreement(of_words=False)


COLLAPSE = Question("collapse", Agreement(of_words=True), ("bound", "any_kernel"))
ASSUMPTION = Question("assumption", FiniteScores(), ("over",))
RECOGNIZES = Question("recognizes", Allowed.acceptance, (*TARGETS, "any_kernel"))
LANGUAGE = Question("language", Allowed.acceptance, ("dfa",), finds_language=True)
EQUIVALENT = Question("equivalent", Agreement(of_words=False))

QUESTIONS = {question.name: question for question in (COLLAPSE, ASSUMPTION, RECOGNIZES, LANGUAGE, EQUIVALENT)}


def named(name: str) -> Question:
    if name not in QUESTIONS:
        raise InputError(
            f"the question is {quote(name)}, but it must be one of {', '.join(QUESTIONS)}{suggest(name, QUESTIONS)}"
        )
    return QUESTIONS[name]
