"""Verdicts at every length for the online softmax, against the MPFR reference and the plain pass."""

import functools

import numpy as np
import pytest
from helpers import HERE, decide, equal, example, model_of, modern_model, one_head
from reference import Reference

import fpverify
from fpverify.errors import LimitError
from fpverify.search.elaborate.evidence import check
from fpverify.trusted.arithmetic.bounds import hull, point, within
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.evidence import Evidence, Exploration
from fpverify.trusted.claims.questions import COLLAPSE, RECOGNIZES
from fpverify.trusted.kernel import online
from fpverify.trusted.kernel.attention import Totals, attend
from fpverify.trusted.kernel.boxes import BoxForward
from fpverify.trusted.kernel.running import running_maximum
from fpverify.trusted.simulator.batch import Batch
from fpverify.trusted.simulator.pumping import obstacle, stride
from fpverify.trusted.simulator.trunk import Trunk, simulator


def online_model(seed, depths):
    data = modern_model(seed, depths=depths, softmax="online")
    return {key: value for key, value in data.items() if key != "positions"}


class OneWord:
    """The `Positions` of one sequence of items."""

    def __init__(self, forward, items):
        self.forward, self.items = forward, items

    def fold(self, running, terms):
        table = terms(np.arange(1))
        start = np.broadcast_to(running.start, (*table.shape[1:], running.start.size))
        return Totals(np.arange(1), running.total(functools.reduce(running.step, table[self.items], start)))

    def maximum(self, terms, key):
        return self.fold(running_maximum(self.forward), terms)

    def sum(self, terms, key):
        return self.fold(online.any_tree(self.forward.inner), terms)


@pytest.mark.parametrize("seed", range(600))
def test_the_bounds_hold_every_result(seed):
    model, random = model_of(online_model(seed, (1,))), np.random.default_rng(seed)
    exact, boxes = simulator(model), BoxForward(model)
    x = exact.embed(np.arange(len(model.vocabulary)), np.zeros(1, int))
    query, keys, values = (
        exact.queries(0, x[:1]),
        exact.keys(0, x) * random.choice([1, 1, -1]),
        exact.values(0, x),
    )
    keys, values = (
        exact.inner.mul(keys, random.choice([1.0, 8.0])),
        np.where(random.random(values.shape) < 0.6, values, 0.0),
    )
    key_boxes = (
        point(keys) if seed % 3 else np.stack([hull(point(keys[[i, i - 1]])) for i in range(len(keys))])
    )
    for length in (1, 2, 2, 3, 3, 4, 7, 40):
        items = random.choice(len(x), length, p=random.dirichlet([0.5] * len(x)))
        true = exact.attend(0, query, keys[items, None], values[items, None], np.ones((length, 1), bool))
        found = attend(boxes, 0, OneWord(boxes, items), point(query), key_boxes, point(values), 2**20)
        assert within(point(true.result), found.result).all()


@pytest.mark.parametrize(
    "settings", [{"softmax": "online"}, {"like": "flash-float16"}, {"like": "flash-bfloat16"}]
)
def test_a_construction_is_proved_in_any_blocks(settings):
    verdict = fpverify.recognizes(
        "contains-a", ".*a.*", engine="invariant", any_kernel=False, **settings, **HERE
    )
    assert verdict.verdict == "proved" and fpverify.check(verdict.certificate(), **HERE)


def test_what_came_before_the_maximum_is_carried():
    data = one_head({"format": "e4m3", "softmax": "online"}, [-2, -2, 0], [1, 1, 0], 0.5)
    verdict = decide(Claim(RECOGNIZES, model_of(data), regex="(?!)"), "automaton")
    lengths = [n for n in range(20) if Reference(data).output("a" * n) == ("<eos>",)]
    assert verdict.shortest and verdict.words[0].length == lengths[0]


@pytest.mark.parametrize("seed", range(40))
def test_the_automaton_finds_the_language(seed):
    data = online_model(seed, (1,))
    data["arithmetic"] |= {
        "block": 1,
        "sum": "sequential",
        "format": "e3m2",
        "attention": "e3m2",
        "accumulator": "e3m2",
    }
    verdict, reference = (
        fpverify.language(fpverify.Decoder.from_json(data), up_to=5, engine="automaton", **HERE),
        Reference(data),
    )
    table = verdict.details["dfa"]
    for word in reference.words(0, 5 - (len(data["alphabet"]) > 2)):
        state = functools.reduce(lambda at, letter: table["next"][at][letter], word, table["start"])
        assert (state in table["accepting"]) == (reference.output(word) == ("<eos>",))


def test_the_automaton_refuses_longer_blocks():
    claim = Claim(RECOGNIZES, model_of(example("contains-a"), softmax="online", block=2), regex=".*a.*")
    with pytest.raises(LimitError, match="blocks of 1"):
        check(claim, "proved", Evidence([Exploration(0, None)]))


@pytest.mark.parametrize("seed", range(60))
def test_a_loop_that_has_settled_can_be_repeated(seed):
    for retry in range(20):
        model, random = model_of(online_model(seed + 100 * retry, (2,))), np.random.default_rng(seed)
        forward, (prefix, loop, suffix) = (
            simulator(model),
            random.integers(model.letters, size=(3, 2)).tolist(),
        )
        loop *= stride(model)

        def inputs(count, model=model, prefix=prefix, loop=loop, suffix=suffix):
            return [*model.opening, *prefix, *loop * count, *suffix, *model.closing]

        for count in (2, 5, 16):
            tokens = inputs(count)
            end = len(tokens) - len(suffix) - len(model.closing)
            if not obstacle(Trunk(forward, np.array(tokens)), end, len(loop), len(tokens) - 1):
                first, *later = (
                    Batch(forward, np.zeros(1, int)).append(inputs(count + k)).logits() for k in (0, 1, 6)
                )
                assert all(equal(first, logits) for logits in later)
                return
    pytest.fail("no loop settled")


def test_two_layers_are_refuted_for_every_bound():
    data = example("two-layer", format="e4m3", softmax="online", block="3")
    verdict = decide(Claim(COLLAPSE, model_of(data)), "pumping")
    assert verdict.verdict == "refuted" and fpverify.check(verdict.certificate(), **HERE)
    forward, tokens = simulator(model_of(data)), np.zeros(400, int)
    assert obstacle(Trunk(forward, tokens), 399, 3, 399) is None
    assert "blocks of 3" in obstacle(Trunk(forward, tokens), 399, 2, 399)
    assert "still moving" in obstacle(Trunk(forward, tokens[:8]), 7, 3, 7)
