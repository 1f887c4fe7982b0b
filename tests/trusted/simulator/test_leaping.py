"""One layer on words that are never written out, against the plain pass and against NumPy's own float32."""

import numpy as np
import pytest
from helpers import HERE, equal, model_of, modern_model, one_head

import fpverify
from fpverify import Decoder
from fpverify.trusted.arithmetic.formats import PRESETS
from fpverify.trusted.kernel.lemmas import names
from fpverify.trusted.model.words import indices, parse, spell
from fpverify.trusted.simulator import leaping
from fpverify.trusted.simulator.batch import Batch
from fpverify.trusted.simulator.pumping import stride
from fpverify.trusted.simulator.trunk import simulator


def one_layer(seed):
    models = (model_of(modern_model(seed + 1000 * retry, depths=(1,))) for retry in range(50))
    return next(model for model in models if leaping.applies(model, 2) and not model.positions_end)


def plainly(model, word, steps=2):
    tokens, logits = Batch.start(simulator(model)).extend(indices(word, model.alphabet)[None]).generate(steps)
    return names(model, tokens[0].tolist()), logits[0]


def some_letters(model, random, most=3):
    return spell(random.integers(model.letters, size=random.integers(1, most + 1)), model.alphabet)


@pytest.mark.parametrize("seed", range(160))
def test_leaps_give_the_plain_passes_logits(seed):
    model, random = one_layer(seed), np.random.default_rng(seed)
    runs = [some_letters(model, random) * int(random.choice([1, 2, 7, 30, 61])) for _ in range(3)]
    word = runs[0] + runs[1] + runs[2]
    found, (tokens, logits) = leaping.leap(simulator(model), word, 2), plainly(model, word)
    assert names(model, found.tokens) == tokens and equal(found.logits[0], logits)


@pytest.mark.parametrize("seed", range(60))
def test_a_settled_family_keeps_its_logits(seed):
    for model in (one_layer(seed + 100 * retry) for retry in range(10)):
        random = np.random.default_rng(seed)
        prefix, loop, suffix = (some_letters(model, random, 2) for _ in range(3))
        loop *= stride(model)
        for count in (4, 12, 40):
            if found := leaping.settled(simulator(model), prefix, loop, suffix, count, 1):
                members = (prefix + loop * k + suffix for k in (count, count + 1, count + 9))
                assert all(equal(plainly(model, word, 1)[1], found.logits[0]) for word in members)
                return
    pytest.fail("no family settled")


def test_a_family_must_keep_the_suffix_in_its_place():
    forward = simulator(
        model_of(one_head({"format": "e4m3", "softmax": "online", "block": 4}, [0] * 3, [1, -1, 0], 0))
    )
    a, b = (parse(letter, "ab") for letter in "ab")
    assert [leaping.settled(forward, b, a * size, b, 64, 1) is not None for size in (3, 4)] == [False, True]
    assert leaping.settled(forward, b, a * 4, b, 4, 1) is None


def test_forty_million_letters_in_float32():
    total = np.float32(0)
    for _ in range(40):  # the denominator has stalled at 2**24
        total = np.add.accumulate(np.append(total, np.full(10**6, 2.0**-24, np.float32)))[-1]
    run = fpverify.run("majority", "a^40000000 b", format="float32")
    assert run.logits[0][3] == total - np.float32(2.0**-24)


@pytest.mark.parametrize("like", PRESETS)
def test_majority_is_decided_under_every_preset(like):
    verdict = fpverify.collapse("majority", like=like, engine="pumping", **HERE)
    certificate = verdict.certificate()
    assert verdict.verdict == "refuted" and fpverify.check(certificate, **HERE)
    for family, output in zip(verdict.families, verdict.outputs):
        assert (
            fpverify.run(Decoder.load("majority", like=like), family.member(3 * family.start + 1)).tokens
            == output
        )
    for family in certificate["evidence"]["families"]:
        family["count"] = max(4, family["count"] // 32)
    assert "cannot be pumped" in fpverify.check(certificate, **HERE).reason
