"""The semantics of docs/model.md, written separately from the product: scalars, lists and MPFR."""

import functools
import itertools
import math
from fractions import Fraction

import gmpy2

NAMED = {"float16": "e5m10", "bfloat16": "e8m7", "float32": "e8m23"}
ROUNDINGS = ["nearest-even", "nearest-away", "up", "down", "zero"]
MPFR_MODES = {
    "nearest-even": gmpy2.RoundToNearest,
    "up": gmpy2.RoundUp,
    "down": gmpy2.RoundDown,
    "zero": gmpy2.RoundToZero,
    "away": gmpy2.RoundAwayZero,
}


def fields(name):
    exponent, mantissa = NAMED.get(name, name)[1:].split("m")
    return int(exponent), int(mantissa)


def values_of(name):
    """Every value: both zeros, both infinities and NaN."""
    exponent, mantissa = fields(name)
    bias = 2 ** (exponent - 1) - 1
    sizes = [
        math.ldexp(m + (2**mantissa if e else 0), max(e, 1) - bias - mantissa)
        for e in range(2**exponent - 1)
        for m in range(2**mantissa)
    ]
    return [sign * size for size in [*sizes, math.inf] for sign in (1, -1)] + [math.nan]


@functools.cache
def context(name, mode, extra_bits=0):
    exponent, mantissa = fields(name)
    bias, precision = 2 ** (exponent - 1) - 1, mantissa + 1 + extra_bits
    return gmpy2.context(
        precision=precision,
        emax=bias + 1,
        emin=3 - bias - precision,
        subnormalize=True,
        round=MPFR_MODES[mode],
    )


def apply(operation, name, mode, *operands):
    """One of MPFR's operations, rounded once to the format."""
    operands = [gmpy2.mpfr(x, 53) if isinstance(x, float | int) else x for x in operands]
    if mode != "nearest-away":
        return float(getattr(context(name, mode), operation)(*operands))
    # MPFR has no such mode. Truncating to one more bit tells on which side of the midpoint a result is.
    finer = getattr(context(name, "zero", 1), operation)(*operands)
    return float(context(name, "away").mul(finer, gmpy2.mpfr(1)))


def rounded(x, name, mode):
    return apply("mul", name, mode, x, 1)


class Reference:
    def __init__(self, model):
        self.model, settings = model, model["arithmetic"]
        self.format, self.mode = settings["format"], settings.get("rounding", "nearest-even")
        self.accumulator, self.order = (
            settings.get("accumulator", self.format),
            settings.get("sum", "sequential"),
        )
        self.shifted, self.late = settings.get("softmax") == "shifted", settings.get("divide") == "output"
        self.vocabulary = model["alphabet"] + model["special"]
        self.op = functools.cache(
            lambda operation, *operands: apply(operation, self.format, self.mode, *operands)
        )
        self.weight = functools.cache(lambda w: rounded(float(w), self.format, "nearest-even"))
        self.position = functools.cache(self.position)

    def sum(self, terms):
        add = functools.partial(apply, "add", self.accumulator, self.mode)
        if self.order == "exact":
            odd = [t for t in terms if not math.isfinite(t)]
            total = sum(odd) if odd else gmpy2.mpfr(gmpy2.mpq(sum(map(Fraction, terms))), 400)
        elif self.order == "sequential":
            total = functools.reduce(add, terms)
        else:
            while len(terms) > 1:
                terms = [
                    add(*terms[i : i + 2]) if i + 1 < len(terms) else terms[i]
                    for i in range(0, len(terms), 2)
                ]
            total = terms[0]
        return rounded(total, self.format, self.mode)

    def dot(self, a, b):
        return self.sum([self.op("mul", x, y) for x, y in zip(a, b, strict=True)])

    def plus(self, a, b):
        return [self.op("add", x, y) for x, y in zip(a, b, strict=True)]

    def affine(self, part, x):
        result = [self.dot(map(self.weight, row), x) for row in part["weight"]]
        return self.plus(result, map(self.weight, part["bias"])) if "bias" in part else result

    def head(self, layer, query, keys, values):
        scores = [self.dot(query, key) for key in keys]
        if "scale" in layer:
            scores = [self.op("mul", s, self.weight(layer["scale"])) for s in scores]
        top = math.nan if any(map(math.isnan, scores)) else max(scores)
        terms = [self.op("exp", self.op("sub", s, top) if self.shifted else s) for s in scores]
        total = self.sum(terms)
        if self.late:
            return scores, [self.op("div", self.dot(terms, column), total) for column in zip(*values)]
        return scores, [
            self.dot([self.op("div", e, total) for e in terms], column) for column in zip(*values)
        ]

    def position(self, tokens):
        """At the last of these tokens: each layer's key and value, every score, and the last vector."""
        x = [self.weight(w) for w in self.model["embedding"][self.vocabulary.index(tokens[-1])]]
        if table := self.model.get("positions"):
            x = self.plus(x, map(self.weight, table[(len(tokens) - 1) % len(table)]))
        earlier = [self.position(tokens[:i])[0] for i in range(1, len(tokens))]
        memory, every_score = [], []
        for number, layer in enumerate(self.model["layers"]):
            query, heads, mixed = self.affine(layer["query"], x), layer.get("heads", 1), []
            memory.append((self.affine(layer["key"], x), self.affine(layer["value"], x)))
            seen = [each[number] for each in (*earlier, memory)]
            for h in range(heads):

                def part(vector, h=h, heads=heads):
                    return vector[h * len(vector) // heads : (h + 1) * len(vector) // heads]

                scores, result = self.head(
                    layer, part(query), [part(k) for k, _ in seen], [part(v) for _, v in seen]
                )
                every_score += scores
                mixed += result
            x = self.plus(x, self.affine(layer["output"], mixed) if "output" in layer else mixed)
            if layer.get("ffn"):
                hidden = self.affine(layer["ffn"][0], x)
                for stage in layer["ffn"][1:]:
                    hidden = self.affine(stage, [0.0 if h < 0 else h for h in hidden])
                x = self.plus(x, hidden)
        return memory, every_score, x

    def inputs(self, word):
        return tuple(
            t for t in (self.model.get("start"), *word, self.model.get("separator")) if t is not None
        )

    def run(self, word, steps=1):
        """The generated tokens, and the logits of each step."""
        inputs, tokens, all_logits = self.inputs(word), [], []
        while inputs and len(tokens) < steps and not set(tokens) & set(self.model["accept"]):
            logits = self.affine(self.model["unembedding"], self.position((*inputs, *tokens))[2])
            nans = [i for i, x in enumerate(logits) if math.isnan(x)]
            tokens.append(self.vocabulary[nans[0] if nans else logits.index(max(logits))])
            all_logits.append(logits)
        return tuple(tokens), all_logits

    def output(self, word, steps=1):
        return self.run(word, steps)[0]

    def scores_are_finite(self, word, steps=1):
        tokens = (*self.inputs(word), *self.output(word, steps)[:-1])
        return all(math.isfinite(s) for i in range(len(tokens)) for s in self.position(tokens[: i + 1])[1])

    def words(self, first, last):
        return (
            w for n in range(first, last + 1) for w in itertools.product(self.model["alphabet"], repeat=n)
        )
