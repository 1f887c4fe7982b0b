"""Each block of the forward pass over free inputs, asked whether it can differ from the simulator on a sample."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fpverify.interface.decoder import Decoder
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.arithmetic.operations import Numbers
from fpverify.trusted.model.forward import Forward
from fpverify.trusted.smt import text
from fpverify.trusted.smt.script import Script
from fpverify.trusted.smt.terms import Terms
from fpverify.trusted.smt.text import Query

Block = Callable[..., Array]

_PAIR = [1.5, -0.75]
_TERMS = [16.0, 1.0, 1.0, 1.0]


def _block(title: str, block: Block, settings: dict[str, str], **samples: Any) -> tuple[Query, str]:
    model, script = Decoder.load("two-layer", **settings)._model, Script()
    ops = Terms(model.arithmetic, script)
    values = {name: np.array(sample, float) for name, sample in samples.items()}
    inputs = [np.reshape([ops.variable(name) for _ in range(v.size)], v.shape) for name, v in values.items()]
    results = block(Forward(model, ops), *inputs)
    expected = block(Forward(model, Numbers(model.arithmetic)), *values.values())

    def agree(terms: Array, numbers: Array) -> list[str]:
        target = model.arithmetic.format
        return [f"(fp.eq {ops.write(t)} {text.literal(x, target)})" for t, x in zip(terms.flat, numbers.flat)]

    premises = text.all_of(c for terms, sample in zip(inputs, values.values()) for c in agree(terms, sample))
    goal = text.negate(text.all_of(agree(results, expected)))
    notes = (
        f"arithmetic: {model.arithmetic}",
        f"The block is defined for any inputs. On {samples}, can it give other than {expected.tolist()}?",
    )
    return Query(title, notes, tuple(script.lines), goal, premises), "unsat"


def _attention(forward: Forward[Any], query: Array, keys: Array, values: Array) -> Array:
    visible = np.full(len(keys), "true", object)
    return forward.attend(0, query, keys, values, visible).result


def _argmax() -> tuple[Query, str]:
    script = Script()
    ops = Terms(Decoder.load("two-layer")._model.arithmetic, script)
    wins = ops.argmax(np.array([ops.variable("logit") for _ in range(3)]))
    one = text.any_of(text.all_of(w if w == winner else text.negate(w) for w in wins) for winner in wins)
    notes = ("The first NaN wins, else the first maximum. Can there be no winner, or two?",)
    return Query("the next token", notes, tuple(script.lines), text.negate(one)), "unsat"


def entries() -> Iterator[tuple[str, Query, str]]:
    yield "affine", *_block("an affine map", lambda f, x: f.affine(f.weights.layers[0].value, x), {}, x=_PAIR)
    yield "exp", *_block("correctly rounded exp, as a decision tree", lambda f, x: f.ops.exp(x), {}, x=_PAIR)
    yield (
        "add-e5m2",
        *_block("addition through a wider format", lambda f, x: f.ops.sum(x), {"format": "e5m2"}, x=_PAIR),
    )
    for order in ("sequential", "pairwise", "exact"):
        yield (
            f"sum-{order}",
            *_block(f"a sum, {order}", lambda f, x: f.ops.sum(x), {"sum": order}, term=_TERMS),
        )
    wide = {"accumulator": "float16"}
    yield "sum-accumulator", *_block("a sum in an accumulator", lambda f, x: f.ops.sum(x), wide, term=_TERMS)
    sample = {"query": [_PAIR], "key": [[[1, 0.5]], [[-0.25, 2]]], "value": [[[1.0]], [[-3.0]]]}
    for softmax, divide in (("plain", "weights"), ("shifted", "output")):
        settings = {"softmax": softmax, "divide": divide}
        yield (
            f"head-{softmax}-{divide}",
            *_block("one head over two positions", _attention, settings, **sample),
        )
    title = "the output map, the feed-forward network and both residuals"
    yield "residual-ffn", *_block(title, lambda f, x, h: f.finish(0, x, h), {}, x=_PAIR, head=[[0.5, 2]])
    yield "argmax", *_argmax()
