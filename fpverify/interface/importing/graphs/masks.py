"""What a head does to its scores before the softmax: a scale, and a mask."""

from typing import NamedTuple

import numpy as np

from fpverify.errors import InputError
from fpverify.interface.importing.graphs.positions import COMPARISONS, evaluate, line
from fpverify.interface.importing.graphs.terms import (
    POSITION,
    Cell,
    Term,
    below,
    depth,
    has_token,
    is_a,
    refusal,
)
from fpverify.trusted.arithmetic.arrays import Array

_LONGEST_GRID = 2**13
_FEW = 8
_LEAST_FILL = 100
"""Smaller numbers that are added to the scores are meant as a bias, not as a mask."""


class Masking(NamedTuple):
    scale: float
    strict: bool
    window: int | None
    fill: float
    """The greatest number that is put in place of a hidden score, or added to it."""
    factors: tuple[float, ...]
    """Those that `scale` is the product of."""


class _Scores(NamedTuple):
    """At each pair of positions: slope · (queries · keys) + offset."""

    slope: Array
    offset: Array
    vectors: frozenset[tuple[Term, Term]]
    factors: tuple[float, ...] = ()


def _fault_in(cell: Term) -> InputError:
    """Why a term that depends on the tokens has no place among the scores."""
    steps = list(below([cell.args[0] if cell.op == "where" else cell]))
    tests = [step for step in steps if step.op in COMPARISONS and step.has_token]
    if not tests or any(step.op == "score" for step in steps):
        return refusal(cell, "a score may only be scaled, and masked by its two positions")
    why = (
        "it makes a mask depend on the tokens, as one for padding does, but a mask may only compare positions"
    )
    return refusal(min(tests, key=depth), why)


def _scores(cell: Cell, i: Array, j: Array, is_swapped: bool = False) -> _Scores:
    if not isinstance(cell, Term) or not cell.has_token:
        return _Scores(np.zeros(()), evaluate(cell, *((j, i) if is_swapped else (i, j))), frozenset())
    if cell.op == "score":
        query, key = cell.args[::-1] if is_swapped else cell.args
        return _Scores(np.ones(()), np.zeros(()), frozenset([(query, key)]))
    if cell.op == "swap":
        return _scores(cell.args[0], i, j, not is_swapped)
    if cell.op not in ("add", "mul", "where") or (cell.op == "where" and has_token(cell.args[0])):
        raise _fault_in(cell)
    *condition, a, b = (_scores(arg, i, j, is_swapped) for arg in cell.args)
    if condition:
        slope, offset = (np.where(condition[0].offset != 0, *pair) for pair in zip(a[:2], b[:2]))
        return _Scores(slope, offset, a.vectors | b.vectors, a.factors + b.factors)
    a, b = (a, b) if a.vectors else (b, a)
    if b.vectors or (cell.op == "add" and (a.offset * b.offset < 0).any()):
        raise refusal(cell, "a score may only be scaled, and masked by its two positions")
    if cell.op == "add":
        if len(np.unique(b.offset[(b.offset != 0) & (np.abs(b.offset) < _LEAST_FILL)])) > 1:
            bias = min(cell.args, key=has_token)
            raise refusal(
                bias, "it biases the scores by position, as ALiBi does, but they may only be masked"
            )
        return a._replace(offset=a.offset + b.offset)
    factors = set(np.unique(b.offset).tolist()) - {0, 1}  # those two only mask
    if len(factors) > 1:
        raise refusal(cell, "it scales the scores by position")
    return _Scores(a.slope * b.offset, a.offset * b.offset, a.vectors, (*a.factors, *factors))


def _turning_points(cell: Cell) -> set[float] | None:
    """If positions enter only through comparisons of their distance with constants: those constants."""
    if not isinstance(cell, Term) or cell.op == "score":
        return set()
    if cell.op in COMPARISONS:
        is_folded = is_a(cell.args[0], "abs")
        left, right = line(cell.args[0].args[0] if is_folded else cell.args[0]), line(cell.args[1])
        if left is not None and right is not None:
            sides = [left - right, *[-left - right] * is_folded]
            return None if any(a != -b for a, b, _ in sides) else {abs(c / a) for a, _, c in sides if a}
    if cell is POSITION or cell.op == "lookup":
        return None
    inner = [_turning_points(arg) for arg in cell.args]
    return None if None in inner else set().union(*filter(None, inner))


def _pairs(cell: Cell, longest: int | None) -> tuple[Array, Array]:
    """Pairs of positions among which every case occurs."""
    if (points := _turning_points(cell)) is not None:
        near = {int(point) + step for point in (0, *points) if point < 2**53 for step in range(-2, 3)}
        distances = np.array(
            sorted({sign * d for d in near for sign in (1, -1) if abs(d) < (longest or 2**62)})
        )
        return np.maximum(distances, 0), np.maximum(-distances, 0)
    if longest is None or longest > _LONGEST_GRID:
        raise refusal(
            cell, "at every length, a mask may only compare the distance of two positions with constants"
        )
    return np.arange(longest)[:, None], np.arange(longest)[None, :]


def masking(weight: Term, longest: int | None) -> tuple[Masking, Term, Term]:
    """From a softmax: how it masks, its queries and its keys."""
    cell, is_safe = weight.args
    with np.errstate(all="ignore"):
        # A few positions show most faults, and name them better than a failure to cover all positions.
        few = np.arange(min(longest or _FEW, _FEW))
        _scores(cell, few[:, None], few[None, :])
        i, j = _pairs(cell, longest)
        scores = _scores(cell, i, j)
    slope, offset, distance = np.broadcast_arrays(scores.slope, scores.offset, i - j)
    is_visible = (offset == 0) & (slope != 0)
    if len(scores.vectors) != 1 or not is_visible.any():
        raise refusal(cell, "a softmax must be applied to one product of queries and keys")
    scale, seen = float(slope[is_visible][0]), distance[is_visible]
    if (is_visible & (distance < 0)).any():
        raise refusal(weight, "it attends to later positions, but a decoder needs a causal mask")
    is_hidden = (offset < 0) & ((slope == 0) | (slope == scale))
    if not np.where(is_visible, slope == scale, is_hidden).all():
        raise refusal(cell, "it biases or scales the scores by position")
    nearest, farthest = int(seen.min()), int(seen.max())
    if nearest > 1 or (is_visible != ((nearest <= distance) & (distance <= farthest))).any():
        raise refusal(
            cell, "it biases the scores by position, or its mask is neither causal nor a sliding window"
        )
    fill = float(offset[is_hidden].max(initial=-np.inf))
    if nearest and not (is_safe and fill == -np.inf):
        raise refusal(
            weight, "the first position sees nothing, for which only scaled_dot_product_attention gives 0"
        )
    window = None if farthest == distance.max() else farthest - nearest + 1
    ((query, key),) = scores.vectors
    return Masking(scale, bool(nearest), window, fill, scores.factors), query, key
