"""What config.json and generation_config.json say of a GPT-2, read as transformers reads them."""

from pathlib import Path
from typing import Any

from pydantic import AliasChoices, ConfigDict, Field

from fpverify import files
from fpverify.errors import InputError, quote
from fpverify.interface.importing import keys
from fpverify.validation import Record, Whole, validate

MODEL_FILE = "config.json"
GENERATION_FILE = "generation_config.json"

ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_python": "gelu"} | dict.fromkeys(
    ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"), "gelu-tanh"
)
_ALIASES = {
    "n_embd": "hidden_size",
    "n_positions": "max_position_embeddings",
    "n_head": "num_attention_heads",
    "n_layer": "num_hidden_layers",
}


def _spellings(key: str) -> AliasChoices:
    """Where a file has both, the alias wins."""
    return AliasChoices(_ALIASES[key], key)


class Config(Record):
    """The keys that are honoured, with the defaults of transformers' GPT2Config."""

    model_config = ConfigDict(extra="ignore", protected_namespaces=())
    architectures: list[str] | None = None
    vocab_size: Whole = Field(50257, ge=1)
    n_positions: Whole = Field(1024, ge=0, validation_alias=_spellings("n_positions"))
    n_embd: Whole = Field(768, ge=1, validation_alias=_spellings("n_embd"))
    n_layer: Whole = Field(12, ge=0, validation_alias=_spellings("n_layer"))
    n_head: Whole = Field(12, ge=1, validation_alias=_spellings("n_head"))
    n_inner: Whole | None = None
    activation_function: str = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    tie_word_embeddings: bool = True
    dtype: str | None = None
    torch_dtype: str | None = None
    transformers_weights: str | None = None
    eos_token_id: Any = None


def spelt(key: str) -> str:
    """A key for a message, with its alias if it has one."""
    return f"{key} (or {_ALIASES[key]})" if key in _ALIASES else key


def read_config(path: Path) -> Config:
    data = validate(dict[str, Any], files.read_json(path), MODEL_FILE)
    if data.get("model_type") != "gpt2":
        raise InputError(f'model_type is {quote(data.get("model_type"))}, but only "gpt2" can be imported')
    config = validate(Config, data, MODEL_FILE)
    for name in config.architectures or ():
        if name not in ("GPT2LMHeadModel", "GPT2Model"):
            raise InputError(f"the architecture {quote(name)} is not supported, only GPT2LMHeadModel")
    keys.MODEL.check(data, ["model_type", *Config.model_fields, *_ALIASES.values()], MODEL_FILE)
    if config.activation_function not in ACTIVATIONS:
        raise InputError(
            f"activation_function is {quote(config.activation_function)}, "
            f"but it must be one of {', '.join(ACTIVATIONS)}"
        )
    return config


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
