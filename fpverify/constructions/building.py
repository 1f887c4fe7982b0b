"""Choosing a construction and the smallest format in which it can be proved."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from fpverify.arithmetic.formats import Arithmetic, Format
from fpverify.arithmetic.rounding import round_weights
from fpverify.checker.check import check
from fpverify.checker.invariants import MOST_BOXES
from fpverify.checker.parts import audit_part
from fpverify.claims.claim import Claim
from fpverify.claims.evidence import Enumeration, Evidence, Part, Saturation
from fpverify.claims.verdict import Verdict
from fpverify.constructions import decoders, formulas
from fpverify.engines.invariants import find_invariant
from fpverify.engines.partitions import marks
from fpverify.engines.saturation import grid, horizons
from fpverify.errors import EvidenceError, InputError, LimitError
from fpverify.languages import classes, dfa
from fpverify.languages.automaton import Automaton
from fpverify.languages.paths import Paths
from fpverify.model.decoder import Model

Maker = Callable[[Arithmetic], Model]

_FORMATS = sorted(
    (Format(e, m) for e in range(2, 9) for m in range(2, 13)),
    key=lambda f: (f.bits, -f.exponent_bits),
)


def _makers(language: Automaton, alphabet: tuple[str, ...], construction: str) -> Iterator[tuple[str, Maker]]:
    """The constructions that fit, the one that is closest to the paper's first."""
    size, letter_set = classes.size_class(language), classes.is_letter_set(language)
    if construction == "finite" or (construction == "auto" and size != "neither"):
        if size == "neither":
            raise InputError("the language is neither finite nor co-finite")
        patterns = formulas.patterns(language.labelled(language.label ^ (size == "cofinite")))
        yield (
            size,
            functools.partial(decoders.finite, alphabet, patterns=patterns, negated=size == "cofinite"),
        )
        return
    if construction.startswith("letter-set") and not letter_set:
        raise InputError("the language is not letter-set: it depends on more than which letters occur")
    if (period := classes.least_period(language)) is None:
        kinds = "cyclic" if construction == "cyclic" else "finite, co-finite, letter-set or cyclic"
        raise InputError(
            f"the language is not {kinds} (with a period up to {classes.LONGEST_PERIOD}), "
            "so there is no construction for it"
        )
    formula = formulas.cyclic_formula(language, period)
    name = construction if construction == "letter-set-inf" else "letter-set" if period == 1 else "cyclic"
    for detector in ("inf",) if construction == "letter-set-inf" else ("average", "mask"):
        yield name, functools.partial(decoders.flags, alphabet, formula=formula, detector=detector)


def _prove(claim: Claim, assumption: bool) -> Verdict | str:
    """The checked verdict, or what stands in its way."""
    model = claim.model
    if not all(
        np.isfinite(round_weights(values, model.arithmetic.format)).all() for _, values in model.arrays()
    ):
        return "the weights that it needs are past the format's range, or its positions cannot be told apart"
    if (parts := _parts(claim)) is None:
        return "rounding, underflow or an overflowing denominator may change its answer"
    if assumption:
        try:
            check(
                Claim("assumption", model, over="reachable"),
                "proved",
                Evidence([Saturation(0, grid(horizons(claim)[0], 24))]),
            )
        except (EvidenceError, LimitError):
            return "its scores may not stay finite"
    return check(claim, "proved", Evidence(parts))._with(assumption="holds" if assumption else None)


def _parts(claim: Claim) -> list[Part] | None:
    """One invariant; or, where sums grow without stalling, saturation for long words and a part for the rest."""
    partition = marks(claim) or dfa.lengths(claim.model.letters, 3, None)

    def holds(part: Part) -> bool:
        return not claim.conflict(sorted(audit_part(claim, part).observations))

    def invariant(last: int | None) -> list[Part]:
        part, observations = find_invariant(claim, claim.classes, 0, last, partition, False, MOST_BOXES)
        return [] if claim.conflict(sorted(observations)) else [part]

    if whole := invariant(None):
        return whole
    longest = Paths(claim.classes).longest
    last = int(longest[np.isfinite(longest)].max(initial=0))
    rest = Saturation(last + 1, sorted({*range(1, last + 4), *grid(horizons(claim)[0], 24)}))
    if claim.model.positions is not None or not last or not holds(rest):
        return None
    if short := invariant(last):
        return [*short, rest]
    return (
        [Enumeration(0, last), rest]
        if claim.model.letters**last <= 2**14 and holds(Enumeration(0, last))
        else None
    )


def build(
    asked: Claim, construction: str, settings: Mapping[str, str], report: Callable[[str], None]
) -> Verdict:
    """`asked` states the language about a placeholder. The verdict states it about the decoder that was built."""
    assert asked.target is not None
    base, obstacle = asked.model.arithmetic, ""
    fitting = [
        f
        for f in _FORMATS
        if base.wide is None
        or (f.exponent_bits <= base.wide.exponent_bits and f.mantissa_bits <= base.wide.mantissa_bits)
    ]
    for name, make in _makers(dfa.minimal(asked.target), asked.model.alphabet, construction):
        for target in [base.format] if "format" in settings else fitting:
            report(f"proving the {name} construction in {target}")
            found = _prove(
                asked.but(model=make(dataclasses.replace(base, format=target))), name != "letter-set-inf"
            )
            if isinstance(found, Verdict):
                return found._with(details={"construction": name})
            obstacle = found
    where = str(base) if "format" in settings else "any format with these settings"
    advice = "; leave the format out to have one chosen" if "format" in settings else ""
    raise InputError(f"the {name} construction cannot be proved in {where}: {obstacle}{advice}")
