"""A Hugging Face GPT-2, from a folder or by name."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ConfigDict, Field

from fpverify import extras, files
from fpverify.arithmetic.arrays import Array
from fpverify.arithmetic.formats import PRESETS, Arithmetic, overridden
from fpverify.decoder import Decoder
from fpverify.errors import InputError, printable, quote
from fpverify.importing.assembling import Logits, Names, Tokens, assemble
from fpverify.model.tensors import read_tensors
from fpverify.validation import Record, Whole, validate

_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_python": "gelu"} | dict.fromkeys(
    ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"), "gelu-tanh"
)
_REFUSED = ("add_cross_attention", "pruned_heads", "quantization_config", "auto_map", "is_encoder_decoder")
_MASKS = re.compile(r"h\.\d+\.attn\.(masked_)?bias")


class _Config(Record):
    """With the defaults of transformers' GPT2Config."""

    model_config = ConfigDict(extra="ignore", protected_namespaces=())
    architectures: list[str] | None = None
    n_layer: Whole = Field(12, ge=0)
    n_head: Whole = Field(12, ge=1)
    activation_function: str = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    tie_word_embeddings: bool = True
    eos_token_id: Any = None


def _config(path: Path) -> _Config:
    data = files.read_json(path)
    config = validate(_Config, data, path.name)
    if data.get("model_type") != "gpt2":
        raise InputError(f'model_type is {quote(data.get("model_type"))}, but only "gpt2" can be imported')
    for name in config.architectures or ():
        if name not in ("GPT2LMHeadModel", "GPT2Model"):
            raise InputError(f"the architecture {quote(name)} is not supported, only GPT2LMHeadModel")
    for option in _REFUSED:
        if data.get(option):
            raise InputError(f"the option {option} is not supported")
    if config.activation_function not in _ACTIVATIONS:
        raise InputError(
            f"activation_function is {quote(config.activation_function)}, "
            f"but it must be one of {', '.join(_ACTIVATIONS)}"
        )
    return config


def _folder(source: str) -> Path:
    if os.path.isdir(source):
        return Path(source)
    if os.path.lexists(source) or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source):
        raise InputError("it is not a folder, nor the name of a model such as distilbert/distilgpt2")
    extras.require("huggingface_hub", "there is no such folder, and a download")
    import huggingface_hub

    try:
        _config(Path(huggingface_hub.hf_hub_download(source, "config.json")))  # before the large files
        wanted = [
            "config.json",
            "tokenizer.json",
            "vocab.json",
            "model*.safetensors",
            "model.safetensors.index.json",
        ]
        return Path(huggingface_hub.snapshot_download(source, allow_patterns=wanted))
    except InputError:
        raise
    except Exception as error:  # the hub's client has no common base class for its failures
        reason = printable(str(error).strip().partition("\n")[0] or type(error).__name__)
        raise InputError(f"there is no such folder, and the download failed: {reason}") from None


def _tensors(folder: Path) -> dict[str, Array]:
    names, index = ["model.safetensors"], folder / "model.safetensors.index.json"
    if not (folder / names[0]).exists():
        if not index.exists():
            raise InputError(
                "there is no model.safetensors; pickled weights such as pytorch_model.bin are never read"
            )
        shards = validate(dict[str, Any], files.read_json(index), index.name).get("weight_map")
        names = sorted(set(validate(dict[str, str], shards, f"{index.name}.weight_map").values()))
    found = (item for name in names for item in read_tensors(folder / Path(name).name).items())
    return {key.removeprefix("transformer."): values for key, values in found}


def _vocabulary(folder: Path) -> dict[int, str] | None:
    if (path := folder / "tokenizer.json").exists():
        data = files.read_json(path)
        try:
            ids = data["model"]["vocab"] | {
                token["content"]: token["id"] for token in data.get("added_tokens", [])
            }
        except (KeyError, TypeError):
            raise InputError(f"{path.name} has no table of tokens and their ids") from None
    elif (path := folder / "vocab.json").exists():
        ids = files.read_json(path)
    else:
        return None
    return {number: name for name, number in validate(dict[str, int], ids, path.name).items()}


def _parts(config: _Config, tensors: dict[str, Array]) -> dict[str, Any]:
    def take(name: str, axes: int) -> Array:
        if name not in tensors or tensors[name].ndim != axes:
            raise InputError(
                f"the weights have no {'matrix' if axes == 2 else 'vector'} of floats called {name}"
            )
        return tensors.pop(name)

    def affine(name: str) -> dict[str, Array]:
        return {"weight": take(f"{name}.weight", 2).T, "bias": take(f"{name}.bias", 1)}

    def norm(name: str) -> dict[str, Any]:
        weights = {key: take(f"{name}.{key}", 1) for key in ("weight", "bias")}
        return {"type": "layer", "epsilon": config.layer_norm_epsilon, **weights}

    def layer(i: int) -> dict[str, Any]:
        packed = {key: np.array_split(values, 3) for key, values in affine(f"h.{i}.attn.c_attn").items()}
        maps = zip(("query", "key", "value"), packed["weight"], packed["bias"])
        scale = max(1, embedding.shape[1] // config.n_head) ** (-0.5 * config.scale_attn_weights)
        return {
            **{name: {"weight": weight, "bias": bias} for name, weight, bias in maps},
            "heads": config.n_head,
            "scale": scale / (i + 1 if config.scale_attn_by_inverse_layer_idx else 1),
            "output": affine(f"h.{i}.attn.c_proj"),
            "ffn": [affine(f"h.{i}.mlp.c_fc"), affine(f"h.{i}.mlp.c_proj")],
            "activation": _ACTIVATIONS[config.activation_function],
            "attention_norm": norm(f"h.{i}.ln_1") | {"place": "before"},
            "ffn_norm": norm(f"h.{i}.ln_2") | {"place": "before"},
        }

    embedding = head = take("wte.weight", 2)
    if not config.tie_word_embeddings or "lm_head.weight" in tensors:
        head = take("lm_head.weight", 2)
    parts = {
        "embedding": embedding,
        "positions": {"type": "learned", "table": take("wpe.weight", 2)},
        "layers": [layer(i) for i in range(config.n_layer)],
        "final_norm": norm("ln_f"),
        "unembedding": {"weight": embedding if np.array_equal(head, embedding) else head},
    }
    for name in tensors:
        if not _MASKS.fullmatch(name):
            raise InputError(f"the weights have the tensor {quote(name)}, which is no part of a GPT-2")
    return parts


def _their_logits(folder: Path) -> Logits:
    def logits(ids: Array) -> Array:
        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        model = transformers.GPT2LMHeadModel.from_pretrained(
            folder, use_safetensors=True, local_files_only=True
        )
        with torch.no_grad():
            return np.asarray(model.float().eval()(torch.tensor(ids[None])).logits[0])

    return logits


def from_pretrained(
    source: files.PathLike,
    *,
    alphabet: Names | None = None,
    special: Names = (),
    accept: Names | None = None,
    start: str | None = None,
    separator: str | None = None,
    compare: bool = True,
    **arithmetic: str,
) -> Decoder:
    """Import a GPT-2 from a Hugging Face folder or model name. docs/importing.md has the rules for naming tokens."""
    Arithmetic.parse(overridden(PRESETS["torch-float32"], arithmetic))
    try:
        folder = _folder(os.fspath(source))
        config, known = _config(folder / "config.json"), _vocabulary(folder)
        parts = _parts(config, _tensors(folder))
        if accept is None:
            ending = (
                known.get(config.eos_token_id) if known and isinstance(config.eos_token_id, int) else None
            )
            accept = [ending] if ending else []
        tokens = Tokens.of(len(parts["embedding"]), known, alphabet, special, accept, start, separator)
        theirs = _their_logits(folder) if compare and extras.installed("torch", "transformers") else None
        return assemble(parts, tokens, "torch-float32", arithmetic, theirs)
    except InputError as error:
        raise InputError(f"{printable(os.fspath(source))}: {error}") from None
