"""A `torch.nn.TransformerEncoder` that is run with a causal mask, with its embedding and its head."""

import copy
from typing import Any

import numpy as np

from fpverify import extras
from fpverify.arithmetic.arrays import Array
from fpverify.arithmetic.functions import sinusoid_estimates
from fpverify.decoder import Decoder
from fpverify.errors import InputError, quote
from fpverify.importing.assembling import Names, Tokens, assemble

_SINUSOID_BASE = 10000.0


def _require(module: Any, kind: type, place: str) -> None:
    """A subclass will do, unless it computes in a way of its own."""
    if not isinstance(module, kind):
        raise InputError(f"{place} is a {type(module).__name__}, but it must be a torch.nn.{kind.__name__}")
    for method in ("forward", "_sa_block", "_ff_block"):
        if getattr(type(module), method, None) is not getattr(kind, method, None) or method in vars(module):
            raise InputError(
                f"{place} is a {type(module).__name__} with a {method} of its own, which is not supported"
            )
    if module._forward_hooks or module._forward_pre_hooks:  # type: ignore[attr-defined]
        raise InputError(f"{place} has a forward hook, which is not supported")


def _array(tensor: Any) -> Any:
    if tensor is None:
        return None
    tensor = tensor.detach().cpu()
    return (tensor if tensor.element_size() > 4 else tensor.float()).numpy().copy()


def _affine(module: Any, place: str) -> dict[str, Any]:
    from torch import nn

    _require(module, nn.Linear, place)
    return {"weight": _array(module.weight), "bias": _array(module.bias)}


def _table(module: Any, place: str) -> Any:
    from torch import nn

    _require(module, nn.Embedding, place)
    if module.max_norm is not None:
        raise InputError(f"{place} has a max_norm, which is not supported")
    return _array(module.weight)


def _norm(module: Any, place: str, /, **more: str) -> dict[str, Any] | None:
    import torch
    from torch import nn

    if module is None or type(module) is nn.Identity:
        return None
    rms = isinstance(module, nn.RMSNorm)
    _require(module, nn.RMSNorm if rms else nn.LayerNorm, place)
    if len(module.normalized_shape) != 1:
        raise InputError(f"{place} has a normalized_shape of several axes, which is not supported")
    epsilon = torch.finfo(torch.float32).eps if module.eps is None else module.eps
    weights = {key: _array(getattr(module, key, None)) for key in ("weight", "bias")}
    return {"type": "rms" if rms else "layer", "epsilon": epsilon, **weights, **more}


def _activation(function: Any, place: str) -> str:
    import torch
    from torch import nn

    if function in (nn.functional.relu, torch.relu) or type(function) is nn.ReLU:
        return "relu"
    if function is nn.functional.gelu or type(function) is nn.GELU:
        return "gelu-tanh" if getattr(function, "approximate", None) == "tanh" else "gelu"
    name = getattr(function, "__name__", type(function).__name__)
    raise InputError(f"{place} is {name}, but only ReLU and GELU are supported")


def _layer(module: Any, place: str) -> dict[str, Any]:
    from torch import nn

    _require(module, nn.TransformerEncoderLayer, place)
    _require(attention := module.self_attn, nn.MultiheadAttention, f"{place}.self_attn")
    options = {"add_bias_kv": attention.bias_k is not None, "add_zero_attn": attention.add_zero_attn}
    for option, used in (options | {"kdim or vdim": attention.in_proj_weight is None}).items():
        if used:
            raise InputError(f"{place}.self_attn has the option {option}, which is not supported")
    biases = [None] * 3 if attention.in_proj_bias is None else attention.in_proj_bias.chunk(3)
    maps = zip(("query", "key", "value"), attention.in_proj_weight.chunk(3), biases)
    where = "before" if module.norm_first else "after"
    return {
        **{name: {"weight": _array(weight), "bias": _array(bias)} for name, weight, bias in maps},
        "heads": attention.num_heads,
        "scale": attention.head_dim**-0.5,
        "output": _affine(attention.out_proj, f"{place}.self_attn.out_proj"),
        "ffn": [_affine(module.linear1, f"{place}.linear1"), _affine(module.linear2, f"{place}.linear2")],
        "activation": _activation(module.activation, f"{place}.activation"),
        "attention_norm": _norm(module.norm1, f"{place}.norm1", place=where),
        "ffn_norm": _norm(module.norm2, f"{place}.norm2", place=where),
    }


def _positions(positions: Any) -> dict[str, Any] | None:
    import torch

    if positions is None:
        return None
    if isinstance(positions, str):
        if positions != "sinusoidal":
            raise InputError(
                f'positions is {quote(positions)}, but it must be "sinusoidal", an Embedding or a tensor'
            )
        return {"type": "sinusoidal", "base": _SINUSOID_BASE}
    if not isinstance(positions, torch.Tensor):
        return {"type": "learned", "table": _table(positions, "positions")}
    if positions.ndim < 2 or sum(size > 1 for size in positions.shape[:-1]) > 1:
        raise InputError(
            f"positions has the shape {tuple(positions.shape)}, but it must be one row for each position"
        )
    return {"type": "learned", "table": _array(positions.reshape(-1, positions.shape[-1]))}


def from_torch(
    encoder: Any,
    embedding: Any,
    head: Any,
    *,
    alphabet: Names,
    special: Names,
    accept: Names,
    start: str | None = None,
    separator: str | None = None,
    positions: Any = None,
    embedding_scale: float = 1.0,
    **arithmetic: str,
) -> Decoder:
    """The decoder head(encoder(embedding(ids) * embedding_scale + positions)), with a causal mask and no dropout.

    The names go to the token ids in order. `positions` is an `nn.Embedding`, a tensor of rows or "sinusoidal".
    """
    extras.require("torch", "from_torch")
    import torch

    _require(encoder, torch.nn.TransformerEncoder, "encoder")
    parts: dict[str, Any] = {
        "embedding": _table(embedding, "embedding") * embedding_scale,
        "positions": _positions(positions),
        "layers": [_layer(layer, f"encoder.layers[{i}]") for i, layer in enumerate(encoder.layers)],
        "final_norm": _norm(encoder.norm, "encoder.norm"),
        "unembedding": _affine(head, "head"),
    }

    def theirs(ids: Array) -> Array:
        x, placed = parts["embedding"][ids], parts["positions"]
        if placed and "table" in placed:
            x = x + placed["table"][: len(ids)]
        elif placed:
            x = x + sinusoid_estimates(np.arange(len(ids)), x.shape[1], _SINUSOID_BASE)
        body, last = (copy.deepcopy(module).cpu().float().eval() for module in (encoder, head))
        mask = torch.nn.Transformer.generate_square_subsequent_mask(len(ids))
        return np.asarray(last(body(torch.tensor(x).float(), mask=mask)).detach())

    tokens = Tokens.of(len(parts["embedding"]), None, alphabet, special, accept, start, separator)
    preset = {torch.bfloat16: "torch-bfloat16", torch.float16: "torch-float16"}.get(
        head.weight.dtype, "torch-float32"
    )
    return assemble(parts, tokens, preset, arithmetic, theirs)
