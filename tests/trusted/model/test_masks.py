"""A position that a window or a strict mask hides plays no part: not in the assumption, nor in a trace."""

import numpy as np
import pytest
from helpers import HERE, decide, first_that_fits, model_of, varied_model
from reference import Reference

import fpverify
from fpverify import Decoder
from fpverify.errors import LimitError
from fpverify.search.elaborate.automata import Explorer
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.questions import ASSUMPTION, RECOGNIZES
from fpverify.trusted.kernel.induction import by_automaton


def far_apart(**mask):
    """Only the separator's query against the start token's key overflows."""
    layer = {
        "query": {"weight": [[1, 0]]},
        "key": {"weight": [[0, 1]]},
        "value": {"weight": [[0, 0], [0, 0]]},
    }
    return {
        "version": 1,
        "alphabet": ["a", "b"],
        "special": ["<s>", "<sep>"],
        "start": "<s>",
        "separator": "<sep>",
        "accept": ["<sep>"],
        "arithmetic": {"format": "e4m3"},
        "embedding": [[0, 0], [0, 0], [0, 32], [32, 0]],
        "layers": [layer | mask],
        "unembedding": {"weight": [[0, 0]] * 4},
    }


@pytest.mark.parametrize(
    ("mask", "longest_that_sees"), [({"window": 2}, 0), ({"window": 3, "strict": True}, 2)]
)
@pytest.mark.parametrize("asked", [{}, {"engine": "automaton"}, {"engine": "smt", "up_to": 5}])
def test_a_score_counts_only_within_the_window(mask, longest_that_sees, asked):
    decoder = Decoder.from_json(far_apart(**mask))
    found = fpverify.assumption(decoder, inputs=f".{{{longest_that_sees},}}", **asked, **HERE)
    offence = found.details["offence"]
    assert (offence["query_position"], offence["key_position"]) == (longest_that_sees + 1, 0)
    assert (
        fpverify.assumption(decoder, inputs=f".{{{longest_that_sees + 1},}}", **asked, **HERE).verdict
        == "proved"
    )


@pytest.mark.parametrize("asked", [{}, {"engine": "smt", "up_to": 3}])
def test_under_a_strict_mask_a_position_has_no_score_against_itself(asked):
    data = far_apart(strict=True) | {"embedding": [[0, 0], [0, 0], [32, 32], [0, 0]]}
    assert fpverify.assumption(Decoder.from_json(data), **asked, **HERE).verdict == "proved"
    data["layers"][0]["strict"] = False
    assert fpverify.assumption(Decoder.from_json(data), **asked, **HERE).verdict == "refuted"


def test_a_trace_leaves_hidden_terms_out():
    data = far_apart(window=2) | {"embedding": [[0, 0], [0, 0], [0, -32], [1, 0]]}
    traces = [fpverify.run(Decoder.from_json(data), word, trace=True).trace[0] for word in ("", "a")]
    assert [head.first_underflow for head in traces] == [1, None]


def windowed(seed):
    data = varied_model(2 * seed + 1, ("e2m2", "e3m2"), (1, 1, 2), sum="sequential")
    data["arithmetic"]["block"] = 1
    data["layers"][seed % len(data["layers"])]["window"] = 1 + seed % 3
    return data


def reads(automaton, letters):
    states = automaton.starts
    for letter in letters:
        states = automaton.next[states, letter]
        states = states[states >= 0]
    return (automaton.label[states] >= 0).any()


@pytest.mark.parametrize("seed", range(60))
def test_the_automaton_follows_a_window_as_the_reference_does(seed):
    def attempt(seed):
        data = windowed(seed)
        reference, claim = Reference(data), Claim(RECOGNIZES, model_of(data), regex=".*")
        try:
            _, sightings = by_automaton(claim, 4, Explorer(2**15))
        except LimitError:
            return False
        for word in reference.words(0, 4):
            letters = np.array([data["alphabet"].index(letter) for letter in word], int)
            found = [outputs for (_, outputs), paths, _ in sightings if reads(paths.automaton, letters)]
            assert found == [(reference.output(word),)], word
        return True

    first_that_fits(attempt, seed)


@pytest.mark.parametrize("seed", range(40))
def test_the_assumption_under_masks_is_the_references(seed):
    data = windowed(seed)
    reference = Reference(data)
    holds = all(map(reference.scores_are_finite, reference.words(0, 3)))
    found = decide(Claim(ASSUMPTION, model_of(data), up_to=3, over="reachable"), "automaton")
    assert found.verdict == ("proved" if holds else "refuted")
