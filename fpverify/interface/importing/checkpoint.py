"""The tensors of a Hugging Face folder, under the names that they have in the model without its head."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fpverify import files
from fpverify.errors import InputError, quote
from fpverify.interface.importing.config import MODEL_FILE, Config
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.model.tensors import read_tensors
from fpverify.validation import validate

WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
ADAPTER_FILE = "adapter_config.json"

COMPILED = r"_orig_mod\."
"""What torch.compile puts into the names of the module that it wraps."""

_DTYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Array]
    dtype: str
    """The one that transformers loads all weights in: as the folder declares, or else that of the first tensor."""


def _beside(folder: Path, name: str, place: str) -> Path:
    if Path(name).name != name or not name.endswith((".safetensors", ".safetensors.index.json")):
        raise InputError(
            f"{place} has {quote(name)}, but it must name a safetensors file beside {MODEL_FILE}"
        )
    return folder / name


def _entry(folder: Path, config: Config) -> Path:
    """The file that transformers starts from: the weights, or the index of their shards."""
    if config.transformers_weights is not None:
        return _beside(folder, config.transformers_weights, f"{MODEL_FILE}.transformers_weights")
    for name in (WEIGHTS_FILE, INDEX_FILE):
        if (folder / name).exists():
            return folder / name
    raise InputError(f"there is no {WEIGHTS_FILE}; pickled weights such as pytorch_model.bin are never read")


def _shards(entry: Path) -> tuple[list[Path], str | None]:
    """The files of weights, and the dtype if an index declares one."""
    if entry.suffix == ".safetensors":
        return [entry], None
    index = validate(dict[str, Any], files.read_json(entry), entry.name)
    place = f"{entry.name}.weight_map"
    names = set(validate(dict[str, str], index.get("weight_map"), place).values())
    metadata = validate(dict[str, Any], index.get("metadata", {}), f"{entry.name}.metadata")
    dtype = str(metadata["dtype"]) if "dtype" in metadata else None
    return [_beside(entry.parent, name, place) for name in sorted(names)], dtype


def _stored_types(path: Path) -> dict[str, str]:
    """The type of every tensor in a valid file, including those that hold no floats."""
    import safetensors

    with safetensors.safe_open(path, "numpy") as file:
        names = file.keys()
        return {name: file.get_slice(name).get_dtype() for name in names}


def read_checkpoint(folder: Path, config: Config) -> Checkpoint:
    """Every tensor but stored masks and frequencies, which transformers ignores too."""
    if (folder / ADAPTER_FILE).exists():
        raise InputError(
            f"there is an {ADAPTER_FILE}, but adapters are not supported; merge it into the weights first"
        )
    shards, index_dtype = _shards(_entry(folder, config))
    tensors: dict[str, Array] = {}
    origins: dict[str, str] = {}
    dtypes: list[str] = []
    for shard in shards:
        floats = read_tensors(shard)
        for key, stored in _stored_types(shard).items():
            name = re.sub(f"^{config.BODY}", "", re.sub(COMPILED, "", key))
            origin = f"{quote(key)} in {quote(shard.name)}"
            if key in floats:
                dtypes.append(_DTYPES[stored])
            if re.fullmatch(config.DERIVED, name):
                continue
            if key not in floats:
                raise InputError(
                    f"{origin} has the type {stored}, but it must be one of {', '.join(_DTYPES)}"
                )
            if name in tensors:
                raise InputError(f"{origins[name]} and {origin} are the same weight; keep only one")
            tensors[name], origins[name] = floats[key], origin
    declared = config.dtype or config.torch_dtype or index_dtype
    return Checkpoint(tensors, declared or next(iter(dtypes), "float32"))
