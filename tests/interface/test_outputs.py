"""Files that a command writes: none is lost, none replaces an input, and none is left half done."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys

import pytest
from helpers import DATA, HERE, example

import fpverify
from fpverify import files

SUITE = """[[claim]]
name = "c"
model = "../stored.json"
question = "recognizes"
dfa = "../dfa.json"
expect = "refuted"
"""
NAMES = "--alphabet a,b --special <sep>,<eos> --no-compare"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def weights(tmp_path):
    """Fills the folder with models, a suite and a certificate that lead to one another."""
    shutil.copytree(DATA / "releases" / "0dfb8b0" / "files", tmp_path, dirs_exist_ok=True)
    (tmp_path / "suites").mkdir()
    (tmp_path / "suites" / "s.toml").write_text(SUITE)
    fpverify.recognizes(tmp_path / "stored.json", ".*", up_to=1, **HERE).save(tmp_path / "proof.json")
    (path,) = tmp_path.glob("stored.*.safetensors")
    (tmp_path / "link.svg").symlink_to(path)
    return path.name


@pytest.mark.parametrize(
    "line",
    [
        "prove suites --junit suites/s.toml",
        "prove suites --junit stored.json",
        "prove suites --junit dfa.json",
        "prove suites --report WEIGHTS",
        "recognizes stored.json --regex a --certificate WEIGHTS",
        "recognizes stored.json --regex a --smtlib link.svg",
        "recognizes contains-a --dfa dfa.json --certificate ./dfa.json",
        "recognizes contains-a --words-file suite.toml --certificate suite.toml",
        "equivalent contains-a stored.json --report WEIGHTS",
        "collapse contains-a --certificate twice --smtlib twice",
        "check proof.json --smtlib WEIGHTS",
        "check proof.json --smtlib proof.json",
        "sweep language stored.json --csv WEIGHTS",
        "sweep equivalent contains-a --other stored.json --latex WEIGHTS",
        "plot margin stored.json ab -o link.svg",
        "build --alphabet ab --dfa dfa.json -o dfa.json",
        f"import gpt2 {NAMES} -o gpt2/model.safetensors",
        f"import gpt2 {NAMES} -o gpt2/config.json",
    ],
)
def test_no_output_replaces_a_file_that_the_command_reads(cli, tmp_path, weights, line):
    before = contents(tmp_path)
    code, _, err = cli(*line.replace("WEIGHTS", weights).split())
    assert code == 2 and ("also uses it" in err or "would be lost" in err)
    assert contents(tmp_path) == before


def test_python_never_writes_over_the_weights(tmp_path, weights):
    decoder, before = fpverify.Decoder.load(tmp_path / "stored.json"), contents(tmp_path)
    verdict = fpverify.recognizes(decoder, ".*", up_to=1, **HERE)
    writers = (
        decoder.save,
        verdict.save,
        lambda path: fpverify.export_smtlib(verdict, path),
        lambda path: fpverify.write_report(verdict, path),
        lambda path: fpverify.sweep("language", decoder, csv=path, cache=None),
    )
    for write in writers:
        with pytest.raises(fpverify.InputError, match="also uses it"):
            write(tmp_path / weights)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("line", "written"),
    [
        ("collapse contains-a --certificate c.json --smtlib q.smt2", ["c.json", "q.smt2"]),
        ("recognizes contains-a --regex b --json --certificate c.json", ["c.json"]),
        ("sweep collapse majority --no-cache --latex t.tex", ["t.tex"]),
        ("prove s.toml --no-certificates --report r.html", ["r.html"]),
    ],
)
@pytest.mark.sampled
def test_a_closed_pipe_loses_no_file(tmp_path, line, written):
    (tmp_path / "s.toml").write_text(
        '[[claim]]\nname="c"\nmodel="majority"\nquestion="run"\nword="a"\nexpect="accepted"'
    )
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "fpverify", *line.split()], cwd=tmp_path, stdout=writer, stderr=writer
    )
    os.close(writer)
    assert done.returncode == 141
    assert all((tmp_path / name).stat().st_size for name in written)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_a_replaced_file_keeps_its_mode(tmp_path, mode):
    (path := tmp_path / "proof.json").write_text("old")
    path.chmod(mode)
    files.write_text(path, "new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


def test_a_path_that_ends_in_a_slash_is_a_folder(cli, tmp_path):
    code, _, err = cli("collapse", "contains-a", "--certificate", "proofs/")
    assert (code, "names a folder" in err, list(tmp_path.iterdir())) == (2, True, [])
    assert cli("collapse", "contains-a", "--smtlib", "queries/")[0] == 1
    assert (tmp_path / "queries" / "query-0001.smt2").is_file()


@pytest.mark.parametrize(
    "line",
    [
        "run LONG a",
        "check LONG",
        "prove LONG",
        "collapse majority --certificate LONG",
        "recognizes majority --dfa LONG",
        "plot margin majority a -o LONG.svg",
        "import LONG/ -o m.json",
    ],
)
def test_a_name_that_is_too_long_is_bad_input(cli, line):
    code, _, err = cli(*line.replace("LONG", "n" * 300).split())
    assert (code, err.count("\n")) == (2, 1)


def test_the_longest_name_can_be_written(tmp_path):
    files.write_text(path := tmp_path / ("ü" * 127), "text")
    assert path.read_text() == "text"


def test_an_interrupted_write_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / "proof.json").write_text("old")
    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        files.write_text(tmp_path / "proof.json", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_next_write_removes_a_killed_writers_draft_but_not_a_living_ones(tmp_path):
    program = "import os; from fpverify import files; os.fsync = lambda _: (print(flush=True), input())\n"
    program += "files.write_text('m.json', 'first')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, **pipes) as writer:
        writer.stdout.readline()
        files.write_text(tmp_path / "m.json", "second")
        assert len(list(tmp_path.iterdir())) == 2
        writer.send_signal(signal.SIGKILL)
    files.write_json(tmp_path / "m.json", example("majority"))
    assert [json.loads(path.read_text()) for path in tmp_path.iterdir()] == [example("majority")]
