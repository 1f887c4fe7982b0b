"""Reading what a question is given: decoders, words and languages. Large files are read under the limits."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fpverify import files
from fpverify.errors import InputError, quote
from fpverify.interface.decoder import Decoder, read_decoder
from fpverify.runtime.checking import read_within
from fpverify.runtime.jobs import Channel
from fpverify.runtime.replaying import Origin
from fpverify.runtime.supervisor import Limits, call
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.questions import RECOGNIZES
from fpverify.trusted.languages.dfa import Dfa
from fpverify.trusted.model import words as word_forms
from fpverify.trusted.model.decoder import Model
from fpverify.trusted.model.words import Alphabet, Word
from fpverify.validation import validate

Source = Decoder | str | os.PathLike[str]
"""A decoder, the path of a model file, or the name of an example."""

WordLike = Word | str | Sequence[Any]

Words = Sequence[WordLike] | os.PathLike[str]
"""A list, or the `Path` of a file with a word to a line."""

DfaLike = Mapping[str, Any] | str | os.PathLike[str]
"""A DFA's JSON, or the path of a file with it."""

NO_LIMITS = Limits(None, None)

_FEW_LETTERS = 2**15
"""To read a list of so many takes about as long as to start a process."""


def read_source(source: Source, allowed: Limits) -> Decoder:
    """In its own arithmetic, and so far without a warning about its weights."""
    if not isinstance(source, Decoder | str | os.PathLike):
        raise TypeError(f"expected a Decoder, a path or an example's name, not {type(source).__name__}")
    decoder = source if isinstance(source, Decoder) else read_within(allowed, read_decoder, source)
    files.note_input(*decoder._model.weight_files)
    return decoder


def decoder_of(
    source: Source, settings: Mapping[str, str] | None = None, allowed: Limits = NO_LIMITS
) -> Decoder:
    decoder = read_source(source, allowed)
    return decoder if decoder is source and not settings else decoder.with_arithmetic(**settings or {})


def model_of(source: Source, settings: Mapping[str, str] | None = None, allowed: Limits = NO_LIMITS) -> Model:
    return decoder_of(source, settings, allowed)._model


def origin_of(decoder: Decoder) -> Origin | None:
    if not isinstance(decoder._origin, str):
        return decoder._origin
    from fpverify.interface.importing.pretrained import Pretrained

    return Pretrained(decoder._origin)


def _word(word: WordLike, alphabet: Alphabet, place: str) -> Word:
    if isinstance(word, str):
        return word_forms.parse(word, alphabet, place)
    return word_forms.from_json(word.to_json() if isinstance(word, Word) else word, alphabet, place)


def read_word(word: WordLike, model: Model, place: str = "the word") -> Word:
    return _word(word, model.alphabet, place)


def _listed(_: Channel | None, words: Iterable[WordLike], alphabet: Alphabet) -> tuple[Word, ...]:
    return tuple(_word(word, alphabet, f"word {i} of the list") for i, word in enumerate(words, 1))


def _lines(_: Channel | None, text: str, alphabet: Alphabet) -> tuple[Word, ...]:
    return _listed(None, (line for line in text.splitlines() if line.strip()), alphabet)


def _words_file(alphabet: Alphabet, path: files.PathLike) -> tuple[Word, ...]:
    return _lines(None, files.read_text(path), alphabet)


def _read_words(words: Words, alphabet: Alphabet, allowed: Limits) -> tuple[Word, ...]:
    if isinstance(words, os.PathLike) and os.path.isfile(words):
        return read_within(allowed, functools.partial(_words_file, alphabet), words, _FEW_LETTERS)
    if isinstance(words, os.PathLike):  # a worker cannot open this process's pipe
        return call(_lines, files.read_text(words), alphabet, limits=allowed)
    if isinstance(words, str) or not isinstance(words, Iterable):
        raise InputError(f"words is {quote(words)}, but it must be a list of words")
    words = list(words)
    is_short = sum(1 + len(word) for word in words if isinstance(word, Sequence)) <= _FEW_LETTERS
    return call(_listed, words, alphabet, limits=NO_LIMITS if is_short else allowed)


def _dfa(source: object) -> Dfa:
    data = files.read_json(source) if isinstance(source, str | os.PathLike) else source
    return validate(Dfa, data.get("dfa", data) if isinstance(data, Mapping) else data, "dfa")


def read_dfa(source: object, allowed: Limits) -> Dfa:
    """From its JSON or the path of a file. The whole output of `language --json` also serves."""
    return read_within(allowed, _dfa, source) if isinstance(source, str | os.PathLike) else _dfa(source)


def recognition(
    model: Model,
    allowed: Limits,
    regex: str | None = None,
    words: Words | None = None,
    dfa: DfaLike | None = None,
    formula: str | None = None,
) -> Claim:
    listed = None if words is None else _read_words(words, model.alphabet, allowed)
    automaton = None if dfa is None else read_dfa(dfa, allowed)
    return Claim(RECOGNIZES, model, regex=regex, words=listed, dfa=automaton, formula=formula)
