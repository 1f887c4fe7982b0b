"""Numbers in JSON, where the non-finite ones are the strings "inf", "-inf" and "nan"."""

import math
from typing import Any

from fpverify.limits import LARGEST_NUMBER
from fpverify.trusted.arithmetic.arrays import Array


def to_number(value: object) -> float:
    if isinstance(value, str) and value.strip().lower() in ("inf", "+inf", "-inf", "nan"):
        return float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError('it must be a number, "inf", "-inf" or "nan"')
    try:
        return float(value)
    except OverflowError:
        return LARGEST_NUMBER if value > 0 else -LARGEST_NUMBER


def from_number(value: float) -> float | str:
    return value + 0.0 if math.isfinite(value) else str(value)


def from_array(values: Array) -> Any:
    """Nested lists of numbers, with a range as {"min": …, "max": …}."""

    def convert(item: Any) -> Any:
        if isinstance(item, list):
            return [convert(inner) for inner in item]
        if isinstance(item, tuple):
            low, high = item
            return {"min": from_number(low), "max": from_number(high)} if low < high else from_number(low)
        return from_number(item)

    return convert(values.tolist())
