"""A `torch.nn.TransformerEncoder` that is run with a causal mask, with its embedding and its head."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fpverify.errors import InputError, quote
from fpverify.interface.decoder import Decoder
from fpverify.interface.importing import leeway, versions
from fpverify.interface.importing.assembling import Names, Tokens, assemble, built
from fpverify.interface.importing.modules import array, require, require_fixed_weights, require_plain_calls
from fpverify.trusted.arithmetic.functions import sinusoid_estimates

_SINUSOID_BASE = 10000.0
_FUSED_ACTIVATIONS = {1: "relu", 2: "gelu"}
"""By the value of a layer's `activation_relu_or_gelu`."""


def _weights(module: Any, place: str, *keys: str) -> dict[str, Any]:
    return {key: array(getattr(module, key), f"{place}.{key}") for key in keys}


def _affine(module: Any, place: str) -> dict[str, Any]:
    from torch import nn

    require(module, nn.Linear, place)
    return _weights(module, place, "weight", "bias")


def _table(module: Any, place: str) -> Any:
    from torch import nn

    require(module, nn.Embedding, place)
    if module.max_norm is not None:
        raise InputError(f"{place} has a max_norm, which is not supported")
    return array(module.weight, f"{place}.weight")


def _norm(module: Any, place: str, /, **more: str) -> dict[str, Any] | None:
    import torch
    from torch import nn

    if module is None:
        return None
    if isinstance(module, nn.Identity):
        require(module, nn.Identity, place)
        return None
    rms = isinstance(module, nn.RMSNorm)
    require(module, nn.RMSNorm if rms else nn.LayerNorm, place)
    if len(module.normalized_shape) != 1:
        raise InputError(f"{place} has a normalized_shape of several axes, which is not supported")
    epsilon = torch.finfo(torch.float32).eps if module.eps is None else module.eps
    weights = _weights(module, place, "weight") if rms else _weights(module, place, "weight", "bias")
    return {"type": "rms" if rms else "layer", "epsilon": epsilon, **weights, **more}


def activation_of(function: Any, place: str) -> str:
    import torch
    from torch import nn

    for kind in (nn.ReLU, nn.GELU):
        if isinstance(function, kind):
            require(function, kind, place)
    if function in (nn.functional.relu, torch.relu) or isinstance(function, nn.ReLU):
        return "relu"
    if function is nn.functional.gelu or isinstance(function, nn.GELU):
        return "gelu-tanh" if getattr(function, "approximate", None) == "tanh" else "gelu"
    name = getattr(function, "__name__", type(function).__name__)
    raise InputError(f"{place} is {name}, but only ReLU and GELU are supported")


def _require_dropout(module: Any, place: str) -> None:
    """Each of these kinds is the identity in evaluation mode."""
    from torch import nn

    others = (nn.Identity, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout)
    kind = next((kind for kind in others if isinstance(module, kind)), nn.Dropout)
    require(module, kind, place)


def require_one_activation(module: Any, activation: str, place: str) -> None:
    """PyTorch's fused kernel for inference applies ReLU or exact GELU, as noted when the layer was built."""
    attention = module.self_attn
    may_fuse = attention.batch_first and attention.in_proj_bias is not None and attention.num_heads % 2 == 0
    fused = _FUSED_ACTIVATIONS.get(module.activation_relu_or_gelu, activation)
    if may_fuse and fused != activation:
        raise InputError(
            f"{place}.activation is {activation}, but PyTorch's fast path for inference applies {fused}; "
            "set the layer's activation_relu_or_gelu to 0, which turns that path off"
        )


def _layer(module: Any, place: str) -> dict[str, Any]:
    from torch import nn

    require(module, nn.TransformerEncoderLayer, place)
    require(attention := module.self_attn, nn.MultiheadAttention, f"{place}.self_attn")
    options = {"add_bias_kv": attention.bias_k is not None, "add_zero_attn": attention.add_zero_attn}
    for option, used in (options | {"kdim or vdim": attention.in_proj_weight is None}).items():
        if used:
            raise InputError(f"{place}.self_attn has the option {option}, which is not supported")
    for slot in ("dropout", "dropout1", "dropout2"):
        _require_dropout(getattr(module, slot), f"{place}.{slot}")
    activation = activation_of(module.activation, f"{place}.activation")
    require_one_activation(module, activation, place)
    weights, biases = _weights(attention, f"{place}.self_attn", "in_proj_weight", "in_proj_bias").values()
    maps = zip(
        ("query", "key", "value"), np.split(weights, 3), [None] * 3 if biases is None else np.split(biases, 3)
    )
    where = "before" if module.norm_first else "after"
    return {
        **{name: {"weight": weight, "bias": bias} for name, weight, bias in maps},
        "heads": attention.num_heads,
        "scale": attention.head_dim**-0.5,
        "output": _affine(attention.out_proj, f"{place}.self_attn.out_proj"),
        "ffn": [_affine(module.linear1, f"{place}.linear1"), _affine(module.linear2, f"{place}.linear2")],
        "activation": activation,
        "attention_norm": _norm(module.norm1, f"{place}.norm1", place=where),
        "ffn_norm": _norm(module.norm2, f"{place}.norm2", place=where),
    }


def _layers(encoder: Any) -> list[dict[str, Any]]:
    layers = [_layer(layer, f"encoder.layers[{i}]") for i, layer in enumerate(encoder.layers)]
    if not layers:
        raise InputError("encoder.layers is empty, but PyTorch runs an encoder only if it has a layer")
    layouts = [bool(layer.self_attn.batch_first) for layer in encoder.layers]
    for i, batch_first in enumerate(layouts):
        if batch_first != layouts[0]:
            raise InputError(
                f"encoder.layers[{i}].self_attn.batch_first is {batch_first}, but it must be as in the first "
                "layer, or one of the two attends across the batch"
            )
    return layers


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
    return {"type": "learned", "table": array(positions, "positions").reshape(-1, positions.shape[-1])}


def _joined(positions: Any, embedding_scale: float) -> Callable[[Mapping[str, Any], Any], Any]:
    """The run that `from_torch` stands for. `positions` are as in a model file."""
    import torch

    def call(modules: Mapping[str, Any], ids: Any) -> Any:
        x, length = modules["embedding"](ids)[0] * embedding_scale, ids.shape[1]
        if positions and "table" in positions:
            x = x + torch.tensor(positions["table"][:length]).to(x)
        elif positions:
            x = x + torch.tensor(sinusoid_estimates(np.arange(length), x.shape[1], _SINUSOID_BASE)).to(x)
        body, last = modules["encoder"], modules["head"]
        x = x.to(body.layers[0].linear1.weight)
        mask = torch.nn.Transformer.generate_square_subsequent_mask(length).to(x)
        x = body(x.unsqueeze(0 if body.layers[0].self_attn.batch_first else 1), mask=mask)
        return last(x.to(last.weight)).reshape(length, -1)[-1]

    return call


def has_stepwise_heads(root: Any) -> bool:
    """Whether PyTorch's fast path may run a head. It keeps the scores in the weights' dtype."""
    from torch import nn

    return any(isinstance(module, nn.MultiheadAttention) and module.batch_first for module in root.modules())


def from_torch(
    encoder: Any,
    embedding: Any,
    head: Any,
    *,
    alphabet: Names,
    special: Names,
    accept: Names,
    causal: bool = False,
    start: str | None = None,
    separator: str | None = None,
    positions: Any = None,
    embedding_scale: float = 1.0,
    **arithmetic: str,
) -> Decoder:
    """The decoder head(encoder(embedding(ids) * embedding_scale + positions)), with a causal mask and no dropout.

    An encoder holds no mask, so `causal=True` must say that yours is run with that one. The names go to the token ids
    in order. `positions` is an `nn.Embedding`, a tensor of rows or "sinusoidal".
    """
    versions.require("torch", "from_torch")
    import torch

    from fpverify.interface.importing.runs import state, watching
    from fpverify.interface.importing.runs.live import Live

    if causal is not True:
        raise InputError(
            "from_torch cannot see the mask that your code gives the encoder, and without one it attends to later "
            "positions; pass causal=True if you run it with a causal mask, or import the whole model with from_module"
        )
    if not math.isfinite(leeway.stretch_of(embedding_scale)):
        raise InputError(f"embedding_scale is {embedding_scale}, but it must be finite and not 0")
    require(encoder, torch.nn.TransformerEncoder, "encoder")
    sources = {"encoder": encoder, "embedding": embedding, "head": head, "positions": positions}
    roots = {place: source for place, source in sources.items() if isinstance(source, torch.nn.Module)}
    require_plain_calls(roots)
    with state.evaluation(roots):
        for place, root in roots.items():
            require_fixed_weights(root, place)
        table = _table(embedding, "embedding")
        parts: dict[str, Any] = {
            "embedding": table if embedding_scale == 1 else table.astype(float) * float(embedding_scale),
            "positions": _positions(positions),
            "layers": _layers(encoder),
            "final_norm": _norm(encoder.norm, "encoder.norm"),
            "unembedding": _affine(head, "head"),
        }
        tokens = Tokens.of(len(table), None, alphabet, special, accept, start, separator)
        merged = leeway.of_factors([float(embedding_scale)])
        model = built(parts, tokens, dataclasses.replace(merged, fused=not has_stepwise_heads(encoder)))
        # Norms are often kept in float32 whatever the dtype, so only the matrices count.
        matrices = [embedding.weight, head.weight, *(p for p in encoder.parameters() if p.ndim == 2)]
        dtypes = {str(matrix.dtype).removeprefix("torch.") for matrix in matrices}
        name = "your encoder, embedding and head, which fpverify joined with a causal mask"
        live = Live(name, roots, dtypes, _joined(parts["positions"], embedding_scale))
        # A parametrization is the only code of the user's that runs.
        watching.real_path(roots, lambda token: live.running.logits(np.array([token])))
        live.require_agreement(model, model.period if model.positions_end else None, has_own_code=False)
        return assemble(model, dtypes, arithmetic, live.running, live)
