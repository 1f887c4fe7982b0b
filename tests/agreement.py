"""Each interpretation of the forward pass, held against the reference on MPFR for one decoder."""

import numpy as np
from helpers import equal, model_of
from reference import Reference

from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.questions import RECOGNIZES
from fpverify.trusted.kernel.lemmas import names
from fpverify.trusted.model.words import spell
from fpverify.trusted.simulator.batch import Batch
from fpverify.trusted.simulator.run import simulate
from fpverify.trusted.simulator.trunk import simulator
from fpverify.trusted.smt import text
from fpverify.trusted.smt.unrolling import Unrolled

FORMATS = ("e3m2", "e4m3", "e5m2", "e3m6", "float16", "bfloat16", "float32")


def assert_simulates(data, seed):
    model, reference, random = model_of(data), Reference(data), np.random.default_rng(seed)
    forward, letters = simulator(model), random.integers(model.letters, size=(3, 7))
    budget = 1 if model.classifier else 4
    expected = [reference.run([model.alphabet[c] for c in word], budget) for word in letters]
    tokens, logits = Batch.start(forward, 3).extend(letters[:, :2]).extend(letters[:, 2:]).generate(budget)
    assert [names(model, row) for row in tokens.tolist()] == [output for output, _ in expected]
    assert equal(logits, [steps[0] for _, steps in expected])
    for word, (output, steps) in zip(letters, expected):
        run = simulate(forward, spell(word, model.alphabet), budget)
        assert names(model, run.tokens) == output
        assert equal(run.logits, steps)
        branch = Batch.along(run.trunk, np.array([len(model.opening) + 3])).extend(word[None, 3:])
        assert equal(branch.generate(1)[1], steps[:1])


def assert_encodes(data, seed):
    claim, random = (
        Claim(RECOGNIZES, model_of(data), regex="", steps=1 if "classifier" in data else 2),
        np.random.default_rng(seed),
    )
    unrolled = Unrolled(claim, 0, 3, plain=seed % 2 or claim.model.arithmetic.format.bits > 6)
    (word,), (decoding,) = unrolled.words, unrolled.decodings
    for length in (int(random.integers(3)), 3):
        letters = random.integers(claim.model.letters, size=3)
        output = Reference(data).output([data["alphabet"][c] for c in letters[:length]], 2)
        pinned, _ = unrolled.evaluate(text.all_of(word.fixing(dict(zip(word.variables, [length, *letters])))))
        wrong = text.any_of(
            text.negate(c) if (name,) == output[step : step + 1] else c
            for step, tokens in enumerate(decoding.output)
            for name, c in tokens.items()
        )
        assert unrolled.solve(text.all_of([pinned, wrong])) is None
        assert unrolled.solve(pinned) is not None
