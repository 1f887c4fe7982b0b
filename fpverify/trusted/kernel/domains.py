"""The two kinds of sets that the kernel runs the forward pass on: single values, and boxes."""

import numpy as np

from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.kernel.boxes import BoxForward
from fpverify.trusted.simulator.trunk import Simulator


class PointForward(Simulator):
    """A point is the smallest box. It gives the same sets, in a third of the room and a fraction of the time."""

    def denominator(self, total: Array) -> Array:
        return total

    def pieces(self, points: Array, splits: int) -> tuple[Array, Array]:
        return points, np.arange(len(points))

    def possible_tokens(self, x: Array) -> Array:
        logits = self.logits(x)
        return np.asarray(np.arange(logits.shape[1]) == logits.argmax(axis=1)[:, None])


Domain = PointForward | BoxForward
