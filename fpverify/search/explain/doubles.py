"""A decoder in float64 with its weights as written, to tell what its weights do from what rounding does.

Nothing is proved with this, so it sums in whatever order NumPy likes.
"""

from typing import Self

import numpy as np

from fpverify.errors import LimitError
from fpverify.trusted.arithmetic import functions
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.arithmetic.formats import FLOAT32, Arithmetic
from fpverify.trusted.arithmetic.operations import Numbers, Operations
from fpverify.trusted.arithmetic.rounding import quiet
from fpverify.trusted.model.decoder import Affine, Layer, Model
from fpverify.trusted.model.features import EVERYTHING
from fpverify.trusted.model.forward import Forward
from fpverify.trusted.model.words import Word, indices

_MOST_SCORES = 2**28
_NOISE = 2.0**-40


class _Doubles(Operations):
    add, sub, div, exp, sqrt = map(staticmethod, (np.add, np.subtract, np.divide, np.exp, np.sqrt))
    mul = exact_product = staticmethod(np.multiply)  # type: ignore[assignment]
    cast = weights = staticmethod(np.asarray)  # type: ignore[assignment]

    def _sibling(self, arithmetic: Arithmetic) -> Self:
        return self

    def smooth(self, x: Array, name: str) -> Array:
        return functions.smooth_estimate(x, name)

    def relu(self, x: Array) -> Array:
        return np.asarray(np.maximum(x, 0))

    def if_at_least(self, a: Array, b: Array, then: Array, otherwise: Array) -> Array:
        return Numbers(self.arithmetic).if_at_least(a, b, then, otherwise)

    def sum(self, terms: Array) -> Array:
        return np.asarray(terms.sum(axis=0))

    def max(self, terms: Array) -> Array:
        return np.asarray(terms.max(axis=0))


def visible_from(layer: Layer, asked: Array, count: int) -> Array:
    """By query and key."""
    first, end = layer.seen(asked[:, None] + 1)
    return np.asarray((first <= np.arange(count)) & (np.arange(count) < end))


def biases_by_head(layer: Layer, asked: Array, count: int) -> Array:
    """By head, query and key. A layer without biases by distance gives one 0."""
    if not layer.has_distance_biases:
        return np.zeros(())
    distances = np.maximum(asked[:, None] - np.arange(count), 0)
    return layer.biases_at(distances[..., None]).transpose(2, 0, 1)


@quiet
def attention_weights(layer: Layer, scores: Array, asked: Array) -> Array:
    """The scores' last two axes are the queries at the `asked` positions, and the keys."""
    visible = visible_from(layer, asked, scores.shape[-1])
    scores = np.where(visible, scores, -np.inf)
    maximum = scores.max(axis=-1, keepdims=True)
    terms = 1.0 * (visible & (scores == maximum)) if layer.hard else np.exp(scores - maximum)
    if layer.picks_one:
        terms *= np.cumsum(terms, axis=-1) == (
            1 if layer.hard == "leftmost" else terms.sum(axis=-1, keepdims=True)
        )
    return np.where(visible.any(axis=1, keepdims=True), terms / terms.sum(axis=-1, keepdims=True), 0)


class _Pass(Forward[_Doubles]):
    def sinusoids(
        self, positions: Array, width: int, base: float, slowdowns: tuple[float, ...] = ()
    ) -> Array:
        return functions.sinusoid_estimates(positions, width, base, slowdowns)

    def affine(self, weights: Affine, x: Array) -> Array:
        return np.asarray(x @ weights.weight.T + (0 if weights.bias is None else weights.bias))

    def last_logits(self, tokens: Array) -> Array:
        positions = np.arange(len(tokens))
        x = self.embed(tokens, positions)
        for layer, parts in enumerate(self.weights.layers):
            keys = self.keys(layer, x, positions).transpose(1, 2, 0)
            values = self.values(layer, x).swapaxes(0, 1)
            asked = np.arange(len(x) - 1 if layer == self.depth - 1 else 0, len(x))
            size = len(parts.query.weight) // parts.heads
            queries, results = self.queries(layer, x[asked], asked).swapaxes(0, 1), []
            for rows in np.array_split(
                np.arange(len(asked)), min(len(asked), 1 + len(asked) * len(x) // 2**20)
            ):
                end = asked[rows[-1]] + 1
                scores = (
                    queries[:, rows, :size]
                    @ keys[:, :size, :end]
                    * (1 if parts.scale is None else parts.scale)
                )
                scores += biases_by_head(parts, asked[rows], end)
                results.append(attention_weights(parts, scores, asked[rows]) @ values[:, :end])
            x = self.finish(layer, x[asked], np.concatenate(results, axis=1).swapaxes(0, 1))
        return self.logits(x[-1])


def in_float64(model: Model) -> _Pass:
    EVERYTHING.require(model)
    return _Pass(model, _Doubles(Arithmetic(FLOAT32)))


def _is_clear(logits: Array) -> bool:
    """Not if NaN decides, nor if the lead is so small that it may be float64's own rounding. A tie is no lead."""
    if np.isnan(logits).any():
        return False
    leads = logits.max() - logits
    noise = _NOISE * max(1.0, np.abs(logits[np.isfinite(logits)]).max(initial=0))
    return not ((leads > 0) & (leads <= noise)).any()


@quiet
def output_in_float64(model: Model, word: Word, steps: int) -> tuple[tuple[int, ...], bool]:
    """The tokens, and whether each was a clear choice. Raises LimitError if that would take long."""
    length = word.length + steps + 2
    inner = sum(layer.heads for layer in model.layers[:-1])
    if steps * length * (inner * length + 16 * model.width) > _MOST_SCORES:
        raise LimitError("the word is too long to run in float64")
    forward, output = in_float64(model), list[int]()
    inputs = [*model.opening, *indices(word, model.alphabet), *model.closing]
    clear = True
    while inputs and len(output) < steps and not model.accept.intersection(output[-1:]):
        logits = forward.last_logits(np.array(inputs + output))
        output.append(int(logits.argmax()))
        clear &= _is_clear(logits)
    return tuple(output), clear
