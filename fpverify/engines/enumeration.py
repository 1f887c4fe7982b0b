"""Simulating every short word, a few more letters each time."""

import numpy as np

from fpverify.checker.enumeration import enumerate_words
from fpverify.claims.claim import Observation
from fpverify.claims.evidence import Enumeration
from fpverify.engines.findings import Findings, Work
from fpverify.languages.automaton import Automaton, trim
from fpverify.model.words import spell

_FIRST_PASS = 256
_WHILE_POLISHING = 2**17


def _words_up_to(classes: Automaton, most: float, last: int | None) -> tuple[int, float]:
    """The greatest length, up to `last`, with at most so many prefixes to simulate; and their number."""
    classes = trim(classes)
    source, _, target = classes.edges()
    counts, length, total = np.bincount(classes.starts, minlength=len(classes)).astype(float), 0, 1.0
    while length != last and counts.any():
        counts = np.bincount(target, counts[source], len(classes))
        if total + counts.sum() + 64 > most:
            break
        length, total = length + 1, total + counts.sum() + 64  # each length has a fixed cost too
    return length, total


def enumeration(findings: Findings) -> Work:
    claim, most, done, cost = findings.probed, 4.0 * _FIRST_PASS, -1, 1.0
    while True:
        needed = findings.last_needed
        if needed is not None and findings.reach() >= needed:
            return
        if findings.conclusion() and _words_up_to(claim.classes, _WHILE_POLISHING, needed)[0] != needed:
            return
        if needed is not None and _words_up_to(claim.classes, 8 * most, needed)[0] == needed:
            most *= 8
        last, words = _words_up_to(claim.classes, most, needed)
        if last > done:
            yield words / cost
            findings.report(f"simulating every word of up to {last:,} letters")
            longest: dict[Observation, int] = {}
            for observation, letters in enumerate_words(claim, claim.classes, 0, last):
                longest[observation] = max(longest.get(observation, 0), len(letters))
                if findings.wants(observation, len(letters)):
                    findings.saw(observation, spell(letters, claim.model.alphabet), "enumeration")
            first, end = (
                findings.floor,
                last if findings.witness is None else min(last, findings.witness.word.length - 1),
            )
            if first <= end and findings.claim.steps != "all":
                observed = {
                    o for o, length in longest.items() if length >= first and claim.question == "collapse"
                }
                findings.proved(Enumeration(first, end), observed)
            done, cost = last, words
        if most > 2.0**40:
            return
        most *= 4
