import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import equal
from reference import ROUNDINGS, Reference

from fpverify.trusted.arithmetic import sums
from fpverify.trusted.arithmetic.arrays import RowIndex, distinct
from fpverify.trusted.arithmetic.bounds import NOTHING, Bounds, box, hull, point, within
from fpverify.trusted.arithmetic.formats import Arithmetic, Format
from fpverify.trusted.arithmetic.operations import Numbers
from fpverify.trusted.arithmetic.rounding import Rounder, all_values, round_weights
from fpverify.trusted.kernel.running import running_sum

ORDERS = ["sequential", "pairwise", "exact"]


def random_terms(random, target, *shape):
    return round_weights(random.normal(size=shape) * 2.0 ** random.integers(-6, 4, shape), target)


@pytest.mark.parametrize(
    ("name", "stall", "overflow"),
    [("e3m2", 8, 12), ("e4m3", 16, 48), ("e5m2", 8, 60), ("bfloat16", 256, 15616), ("float16", 2048, 7168)],
)
def test_adding_one_stalls_or_overflows(name, stall, overflow):
    def total(mode, count):
        return sums.repeat(Rounder(Format.parse(name), mode), np.zeros(1), np.ones((1, 1)), count)[0]

    assert total("nearest-even", np.inf) == total("zero", np.inf) == stall
    assert total("up", overflow - 1) < total("up", overflow) == np.inf


@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize("name", ["e3m4", "e5m6", "float16", "bfloat16"])
@pytest.mark.parametrize("period", [1, 2, 3])
def test_leaps_equal_single_steps(name, mode, period):
    random, rounder = np.random.default_rng(period), Rounder(Format.parse(name), mode)
    block, counts = random_terms(random, rounder.format, period, 600), random.integers(0, 400, 600)
    start = round_weights(random_terms(random, rounder.format, 600) * 30, rounder.format)
    every = sums.scan(rounder, start, np.tile(block, (400, 1)))
    assert equal(sums.repeat(rounder, start, block, counts), every[counts * period, np.arange(600)])


@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("name", "wide"), [("e4m3", "e4m3"), ("e4m3", "float16"), ("bfloat16", "float32")])
def test_sums_and_runs_match_the_reference(name, wide, order, mode):
    settings = {"format": name, "accumulator": wide, "sum": order, "rounding": mode}
    arithmetic, random = Arithmetic.parse(settings), np.random.default_rng(1)
    terms, counts = random_terms(random, arithmetic.format, 4, 12), [5, 1, 37, 18]
    terms[0, :3], terms[2, 1] = round_weights(np.array([1e30, np.inf, -1e-30]), arithmetic.format), -np.inf
    written = np.repeat(terms, counts, axis=0)
    summer = Reference({"arithmetic": settings, "alphabet": [], "special": []})
    expected = [summer.sum(column) for column in written.T.tolist()]
    assert equal(sums.total(arithmetic, written), expected)
    assert equal(sums.total_of_runs(arithmetic, terms, counts), expected)


@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize("operation", ["add", "sub", "mul", "div"])
@pytest.mark.sampled
def test_a_box_holds_every_result(operation, mode):
    arithmetic = Arithmetic(Format(2, 2), mode)
    values = all_values(arithmetic.format)
    divisors = values[values >= 0] if operation == "div" else values
    ends = [-np.inf, -3.5, -1, -0.25, 0, 0.25, 1.5, 3.5, np.inf]
    intervals = list(itertools.combinations_with_replacement(ends, 2))
    for a, b in itertools.product(intervals, [i for i in intervals if i[0] >= divisors[0]]):
        x, y = (some[(low <= some) & (some <= high)] for some, (low, high) in ((values, a), (divisors, b)))
        results = hull(point(getattr(Numbers(arithmetic), operation)(x[:, None], y).ravel()))
        bounds = getattr(Bounds(arithmetic), operation)(box(*a)[None], box(*b)[None])[0]
        assert within(results, bounds), (a, b)
        assert bounds["nan"] == results["nan"], (a, b)


@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize("order", ORDERS)
def test_bounds_on_long_sums_hold_every_sample(order, mode):
    arithmetic, random = Arithmetic(Format(3, 2), mode, order), np.random.default_rng(2)
    values, ops, lanes = all_values(arithmetic.format), Bounds(arithmetic), 800
    low = random.integers(len(values), size=(4, lanes))
    high = np.minimum(low + random.integers(0, 6, low.shape), len(values) - 1)
    low[random.random(low.shape) < 0.3] = len(values) // 2
    low, high = np.minimum(low, high), np.maximum(low, high)
    zero = random.random(low.shape) < 0.3
    low[zero] = high[zero] = len(values) // 2
    boxes = box(values[low], values[high])
    for counts, extra in itertools.product(([1, 1, 1], [3, 1, 9]), (0, 1, 40)):
        run = np.repeat(range(4), [*counts, extra])
        total = point(sums.total(arithmetic, values[random.integers(low[run], high[run] + 1)]))
        assert within(total, ops.sum_of_runs(boxes[:3], counts, boxes[3])).all()
        assert within(total, ops.sum(boxes[run])).all()
        running = running_sum(SimpleNamespace(inner=ops))
        state = running.start
        for term in boxes[run]:
            state = running.step(state, term)
        assert within(total, running.total(state)).all()


def test_an_empty_box_is_within_everything_and_holds_nothing():
    assert within(NOTHING, point(1.0))
    assert not within(point(1.0), NOTHING)
    assert not within(point(np.nan), box(-np.inf, np.inf))


def test_rows_are_numbered_exactly():
    rows = np.random.default_rng(0).integers(0, 40, (30000, 3)).astype(np.int32)
    index = RowIndex(3)
    numbers = np.concatenate([index.add(block) for block in np.split(rows, 30)])
    assert (index.rows[numbers] == rows).all()
    assert index.size == len(set(map(tuple, rows.tolist())))
    first, group = distinct(np.array([0.0, np.nan, -0.0, -np.nan, 1.0]))
    assert (first.tolist(), group.tolist()) == ([0, 1, 4], [0, 1, 0, 1, 2])
