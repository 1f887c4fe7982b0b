"""The questions, as functions. docs/python.md describes them."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from fpverify import files, limits
from fpverify.claims.certificate import read_certificate
from fpverify.claims.claim import Claim
from fpverify.claims.verdict import Verdict
from fpverify.claims.wording import output_text
from fpverify.decoder import Decoder
from fpverify.errors import EvidenceError, InputError, printable, quote, suggest
from fpverify.languages.dfa import Dfa
from fpverify.model import words as word_forms
from fpverify.model.decoder import Model
from fpverify.model.numbers import from_number
from fpverify.model.words import Steps, Word, parse_steps, token_text
from fpverify.runtime import jobs
from fpverify.runtime.replaying import replayed, require_replayable
from fpverify.runtime.supervisor import Limits, Progress, call
from fpverify.smt.text import combined
from fpverify.validation import validate

if TYPE_CHECKING:
    from fpverify.simulator.trace import HeadTrace

Source = Decoder | str | os.PathLike[str]
"""A decoder, the path of a model file, or the name of an example."""

WordLike = Word | str | Sequence[Any]


class Resources(TypedDict, total=False):
    timeout: float | None
    memory: int | str | None
    progress: Callable[[str], None] | None


class Options(Resources, total=False):
    steps: Steps
    up_to: int | None
    inputs: str | None
    engine: str
    replay: str | None


def model_of(source: Source) -> Model:
    if not isinstance(source, Decoder | str | os.PathLike):
        raise TypeError(f"expected a Decoder, a path or an example's name, not {type(source).__name__}")
    return (source if isinstance(source, Decoder) else Decoder.load(source))._model


def read_word(word: WordLike, model: Model, place: str = "the word") -> Word:
    if isinstance(word, str):
        return word_forms.parse(word, model.alphabet, place)
    return word_forms.from_json(word.to_json() if isinstance(word, Word) else word, model.alphabet, place)


def resource_limits(options: Mapping[str, Any], known: type = Resources) -> Limits:
    """The limits among these keyword arguments, all of which must be fields of `known`."""
    for name in options.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {quote(name)}{suggest(name, known.__annotations__)}")
    return Limits.parse(
        options.get("timeout", limits.DEFAULT_TIMEOUT), options.get("memory", limits.DEFAULT_MEMORY)
    )


def _ask(claim: Claim, options: Options) -> Verdict:
    from fpverify.runtime.asking import ask  # here, so that `check` works without the engines

    allowed = resource_limits(options, Options)
    claim = claim.but(
        steps=parse_steps(options.get("steps", 1)), up_to=options.get("up_to"), inputs=options.get("inputs")
    )
    claim, progress, replay = claim.validated(), options.get("progress"), options.get("replay")
    if replay is not None:
        require_replayable(claim, replay)
    verdict = ask(claim, options.get("engine", "auto"), allowed, progress)
    return verdict if replay is None else replayed(verdict, allowed, progress)


def collapse(model: Source, *, bound: int | None = None, **options: Unpack[Options]) -> Verdict:
    """Lemma 5.3: do all words from some length on, or from `bound` on, that end alike give one output?"""
    return _ask(Claim("collapse", model_of(model), bound=bound), options)


def assumption(model: Source, *, over: str = "reachable", **options: Unpack[Options]) -> Verdict:
    """Assumption 5.1, over `reachable` scores, `finite` vectors or `all` bit patterns."""
    return _ask(Claim("assumption", model_of(model), over=over), options)


def recognizes(
    model: Source,
    regex: str | None = None,
    *,
    words: Sequence[WordLike] | None = None,
    dfa: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> Verdict:
    """Does the decoder accept exactly this language? Give one of `regex`, `words` and `dfa`."""
    return _ask(recognition(model_of(model), regex, words, dfa), options)


def recognition(
    model: Model,
    regex: str | None = None,
    words: Sequence[WordLike] | None = None,
    dfa: Mapping[str, Any] | None = None,
) -> Claim:
    if isinstance(words, str):
        raise InputError(f"words is {quote(words)}, but it must be a list of words")
    listed = tuple(read_word(word, model, f"word {i} of the list") for i, word in enumerate(words or (), 1))
    automaton = None if dfa is None else validate(Dfa, dfa, "dfa")
    return Claim("recognizes", model, regex=regex, words=None if words is None else listed, dfa=automaton)


def language(model: Source, **options: Unpack[Options]) -> Verdict:
    """Find the accepted language. The verdict's `details` hold its DFA, a regex and its classes."""
    return _ask(Claim("language", model_of(model)), options)


def equivalent(model: Source, other: Source, **options: Unpack[Options]) -> Verdict:
    """Do two decoders give the same output on every word?"""
    return _ask(Claim("equivalent", model_of(model), model_of(other)), options)


@dataclass(frozen=True)
class Run:
    """What a decoder does with one word."""

    word: Word
    tokens: tuple[str, ...]
    accepted: bool
    logits: tuple[tuple[float, ...], ...]
    """By step, then by token of the vocabulary."""
    trace: "tuple[HeadTrace, ...] | None"
    _model: Model

    def to_json(self) -> dict[str, Any]:
        result = {
            "tokens": list(self.tokens),
            "accepted": self.accepted,
            "logits": [[from_number(x) for x in step] for step in self.logits],
            "length": self.word.length,
            "arithmetic": self._model.arithmetic.to_json(),
        }
        return result if self.trace is None else result | {"trace": [head.to_json() for head in self.trace]}

    def __str__(self) -> str:
        fate = "accepted" if self.accepted else "not accepted"
        lines = [f"{self.word} (length {self.word.length:,}) gives {output_text(self.tokens)}: {fate}."]
        lines.append(f"Arithmetic: {self._model.arithmetic}.")
        for step, logits in enumerate(self.logits[:8], 1):
            named = list(zip(self._model.vocabulary, logits))
            shown = named if len(named) <= 12 else sorted(named, key=lambda pair: -pair[1])[:5]
            lines.append(
                f"Logits at step {step}: " + ", ".join(f"{token_text(t)} {x + 0.0:.9g}" for t, x in shown)
            )
        return "\n".join([*lines, *map(str, self.trace or ())])


def run(
    model: Source, word: WordLike, *, steps: Steps = 1, trace: bool = False, **resources: Unpack[Resources]
) -> Run:
    """Simulate one word. Unlike the questions, this has no limits unless they are given."""
    decoder, allowed = model_of(model), resource_limits({"timeout": None, "memory": None, **resources})
    return simulate(
        decoder, read_word(word, decoder), parse_steps(steps), trace, allowed, resources.get("progress")
    )


def require_room(model: Model, word: Word, count: int) -> None:
    if (room := model.room()) is not None and word.length + count > room:
        raise InputError(
            f"the word has {word.length:,} letters and steps is {count:,}, "
            f"but the model's {model.period:,} positions have room for {room:,} of the two together"
        )


def simulate(
    model: Model, word: Word, steps: Steps, trace: bool, allowed: Limits, progress: Progress | None = None
) -> Run:
    if steps == "all" or (count := word_forms.budget(steps, word.length)) > limits.STEPS:
        raise InputError(f"steps is {steps}, but a run can generate at most {limits.STEPS:,} tokens")
    require_room(model, word, count)
    tokens, logits, heads = call(jobs.simulate, model, word, count, trace, limits=allowed, progress=progress)
    names, accepted = (
        tuple(model.vocabulary[token] for token in tokens),
        bool(model.accept.intersection(tokens)),
    )
    return Run(word, names, accepted, tuple(map(tuple, logits.tolist())), heads, model)


@dataclass(frozen=True)
class Check:
    """Whether a certificate is valid: if so its verdict, worked out afresh, and if not the reason."""

    valid: bool
    verdict: Verdict | None = None
    reason: str | None = None

    def __bool__(self) -> bool:
        return self.valid

    def to_json(self) -> dict[str, Any]:
        return (
            {"valid": True, **self.verdict.to_json()}
            if self.verdict is not None
            else {"valid": False, "reason": self.reason}
        )

    def __str__(self) -> str:
        return (
            f"The certificate is valid.\n{self.verdict}"
            if self.valid
            else f"The certificate is invalid: {printable(self.reason or '')}."
        )


def check(certificate: Mapping[str, Any] | str | os.PathLike[str], **resources: Unpack[Resources]) -> Check:
    """Re-check a certificate, given as a path or as parsed JSON. Raises LimitError if a limit runs out."""
    allowed = resource_limits(resources)
    data = certificate if isinstance(certificate, Mapping) else files.read_json(certificate)
    try:
        folder = Path() if isinstance(certificate, Mapping) else files.real(certificate).parent
        contents = read_certificate(data, folder)
        return Check(True, call(jobs.check, *contents, limits=allowed, progress=resources.get("progress")))
    except EvidenceError as error:
        return Check(False, reason=str(error))
    except InputError as error:
        raise InputError(
            f"{printable(str(certificate)) if data is not certificate else 'the certificate'}: {error}"
        ) from None


def export_smtlib(verdict: Verdict, path: str | os.PathLike[str], **resources: Unpack[Resources]) -> None:
    """Write the verdict's queries as one SMT-LIB file or, if `path` is a folder, as one file each."""
    queries = call(
        jobs.export, verdict, limits=resource_limits(resources), progress=resources.get("progress")
    )
    if os.path.isdir(path):
        for number, query in enumerate(queries, 1):
            files.write_text(os.path.join(path, f"query-{number:04}.smt2"), query.text())
    else:
        files.write_text(path, combined(queries).text())
