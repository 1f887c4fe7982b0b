"""Each engine keeps to its share of the time, and no verdict depends on which engine ends first."""

import itertools
import threading

import pytest
from helpers import ROOT, decide

from fpverify import Decoder
from fpverify.errors import LimitError
from fpverify.search.engines import automaton, boundaries, invariants, pausing, portfolio
from fpverify.search.engines.findings import Findings
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.questions import COLLAPSE, RECOGNIZES


@pytest.fixture
def no_time_for_a_turn(monkeypatch):
    monkeypatch.setattr(pausing, "_TURN_SECONDS", -1)


def test_a_call_runs_only_in_its_turns(no_time_for_a_turn):
    done = []

    def count(pause):
        for number in range(3):
            done.append(number)
            pause()
        raise LimitError("its own error")

    turns = pausing.in_turns(count)
    assert [(next(turns), len(done))[1] for _ in range(3)] == [1, 2, 3]
    with pytest.raises(LimitError, match="its own error"):
        next(turns)


def test_a_call_that_is_dropped_ends(no_time_for_a_turn):
    before = set(threading.enumerate())
    next(turns := pausing.in_turns(lambda pause: [pause() for _ in itertools.count()]))
    (thread,) = set(threading.enumerate()) - before
    turns.close()
    thread.join(60)
    assert not thread.is_alive()


@pytest.mark.parametrize("engine", [automaton.automaton, invariants.invariants])
def test_a_long_attempt_pauses_and_still_proves_its_claim(no_time_for_a_turn, engine):
    findings = Findings(Claim(RECOGNIZES, Decoder.load("contains-a", format="e5m2")._model, regex=".*a.*"))
    steps = sum(1 for _ in itertools.takewhile(lambda _: not findings.conclusion(), engine(findings)))
    assert steps > 3 and findings.conclusion().verdict == "proved"


def test_a_search_that_finds_nothing_to_try_still_gives_way():
    findings = Findings(Claim(RECOGNIZES, Decoder.load("contains-a")._model, regex="a*b*", up_to=20))
    assert len(list(boundaries.boundaries(findings))) >= 19


def test_ranges_are_refuted_even_if_every_prover_gives_up_first(monkeypatch):
    def gives_up(*_):
        raise LimitError("at once")
        yield

    for name in ("saturation", "invariants"):
        monkeypatch.setattr(portfolio, name, gives_up)
    model = Decoder.load(ROOT / "proofs" / "models" / "any-head-e3m2.json", divide="output")._model
    assert decide(Claim(COLLAPSE, model), seconds=300).verdict == "refuted"
