"""Model files as people write and save them."""

import json

import numpy as np
import pytest
from helpers import example

import fpverify
from fpverify import Decoder, files, limits

CLEAN = json.dumps(example("contains-a"), indent=1)


def edited(old, new):
    text = json.dumps(example("contains-a"))
    assert old in text
    return text.replace(old, new, 1)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("float16", "Float16").replace("nearest-even", "Nearest-Even").encode(),
        CLEAN.replace('"version": 1', '"version": 1.0').encode(),
    ],
    ids=["bom", "utf-16", "utf-16-be", "crlf", "case", "version"],
)
def test_saved_forms_read_like_the_clean_file(tmp_path, data):
    (tmp_path / "model.json").write_bytes(data)
    assert Decoder.load(tmp_path / "model.json").to_json() == example("contains-a")


BAD_FILES = [
    (
        edited('"key": {"weight": [[1.0, 0.0]]}', '"key": {"weight": [[1, 0, 0]]}'),
        "layers[0].key.weight has 3 columns, but the model's width is 2",
    ),
    (edited("[-128.0, 0.0]", "[-128.0]"), "embedding[1] has 1 columns"),
    (edited("[-128.0, 0.0], ", ""), "embedding has 3 rows, but the vocabulary has 4 tokens"),
    (edited('"bias": [1.0]', '"bias": [1, 2]'), "layers[0].query.bias has 2 entries"),
    (edited('"query"', '"heads": 2, "query"'), "layers[0].heads is 2, but it must divide"),
    (edited('"query"', '"qeury"'), 'layers[0] has the unknown key "qeury"; did you mean "query"?'),
    (edited('"rounding"', '"roundin"'), 'arithmetic has the unknown key "roundin"; did you mean "rounding"?'),
    (edited('"bias": [1.0]', '"bias": [1], "bias": [2]'), 'layers[0].query has the duplicate key "bias"'),
    (edited('"accept": ["<eos>"], ', ""), 'lacks the required key "accept"'),
    (edited('["a", "b"]', '["a", "<sep>"]'), 'special[0] is "<sep>", a duplicate of alphabet[1]'),
    (
        edited('"separator": "<sep>"', '"separator": "a"'),
        'separator is "a", but it must be one of the special',
    ),
    (edited("-128.0", "true"), "embedding[1][0] is true, but it must be a number"),
    (edited("-128.0", '"-128"'), 'embedding[1][0] is "-128", but it must be a number'),
    (edited("float16", "e4m3fn"), 'arithmetic.format is "e4m3fn"'),
    (edited('"sum"', '"accumulator": "bfloat16", "sum"'), "must not be narrower"),
    (
        edited('"version": 1', '"version": 2, "new": 1'),
        "version is 2, but this release reads model files up to version 1",
    ),
    (edited("-128.0", "9" * 5000), "more digits"),
    (CLEAN[:200], "cut off"),
    ("", "empty"),
    ("[]", "must be an object"),
    ("[" * 100000, "nested deeper"),
]


@pytest.mark.parametrize(("text", "message"), BAD_FILES, ids=[message[:40] for _, message in BAD_FILES])
def test_a_bad_file_gets_one_message(cli, tmp_path, text, message):
    (tmp_path / "model.json").write_text(text)
    code, out, err = cli("collapse", "model.json")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("error: model.json: ")
    assert message in err


def test_a_file_past_the_size_limit_is_refused(cli, tmp_path):
    with open(tmp_path / "big.json", "wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    code, _, err = cli("run", "big.json", "a")
    assert code == 2
    assert "larger than the limit" in err


def test_a_weight_that_rounds_to_inf_gets_a_warning(cli):
    code, out, err = cli("run", "contains-a", "a", "--format", "e3m2", "--json")
    assert (code, json.loads(out)["accepted"]) == (0, True)
    assert err.startswith("warning: embedding[1][0] is -128, which rounds to -inf in e3m2")


def test_the_accumulator_follows_the_format_unless_it_is_named():
    assert Decoder.load("contains-a", format="float32").arithmetic["accumulator"] == "float32"
    assert Decoder.load("wide-overflow", format="e5m4").arithmetic["accumulator"] == "float32"


def test_arrays_make_the_same_decoder_as_the_file(tmp_path):
    decoder = Decoder.from_arrays(
        alphabet="ab",
        special=("<sep>", "<eos>"),
        separator="<sep>",
        accept=["<eos>"],
        format="float16",
        embedding=np.array([[0, 0], [-128, 0], [0, 1], [0, 0]], np.float32),
        layers=[
            {
                "query": {"weight": np.zeros((1, 2)), "bias": np.ones(1)},
                "key": np.eye(1, 2),
                "value": np.diag([0, 1]),
            }
        ],
        unembedding={"weight": [[0, 0], [0, 0], [0, 1], [0, 0]], "bias": [0, 0, 0, np.float64(1.75)]},
    )
    decoder.save(tmp_path / "saved.json")
    assert Decoder.load(tmp_path / "saved.json").to_json() == example("contains-a")


def test_a_misspelt_keyword_is_not_ignored():
    with pytest.raises(TypeError, match="up_to"):
        fpverify.collapse("contains-a", upto=3)
    with pytest.raises(fpverify.InputError, match="rounding"):
        Decoder.load("contains-a", roundng="up")


def test_an_interrupted_write_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / "proof.json").write_text("old")
    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        files.write_text(tmp_path / "proof.json", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
