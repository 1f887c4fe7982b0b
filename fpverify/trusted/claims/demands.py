"""What a claim demands of the words that it speaks of. Rules, provers and encodings know these, and no question.

An automaton sorts the words into *classes*. A rule reports *observations*: a class, with what the decoder may generate
for one of its words. A demand says which observations may not occur, or may not occur together.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.languages.automaton import NONE
from fpverify.trusted.model.decoder import Model

Output = tuple[str, ...]
Observation = tuple[int, tuple[Output, ...]]
"""A class, and an output for each of the claim's models."""

BAD_SCORE: Observation = (0, ())
"""The one observation that is about scores: one of them is not finite."""


class Demand(ABC):
    @abstractmethod
    def conflict(self, observations: Iterable[Observation]) -> list[Observation]:
        """One or two observations that contradict it; none if it allows them all."""


@dataclass(frozen=True, eq=False)
class Allowed(Demand):
    """The automaton of words, continued over the generated tokens. A word of class c leads to state c.

    `next` is by state and token, and is NONE for a token that is not allowed there. `may_end` is by state.
    """

    next: Array
    may_end: Array
    tokens: tuple[str, ...]

    @staticmethod
    def acceptance(model: Model) -> "Allowed":
        """Class 0 may generate no token of `accept`, and class 1 must."""
        rejecting, waiting, accepted = range(3)
        accepts = np.isin(np.arange(len(model.outputs)), list(model.accept))
        rows = [
            np.where(accepts, NONE, rejecting),
            np.where(accepts, accepted, waiting),
            np.full(len(accepts), NONE),
        ]
        return Allowed(np.array(rows), np.array([True, False, True]), model.outputs)

    @staticmethod
    def exactly(model: Model, classes: int, outputs: Mapping[int, Sequence[str]]) -> "Allowed":
        """Each class must give its output. One that has none here may give nothing at all."""
        size = classes + sum(map(len, outputs.values()))
        table, may_end, fresh = np.full((size, len(model.outputs)), NONE), np.zeros(size, bool), classes
        for state, output in outputs.items():
            for name in output:
                table[state, [token == name for token in model.outputs]] = fresh
                state, fresh = fresh, fresh + 1
            may_end[state] = True
        return Allowed(table, may_end, model.outputs)

    @cached_property
    def _number(self) -> dict[str, int]:
        return {name: token for token, name in enumerate(self.tokens)}

    def after(self, state: int, output: Output) -> int:
        """NONE if some token of the output is not allowed where it stands."""
        for name in output:
            state = NONE if state == NONE else int(self.next[state, self._number[name]])
        return state

    def allows(self, label: int, output: Output) -> bool:
        return (state := self.after(label, output)) != NONE and bool(self.may_end[state])

    @cached_property
    def in_one_step(self) -> Array:
        """By state and token: whether that token alone is an output that is allowed."""
        return np.asarray((self.next != NONE) & self.may_end[self.next])

    def conflict(self, observations: Iterable[Observation]) -> list[Observation]:
        return [(label, outputs) for label, outputs in observations if not self.allows(label, outputs[0])][:1]


@dataclass(frozen=True)
class Agreement(Demand):
    """Two runs give one output: those of two words of one class, or else those of two decoders on one word."""

    of_words: bool

    def conflict(self, observations: Iterable[Observation]) -> list[Observation]:
        if not self.of_words:
            return [(label, outputs) for label, outputs in observations if outputs[0] != outputs[1]][:1]
        seen: dict[int, Observation] = {}
        for observation in observations:
            if (first := seen.setdefault(observation[0], observation)) != observation:
                return [first, observation]
        return []


@dataclass(frozen=True)
class FiniteScores(Demand):
    def conflict(self, observations: Iterable[Observation]) -> list[Observation]:
        return list(observations)[:1]
