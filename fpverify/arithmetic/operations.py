"""The operations that a forward pass needs, and their meaning on exact numbers.

Bounds (`bounds.py`) and solver terms (`smt/terms.py`) implement the same interface, each on NumPy arrays of
its own element type, so that indexing and broadcasting are shared.
"""

from abc import ABC, abstractmethod

import numpy as np

from fpverify.arithmetic import sums
from fpverify.arithmetic.arrays import RANGE, Array
from fpverify.arithmetic.formats import Arithmetic
from fpverify.arithmetic.rounding import Rounder, round_weights
from fpverify.errors import InputError


class Operations(ABC):
    """Each operation rounds once, to the arithmetic's format. Reductions run along the first axis."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic

    @abstractmethod
    def weights(self, values: Array) -> Array:
        """A model file's numbers or ranges, rounded to the format."""

    @abstractmethod
    def add(self, a: Array, b: Array) -> Array: ...

    @abstractmethod
    def sub(self, a: Array, b: Array) -> Array: ...

    @abstractmethod
    def mul(self, a: Array, b: Array) -> Array: ...

    @abstractmethod
    def div(self, a: Array, b: Array) -> Array: ...

    @abstractmethod
    def exp(self, x: Array) -> Array: ...

    @abstractmethod
    def relu(self, x: Array) -> Array:
        """max(x, 0), which keeps NaN."""

    @abstractmethod
    def sum(self, terms: Array) -> Array: ...

    @abstractmethod
    def max(self, terms: Array) -> Array:
        """The greatest term, or NaN if any is NaN."""

    def mask(self, visible: Array, x: Array, filler: float) -> Array:
        """`x` where it is visible, and `filler` elsewhere."""
        return np.where(visible, x, self.weights(np.array(filler)))

    def dot(self, a: Array, b: Array) -> Array:
        """The sum of products along the last axis."""
        a, b = np.broadcast_arrays(a, b)
        return self.sum(self.mul(np.moveaxis(a, -1, 0), np.moveaxis(b, -1, 0)))


class Numbers(Operations):
    """Exact values of the format, held as float64."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        super().__init__(arithmetic)
        self._rounder = Rounder(arithmetic.format, arithmetic.rounding)
        self._accumulator = Rounder(arithmetic.accumulator, arithmetic.rounding)

    def weights(self, values: Array) -> Array:
        if values.dtype == RANGE:
            raise InputError("the model has weights that are ranges, but this needs a number for each")
        return round_weights(values, self.arithmetic.format)

    def add(self, a: Array, b: Array) -> Array:
        return self._rounder.add(a, b)

    def sub(self, a: Array, b: Array) -> Array:
        return self._rounder.add(a, -b)

    def mul(self, a: Array, b: Array) -> Array:
        return self._rounder.mul(a, b)

    def div(self, a: Array, b: Array) -> Array:
        return self._rounder.div(a, b)

    def exp(self, x: Array) -> Array:
        return self._rounder.exp(x)

    def relu(self, x: Array) -> Array:
        return np.asarray(np.maximum(x, 0.0))

    def sum(self, terms: Array) -> Array:
        return sums.total(self.arithmetic, terms)

    def max(self, terms: Array) -> Array:
        return np.asarray(terms.max(axis=0))

    def dot(self, a: Array, b: Array) -> Array:
        if self.arithmetic.sum != "sequential" or np.broadcast(a, b).size < 2**12:
            return super().dot(a, b)
        total = self.mul(a[..., 0], b[..., 0])  # one product at a time, to stay in the cache
        for k in range(1, a.shape[-1]):
            total = self._accumulator.add(total, self.mul(a[..., k], b[..., k]))
        return total if self.arithmetic.wide is None else self._rounder.round(total)
