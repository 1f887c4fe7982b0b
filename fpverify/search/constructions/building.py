"""Choosing a construction and the smallest format in which it can be proved."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from fpverify.errors import EvidenceError, InputError, LimitError
from fpverify.search.constructions import decoders, formulas
from fpverify.search.elaborate.evidence import check, elaborate
from fpverify.search.engines.findings import parts_of
from fpverify.search.engines.invariants import find_invariant
from fpverify.search.engines.partitions import marks
from fpverify.search.engines.saturation import grid, horizons
from fpverify.trusted.arithmetic.formats import Arithmetic, Format
from fpverify.trusted.arithmetic.rounding import round_weights
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.evidence import Enumeration, Evidence, Part, Saturation
from fpverify.trusted.claims.questions import ASSUMPTION
from fpverify.trusted.claims.ruling import Ruling
from fpverify.trusted.kernel.lemmas import Lemma
from fpverify.trusted.languages import classes, dfa
from fpverify.trusted.languages.automaton import Automaton
from fpverify.trusted.languages.paths import Paths
from fpverify.trusted.model.decoder import Model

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


def _prove(claim: Claim, assumption: bool) -> Ruling | str:
    """The checked verdict, or what stands in its way."""
    model = claim.model
    if not all(
        np.isfinite(round_weights(values, model.arithmetic.format)).all() for _, values in model.arrays()
    ):
        return "the weights that it needs are past the format's range, or its positions cannot be told apart"
    if (lemmas := _lemmas(claim)) is None:
        return "rounding, underflow or an overflowing denominator may change its answer"
    if assumption:
        try:
            check(
                Claim(ASSUMPTION, model, over="reachable"),
                "proved",
                Evidence([Saturation(0, grid(horizons(claim)[0], 24))]),
            )
        except (EvidenceError, LimitError):
            return "its scores may not stay finite"
    return check(claim, "proved", Evidence(parts_of(lemmas)), lemmas)._with(
        assumption="holds" if assumption else None
    )


def _lemmas(claim: Claim) -> list[Lemma] | None:
    """One invariant; or, where sums grow without stalling, saturation for long words and a lemma for the rest."""
    partition = marks(claim) or dfa.lengths(claim.model.letters, 3, None)

    def holding(part: Part) -> Lemma | None:
        (found,) = elaborate(claim, part)
        return None if claim.conflict(sorted(found.observations)) else found

    if whole := find_invariant(claim, 0, None, partition):
        return [whole]
    longest = Paths(claim.classes).longest
    last = int(longest[np.isfinite(longest)].max(initial=0))
    edges = sorted({*range(1, last + 4), *grid(horizons(claim)[0], 24)})
    if claim.model.positions is not None or not last or not (rest := holding(Saturation(last + 1, edges))):
        return None
    short = find_invariant(claim, 0, last, partition)
    if short is None and claim.model.letters**last <= 2**14:
        short = holding(Enumeration(0, last))
    return None if short is None else [short, rest]


def build(
    asked: Claim, construction: str, settings: Mapping[str, str], report: Callable[[str], None]
) -> Ruling:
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
            model = dataclasses.replace(
                make(dataclasses.replace(base, format=target)), pytorch=asked.model.pytorch
            )
            found = _prove(asked.but(model=model), name != "letter-set-inf")
            if isinstance(found, Ruling):
                return found._with(details={"construction": name})
            obstacle = found
    where = str(base) if "format" in settings else "any format with these settings"
    advice = "; leave the format out to have one chosen" if "format" in settings else ""
    raise InputError(f"the {name} construction cannot be proved in {where}: {obstacle}{advice}")
