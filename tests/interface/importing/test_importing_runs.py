"""An import is of the run that the user makes: it agrees with that run, or is refused by the cause."""

import itertools
import random
import time

import numpy as np
import pytest
import torch
from helpers import HERE
from test_importing import NAMES, encoder, ids, shaken
from test_importing_graphs import Net, cases, distances, slow
from torch import nn

import fpverify
from fpverify import InputError
from fpverify.interface.importing.runs.comparing import require_agreement
from fpverify.runtime.replaying import Original
from fpverify.search.explain.pytorch import TorchDecoder

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor")

CALLS = 0


def assert_agrees(decoder, module, pick=lambda output: output[0]):
    for word in ("", "abba", "a" * 4 + "b" * 30):
        with torch.no_grad():
            theirs = pick(module.eval()(ids(word)[None]))[0, -1].numpy()
        assert np.abs(fpverify.run(decoder, word).logits[0] - theirs).max() < 1e-4


def within_reach(net, q, k, v):
    d, reach = distances(q.shape[2]), 2 if torch.is_grad_enabled() else net.reach
    return nn.functional.scaled_dot_product_attention(q, k, v, (d >= 0) & (d < reach))


class Adapted(Net):
    """For evaluation it narrows its window, and merges an adapter into its head."""

    def __init__(self):
        self.reach, self.log, self.is_merged = 50, [], False
        super().__init__(attend=within_reach)

    def train(self, mode=True):
        if self.is_merged == mode:
            self.head.weight.data += -0.5 if mode else 0.5
        self.reach, self.is_merged = 50 if mode else 5, not mode
        return super().train(mode)

    def forward(self, tokens):
        self.last = super().forward(tokens)[0]
        self.log.append(self.last)
        return {"doubled": 2 * self.last, "logits": self.last}


def test_the_run_is_the_users_and_leaves_no_trace():
    net = Adapted().train()
    net.drop.eval()

    def state():
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        modes = [module.training for module in net.modules()]
        return generators, modes, set(vars(net)), net.reach, list(net.log), net.head.weight.tolist()

    before = state()
    decoder = fpverify.from_module(net, **NAMES)
    wrong = "(?!)" if fpverify.run(decoder, "").accepted else ".*"
    replay = fpverify.recognizes(decoder, wrong, up_to=1, replay="torch", **HERE).details["replay"]
    assert (replay["model"], replay["fails"]) == ("your module, in float32", True)
    assert state() == before
    assert decoder.to_json()["layers"][0]["window"] == 5
    assert_agrees(decoder, net, lambda output: output["logits"])


def flipped_if(is_rare):
    """A branch that no sample takes."""
    return {"place": lambda net, x: -x if is_rare(net, x) else x}


def counts_in_an_attribute(net, x):
    net.calls = getattr(net, "calls", 0) + 1
    return net.calls > 10**6


def counts_in_a_global(net, x):
    global CALLS
    CALLS += 1
    return CALLS > 10**6


def remembers_the_peak(net, x):
    net.peak = torch.maximum(getattr(net, "peak", x.max()), x.max())
    return False


def counts_in_a_list(history):
    return lambda net, x: history.append(1) or len(history) > 10**6


def draws_from(source):
    return lambda net, x: source.random() < 1e-12


def steps_through(counter):
    return lambda net, x: next(counter) > 10**6


def catches_the_exports_error(net, x):
    try:
        return bool(x.sum() > 1e9)
    except RuntimeError:
        return False


def without_a_file(expression):
    return eval(f"\nlambda net, x: {expression}")


HERE_AT = r"at test_importing_runs.py, line \d+"
OTHER_RUNS = {
    "is_compiling": (
        lambda net, x: not torch.compiler.is_compiling() and x.sum() > 1e9,
        rf"calls is_compiling\(\) {HERE_AT}",
    ),
    "a length without a file": (
        without_a_file("bool(x.shape[1] % 999 == 0)"),
        "<string>, line 2.* on the length",
    ),
    "a test of a type": (lambda net, x: type(x) is torch.Tensor and x.sum() > 1e9, f"{HERE_AT}.* one path"),
    "Python's random numbers": (lambda net, x: random.uniform(0, 1) < 1e-12, f"random number {HERE_AT}"),
    "NumPy's": (lambda net, x: np.random.rand() < 1e-12, f"random number {HERE_AT}"),
    "a fresh generator": (lambda net, x: np.random.default_rng().random() < 1e-12, f"number {HERE_AT}"),
    "a generator that is kept": (draws_from(np.random.default_rng(0)), "random numbers from source"),
    "the clock": (lambda net, x: time.time() < 0, f"clock {HERE_AT}"),
    "an attribute": (counts_in_an_attribute, f"changes calls .* {HERE_AT}"),
    "a global": (counts_in_a_global, "changes CALLS"),
    "a tensor": (remembers_the_peak, "changes peak"),
    "a list": (counts_in_a_list([]), "changes history"),
    "an iterator": (steps_through(itertools.count()), "changes counter"),
    "is_exporting": (lambda net, x: [x is None, False][torch.compiler.is_exporting()], "is_exporting"),
    "an error that is caught": (catches_the_exports_error, "one path when it is called"),
    "PyTorch's random numbers": (lambda net, x: torch.rand(()) < 1e-12, f"random number {HERE_AT}"),
}


@pytest.mark.parametrize(("is_rare", "message"), cases(list(OTHER_RUNS)[:13], OTHER_RUNS))
def test_a_run_that_an_export_does_not_see_is_refused_by_its_cause(is_rare, message):
    net = Net(**flipped_if(is_rare), layer=lambda net, x: x)
    attributes = set(vars(net))
    with pytest.raises(InputError, match=message):
        fpverify.from_module(net, **NAMES)
    assert set(vars(net)) == attributes and CALLS == 0


class Halving(nn.TransformerEncoderLayer):
    def _ff_block(self, x):
        return super()._ff_block(x) / 2


def test_an_override_that_the_fast_path_skips_is_named():
    net = Net(layer=lambda net, x: net.own(x, distances(x.shape[1]) < 0))
    (net.own,) = shaken(Halving(8, 2, 6, batch_first=True))
    with pytest.raises(InputError, match=f"fast path for inference skips _ff_block {HERE_AT}"):
        fpverify.from_module(net, **NAMES)


@slow
def test_a_part_that_the_fast_path_skips_shows_in_the_logits():
    net = Net(layer=lambda net, x: net.encoder(x, distances(x.shape[1]) < 0))
    net.encoder.layers[0].linear2 = nn.Sequential(net.encoder.layers[0].linear2)
    net.encoder.layers[0].linear2.weight, net.encoder.layers[0].linear2.bias = torch.ones(8, 6), torch.ones(8)
    with pytest.raises(InputError, match="computes another function"):
        fpverify.from_module(net, **NAMES)


def test_a_dict_without_logits_is_refused():
    net = Net()
    net.register_forward_hook(lambda _, __, output: {"aux": output[0], "main": -output[0]})
    with pytest.raises(InputError, match='one must be "logits"'):
        fpverify.from_module(net, **NAMES)


@pytest.mark.parametrize(
    "is_off",
    [
        lambda tokens: len(tokens) == 13,
        lambda tokens: len(tokens) == 300,
        lambda tokens: len(tokens) > 20 and (tokens[:20] == 1).all(),
        lambda tokens: len(tokens) == 1,
    ],
)
def test_the_comparison_tries_each_kind_of_input(is_off):
    model = fpverify.Decoder.load("trained", like="torch-float32")._model
    logits = TorchDecoder(model).logits
    theirs = Original("it", lambda tokens: logits(tokens)[-1] + 0.05 * is_off(tokens))
    with pytest.raises(InputError, match=r"the logits differ by 0\.05"):
        require_agreement(model, theirs, 300, has_own_code=True)


def test_an_encoder_must_be_said_to_be_causal_and_its_replay_says_whose_mask_it_is():
    modules = encoder()
    with pytest.raises(InputError, match="pass causal=True"):
        fpverify.from_torch(*modules, **NAMES)
    decoder = fpverify.from_torch(*modules, causal=True, **NAMES)
    wrong = "(?!)" if fpverify.run(decoder, "").accepted else ".*"
    name = fpverify.recognizes(decoder, wrong, up_to=1, replay="torch", **HERE).details["replay"]["model"]
    assert "your module" not in name and "fpverify joined with a causal mask" in name
