"""Writing weights by naming units, rather than by counting rows and columns."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.model.decoder import Affine, Layer

Unit = Hashable
Sum = Mapping[Unit, float]
"""Weights by input unit, with the bias under `BIAS`."""

BIAS = "bias"


def affine(inputs: Sequence[Unit], rows: Iterable[Sum]) -> Affine:
    column = {unit: i for i, unit in enumerate([*inputs, BIAS])}
    rows = list(rows)
    table = np.zeros((len(rows), len(column)))
    for i, row in enumerate(rows):
        table[i, [column[unit] for unit in row]] = list(row.values())
    return Affine(table[:, :-1], table[:, -1] if table[:, -1].any() else None)


class Residual:
    """The residual stream, whose coordinates have names."""

    def __init__(self, units: Iterable[Unit]) -> None:
        self.units = list(units)

    def one_hot(self, units: Iterable[Unit | None]) -> Array:
        """A row for each unit; zeros for one that the stream does not have."""
        return np.array([[float(unit == name) for name in self.units] for unit in units])

    def into(self, inputs: Sequence[Unit], sums: Mapping[Unit, Sum]) -> Affine:
        return affine(inputs, (sums.get(unit, {}) for unit in self.units))

    def ffn(self, *stages: Mapping[Unit, Sum]) -> tuple[Affine, ...]:
        """Each stage reads the one before through ReLU. The last names coordinates of the stream."""
        inputs, maps = self.units, []
        for stage in stages[:-1]:
            maps.append(affine(inputs, stage.values() or [{}]))
            inputs = list(stage) or ["nothing"]
        return (*maps, self.into(inputs, stages[-1]))

    def averaging(self, values: Mapping[Unit, Sum], ffn: tuple[Affine, ...]) -> Layer:
        """One head whose scores are all 0."""
        nothing = affine(self.units, [{}])
        return Layer(nothing, nothing, self.into(self.units, values), ffn=ffn)
