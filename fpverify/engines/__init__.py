"""Searches for evidence. Nothing here is trusted: the checker decides.

An engine is a generator over a shared `Findings`. It yields often, each time with how much longer its next
step will take than its last, so that the portfolio can share out the time.
"""

from fpverify.claims.claim import Claim

NAMES = ("auto", "smt", "search", "enumeration", "pumping", "saturation", "invariant", "automaton")


def has_small_automaton(claim: Claim) -> bool:
    """Whether exact exploration is likely to finish: one narrow layer of sequential sums in a small format."""
    return all(
        len(m.layers) == 1
        and m.arithmetic.sum == "sequential"
        and m.arithmetic.accumulator.bits * m.width <= 20
        for m in claim.models
    )


def polishing_time(claim: Claim, timeout: float) -> float:
    """How long to look for a smaller bound or a shorter witness once there is a verdict."""
    return min(timeout, 1200) / (2 if has_small_automaton(claim) else 15)
