"""Z3 is given only circuits that it has been seen to compute, and the trials that decide this can tell."""

import itertools
import threading

import numpy as np
import pytest
import reference
from circuit_campaign import both_ways
from helpers import HERE, decide, equal, model_of
from reference import ROUNDINGS

import fpverify
from fpverify.errors import LimitError
from fpverify.trusted.arithmetic.formats import Format
from fpverify.trusted.arithmetic.rounding import from_bits
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.questions import ASSUMPTION, RECOGNIZES
from fpverify.trusted.smt import circuits, gates, mpfr, operands, text, trials
from fpverify.trusted.smt.solver import Status, solve

E4M3 = Format(4, 3)


@pytest.fixture
def untried():
    """As in a new process."""
    for cache in (circuits._route, circuits._compares):
        cache.cache_clear()
    yield
    for cache in (circuits._route, circuits._compares):
        cache.cache_clear()


def passes_directly(operation, source, target, mode):
    return trials.computes(
        next(circuits.routes(operation, source, target, mode)), operation, source, target, mode
    )


def tiny_query(name, attention):
    """The query's second coordinate is the least subnormal, and rounds to 0 in the heads: the score is inf."""
    query = {"weight": [[0], [0], [8]], "bias": [2, Format.parse(name).least * 2, -10]}
    layer = {"query": query, "key": {"weight": [[0]] * 3, "bias": [3.5, -1, 0]}, "value": {"weight": [[0]]}}
    data = {"version": 1, "alphabet": ["a"], "special": ["<eos>"], "accept": ["<eos>"], "layers": [layer]}
    data |= {"embedding": [[1.25], [0]], "unembedding": {"weight": [[0], [1]]}}
    return data | {"arithmetic": {"format": name, "attention": attention}}


@pytest.mark.parametrize("engine", ["auto", "smt"])
@pytest.mark.parametrize(("name", "attention"), [("e4m9", "e2m3"), ("e4m8", "e2m2"), ("e5m17", "e2m3")])
@pytest.mark.sampled
def test_a_conversion_that_z3_gets_wrong_proves_nothing(name, attention, engine):
    data = tiny_query(name, attention)
    assert not reference.Reference(data).scores_are_finite(("a",), 1)
    assert decide(Claim(ASSUMPTION, model_of(data), over="all"), engine).verdict == "refuted"
    forged = {"version": 1, "verdict": "proved", "model": data, "evidence": {}}
    assert not fpverify.check(forged | {"claim": {"question": "assumption", "over": "all"}}, **HERE)


def test_a_product_that_z3_gets_wrong_proves_nothing():
    data = {"version": 1, "alphabet": ["a"], "special": ["<eos>"], "accept": ["<eos>"], "layers": []}
    data |= {"embedding": [[{"min": 0.04, "max": 0.045}], [0]], "final_norm": {"type": "rms", "epsilon": 0}}
    data |= {"arithmetic": {"format": "e3m8"}, "unembedding": {"weight": [[0], [1]], "bias": [0.5, 0]}}
    assert decide(Claim(RECOGNIZES, model_of(data), regex="aa", up_to=1), "smt").verdict == "refuted"


@pytest.mark.parametrize(
    ("operation", "source", "target"),
    [
        ("convert", "e4m8", "e2m2"),
        ("convert", "e4m9", "e2m3"),
        ("convert", "e5m16", "e2m2"),
        ("convert", "e5m17", "e3m2"),
        ("mul", "e3m8", "e3m8"),
        ("mul", "e5m20", "e5m20"),
        ("sqrt", "e4m12", "e4m12"),
        ("add", "e5m2", "e5m2"),
    ],
)
def test_each_fault_of_z3_5_5_is_caught_and_has_a_detour(operation, source, target):
    circuit = operation, Format.parse(source), Format.parse(target), "nearest-even"
    if circuits.session()[0].get_version_string() == "5.5.0":
        assert not passes_directly(*circuit)
    assert circuits._route(*circuit) is not None


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.sampled
def test_boundaries_catch_what_every_operand_does(seed):
    """On formats just small enough to try both ways, and with mantissas so long that Z3 often is wrong."""
    random, operation = (
        np.random.default_rng(seed),
        ("convert", "mul", "sqrt", "convert", "div", "add")[seed % 6],
    )
    bits = 15 if operation in ("convert", "sqrt") else 9
    exponent = int(random.integers(2, 5))
    source = target = Format(exponent, int(random.integers(bits - 3, bits)) - exponent + (bits == 9))
    if operation == "convert":
        target = Format(int(random.integers(2, 6)), int(random.integers(2, 12)))
    circuit = operation, source, target, ROUNDINGS[seed % 5]
    on_boundaries, on_all = both_ways(next(circuits.routes(*circuit)), *circuit)
    assert on_boundaries == on_all


def test_boundaries_catch_a_fault_that_needs_two_subnormals():
    circuit = "mul", Format(2, 6), Format(2, 6), "zero"
    on_boundaries, on_all = both_ways(next(circuits.routes(*circuit)), *circuit)
    assert on_boundaries == on_all


@pytest.mark.parametrize("operation", ["add", "mul", "div", "convert"])
def test_boundaries_tell_every_rounding_from_every_other(operation):
    source = Format(8, 23) if operation == "convert" else Format(5, 10)
    for mode, other in itertools.pairwise(ROUNDINGS):
        route = next(circuits.routes(operation, source, Format(5, 10), other))
        assert not trials.computes(route, operation, source, Format(5, 10), mode)


@pytest.mark.parametrize("mode", ROUNDINGS)
def test_the_oracle_agrees_with_the_reference_and_reads_bits_as_the_simulator_does(mode):
    small = Format(3, 2)
    a, b = zip(*operands.pairs("div", small))
    results = mpfr.results("div", small, mode, [mpfr.numbers(a, small), mpfr.numbers(b, small)])
    pairs = zip(*(from_bits(np.array(codes), small).tolist() for codes in (a, b)))
    expected = [reference.apply("div", "e3m2", mode, x, y) for x, y in pairs]
    assert equal(from_bits(np.array(mpfr.codes(results, small)), small), expected)


def test_one_wrong_result_fails_a_trial():
    spoilt = (
        f"(ite (and (= a {text.literal(3.5, E4M3)}) (= b {text.literal(-0.25, E4M3)})) a (fp.mul RNE a b))"
    )
    assert trials.computes("(fp.mul RNE a b)", "mul", E4M3, E4M3, "nearest-even")
    assert not trials.computes(spoilt, "mul", E4M3, E4M3, "nearest-even")


@pytest.mark.parametrize("part", ["run", "folds_to_true"])
@pytest.mark.parametrize(("right", "wrong"), [("fp.mul RNE", "fp.mul RNA"), ("fp.leq", "fp.lt")])
def test_another_z3_is_not_trusted_on_this_ones_record(untried, monkeypatch, part, right, wrong):
    honest = getattr(gates, part)
    monkeypatch.setattr(gates, part, lambda formula, *more: honest(formula.replace(right, wrong), *more))
    monkeypatch.setattr(circuits, "routes", lambda *_: iter(["(fp.mul RNE a b)"]))
    monkeypatch.setattr(trials, "_FOLDED_CASES", 1024)
    with pytest.raises(LimitError, match="no circuit that agrees with MPFR for mul in e3m2"):
        circuits.mul("x", "y", Format(3, 2), "nearest-even")


def test_without_a_circuit_the_answer_is_unknown(untried, monkeypatch):
    monkeypatch.setattr(trials, "computes", lambda *_: False)
    verdict = decide(Claim(ASSUMPTION, model_of(tiny_query("e4m3", "e3m2")), over="all"), "smt")
    assert verdict.verdict == "unknown"
    assert "no circuit that agrees with MPFR" in verdict.reason


def query(goal):
    return text.Query("test", (), (f"(declare-const x {text.sort(E4M3)})",), goal)


def test_a_query_with_an_untried_operator_or_format_is_not_solved(untried, monkeypatch):
    with pytest.raises(LimitError, match=r"fp\.fma"):
        solve(query("(fp.isNaN (fp.fma RNE x x x))"))
    monkeypatch.setattr(trials, "compares", lambda _: False)
    with pytest.raises(LimitError, match="comparisons in e4m3"):
        solve(query("(fp.lt x x)"))


def test_threads_do_not_share_a_context():
    found = []

    def work():
        found.append((solve(query("(fp.isZero x)"), ["x"]).status, circuits.session()[1]))

    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [status for status, _ in found] == [Status.SAT] * 2
    assert found[0][1] is not found[1][1]
