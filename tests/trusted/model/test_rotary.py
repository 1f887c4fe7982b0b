"""Scores that depend on positions: every pass that takes them, and every method that must not."""

import numpy as np
import pytest
import torch
from agreement import assert_encodes, assert_simulates
from helpers import HERE, decide, equal, model_of, rotating
from reference import Reference
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

import fpverify
from fpverify import Decoder, InputError, LimitError
from fpverify.errors import EvidenceError
from fpverify.search.elaborate.evidence import check
from fpverify.search.explain.doubles import output_in_float64
from fpverify.search.explain.pytorch import TorchDecoder
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.evidence import Cases, Evidence, Exploration, Identity, Invariant, Saturation
from fpverify.trusted.claims.questions import ASSUMPTION, COLLAPSE, EQUIVALENT, RECOGNIZES
from fpverify.trusted.kernel.boxes import BoxForward
from fpverify.trusted.model.words import spell
from fpverify.trusted.simulator.batch import Batch
from fpverify.trusted.simulator.trunk import Trunk, simulator


def clock():
    """It accepts where the separator's query and the start token's key point the same way: cos(n + 1) > 0."""
    return {
        "version": 1,
        "alphabet": ["a"],
        "special": ["<s>", "<sep>", "<eos>"],
        "start": "<s>",
        "separator": "<sep>",
        "accept": ["<eos>"],
        "arithmetic": {"format": "float32", "softmax": "shifted"},
        "embedding": [[0], [1], [0], [0]],
        "layers": [
            {
                "query": {"weight": [[0], [0]], "bias": [1e6, 0]},
                "key": {"weight": [[1], [0]]},
                "value": {"weight": [[1]]},
                "rotary": {"pairs": "halves"},
            }
        ],
        "unembedding": {"weight": [[0], [0], [0], [1]], "bias": [0, 0, 0.75, 0]},
    }


@pytest.mark.parametrize("seed", range(30))
def test_the_simulator_matches_the_reference(seed):
    assert_simulates(rotating(seed), seed)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.sampled
def test_the_encoding_matches_the_reference(seed):
    assert_encodes(rotating(seed, ("e3m2", "e4m3"), (1,)), seed)


@pytest.mark.parametrize("seed", range(15))
def test_equal_vectors_at_different_positions_are_not_merged(seed):
    forward, letters = simulator(model_of(rotating(seed, depths=(2, 3)))), np.zeros(130, np.intp)
    trunk = Trunk(forward, np.array([*forward.model.opening, *letters]))
    continued = Batch.along(trunk, np.array([trunk.length - 2])).extend(letters[None, :2])
    expected = Batch.start(forward).extend(letters[None]).logits()
    assert equal(Batch.along(trunk, np.array([trunk.length])).logits(), expected)
    assert equal(continued.logits(), expected)


def test_halves_turn_as_in_llama():
    plain = rotating(0, ("float32",), (1,))
    turning = simulator(model_of(plain))
    del plain["layers"][0]["rotary"]
    x, positions = np.ones((9, turning.model.width)), np.arange(9)
    queries = torch.tensor(simulator(model_of(plain)).queries(0, x))
    angles = torch.tensor(np.tile(positions[:, None] / 10000 ** np.array([0, 0.5]), 2))
    expected, _ = apply_rotary_pos_emb(queries, queries, angles.cos(), angles.sin())
    assert np.allclose(turning.queries(0, x, positions), expected, atol=1e-5)


def test_every_pass_follows_the_position():
    model = model_of(clock())
    for length in (0, 1, 4, 40, 300):
        word, accepted = spell([0] * length, "a"), bool(np.cos(length + 1) > 0)
        assert fpverify.run(Decoder.from_json(clock()), word, trace=True).accepted == accepted
        assert (output_in_float64(model, word, 1)[0] == (3,)) == accepted
        inputs = np.array(model.opening + [0] * length + model.closing)
        assert (TorchDecoder(model).logits(inputs)[-1].argmax() == 3) == accepted


def test_search_and_bounded_proofs_take_rotary_positions():
    decoder = Decoder.from_json(clock())
    assert fpverify.recognizes(decoder, "|aaaaa?a?", up_to=9, **HERE).verdict == "proved"
    assert str(fpverify.recognizes(decoder, "|aaaaa?a?", **HERE).words[0]) == "a^10"
    assert decide(Claim(COLLAPSE, model_of(clock()), bound=200)).verdict == "refuted"


@pytest.mark.parametrize(
    "part",
    [Saturation(0, [1]), Invariant(0, None, [[0]], []), Exploration(0, None), Cases(0, None, [[0]], [])],
)
def test_a_method_that_does_not_know_positions_refuses(part):
    with pytest.raises(EvidenceError, match="rotary positions"):
        check(Claim(RECOGNIZES, model_of(clock()), regex="a*"), "proved", Evidence([part]))


def test_code_that_gives_no_positions_is_refused():
    model = model_of(clock())
    forward = BoxForward(model)
    with pytest.raises(LimitError, match="rotary positions"):
        forward.keys(0, forward.weights.embedding)
    for engine in ("auto", "smt"):
        assert "rotary positions" in decide(Claim(ASSUMPTION, model, over="finite"), engine).reason


def test_another_base_is_another_function():
    other = clock()
    other["layers"][0]["rotary"]["base"] = 500
    with pytest.raises(EvidenceError):
        check(Claim(EQUIVALENT, model_of(clock()), model_of(other)), "proved", Evidence([Identity()]))


@pytest.mark.parametrize("number", range(3))
def test_a_saved_model_turns_alike(number):
    data = rotating(number)
    assert equal(Reference(Decoder.from_json(data).to_json()).run("aaa")[1], Reference(data).run("aaa")[1])


@pytest.mark.parametrize(
    ("rotary", "message"),
    [
        ({}, "pairs"),
        ({"pairs": "halves", "dimensions": 1}, "even"),
        ({"pairs": "halves", "dimensions": 4}, "the 2 of"),
    ],
)
def test_a_bad_entry_is_refused(rotary, message):
    data = clock()
    data["layers"][0]["rotary"] = rotary
    with pytest.raises(InputError, match=message):
        Decoder.from_json(data)
