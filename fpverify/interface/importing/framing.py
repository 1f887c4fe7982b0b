"""The tokens that a folder's tokenizer puts before and after every text, such as Llama's start token.

They are read from the files, so that an import is the same with or without transformers. Where the files leave them
open, or releases of transformers read the files differently, the user must choose.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from fpverify import files
from fpverify.errors import InputError, quote
from fpverify.interface.importing.config import Config
from fpverify.interface.importing.vocabulary import SETTINGS_FILE, SPECIAL_FILE, TOKENIZER_FILE, Named
from fpverify.validation import validate

Side = Literal["start", "separator"]

_ROLES = {"start": "bos", "separator": "eos"}
_PLACE = f"{TOKENIZER_FILE}.post_processor"
_PLAIN_CLASSES = ("GPT2", "GPTNeoX", "Qwen2", "PreTrained", "TokenizersBackend")
"""Without a tokenizer.json, these add only what add_bos_token and add_eos_token ask for."""


class _Piece(BaseModel):
    id: str


class _Expansion(BaseModel):
    ids: list[int]


class _Processor(BaseModel):
    """A post-processor of the tokenizers library. Each type has only some of these keys."""

    type: str
    processors: list["_Processor"] = []
    single: list[dict[Literal["SpecialToken", "Sequence"], _Piece]] = []
    special_tokens: dict[str, _Expansion] = {}
    cls: tuple[str, int] | None = None
    sep: tuple[str, int] | None = None

    def added(self, side: Side) -> list[int]:
        if self.type in ("Sequence", "ByteLevel"):
            return [number for inner in self.processors for number in inner.added(side)]
        if self.type in ("BertProcessing", "RobertaProcessing") and self.cls and self.sep:
            return [self.cls[1] if side == "start" else self.sep[1]]
        texts = [place for place, piece in enumerate(self.single) if "Sequence" in piece]
        if self.type != "TemplateProcessing" or len(texts) != 1:
            raise InputError(f"{_PLACE} is a {quote(self.type)} that cannot be read")
        pieces = self.single[: texts[0]] if side == "start" else self.single[texts[0] + 1 :]
        names = [token.id for piece in pieces for token in piece.values()]
        if missing := set(names) - self.special_tokens.keys():
            raise InputError(f"{_PLACE} adds {quote(min(missing))}, but gives it no id")
        return [number for name in names for number in self.special_tokens[name].ids]


def _read(path: Path) -> dict[str, Any]:
    return validate(dict[str, Any], files.read_json(path), path.name) if path.exists() else {}


def _asked_for(folder: Path, settings: Mapping[str, Any], role: str) -> list[str]:
    """What add_bos_token or add_eos_token adds."""
    if not settings.get(f"add_{role}_token"):
        return []
    token = settings.get(f"{role}_token") or _read(folder / SPECIAL_FILE).get(f"{role}_token")
    if token is None:
        raise InputError(f"{SETTINGS_FILE} has add_{role}_token, but no {role}_token")
    return [token if isinstance(token, str) else validate(Named, token, f"{role}_token").content]


def _added(folder: Path, config: Config, known: Mapping[int, str], side: Side) -> list[str]:
    settings, role = _read(folder / SETTINGS_FILE), _ROLES[side]
    kind = str(settings.get("tokenizer_class") or config.tokenizer_class or "")
    if not (folder / TOKENIZER_FILE).exists():
        if kind and not kind.startswith(_PLAIN_CLASSES):
            raise InputError(
                f"without a {TOKENIZER_FILE}, it is not known what a {quote(kind)} adds to a text"
            )
        return _asked_for(folder, settings, role)
    processor = _read(folder / TOKENIZER_FILE).get("post_processor")
    ids = [] if processor is None else validate(_Processor, processor, _PLACE).added(side)
    names = [known.get(number, f"<{number}>") for number in ids]
    # transformers 4 follows this key, and transformers 5 the post-processor.
    key = f"add_{role}_token"
    if settings.get(key) is not None and _asked_for(folder, settings, role) != names:
        raise InputError(f"{_PLACE} adds {quote(names)}, but {SETTINGS_FILE}.{key} is {quote(settings[key])}")
    if names and (kind or config.ARCHITECTURES[0]).startswith("GPTNeoX"):
        raise InputError(
            f"{_PLACE} adds {quote(names)}, which the GPT-NeoX tokenizer of transformers 5 drops"
        )
    return names


def added_token(folder: Path, config: Config, known: Mapping[int, str], side: Side) -> str | None:
    """The token that the tokenizer puts on this side of a text, if any. `known` is its vocabulary."""
    try:
        if len(names := _added(folder, config, known, side)) > 1:
            raise InputError(f"{_PLACE} adds {quote(names)}, but a model has at most one {side} token")
    except InputError as error:
        raise InputError(f"{error}; name the token with --{side}, or say --no-{side}") from None
    return names[0] if names else None
