"""Weights that are ranges, and the single decoders within them.

A range stands for every value of the format between its two ends, once those are rounded.
"""

from collections.abc import Sequence

import numpy as np

from fpverify.trusted.arithmetic.arrays import RANGE, Array
from fpverify.trusted.arithmetic.rounding import round_weights
from fpverify.trusted.model.decoder import Model


def _ends(model: Model, values: Array) -> tuple[Array, Array]:
    return round_weights(values["low"], model.arithmetic.format), round_weights(
        values["high"], model.arithmetic.format
    )


def free_weights(model: Model) -> dict[str, tuple[float, float]]:
    """The rounded ends of each range that holds more than one value, by its place in the file."""
    found = {}
    for place, values in model.arrays():
        if values.dtype == RANGE:
            low, high = _ends(model, values)
            for at in map(tuple, np.argwhere(low < high)):
                found[place + "".join(f"[{i}]" for i in at)] = (float(low[at]), float(high[at]))
    return found


def instance(model: Model, weights: Sequence[float]) -> tuple[Model, dict[str, float]]:
    """The decoder with these values for the free weights, and the values by place. Raises ValueError."""
    free = free_weights(model)
    if len(weights) != len(free):
        raise ValueError(f"there are {len(weights)} values for {len(free)} ranges")
    for (place, (low, high)), value in zip(free.items(), weights):
        if not low <= value <= high:
            raise ValueError(f"{place} is {value}, outside its range")
    supply = iter(weights)

    def fill(_: str, values: Array) -> Array:
        if values.dtype != RANGE:
            return values
        result, (low, high) = np.array(values["low"]), _ends(model, values)
        result[low < high] = [next(supply) for _ in range(np.count_nonzero(low < high))]
        return result

    return model.convert(fill), dict(zip(free, weights))
