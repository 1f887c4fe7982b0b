"""The names that a folder's tokenizer gives to token ids."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fpverify import files
from fpverify.errors import InputError, quote
from fpverify.validation import validate

_TOKENIZER = "tokenizer.json"
_VOCAB = "vocab.json"
_SETTINGS = "tokenizer_config.json"
_ADDED = "added_tokens.json"
TOKENIZER_FILES = (_TOKENIZER, _VOCAB, _SETTINGS, _ADDED)

_Entry = tuple[int, str, str]
"""An id, its name, and the file that says so."""


class _Named(BaseModel):
    content: str


class _Added(_Named):
    id: int


class _Table(BaseModel):
    vocab: Any


class _Tokenizer(BaseModel):
    model: _Table
    added_tokens: list[_Added] = []


class _Settings(BaseModel):
    added_tokens_decoder: dict[int, _Named] | None = None


def _entries(table: object, file: str) -> list[_Entry]:
    """A Unigram model lists its pieces and their scores in the order of the ids. The others map names to ids."""
    if isinstance(table, list):
        pieces = validate(list[tuple[str, float]], table, file)
        return [(number, name, file) for number, (name, _) in enumerate(pieces)]
    return [(number, name, file) for name, number in validate(dict[str, int], table, file).items()]


def _added_beside(folder: Path) -> list[_Entry]:
    """transformers reads added_tokens.json only if tokenizer_config.json has no table of added tokens."""
    if (folder / _SETTINGS).exists():
        added = validate(_Settings, files.read_json(folder / _SETTINGS), _SETTINGS).added_tokens_decoder
        if added is not None:
            return [(number, token.content, _SETTINGS) for number, token in added.items()]
    if (folder / _ADDED).exists():
        return _entries(files.read_json(folder / _ADDED), _ADDED)
    return []


def _one_to_one(entries: list[_Entry]) -> dict[int, str]:
    names: dict[int, str] = {}
    ids: dict[str, int] = {}
    for number, name, file in entries:
        if names.setdefault(number, name) != name:
            raise InputError(
                f"{file} gives the id {number} to {quote(name)}, but {quote(names[number])} has it already; "
                "save the tokenizer again"
            )
        if ids.setdefault(name, number) != number:
            raise InputError(
                f"{file} gives {quote(name)} the id {number}, but it has the id {ids[name]} already; "
                "save the tokenizer again"
            )
    return names


def _require_next_ids(base: list[_Entry], added: list[_Entry]) -> None:
    """A tokenizer numbers its new tokens from the end of its vocabulary on, whatever ids its files state."""
    taken = {number for number, _, _ in base}
    for number, name, file in sorted(added):
        if number not in taken and number != len(taken):
            raise InputError(
                f"{file} gives {quote(name)} the id {number}, but the next free id is {len(taken)}; "
                "save the tokenizer again"
            )
        taken.add(number)


def read_vocabulary(folder: Path) -> dict[int, str] | None:
    """None if there is no tokenizer. Files that disagree about a token are refused."""
    if (folder / _TOKENIZER).exists():
        tokenizer = validate(_Tokenizer, files.read_json(folder / _TOKENIZER), _TOKENIZER)
        base = _entries(tokenizer.model.vocab, f"{_TOKENIZER}.model.vocab")
        added = [(token.id, token.content, _TOKENIZER) for token in tokenizer.added_tokens]
    elif (folder / _VOCAB).exists():
        base, added = _entries(files.read_json(folder / _VOCAB), _VOCAB), []
    else:
        return None
    added += _added_beside(folder)
    names = _one_to_one(base + added)
    _require_next_ids(base, added)
    return names
