"""For each check of the proof by cases, something that only it stops. `mutations.py` shows that none is left out."""

import numpy as np
import pytest
from helpers import starts_with_a

from fpverify.errors import EvidenceError
from fpverify.search.elaborate.evidence import finished
from fpverify.trusted.cases.rule import by_cases
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.evidence import Cases
from fpverify.trusted.claims.questions import COLLAPSE

LISTED, BOXED = "e4m3", "e5m3"
ANY_TOKEN = ["a", "b", "<sep>", "<eos>"]


def attempt(tokens=ANY_TOKEN, first=2, last=None, steps=1, **settings):
    claim = Claim(COLLAPSE, starts_with_a(**settings), inputs="ab", steps=steps)
    return finished(by_cases(claim, Cases(first, last, [[0, 0]], [tokens] * 2), 2**22))


@pytest.mark.parametrize("format", [LISTED, BOXED])
def test_a_token_that_a_word_gives_cannot_be_left_out(format):
    assert attempt(["<eos>"], format=format)
    with pytest.raises(EvidenceError, match="leaves the token open"):
        attempt(["<sep>"], format=format)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [({"last": 1}, "no range"), ({"steps": 2}, "one step"), ({"scale": "nan"}, "inf or NaN")],
)
def test_a_claim_out_of_its_scope_is_refused(changes, reason):
    with pytest.raises(EvidenceError, match=reason):
        attempt(format=BOXED, **changes)


@pytest.mark.parametrize(
    ("format", "bounds"), [(LISTED, "heads.Head.results"), (BOXED, "walks.Walk._maxima")]
)
def test_empty_bounds_prove_nothing(format, bounds, monkeypatch):
    monkeypatch.setattr(f"fpverify.trusted.cases.{bounds}", lambda *_: np.empty(0))
    with pytest.raises(EvidenceError, match="no result at all"):
        attempt(format=format)
