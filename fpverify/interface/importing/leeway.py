"""How far a module departs from its import when constant factors are merged into the import's weights.

Where the module computes (w·x)·c and the import (w·c)·x, the module rounds c and rounds one more product, and its w·x
is c times smaller than any value of ours. Proofs for any kernel allow for both.
"""

import math
from collections.abc import Iterable

from fpverify.trusted.model.decoder import Leeway

_ROUNDINGS_OF_A_FACTOR = 2


def stretch_of(factor: float) -> float:
    return max(abs(factor), 1 / abs(factor)) if factor else math.inf


def of_factors(factors: Iterable[float]) -> Leeway:
    """Of these, applied one after another. A power of two rounds nothing."""
    return chained(
        Leeway(0 if math.frexp(abs(factor))[0] == 0.5 else _ROUNDINGS_OF_A_FACTOR, stretch_of(factor))
        for factor in factors
    )


def chained(steps: Iterable[Leeway]) -> Leeway:
    """Of steps that one number passes through."""
    steps = list(steps)
    return Leeway(
        sum(step.roundings for step in steps), math.prod((step.stretch for step in steps), start=1.0)
    )


def worst(choices: Iterable[Leeway]) -> Leeway:
    """Of steps that different numbers pass through."""
    choices = [Leeway(), *choices]
    return Leeway(max(choice.roundings for choice in choices), max(choice.stretch for choice in choices))
