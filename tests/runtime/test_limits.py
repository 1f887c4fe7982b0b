"""Limits hold for the whole command, easy answers come first, and an interrupt is heard.

No test here measures time. Each shows where the work is done, or how much of it there is.
"""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from helpers import HERE, decide, example, model_of

import fpverify
from fpverify.interface.sweeps import cells, running
from fpverify.runtime import supervisor
from fpverify.search.engines import decision, portfolio
from fpverify.search.engines.findings import Findings
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.questions import COLLAPSE, RECOGNIZES


def many_letters(count):
    """contains-a, with its b many times over."""
    data = example("contains-a")
    weight, bias = (data["unembedding"][key] for key in ("weight", "bias"))
    return data | {
        "alphabet": ["a", *(f"b{i}" for i in range(count - 1))],
        "embedding": np.repeat(data["embedding"], [1, count - 1, 1, 1], axis=0).tolist(),
        "unembedding": {"weight": [weight[0]] * count + weight[2:], "bias": [0] * count + bias[2:]},
    }


@pytest.mark.parametrize(
    "line",
    [
        "recognizes contains-a --regex .*a.* --inputs a.* --report r.html",
        "collapse contains-a --bound 2 --up-to 3 --inputs a.* --smtlib q.smt2",
        "check c.json",
        "prove s.toml",
        "sweep recognizes contains-a --regex .*a.*",
        "build --alphabet ab --regex a -o m.json",
        "plot dfa contains-a --regex a -o d.dot",
    ],
)
@pytest.mark.sampled
def test_no_automaton_is_built_outside_the_limits(cli, tmp_path, monkeypatch, line):
    fpverify.recognizes("contains-a", ".*a.*", **HERE).save(tmp_path / "c.json")
    entry = 'name="c"\nmodel="contains-a"\nquestion="recognizes"\nregex=".*a.*"\nexpect="proved"'
    (tmp_path / "s.toml").write_text(f"[[claim]]\n{entry}")
    for name in ("compile_regex", "restrict"):
        monkeypatch.setattr(f"fpverify.trusted.claims.claim.{name}", None)  # the workers still have them
    assert cli(*line.split())[0] == 0


@pytest.mark.parametrize("command", [["run", "m.json", "a"], ["collapse", "m.json"], ["check", "m.json"]])
def test_a_large_file_is_read_under_the_limits(cli, tmp_path, command):
    (tmp_path / "m.json").write_text(json.dumps(many_letters(50_000)))
    code, out, _ = cli(*command, "--memory", "10MiB", "--json")
    assert code == 3 and "memory limit" in json.loads(out)["reason"]


def test_stages_share_one_deadline(monkeypatch):
    deadlines, start = [], supervisor.Workers.start
    monkeypatch.setattr(
        supervisor.Workers, "start", lambda self, *job: (deadlines.append(self.deadline), start(self, *job))
    )
    fpverify.plot_margin({"one": "majority", "two": "contains-a"}, "ab")
    assert len(deadlines) == 2 and len(set(deadlines)) == 1


@pytest.mark.slow
def test_collapse_on_a_large_alphabet_needs_no_table_of_pairs(monkeypatch):
    monkeypatch.setattr("fpverify.trusted.languages.dfa.last_letter", None)
    claim = Claim(COLLAPSE, model_of(many_letters(3000)))
    assert decide(claim, "pumping").verdict == "refuted"
    assert decide(claim.but(bound=2), "search").verdict == "refuted"


def test_a_huge_sweep_makes_its_cells_as_it_goes(monkeypatch):
    made, make = [], cells._claim
    monkeypatch.setattr(cells, "_claim", lambda *arguments: made.append(0) or make(*arguments))
    monkeypatch.setattr(running, "improved", lambda standing, *_: standing.verdict())

    def stop(_):
        raise KeyboardInterrupt

    grid = {
        "bound": range(1, 101),
        "up_to": range(100, 300),
        "rounding": "nearest-even,nearest-away,up,down,zero",
    }
    with pytest.raises(KeyboardInterrupt):
        fpverify.sweep("collapse", "majority", **grid, progress=stop, jobs=2, cache=None)
    assert len(made) < 100


@pytest.mark.parametrize(
    "clash",
    [
        {"bound": [1, 9, 2], "up_to": [20, 8, 30]},
        {"format": ["e3m2", "float16"], "accumulator": ["float32", "e4m3"]},
        {"like": ["torch-float16", "torch-bfloat16"], "accumulator": ["float32", "float16"]},
        {"steps": [1, "n"]},
    ],
)
def test_a_clash_of_two_later_values_is_found_before_any_cell_runs(monkeypatch, clash):
    monkeypatch.setattr(running, "side_by_side", None)
    with pytest.raises(fpverify.InputError):
        fpverify.sweep("collapse", "majority", **clash, cache=None)


@pytest.mark.slow
def test_cells_without_limits_do_not_share_a_process(monkeypatch):
    monkeypatch.setattr(decision, "Decision", None)
    found = fpverify.sweep(
        "collapse",
        "majority",
        bound=1,
        up_to=[2, 3],
        engine="smt",
        timeout=None,
        memory=None,
        jobs=2,
        cache=None,
    )
    assert [row["verdict"] for row in found.rows] == ["refuted"] * 2


HARD_QUERY = """
import os, signal, threading
from fpverify.trusted.smt.solver import solve
from fpverify.trusted.smt.text import Query
signal.signal(signal.SIGINT, signal.default_int_handler)
body = tuple(f"(declare-const {name} (_ BitVec 64))" for name in "xy")
threading.Timer(2, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    solve(Query("hard", (), body, "(distinct (bvmul (bvudiv x y) y) (bvsub x (bvurem x y)))"))
except KeyboardInterrupt:
    print("heard")
"""


def test_z3_does_not_swallow_an_interrupt():
    assert (
        subprocess.run([sys.executable, "-c", HARD_QUERY], capture_output=True, timeout=300).stdout
        == b"heard\n"
    )


@pytest.mark.parametrize("module", ["click", "numpy", "pydantic"])
def test_an_interrupt_during_start_up_prints_no_traceback(tmp_path, module):
    """The interrupt comes while the module loads, which then fails as extension modules do."""
    failing = "import signal\ntry:\n    signal.raise_signal(signal.SIGINT)\n"
    failing += (
        "finally:\n    pass\n" if module == "click" else "except KeyboardInterrupt:\n    raise ImportError\n"
    )
    (tmp_path / f"{module}.py").write_text(failing)
    done = subprocess.run(
        [sys.executable, "-m", "fpverify", "run", "majority", "a"],
        capture_output=True,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (done.returncode, done.stderr) == (130, b"interrupted\n")


@pytest.mark.parametrize(
    ("regex", "verdict", "reach"), [("(?!a{3}b{3}$).*a.*", "refuted", 5), (".*a.*", "unknown", 6)]
)
def test_short_words_are_published_before_any_other_engine_starts(monkeypatch, regex, verdict, reach):
    def never_returns(*_, **__):
        raise TimeoutError

    published, claim = [], Claim(RECOGNIZES, model_of(example("contains-a")), regex=regex)
    monkeypatch.setattr(decision, "run", never_returns)
    with pytest.raises(TimeoutError):
        decision.Decision(Findings(claim), "auto", published.append).decide("first")
    assert published[-1].verdict == verdict
    assert fpverify.Verdict._of(published[-1]).to_json()["checked_up_to"] >= reach


def test_every_unknown_says_how_far_it_got():
    for engine, sentence in (("pumping", "nothing yet"), ("enumeration", "the claim holds up to length")):
        claim = Claim(RECOGNIZES, model_of(example("contains-a")), regex=".*a.*")
        assert f"Established: {sentence}" in str(decide(claim, engine, seconds=1))


@pytest.mark.parametrize("engine", ["auto", "smt", "pumping", "saturation", "invariant", "automaton"])
def test_no_engine_is_started_for_an_answer_that_none_can_give(engine):
    data = example("two-layer")
    data["layers"][0]["rotary"] = {"pairs": "halves"}
    findings = Findings(Claim(COLLAPSE, model_of(data)))
    assert portfolio.tasks(findings, engine) == []
    assert "it does not handle rotary positions" in findings.limits.values()


def test_the_solver_says_at_once_which_sums_it_cannot_take():
    findings = Findings(Claim(COLLAPSE, model_of(example("contains-a"), sum="pairwise")))
    assert portfolio.tasks(findings, "smt") == []
    assert "needs sequential sums" in findings.limits["smt"]
