import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from helpers import example

import fpverify
from fpverify.runtime import jobs
from fpverify.runtime.supervisor import Limits, call
from fpverify.search.engines import portfolio
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.questions import EQUIVALENT
from fpverify.trusted.kernel.identity import by_identity

ENDLESS = ["recognizes", "contains-a", "--regex", ".*a.*", "--engine", "enumeration"]


def test_a_refutation_as_json_and_its_certificate(cli, tmp_path):
    code, out, err = cli("collapse", "contains-a", "--json", "--certificate", "proof.json")
    answer = json.loads(out)
    assert (code, err, answer["verdict"], answer["up_to"], answer["assumption"]) == (
        1,
        "",
        "refuted",
        None,
        "holds",
    )
    assert list(answer["arithmetic"]) == ["format", "rounding", "sum", "accumulator", "softmax", "divide"]
    assert set(answer["families"][0]) == {"prefix", "loop", "suffix", "from"}
    assert cli("check", "proof.json", "--smtlib", "query.smt2")[0] == 0
    assert (tmp_path / "query.smt2").read_text().endswith("(check-sat)\n")
    saved = json.loads((tmp_path / "proof.json").read_text())
    saved["model"]["arithmetic"]["rounding"] = "up"
    (tmp_path / "proof.json").write_text(json.dumps(saved))
    code, out, _ = cli("check", "proof.json")
    assert (code, out.startswith("The certificate is invalid")) == (1, True)


def test_a_proof_in_sentences(cli):
    code, out, _ = cli("collapse", "majority", "--rounding", "UP")
    assert code == 0
    for phrase in (
        "Proved: Lemma 5.3 with L = 47",
        "e4m3, rounding up",
        "all lengths from 47",
        "a^46",
        "least",
    ):
        assert phrase in out


def test_run(cli):
    code, out, _ = cli("run", "majority", "a^20", "b^30", "--json", "--trace", "--steps", "2")
    answer = json.loads(out)
    assert (code, answer["tokens"], answer["accepted"], len(answer["logits"])) == (
        0,
        ["<sep>", "<sep>"],
        False,
        2,
    )
    assert (answer["trace"][0]["fate"], answer["trace"][0]["at"]) == ("stalls", 16)


def test_other_flags_override_the_second_model_alone(cli):
    code, out, _ = cli(
        "equivalent", "contains-a", "--rounding", "zero", "--other-format", "bfloat16", "--json"
    )
    one, other = (json.loads(out)[key] for key in ("arithmetic", "other_arithmetic"))
    assert (code, one["format"], other["format"], other["rounding"]) == (0, "float16", "bfloat16", "zero")


def test_the_output_of_language_serves_as_a_dfa_file(cli, tmp_path):
    (tmp_path / "dfa.json").write_text(cli("language", "contains-a", "--json")[1])
    assert cli("recognizes", "contains-a", "--dfa", "dfa.json")[0] == 0
    (tmp_path / "words.txt").write_bytes("a\r\n\r\naa\r\nab\r\nba\r\n".encode("utf-16"))
    assert cli("recognizes", "contains-a", "--words-file", "words.txt", "--up-to", 2)[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("collapse contains-b", 'did you mean "contains-a"'),
        ("collapse majority --up-to 5", "needs a bound"),
        ("collapse majority --bound 6 --up-to 5", "at most 5"),
        ("collapse majority --bound 0", "bound is 0"),
        ("collapse majority --steps n", "bounded claim"),
        ("collapse majority --steps 0", "steps is"),
        ("collapse majority --timeout nan", "timeout is"),
        ("collapse majority --memory lots", "memory is"),
        ("collapse majority --engine z3", "engine is"),
        ("collapse majority --rounding nearest", 'did you mean "nearest-'),
        ("collapse majority --certificate no/such/folder.json", "folder does not exist"),
        ("collapse majority --fromat e4m3", "--format"),
        ("assumption majority --over some", "reachable, finite, all"),
        ("recognizes majority", "exactly one"),
        (r"recognizes majority --regex (a)\1", "backreference"),
        ("run majority abc", '"c", which is not in the alphabet'),
        ("run majority a --steps all", "at most"),
        ("check nothing.json", "cannot read"),
    ],
)
def test_bad_usage(cli, arguments, message):
    code, out, err = cli(*arguments.split())
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_certificate_never_replaces_the_model(cli, tmp_path):
    (tmp_path / "m.json").write_text(text := json.dumps(example("majority")))
    assert cli("collapse", "m.json", "--certificate", "./m.json")[0] == 2
    assert (tmp_path / "m.json").read_text() == text


def test_token_names_stay_text_on_the_terminal(cli, tmp_path):
    (tmp_path / "m.json").write_text(
        json.dumps(example("contains-a") | {"alphabet": ["\x1b[2J", "[red]\ud800"]})
    )
    for command in (["collapse"], ["language"], ["run", "[red]\ud800"], ["run", "x"]):
        _, out, err = cli(command[0], "m.json", *command[1:])
        assert "[red]" in out + err
        assert (out + err).replace("\n", "").isprintable()


def test_the_time_limit_ends_in_unknown_with_a_certificate_for_the_horizon_alone(cli, tmp_path):
    code, out, _ = cli(*ENDLESS, "--timeout", 2, "--json", "--certificate", "proof.json")
    answer = json.loads(out)
    assert (code, answer["verdict"], "checked_up_to" in answer) == (3, "unknown", True)
    assert "time limit" in answer["reason"]
    saved = json.loads((tmp_path / "proof.json").read_text())
    assert (saved["verdict"], saved["evidence"]["parts"][-1]["last"]) == ("unknown", answer["checked_up_to"])
    code, _, err = cli(
        "collapse", "majority", "--engine", "invariant", "--timeout", 1, "--certificate", "other.json"
    )
    assert (code, "not written" in err, (tmp_path / "other.json").exists()) == (3, True, False)


def test_the_memory_limit_ends_in_unknown(cli):
    code, out, _ = cli(*ENDLESS, "--memory", "20MiB", "--json")
    assert code == 3
    assert "memory limit" in json.loads(out)["reason"]


def test_a_crash_in_a_worker_is_an_internal_error(cli, monkeypatch):
    monkeypatch.setattr(jobs, "simulate", os.abort)  # called with arguments, which it does not take
    code, out, err = cli("run", "majority", "a")
    assert (code, out, err.startswith("internal error")) == (4, "", True)


def test_evidence_that_fails_the_check_is_an_internal_error(monkeypatch):
    another = Claim(EQUIVALENT, model := fpverify.Decoder.load("majority")._model, other=model)
    monkeypatch.setattr(portfolio, "by_identity", lambda _, part: by_identity(another, part))
    with pytest.raises(fpverify.InternalError, match="rejects"):
        fpverify.equivalent("contains-a", other_format="bfloat16", timeout=None, memory=None)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_progress_shows_on_a_terminal_and_stays_out_of_the_json():
    screen, terminal = os.openpty()
    command = [
        sys.executable,
        "-m",
        "fpverify",
        "collapse",
        "wide-overflow",
        "--engine",
        "saturation",
        "--json",
    ]
    shown = b""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:
            while chunk := reader.read(4096):
                shown += chunk
        assert json.loads(process.stdout.read())["verdict"] == "proved"
    assert b"bounding every sum" in shown or b"checking the evidence" in shown


def test_progress_reaches_the_caller():
    messages = []
    model, word = fpverify.Decoder.load("majority")._model, fpverify.Word((("a", 3),))
    call(jobs.simulate, model, word, 1, False, limits=Limits(60, None), progress=messages.append)
    assert messages == ["simulating 3 letters"]


@pytest.mark.skipif(os.name != "posix", reason="signals")
@pytest.mark.parametrize("number", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_leaves_no_process_and_no_broken_file(tmp_path, number):
    command = [sys.executable, "-m", "fpverify", *ENDLESS, "--certificate", "proof.json"]

    def default_interrupt():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, preexec_fn=default_interrupt
    ) as process:
        while not (children := psutil.Process(process.pid).children()) and process.poll() is None:
            time.sleep(0.05)
        time.sleep(1)
        process.send_signal(getattr(signal, number))
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == {"SIGINT": 130, "SIGTERM": 143, "SIGKILL": -9}[number]
    for child in children:
        with contextlib.suppress(psutil.NoSuchProcess):
            for _ in range(600):
                if child.status() == psutil.STATUS_ZOMBIE:
                    break
                time.sleep(0.05)
            assert child.status() == psutil.STATUS_ZOMBIE
    for path in tmp_path.iterdir():  # what was checked by then
        assert (path.name, fpverify.check(path).valid) == ("proof.json", True)
