"""Proof by cases: each bound against plain simulation, and forged proofs."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
from helpers import (
    DATA,
    HERE,
    decide,
    first_that_fits,
    model_of,
    modern_model,
    one_head,
    random_model,
    random_words,
)
from reference import ROUNDINGS

import fpverify
from fpverify.errors import EvidenceError, LimitError
from fpverify.search.elaborate.evidence import elaborate, finished
from fpverify.trusted.arithmetic.arrays import pack, same, unpack
from fpverify.trusted.arithmetic.bounds import box, hull_by, point, within
from fpverify.trusted.arithmetic.rounding import all_values
from fpverify.trusted.cases.extremes import Extremes
from fpverify.trusted.cases.first_layer import edge_results
from fpverify.trusted.cases.heads import Head
from fpverify.trusted.cases.listed import _Rest
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.evidence import Cases
from fpverify.trusted.claims.questions import COLLAPSE, RECOGNIZES
from fpverify.trusted.kernel.boxes import BoxForward
from fpverify.trusted.kernel.inputs import Inputs
from fpverify.trusted.languages import dfa
from fpverify.trusted.languages.automaton import explore
from fpverify.trusted.simulator.batch import Batch
from fpverify.trusted.simulator.trunk import Trunk, simulator

SMALL = ("e2m2", "e3m2", "e2m3", "e3m2")


def two_layers(seed):
    data = (modern_model if seed % 4 == 0 else random_model)(seed, SMALL, depths=(2,))
    kept = {key: data["arithmetic"][key] for key in ("format", "rounding", "accumulator", "divide")}
    data["arithmetic"] = kept | {"softmax": ("plain", "shifted")[seed % 2]}
    data |= {"positions": None} if isinstance(data.get("positions"), dict) else {}
    model = model_of(data)
    return model if model.arithmetic.accumulator.bits <= 8 else model_of(data, accumulator="e4m3")


@pytest.mark.parametrize("seed", range(40))
def test_extremes_hold_every_sequence(seed):
    random = np.random.default_rng(seed)
    settings = {
        "format": ("e3m2", "e4m3")[seed % 2],
        "rounding": ROUNDINGS[seed % 5],
        "divide": ("weights", "output")[seed // 20],
    }
    forward = simulator(model_of(one_head(settings, [0, 0, 0], [0, 0, 0], 0)))
    every = all_values(forward.model.arithmetic.format)
    terms = np.unique([1.0, *random.choice(every[(every >= 0) & (every <= 1)], 4)])
    term, values = random.integers(len(terms), size=8), forward.ops.weights(random.normal(size=(8, 3)))
    term[0] = len(terms) - 1
    boxes = hull_by(point(values), term, len(terms))[:, None]
    (bounds,) = Extremes(forward).results(terms, boxes, np.ones(1), np.zeros(1))
    for length in (1, 2, 5, 20, 80):
        items = np.array([random.choice(8, length, p=random.dirichlet([0.3] * 8)) for _ in range(60)]).T
        items[random.integers(length, size=60), np.arange(60)] = 0
        denominator = forward.ops.sum(terms[term[items]])
        numerator = forward.ops.sum(forward.products(terms[term[items]], denominator, values[items]))
        results = point(forward.normalise(numerator, denominator))
        assert within(results[:, None], bounds).all(axis=2).any(axis=1).all()
    if (settings["rounding"], settings["divide"]) == ("nearest-even", "weights"):
        assert np.nanmax(np.abs(bounds["high"])) <= 3 * np.abs(values).max()


@pytest.mark.parametrize("seed", range(20))
def test_extremes_hold_every_reachable_sum(seed):
    """With terms above 1, overflow, and an accumulator that is wider than the format."""
    random = np.random.default_rng(seed)
    settings = {"format": "e2m2", "accumulator": ("e2m2", "e3m3")[seed % 2], "rounding": ROUNDINGS[seed % 5]}
    forward = simulator(model_of(one_head(settings, [0, 0, 0], [0, 0, 0], 0)))
    extremes, every = Extremes(forward), all_values(forward.model.arithmetic.format)
    terms = np.sort(random.choice(every[every >= 0][:-1], 3, replace=False))
    values, add, leave = random.choice(every[1:-1], (3, 1)), extremes.partials.add, extremes.partials.leave
    (bounds,) = extremes.results(terms, point(values)[:, None], terms[1:2], np.zeros(1))
    for final in every[every > 0]:
        products = forward.products(terms, np.array(final), values)[:, 0]

        def step(_, item, state, products=products):
            peaked, total, numerator = unpack(state).T
            return pack(np.maximum(peaked, item > 0), add(total, terms[item]), add(numerator, products[item]))

        peaked, total, numerator = unpack(
            explore(dfa.everything(3), pack(np.zeros((1, 3))), step, 2**16).registers
        ).T
        results = point(leave(numerator[(peaked == 1) & (leave(total) == final)]))
        assert within(results[:, None], bounds[:, 0]).any(axis=1).all()


@pytest.mark.parametrize("seed", range(30))
def test_every_vector_is_listed_and_every_head_is_within_its_cases(seed):

    def attempt(seed):
        model, random = two_layers(seed), np.random.default_rng(seed)
        forward = simulator(model)
        counted = dfa.lengths(model.letters, 2, None)
        inputs = Inputs.of(model, model.alphabet, counted.labelled(counted.label * 0), [], 2**10)
        try:
            found = finished(edge_results(forward, inputs, 4, math.inf, 2**15))
        except LimitError:
            return False
        automaton, extremes = inputs.automaton, Extremes(forward)
        heads = [Head(extremes, BoxForward(model), h, automaton, found) for h in range(model.layers[1].heads)]
        number = {(state, column): edge for edge, (state, column, _) in enumerate(zip(*automaton.edges()))}
        for word in random_words(random, model.letters):
            tokens = np.array([*model.opening, *word, *model.closing])
            x, state = Trunk(forward, tokens).last_inputs(np.arange(len(tokens))), automaton.starts[0]
            for i, column in enumerate(np.minimum(tokens, model.letters)):
                edge, state = number[state, column], automaton.next[state, column]
                (rows,) = np.nonzero((found.edge == edge) & same(found.vectors, x[i]).all(axis=1))
                assert found.timely[rows].any() if i >= 3 else len(rows)
            seen = (
                forward.queries(1, x[-1]),
                forward.keys(1, x),
                forward.values(1, x),
                np.ones(len(x), bool),
            )
            for head, result in zip(heads, point(forward.attend(1, *seen).result)):
                for some, groups in ((rows, 256), (np.flatnonzero(found.edge == edge), 2)):
                    assert within(result, head.results(edge, some, len(x), groups)).all(axis=1).any()
        return True

    first_that_fits(attempt, seed)


@pytest.mark.parametrize("seed", range(30, 50))
def test_a_token_that_some_word_gives_cannot_be_ruled_out(seed, monkeypatch):
    monkeypatch.setattr("fpverify.search.elaborate.evidence.MOST_STATES", 2**14)
    monkeypatch.setattr("fpverify.trusted.cases.listed._THOROUGHLY", (2**8, 2**10))

    def attempt(seed):
        model, random = two_layers(seed), np.random.default_rng(seed)
        claim, names = Claim(COLLAPSE, model), list(model.vocabulary)
        for word in random_words(random, model.letters, 2):
            ((token,),), _ = Batch.start(simulator(model)).extend(word[None]).generate(1)
            tokens = [[n for n in names if c != word[-1] or n != names[token]] for c in range(model.letters)]
            with pytest.raises((EvidenceError, LimitError)) as raised:
                elaborate(claim, Cases(len(word), len(word), [[0] * model.letters], tokens))
            if raised.type is LimitError:
                return False
            assert "leaves the token open" in str(raised.value)
        return True

    first_that_fits(attempt, seed)


@pytest.mark.parametrize("seed", range(30))
def test_splitting_settles_exactly_what_every_point_does(seed):
    model, random = two_layers(seed), np.random.default_rng(seed)
    forward, values = simulator(model), all_values(model.arithmetic.format)
    vectors = forward.ops.weights(random.normal(size=(5, model.width)) / 2)
    heads, width = forward.values(1, vectors).shape[1:]
    low = len(values) // 2 + random.integers(-8, 6, (heads, 3, width))
    options = [box(values[some], values[some + 2]) for some in low]
    steps = np.array(list(itertools.product(range(3), repeat=width)))
    points = np.array(list(itertools.product(*values[low[:, :, None] + steps].reshape(heads, -1, width))))
    given = np.unique(forward.logits(forward.finish(1, vectors[:, None], points)).argmax(axis=-1))

    def holds(tokens):
        allowed = np.isin(np.arange(len(model.vocabulary)), tokens)
        return _Rest(forward, BoxForward(model), vectors, allowed).holds(0, options, 2**16)

    assert holds(given)
    assert not any(holds(given[given != token]) for token in given)


def overflowing():
    """In the second layer, the term of `b` is inf, so every logit is NaN. Without a `b`, <eos> wins."""
    data = one_head({"format": "e3m2"}, [0, 3, 0], [1, 1, 1], -1)
    idle = data["layers"][0] | {"key": {"weight": [[0, 0, 0]]}, "value": {"weight": [[0, 0, 0]] * 3}}
    return model_of(data | {"layers": [idle, *data["layers"]]})


def test_nan_in_the_second_layer_is_not_lost():
    model, part = overflowing(), Cases(0, None, [[0, 0]], [["<eos>"]] * 2)
    clean, claim = Claim(COLLAPSE, model, inputs="a+"), Claim(COLLAPSE, model)
    assert elaborate(clean, part)[0].observations == {(0, (("<eos>",),))}
    with pytest.raises(EvidenceError, match="leaves the token open"):
        elaborate(claim, part)


def test_several_steps_are_refused():
    claim = Claim(COLLAPSE, overflowing(), inputs="a+", steps=2)
    with pytest.raises(EvidenceError, match="one step"):
        elaborate(claim, Cases(0, None, [[0, 0]], [["<eos>"]] * 2))


@pytest.mark.slow
def test_a_trained_decoder_is_right_at_every_length():
    model = fpverify.Decoder.load(DATA / "trained" / "starts-a-2x4.json", format="e4m3")._model
    verdict = decide(Claim(RECOGNIZES, model, regex="a[ab]*"), "cases", 300)
    assert (verdict.verdict, verdict.method, verdict.up_to) == ("proved", "cases", None)
    (part,) = verdict._evidence.parts
    for forged in (
        dataclasses.replace(part, tokens=part.tokens[::-1], partition=[[0, 0]]),
        dataclasses.replace(part, tokens=[[], []], partition=[[0, 0]]),
        dataclasses.replace(part, tokens=[["c"]] * 2, partition=[[0, 0]]),
        dataclasses.replace(part, tokens=[list(model.vocabulary)] * 2, partition=[[0, 0]]),
        dataclasses.replace(part, partition=[[0, 1]]),
    ):
        assert not fpverify.check(
            verdict.certificate() | {"evidence": {"parts": [dataclasses.asdict(forged)]}}, **HERE
        )
