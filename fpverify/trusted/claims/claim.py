"""A claim: one question about one or two models, with its parameters, and the form that it compiles to.

That form is all that a rule reads: the `models`, the `steps`, the lengths from `first` to `up_to`, an automaton that
sorts the words into `classes`, and a `demand` on what each class generates.
"""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fpverify import limits
from fpverify.errors import InputError, LimitError, quote, suggest
from fpverify.trusted.arithmetic.arrays import RANGE, Array
from fpverify.trusted.claims.demands import Agreement, Allowed, Demand, FiniteScores, Observation, Output
from fpverify.trusted.claims.questions import TARGETS, Question
from fpverify.trusted.languages import dfa
from fpverify.trusted.languages.automaton import NONE, Automaton, restrict
from fpverify.trusted.languages.dfa import Dfa
from fpverify.trusted.languages.formula import Formula
from fpverify.trusted.languages.regex import compile_regex
from fpverify.trusted.model.decoder import Model
from fpverify.trusted.model.words import Steps, Word, budget

READINGS = ("reachable", "finite", "all")

INPUTS_PLACE = "the regex of inputs"

Predicate = Callable[[Any], object]
"""It is given a word as a string, or as a tuple of names if some letter has more than one character."""

_STATED_ONLY_IF_GIVEN = ("formula", "predicate", "any_kernel")


def _membership(predicate: Predicate, word: object) -> bool:
    """A function that forgets to return, or that gives a probability, must not pass for one that rejects or accepts."""
    answer = predicate(word)
    plain = answer.tolist() if hasattr(answer, "tolist") else answer  # as from NumPy or PyTorch
    if not isinstance(plain, int) and plain not in (0, 1):
        raise InputError(
            f"the predicate gives {'None' if plain is None else quote(plain)} for the word {quote(word)}, "
            "but it must give True or False; if that is meant, wrap it in bool()"
        )
    return bool(plain)


@dataclass(frozen=True)
class Claim:
    """In a verdict, `bound` and `dfa` also hold what `collapse` and `language` found."""

    question: Question
    model: Model
    other: Model | None = None
    steps: Steps = 1
    up_to: int | None = None
    inputs: str | None = None
    bound: int | None = None
    regex: str | None = None
    words: tuple[Word, ...] | None = None
    dfa: Dfa | None = None
    over: str | None = None
    formula: str | None = None
    predicate: Predicate | None = None
    any_kernel: bool = False
    """Whether the claim is about a whole family of kernels, of which the model's arithmetic is one."""

    def validated(self) -> "Claim":
        """Raise InputError unless the parameters make sense together. Where positions end, so does the result.

        This builds no automaton, so it is quick. `emptiness.require_words` does the rest.
        """
        for name in ("bound", *TARGETS, "over"):
            if getattr(self, name) is not None and name not in self.question.parameters:
                raise InputError(f"{self.question.name} takes no {name}")
        if not isinstance(self.formula, str | None) or not (
            self.predicate is None or callable(self.predicate)
        ):
            raise InputError("a formula must be text, and a predicate a function of a word")
        for name, value, least in (("bound", self.bound, 1), ("up-to", self.up_to, 0)):
            if value is not None and (type(value) is not int or not least <= value < 2**512):
                raise InputError(f"{name} is {quote(value)}, but it must be a whole number from {least} on")
        for name, pattern in (("regex", self.regex), ("inputs", self.inputs)):
            if not isinstance(pattern, str | None):
                advice = "; give a function as predicate=" * (name == "regex" and callable(pattern))
                raise InputError(
                    f"{name} is a {type(pattern).__name__}, but it must be a regex, as text{advice}"
                )
        for model in self.models:
            model.require_steps(self.steps)
        if (last := self._last_length()) != self.up_to:
            return self.but(up_to=last).validated()
        if self.pairs_words and self.up_to is not None and (self.bound or 2**512) > self.up_to:
            raise InputError(f"up-to is {self.up_to}, so collapse needs a bound of at most {self.up_to}")
        if self.question.has_target and sum(getattr(self, name) is not None for name in TARGETS) != 1:
            raise InputError(
                "recognizes needs the language as exactly one of a regex, a word list, a DFA, a formula or a predicate"
            )
        if self.any_kernel is not False:
            self._validate_any_kernel()
        if self.about_scores:
            self._validate_reading()
        if self.steps in ("n", "n^2") and self.up_to is None:
            raise InputError(
                f"steps is {self.steps}, but a budget that grows needs a bounded claim: add up-to"
            )
        if (self.other is None) == (self.question.has_other):
            raise InputError("equivalent takes a second model, and no other question does")
        needs_numbers = self.question.has_other or self.question.finds_language or self.about_vectors
        if needs_numbers and any(model.has_ranges for model in self.models):
            raise InputError("a model has weights that are ranges, but this question needs a number for each")
        if self.model.has_ranges and self.model.arithmetic.attention is not None:
            raise InputError(
                "the model has weights that are ranges, so attention cannot have a format of its own"
            )
        if self.pairs_words and self.model.letters > limits.COLLAPSE_LETTERS:
            raise InputError(
                f"the alphabet has {self.model.letters:,} letters, "
                f"but collapse takes at most {limits.COLLAPSE_LETTERS:,}"
            )
        if self.other is not None and set(self.other.alphabet) != set(self.model.alphabet):
            raise InputError(
                f"the alphabets are {quote(self.model.alphabet)} and {quote(self.other.alphabet)}, "
                "but they must match"
            )
        return self

    @property
    def longest_possible(self) -> int | None:
        """If positions end: the greatest length that leaves enough of them for the generated tokens."""
        rooms = [room for model in self.models if (room := model.room()) is not None]
        if not rooms or self.about_vectors:
            return None
        if self.steps == "all":
            raise InputError("steps is all, but the model's positions end")
        if isinstance(self.steps, int):
            return min(rooms) - self.steps
        return max((n for n in range(min(rooms) + 1) if n + budget(self.steps, n) <= min(rooms)), default=-1)

    def _last_length(self) -> int | None:
        if (longest := self.longest_possible) is None:
            return self.up_to
        ending = f"the model's positions end, at words of {longest:,} letters"
        tables = [model.positions for model in self.models if model.positions is not None]
        are_zero = not any(table.dtype == RANGE or table.any() for table in tables)
        way_out = "; they are all zero, so an import with --no-positions drops them" * are_zero
        if longest < 0:
            raise InputError(f"steps is {self.steps}, but the model has too few positions for that")
        if self.pairs_words and (self.bound is None or self.bound > longest):
            raise InputError(f"{ending}, so collapse needs a bound of at most that{way_out}")
        if self.up_to is not None and self.up_to > longest:
            raise InputError(f"up-to is {self.up_to}, but {ending}{way_out}")
        return longest if self.up_to is None else self.up_to

    def _validate_any_kernel(self) -> None:
        if self.any_kernel is not True:
            raise InputError(f"any-kernel is {quote(self.any_kernel)}, but it must be true or false")
        if "any_kernel" not in self.question.parameters:
            raise InputError(f"{self.question.name} takes no any-kernel")
        if self.pairs_words and self.up_to is None:
            raise InputError("any-kernel proves bounded claims, so collapse needs a bound and up-to")

    def _validate_reading(self) -> None:
        if self.over not in READINGS:
            raise InputError(
                f"over is {quote(self.over)}, but it must be one of {', '.join(READINGS)}"
                f"{suggest(self.over, READINGS)}"
            )
        if self.over != "reachable" and (self.up_to is not None or self.inputs is not None):
            raise InputError(f"the reading {self.over} is about vectors, so it takes no up-to or inputs")

    @cached_property
    def models(self) -> tuple[Model, ...]:
        return (self.model,) if self.other is None else (self.model, self.other)

    @cached_property
    def demand(self) -> Demand:
        given = self.question.demand
        return given if isinstance(given, Demand) else given(self.model)

    @property
    def allowed(self) -> Allowed | None:
        """The demand, if it names the tokens that each class may generate."""
        return self.demand if self.target_is_given and isinstance(self.demand, Allowed) else None

    @property
    def pairs_words(self) -> bool:
        """Whether it takes two words to contradict the claim. The classes are then the last letters."""
        return self.question.demand == Agreement(of_words=True)

    @property
    def about_scores(self) -> bool:
        return self.question.demand == FiniteScores()

    @property
    def seeks_language(self) -> bool:
        """Whether the classes are still to be found."""
        return self.question.finds_language and self.dfa is None

    @property
    def is_refuted_by_outputs(self) -> bool:
        return not self.about_scores and not self.question.finds_language

    @property
    def has_shortest(self) -> bool:
        """Whether one word's output can refute it, so that some such word is the shortest."""
        return self.is_refuted_by_outputs and not self.pairs_words

    @property
    def weight_files(self) -> list[Path]:
        return [path for model in self.models for path in model.weight_files]

    @property
    def about_vectors(self) -> bool:
        """The readings of the assumption that speak of any layer inputs, and of no words."""
        return self.over in READINGS[1:]

    @property
    def subject(self) -> tuple[object, ...]:
        """All that observations depend on. Two claims with one subject differ only in their lengths."""
        language = (getattr(self, name) for name in TARGETS)
        return (
            self.question.demand,
            self.models,
            self.steps,
            self.inputs,
            *language,
            self.over,
            self.any_kernel,
        )

    @property
    def first(self) -> int:
        """The least length that the claim speaks of."""
        return (self.bound or 1) if self.pairs_words else 0

    @property
    def weights_pick_outputs(self) -> bool:
        """Whether this is collapse over ranges, where the weights may pick the output that words agree on."""
        return self.pairs_words and self.model.has_ranges

    @cached_property
    def domain(self) -> Automaton:
        """Accepts the words that the claim speaks of, whatever their length."""
        if self.inputs is None:
            return dfa.everything(self.model.letters)
        return compile_regex(self.inputs, self.model.alphabet, INPUTS_PLACE)

    @property
    def target_is_given(self) -> bool:
        return any(getattr(self, name) is not None for name in TARGETS)

    @cached_property
    def logic(self) -> Formula | None:
        """The formula, once it has been read."""
        if self.formula is None:
            return None
        from fpverify.trusted.languages.formula_syntax import read_formula  # its parser is slow to load

        return read_formula(self.formula, self.model.alphabet)

    @property
    def is_regular(self) -> bool:
        """Whether the claim has a `target`, a `scope` and `classes`. If not, to ask for one raises LimitError."""
        return self.predicate is None and (self.logic is None or self.logic.is_finite)

    @cached_property
    def target(self) -> Automaton | None:
        """The language that the model should accept."""
        alphabet = self.model.alphabet
        if not self.is_regular:
            raise LimitError("the language is given by no finite automaton")
        if self.logic is not None:
            return self.logic.automaton()
        if self.regex is not None:
            return compile_regex(self.regex, alphabet)
        if self.words is not None:
            return dfa.word_list(self.words, alphabet)
        return None if self.dfa is None else self.dfa.automaton(alphabet)

    @cached_property
    def scope(self) -> Automaton:
        """Labels each word of the domain: 1 or 0 for a target, else 0. Its size is linear in the alphabet."""
        base = dfa.everything(self.model.letters, 0) if self.target is None else self.target
        if self.inputs is None and self.dfa is None:  # a DFA file may have states that no word reaches
            return base
        return restrict(base, self.domain, limits.AUTOMATON_STATES)

    @cached_property
    def frame(self) -> Automaton:
        """The `scope` if there is one. Otherwise it labels each word of the domain 0, and `judged` must follow."""
        return self.scope if self.is_regular else self.domain.labelled(self.domain.label - 1)

    def judged(self, labels: Array, words: Array) -> Array:
        """The classes of rows of letters that have these labels in `frame`."""
        if self.is_regular:
            return self.class_of(labels, words[:, -1] if words.shape[1] else np.array([NONE]))
        if self.logic is not None:
            return np.where(labels >= 0, self.logic.holds(words), NONE)
        alphabet, predicate = self.model.alphabet, self.predicate
        assert predicate is not None
        spelt = tuple if alphabet.has_long_names else "".join
        rows = zip(labels.tolist(), words.tolist())
        return np.array(
            [
                _membership(predicate, spelt(alphabet[c] for c in word)) if label >= 0 else NONE
                for label, word in rows
            ],
            int,
        )

    def class_of(self, labels: Array, last_letters: Array) -> Array:
        """For words with these labels in `scope` and these last letters (NONE for the empty word)."""
        return np.where(labels >= 0, last_letters, NONE) if self.pairs_words else labels

    @cached_property
    def classes(self) -> Automaton:
        """Labels each word of the domain with its `class_of`. For collapse, that takes a state for each letter."""
        letters = self.model.letters
        if self.pairs_words:
            base = dfa.last_letter(letters)
        else:
            base = dfa.everything(letters, 0) if self.target is None else self.target
        return restrict(base, self.domain, limits.AUTOMATON_STATES)

    def classes_up_to(self, last: int | None, limit: int = limits.AUTOMATON_STATES) -> Automaton:
        """As `classes`, for the words of up to `last` letters. What it says of longer ones means nothing."""
        if self.is_regular or self.logic is None:
            return self.classes
        return restrict(self.logic.automaton(last, limit), self.domain, limit)

    def accepts(self, output: Output) -> bool:
        return any(self.model.outputs[token] in output for token in self.model.accept)

    def conflict(self, observations: Iterable[Observation]) -> list[Observation]:
        """One or two observations that the claim rules out; none if it allows them all."""
        return self.demand.conflict(observations)

    def but(self, **changes: Any) -> "Claim":
        return dataclasses.replace(self, **changes)

    def parameters(self) -> dict[str, Any]:
        """The question and its parameters as JSON, under the names of the flags."""
        result: dict[str, Any] = {"question": self.question.name}
        for key in self.question.parameters:
            if key not in _STATED_ONLY_IF_GIVEN or getattr(self, key) not in (None, False):
                result[key] = getattr(self, key)
        if self.predicate is not None:
            result["predicate"] = getattr(self.predicate, "__name__", type(self.predicate).__name__)
        if self.words is not None:
            result["words"] = [word.to_json() for word in self.words]
        if self.dfa is not None:
            result["dfa"] = dataclasses.asdict(self.dfa)
        return result
