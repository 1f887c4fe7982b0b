import itertools
import json
import re

import pytest
from helpers import HERE, decide
from reference import Reference

import fpverify
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.questions import RECOGNIZES

LANGUAGES = [
    ("ab", "aabaab", "finite"),
    ("ab", "", "finite"),
    ("ab", "(?!)", "finite"),
    ("abc", "[ab]{1,4}c?|cc", "finite"),
    ("ab", "(?!(a|b|ab|aab)$).*", "cofinite"),
    ("a", ".*", "cofinite"),
    ("abc", "(?=.*a)(?=.*b).*", "letter-set"),
    ("abc", "a+|[bc]*|(?=.*a)(?=.*b)[ab]*", "letter-set"),
    ("abc", "(abc)*", "cyclic"),
    ("ab", "(..)*", "cyclic"),
    ("ab", "(aab)*a|(?=(...)*b)(.a.)*", "cyclic"),
]


@pytest.mark.parametrize(("alphabet", "regex", "construction"), LANGUAGES)
@pytest.mark.sampled
def test_a_built_decoder_has_the_papers_shape_and_the_language(alphabet, regex, construction):
    built = fpverify.build(alphabet, regex, **HERE)
    data = built.decoder.to_json()
    assert (built.construction, built.verdict.verdict, built.verdict.up_to) == (construction, "proved", None)
    assert [layer.get("heads", 1) for layer in data["layers"]] == [1, 1]
    assert ("positions" in data) == (construction == "cyclic")
    reference = Reference(data)
    for word in itertools.islice(reference.words(0, 3), 15):
        assert (reference.output(word) == ("<eos>",)) == bool(re.fullmatch(regex, "".join(word)))
    for word in ["aabaab", "abaaaa", "abc" * 99, "ab" * 500, "aab" * 50 + "a", "b" * 300 + "a"]:
        if set(word) <= set(alphabet):
            assert fpverify.run(built.decoder, word).accepted == bool(re.fullmatch(regex, word))
    assert fpverify.assumption(built.decoder, **HERE).verdict == "proved"
    assert decide(Claim(RECOGNIZES, built.decoder._model, regex=regex)).verdict == "proved"


@pytest.mark.parametrize(
    "arithmetic",
    [
        {"format": "float16"},
        {"format": "bfloat16", "softmax": "shifted"},
        {"sum": "pairwise"},
        {"accumulator": "float32"},
    ],
    ids=str,
)
@pytest.mark.parametrize("regex", ["aab|b", ".*a.*", "(ab)*"])
@pytest.mark.sampled
def test_the_given_arithmetic_is_used(regex, arithmetic):
    assert (
        arithmetic.items()
        <= fpverify.build("ab", regex, arithmetic=arithmetic, **HERE).decoder.arithmetic.items()
    )


def test_longer_words_take_more_precision():
    formats = [fpverify.build("ab", f"a{{{n}}}", **HERE).decoder._model.arithmetic.format for n in (1, 6, 20)]
    assert formats[0].bits < formats[1].bits < formats[2].bits


def test_the_variant_with_inf_gives_up_the_assumption():
    decoder = fpverify.build("abc", "(?=.*a)(?=.*b).*", construction="letter-set-inf", **HERE).decoder
    assert fpverify.assumption(decoder, **HERE).details["offence"]["score"] == "-inf"
    assert [head.fate for head in fpverify.run(decoder, "cab", trace=True).trace[1:]] == ["overflows"] * 2


def test_build_writes_the_model_and_its_proof(cli, tmp_path):
    code, out, _ = cli(
        "build",
        "--alphabet",
        "yes,no",
        "--words",
        "yes no,ε",
        "-o",
        "m.json",
        "--certificate",
        "c.json",
        "--json",
    )
    assert (code, json.loads(out)["construction"]) == (0, "finite")
    assert cli("check", "c.json")[0] == 0
    assert [fpverify.run(tmp_path / "m.json", word).accepted for word in ("yes no", "", "no yes")] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("--regex a*b*", "not finite, co-finite, letter-set or cyclic"),
        ("--regex aabaab --format e3m2", "cannot be proved in e3m2"),
        ("--regex .*a.* --format e4m3 --rounding up", "cannot be proved"),
        ("--regex (ab)* --construction letter-set", "not letter-set"),
        ("--regex a{100}", "limit"),
        ("--words abc", "not in the alphabet"),
        ("--regex a --alphabet aa", "duplicate"),
    ],
)
def test_build_says_why_not_and_writes_nothing(cli, tmp_path, arguments, reason):
    code, _, err = cli("build", "--alphabet", "ab", "-o", "m.json", *arguments.split())
    assert (code, reason in err, list(tmp_path.iterdir())) == (2, True, [])
