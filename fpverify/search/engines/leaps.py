"""Refuting every bound for one layer whose sums stall too late to walk there.

Each family is run straight to its limit. The plainest come first. After those, prefixes of a few long runs are edited
to drive down the margin of the usual token, since each coordinate stalls at its own time and keeps what it had then.
"""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fpverify.errors import EvidenceError
from fpverify.search.elaborate.lattice.worst import margins_of
from fpverify.search.engines.findings import Findings, Work
from fpverify.search.engines.probe import Letters, Prober, short_words
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.demands import Observation
from fpverify.trusted.claims.evidence import Pumped
from fpverify.trusted.claims.ruling import Family
from fpverify.trusted.kernel.lemmas import names
from fpverify.trusted.kernel.witnesses import Replay
from fpverify.trusted.model.words import Word, budget, spell
from fpverify.trusted.simulator import leaping
from fpverify.trusted.simulator.pumping import stride
from fpverify.trusted.simulator.trunk import simulator

_LATE_STALL_BITS = 14
_LEAST_LENGTH = 2**19
"""The kernel leaps through a family only if it starts beyond what it would write out."""
_MOST_RUNS, _KEPT = 4, 6


class _Shape(NamedTuple):
    runs: tuple[tuple[Letters, int], ...]
    loop: Letters
    suffix: Letters


def applies(claim: Claim, steps: int) -> bool:
    arithmetic = claim.model.arithmetic.of_attention
    is_late = arithmetic.softmax == "online" or arithmetic.accumulator.mantissa_bits >= _LATE_STALL_BITS
    return is_late and leaping.applies(claim.model, steps)


class _Search:
    def __init__(self, findings: Findings) -> None:
        self.findings, self.prober, self.model = findings, Prober(findings, "pumping"), findings.claim.model
        self.forward, self.steps = simulator(self.model), budget(findings.probed.steps, 0)
        self.random, self.stride = self.prober.random, stride(self.model)
        self.seen: dict[Observation, list[Family]] = {}
        self.best: list[tuple[float, _Shape]] = []

    def _family(self, shape: _Shape) -> Family:
        alphabet = self.model.alphabet
        prefix = sum((spell(letters, alphabet) * count for letters, count in shape.runs), Word())
        loop = spell(shape.loop, alphabet) * (self.stride // math.gcd(self.stride, len(shape.loop)))
        return Family(prefix, loop, spell(shape.suffix, alphabet), leaping.FOR_EVER)

    def _keep(self, observation: Observation, family: Family) -> None:
        """From the first power of two at which it has settled."""
        least = max(4, _LEAST_LENGTH // family.loop.length)
        pieces = family.prefix, family.loop, family.suffix
        counts = [2**bits for bits in range(least.bit_length() - 1, leaping.FOR_EVER.bit_length())]
        at = bisect.bisect_left(
            counts, True, key=lambda k: leaping.settled(self.forward, *pieces, k, self.steps) is not None
        )
        if at < len(counts):
            prefix, loop, suffix = (word.to_json() for word in pieces)
            self.findings.pumped(
                observation, Family(*pieces, counts[at]), Pumped(prefix, loop, suffix, counts[at])
            )

    def attempt(self, shape: _Shape) -> None:
        family = self._family(shape)
        try:
            label = Replay(self.findings.probed).family_label(dataclasses.replace(family, start=1))
        except EvidenceError:
            return  # it leaves the inputs
        found = leaping.leap(self.forward, family.member(family.start), self.steps)
        self.seen.setdefault((label, (names(self.model, found.tokens),)), []).append(family)
        usual = self.prober.usual.setdefault(label, found.tokens[0])
        margin = margins_of(np.nan_to_num(found.logits[:1]), np.arange(found.logits.shape[1]) == usual)[0]
        self.best = sorted([(float(margin), shape), *self.best], key=lambda entry: entry[0])[:_KEPT]
        for observation in self.findings.claim.conflict(self.seen):
            if observation not in self.findings.families and self.seen[observation]:
                self._keep(observation, self.seen[observation].pop(0))

    def plain(self) -> Iterator[_Shape]:
        suffixes = [tuple(row) for some in self.prober.suffixes(1) for row in some.tolist() if row]
        for (prefix, loop), suffix in itertools.product(
            sorted(self.prober.lassos(), key=lambda lasso: len(lasso[0])), suffixes
        ):
            yield _Shape(((prefix, 1),), loop, suffix)

    def _letters(self) -> Letters:
        options = list(short_words(min(self.model.letters, 4), 1 + (self.random.random() < 0.25), 1))
        return options[self.random.integers(len(options))]

    def _count(self) -> int:
        """Mostly about where a sum stalls."""
        stall = self.forward.inner.arithmetic.accumulator.mantissa_bits + math.log2(self.stride)
        return int(
            2 ** self.random.uniform(max(stall - 8, 0) if self.random.random() < 0.8 else 0, stall + 3)
        )

    def edited(self) -> _Shape:
        random, (runs, loop, suffix) = (
            self.random,
            self.best[int(self.random.random() ** 2 * len(self.best))][1],
        )
        edited, at = list(runs), int(random.integers(len(runs)))
        match random.choice(["count", "count", "run", "run", "loop", "afresh"]):
            case "count":
                edited[at] = (
                    edited[at][0],
                    max(1, int(min(edited[at][1], 2**44) * 2 ** random.normal(0, 0.7))),
                )
            case "run":
                edited[at : at + (len(runs) >= _MOST_RUNS)] = [(self._letters(), self._count())]
            case "loop":
                edited, loop = [*edited, (loop, self._count())][-_MOST_RUNS:], self._letters()
            case _:
                edited, loop = [(self._letters(), self._count()) for _ in range(2)], self._letters()
        return _Shape(tuple(edited), loop, suffix)


def leaps(findings: Findings) -> Work:
    search = _Search(findings)
    findings.report("following loops to where their sums stall")
    for shape in search.plain():
        search.attempt(shape)
        yield 1
    while search.best and findings.bound is None:
        search.attempt(search.edited())
        yield 1
