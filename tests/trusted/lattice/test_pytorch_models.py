"""A verdict about a model that stands for PyTorch holds of that model, or says which order of summation it is for."""

import ctypes
import ctypes.util
import dataclasses
import json
import math
import platform

import numpy as np
import pytest
import torch
from helpers import DATA, HERE, example, model_of, one_head
from reference import Reference
from torch import nn

import fpverify
from fpverify import Decoder, InputError
from fpverify.trusted.kernel.boxes import BoxForward
from fpverify.trusted.kernel.stretches import Stretches
from fpverify.trusted.lattice.blocks import ZonotopeForward
from fpverify.trusted.lattice.zonotopes import Zonotope
from fpverify.trusted.model.decoder import Affine, Leeway, Norm

NAMES = {"alphabet": "a,b", "special": "<sep>,<eos>", "separator": "<sep>", "accept": "<eos>"}


def no_layers(embedding, classifier, **keys):
    tokens = {"version": 1, "alphabet": ["a"], "special": [], "arithmetic": {"format": "float32"}}
    return tokens | {"embedding": [embedding], "layers": [], "classifier": classifier} | keys


def order_detector(**keys):
    """From left to right the ones are lost against 2**24, so the logit is -1. With the ones first, it is 3."""
    row = [2.0**24, 1, 1, 1, 1, -(2.0**24)]
    return Decoder.from_json(no_layers([1] * len(row), {"weight": [row], "bias": [-1]}, **keys))


@pytest.mark.parametrize("keys", [{"pytorch": {}}, {"arithmetic": {"like": "torch-float32"}}])
def test_what_holds_in_one_order_alone_is_not_called_proved(keys, tmp_path):
    order_detector(**keys).save(tmp_path / "m.json")
    found = fpverify.recognizes(tmp_path / "m.json", "(?!)")
    result = found.to_json()
    assert (result["verdict"], result["any_kernel"], result["checked_up_to"]) == ("unknown", True, 0)
    assert (result["stated_order_holds"], result["stated_order_up_to"]) == (True, None)
    assert "For sequential sums alone" in str(found) and "proved" not in str(found).lower()

    stated = fpverify.recognizes(tmp_path / "m.json", "(?!)", any_kernel=False)
    assert str(stated).startswith("Proved (for sequential sums): ")
    assert "Proved (for sequential sums): " in str(fpverify.check(stated.certificate()))


def test_a_model_that_stands_for_nothing_is_asked_in_its_own_order():
    assert str(fpverify.recognizes(order_detector(), "(?!)", **HERE)).startswith("Proved: ")


def test_the_default_reaches_the_command_line_suites_and_sweeps(cli, tmp_path):
    order_detector().save("m.json")
    asked = ["m.json", "--regex", "(?!)", "--like", "torch-float32"]
    assert [cli("recognizes", *asked, *flag)[0] for flag in ([], ["--no-any-kernel"])] == [3, 0]

    for resumed in (False, True):
        code, out, _ = cli("sweep", "recognizes", *asked, "--json")
        (cell,) = json.loads(out)["cells"]
        assert (code, cell["verdict"], cell["stated_order_holds"], cell["resumed"]) == (
            3,
            "unknown",
            True,
            resumed,
        )
    assert "proved (for sequential sums)" in cli("sweep", "recognizes", *asked, "--no-any-kernel")[1]

    entry = '[[claim]]\nmodel="m.json"\nlike="torch-float32"\nquestion="recognizes"\nregex="(?!)"\n'
    suite = f'{entry}name="any"\nexpect="unknown"\n{entry}name="one"\nany_kernel=false\nexpect="proved"'
    (tmp_path / "s.toml").write_text(suite)
    code, out, _ = cli("prove", "s.toml")
    assert code == 0 and "proved (for sequential sums)" in out


@pytest.mark.parametrize("question", ["collapse", "assumption", "language", "equivalent"])
def test_a_question_with_no_form_for_any_kernel_names_the_order(question):
    found = getattr(fpverify, question)(order_detector(pytorch={}))
    assert not found.to_json()["any_kernel"] and str(found).startswith("Proved (for sequential sums): ")


def test_a_bounded_collapse_is_about_any_kernel():
    found = fpverify.collapse(order_detector(pytorch={}), bound=1, up_to=3)
    assert (found.verdict, found.details["stated_order_up_to"]) == ("unknown", 3)


def test_the_assumption_is_not_said_to_hold_for_any_kernel_because_it_does_for_one():
    """The score is 2e38 - 2e38 + 2e38, which overflows in another order."""
    data = one_head({"format": "float32"}, [1, 1, 1], [0, 0, 0], 1, pytorch={})
    query = {"weight": [[2e38, 0, 0], [-2e38, 0, 0], [2e38, 0, 0]]}
    data["layers"][0] |= {"query": query, "key": {"weight": [[1, 0, 0]] * 3}}
    asked = (
        fpverify.collapse(Decoder.from_json(data), bound=1, up_to=3, any_kernel=x) for x in (None, False)
    )
    assert [found.assumption for found in asked] == ["unknown", "holds"]


def test_a_built_decoder_with_a_preset_names_the_order():
    built = fpverify.build("ab", formula="#[a] > 0", arithmetic={"like": "torch-float16"}, **HERE)
    assert (
        str(built.verdict).startswith("Proved (for sequential sums)") and "pytorch" in built.decoder.to_json()
    )


def test_a_witness_from_the_stated_order_brings_none_of_its_horizon():
    """The lattice takes no hard attention, so only the stated order has a horizon."""
    data = json.loads((DATA / "networks" / "majority-1x16.json").read_text()) | {"pytorch": {}}
    data["layers"][0]["hard"] = "rightmost"
    decoder = Decoder.from_json(data)
    found = fpverify.recognizes(decoder, formula="#[a] > #[b]")
    stated = fpverify.recognizes(decoder, formula="#[a] > #[b]", any_kernel=False)
    assert stated.shortest and (found.verdict, found.checked_up_to, found.shortest) == (
        "refuted",
        None,
        False,
    )
    assert found.details["stated_order_up_to"] == stated.checked_up_to
    assert fpverify.check(found.certificate()).verdict.checked_up_to is None


# The family of kernels


def holds(bounds, values):
    values = values.double().numpy() if isinstance(values, torch.Tensor) else np.array(values)
    return bool((np.abs(values - bounds.centre) <= bounds.radius).all())


def embedded(data):
    return ZonotopeForward(model_of(data, format="bfloat16"), True).embedded(np.array([0]), np.array([0]))


def test_a_tie_between_a_token_and_its_position_may_go_either_way():
    assert holds(embedded(no_layers([1], {"weight": [[1]]}, positions=[[2.0**-8]])), [[1], [1 + 2.0**-7]])


def test_a_weight_that_the_format_does_not_hold_may_stay_as_it_is():
    """Rounded, the token's vector and the position's cancel."""
    data = no_layers([1 + 2.0**-9], {"weight": [[1]]}, positions=[[-1]])
    assert [holds(embedded(data | keys), [[2.0**-9]]) for keys in ({"pytorch": {}}, {})] == [True, False]


def begun(dtype, leeway, x, **changes):
    model = Decoder.load(DATA / "networks" / "majority-1x16.json", like=f"torch-{dtype}")._model
    rounded = model.convert(lambda _, values: torch.tensor(values).to(getattr(torch, dtype)).double().numpy())
    forward = ZonotopeForward(dataclasses.replace(rounded, pytorch=leeway, **changes), True)
    forward.ledger.begin(point := Zonotope.around(x.double().numpy(), np.zeros(x.shape)))
    return forward, point


WRITTEN_OUT = {
    "gelu-tanh": lambda x: (
        0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * torch.pow(x, 3))))
    ),
    "gelu": lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2))),
    "silu": lambda x: x * torch.sigmoid(x),
}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", WRITTEN_OUT)
def test_an_activation_may_be_rounded_step_by_step(dtype, name):
    every_value = torch.arange(-(2**15), 2**15).to(torch.int16).view(getattr(torch, dtype))
    x = every_value[every_value.abs() < 200][:, None]
    found = [begun(dtype, leeway, x) for leeway in (Leeway(fused=True), None)]
    assert [holds(f.ops.smooth(point, name), WRITTEN_OUT[name](x)) for f, point in found] == [True, False]


def test_a_norm_may_be_rounded_step_by_step():
    torch.manual_seed(0)
    x, gain = torch.randn(4000, 4).bfloat16(), torch.randn(4).bfloat16()
    theirs = gain * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5))
    norm = Norm(False, 1e-5, gain.double().numpy())
    found = [begun("bfloat16", leeway, x) for leeway in (Leeway(), Leeway(fused=True))]
    assert [holds(forward.norm(norm, point), theirs) for forward, point in found] == [True, False]


def test_a_merged_factor_may_be_rounded_on_its_own():
    torch.manual_seed(0)
    x, weight, factor = torch.randn(2000, 1).bfloat16(), torch.randn(200, 1).bfloat16(), 0.3
    theirs = nn.functional.linear(x * factor, weight) * factor * factor
    merged = Affine((weight.double() * factor**3).bfloat16().double().numpy())
    found = [begun("bfloat16", leeway, x) for leeway in (Leeway(roundings=6), Leeway())]
    assert [holds(forward.affine(merged, point), theirs) for forward, point in found] == [True, False]


def test_a_value_may_overflow_before_its_factor_is_applied():
    sound = []
    for stretch in (1, 64):
        forward, point = begun("float16", Leeway(stretch=stretch), torch.tensor([[2000.0]]))
        forward.affine(Affine(np.ones((1, 1))), point)
        sound.append(bool(forward.ledger.sound.all()))
    assert sound == [True, False]


def test_sinusoids_may_be_worked_out_in_float32():
    positions = np.arange(1024)
    angles = torch.tensor(positions).float()[:, None] * torch.exp(
        torch.arange(0, 16, 2) * (-math.log(10000) / 16)
    )
    theirs = torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)
    found = []
    for leeway in (Leeway(), None):
        forward, _ = begun("float32", leeway, theirs, sinusoid_base=10000.0, embedding=np.zeros((4, 16)))
        found.append(holds(forward.embedded(0 * positions, positions), theirs))
    assert found == [True, False]


def test_a_parallel_layer_may_add_its_parts_in_any_order():
    """The block's result and the heads' cancel, so the input, 1, survives only if it is added last."""
    data = example("contains-a", format="bfloat16")
    data["layers"][0] |= {"parallel": True, "ffn": [{"weight": [[0, 0], [0, 0]]}]}
    found = []
    for keys in ({"pytorch": {}}, {}):
        forward = ZonotopeForward(model_of(data | keys), True)
        x, fed = (Zonotope.around(np.array([[first, 0.0]]), np.zeros((1, 2))) for first in (1, 1024))
        forward.ledger.begin(x)
        forward._fed = lambda *_, fed=fed: fed
        found.append(holds(forward.finish(0, x, fed.times(-1).reshape(1, 1, 2)), [[0, 0], [1, 0]]))
    assert found == [True, False]


@pytest.mark.parametrize(("size", "verdict"), [(1e10, "proved"), (1e30, "unknown")])
def test_a_score_that_the_mask_hides_may_overflow(size, verdict):
    """Only `a` has a query and only <sep> has a key, so their score is never visible."""
    data = one_head({"format": "float32"}, [0, 0, size], [0, 0, 0], -1, pytorch={})
    data["embedding"][0][1] = data["embedding"][1][1] = size
    data["layers"][0] |= {"query": {"weight": [[0, 1, 0]]}, "value": {"weight": [[0, 0, 0]] * 3}}
    queries, keys = torch.tensor([[size], [0]]), torch.tensor([[0], [size]])
    scores = queries @ keys.T + nn.Transformer.generate_square_subsequent_mask(2)
    assert bool(scores.softmax(-1).isnan().any()) == (verdict == "unknown")
    assert fpverify.recognizes(Decoder.from_json(data), ".*", up_to=2, **HERE).verdict == verdict


# Heads whose scores are all -inf


class Head(nn.Module):
    def __init__(self, is_written_out):
        super().__init__()
        self.is_written_out, self.embedding = is_written_out, nn.Embedding(4, 4)
        self.query, self.key, self.value, self.head = (nn.Linear(4, 4) for _ in range(4))

    def forward(self, ids):
        x = self.embedding(ids)
        q, k, v = self.query(x), self.key(x), self.value(x)
        if not self.is_written_out:
            return self.head(x + nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True))
        mask = torch.full((ids.shape[1], ids.shape[1]), -torch.inf).triu(1)
        return self.head(x + (q @ k.mT + mask).softmax(-1) @ v)


@pytest.mark.parametrize("is_written_out", [False, True])
def test_an_import_gives_for_such_a_head_what_its_module_gives(is_written_out):
    torch.manual_seed(0)
    module = Head(is_written_out)
    data = fpverify.from_module(module, **NAMES).to_json()
    for name, bias in ("query", 1e30), ("key", -1e30):
        data["layers"][0][name]["bias"] = [bias] * 4
        getattr(module, name).bias.data.fill_(bias)
    theirs = module(torch.tensor([[0, 2]]))[0, -1].detach()
    assert bool(theirs.isnan().all()) == is_written_out
    assert np.allclose(
        fpverify.run(Decoder.from_json(data), "a").logits[0], theirs, atol=1e-6, equal_nan=True
    )


def all_masked(**settings):
    """`b` scores -inf, and there is no separator. Every value is 1, and only a head that gives about 0 accepts."""
    data = one_head({"format": "e4m3"} | settings, [0, -240, 0], [1, 1, 1], 0, query=240)
    del data["separator"]
    return data | {"unembedding": {"weight": [[0, 0, 0]] * 3 + [[0, 0, -1]], "bias": [-8, -8, 0, 0.125]}}


@pytest.mark.parametrize("like", ["torch-float32", "torch-bfloat16", "flash-bfloat16"])
def test_under_a_preset_such_a_head_gives_what_pytorch_gives(like):
    data = all_masked() | {"arithmetic": {"like": like}}
    data["embedding"][1][0] = -1e38
    keys, values = torch.full((1, 2, 1), -torch.inf), torch.ones(1, 2, 1)
    assert nn.functional.scaled_dot_product_attention(values, keys, values).abs().max() == 0
    assert fpverify.run(Decoder.from_json(data), "bb").logits[0] == (-8, -8, 0, 0.125)


@pytest.mark.parametrize(
    "settings", [{}, {"divide": "output"}, {"softmax": "online"}, {"division": "reciprocal"}]
)
@pytest.mark.parametrize("engine", ["enumeration", "automaton", "invariant", "smt"])
def test_each_engine_knows_that_such_a_head_gives_0(engine, settings):
    data = all_masked(**{"softmax": "shifted", "masked": "zero"} | settings)
    assert Reference(data).output("bb") == ("<eos>",)
    asked = {"inputs": "b+", "engine": engine, "up_to": 3 if engine in ("enumeration", "smt") else None}
    assert fpverify.recognizes(Decoder.from_json(data), ".*", **asked, **HERE).verdict == "proved"


def test_saturation_does_not_take_such_a_head_for_an_average():
    data = all_masked(softmax="shifted", masked="zero", format="float16")
    data["embedding"][1][0] = -60000
    forward = BoxForward(model_of(data))
    survey = Stretches(forward, [1, 2, 4], 1, []).survey()
    assert survey.layers[0].result["low"][:2, 0, 2].min() <= 0


# Replay


class Constant(nn.Module):
    """It accepts nothing."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(4, 2), nn.Linear(2, 4)
        with torch.no_grad():
            self.head.weight.zero_()
            self.head.bias.copy_(torch.tensor([1.0, 0, 0, 0]))

    def forward(self, ids):
        return self.head(self.embed(ids))


def test_a_witness_is_replayed_on_a_module_that_is_at_hand():
    decoder = fpverify.from_module(module := Constant(), **NAMES)
    found = fpverify.recognizes(decoder, ".*")
    assert found.details["replay"]["fails"] and found.details["replay"]["original"]
    assert "replay" not in fpverify.recognizes(decoder, ".*", replay="none").details
    assert fpverify.recognizes(decoder, ".*", format="e4m3").details["replay"]["original"]

    module.head.register_forward_hook(lambda _, __, logits: logits + torch.tensor([0, 0, 0, 9.0]))
    assert str(fpverify.recognizes(decoder, ".*")).startswith(
        "Refuted (the witness does not fail in PyTorch): "
    )
    (row,) = fpverify.sweep("recognizes", decoder, regex=".*", cache=None).rows
    assert row["fails_in_pytorch"] is False


def test_a_long_witness_is_not_replayed_unasked(monkeypatch):
    decoder = fpverify.from_module(Constant(), **NAMES)
    monkeypatch.setattr("fpverify.runtime.replaying._MOST_UNASKED_TOKENS", 5)
    found = fpverify.recognizes(decoder, "a{5}")
    assert found.details["replay"] == {
        "fails": None,
        "reason": "the witness is long, so that takes --replay torch",
    }


def test_a_local_checkpoint_is_replayed_and_a_name_is_not_downloaded(tmp_path):
    local = DATA / "releases" / "5622149" / "files" / "from-folder.json"
    assert fpverify.recognizes(local, "a", **HERE).details["replay"]["original"]
    (tmp_path / "m.json").write_text(json.dumps(json.loads(local.read_text()) | {"source": "someone/model"}))
    assert "replay" not in fpverify.recognizes(tmp_path / "m.json", "a", **HERE).details


# The processor's mode


def test_a_processor_that_flushes_subnormals_is_refused():
    decoder = Decoder.load("majority")
    calls = (
        lambda: fpverify.run(decoder, "a"),
        lambda: fpverify.collapse(decoder, **HERE),
        lambda: example("majority"),
    )
    try:
        assert torch.set_flush_denormal(True)
        for call in calls:
            with pytest.raises(InputError, match="flush subnormal"):
                call()
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the modes' numbers are those of x86")
@pytest.mark.parametrize("mode", [0x400, 0x800, 0xC00])
def test_a_processor_that_rounds_in_one_direction_is_refused(mode):
    decoder, library = Decoder.load("majority"), ctypes.CDLL(ctypes.util.find_library("m"))
    try:
        library.fesetround(mode)
        with pytest.raises(InputError, match="round to nearest"):
            fpverify.run(decoder, "a")
    finally:
        library.fesetround(0)
