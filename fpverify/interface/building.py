"""`build`: a proved decoder for a language."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from fpverify.errors import InputError, quote, suggest
from fpverify.forms.asked import announced
from fpverify.forms.model_file import write_model
from fpverify.forms.verdict import Verdict
from fpverify.interface.api import Resources, resource_limits
from fpverify.interface.decoder import Decoder
from fpverify.interface.inputs import DfaLike, Words, recognition
from fpverify.runtime import jobs
from fpverify.runtime.supervisor import Limits, Progress, call
from fpverify.search.constructions import CONSTRUCTIONS, decoders
from fpverify.trusted.arithmetic.formats import Arithmetic, overridden
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.model.decoder import OF_A_PRESET
from fpverify.trusted.model.file import read_model
from fpverify.trusted.model.words import read_name, split_list


@dataclass(frozen=True)
class Built:
    """A decoder, and the verdict that it recognizes its language at every length."""

    decoder: Decoder
    construction: str
    verdict: Verdict

    def to_json(self) -> dict[str, Any]:
        return self.verdict.to_json()

    def __str__(self) -> str:
        model = self.decoder._model
        heads = max(layer.heads for layer in model.layers)
        shape = f"two layers of width {model.width}, {'one head' if heads == 1 else f'{heads} heads in the second'}"
        positions = "no positions" if model.positions is None else f"positions modulo {model.period}"
        title = f"Built the {self.construction} construction in {model.arithmetic.format}"
        return f"{title}: {shape}, {positions}.\n{self.verdict}"


@dataclass(frozen=True)
class Order:
    """A validated request for a decoder."""

    language: Claim
    construction: str
    settings: dict[str, str]

    @staticmethod
    def of(
        alphabet: str | Sequence[str],
        construction: str,
        arithmetic: Mapping[str, str],
        allowed: Limits,
        **language: Any,
    ) -> "Order":
        if construction not in CONSTRUCTIONS:
            raise InputError(
                f"construction is {quote(construction)}, but it must be one of "
                f"{', '.join(CONSTRUCTIONS)}{suggest(construction, CONSTRUCTIONS)}"
            )
        if isinstance(alphabet, str) and ("," in alphabet or " " in alphabet):
            names = split_list(alphabet) if "," in alphabet else alphabet.split()
            alphabet = [read_name(name.strip(), "alphabet") for name in names]
        pytorch = OF_A_PRESET if arithmetic.get("like") else None
        arithmetic = overridden({}, arithmetic)
        settings = Arithmetic.parse({"format": "e2m2", **arithmetic})
        if settings.softmax == "online":
            raise InputError("softmax is online, but a construction can be proved only with plain or shifted")
        # Any model over the alphabet will do to read the language against, once it has been validated.
        blank = read_model(write_model(decoders.finite(list(alphabet), settings, [], negated=False)))
        claim = announced(recognition(dataclasses.replace(blank, pytorch=pytorch), allowed, **language))
        if not claim.is_regular:
            raise InputError(
                "the formula weighs counts against each other or against large numbers, so no construction fits"
            )
        return Order(claim, construction, dict(arithmetic))

    def fill(self, limits: Limits, progress: Progress | None = None) -> Built:
        verdict = call(
            jobs.build, self.language, self.construction, self.settings, limits=limits, progress=progress
        )
        return Built(Decoder(verdict._claim.model), verdict.details["construction"], Verdict._of(verdict))


def build(
    alphabet: str | Sequence[str],
    regex: str | None = None,
    *,
    words: Words | None = None,
    dfa: DfaLike | None = None,
    formula: str | None = None,
    construction: str = "auto",
    arithmetic: Mapping[str, str] | None = None,
    **resources: Unpack[Resources],
) -> Built:
    """Construct a decoder for a finite, co-finite, cyclic or letter-set language, and prove it.

    Without a format in `arithmetic`, the smallest that can be proved is chosen. Raises InputError, with the
    reason, for any other language or for too little precision.
    """
    allowed, language = (
        resource_limits(resources),
        {"regex": regex, "words": words, "dfa": dfa, "formula": formula},
    )
    return Order.of(alphabet, construction, arithmetic or {}, allowed, **language).fill(
        allowed, resources.get("progress")
    )
