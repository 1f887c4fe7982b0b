"""Guessing an automaton from a decoder's answers on chosen words (Angluin's method).

Two prefixes are taken to be one state until some suffix tells them apart. A guess proves nothing: it is a
candidate for another engine to prove or refute.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from fpverify.errors import LimitError
from fpverify.search.engines.probe import Letters, short_words
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.demands import Output
from fpverify.trusted.kernel.lemmas import names
from fpverify.trusted.languages.automaton import Automaton
from fpverify.trusted.model.words import budget, spell
from fpverify.trusted.simulator.batch import Batch
from fpverify.trusted.simulator.run import simulate
from fpverify.trusted.simulator.trunk import simulator


class Learner:
    """`meaning` turns a word and its output into what the automaton should remember of them."""

    def __init__(
        self, claim: Claim, meaning: Callable[[Letters, Output], Hashable], most_states: int
    ) -> None:
        self.claim, self.meaning, self.most_states = claim, meaning, most_states
        self.forward, self.letters = simulator(claim.model), claim.model.letters
        self.answers: dict[Letters, Hashable] = {}
        self.states: list[Letters] = [()]
        self.suffixes = list(itertools.islice(short_words(self.letters, 2), 8))

    def ask(self, words: Sequence[Letters]) -> list[Hashable]:
        model, by_length = self.claim.model, defaultdict(list)
        for word in dict.fromkeys(w for w in words if w not in self.answers):
            by_length[len(word)].append(word)
        for length, some in by_length.items():
            steps = budget(self.claim.steps, length)
            if length > 64:
                rows = [list(simulate(self.forward, spell(w, model.alphabet), steps).tokens) for w in some]
            else:
                batch = Batch.start(self.forward, len(some)).extend(np.array(some, np.intp))
                rows = batch.generate(steps)[0].tolist()
            self.answers.update(
                (word, self.meaning(word, names(model, row))) for word, row in zip(some, rows)
            )
        return [self.answers[word] for word in words]

    def guess(self) -> tuple[Automaton, list[Hashable]]:
        """An automaton that starts at state 0, and what each state stands for."""

        def rows(prefixes: list[Letters]) -> list[tuple[Hashable, ...]]:
            self.ask([prefix + suffix for prefix in prefixes for suffix in self.suffixes])
            return [tuple(self.answers[prefix + suffix] for suffix in self.suffixes) for prefix in prefixes]

        number = {row: i for i, row in enumerate(rows(self.states))}
        table: list[int] = []
        while waiting := self.states[len(table) // self.letters :]:
            longer = [(*state, letter) for state in waiting for letter in range(self.letters)]
            for prefix, row in zip(longer, rows(longer)):
                if row not in number:
                    number[row] = len(self.states)
                    self.states.append(prefix)
                table.append(number[row])
            if len(self.states) > self.most_states:
                raise LimitError(
                    f"no automaton of up to {self.most_states:,} states fits the decoder's answers"
                )
        return Automaton.of(np.reshape(table, (-1, self.letters)), [0] * len(self.states)), self.ask(
            self.states
        )

    def refute(self, guess: Automaton, word: Letters) -> None:
        """Bisect a counterexample for the place where the guess goes astray; what follows is a new suffix."""
        table = guess.next.tolist()
        path = list(itertools.accumulate(word, lambda state, letter: table[state][letter], initial=0))
        right, wrong, truth = 0, len(word), self.ask([word])
        while wrong - right > 1:
            middle = (right + wrong) // 2
            right, wrong = (
                (middle, wrong)
                if self.ask([self.states[path[middle]] + word[middle:]]) == truth
                else (right, middle)
            )
        self.suffixes += [
            s
            for s in (word[i:] for i in range(wrong, min(wrong + 8, len(word)) + 1))
            if s not in self.suffixes
        ]

    def passes(self, guess: Automaton, meanings: list[Hashable], tests: int = 512) -> bool:
        """Whether a guess is right on the shortest words. If it is not, the next guess will be better."""
        words, table = list(itertools.islice(short_words(self.letters, 16), tests)), guess.next.tolist()
        for word, answer in zip(words, self.ask(words)):
            if meanings[functools.reduce(lambda state, letter: table[state][letter], word, 0)] != answer:
                self.refute(guess, word)
                return False
        return True


def sample_machine(claim: Claim) -> Automaton:
    """A small automaton whose states seem to fix the first model's output, or one with a single state."""
    learner = Learner(claim, lambda _, output: output, 48)
    try:
        while True:
            guess, meanings = learner.guess()
            if learner.passes(guess, meanings, 128):
                return guess
    except LimitError:
        return Automaton.of([[0] * claim.model.letters], [0])
