"""Random decoders, and the forward pass as one would first write it in NumPy: the baseline for speed.

It covers what the benchmarks use: one head, nearest-even, sequential sums, plain softmax, dividing the weights.
"""

import numpy as np

LAYOUTS = {"e3m2": (3, 2), "e4m3": (4, 3), "float16": (5, 10)}


def random_decoder(seed, layers, width, name):
    """The JSON of a model over a and b."""
    random = np.random.default_rng([seed, layers, width])

    def affine(outputs, inputs, scale=1.0):
        weight, bias = (
            random.normal(size=(outputs, inputs)) * scale / inputs**0.5,
            random.normal(size=outputs) / 4,
        )
        return {"weight": weight.round(3).tolist(), "bias": bias.round(3).tolist()}

    def layer():
        scale = 0.7 / width**0.25
        maps = {
            "query": affine(width, width, scale),
            "key": affine(width, width, scale),
            "value": affine(width, width),
        }
        return maps | {"ffn": [affine(2 * width, width), affine(width, 2 * width)]}

    return {
        "version": 1,
        "alphabet": ["a", "b"],
        "special": ["<sep>", "<eos>"],
        "separator": "<sep>",
        "accept": ["<eos>"],
        "arithmetic": {"format": name},
        "embedding": random.normal(size=(4, width)).round(3).tolist(),
        "layers": [layer() for _ in range(layers)],
        "unembedding": affine(4, width),
    }


def rounder(name):
    if name == "float16":
        return lambda x: np.asarray(x).astype(np.float16).astype(np.float64)
    exponent, mantissa = LAYOUTS[name]
    bias = 2 ** (exponent - 1) - 1

    def to_format(x):
        ulp = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 1, 1 - bias) - mantissa)
        result = np.rint(x / ulp) * ulp
        return np.where(np.abs(result) >= 2.0 ** (bias + 1), np.copysign(np.inf, result), result)

    return to_format


@np.errstate(all="ignore")
def logits(model, words):
    """For rows of letters. The last layer is worked out at the last position alone."""
    r = rounder(model["arithmetic"]["format"])

    def dot(a, b):
        total = 0
        for c in range(a.shape[-1]):
            total = r(total + r(a[..., c] * b[..., c]))
        return total

    def affine(part, x):
        return r(dot(r(np.array(part["weight"])), x[..., None, :]) + r(np.array(part["bias"])))

    x = r(np.array(model["embedding"]))[np.vstack([words.T, np.full(len(words), 2)])]
    for layer in model["layers"]:
        first = len(x) - 1 if layer is model["layers"][-1] else 0
        keys, values, x = affine(layer["key"], x), affine(layer["value"], x), x[first:]
        queries, denominator, result = affine(layer["query"], x), np.zeros(x.shape[:2]), np.zeros(x.shape)
        sees = [slice(max(0, j - first), None) for j in range(len(keys))]
        terms = [r(np.exp(dot(queries[later], key))) for later, key in zip(sees, keys)]
        for later, term in zip(sees, terms):
            denominator[later] = r(denominator[later] + term)
        for later, term, value in zip(sees, terms, values):
            result[later] = r(result[later] + r(r(term / denominator[later])[..., None] * value))
        x = r(x + result)
        x = r(x + affine(layer["ffn"][1], np.maximum(affine(layer["ffn"][0], x), 0)))
    return affine(model["unembedding"], x[-1])
