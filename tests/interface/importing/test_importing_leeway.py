"""What an import merges into weights is accounted for in the model file. Other rearrangements are refused."""

import math

import numpy as np
import pytest
import torch
from test_importing import NAMES, encoder, gpt2
from test_importing_graphs import TAKEN, Net, cases, fused, masked, slow, waves
from torch import nn
from torch.nn import functional

import fpverify
from fpverify import InputError
from fpverify.interface.importing.pretrained import Pretrained

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor")


def plain(**steps):
    """Without the parts that PyTorch's fast path could run."""
    net = Net(**steps)
    del net.multihead, net.encoder
    return net


def unscaled(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=1)


def gelu_new(x, root=(2 / math.pi) ** 0.5):
    return 0.5 * x * (1 + torch.tanh(root * (x + 0.044715 * x**3)))


MERGED = {
    "the worst path": (
        {"place": lambda net, x: x * 3 / 5, "finish": lambda net, x: net.head(x) / 64},
        (4, 64, False),
    ),
    "nothing": ({}, (0, 1, True)),
    "one scale by hand": ({"attend": masked(lambda d: d >= 0)}, (0, 1, False)),
    "its root on both": ({"attend": lambda net, q, k, v: unscaled(q * 0.7, k * 0.7, v)}, (0, 1, False)),
    "a second scale": ({"attend": lambda net, q, k, v: fused(net, q * 0.8, k, v)}, (2, 1.25, False)),
    "scaled values": ({"attend": lambda net, q, k, v: fused(net, q, k, v * 3 / 3)}, (4, 9, False)),
    "a second gain": ({"norm": lambda net, x: functional.rms_norm(x, [8]) * 10 * 3}, (2, 3, False)),
    "a gain of 1 + weight": (
        {"norm": lambda net, x: functional.rms_norm(x, [8]) * (1 + net.norm.weight)},
        (0, 1, False),
    ),
    "a factor before GELU": ({"hidden": lambda net, x: gelu_new(net.up(x) * 1.5)}, (2, 1.5, False)),
}


@pytest.mark.parametrize(("steps", "expected"), cases(list(MERGED)[:2], MERGED))
def test_merged_factors_are_counted(steps, expected):
    found = fpverify.from_module(plain(**steps), **NAMES).to_json()["pytorch"]
    assert (found["roundings"], found["stretch"], found["fused"]) == pytest.approx(expected)


def with_a_late_bias(net, x):
    return x + net.up(x).relu() @ net.down.weight.T + net.down.bias


def under_autocast(net, x):
    with torch.autocast("cpu", torch.bfloat16):
        return x + net.attention(x)


def with_loose_waves(net, x):
    angles = torch.arange(x.shape[1])[:, None] * 100 ** -(torch.arange(0, 8, 2) / 8) + 1e6 - 1e6
    return x + torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


REARRANGED = {
    "autocast": ({"layer": under_autocast}, r"autocast at .*line \d+ \(with torch.autocast"),
    "a bias after the residual": ({"layer": with_a_late_bias}, "adds a bias to the residual stream"),
    "a factor of 0": ({"finish": lambda net, x: net.head(x) * 0}, "multiplies by 0"),
    "two maps in a row": ({"hidden": lambda net, x: net.up(x)}, "multiply the two into one"),
    "a mapped embedding": ({"place": lambda net, x: net.out(x)}, "linear map of a table"),
    "a second bias": ({"finish": lambda net, x: net.head(x) + 1}, "straight from a linear map"),
    "a scaled bias": (
        {"finish": lambda net, x: torch.add(x @ net.head.weight.T, net.head.bias, alpha=0.3)},
        "scales a constant",
    ),
    "nearly GELU's constant": ({"hidden": lambda net, x: gelu_new(net.up(x), 0.7979)}, "usual form"),
    "a polynomial that cancels": (
        {"hidden": lambda net, x: (h := net.up(x)) * torch.sigmoid(h * 1025 - h * 1024)},
        "usual form",
    ),
    "a gate within its activation": (
        {"hidden": lambda net, x: net.up(x) * (g := net.gate(x)) * torch.sigmoid(g)},
        "multiplies as a whole",
    ),
    "angles that cancel": ({"place": with_loose_waves}, "usual sines and cosines"),
}


@pytest.mark.parametrize(("steps", "message"), cases(list(REARRANGED)[:2], REARRANGED))
def test_what_no_count_covers_is_refused(steps, message):
    with pytest.raises(InputError, match=message):
        fpverify.from_module(plain(**steps), **NAMES)


@slow
def test_a_table_that_is_computed_has_pytorchs_own_values():
    net = plain(place=waves, attend=TAKEN["a stored mask"][0]["attend"])
    table = fpverify.from_module(net, **NAMES)._model.positions
    assert np.array_equal(table, waves(net, torch.zeros(1, 20, 8))[0])


@slow
def test_float64_weights_are_kept_as_they_are():
    net = plain().double()
    nn.init.constant_(net.embedding.weight[0], 0.1)
    assert fpverify.from_module(net, **NAMES, like="torch-float32")._model.embedding[0, 0] == 0.1


def test_an_encoder_counts_its_scale_and_takes_its_narrowest_dtype():
    body, embedding, head = encoder(batch_first=True)
    with pytest.warns(fpverify.WeightWarning, match="so the arithmetic is torch-bfloat16"):
        decoder = fpverify.from_torch(
            body, embedding, head.bfloat16(), causal=True, **NAMES, embedding_scale=3
        )
    assert decoder.arithmetic["format"] == "bfloat16"
    assert decoder.to_json()["pytorch"] == {"roundings": 2, "stretch": 3, "fused": False}
    with pytest.raises(InputError, match="mix bfloat16 and float16"):
        fpverify.from_torch(body, embedding.half(), head, causal=True, **NAMES)


def test_a_checkpoint_is_replayed_for_files_of_any_age(tmp_path):
    gpt2(tmp_path)
    data = fpverify.from_pretrained(tmp_path, **NAMES, compare=False).to_json()
    assert data["pytorch"] == {"roundings": 0, "stretch": 1, "fused": True}
    older = {key: value for key, value in data.items() if key != "pytorch"}
    older["arithmetic"] = {"format": "float32", "softmax": "shifted"}
    for contents in (data, older):
        model = fpverify.Decoder.from_json(contents)._model
        assert Pretrained(str(tmp_path)).open(model).name == "the checkpoint, in float32"
