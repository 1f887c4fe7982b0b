"""How much effort the kernel is led to spend on some ends of inputs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fpverify.search.elaborate.lattice.extremes import ExtremePaths
from fpverify.trusted.arithmetic.arrays import Array, flat
from fpverify.trusted.lattice.heads import Hints
from fpverify.trusted.lattice.rule import Margins


@dataclass
class WithoutSplits:
    """One box for each end, over all its paths."""

    make_hints: Callable[[], Hints]

    def hints(self, usable: Array) -> Hints:
        return self.make_hints()

    def sides(self, widths: Array, margins: Margins) -> Array:
        return np.full(len(widths), -1)

    def fork(self, margins: Array) -> None:
        return None


class Insisting:
    """For one end. Its box is halved where it is widest. If that is not enough, the paths are divided.

    Halving mends what the blocks after the heads lose. Dividing mends what is lost because each head and each axis has
    a worst word of its own.
    """

    _PIECES = 96
    """For each set of paths."""

    def __init__(
        self, extremes: Callable[[Array], ExtremePaths], output: Array, goal: float, forks: int
    ) -> None:
        """`output` is the layer's output map, by output, head and coordinate."""
        self._extremes, self._output, self._goal, self._forks = extremes, output, goal, forks

    def hints(self, usable: Array) -> Hints:
        self._found, self._pieces = self._extremes(usable), self._PIECES
        hints = self._found.hints(np.array([self._found.edge]), rounds=3)
        self._effects = np.linalg.norm(
            np.einsum("ohc,hac->hao", self._output, hints.value_axes), axis=2
        ).ravel()
        return hints

    def sides(self, widths: Array, margins: Margins) -> Array:
        is_open = margins.low <= self._goal
        self._pieces -= 2 * is_open.sum()
        one_fails_whole = (2 * margins.middle - margins.low <= self._goal).any()
        going = self._pieces >= 0 and self._forks >= 0 and not one_fails_whole
        return np.where(is_open & going, (widths * self._effects).argmax(axis=1), -1)

    def fork(self, margins: Array) -> tuple[int, Array] | None:
        if margins[0] > self._goal:
            return None
        moved = flat(self._found.results) @ flat(self._output).T
        distances = np.linalg.norm(moved[:, None] - moved, axis=2)
        one, other = np.unravel_index(distances.argmax(), distances.shape)
        fork = self._found.fork(int(one), int(other)) if self._forks > 0 else None
        self._forks = -1 if fork is None else self._forks - 1
        return fork
