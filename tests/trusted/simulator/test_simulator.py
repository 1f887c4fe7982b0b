import numpy as np
import pytest
from agreement import FORMATS, assert_simulates
from helpers import equal, example, model_of, one_head, random_model, rows
from reference import Reference

import fpverify
from fpverify import Decoder
from fpverify.trusted.model.words import parse
from fpverify.trusted.simulator.batch import Batch
from fpverify.trusted.simulator.run import simulate
from fpverify.trusted.simulator.trunk import Trunk, simulator


@pytest.mark.filterwarnings("ignore::fpverify.WeightWarning")
@pytest.mark.parametrize("row", rows("forward.jsonl"), ids=lambda _: "")
def test_recorded_forward_passes(row):
    result = fpverify.run(Decoder.from_json(row["model"]), row["word"], steps=row["steps"])
    assert list(result.tokens) == row["tokens"]
    assert equal(result.logits, [[float(x) for x in step] for step in row["logits"]])


@pytest.mark.parametrize("seed", range(80))
def test_every_path_of_the_simulator_matches_the_reference(seed):
    assert_simulates(random_model(seed, FORMATS, depths=(0, 1, 2, 3)), seed)


@pytest.mark.parametrize("seed", range(40))
def test_shortcuts_along_runs_match_the_plain_pass(seed):
    model = model_of(random_model(seed, FORMATS, depths=(1, 2, 2, 3)))
    forward, last = simulator(model), model.letters - 1
    letters = np.array([last, 0, last] + [0] * 130 + [0, last] * 70 + [last])
    plain = Batch.start(forward).extend(letters[None]).logits()
    trunk = Trunk(forward, np.array([*model.opening, *letters]))
    assert equal(Batch.along(trunk, np.array([trunk.length])).logits(), plain)


@pytest.mark.parametrize("seed", range(6))
def test_many_sums_side_by_side_match_the_plain_pass(seed, monkeypatch):
    monkeypatch.setattr("fpverify.trusted.simulator.prefix._MANY_SUMS", 0)
    assert_simulates(random_model(seed, FORMATS, depths=(2,), sum="sequential"), seed)


@pytest.mark.parametrize("seed", range(8))
def test_skipping_to_the_fixed_point_matches_writing_the_word_out(seed):
    model = model_of(random_model(seed, ("e4m3", "e3m5"), depths=(1, 2), sum="sequential"))
    forward, last = simulator(model), model.alphabet[-1]
    word = parse(f"a ({last} a)^33001 {last}^200 a", model.alphabet)
    skipping, written = simulate(forward, word, 3), simulate(forward, word, 3, stepwise=True)
    assert skipping.skipped and not written.skipped
    assert equal(skipping.logits, written.logits)


def test_a_billion_letters():
    assert fpverify.run("contains-a", "a b^1000000000").accepted
    assert not fpverify.run("contains-a", "b^1000000000").accepted


def test_a_word_with_no_fixed_point_in_reach_is_a_limit():
    with pytest.raises(fpverify.LimitError, match="positions"):
        fpverify.run(Decoder.load("majority", sum="pairwise"), "a^1000000000")


def test_the_empty_input_has_an_empty_output():
    data = example("majority")
    del data["separator"]
    result = fpverify.run(Decoder.from_json(data), "", trace=True)
    assert (result.tokens, result.logits, result.accepted, result.trace) == ((), (), False, ())


@pytest.mark.parametrize(("steps", "count"), [("n", 5), ("n^2", 25), (300, 300)])
def test_budgets(steps, count):
    assert fpverify.run("contains-a", "b^5", steps=steps).tokens == Reference(example("contains-a")).output(
        "bbbbb", min(count, 25)
    ) + ("<sep>",) * (count - 25)


@pytest.mark.parametrize(
    ("arithmetic", "key", "word", "fate", "at"),
    [
        ({"format": "float16"}, 0, "a^100", "grows", None),
        ({"format": "float16"}, 0, "a^3000", "stalls", 2048),
        ({"format": "float16"}, 0, "b^1000000 a^1000000", "stalls", 1002048),
        ({"format": "float16", "rounding": "up"}, 0, "a^9000", "overflows", 7168),
        ({"format": "float16", "accumulator": "float32"}, 0, "a^70000", "overflows", 65520),
        ({"format": "e4m3", "sum": "pairwise"}, 0, "a^300", "overflows", 246),
        ({"format": "float16"}, "nan", "b b a", "nan", 3),
    ],
)
def test_the_trace_tells_a_denominators_fate(arithmetic, key, word, fate, at):
    decoder = Decoder.from_json(one_head(arithmetic, [key, -128, 0], [1, 0, 0], 0.5))
    (head,) = fpverify.run(decoder, word, trace=True).trace
    assert (head.fate, head.at) == (fate, at)
