"""Refutations from a scale model, and the bracket around a bound that is not known to be the least."""

import gzip
import itertools
import json

import pytest
from helpers import DATA, HERE, example, model_of

import fpverify
from fpverify.errors import EvidenceError
from fpverify.search.elaborate.evidence import check
from fpverify.search.engines.findings import Findings
from fpverify.search.engines.pumping import settle
from fpverify.search.engines.stalls import stalls
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.evidence import Evidence, Saturation
from fpverify.trusted.claims.questions import COLLAPSE
from fpverify.trusted.kernel.verdicts import bracketed


def test_a_prefix_from_the_scale_model_refutes_every_bound():
    lines = gzip.decompress((DATA / "sizes.jsonl.gz").read_bytes()).splitlines()
    data = json.loads(lines[13])["model"]  # two layers of width 32 in bfloat16
    findings = Findings(Claim(COLLAPSE, model_of(data)))
    found = next(filter(None, (findings.conclusion() for _ in itertools.islice(stalls(findings), 200))))
    ruling = check(found.claim, "refuted", found.evidence)
    later = [
        fpverify.run(fpverify.Decoder.from_json(data), family.member(family.start + 77), **HERE).tokens
        for family in ruling.families
    ]
    assert tuple(later) == ruling.outputs and later[0] != later[1]


def proof_of(bound, *words, **settings):
    model = fpverify.Decoder.load("majority", rounding="up", **settings)._model
    pair = [[list(run) for run in runs] for runs in words]
    return check(Claim(COLLAPSE, model, bound=bound), "proved", Evidence([Saturation(bound, [1])], pair))


def test_a_pair_below_the_bound_brackets_the_least():
    verdict = fpverify.Verdict._of(proof_of(60, [("a", 20)], [("a", 60)]))
    assert (verdict.least, verdict.to_json()["bound_at_least"]) == (False, 21)
    assert "The least L is from 21 to 60." in str(verdict)
    assert fpverify.check(verdict.certificate(), **HERE).verdict.to_json()["bound_at_least"] == 21
    with pytest.raises(EvidenceError, match="does not contradict"):
        proof_of(60, [("a", 50)], [("a", 60)])


def test_two_proofs_share_the_longer_pair():
    model = fpverify.Decoder.load("majority", rounding="up")._model
    tight, loose = (
        check(Claim(COLLAPSE, model, bound=bound), "proved", Evidence([Saturation(bound, [1])], words))
        for bound, words in ((47, []), (60, [[["a", 46]], [["a", 60]]]))
    )
    best = fpverify.Verdict._of(bracketed(tight, loose))
    assert (best.bound, best.least) == (47, True) and fpverify.check(best.certificate(), **HERE).verdict.least
    assert bracketed(loose, tight) is loose
    assert bracketed(tight, proof_of(60, [("a", 20)], [("a", 60)], softmax="shifted")) is tight


def test_a_family_is_dropped_early_only_for_one_that_ends_alike():
    findings = Findings(Claim(COLLAPSE, model_of(example("contains-a"))))
    assert settle(findings, ((0,), (1,), (0,)), 2**14, past_stall=2)
    assert settle(findings, ((), (0,), (1,)), 2**14, past_stall=2)
    assert len({outputs for _, outputs in findings.families}) == 1
    assert not settle(findings, ((), (0,), (0,)), 2**14, past_stall=2)
    assert settle(findings, ((), (0,), (0,)), 2**14)
