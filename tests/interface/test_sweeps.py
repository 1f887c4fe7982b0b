"""Sweeps: their tables, resuming, cells that fail, and a real Dask cluster on loopback."""

import contextlib
import csv
import io
import json
import os
import subprocess
import sys
import time

import psutil
import pytest
from helpers import ROOT, example

import fpverify
from fpverify import Decoder, InternalError
from fpverify.interface.sweeps import running

GRID = ["sweep", "collapse", "majority", "--format", "e3m2,e4m3", "--rounding", "nearest-even, UP"]
QUICK = {"bound": 3, "up_to": 3, "cache": None}


def table(path):
    return list(csv.DictReader(io.StringIO(path.read_text(encoding="utf-8"))))


def test_a_sweep_gives_each_cells_own_verdict(cli, tmp_path):
    code, out, _ = cli(*GRID, "--csv", "s.csv", "--latex", "s.tex", "--smallest")
    rows = table(tmp_path / "s.csv")
    assert code == 0
    assert [(row["format"], row["rounding"], row["verdict"], row["bound"]) for row in rows[2:]] == [
        ("e4m3", "nearest-even", "refuted", ""),
        ("e4m3", "up", "proved", "47"),
    ]
    assert "^k" in rows[2]["witness"] and rows[2]["method"] == "pumping"
    assert (
        "proved, L = 47" in out
        and "for rounding up: e3m2" in out
        and "for rounding nearest-even: none" in out
    )
    assert "e4m3 & up & proved & 47 &" in (tmp_path / "s.tex").read_text()
    again = json.loads(cli(*GRID, "--json")[1])
    assert [(cell["verdict"], cell["resumed"]) for cell in again["cells"]] == [
        (row["verdict"], True) for row in rows
    ]


@pytest.mark.parametrize(
    ("question", "given", "verdicts"),
    [
        ("recognizes", {"regex": ".*a", "up_to": [1, 2]}, ["proved", "refuted"]),
        ("assumption", {"over": "reachable,all"}, ["proved", "refuted"]),
        ("equivalent", {"other_format": ["float16", "e3m2"], "up_to": 2}, ["proved", "refuted"]),
        ("language", {"like": "torch-bfloat16", "up_to": 2}, ["proved"]),
    ],
)
@pytest.mark.filterwarnings("ignore::fpverify.WeightWarning")
@pytest.mark.sampled
def test_every_question_can_be_swept(question, given, verdicts):
    assert [
        row["verdict"] for row in fpverify.sweep(question, "contains-a", **given, cache=None).rows
    ] == verdicts


@pytest.mark.parametrize(
    "flags",
    [
        ["--format", "e4m3,float61"],
        ["--format", "e4m3,float32", "--accumulator", "float16"],
        ["--format", ","],
        ["--engine", "auto,fast"],
        ["--bound", "3,x"],
        ["--other-format", "e4m3"],
        ["--regex", "a"],
        ["--plot", "s.gif"],
        ["--csv", "nowhere/s.csv"],
        ["--jobs", "0"],
        ["missing.json"],
    ],
)
def test_a_bad_setting_is_refused_before_any_cell_runs(cli, tmp_path, monkeypatch, flags):
    monkeypatch.setattr(running, "side_by_side", None)
    code, out, err = cli("sweep", "collapse", "majority", *flags)
    assert (code, out, err.count("\n"), list(tmp_path.iterdir())) == (2, "", 1, [])


def test_a_cell_that_crashes_is_reported_and_tried_again(cli, tmp_path, monkeypatch):
    def improved(standing, *arguments, improved=running.improved):
        if standing.claim.model.arithmetic.rounding == "up":
            raise InternalError("a worker ended without an answer")
        return improved(standing, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(running, "improved", improved)
        code, _, err = cli(*GRID, "--csv", "s.csv")
    assert code == 4 and "without an answer" in err
    assert [row["verdict"] for row in table(tmp_path / "s.csv")] == ["refuted", "error"] * 2
    assert [cell["resumed"] for cell in json.loads(cli(*GRID, "--json")[1])["cells"]] == [True, False] * 2


def test_a_cell_without_memory_is_unknown_until_it_has_more(cli):
    code, out, _ = cli("sweep", "collapse", "majority", "--memory", "10MiB", "--json")
    assert code == 3 and "memory" in json.loads(out)["cells"][0]["reason"]
    assert cli("sweep", "collapse", "majority")[0] == 0


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it never happened")


@pytest.mark.slow
def test_a_killed_sweep_loses_and_repeats_nothing(cli, tmp_path):
    arguments, path = (
        [*GRID, "--divide", "weights,output", "--bound", "50", "--csv", "s.csv"],
        tmp_path / "s.csv",
    )

    def finished():
        return [row for row in table(path) if row["verdict"] != "unfinished"]

    with subprocess.Popen(
        [sys.executable, "-m", "fpverify", *arguments, "--jobs", "1"], cwd=tmp_path
    ) as process:
        wait_until(lambda: path.exists() and len(finished()) >= 2)
        process.kill()
    before = finished()
    assert len(table(path)) == 8
    cells = json.loads(cli(*arguments, "--json")[1])["cells"]
    assert len(before) < len(cells) == len(table(path)) == 8
    assert table(path)[: len(before)] == before and all(cell["resumed"] for cell in cells[: len(before)])


def test_a_changed_model_is_not_resumed(tmp_path):
    for bias, verdict in ((0, "refuted"), (-100, "proved")):
        data = example("majority")
        data["unembedding"]["bias"][3] = bias
        result = fpverify.sweep("collapse", Decoder.from_json(data), **QUICK | {"cache": tmp_path})
        assert result.rows[0]["verdict"] == verdict


def test_names_stay_text_in_every_table():
    names = ["=1+1", r"\input{x}&<b>%$_"]
    decoder = Decoder.from_json(example("majority") | {"alphabet": names})
    result = fpverify.sweep(
        "recognizes", {"@SUM(1)\n": decoder, " -<i>ü": decoder}, words=[[names[1]]], cache=None
    )
    rows = list(csv.DictReader(io.StringIO(result.to_csv())))
    assert [row["model"] for row in rows] == ["'@SUM(1)\\n", "' -<i>ü"]
    assert rows[0]["witness"] in ("'=1+1", names[1])
    latex = fpverify.sweep("recognizes", {names[1]: decoder}, regex=".+", cache=None).to_latex()
    assert r"\textbackslash{}input\{x\}\&\textless{}b\textgreater{}\%\$\_ &" in latex
    assert result.to_latex().isascii() and "<i>" not in result._repr_html_()


@contextlib.contextmanager
def dask(folder, *arguments):
    """In a folder of its own, so that it shares no file with the client."""
    folder.mkdir()
    command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
    command += ["--dashboard-address", "127.0.0.1:0"]
    environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(folder)}
    with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_local_verdicts(cli, tmp_path):
    (tmp_path / "model.json").write_text(json.dumps(example("majority")))
    asked = {
        "format": "e3m2,e4m2,e3m3",
        "rounding": "nearest-even,up",
        "divide": "weights,output",
        "cache": None,
    }
    with contextlib.ExitStack() as stack:
        found = tmp_path / "address.json"
        stack.enter_context(
            dask(tmp_path / "scheduler", "scheduler", "--port", "0", "--scheduler-file", found)
        )
        wait_until(lambda: found.exists() and found.read_text().rstrip().endswith("}"))
        address = json.loads(found.read_text())["address"]
        workers = [
            stack.enter_context(dask(tmp_path / name, "worker", address, "--nthreads", "1", "--no-nanny"))
            for name in ("one", "two")
        ]

        def kill_a_busy_worker(_):
            if workers[0].poll() is None and psutil.Process(workers[0].pid).children():
                workers[0].kill()

        remote = fpverify.sweep(
            "collapse", "model.json", **asked, scheduler=address, progress=kill_a_busy_worker
        )
        assert workers[0].poll() is not None and workers[1].poll() is None
        (tmp_path / "suite.toml").write_text(
            (ROOT / "docs" / "suites.md").read_text().split("```")[1].removeprefix("toml")
        )
        for reused in (False, True):
            code, out, _ = cli("prove", "suite.toml", "--scheduler", address, "--json")
            assert (code, [claim["reused"] for claim in json.loads(out)["claims"]]) == (0, [reused] * 2)
    local = fpverify.sweep("collapse", "model.json", **asked)
    assert [(r["verdict"], r["bound"]) for r in remote.rows] == [
        (r["verdict"], r["bound"]) for r in local.rows
    ]
    assert {row["verdict"] for row in local.rows} == {"proved", "refuted"}


@pytest.mark.parametrize(
    ("module", "flags", "extra"),
    [
        ("distributed", ["--scheduler", "tcp://127.0.0.1:1"], "dask"),
        ("matplotlib", ["--plot", "s.svg"], "plot"),
        ("jinja2", ["--report", "s.html"], "plot"),
    ],
)
def test_a_missing_extra_gives_its_install_command(cli, monkeypatch, module, flags, extra):
    monkeypatch.setitem(sys.modules, module, None)
    code, out, err = cli(*GRID, *flags)
    assert (code, out) == (2, "") and f'pip install ".[{extra}]"' in err
