"""Model files as people write and save them."""

import json

import numpy as np
import pytest
from helpers import HERE, example

import fpverify
from fpverify import Decoder, limits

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
    (edited("float16", "e4m3fnuz"), 'arithmetic.format is "e4m3fnuz"'),
    (edited("float16", "fp6"), "not the hardware types"),
    (edited('"accept"', '// note\n"accept"'), "it has a comment"),
    (edited('"accept"', '/* note */ "accept"'), "it has a comment"),
    (edited('["a", "b"]', '["a", "b", ]'), "it has a trailing comma"),
    (edited("1.75]}", "1.75],\n}"), "it has a trailing comma"),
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


@pytest.mark.parametrize("number", ["1e39", "1e999", "-1e999", "1" + "0" * 400])
def test_a_numeral_of_any_size_gets_the_warning(cli, tmp_path, number):
    (tmp_path / "m.json").write_text(edited("1.75", number))
    code, out, err = cli("run", "m.json", "ab", "--json")
    infinity = "-inf" if number.startswith("-") else "inf"
    assert (code, json.loads(out)["logits"][0][3]) == (0, infinity)
    assert "unembedding.bias[3] is" in err and f"rounds to {infinity} in float16" in err


def test_groups_nest_sixteen_deep(cli):
    assert cli("run", "majority", "(" * 16 + "ab" + ")^1" * 16)[0] == 0
    assert "16 groups" in cli("run", "majority", "(" * 17 + "ab" + ")" * 17)[2]


def test_a_comma_in_quotes_is_a_letter(cli, tmp_path):
    (tmp_path / "m.json").write_text(edited('["a", "b"]', '[",", "b"]'))
    code, out, _ = cli("recognizes", "m.json", "--words", '",","," b,b ",",","^2', "--up-to", 2, "--json")
    assert (code, json.loads(out)["target"]["words"][:2]) == (0, [[[",", 1]], [[",", 1], ["b", 1]]])
    assert cli("build", "--alphabet", '",",b', "--words", '","', "-o", "built.json")[0] == 0
    assert Decoder.load("built.json").alphabet == (",", "b")


def test_parameters_and_bfloat16_tensors_are_arrays():
    import torch

    keys = {key: value for key, value in example("majority").items() if key not in ("version", "arithmetic")}
    for dtype in (torch.float32, torch.bfloat16):
        embedding = torch.nn.Parameter(torch.tensor(keys["embedding"], dtype=dtype))
        decoder = Decoder.from_arrays(**keys | {"embedding": embedding}, format="e4m3")
        assert decoder.to_json() == example("majority")


@pytest.mark.parametrize("keyword", ["regex", "inputs", "words", "dfa"])
def test_a_function_is_no_language(keyword):
    language = {keyword: str.isalpha} | ({"regex": "a"} if keyword == "inputs" else {})
    with pytest.raises(fpverify.InputError, match=keyword):
        fpverify.recognizes("majority", **language)


def test_python_takes_what_the_command_line_does(tmp_path):
    assert fpverify.collapse("majority", format="e3m2", rounding="up", **HERE).bound == 11
    assert fpverify.run(Decoder.load("majority"), "a", like="torch-float16").to_json()["arithmetic"][
        "products"
    ]
    pair = fpverify.equivalent("majority", rounding="zero", other_format="e3m2", up_to=1, **HERE).to_json()
    assert (pair["arithmetic"]["format"], pair["other_arithmetic"]["format"]) == ("e4m3", "e3m2")
    assert pair["arithmetic"]["rounding"] == pair["other_arithmetic"]["rounding"] == "zero"
    (tmp_path / "dfa.json").write_text(json.dumps(fpverify.language("contains-a", **HERE).to_json()))
    assert fpverify.recognizes("contains-a", dfa=tmp_path / "dfa.json", **HERE).verdict == "proved"


def test_help_tells_the_formats_from_the_hardware_types(cli):
    assert "not the hardware types" in " ".join(cli("run", "--help")[1].split())


@pytest.mark.parametrize("setting", [{"masked": "zero"}, {"block": "4"}])
def test_a_setting_that_the_softmax_does_not_use_is_kept_for_one_that_does(setting, tmp_path):
    fpverify.Decoder.load("contains-a", **setting).save(tmp_path / "m.json")
    assert setting.items() <= fpverify.Decoder.load(tmp_path / "m.json", softmax="online").arithmetic.items()
