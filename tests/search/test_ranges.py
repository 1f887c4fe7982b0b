"""Claims about every weight in a range."""

import itertools
import json

import numpy as np
import pytest
from helpers import HERE, ROOT, decide, example, model_of, one_head, random_model

import fpverify
from fpverify import Decoder
from fpverify.trusted.arithmetic.rounding import all_values
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.questions import COLLAPSE
from fpverify.trusted.model import ranges

MODELS = ROOT / "proofs" / "models"


def between(low, high):
    return {"min": low, "max": high}


@pytest.mark.parametrize("seed", range(24))
def test_a_verdict_on_ranges_agrees_with_trying_every_decoder(seed):
    data = random_model(seed, ("e2m2", "e3m2"), depths=(1,))
    data["embedding"][0][0], data["unembedding"]["weight"][1][0] = between(0.5, 1), between(-1.5, -1)
    claim = Claim(COLLAPSE, model_of(data), bound=2, up_to=4)
    values = all_values(claim.model.arithmetic.format)
    options = [
        values[(low <= values) & (values <= high)].tolist()
        for low, high in ranges.free_weights(claim.model).values()
    ]
    singles = {
        decide(claim.but(model=ranges.instance(claim.model, w)[0]), "enumeration").verdict
        for w in itertools.product(*options)
    }
    verdict = decide(claim, "smt")
    assert verdict.verdict == ("refuted" if "refuted" in singles else "proved")
    assert fpverify.check(json.loads(json.dumps(verdict.certificate())), **HERE).valid


def test_z3_finds_the_one_value_in_a_range_that_fails():
    """Only a threshold of exactly 1/2 puts a^n, whose head gives 1/2 or 2/3, on both sides."""
    data = one_head({"format": "e4m3"}, [0, 0, 0], [1, 1, 0], between(-8, 0.5))
    verdict = fpverify.collapse(Decoder.from_json(data), bound=1, up_to=2, engine="smt", **HERE)
    assert (verdict.verdict, verdict.details["weights"]) == ("refuted", {"unembedding.bias[2]": 0.5})
    data["unembedding"]["bias"][2]["max"] = 0.47
    assert (
        fpverify.collapse(Decoder.from_json(data), bound=1, up_to=2, engine="smt", **HERE).verdict == "proved"
    )


@pytest.mark.slow
def test_a_proof_at_all_lengths_where_the_output_depends_on_the_weights():
    verdict = fpverify.collapse(MODELS / "ranges-margin.json", bound=1, **HERE)
    assert (verdict.verdict, verdict.up_to, verdict.method) == ("proved", None, "unrolling+saturation")
    data = json.loads(json.dumps(verdict.certificate()))
    assert fpverify.check(data, **HERE).valid
    data["evidence"]["parts"] = [{"method": "unrolling", "first": n, "last": n} for n in range(1, 20)] + data[
        "evidence"
    ]["parts"][-1:]
    assert "does not cover" in fpverify.check(data, **HERE).reason, (
        "lengths proved apart say nothing of each other"
    )


def test_silent_heads_do_not_excuse_positions():
    data = example(MODELS / "ranges.json") | {"positions": [[0], [between(0, 4)]]}
    assert decide(Claim(COLLAPSE, model_of(data), bound=64), "saturation").verdict == "unknown"


def test_the_failing_decoder_is_written_and_must_lie_in_the_ranges(cli, tmp_path):
    arguments = ["--bound", 10, "--counterexample", "one.json", "--certificate", "proof.json"]
    assert cli("collapse", MODELS / "ranges.json", *arguments)[0] == 1
    assert cli("collapse", "one.json", "--bound", 10)[0] == 1
    assert cli("check", "proof.json")[0] == 0
    data = json.loads((tmp_path / "proof.json").read_text())
    data["model"]["embedding"][0][0] = between(2, 3)
    assert "outside its range" in fpverify.check(data, **HERE).reason


@pytest.mark.parametrize(
    "command",
    [["run", "a"], ["language"], ["equivalent"], ["assumption", "--over", "all"]],
    ids=lambda c: c[0],
)
def test_what_needs_numbers_refuses_ranges(cli, command):
    code, _, err = cli(command[0], MODELS / "ranges.json", *command[1:])
    assert (code, "ranges" in err) == (2, True)


@pytest.mark.parametrize("bad", [between(2, 1), between("nan", 1), {"min": 0}, between(0, np.nan)], ids=str)
def test_a_bad_range(bad):
    with pytest.raises(fpverify.InputError, match=r"unembedding.bias\[2\]"):
        Decoder.from_json(one_head({"format": "e4m3"}, [0, 0, 0], [0, 0, 0], bad))


def test_a_budget_that_grows_cannot_be_proved_one_length_at_a_time():
    """Each length has one output, but lengths 2 and 3 give different numbers of tokens."""
    model = example(MODELS / "no-attention.json")
    model["unembedding"]["bias"][2] = between(1, 2)
    forged = {
        "version": 1,
        "model": model,
        "claim": {"question": "collapse", "bound": 2, "up_to": 3, "steps": "n"},
        "verdict": "proved",
        "evidence": {"parts": [{"method": "unrolling", "first": 2, "last": 3}]},
    }
    assert not fpverify.check(forged, **HERE).valid
