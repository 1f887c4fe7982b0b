"""Decoders and evidence on which a plausible shortcut gives a false verdict. Each test names its guard."""

import contextlib
import dataclasses

import numpy as np
import pytest
from helpers import decide, example, model_of, one_head, random_model
from reference import Reference

import fpverify
from fpverify import Decoder, Word
from fpverify.errors import EvidenceError
from fpverify.search.elaborate.automata import Explorer
from fpverify.search.elaborate.evidence import check, elaborate
from fpverify.search.engines.invariants import find_invariant
from fpverify.search.engines.saturation import grid
from fpverify.trusted.arithmetic.bounds import Bounds, box, point, within
from fpverify.trusted.arithmetic.formats import Arithmetic, Format
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.evidence import Evidence, Exploration, Pumped, Saturation
from fpverify.trusted.claims.questions import COLLAPSE, RECOGNIZES
from fpverify.trusted.kernel import lemmas as audit
from fpverify.trusted.kernel.boxes import BoxForward
from fpverify.trusted.kernel.induction import by_automaton
from fpverify.trusted.kernel.stretches import GENERATED, Stretches
from fpverify.trusted.kernel.witnesses import Replay
from fpverify.trusted.simulator.pumping import obstacle
from fpverify.trusted.simulator.trunk import Trunk, simulator
from fpverify.trusted.smt import text
from fpverify.trusted.smt.solver import discharge
from fpverify.trusted.smt.unrolling import Unrolled

A, B = [["a", 1]], [["b", 1]]


def outputs(data, *words, steps=1):
    return [fpverify.run(Decoder.from_json(data), word, steps=steps).tokens for word in words]


def saturates(data, first=4096, steps=1):
    claim = Claim(COLLAPSE, model_of(data), bound=first, steps=steps)
    try:
        return check(claim, "proved", Evidence([Saturation(first, grid(first, 32))])).verdict == "proved"
    except EvidenceError:
        return False


def differ_for_ever(data, one, other, steps=1):
    return check(Claim(COLLAPSE, model_of(data), steps=steps), "refuted", Evidence(families=[one, other]))


def test_saturation_positive_terms_can_stall_in_a_wide_accumulator():
    arithmetic = {"format": "e4m3", "accumulator": "float16"}
    assert saturates(one_head(arithmetic, [0, 0, 0], [1, -1, 0], 0.125))
    sixteenths = one_head(arithmetic, [-2.75, -2.75, -2.75], [64, -64, 0], 0.125)
    sixteenths["layers"][0]["value"]["weight"][2][1] = 2
    (head,) = fpverify.run(Decoder.from_json(sixteenths), "a^4096", trace=True).trace
    assert (head.denominator, head.fate) == (128, "stalls")
    stalled = Stretches(BoxForward(model_of(sixteenths)), [], 4096, ()).survey().layers[0].denominator
    assert (stalled["low"] == 128).all()


def test_saturation_needs_overflow_and_not_just_positive_terms():
    data = one_head({"format": "e4m3"}, [0, 0, 0], [1, -1, 0], 0.125)
    assert len(set(outputs(data, "a^5000", "b^5000 a"))) == 2
    assert not saturates(data)


def test_saturation_dividing_the_output_gives_zero_or_nan():
    data = one_head({"format": "e4m3", "rounding": "up", "divide": "output"}, [0, 0, 0], [0, 1, 0], 0.5)
    assert outputs(data, "a^5000", "b^5000 a") == [("<sep>",), ("a",)]
    assert not saturates(data)
    assert saturates(data | {"arithmetic": {"format": "e4m3", "rounding": "up"}})


def test_saturation_positions_still_tell_the_length():
    data = one_head(
        {"format": "e4m3", "rounding": "up"}, [0, 0, 0], [0, 0, 0], 0.5, positions=[[0, 0, 0], [0, 0, 1]]
    )
    assert len(set(outputs(data, "a^5000", "a^5001"))) == 2
    assert not saturates(data)
    for order in ("sequential", "pairwise", "exact"):
        assert decide(Claim(COLLAPSE, model_of(data, sum=order))).verdict == "refuted"


def test_saturation_a_shifted_term_is_relative_to_the_maximum_of_all_positions():
    data = one_head({"format": "e4m3", "sum": "pairwise", "softmax": "shifted"}, [16, 0, 0], [1, 0, 0], 0.5)
    assert len(set(outputs(data, "a b^5000", "b^5000"))) == 2
    assert not saturates(data)


def test_saturation_generated_tokens_have_scores_too():
    data = one_head({"format": "e4m3", "rounding": "up"}, [0, -4, 0], [0, 0, 0], 0.5)
    data["special"].append("<x>")
    data["embedding"].append([0, -4, 0])
    data["unembedding"] = {"weight": [[0, 0, 0]] * 5, "bias": [0, 0, 0, 0, 1]}
    data["layers"][0]["query"] = {"weight": [[0, 1, 0]]}
    assert len(set(outputs(data, "a^5000", "b a^5000", steps=2))) == 2
    assert saturates(data)
    assert not saturates(data, steps=2)


def test_saturation_knows_that_nan_gives_the_first_token():
    data = one_head({"format": "e4m3", "rounding": "up"}, [0, 16, 0], [0, 0, 0], 0.5)
    assert not saturates(data)
    data["unembedding"]["bias"][0] = 8
    assert saturates(data)


def late_numerator():
    """After a^2048 the denominator is fixed, and the b's go on raising the numerator."""
    return one_head({"format": "float16"}, [0, 0, 0], [-1, 1, 0], 0)


def test_pumping_a_fixed_denominator_is_not_enough():
    data = late_numerator()
    assert outputs(data, "a^2048 b^2048", "a^2048 b^2049") == [("<sep>",), ("<eos>",)]
    with pytest.raises(EvidenceError, match="numerator of layer 0 is still moving"):
        differ_for_ever(data, Pumped([["a", 2048]], B, [], 100), Pumped([], B, [], 5000))


def test_pumping_a_fixed_numerator_is_not_enough():
    data = one_head({"format": "float16"}, [0, 0, 0], [1, 0, 0], 0.01)
    with pytest.raises(EvidenceError, match="denominator of layer 0 is still moving"):
        differ_for_ever(data, Pumped(A, B, [], 10), Pumped([], B, [], 5000))


def test_pumping_uses_the_final_maximum_and_denominator():
    """The suffix brings a new maximum, under which the loop's terms are others."""
    data = one_head({"format": "e4m3", "softmax": "shifted"}, [1, 0, 0], [0, 1, 0], 0.25)
    replay, words = Replay(Claim(COLLAPSE, model_of(data))), [Word(), Word((("b", 1),)), Word((("a", 1),))]
    settled = Reference(data).run("b" * 60 + "a")
    accepted = []
    for count in range(2, 40):
        with contextlib.suppress(EvidenceError):
            replay.pump(fpverify.Family(*words, count))
            accepted.append(count)
    assert accepted
    assert Reference(data).run("b" * 16 + "a") != settled, "under the loop's own maximum it would stall at 16"
    assert all(Reference(data).run("b" * count + "a") == settled for count in accepted)


def test_pumping_covers_generated_positions():
    data = one_head({"format": "float16"}, [0, -128, 0], [1, 0, 0], 0.25)
    data["embedding"][2][0] = 1
    data["layers"][0]["query"] = {"weight": [[1, 0, 0]]}
    data["accept"] = []
    one, other = Pumped(A, B, [], 2), Pumped([], B, [], 2)
    assert differ_for_ever(data, one, other).verdict == "refuted"
    with pytest.raises(EvidenceError, match="still moving"):
        differ_for_ever(data, one, other, steps=2)


def test_pumping_covers_the_loops_own_queries_in_inner_layers():
    """The separator masks every b, but the b's go on counting each other."""
    data = one_head({"format": "float16"}, [0, -128, 0], [0, 0, 1], 0.75)
    data["layers"][0]["query"] = {"weight": [[0, 1, 0]]}
    assert differ_for_ever(data, Pumped(A, B, [], 4), Pumped([], B, [], 4)).verdict == "refuted"
    data["layers"] *= 2
    with pytest.raises(EvidenceError, match="denominator of layer 0 is still moving"):
        differ_for_ever(data, Pumped(A, B, [], 4), Pumped([], B, [], 4))


def test_pumping_the_last_two_loops_must_have_equal_inputs():
    forward = simulator(model_of(example("contains-a")))
    assert obstacle(Trunk(forward, np.array([1, 1, 2])), 2, 1, 2) is None
    assert "do not repeat" in obstacle(Trunk(forward, np.array([0, 1, 2])), 2, 1, 2)


def test_pumping_the_loop_must_fit_the_position_table():
    data = example("contains-a") | {"positions": [[0, 0], [0, 0], [0, 0], [0, 4]]}
    with pytest.raises(EvidenceError, match="multiple"):
        differ_for_ever(data, Pumped(A, B, [], 5), Pumped([], B, [], 6))


@pytest.mark.parametrize("order", ["pairwise", "exact"])
def test_pumping_needs_sequential_sums(order):
    data = one_head({"format": "e4m3", "sum": order}, [0, 0, 0], [1, -1, 0], 0.125)
    assert outputs(data, "a^300") == outputs(data, "b^300 a")
    with pytest.raises(EvidenceError, match=r"cannot be pumped.* sums"):
        differ_for_ever(data, Pumped([], A, [], 64), Pumped([], B, A, 64))


def test_pumping_families_must_end_alike():
    with pytest.raises(EvidenceError, match="end alike"):
        differ_for_ever(example("contains-a"), Pumped([], A, [], 4096), Pumped([], B, [], 4096))


def test_pumping_is_replayed_without_the_shortcut(monkeypatch):
    monkeypatch.setattr("fpverify.trusted.arithmetic.sums.repeat", None)
    verdict = differ_for_ever(late_numerator(), Pumped([], A, [], 5000), Pumped([], B, A, 5000))
    assert audit.LEAPS not in verdict.trusts


def test_bounds_corners_miss_nan():
    product = Bounds(Arithmetic(Format(4, 3))).mul(box(-1, 1)[None], point(np.array([np.inf])))
    assert product["nan"].all()


def test_bounds_a_box_belongs_to_a_query_and_a_final_denominator():
    """The weights of a word with an a are smaller, so the same prefix has two different numerators."""
    claim = Claim(RECOGNIZES, model_of(example("contains-a")), regex=".*a.*")
    found = find_invariant(claim, 0, None)
    assert found.observations == {(0, (("<sep>",),)), (1, (("<eos>",),))}
    assert elaborate(claim, found.part)[0].observations == found.observations


@pytest.mark.parametrize("seed", range(60))
def test_bounds_hold_every_head_result(seed):
    """Covers the stretches, the facts about softmax and the error analysis, on words that strain them."""
    model = model_of(
        random_model(seed, ("e3m3", "e4m3", "e4m5", "float16"), depths=(1,)) | {"separator": None}
    )
    forward, random = simulator(model), np.random.default_rng(seed)
    stretches = Stretches(BoxForward(model), [1, 2, 3, 5, 9, 10, 40, 41, 150], 0, ())
    survey = stretches.survey()
    row = {cell[:3]: i for i, cell in enumerate(survey.cells)}
    for _ in range(6):
        tokens = np.array(
            [
                *model.opening,
                *np.repeat(random.integers(model.letters, size=300), random.geometric(random.random(), 300))[
                    :300
                ],
            ]
        )
        (memory,) = Trunk(forward, tokens).memories
        heads = memory.attend(
            forward.queries(0, memory.vectors), memory.prefixes.items, np.arange(1, len(tokens) + 1)
        )
        rows = [
            row[np.searchsorted(stretches.begins, i, "right") - 1, i % model.period, t]
            for i, t in enumerate(tokens)
        ]
        assert within(
            point(forward.normalise(heads.numerator, heads.denominator)), survey.layers[0].result[rows]
        ).all()


def automaton_outputs(data, longest=7):
    """The outputs that the exact automaton gives to each short word, and those of the reference."""
    claim, reference = Claim(RECOGNIZES, model_of(data), regex=".*"), Reference(data)
    found = {word: set() for word in reference.words(0, longest)}
    for (_, (output,)), paths, ends in by_automaton(claim, None, Explorer(2**18))[1]:
        words = paths.automaton
        for word, some in found.items():
            states = words.starts
            for letter in word:
                states = words.next[states, data["alphabet"].index(letter)]
                states = states[states >= 0]
            some.update([output] * bool(np.isin(states, ends).any()))
    return found, {word: {reference.output(word)} for word in found}


def test_guesses_nan_matches_nan():
    found, expected = automaton_outputs(
        one_head({"format": "e3m2", "softmax": "shifted"}, [0, "nan", 0], [1, 0, 0], 0.5)
    )
    assert found == expected
    assert {("a",)} in found.values()


def test_guesses_a_maximum_must_be_attained():
    found, expected = automaton_outputs(
        one_head({"format": "e3m2", "softmax": "shifted"}, [0, 8, 0], [1, 1, 0], 0.25)
    )
    assert found == expected


def test_guesses_a_wrong_denominator_witnesses_nothing():
    found, expected = automaton_outputs(one_head({"format": "e3m2"}, [0, -1, 0], [1, 0, 0], 0.5))
    assert found == expected
    assert len(set(map(frozenset, found.values()))) == 2


def test_guesses_a_first_layer_follows_them_all_side_by_side():
    data = one_head({"format": "e3m2"}, [0, -1, 0], [1, -0.5, 0], 0.5)
    data["layers"].append(data["layers"][0] | {"value": {"weight": [[0, 0, 0], [0, 0, 0], [0, 0, 1]]}})
    found, expected = automaton_outputs(data)
    assert found == expected
    assert len(set(map(frozenset, found.values()))) == 2


def test_an_automaton_is_not_used_for_sums_that_are_not_folds():
    with pytest.raises(EvidenceError, match="pairwise sums"):
        elaborate(Claim(COLLAPSE, model_of(example("majority"), sum="pairwise")), Exploration(1, None))


def test_vacuity_premises_must_be_satisfiable():
    body = (f"(declare-const x {text.sort(Format(4, 3))})",)
    vacuous = text.Query(
        "vacuous", (), body, "(fp.isZero x)", f"(fp.eq x {text.literal(np.nan, Format(4, 3))})"
    )
    with pytest.raises(EvidenceError, match="premises"):
        discharge(vacuous)
    with pytest.raises(EvidenceError, match="refutes"):
        discharge(dataclasses.replace(vacuous, premises="true"))


def test_vacuity_a_nan_term_does_not_empty_the_unrolling():
    decoder = Decoder.from_json(one_head({"format": "e4m3"}, [0, 16, 0], [0, 0, 0], 0.5))
    claim = Claim(RECOGNIZES, decoder._model, regex=".*", inputs="b.*")
    for plain in (False, True):
        assert Unrolled(claim, 3, 3, plain).find({}) is not None


def test_vacuity_inputs_must_match_some_word():
    with pytest.raises(fpverify.InputError, match="matches no word"):
        fpverify.collapse("majority", inputs="(?!)")


@pytest.mark.parametrize("order", ["sequential", "pairwise", "exact"])
def test_a_separators_lone_product_is_summed_once_but_a_generated_one_recurs(order):
    settings = {"format": "e4m3", "rounding": "up", "divide": "output", "sum": order}
    claim = Claim(COLLAPSE, model_of(example("contains-a"), **settings), bound=2**20)
    assert check(claim, "proved", Evidence([Saturation(2**20, [1])])).verdict == "proved"
    data = one_head(settings, [0, 0, 0], [0, 0, 1], 100)
    survey = Stretches(BoxForward(model_of(data)), [1], 2**20, [2]).survey()
    overflows = survey.layers[0].result["nan"].any(axis=(1, 2))
    assert overflows.tolist() == [cell.role == GENERATED for cell in survey.cells]
