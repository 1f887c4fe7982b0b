"""The FPSort encoding against the MPFR reference, and the generated files against the generator."""

import re

import pytest
import z3
from agreement import assert_encodes
from helpers import HERE, ROOT, decide, model_of, one_head, random_model
from reference import Reference

import fpverify
from fpverify.errors import EvidenceError
from fpverify.interface import catalogue
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.questions import COLLAPSE, RECOGNIZES
from fpverify.trusted.model.words import spell
from fpverify.trusted.smt import text
from fpverify.trusted.smt.solver import discharge
from fpverify.trusted.smt.unrolling import Unrolled

SMALL = ("e2m2", "e3m2", "e2m3", "e4m2", "e4m3", "e5m2")


def answer(source):
    solver = z3.Solver(ctx=z3.Context())
    solver.from_string(source)
    return str(solver.check())


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.sampled
def test_the_encoding_generates_what_the_reference_does(seed):
    assert_encodes(random_model(seed, (*SMALL, "float16", "bfloat16", "float32")), seed)


@pytest.mark.parametrize("seed", range(40))
def test_bounded_verdicts_agree_with_enumeration(seed):
    data, steps, bound = (
        random_model(1000 + seed, SMALL[:3] if seed % 4 == 3 else SMALL),
        1 + seed % 4 // 3,
        1 + seed % 3,
    )
    reference, outputs = Reference(data), {}
    for word in reference.words(bound, 3):
        outputs.setdefault(word[-1], set()).add(reference.output(word, steps))
    truth = "proved" if all(len(some) == 1 for some in outputs.values()) else "refuted"
    for engine in ("smt", "enumeration"):
        assert (
            decide(Claim(COLLAPSE, model_of(data), bound=bound, up_to=3, steps=steps), engine).verdict
            == truth
        )


@pytest.mark.parametrize("bound", [2, 3])
@pytest.mark.sampled
@pytest.mark.slow
def test_an_exp_that_is_only_bounded_is_refined_until_it_is_right(monkeypatch, bound):
    """The second layer's terms are exp(0.25) and its like, which the first bounds leave open."""
    monkeypatch.setattr("fpverify.trusted.smt.values._VALUE_PAIRS", 0)
    data = one_head({"format": "e5m6"}, [0, 0, 0], [1, 0, 0], 0.44)
    data["layers"].append(data["layers"][0] | {"key": {"weight": [[0, 0, 1]]}})
    reference = Reference(data)
    accepted = [
        spell([data["alphabet"].index(c) for c in w], "ab")
        for w in reference.words(0, bound)
        if reference.output(w) == ("<eos>",)
    ]
    for words, holds in ((accepted, True), (accepted[1:], False)):
        claim = Claim(RECOGNIZES, model_of(data), words=tuple(words))
        unrolled = Unrolled(claim, 0, bound)
        assert unrolled.forwards[0].ops.values.relaxed
        assert (unrolled.find({}) is None) == holds


ENTRIES = list(catalogue.entries())


def test_the_folder_holds_exactly_the_generated_files():
    present = {
        path.relative_to(ROOT / "encodings").as_posix()
        for path in (ROOT / "encodings").rglob("*")
        if path.is_file() and ROOT / "encodings" / "proof" not in path.parents
    }
    assert present == {"README.md", *(name for name, _, _ in ENTRIES)}


@pytest.mark.parametrize(("name", "query", "status"), ENTRIES, ids=[name for name, _, _ in ENTRIES])
@pytest.mark.sampled
def test_a_generated_file_is_current_and_gives_its_answer(name, query, status):
    source = (ROOT / "encodings" / name).read_text()
    assert source == query.text(status), "run: python -m fpverify.interface.catalogue encodings"
    assert answer(source) == status
    if status == "unsat":
        discharge(query)


def test_a_false_obligation_is_not_discharged():
    with pytest.raises(EvidenceError, match="refutes"):
        discharge(text.Query("false", (), ("(declare-const p Bool)",), "p"))


@pytest.mark.parametrize(
    ("question", "arithmetic", "parameters", "status"),
    [
        ("collapse", {}, {"bound": 2, "up_to": 4}, "sat"),
        ("collapse", {}, {"bound": 2, "up_to": 4, "inputs": "a+"}, "unsat"),
        ("collapse", {}, {}, "sat"),
        ("assumption", {}, {"over": "finite"}, "unsat"),
    ],
)
def test_exported_queries_give_the_verdicts_answer(tmp_path, question, arithmetic, parameters, status):
    verdict = getattr(fpverify, question)(
        fpverify.Decoder.load("majority", **arithmetic), **parameters, **HERE
    )
    fpverify.export_smtlib(verdict, tmp_path / "all.smt2", **HERE)
    fpverify.export_smtlib(verdict, tmp_path, **HERE)
    assert {answer(path.read_text()) for path in tmp_path.iterdir()} == {status}


def test_the_export_of_a_proof_at_every_length_proves_that_claim(tmp_path):
    verdict = fpverify.collapse("majority", format="e3m2", rounding="up", **HERE)
    fpverify.export_smtlib(verdict, tmp_path / "all.smt2", **HERE)
    source, context = (tmp_path / "all.smt2").read_text(), z3.Context()
    assert set(z3.Z3_eval_smtlib2_string(context.ref(), source).split()) == {"unsat"}
    false = source.replace("(define-fun bound () Int 11)", "(define-fun bound () Int 10)")
    assert "sat" in z3.Z3_eval_smtlib2_string(context.ref(), f"(reset){false}").split()


@pytest.mark.parametrize(
    ("settings", "reason"), [({"sum": "exact"}, "exact sums"), ({"engine": "saturation"}, "--up-to")]
)
def test_an_export_that_would_prove_nothing_is_refused(tmp_path, settings, reason):
    with pytest.raises(fpverify.LimitError, match=reason):
        fpverify.export_smtlib(fpverify.collapse("majority", **settings, **HERE), tmp_path / "q.smt2", **HERE)
    assert not list(tmp_path.iterdir())


def test_token_names_stay_text_in_smtlib(tmp_path):
    data = fpverify.Decoder.load("majority").to_json() | {"alphabet": ["x\n(assert false)", '|"\r)\u2028;']}
    verdict = fpverify.collapse(fpverify.Decoder.from_json(data), bound=2, up_to=3, engine="smt", **HERE)
    fpverify.export_smtlib(verdict, tmp_path / "q.smt2", **HERE)
    source = (tmp_path / "q.smt2").read_text()
    assert answer(source) == "sat"
    assert not re.search(r"^[^;\n]*assert false", source, re.MULTILINE)
