"""The semantics of docs/model.md, written separately from the product: scalars, lists and MPFR."""

import functools
import itertools
import math
from fractions import Fraction

import gmpy2

NAMED = {"float16": "e5m10", "bfloat16": "e8m7", "float32": "e8m23"}
HARDWARE = {"e4m3fn": (448, math.nan), "e3m2fn": (28, 28), "e2m3fn": (7.5, 7.5), "e2m1fn": (6, 6)}
"""The largest value, and what lies beyond it."""
ROUNDINGS = ["nearest-even", "nearest-away", "up", "down", "zero"]
MPFR_MODES = {
    "nearest-even": gmpy2.RoundToNearest,
    "up": gmpy2.RoundUp,
    "down": gmpy2.RoundDown,
    "zero": gmpy2.RoundToZero,
    "away": gmpy2.RoundAwayZero,
}


def fields(name):
    exponent, mantissa = NAMED.get(name, name).removesuffix("fn")[1:].split("m")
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
        emax=bias + (20 if name in HARDWARE else 1),
        emin=3 - bias - precision,
        subnormalize=True,
        round=MPFR_MODES[mode],
    )


def apply(operation, name, mode, *operands):
    """One of MPFR's operations, rounded once to the format."""
    result = in_ieee(operation, name, mode, *operands)
    if name not in HARDWARE or not abs(result) > HARDWARE[name][0]:
        return result
    is_held = math.isfinite(result) and mode in ("zero", "down" if result > 0 else "up")
    return math.copysign(HARDWARE[name][not is_held], result)


def in_ieee(operation, name, mode, *operands):
    operands = [gmpy2.mpfr(x, 53) if isinstance(x, float | int) else x for x in operands]
    if mode != "nearest-away":
        return float(getattr(context(name, mode), operation)(*operands))
    # MPFR has no such mode. Truncating to one more bit tells on which side of the midpoint a result is.
    finer = getattr(context(name, "zero", 1), operation)(*operands)
    return float(context(name, "away").mul(finer, gmpy2.mpfr(1)))


def rounded(x, name, mode):
    return apply("mul", name, mode, x, 1)


def gelu(x, name):
    """To 400 bits, with a stand-in where even those would not tell it from x or from 0."""
    if not math.isfinite(x):
        return x if x > 0 else math.nan
    with gmpy2.context(precision=400):
        x = gmpy2.mpfr(max(x, -200 if name == "silu" else -40))
        if name == "silu":
            below = 1 / (1 + gmpy2.exp(min(x, 10**4))), 1 / (1 + gmpy2.exp(-x))
        elif name == "gelu":
            below = gmpy2.erfc(x / gmpy2.sqrt(2)) / 2, gmpy2.erfc(-x / gmpy2.sqrt(2)) / 2
        else:
            twice = 2 * gmpy2.sqrt(2 / gmpy2.const_pi()) * (x + gmpy2.mpfr("0.044715") * x**3)
            below = 1 / (1 + gmpy2.exp(min(twice, 10**4))), 1 / (1 + gmpy2.exp(-twice))
        return x * (1 - max(below[0], gmpy2.mpfr(2) ** -300)) if x > 0 else x * below[1]


def sinusoid(position, coordinate, width, base, slowdown=1):
    with gmpy2.context(precision=400):
        angle = position / gmpy2.mpfr(base) ** (gmpy2.mpfr(coordinate - coordinate % 2) / width) / slowdown
        return gmpy2.cos(angle) if coordinate % 2 else gmpy2.sin(angle)


def share(vector, number, count):
    return vector[number * len(vector) // count : (number + 1) * len(vector) // count]


class Reference:
    def __init__(self, model, nested=False):
        self.model, settings = model, model["arithmetic"]
        self.format, self.mode = settings["format"], settings.get("rounding", "nearest-even")
        self.accumulator, self.order = (
            settings.get("accumulator", self.format),
            settings.get("sum", "sequential"),
        )
        self.shifted, self.late = settings.get("softmax") == "shifted", settings.get("divide") == "output"
        self.online, self.block = settings.get("softmax") == "online", int(settings.get("block", 1))
        self.fused, self.inverts = (
            settings.get("products") == "fused",
            settings.get("division") == "reciprocal",
        )
        self.zero_if_masked = settings.get("masked") == "zero" and (self.shifted or self.online)
        if not nested:
            inner = settings.get("attention", self.format)
            roomy = [
                (fields(name)[0] + (name in HARDWARE), fields(name)[1]) for name in (inner, self.accumulator)
            ]
            widest = "e{}m{}".format(*map(max, zip(*roomy)))
            follows = NAMED.get(self.accumulator, self.accumulator) == NAMED.get(self.format, self.format)
            self.heads, self.norms = (
                Reference(
                    model | {"arithmetic": settings | {"format": name, "accumulator": wide}}, nested=True
                )
                for name, wide in ((inner, inner if follows else widest), (self.accumulator,) * 2)
            )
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
            total = functools.reduce(add, terms, 0.0)
        else:
            terms = [add(0.0, term) for term in terms]
            while len(terms) > 1:
                terms = [
                    add(*terms[i : i + 2]) if i + 1 < len(terms) else terms[i]
                    for i in range(0, len(terms), 2)
                ]
            total = terms[0]
        return rounded(total, self.format, self.mode)

    def dot(self, a, b, *more):
        return self.sum(
            [*(x * y if self.fused else self.op("mul", x, y) for x, y in zip(a, b, strict=True)), *more]
        )

    def cast(self, vector):
        return [rounded(x, self.format, self.mode) for x in vector]

    def over(self, a, b):
        return self.op("mul", a, self.op("div", 1.0, abs(b))) if self.inverts else self.op("div", a, abs(b))

    def norm(self, part, x, place="before"):
        if part is None or part.get("place", "before") != place:
            return x
        wide, count = self.norms, self.norms.weight(len(x))
        if part["type"] == "layer":
            mean = wide.op("div", wide.sum(x), count)
            x = [wide.op("sub", c, mean) for c in x]
        root = wide.op(
            "sqrt", wide.op("add", wide.op("div", wide.dot(x, x), count), wide.weight(part["epsilon"]))
        )
        x = [wide.over(c, root) for c in x]
        if "weight" in part:
            x = [wide.op("mul", c, self.weight(w)) for c, w in zip(x, part["weight"])]
        return self.cast(wide.plus(x, map(self.weight, part["bias"])) if "bias" in part else x)

    def activate(self, name, x):
        return (0.0 if x < 0 else x) if name == "relu" else rounded(gelu(x, name), self.format, self.mode)

    def plus(self, a, b):
        return [self.op("add", x, y) for x, y in zip(a, b, strict=True)]

    def affine(self, part, x):
        if self.fused and "bias" in part:
            return [
                self.dot(map(self.weight, row), x, self.weight(b))
                for row, b in zip(part["weight"], part["bias"])
            ]
        result = [self.dot(map(self.weight, row), x) for row in part["weight"]]
        return self.plus(result, map(self.weight, part["bias"])) if "bias" in part else result

    def one_pass(self, scores, values, outer):
        top, total, result = -math.inf, 0.0, [0.0] * len(values[0])
        for i in range(0, len(scores), self.block):
            some, old = scores[i : i + self.block], top
            top = math.nan if any(map(math.isnan, [old, *some])) else max(old, *some)
            shift = 0.0 if top == -math.inf else top
            fading, *terms = (self.op("exp", self.op("sub", s, shift)) for s in (old, *some))
            total = self.op("add", self.op("mul", fading, total), self.sum(terms))
            news = [
                self.dot(self.cast(outer.cast(terms)), column) for column in zip(*values[i : i + self.block])
            ]
            result = self.plus([self.op("mul", fading, c) for c in result], news)
        return [self.over(c, total) for c in result]

    def bias(self, layer, head, distance):
        if "slopes" in layer:
            exact = gmpy2.mpfr(gmpy2.mpq(-Fraction(layer["slopes"][head]) * distance), 400)
            return rounded(exact, self.format, "nearest-even")
        row = layer["distance_bias"][head]
        return self.weight(row[min(distance, len(row) - 1)])

    def head(self, layer, number, query, keys, values, outer):
        query, keys, values = self.cast(query), [*map(self.cast, keys)], [*map(self.cast, values)]
        scores = [self.dot(query, key) for key in keys]
        if "scale" in layer:
            scores = [self.op("mul", s, self.weight(layer["scale"])) for s in scores]
        if "slopes" in layer or "distance_bias" in layer:
            scores = [
                self.op("add", s, self.bias(layer, number, len(scores) - 1 - j)) for j, s in enumerate(scores)
            ]
        seen = list(zip(scores, values))[: -1 if layer.get("strict") else None][
            -layer.get("window", len(scores)) :
        ]
        if not seen:
            return [], [0.0] * len(values[0])
        scores, values = zip(*seen)
        return scores, self.attend(layer.get("hard"), scores, values, outer)

    def attend(self, hard, scores, values, outer):
        if self.zero_if_masked and not hard and all(s == -math.inf for s in scores):
            return [self.dot([0.0] * len(column), column) for column in zip(*values)]
        if self.online:
            return self.one_pass(scores, values, outer)
        top = math.nan if any(map(math.isnan, scores)) else max(scores)
        if hard and math.isnan(top):
            return [math.nan] * len(values[0])
        if hard in ("leftmost", "rightmost"):
            return [v for s, v in zip(scores, values) if s == top][0 if hard == "leftmost" else -1]
        terms = [
            float(s == top) if hard else self.op("exp", self.op("sub", s, top) if self.shifted else s)
            for s in scores
        ]
        total = self.sum(terms)
        if self.late:
            return [self.over(self.dot(terms, column), total) for column in zip(*values)]
        return [self.dot([self.over(e, total) for e in terms], column) for column in zip(*values)]

    def turn(self, layer, vector, position, heads):
        if "rotary" not in layer:
            return vector
        rotary, size, result = layer["rotary"], len(vector) // heads, list(vector)
        count = rotary.get("dimensions", size)
        for start, k in itertools.product(range(0, len(vector), size), range(count // 2)):
            i, j = (k, k + count // 2) if rotary["pairs"] == "halves" else (2 * k, 2 * k + 1)
            base, slowdown = rotary.get("base", 10000), rotary.get("slowdowns", [1] * count)[k]
            exact = (sinusoid(position, c, count, base, slowdown) for c in (2 * k, 2 * k + 1))
            sine, cosine = (rounded(c, self.format, "nearest-even") for c in exact)
            x, y = vector[start + i], vector[start + j]
            result[start + i] = self.op("sub", self.op("mul", x, cosine), self.op("mul", y, sine))
            result[start + j] = self.op("add", self.op("mul", y, cosine), self.op("mul", x, sine))
        return result

    def position(self, tokens):
        """At the last of these tokens: each layer's key and value, every score that it sees, and the last vector."""
        x = [self.weight(w) for w in self.model["embedding"][self.vocabulary.index(tokens[-1])]]
        table = self.model.get("positions")
        if isinstance(table, dict) and table["type"] == "sinusoidal":
            exact = (sinusoid(len(tokens) - 1, c, len(x), table["base"]) for c in range(len(x)))
            x = self.plus(x, [rounded(c, self.format, "nearest-even") for c in exact])
        elif isinstance(table, dict):
            x = self.plus(x, map(self.weight, table["table"][len(tokens) - 1]))
        elif table:
            x = self.plus(x, map(self.weight, table[(len(tokens) - 1) % len(table)]))
        earlier = [self.position(tokens[:i])[0] for i in range(1, len(tokens))]
        memory, every_score = [], []
        for number, layer in enumerate(self.model["layers"]):
            normed = self.norm(layer.get("attention_norm"), x)
            query, heads, mixed = self.affine(layer["query"], normed), layer.get("heads", 1), []
            groups = layer.get("key_heads", heads)
            query = self.turn(layer, query, len(tokens) - 1, heads)
            key = self.turn(layer, self.affine(layer["key"], normed), len(tokens) - 1, groups)
            memory.append((key, self.affine(layer["value"], normed)))
            seen = [each[number] for each in (*earlier, memory)]
            for h in range(heads):
                keys, values = ([share(v, h * groups // heads, groups) for v in some] for some in zip(*seen))
                scores, result = self.heads.head(layer, h, share(query, h, heads), keys, values, self)
                every_score += scores
                mixed += self.cast(result)
            mixed = self.affine(layer["output"], mixed) if "output" in layer else mixed
            if layer.get("parallel"):
                x = self.plus(self.plus(self.ffn(layer, x), mixed), x)
                continue
            x = self.norm(layer.get("attention_norm"), self.plus(x, mixed), "after")
            if layer.get("ffn"):
                x = self.norm(layer.get("ffn_norm"), self.plus(x, self.ffn(layer, x)), "after")
        return memory, every_score, self.norm(self.model.get("final_norm"), x)

    def ffn(self, layer, x):
        normed, name = self.norm(layer.get("ffn_norm"), x), layer.get("activation", "relu")
        hidden = self.affine(layer["ffn"][0], normed)
        if "gate" in layer:
            gates = [self.activate(name, g) for g in self.affine(layer["gate"], normed)]
            return self.affine(layer["ffn"][1], [self.op("mul", g, h) for g, h in zip(gates, hidden)])
        for stage in layer["ffn"][1:]:
            hidden = self.affine(stage, [self.activate(name, h) for h in hidden])
        return hidden

    def classify(self, inputs):
        logits = self.affine(self.model["classifier"], self.position(inputs)[2])
        if len(logits) == 1:
            return ("<accept>" if logits[0] > 0 else "<reject>",), [[-logits[0], logits[0]]]
        accepts = not math.isnan(logits[0]) and not logits[1] <= logits[0]
        return ("<accept>" if accepts else "<reject>",), [logits]

    def inputs(self, word):
        return tuple(
            t for t in (self.model.get("start"), *word, self.model.get("separator")) if t is not None
        )

    def run(self, word, steps=1):
        """The generated tokens, and the logits of each step."""
        inputs, tokens, all_logits = self.inputs(word), [], []
        if inputs and "classifier" in self.model:
            return self.classify(inputs)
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
