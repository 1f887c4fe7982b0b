"""The forward pass, written once over the arithmetic interface.

Vectors lie along the last axis, heads along the one before it, and the positions that a query attends to
along the first. Any axes in between are batches.
"""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from fpverify.arithmetic.arrays import Array
from fpverify.arithmetic.operations import Operations
from fpverify.model.decoder import Affine, Model

Ops = TypeVar("Ops", bound=Operations)

NAN_TOKEN = 0
"""Zero weights are not skipped, so one NaN in the last vector makes every logit NaN, and the first wins."""


class Attention(NamedTuple):
    """What the heads compute for a query."""

    scores: Array
    denominator: Array
    result: Array


class Forward(Generic[Ops]):
    """The blocks of one model under one interpretation of its arithmetic. Layers are given by number."""

    def __init__(self, model: Model, ops: Ops) -> None:
        self.model = model
        self.ops = ops
        self.weights = model.convert(lambda _, values: ops.weights(values))
        self.depth = len(model.layers)
        self.shifted = ops.arithmetic.softmax == "shifted"
        self.divides_weights = ops.arithmetic.divide == "weights"

    def embed(self, tokens: Array, positions: Array) -> Array:
        return self.place(self.weights.embedding[tokens], positions)

    def place(self, x: Array, positions: Array) -> Array:
        """Add the rows of the position table, if there is one."""
        table = self.weights.positions
        return x if table is None else self.ops.add(x, table[positions % len(table)])

    def affine(self, weights: Affine, x: Array) -> Array:
        rows = x.reshape(-1, 1, x.shape[-1])
        at_once = max(1, 2**17 // weights.weight.size)
        blocks = range(0, max(len(rows), 1), at_once)
        result = np.concatenate([self.ops.dot(weights.weight, rows[i : i + at_once]) for i in blocks])
        if weights.bias is not None:
            result = self.ops.add(result, weights.bias)
        return result.reshape(*x.shape[:-1], len(weights.weight))

    def _by_head(self, layer: int, weights: Affine, x: Array) -> Array:
        heads = self.model.layers[layer].heads
        return self.affine(weights, x).reshape(*x.shape[:-1], heads, len(weights.weight) // heads)

    def queries(self, layer: int, x: Array) -> Array:
        return self._by_head(layer, self.weights.layers[layer].query, x)

    def keys(self, layer: int, x: Array) -> Array:
        return self._by_head(layer, self.weights.layers[layer].key, x)

    def values(self, layer: int, x: Array) -> Array:
        return self._by_head(layer, self.weights.layers[layer].value, x)

    def scores(self, layer: int, queries: Array, keys: Array) -> Array:
        scores, scale = self.ops.dot(queries, keys), self.weights.layers[layer].scale
        return scores if scale is None else self.ops.mul(scores, scale)

    def terms(self, scores: Array, maximum: Array) -> Array:
        """The terms of the denominator. A plain softmax ignores `maximum`."""
        return self.ops.exp(self.ops.sub(scores, maximum) if self.shifted else scores)

    def products(self, terms: Array, denominator: Array, values: Array) -> Array:
        """The terms of the numerator."""
        weights = self.ops.div(terms, denominator) if self.divides_weights else terms
        return self.ops.mul(weights[..., None], values)

    def normalise(self, numerator: Array, denominator: Array) -> Array:
        return numerator if self.divides_weights else self.ops.div(numerator, denominator[..., None])

    def attend(self, layer: int, queries: Array, keys: Array, values: Array, visible: Array) -> Attention:
        """Softmax attention. `visible` has no axis for heads, and hides only trailing positions."""
        ops, visible = self.ops, visible[..., None]
        scores = self.scores(layer, queries, keys)
        maximum = ops.max(ops.mask(visible, scores, -np.inf)) if self.shifted else scores
        terms = ops.mask(visible, self.terms(scores, maximum), 0.0)
        denominator = ops.sum(terms)
        numerator = ops.sum(ops.mask(visible[..., None], self.products(terms, denominator, values), 0.0))
        return Attention(scores, denominator, self.normalise(numerator, denominator))

    def finish(self, layer: int, x: Array, heads: Array) -> Array:
        """The rest of a layer."""
        return self.feed(layer, self.mix(layer, x, heads))

    def mix(self, layer: int, x: Array, heads: Array) -> Array:
        """The output map and its residual."""
        weights = self.weights.layers[layer]
        mixed = heads.reshape(*heads.shape[:-2], len(weights.value.weight))
        return self.ops.add(x, mixed if weights.output is None else self.affine(weights.output, mixed))

    def feed(self, layer: int, x: Array) -> Array:
        """The feed-forward network and its residual."""
        weights = self.weights.layers[layer]
        if not weights.ffn:
            return x
        hidden = self.affine(weights.ffn[0], x)
        for part in weights.ffn[1:]:
            hidden = self.affine(part, self.ops.relu(hidden))
        return self.ops.add(x, hidden)

    def logits(self, x: Array) -> Array:
        return self.affine(self.weights.unembedding, x)
