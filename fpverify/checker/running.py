"""What a box has to remember of the terms so far, for each kind of sum and for the maximum.

Each kind has a start, a step that is monotone in the state and in the term, and a total.
"""

from abc import ABC, abstractmethod

import numpy as np

from fpverify.arithmetic.arrays import Array
from fpverify.arithmetic.bounds import Bounds, box, greater, point
from fpverify.arithmetic.formats import FLOAT32, Format
from fpverify.arithmetic.rounding import Rounder


class Running(ABC):
    """States have one more axis than terms, at the end."""

    start = point(np.zeros(1))
    unbounded = False
    """Whether repeating a term can move the state again and again."""
    operation: str | None = None
    """The name under which a step is one FPSort operation, if it is."""

    def __init__(self, ops: Bounds) -> None:
        self.ops, self.plain = ops, Bounds(ops.arithmetic)
        self.format: Format = ops.arithmetic.accumulator

    @abstractmethod
    def step(self, state: Array, term: Array) -> Array: ...

    def total(self, state: Array) -> Array:
        return state[..., 0]


class Maximum(Running):
    start = point(np.array([-np.inf]))
    operation = "max"

    def step(self, state: Array, term: Array) -> Array:
        return greater(state, term[..., None])


class Sequential(Running):
    operation = "add"
    unbounded = True

    def step(self, state: Array, term: Array) -> Array:
        return self.plain.accumulate(state, term[..., None])

    def total(self, state: Array) -> Array:
        return self.ops.narrow(state[..., 0])


class Exact(Running):
    """The exact sum lies between a float32 sum rounded down and one rounded up."""

    unbounded = True

    def __init__(self, ops: Bounds) -> None:
        super().__init__(ops)
        self.format = FLOAT32

    def step(self, state: Array, term: Array) -> Array:
        term = term[..., None]
        low = Rounder(FLOAT32, "down").add(state["low"], term["low"])
        high = Rounder(FLOAT32, "up").add(state["high"], term["high"])
        clash = (state["high"] == np.inf) & (term["low"] == -np.inf) | (state["low"] == -np.inf) & (
            term["high"] == np.inf
        )
        void = np.isnan(state["low"]) | np.isnan(term["low"])
        low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
        return box(
            np.where(void, np.nan, low), np.where(void, np.nan, high), state["nan"] | term["nan"] | clash
        )

    def total(self, state: Array) -> Array:
        rounder = Rounder(self.ops.arithmetic.format, self.ops.arithmetic.rounding)
        return box(rounder.round(state["low"]), rounder.round(state["high"]), state["nan"])[..., 0]


class Pairwise(Running):
    """The three largest positive terms and the three largest negative ones, by size.

    Whatever the shape of the tree, two terms among zeros give their rounded sum. By monotonicity that is a
    lower bound if no term is negative, and an upper bound if there is no third positive term.
    """

    start = point(np.zeros(6))

    def step(self, state: Array, term: Array) -> Array:
        ends = {}
        if self.ops.arithmetic.fused:
            term = self.plain.accumulate(point(0.0), term)
        for end, opposite in (("low", "high"), ("high", "low")):
            top = state[end].reshape(*state.shape[:-1], 2, 3)
            size = np.maximum(np.stack([term[end], -term[opposite]], axis=-1), 0)[..., None]
            above = np.concatenate([np.full_like(top[..., :1], np.inf), top[..., :2]], axis=-1)
            moved = np.maximum(top, np.minimum(above, size))
            ends[end] = moved.reshape(*moved.shape[:-2], 6)
        return box(ends["low"], ends["high"], state["nan"] | term["nan"][..., None])

    def total(self, state: Array) -> Array:
        up, down = state[..., :3], box(-state["high"], -state["low"])[..., 3:]
        rise, fall = (self.plain.accumulate(top[..., 0], top[..., 1]) for top in (up, down))
        most = np.where(up["high"][..., 2] > 0, np.inf, rise["high"])
        least = np.where(down["low"][..., 2] < 0, -np.inf, fall["low"])
        nan = state["nan"].any(axis=-1) | (most == np.inf) & (least == -np.inf)
        total = box(np.where(least == 0, rise["low"], least), np.where(most == 0, fall["high"], most), nan)
        return self.plain.narrow(total)


def running_sum(ops: Bounds) -> Running:
    kinds: dict[str, type[Running]] = {"sequential": Sequential, "pairwise": Pairwise, "exact": Exact}
    return kinds[ops.arithmetic.sum](ops)
