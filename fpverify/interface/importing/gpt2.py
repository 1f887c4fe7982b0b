"""A Hugging Face GPT-2, from a folder or by name."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from fpverify import files
from fpverify.errors import InputError, printable, quote
from fpverify.interface.decoder import Decoder
from fpverify.interface.importing import versions
from fpverify.interface.importing.assembling import Logits, Names, Tokens, assemble, preset_for, reason
from fpverify.interface.importing.checkpoint import COMPILED, read_checkpoint
from fpverify.interface.importing.config import (
    ACTIVATIONS,
    MODEL_FILE,
    Config,
    read_config,
    read_generation,
    spelt,
)
from fpverify.interface.importing.hub import folder_of
from fpverify.interface.importing.vocabulary import read_vocabulary
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.arithmetic.formats import PRESETS, Arithmetic, overridden


def _parts(config: Config, checkpoint: dict[str, Array]) -> dict[str, Any]:
    """The parts of a model file. Every tensor is used, and has the shape that the config gives it."""
    tensors = dict(checkpoint)
    sizes = {
        "vocab_size": config.vocab_size,
        "n_positions": config.n_positions,
        "n_embd": config.n_embd,
        "3 × n_embd": 3 * config.n_embd,
        "n_inner": 4 * config.n_embd if config.n_inner is None else config.n_inner,
    }

    def take(name: str, *axes: str) -> Array:
        if name not in tensors or tensors[name].ndim != len(axes):
            raise InputError(
                f"the weights have no {'matrix' if len(axes) == 2 else 'vector'} of floats called {name}"
            )
        values = tensors.pop(name)
        for axis, size in zip(axes, values.shape):
            if size != sizes[axis]:
                raise InputError(
                    f"{name} has the shape {values.shape}, but by {MODEL_FILE}, {spelt(axis)} is {sizes[axis]}; "
                    "use the config that was saved with these weights"
                )
        return values

    def affine(name: str, inputs: str, outputs: str) -> dict[str, Array]:
        return {"weight": take(f"{name}.weight", inputs, outputs).T, "bias": take(f"{name}.bias", outputs)}

    def norm(name: str) -> dict[str, Any]:
        weights = {key: take(f"{name}.{key}", "n_embd") for key in ("weight", "bias")}
        return {"type": "layer", "epsilon": config.layer_norm_epsilon, **weights}

    def layer(i: int) -> dict[str, Any]:
        packed = affine(f"h.{i}.attn.c_attn", "n_embd", "3 × n_embd")
        maps = zip(("query", "key", "value"), np.split(packed["weight"], 3), np.split(packed["bias"], 3))
        scale = max(1, config.n_embd // config.n_head) ** (-0.5 * config.scale_attn_weights)
        return {
            **{name: {"weight": weight, "bias": bias} for name, weight, bias in maps},
            "heads": config.n_head,
            "scale": scale / (i + 1 if config.scale_attn_by_inverse_layer_idx else 1),
            "output": affine(f"h.{i}.attn.c_proj", "n_embd", "n_embd"),
            "ffn": [
                affine(f"h.{i}.mlp.c_fc", "n_embd", "n_inner"),
                affine(f"h.{i}.mlp.c_proj", "n_inner", "n_embd"),
            ],
            "activation": ACTIVATIONS[config.activation_function],
            "attention_norm": norm(f"h.{i}.ln_1") | {"place": "before"},
            "ffn_norm": norm(f"h.{i}.ln_2") | {"place": "before"},
        }

    # Either tied matrix stands for the other. If both are stored, transformers uses each as it is.
    if config.tie_word_embeddings:
        for stored, tied in (("wte.weight", "lm_head.weight"), ("lm_head.weight", "wte.weight")):
            if stored in tensors:
                tensors.setdefault(tied, tensors[stored])
    embedding = take("wte.weight", "vocab_size", "n_embd")
    head = take("lm_head.weight", "vocab_size", "n_embd")
    parts = {
        "embedding": embedding,
        "positions": {"type": "learned", "table": take("wpe.weight", "n_positions", "n_embd")},
        "layers": [layer(i) for i in range(config.n_layer)],
        "final_norm": norm("ln_f"),
        "unembedding": {"weight": embedding if np.array_equal(head, embedding) else head},
    }
    if tensors:
        raise InputError(f"the weights have the tensor {quote(min(tensors))}, which is no part of this GPT-2")
    return parts


def _their_logits(folder: Path) -> Logits:
    def logits(ids: Array) -> Array:
        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            model = transformers.GPT2LMHeadModel.from_pretrained(
                folder,
                use_safetensors=True,
                local_files_only=True,
                dtype=torch.float32,
                return_dict=True,
                key_mapping={COMPILED: ""},
            )
            with torch.no_grad():
                return np.asarray(model.eval()(torch.tensor(ids[None])).logits[0])
        except Exception as error:  # transformers has no common base class for its failures
            raise InputError(
                f"transformers cannot run the model ({reason(error)}); "
                "correct the folder, or import it without the comparison"
            ) from None

    return logits


def _end_tokens(ids: list[int], known: dict[int, str] | None, count: int) -> list[str]:
    """An id beyond the model's `count` tokens is never generated, so it ends nothing."""
    if known is None:
        return []
    return [known.get(number, f"<{number}>") for number in ids if 0 <= number < count]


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
        folder = folder_of(os.fspath(source))
        config = read_config(folder / MODEL_FILE)
        end_ids = read_generation(folder, config)
        known = read_vocabulary(folder)
        checkpoint = read_checkpoint(folder, config)
        parts = _parts(config, checkpoint.tensors)
        if accept is None:
            accept = _end_tokens(end_ids, known, config.vocab_size)
        tokens = Tokens.of(config.vocab_size, known, alphabet, special, accept, start, separator)
        theirs = _their_logits(folder) if compare and versions.usable("torch", "transformers") else None
        return assemble(parts, tokens, preset_for(checkpoint.dtypes, arithmetic), arithmetic, theirs)
    except InputError as error:
        raise InputError(f"{printable(os.fspath(source))}: {error}") from None
