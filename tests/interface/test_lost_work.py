"""No command destroys a file of the user's, and what has been checked survives Ctrl-C and a failed output."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from helpers import DATA, HERE, ROOT, example

import fpverify
from fpverify import Decoder, InputError, Interrupted
from fpverify.runtime import processes
from fpverify.runtime.standing import Standing

FILES = DATA / "releases" / "5622149" / "files"


@pytest.mark.parametrize(
    "line",
    [
        "equivalent --certificate {} contains-a",
        "equivalent --smtlib {} contains-a",
        "collapse --report {} contains-a",
        "prove --junit {} suite.toml",
        "sweep collapse --csv {} contains-a",
        "sweep collapse --latex {} contains-a",
    ],
)
@pytest.mark.parametrize(
    "kind", ["blocks.json", "surprise.toml", "gpt2/model.safetensors", "task", "utf-16", "typo"]
)
def test_a_flag_that_lacks_its_file_takes_no_input_for_it(cli, tmp_path, line, kind):
    model = (FILES / "blocks.json").read_text()
    made = {
        "task": b'[next]\na = { regex = "a" }',
        "utf-16": model.encode("utf-16"),
        "typo": model[:-3].encode(),
    }
    (tmp_path / "precious").write_bytes(contents := made.get(kind) or (FILES / kind).read_bytes())
    shutil.copy(FILES / "suite.toml", tmp_path)
    code, out, err = cli(*line.format("precious").split())
    assert (code, out) == (2, "") and "would be lost" in err
    assert (tmp_path / "precious").read_bytes() == contents


def test_a_file_is_replaced_by_its_own_kind_alone(tmp_path):
    decoder, verdict = Decoder.load("majority"), fpverify.equivalent("majority", **HERE)
    for own, other in ((decoder, verdict), (verdict, decoder)):
        own.save(path := tmp_path / type(own).__name__)
        own.save(path)
        with pytest.raises(InputError, match="would be lost"):
            other.save(path)
    (tmp_path / "weights.pt").write_bytes(b"PK")
    with pytest.raises(InputError, match="holds weights"):
        decoder.save(tmp_path / "weights.pt")


def test_an_export_is_not_mixed_with_an_older_one(cli, tmp_path):
    asked = ["collapse", "majority", "--bound", "3", "--up-to", "4", "--smtlib", "q/"]
    assert cli(*asked)[0] == cli(*asked)[0] == 1
    (tmp_path / "q" / "query-0001.smt2").write_text("; edited")
    assert cli(*asked)[0] == 2 and (tmp_path / "q" / "query-0001.smt2").read_text() == "; edited"


def test_a_proof_that_cannot_be_written_is_exit_3_and_names_the_old_one(cli):
    asked = ["collapse", "majority", "--format", "e3m2", "--rounding", "up", "--proof", "p"]
    assert cli(*asked)[0] == 0
    code, out, err = cli(*asked, "--sum", "exact")
    assert (
        code == 3
        and out.startswith("Proved")
        and "still holds an earlier proof" in err
        and "sequential" in err
    )


def test_an_old_certificate_is_not_passed_off_as_the_new_one(cli):
    assert cli("collapse", "majority", "--certificate", "c.json")[0] == 1
    code, _, err = cli("collapse", "majority", "--engine", "saturation", "--certificate", "c.json")
    assert code == 3 and "as an earlier command left it" in err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs /dev/full")
class TestAFullDisk:
    def test_one_output_does_not_cost_the_others(self, cli, tmp_path):
        asked = ["collapse", "majority", "--bound", "3", "--up-to", "4"]
        code, out, err = cli(*asked, "--certificate", "/dev/full", "--smtlib", "q.smt2")
        assert code == 2 and out.startswith("Refuted") and "the disk is full" in err
        assert (tmp_path / "q.smt2").exists()

    def test_a_sweep_and_a_suite_still_print(self, cli):
        code, out, _ = cli("sweep", "collapse", "majority", "--csv", "/dev/full")
        assert code == 2 and "refuted" in out
        code, out, _ = cli("prove", FILES / "surprise.toml", "--junit", "/dev/full")
        assert code == 2 and "1 failed" in out

    def test_standard_output(self, tmp_path):
        command = [
            sys.executable,
            "-m",
            "fpverify",
            "collapse",
            "majority",
            "--certificate",
            tmp_path / "c.json",
        ]
        with open("/dev/full", "w") as full:
            done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, cwd=ROOT)
        assert done.returncode == 2 and "the disk is full" in done.stderr and "bug" not in done.stderr
        assert fpverify.check(tmp_path / "c.json", **HERE).valid


@pytest.fixture
def interrupt_at_a_horizon(monkeypatch):
    add = Standing.add

    def adding(self, found):
        add(self, found)
        if found.checked_up_to is not None:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Standing, "add", adding)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_prints_and_saves_the_horizon(cli, interrupt_at_a_horizon):
    code, out, err = cli("recognizes", "trained", "--regex", ".*a.*", "--certificate", "c.json", "--json")
    result = json.loads(out)
    assert (code, result["verdict"], err) == (130, "unknown", "interrupted\n") and "interrupted" in result[
        "reason"
    ]
    assert fpverify.check("c.json").verdict.checked_up_to == result["checked_up_to"] > 0


@pytest.mark.parametrize("limits", [{}, HERE])
def test_in_python_the_interrupt_carries_it(interrupt_at_a_horizon, limits):
    with pytest.raises(Interrupted) as stopped:
        fpverify.recognizes("trained", ".*a.*", **limits)
    assert stopped.value.result.checked_up_to > 0


def stop(*_, **__):
    raise KeyboardInterrupt


def test_ctrl_c_during_the_proof_for_z3_keeps_the_verdict(cli, monkeypatch):
    monkeypatch.setattr("fpverify.runtime.carrying.call", stop)
    code, out, _ = cli("collapse", "majority", "--proof", "p", "--certificate", "c.json")
    assert code == 130 and out.startswith("Refuted") and fpverify.check("c.json").valid


def test_an_interrupted_sweep_has_a_row_for_every_cell(tmp_path):
    grid = {"bound": [1, 2, 3], "up_to": [3, 4], "cache": None, "jobs": 1}
    with pytest.raises(Interrupted) as stopped:
        fpverify.sweep("collapse", "majority", **grid, csv=tmp_path / "t.csv", progress=stop)
    rows = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    assert sorted(row["verdict"] for row in rows) == ["refuted"] + ["unfinished"] * 5
    assert [(row["bound"], row["up_to"]) for row in rows] == [(b, u) for b in "123" for u in "34"]
    result = stopped.value.result
    assert str(result).count("unfinished") == result.to_latex().count("unfinished") == 5
    assert len(result.to_json()["cells"]) == 6


def test_an_interrupted_suite_keeps_its_outcomes_and_does_not_pass():
    with pytest.raises(Interrupted) as stopped:
        fpverify.prove(FILES / "suite.toml", jobs=1, certificates=None, progress=stop)
    report = stopped.value.result
    assert not report.passed and [claim.answer for claim in report.claims].count("unfinished") == 4


def test_a_sweep_checks_what_it_has_kept(tmp_path):
    changes = [
        {"verdict": "refuted"},
        {"verdict": "unknown"},
        {"bound": 10},
        {"evidence": {}},
        {"evidence": 7},
    ]

    def cells():
        settings = {
            "format": "e3m2",
            "rounding": "up",
            "steps": range(1, len(changes) + 1),
            "engine": "automaton",
        }
        found = fpverify.sweep("collapse", "majority", **settings, cache=tmp_path, timeout=60).to_json()[
            "cells"
        ]
        return {(cell["verdict"], cell["bound"], cell["resumed"]) for cell in found}

    assert [cells(), cells()] == [{("proved", 11, False)}, {("proved", 11, True)}]
    for path, change in zip(tmp_path.rglob("*.json"), changes, strict=True):
        entry = json.loads(path.read_text())
        path.write_text(json.dumps(entry | {"found": entry["found"] | change}))
    assert cells() == {("proved", 11, False)}


@pytest.mark.parametrize(
    "line",
    [
        "recognizes contains-a --words-file words.txt",
        "recognizes contains-a --dfa large.json",
        "sweep collapse large.json",
        "sweep collapse stored.json",
        "prove s.toml",
    ],
)
def test_large_inputs_are_read_under_the_limits(cli, tmp_path, monkeypatch, line):
    shutil.copytree(FILES, tmp_path, dirs_exist_ok=True)
    (tmp_path / "words.txt").write_text("abba\n" * 2**16)
    (tmp_path / "large.json").write_text(json.dumps(example("majority")) + " " * 2**21)
    entry = 'name="c"\nmodel="large.json"\nquestion="collapse"\nexpect="proved"\ntimeout=1e-9'
    (tmp_path / "s.toml").write_text(f"[[claim]]\n{entry}")
    for name in ("model.words.parse", "model.file.read_tensors"):
        monkeypatch.setattr(f"fpverify.trusted.{name}", None)  # the workers still have them
    code, out, err = cli(*line.split(), *["--timeout", "1e-9"] * (not line.startswith("prove")))
    assert (code, out) == (3, "") and "time limit" in err


def test_a_line_printed_at_start_up_does_not_reach_the_workers_pipe(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('hello', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    token = processes.nursery.set(None)
    try:
        assert fpverify.run("contains-a", "ab", timeout=60).accepted
        assert fpverify.sweep("collapse", "majority", cache=None).rows[0]["verdict"] == "refuted"
    finally:
        processes.nursery.reset(token)


def test_workers_run_the_callers_copy(tmp_path):
    (tmp_path / "fpverify").mkdir()
    (tmp_path / "fpverify" / "__init__.py").write_text("raise SystemExit('the other copy')")
    program = f"import sys; sys.path.insert(0, {str(ROOT)!r}); import fpverify\n"
    program += "print(fpverify.run('majority', 'a', timeout=60))"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert "accepted" in done.stdout, done.stderr
