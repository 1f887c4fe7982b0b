"""The search among words of one letter with a few exceptions."""

import itertools

from helpers import model_of, one_head
from reference import Reference

from fpverify.search.engines import sparse
from fpverify.search.engines.findings import Findings
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.questions import COLLAPSE


def test_each_word_comes_once_and_the_fewest_exceptions_first():
    words = [
        tuple(word) for batch in sparse._batches(10, [(0, 1), (1, 0)], size=7) for word in batch.tolist()
    ]
    assert sorted(words) == [w for w in itertools.product((0, 1), repeat=10) if sum(w) not in (0, 5, 10)]
    exceptions = [min(sum(word), 10 - sum(word)) for word in words]
    assert exceptions == sorted(exceptions)


def test_the_pair_that_is_found_differs_on_the_reference():
    data = one_head({"format": "float16"}, [0, 0, 0], [1, 0, 0], 2.5 / 21)
    findings = Findings(Claim(COLLAPSE, model_of(data), bound=20, up_to=20))
    assert any(findings.pair for _ in sparse.sparse_words(findings))
    one, other = (list(seen.word) for seen in findings.pair)
    assert len(one) == len(other) == 20 and one[-1] == other[-1]
    assert Reference(data).output(one) != Reference(data).output(other)
