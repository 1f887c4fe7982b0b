"""The lattice's bounds against every short word: on the simulator, in other orders of summation, and in PyTorch."""

import itertools

import numpy as np
import pytest
import torch
from helpers import DATA, model_of, modern_model, varied_model
from reference import gelu
from torch.nn import functional

from fpverify import Decoder
from fpverify.errors import EvidenceError
from fpverify.search.elaborate.lattice.guides import WithoutSplits
from fpverify.search.elaborate.lattice.prover import LatticeProver
from fpverify.search.elaborate.lattice.worst import margins_of
from fpverify.search.explain.pytorch import TorchDecoder
from fpverify.trusted.arithmetic.formats import Arithmetic
from fpverify.trusted.arithmetic.rounding import quiet
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.evidence import Lattice
from fpverify.trusted.claims.questions import RECOGNIZES
from fpverify.trusted.lattice.blocks import CURVATURE, ZonotopeForward
from fpverify.trusted.lattice.heads import Hints
from fpverify.trusted.lattice.zonotopes import Zonotope
from fpverify.trusted.model.decoder import Affine, Norm
from fpverify.trusted.simulator.batch import Batch
from fpverify.trusted.simulator.trunk import simulator

FORMATS = ("float32", "float32", "float16", "bfloat16", "e8m14", "e4m12")
LONGEST = 5


def network(name, **settings):
    return Decoder.load(DATA / "networks" / f"{name}.json", **settings)._model


def prover_for(model, longest=LONGEST, any_kernel=False):
    """It bounds the lead of the last token, which may well be negative."""
    claim = Claim(RECOGNIZES, model, regex=".*", any_kernel=any_kernel)
    return LatticeProver(claim, Lattice(1, longest, [[], [model.outputs[-1]]]))


def inputs_and_ends(prover, model, length):
    """Every word of this length as an input, and the edge where it ends."""
    graph, words = prover.graph, itertools.product(range(model.letters), repeat=length)
    inputs = np.array([[*model.opening, *word, *model.closing] for word in words])
    edge_of = {pair: edge for edge, pair in enumerate(zip(graph.source.tolist(), graph.token.tolist()))}
    ends = []
    for row in inputs.tolist():
        node = graph.start
        for token in row:
            node = graph.target[edge := edge_of[node, token]]
        ends.append(edge)
    return inputs, np.array(ends)


def on_simulator(model):
    return lambda inputs: Batch(simulator(model), np.zeros(len(inputs), np.intp)).extend(inputs).logits()


@quiet
def gaps(prover, model, logits_of, longest=LONGEST):
    """Each word's margin less its bound, where there is a bound."""
    found, allowed = [], np.arange(len(model.outputs)) == len(model.outputs) - 1
    for length in range(1, longest + 1):
        inputs, ends = inputs_and_ends(prover, model, length)
        bounds = prover.horizon.margins(ends)
        found += (margins_of(logits_of(inputs), allowed) - bounds)[bounds > -np.inf].tolist()
    return np.array(found)


def bound_every_end(prover, insisting=0):
    list(prover.inner_layers())
    for edge in prover.ends:
        prover.bounds(np.array([edge]))
    for edge in prover.ends[len(prover.ends) - insisting :]:
        prover.insist(edge, goal=np.inf, forks=3)
    return prover


def models(seed):
    for retry in range(40):
        data = (modern_model if seed % 3 else varied_model)(seed + 1000 * retry, FORMATS, (0, 1, 1, 2, 2, 3))
        for layer, key in itertools.product(data["layers"], ("hard", "strict", "window")):
            layer.pop(key, None)
        yield model_of(data)


@pytest.mark.parametrize("seed", range(100))
def test_no_word_has_a_margin_below_its_bound(seed):
    for model in models(seed):
        found = gaps(bound_every_end(prover_for(model, 4), insisting=1), model, on_simulator(model), 4)
        assert (found >= 0).all()
        if len(found):
            return
    pytest.fail("no decoder had a bound")


class Erratic:
    """A guide with random hints, cuts and forks."""

    def __init__(self, prover, seed):
        self.prover, self.random, self.steps = prover, np.random.default_rng(seed), 6

    def hints(self, usable):
        good = self.prover._hints(self.prover.ends[-1:])
        usable[:] = False
        return Hints(
            *(hint + self.random.normal(size=hint.shape) * self.random.choice([0, 0.01, 3]) for hint in good)
        )

    def sides(self, widths, margins):
        margins.low[:] = np.inf
        return self.random.integers(-3 * widths.shape[1], widths.shape[1] + 1, len(widths))

    def fork(self, margins):
        margins[:], self.steps = np.inf, self.steps - 1
        chosen = self.random.random(len(self.prover.graph.token)) < 0.5
        return (self.random.integers(LONGEST + 1), chosen) if self.steps > 0 else None


@pytest.mark.parametrize("seed", range(20))
def test_no_guide_gets_a_false_bound(seed):
    model = network(["contains-a-2x16", "dyck-2x16", "majority-1x16"][seed % 3])
    list((prover := prover_for(model)).inner_layers())
    for edge in prover.ends[-6:]:
        prover.horizon.settle(np.array([edge]), Erratic(prover, seed))
    prover.horizon.settle(prover.ends, WithoutSplits(lambda: prover._hints(prover.ends)))
    found = gaps(prover, model, on_simulator(model))
    assert len(found) and (found >= 0).all()


def test_a_layer_that_was_left_out_proves_nothing():
    prover = prover_for(network("contains-a-2x16"))
    hints = prover._hints(prover.ends)
    with pytest.raises(EvidenceError, match="in order"):
        prover.bounds(prover.ends)
    for token in range(3):
        prover.horizon.advance(
            np.flatnonzero((prover.graph.length != 3) & (prover.graph.token == token)), hints
        )
    prover.horizon.next_layer()
    with pytest.raises(EvidenceError, match="in order"):
        prover.horizon.next_layer()
    with pytest.raises(EvidenceError, match="where inputs end"):
        prover.horizon.settle(np.array([0]), WithoutSplits(lambda: hints))
    bounds = [
        prover.horizon.settle(np.array([edge]), WithoutSplits(lambda: hints))[0] for edge in prover.ends
    ]
    assert set(prover.graph.length[prover.ends][np.isfinite(bounds)]) == {1, 2}


def test_hints_cannot_change_the_layer_while_it_is_bounded():
    prover = prover_for(network("contains-a-2x16"))

    def meddling():
        hints = prover._hints(prover.ends)
        prover.horizon.next_layer()
        yield from hints

    with pytest.raises(EvidenceError, match="in order"):
        prover.horizon.advance(prover.ends, meddling())


KERNELS = [
    {"sum": "pairwise", "softmax": "plain", "division": "reciprocal"},
    {"sum": "exact", "products": "fused", "divide": "output"},
    {"softmax": "online", "block": 1},
    {"softmax": "online", "block": 3, "products": "fused", "accumulator": "float32"},
]


@pytest.mark.parametrize(
    ("name", "like"),
    [
        ("astar-bstar-2x16", "torch-float32"),
        ("majority-1x16", "torch-float32"),
        ("a-and-b-1x16", "torch-float16"),
    ],
)
def test_the_bounds_for_any_kernel_hold_for_others_and_for_pytorch(name, like):
    model = network(name, like=like)
    prover = bound_every_end(prover_for(model, any_kernel=True))
    others = [model.under(Arithmetic.parse(model.arithmetic.named() | kernel)) for kernel in KERNELS]
    in_pytorch = TorchDecoder(model).logits
    for logits_of in (*map(on_simulator, others), lambda inputs: in_pytorch(inputs)[:, -1]):
        found = gaps(prover, model, logits_of)
        assert len(found) and (found >= 0).all()
        assert like != "torch-float32" or found.min() < 0.02


def contains(bounds, values):
    return (np.abs(np.asarray(values, float) - bounds.centre) <= bounds.radius).all()


def begun(dtype, x, any_kernel=True):
    forward = ZonotopeForward(network("majority-1x16", like=f"torch-{dtype}"), any_kernel)
    forward.ledger.begin(point := Zonotope.around(x.double().numpy(), np.zeros(x.shape)))
    return forward, point


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("width", [3, 64, 1000])
def test_pytorchs_blocks_stay_within_the_error_bounds(dtype, width):
    torch.manual_seed(width)
    spread, offset = 2.0 ** torch.randint(-6, 3, (64, 1)), torch.randn(64, 1)
    x, gain, bias = (
        v.to(getattr(torch, dtype))
        for v in ((torch.randn(64, width) + offset) * spread, *torch.randn(2, width))
    )
    matrix = (torch.randn(width, width) / width**0.5).to(x.dtype)
    exact = [weights.double().numpy() for weights in (matrix, gain, bias)]
    forward, point = begun(dtype, x)
    pairs = [
        (forward.affine(Affine(exact[0], exact[2]), point), functional.linear(x, matrix, bias)),
        (
            forward.norm(Norm(True, 1e-5, *exact[1:]), point),
            functional.layer_norm(x, [width], gain, bias, 1e-5),
        ),
        (forward.norm(Norm(False, 1e-5, exact[1]), point), functional.rms_norm(x, [width], gain, 1e-5)),
        (forward.ops.smooth(point, "silu"), functional.silu(x)),
        (forward.ops.smooth(point, "gelu"), functional.gelu(x)),
        (forward.ops.smooth(point, "gelu-tanh"), functional.gelu(x, approximate="tanh")),
    ]
    assert forward.ledger.sound.all()
    assert [contains(bounds, found.double()) for bounds, found in pairs] == [True] * len(pairs)


def test_the_worst_order_of_a_sum_uses_most_of_its_bound():
    """After the 1, each term is just over half an ulp, and is rounded up."""
    terms = np.array([1, *[2.0**-24 * (1 + 2.0**-10)] * 255], np.float32)
    forward, point = begun("float32", torch.tensor(terms[None]))
    bounds = forward.affine(Affine(np.ones((1, len(terms)))), point)
    totals = [np.add.accumulate(order)[-1] for order in (terms, terms[::-1], np.roll(terms, 100))]
    assert contains(bounds, totals)
    assert abs(totals[0] - bounds.centre) > 0.9 * bounds.radius


def test_any_kernel_may_flush_subnormals_and_lose_the_variance():
    x = torch.tensor([[2.0**-130, 0.0]])
    for any_kernel in (True, False):
        forward, point = begun("float32", x, any_kernel)
        assert contains(forward.affine(Affine(np.array([[2.0**126, 0]])), point), 0) == any_kernel
    forward, point = begun("float32", torch.tensor([[4096.0, 4097.0], [0, 1]]))
    forward.norm(Norm(True, 0.0), point)
    assert forward.ledger.sound.tolist() == [False, True]


def test_any_kernel_may_read_a_norms_weight_as_0():
    forward, point = begun("float16", torch.eye(64)[:1])
    assert contains(forward.norm(Norm(False, 1e-5, np.full(64, 2.0**-14 - 2.0**-24)), point), 0)


@pytest.mark.parametrize("seed", range(20))
def test_wide_sets_hold_what_the_blocks_give(seed):
    model, random = network(["dyck-2x16", "contains-a-2x16"][seed % 2]), np.random.default_rng(seed)
    spread = 10 ** random.uniform(-3, -0.5, (1, 30, 1))
    x = Zonotope(random.normal(size=(30, 16)), random.normal(size=(3, 30, 16)) * spread, np.zeros((30, 16)))
    forward = ZonotopeForward(model, False)
    forward.ledger.begin(x)
    bounds = forward.logits(forward.feed(0, x))
    sound = np.flatnonzero(forward.ledger.sound)
    assert len(sound) > 10
    for corner in np.clip(random.normal(size=(40, 3, 1, 1)) * 2, -1, 1):
        points = (x.centre + (corner * x.noise).sum(axis=0)).astype(np.float32).astype(float)
        found = simulator(model).logits(simulator(model).feed(0, points))
        rest = Zonotope(
            bounds.centre + (corner * bounds.noise[:3]).sum(axis=0), bounds.noise[3:], bounds.slack
        )
        assert contains(rest.rows(sound), found[sound])


@pytest.mark.parametrize("form", ["gelu", "gelu-tanh"])
def test_gelu_bends_no_more_than_the_bounds_assume(form):
    step = 2.0**-6
    values = np.array([float(gelu(x, form)) for x in np.arange(-12, 12, step)])
    assert CURVATURE - 0.003 < np.abs(np.diff(values, 2)).max() / step**2 < CURVATURE - 0.001
