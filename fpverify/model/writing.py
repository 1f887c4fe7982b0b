"""A model as the JSON of its file."""

from typing import Any

import numpy as np

from fpverify.model.decoder import Affine, Model
from fpverify.model.numbers import from_array

VERSION = 1


def write_model(model: Model) -> dict[str, Any]:
    """The JSON object that `read_model` turns back into this model."""

    def present(**entries: Any) -> dict[str, Any]:
        return {
            key: from_array(value) if isinstance(value, np.ndarray) else value
            for key, value in entries.items()
            if value is not None
        }

    def affine(part: Affine | None) -> dict[str, Any] | None:
        return None if part is None else present(weight=part.weight, bias=part.bias)

    names = model.vocabulary
    layers = [
        present(
            heads=layer.heads if layer.heads > 1 else None,
            scale=layer.scale,
            query=affine(layer.query),
            key=affine(layer.key),
            value=affine(layer.value),
            output=affine(layer.output),
            ffn=[affine(part) for part in layer.ffn] or None,
        )
        for layer in model.layers
    ]
    return present(
        version=VERSION,
        alphabet=list(model.alphabet),
        special=list(model.special),
        start=None if model.start is None else names[model.start],
        separator=None if model.separator is None else names[model.separator],
        accept=[names[token] for token in sorted(model.accept)],
        arithmetic=model.arithmetic.named(),
        embedding=model.embedding,
        positions=model.positions,
        layers=layers,
        unembedding=affine(model.unembedding),
    )
