"""Ratios between the coordinates of a head's numerator that rounding cannot break.

Say that `x <= k * y` holds of two coordinates of every value, either of them perhaps negated, and that k is a power
of two from 1 on. Rounding to nearest is monotone, and commutes with negation and, short of underflow, with k. So
the same holds of every product with a weight. A sum never loses to underflow, so it holds of every partial sum.
"""

import itertools

import numpy as np

from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.arithmetic.bounds import box
from fpverify.trusted.arithmetic.formats import Arithmetic
from fpverify.trusted.arithmetic.rounding import Rounder

_FACTORS = (1, 2, 4, 8)


def _upper(boxes: Array) -> Array:
    """Upper bounds on the negated coordinates, and then on the coordinates."""
    return np.concatenate([-boxes["low"], boxes["high"]], axis=-1)


class Ratios:
    """Those of a finite sequential sum of products of the `values` with weights of `least_weight` or more."""

    def __init__(self, arithmetic: Arithmetic, values: Array, least_weight: float) -> None:
        self._down, width = Rounder(arithmetic.format, "down"), values.shape[1]
        upper = np.ascontiguousarray(_upper(values).T)
        lower = -np.roll(upper, width, axis=0)
        # A bound whose product might underflow is lowered to one whose product cannot.
        tiny = 2 * arithmetic.format.least_normal / least_weight if least_weight else np.inf
        lower = np.where(np.abs(lower) < tiny, np.where(lower < 0, -tiny, 0), lower)
        self.found = [
            (x, k, y)
            for x, k, y in itertools.product(range(2 * width), _FACTORS, range(2 * width))
            if arithmetic.rounding.startswith("nearest") and (x - y) % width
            if all((upper[x, ::step] <= k * lower[y, ::step]).all() for step in (256, 1))
        ]

    def shrunk(self, numerators: Array) -> Array:
        """Boxes that hold all that obeys the ratios in these. Where nothing does, the ends may cross."""
        upper, width = _upper(numerators), numerators.shape[1]
        for x, k, y in self.found:
            upper[:, x] = np.minimum(upper[:, x], k * upper[:, y])
            upper[:, y - width] = np.minimum(upper[:, y - width], upper[:, x - width] / k)
        upper = self._down.round(upper)
        return box(-upper[:, :width], upper[:, width:])
