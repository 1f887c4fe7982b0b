import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import HERE, ROOT, example

import fpverify

CLAIM = '[[claim]]\nname = "first"\nmodel = "m.json"\nquestion = "recognizes"\nregex = ".*a.*"\nexpect = "proved"\n'
REFUTED = (
    '[[claim]]\nname = "<b>&\\u001b[red]"\nmodel = "contains-a"\nquestion = "collapse"\nexpect = "refuted"\n'
)


@pytest.fixture
def suite(tmp_path):
    (tmp_path / "m.json").write_text(json.dumps(example("contains-a")))

    def write(text):
        (tmp_path / "suite.toml").write_text(text)
        return "suite.toml"

    return write


def claims(cli, *arguments):
    code, out, _ = cli("prove", *arguments, "--json")
    return code, json.loads(out)["claims"]


def test_an_expected_refutation_passes_and_names_stay_text(cli, suite, tmp_path):
    code, out, _ = cli("prove", suite(CLAIM + REFUTED), "--junit", "report.xml")
    assert (code, out.splitlines()[-1]) == (0, "2 passed, 0 failed")
    assert "<b>&\\x1b[red]" in out
    assert [case.get("name") for case in ElementTree.parse(tmp_path / "report.xml").iter("testcase")] == [
        "first",
        "<b>&\\x1b[red]",
    ]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (CLAIM.replace('"proved"', '"refuted"'), "expected refuted, but it is proved"),
        (CLAIM + 'engine = "enumeration"\ntimeout = 1\n', "it is unknown"),
        (CLAIM + 'shows = { method = "magic" }\n', 'shows.method is "magic"'),
        (CLAIM.replace('model = "m.json"', 'build = { alphabet = "ab", regex = "a*b*" }'), "not built"),
        ("# nothing yet\n", "no claims"),
    ],
    ids=["surprise", "unknown", "shows", "build", "empty"],
)
@pytest.mark.sampled
def test_what_fails(cli, suite, tmp_path, text, problem):
    code, (claim,) = claims(cli, suite(text), "--junit", "report.xml")
    assert (code, claim["passed"], problem in claim["problem"]) == (1, False, True)
    assert len(list(ElementTree.parse(tmp_path / "report.xml").iter("failure"))) == 1


def test_certificates_are_reused_only_for_the_same_claim_and_model(cli, suite, tmp_path):
    path = suite(CLAIM)
    assert [claims(cli, path)[1][0]["reused"] for _ in range(2)] == [False, True]
    (saved,) = (tmp_path / ".fpverify_cache").iterdir()
    proof = saved.read_text()

    def served_from_the_old_proof():
        """Even under the file name that the changed claim looks for."""
        claims(cli, path)
        for file in (tmp_path / ".fpverify_cache").iterdir():
            file.write_text(proof)
        code, (claim,) = claims(cli, path)
        return code == 0 or claim["reused"]

    suite(CLAIM.replace(".*a.*", "a.*"))
    assert not served_from_the_old_proof()
    suite(CLAIM)
    (tmp_path / "m.json").write_text(json.dumps(example("contains-a")).replace("1.75", "9"))
    assert not served_from_the_old_proof()


@pytest.mark.slow
def test_a_damaged_certificate_is_replaced(cli, suite, tmp_path):
    claims(cli, suite(CLAIM))
    (saved,) = (tmp_path / ".fpverify_cache").iterdir()
    for damaged in (json.dumps(json.loads(saved.read_text()) | {"evidence": {}}), "{"):
        saved.write_text(damaged)
        code, (claim,) = claims(cli, "suite.toml")
        assert (code, claim["reused"]) == (0, False)
    assert fpverify.check(saved, **HERE).valid


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLAIM.replace("regex", "regexp"),
            'claim 1 ("first"): it has the unknown key "regexp"; did you mean "regex"?',
        ),
        (CLAIM.replace('expect = "proved"\n', ""), 'lacks the required key "expect"'),
        (CLAIM.replace('"proved"', '"open"'), 'expect is "open"'),
        (
            CLAIM + 'inputs = "a{3}"\nup_to = 2\n',
            'claim 1 ("first"): inputs is "a{3}", which matches no word',
        ),
        (CLAIM.replace(".*a.*", "(a)\\\\1"), "backreference"),
        (CLAIM + "shows" + ".a" * 2000 + " = 1\n", "nested too deeply"),
        (CLAIM.replace("m.json", "m" * 300), "there is no such file"),
        (CLAIM.replace('"proved"', '"accepted"'), "must be proved, refuted or unknown"),
        (CLAIM + "bound = 3\n", 'the key "bound", which recognizes does not take'),
        (CLAIM + 'format = "e9m9"\n', 'format is "e9m9"'),
        (CLAIM + "up_to = 1\nup-to = 2\n", "two spellings"),
        (CLAIM.replace("m.json", "gone.json"), "model: gone.json: there is no such file"),
        (CLAIM.replace(".*a.*", "(a"), "the regex"),
        (CLAIM * 2, 'claim 2 ("first"): name is that of an earlier claim'),
        (CLAIM.replace("[[claim]]", "[[claims]]"), 'did you mean "claim"?'),
        ("version = 2\n" + CLAIM, "upgrade"),
        (CLAIM[:-5], "not valid TOML"),
    ],
    ids=lambda value: "" if "[[" in value else value[:30],
)
def test_a_bad_suite_names_the_claim_and_the_key(cli, suite, text, message):
    code, out, err = cli("prove", suite(text))
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_suite_saved_on_windows(cli, suite, tmp_path):
    (tmp_path / "suite.toml").write_bytes(CLAIM.replace("\n", "\r\n").encode("utf-16"))
    assert cli("prove", ".")[0] == 0


def test_pytest_collects_one_test_for_each_claim(suite, tmp_path):
    suite(CLAIM + REFUTED.replace('"refuted"', '"proved"'))
    (tmp_path / "settings.toml").write_text("unrelated = true\n")
    (tmp_path / "tokens.toml").write_text('[[claims]]\nname = "issuer"\n[[claim]]\nquestion = "Who?"\n')
    (tmp_path / "suite.toml").rename(tmp_path / "suite.TOML")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-rA"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "PASSED suite.TOML::first" in done.stdout
    assert "1 failed, 1 passed" in done.stdout
    assert "expected proved, but it is refuted" in done.stdout


@pytest.mark.slow
def test_the_papers_suite_fails_when_one_weight_changes_the_language(cli, tmp_path):
    shutil.copytree(ROOT / "proofs", tmp_path / "proofs")
    path = tmp_path / "proofs" / "models" / "finite.json"
    data = json.loads(path.read_text())
    weights = data["layers"][1]["ffn"][-1]["weight"][-1]
    assert weights[0] == 1
    weights[0] = 0
    path.write_text(json.dumps(data))
    code, results = claims(cli, "proofs/lemma-5-4.toml")
    failed = [(claim["name"], claim["answer"]) for claim in results if not claim["passed"]]
    assert (code, failed) == (1, [("ours: the same language from a saved file", "refuted")])


def test_random_heads_break_the_assumption_over_finite_vectors():
    random, data = np.random.default_rng(0), example("two-layer", format="float16")
    for _ in range(100):
        head = {name: {"weight": random.normal(size=(2, 2)) / 2**0.5} for name in ("query", "key", "value")}
        decoder = fpverify.Decoder.from_json(data | {"layers": [head]})
        assert fpverify.assumption(decoder, over="finite", **HERE).verdict == "refuted"


def test_a_folder_has_its_suites_in_any_letter_case(cli, suite, tmp_path):
    (tmp_path / "B.TOML").write_text(REFUTED.replace('"refuted"', '"proved"'))
    suite(CLAIM)
    code, found = claims(cli, ".")
    assert (code, [(claim["suite"], claim["passed"]) for claim in found]) == (
        1,
        [("B.TOML", False), ("suite.toml", True)],
    )


def test_an_open_case_passes_until_it_is_decided(cli, suite):
    open_case = CLAIM.replace('"proved"', '"unknown"')
    assert claims(cli, suite(open_case + 'engine = "pumping"\n'))[0] == 0
    code, (claim,) = claims(cli, suite(open_case))
    assert (code, claim["problem"]) == (1, "expected unknown, but it is proved")


def test_a_dfa_is_found_beside_the_suite(tmp_path):
    (tmp_path / "m.json").write_text(json.dumps(example("contains-a")))
    (tmp_path / "suite.toml").write_text(CLAIM.replace('regex = ".*a.*"', 'dfa = "dfa.json"'))
    for accepting, passes in (([1], True), ([0], False)):
        dfa = {"start": 0, "accepting": accepting, "next": [{"a": 1, "b": 0}, {"a": 1, "b": 1}]}
        (tmp_path / "dfa.json").write_text(json.dumps(dfa))
        assert fpverify.prove(tmp_path / "suite.toml", certificates=tmp_path / "cache").passed == passes


def test_a_suite_derives_the_other_model_as_the_question_does(tmp_path):
    asked = {"softmax": "online", "other_softmax": "shifted", "up_to": 2}
    entry = asked | {"name": "c", "model": "contains-a", "question": "equivalent", "expect": "proved"}
    (tmp_path / "s.toml").write_text(
        "[[claim]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in entry.items())
    )
    expected = fpverify.equivalent("contains-a", **asked).to_json()["other_arithmetic"]
    assert json.dumps(expected) in json.dumps(
        fpverify.prove(tmp_path / "s.toml", certificates=None).to_json()
    )
