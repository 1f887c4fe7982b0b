"""The names that a folder's tokenizer gives to token ids."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fpverify import files
from fpverify.errors import InputError, printable, quote
from fpverify.validation import validate

TOKENIZER_FILE = "tokenizer.json"
_VOCAB = "vocab.json"
SETTINGS_FILE = "tokenizer_config.json"
_ADDED = "added_tokens.json"
SPECIAL_FILE = "special_tokens_map.json"
_RIVALS = ("vocab.txt", "*.model", "*.spm", "*.tiktoken", "tekken.json")
"""Vocabularies that are not read. A tokenizer may follow one of them rather than a vocab.json."""
TOKENIZER_FILES = (*_RIVALS, "tokenizer.*", "vocab.*", "merges.txt", SETTINGS_FILE, _ADDED, SPECIAL_FILE)
"""Patterns for every file that shows that a folder has a tokenizer, whether or not it can be read."""

_Entry = tuple[int, str, str]
"""An id, its name, and the file that says so."""


class Named(BaseModel):
    content: str


class _Added(Named):
    id: int


class _Table(BaseModel):
    vocab: Any


class _Tokenizer(BaseModel):
    model: _Table
    added_tokens: list[_Added] = []


class _Settings(BaseModel):
    added_tokens_decoder: dict[int, Named] | None = None


def _entries(table: object, file: str) -> list[_Entry]:
    """A Unigram model lists its pieces and their scores in the order of the ids. The others map names to ids."""
    if isinstance(table, list):
        pieces = validate(list[tuple[str, float]], table, file)
        return [(number, name, file) for number, (name, _) in enumerate(pieces)]
    return [(number, name, file) for name, number in validate(dict[str, int], table, file).items()]


def _added_beside(folder: Path) -> list[_Entry]:
    """transformers reads added_tokens.json only if tokenizer_config.json has no table of added tokens."""
    if (folder / SETTINGS_FILE).exists():
        added = validate(
            _Settings, files.read_json(folder / SETTINGS_FILE), SETTINGS_FILE
        ).added_tokens_decoder
        if added is not None:
            return [(number, token.content, SETTINGS_FILE) for number, token in added.items()]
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


def _require_none(folder: Path, patterns: Sequence[str]) -> None:
    for pattern in patterns:
        if found := sorted(folder.glob(pattern)):
            raise InputError(
                f"{printable(found[0].name)} belongs to a tokenizer that cannot be read, so the tokens' ids are "
                f"not known; save the tokenizer as a {TOKENIZER_FILE}, or remove its files and name the ids in order"
            )


def read_vocabulary(folder: Path) -> dict[int, str] | None:
    """None if there is no tokenizer. One that cannot be read is refused, and so are files that disagree."""
    if (folder / TOKENIZER_FILE).exists():
        tokenizer = validate(_Tokenizer, files.read_json(folder / TOKENIZER_FILE), TOKENIZER_FILE)
        base = _entries(tokenizer.model.vocab, f"{TOKENIZER_FILE}.model.vocab")
        added = [(token.id, token.content, TOKENIZER_FILE) for token in tokenizer.added_tokens]
    elif (folder / _VOCAB).exists():
        _require_none(folder, _RIVALS)
        base, added = _entries(files.read_json(folder / _VOCAB), _VOCAB), []
    else:
        _require_none(folder, TOKENIZER_FILES)
        return None
    added += _added_beside(folder)
    names = _one_to_one(base + added)
    _require_next_ids(base, added)
    return names
