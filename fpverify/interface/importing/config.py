"""What config.json and generation_config.json say, read as transformers reads them."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import ConfigDict

from fpverify import files
from fpverify.errors import InputError, quote
from fpverify.interface.importing import keys
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.model.decoder import Leeway
from fpverify.validation import Record, validate

MODEL_FILE = "config.json"
GENERATION_FILE = "generation_config.json"

_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_python": "gelu", "silu": "silu", "swish": "silu"}
_ACTIVATIONS |= dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_fast"), "gelu-tanh")


def activation(name: str, key: str) -> str:
    if name not in _ACTIVATIONS:
        raise InputError(f"{key} is {quote(name)}, but it must be one of {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name]


class Config(Record):
    """The keys that are honoured. Each family adds its own, with the defaults of transformers."""

    ARCHITECTURES: ClassVar[tuple[str, str]]
    """The class in transformers, and the same without its head."""
    KEYS: ClassVar[keys.AllowList]
    ALIASES: ClassVar[dict[str, str]] = {}
    BODY: ClassVar[str]
    """A regex for what precedes a tensor's name in the bare model."""
    DERIVED: ClassVar[str]
    """A regex for the stored tensors that transformers ignores, and computes anew."""

    model_config = ConfigDict(extra="ignore", protected_namespaces=())
    architectures: list[str] | None = None
    dtype: str | None = None
    torch_dtype: str | None = None
    transformers_weights: str | None = None
    eos_token_id: Any = None
    tokenizer_class: str | None = None
    attn_implementation: Literal["sdpa", "eager"] | None = None

    def leeway(self) -> Leeway:
        """No factor is merged into a weight. Eager attention is written out step by step."""
        return Leeway(fused=self.attn_implementation != "eager")

    def validated(self) -> None:
        """Refuse the values that cannot be represented."""

    @abstractmethod
    def parts(self, tensors: dict[str, Array]) -> dict[str, Any]:
        """The parts of a model file. Takes the tensors that it uses out of `tensors`."""


def read_generation(folder: Path, config: Config) -> list[int]:
    """The ids at which generation stops. Settings that make it other than greedy decoding are refused.

    A generation_config.json replaces the end tokens of config.json, even if it names none.
    """
    file, ending = MODEL_FILE, config.eos_token_id
    if (folder / GENERATION_FILE).exists():
        data = validate(dict[str, Any], files.read_json(folder / GENERATION_FILE), GENERATION_FILE)
        keys.GENERATION.check(data, ["eos_token_id"], GENERATION_FILE)
        file, ending = GENERATION_FILE, data.get("eos_token_id")
    if ending is None:
        return []
    ids = ending if isinstance(ending, list) else [ending]
    if not all(type(number) is int for number in ids):
        raise InputError(f"{file}.eos_token_id is {quote(ending)}, but it must be an id or a list of ids")
    return list(dict.fromkeys(ids))
