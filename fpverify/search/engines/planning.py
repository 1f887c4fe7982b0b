"""What a caller needs to know about the engines before they start. This module loads none of them."""

from fpverify.errors import InputError, quote, suggest
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.ruling import Ruling

NAMES = (
    "auto",
    "smt",
    "search",
    "enumeration",
    "pumping",
    "saturation",
    "invariant",
    "automaton",
    "cases",
    "lattice",
)


def has_small_automaton(claim: Claim) -> bool:
    """Whether exact exploration is likely to finish: one narrow layer of sequential sums in a small format."""
    return all(
        len(m.layers) == 1
        and m.arithmetic.sum == "sequential"
        and m.arithmetic.of_attention.accumulator.bits <= 8
        and m.width <= 2
        for m in claim.models
    )


def polishing_time(claim: Claim, timeout: float) -> float:
    """How long to look for a smaller bound or a shorter witness once there is a verdict."""
    if claim.model.has_ranges:
        return min(timeout, 1)
    share = min(timeout, 1200) / (2 if has_small_automaton(claim) else 3 if claim.target_is_given else 20)
    return max(share, min(timeout / 2, 2))


def has_cause(ruling: Ruling) -> bool:
    """Whether it is a refutation that gets an explanation."""
    return (
        ruling.verdict == "refuted" and ruling._claim.target_is_given and not ruling._claim.model.has_ranges
    )


def require_engine(engine: str) -> None:
    if engine not in NAMES:
        raise InputError(
            f"engine is {quote(engine)}, but it must be one of {', '.join(NAMES)}{suggest(engine, NAMES)}"
        )
