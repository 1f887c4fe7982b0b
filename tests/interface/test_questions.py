"""Verdicts on the recorded cases and on the examples."""

import json
import re

import pytest
from helpers import DATA, HERE, decide, example, model_of, one_head, rows
from reference import Reference

import fpverify
from fpverify import Decoder
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.questions import COLLAPSE, RECOGNIZES
from fpverify.trusted.kernel import lemmas as audit

RECORDED = rows("collapse.jsonl")
SLOW_ROWS = {13, 34, 40, 41, 42, 48, 53, 54, 58}
SLOW_DECODERS = {"contains-a-round-up.json", "averaged-wide-sum.json"}


@pytest.mark.parametrize(
    "number", [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW_ROWS)) for n in range(1, 61)]
)
@pytest.mark.sampled
def test_recorded_collapse_rows(number):
    row = RECORDED[number - 1]
    # A least bound can take an automaton of millions of states.
    effort = {"memory": 2**31} if "least_bound" in row else {"polish": 0}
    verdict = decide(Claim(COLLAPSE, model_of(row["model"])), seconds=600, **effort)
    if "least_bound" in row:
        assert (verdict.verdict, verdict.bound) == (
            "proved" if row["least_bound"] else "refuted",
            row["least_bound"],
        )
        assert verdict.verdict == "refuted" or verdict.least
    elif verdict.verdict == "proved":
        assert verdict.bound > (200 if "differ" in row else 0)
    else:
        assert verdict.verdict == "refuted"
        for family, output in zip(verdict.families, verdict.outputs):
            assert (
                fpverify.run(Decoder.from_json(row["model"]), family.member(family.start + 7)).tokens
                == output
            )


@pytest.mark.parametrize(
    "row",
    [
        pytest.param(row, id=row["file"], marks=[pytest.mark.slow] * (row["file"] in SLOW_DECODERS))
        for row in rows("decoders/index.jsonl")
    ],
)
@pytest.mark.sampled
def test_recorded_constructions(row):
    decoder = Decoder.load(DATA / "decoders" / row["file"])
    verdict = decide(Claim(RECOGNIZES, decoder._model, regex=row["regex"]), seconds=600, polish=0)
    assert verdict.verdict == ("proved" if row.get("holds") else "refuted")
    for word in verdict.words:
        accepted = fpverify.run(decoder, word).accepted
        assert accepted != bool(re.fullmatch(row["regex"], "".join(word)))
        assert verdict.details["error"] == ("false accept" if accepted else "false reject")


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "e5m2"])
@pytest.mark.sampled
def test_the_flag_decoder_refutes_the_lemma_although_the_assumption_holds(name):
    verdict = fpverify.collapse(Decoder.load("contains-a", format=name), **HERE)
    assert (verdict.verdict, verdict.assumption) == ("refuted", "holds")
    one, other = (list(word) for word in verdict.words)
    assert one[-1] == other[-1]
    assert ("a" in one) != ("a" in other)


@pytest.mark.parametrize("order", ["pairwise", "exact"])
def test_families_without_a_fixed_point_are_proved_by_bounds(order):
    assert fpverify.collapse(Decoder.load("contains-a", sum=order), **HERE).verdict == "refuted"


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_a_denominator_that_stalls_late_is_pumped(name):
    verdict = fpverify.collapse(Decoder.load("majority", format=name), **HERE)
    assert (verdict.verdict, min(family.start for family in verdict.families) >= 256) == ("refuted", True)


def test_a_huge_bound_is_refuted_by_a_pair_of_that_length():
    verdict = fpverify.collapse("contains-a", bound=10**12, **HERE)
    assert verdict.verdict == "refuted"
    assert min(word.length for word in verdict.words) >= 10**12


def test_a_bound_past_the_longest_word_is_unknown():
    assert (
        decide(Claim(COLLAPSE, Decoder.load("contains-a")._model, bound=10**19), "pumping", 1).verdict
        == "unknown"
    )


@pytest.mark.parametrize("order", ["pairwise", "exact"])
def test_a_bfloat16_denominator_overflows_only_past_2_to_the_127(order):
    verdict = decide(
        Claim(COLLAPSE, model_of(example("majority"), format="bfloat16", sum=order)), "saturation", polish=0
    )
    assert 2**127 < verdict.bound < 2**140


@pytest.mark.slow
def test_a_wide_decoder_collapses_past_65000():
    verdict = decide(Claim(COLLAPSE, Decoder.load("wide-overflow")._model), "saturation")
    assert verdict.verdict == "proved"
    assert verdict.bound > 65000
    assert verdict.trusts == ("interval bounds re-executed by the checker",)


@pytest.mark.parametrize("steps", [1, 3, "all"])
@pytest.mark.sampled
def test_the_least_bound_comes_with_the_pair_below_it(steps):
    decoder = Decoder.load("majority", rounding="up")
    verdict = fpverify.collapse(decoder, steps=steps, **HERE)
    assert (verdict.bound, verdict.least, min(word.length for word in verdict.words)) == (47, True, 46)
    assert len({Reference(decoder.to_json()).output(list(word)) for word in verdict.words}) == 2
    assert fpverify.collapse(decoder, bound=46, steps=steps, **HERE).verdict == "refuted"
    assert fpverify.collapse(decoder, bound=500, steps=steps, **HERE).verdict == "proved"


@pytest.mark.slow
def test_the_solver_alone_finds_the_least_bound_and_refutes_every_bound():
    verdict = decide(Claim(COLLAPSE, model_of(example("majority"), format="e3m2", rounding="up")), "smt")
    assert (verdict.verdict, verdict.bound, verdict.least) == ("proved", 11, True)
    assert fpverify.collapse("contains-a", engine="smt", **HERE).families


def test_no_counterexample_so_far_is_not_a_proof():
    claim = Claim(RECOGNIZES, Decoder.load("contains-a")._model, regex=".*a.*")
    verdict = decide(claim, "enumeration", seconds=0.3)
    assert verdict.verdict == "unknown"
    assert (
        fpverify.recognizes("contains-a", ".*a.*", up_to=6, engine="enumeration", **HERE).verdict == "proved"
    )


@pytest.mark.parametrize("engine", ["enumeration", "smt"])
@pytest.mark.parametrize("steps", ["n", "n^2"])
def test_a_growing_budget_leaks_the_length(engine, steps):
    decoder = Decoder.from_json(example("contains-a") | {"layers": [], "accept": []})
    assert fpverify.collapse(decoder, bound=2, up_to=3, steps=2, engine=engine, **HERE).verdict == "proved"
    assert (
        fpverify.collapse(decoder, bound=2, up_to=3, steps=steps, engine=engine, **HERE).verdict == "refuted"
    )


@pytest.mark.parametrize("file", ["contains-a.json", "contains-a-e5m2.json", "ab-star.json", "a-and-b.json"])
@pytest.mark.sampled
@pytest.mark.slow
def test_the_solver_alone_proves_a_construction(file):
    regex = next(row["regex"] for row in rows("decoders/index.jsonl") if row["file"] == file)
    verdict = fpverify.recognizes(DATA / "decoders" / file, regex, engine="smt", **HERE)
    assert (verdict.verdict, verdict.up_to) == ("proved", None)
    assert {audit.SOLVER, audit.BOUNDS} <= set(verdict.trusts)


def test_the_three_ways_to_give_a_language():
    dfa = {"start": 0, "accepting": [1], "next": [{"a": 1, "b": 0}, {"a": 1, "b": 1}]}
    assert fpverify.recognizes("contains-a", dfa=dfa, **HERE).verdict == "proved"
    assert (
        fpverify.recognizes("contains-a", words=["a", "aa", "ab", "ba"], up_to=2, **HERE).verdict == "proved"
    )
    verdict = fpverify.recognizes("contains-a", words=["a", "aa", "ab", "ba"], **HERE)
    assert (verdict.words[0].length, verdict.shortest, verdict.details["error"]) == (3, True, "false accept")


def test_inputs_restrict_a_question():
    assert fpverify.recognizes("contains-a", ".*", inputs="a.*", **HERE).verdict == "proved"
    assert fpverify.collapse("contains-a", inputs="a.*", **HERE).bound == 1
    assert fpverify.language("contains-a", inputs="(ab)*", **HERE).details["cyclic"] == 2


def test_the_language_of_the_flag_decoder():
    details = fpverify.language("contains-a", **HERE).details
    assert details["dfa"] == {"start": 0, "accepting": [1], "next": [{"a": 1, "b": 0}, {"a": 1, "b": 1}]}
    assert (details["class"], details["letter_set"]) == ("neither", True)


def test_the_language_of_a_decoder_that_overflows_is_finite():
    decoder = Decoder.load("majority", format="e3m2", rounding="up")
    details, reference = fpverify.language(decoder, **HERE).details, Reference(decoder.to_json())
    assert details["class"] == "finite"
    for word in reference.words(0, 7):
        assert bool(re.fullmatch(details["regex"], "".join(word))) == (reference.output(word) == ("<eos>",))


def test_equivalence_compares_tokens_by_name():
    data = example("contains-a")
    swapped = data | {"alphabet": ["b", "a"], "embedding": [data["embedding"][i] for i in (1, 0, 2, 3)]}
    assert (
        fpverify.equivalent("contains-a", Decoder.from_json(swapped, format="bfloat16"), **HERE).verdict
        == "proved"
    )
    assert fpverify.equivalent("wide-overflow", "wide-overflow", **HERE).method == "identity"


def test_a_change_of_format_shows_on_the_shortest_word():
    one, other = Decoder.load("majority"), Decoder.load("majority", format="e3m2")
    verdict = fpverify.equivalent(one, other, **HERE)
    references = [Reference(decoder.to_json()) for decoder in (one, other)]
    first = next(w for w in references[0].words(0, 12) if references[0].output(w) != references[1].output(w))
    assert (verdict.shortest, verdict.words[0].length) == (True, len(first))
    assert verdict.outputs == tuple(reference.output(list(verdict.words[0])) for reference in references)


@pytest.mark.parametrize("engine", ["auto", "smt"])
@pytest.mark.parametrize(
    ("key_weight", "verdicts"),
    [(0, "proved proved"), (1, "proved refuted"), (2, "refuted refuted"), ("nan", "refuted proved")],
)
def test_the_readings_over_vectors(key_weight, verdicts, engine):
    data = one_head({"format": "e4m3"}, [0, -1, 0], [0, 0, 0], 0)
    data["layers"][0]["key"]["weight"][0][0] = key_weight
    found = [
        fpverify.assumption(Decoder.from_json(data), over=over, engine=engine, **HERE)
        for over in ("finite", "all")
    ]
    assert " ".join(verdict.verdict for verdict in found) == verdicts
    assert all(("vectors" in verdict.details) == (verdict.verdict == "refuted") for verdict in found)


def test_the_reachable_reading_names_the_word_and_ignores_tokens_that_never_occur():
    data = one_head({"format": "e4m3"}, [0, -200, 0], [0, 0, 0], 0, query=2)
    verdict = fpverify.assumption(Decoder.from_json(data), **HERE)
    assert (verdict.verdict, str(verdict.words[0]), verdict.details["offence"]["score"]) == (
        "refuted",
        "b",
        "-inf",
    )
    assert fpverify.assumption(Decoder.from_json(data), inputs="a*", **HERE).verdict == "proved"
    data["embedding"][1][0], data["embedding"][3][0] = 0, 200
    assert fpverify.assumption(Decoder.from_json(data), **HERE).verdict == "proved"


def test_a_verdict_cannot_be_mistaken_for_a_boolean():
    verdict = fpverify.collapse("contains-a", **HERE)
    assert json.loads(json.dumps(verdict.to_json()))["families"][0]["from"] == verdict.families[0].start
    with pytest.raises(TypeError):
        bool(verdict)
