"""The forward pass on boxes, with three facts about softmax that corners alone would miss.

A score is at most the maximum, so a shifted term is at most 1. One shifted term is exactly 1, so that
denominator is at least 1; if every score is -inf, it is NaN or is raised to 1. A term is at most the denominator, so a
weight that is a quotient is at most 1.
"""

import numpy as np

from fpverify.errors import EvidenceError
from fpverify.trusted.arithmetic.arrays import Array, flat
from fpverify.trusted.arithmetic.bounds import Bounds, box, clip, point
from fpverify.trusted.arithmetic.rounding import Rounder, all_values, quiet, round_weights
from fpverify.trusted.arithmetic.tables import AffineTable, has_table
from fpverify.trusted.model.decoder import Affine, Model
from fpverify.trusted.model.forward import NAN_TOKEN, Forward

MOST_SPLITS = 12


class BoxForward(Forward[Bounds]):
    def __init__(self, model: Model, ops: Bounds | None = None) -> None:
        super().__init__(model, ops or Bounds(model.arithmetic))
        self._tabled = ops is None and not model.has_ranges
        self._tables: dict[Affine, AffineTable] = {}

    def affine(self, weights: Affine, x: Array) -> Array:
        """The same boxes, by look-up where that is quicker. If both ends are finite, no step met inf or NaN."""
        if not self._tabled or not has_table(self.model.arithmetic, weights.weight):
            return super().affine(weights, x)
        if weights not in self._tables:
            bias = None if weights.bias is None else weights.bias["low"]
            self._tables[weights] = AffineTable(self.model.arithmetic, weights.weight["low"], bias)
        rows = x.reshape(-1, x.shape[-1])
        low, high = self._tables[weights].ends(rows["low"], rows["high"])
        result, finite = box(low, high), np.isfinite(low) & np.isfinite(high)
        if not finite.all() or rows["nan"].any():
            unusual = ~finite.all(axis=1) | rows["nan"].any(axis=1)
            result[unusual] = super().affine(weights, rows[unusual])
        return result.reshape(*x.shape[:-1], len(weights.weight))

    def embed_by_phase(self, tokens: Array, phases: Array) -> Array:
        if self.model.sinusoid_base is None:
            return self.embed(tokens, phases)
        return self.ops.add(self.weights.embedding[tokens], box(-1, 1))

    @quiet
    def standardise(self, x: Array, mean_square: Array, epsilon: float) -> Array:
        """The mean square is at least one square over the count, which bounds the result by about its root.

        That takes seven roundings, each of relative error u at most, unless something underflows or a sum is
        held at the largest value. Where a square or its share underflows, x itself is below `small`.
        """
        ops, count = self.norming, float(self.norming.constant(x.shape[-1])["low"])
        result, target = super().standardise(x, mean_square, epsilon), ops.arithmetic.format
        growth, small = (1 + 2.0**-target.mantissa_bits) ** 7, 2 * (count * target.least_normal) ** 0.5
        limit = Rounder(target, "up").round(np.array([small, growth * count**0.5 + target.least]))
        tiny = super().standardise(point(limit[:1]), mean_square, epsilon)
        most = np.where(tiny["nan"], np.inf, np.maximum(tiny["high"], limit[1]))
        total = ops.add(ops.sum(ops.square(x).T)[:, None], ops.constant(epsilon))
        clamped = (total["high"] >= target.largest) & (ops.arithmetic.rounding in ("down", "zero"))
        # The reciprocal of a large root may underflow, and be rounded up by much.
        coarse = ops.arithmetic.division == "reciprocal" and target.least_normal * 2 * target.largest**0.5 > 1
        most = np.where(clamped | coarse | np.isnan(most) | np.isinf(count), np.inf, most)
        return box(np.clip(result["low"], -most, most), np.clip(result["high"], -most, most), result["nan"])

    def shift(self, scores: Array, maximum: Array) -> Array:
        return clip(super().shift(scores, maximum), -np.inf, 0)

    def denominator(self, total: Array) -> Array:
        return clip(total, 1 if self.shifted else 0, np.inf)

    def shares(self, terms: Array, denominator: Array) -> Array:
        most = 1 if self.model.arithmetic.division == "quotient" else np.inf
        return clip(super().shares(terms, denominator), 0, most)

    @quiet
    def as_average(self, result: Array, values: Array, denominator: Array, count: Array) -> Array:
        """Tighten heads' results by error analysis: before rounding, each is an average of its values.

        `values` bounds the visible values and `count` their number. With u the relative error of one
        rounding and g that of a sum, the rounded weights add up to within (1±u)/((1∓u)(1∓g)) of 1. Each
        weight and each product may also lose the format's least value to underflow.
        """
        arithmetic, base = self.inner.arithmetic, self.inner.arithmetic.format
        if not self.divides_weights or arithmetic.division != "quotient":
            return result
        halved = arithmetic.rounding.startswith("nearest")
        u, u_sum = (2.0 ** -(f.mantissa_bits + halved) for f in (base, arithmetic.accumulator))
        additions = {"sequential": count, "pairwise": np.log2(count) + 1, "exact": 0 * count}[arithmetic.sum]
        g = np.expm1(additions * u_sum) + 2.0**-30  # the last term covers float64's own rounding here
        low, high = values["low"], values["high"]
        size = np.maximum(np.abs(low), np.abs(high))
        least, most = (1 - u) ** 2 / ((1 + u) * (1 + g)), (1 + u) ** 2 / ((1 - u) * (1 - g))
        error = g * most * size + count * base.least * 2.0**-halved * ((1 + u) * size + 1) * (1 + g)
        low, high = np.minimum(least * low, most * low) - error, np.maximum(least * high, most * high) + error
        top = denominator["high"][..., None]
        may_be_masked = arithmetic.zero_if_masked & (denominator["low"][..., None] <= 1)
        may_be_zero = (top == np.inf) | may_be_masked
        low, high = (
            np.where(may_be_zero, np.minimum(low, 0), low),
            np.where(may_be_zero, np.maximum(high, 0), high),
        )
        clamped = (top >= base.largest) & (arithmetic.rounding in ("down", "zero"))
        valid = (g < 0.5) & (most * size + error < base.largest) & ~clamped
        rounder = Rounder(base, arithmetic.rounding)
        ends = self.ops.cast(box(rounder.round(low), rounder.round(high)))
        low, high = np.where(valid, ends["low"], -np.inf), np.where(valid, ends["high"], np.inf)
        return box(np.clip(result["low"], low, high), np.clip(result["high"], low, high), result["nan"])

    @quiet
    def pieces(self, boxes: Array, splits: int) -> tuple[Array, Array]:
        """Halve each row of boxes along its widest side, so many times over. Also gives each piece's row.

        Bounds ignore that one value is used in several places, and lose less by that on smaller boxes.
        """
        if not 0 <= splits <= MOST_SPLITS:
            raise EvidenceError(f"a box can be split {MOST_SPLITS} times at most")
        shape, rows, boxes = boxes.shape[1:], np.arange(len(boxes)), flat(boxes).copy()
        for _ in range(splits):
            middle = round_weights(boxes["low"] / 2 + boxes["high"] / 2, self.model.arithmetic.format)
            inside = (boxes["low"] < middle) & (middle < boxes["high"])
            cut = np.flatnonzero(inside.any(axis=1))
            side = np.where(inside, boxes["high"] - boxes["low"], 0)[cut].argmax(axis=1)
            upper = boxes[cut]
            upper["low"][np.arange(len(cut)), side] = boxes["high"][cut, side] = middle[cut, side]
            boxes, rows = np.concatenate([boxes, upper]), np.concatenate([rows, rows[cut]])
        return boxes.reshape(-1, *shape), rows

    @quiet
    def halves(self, boxes: Array, scale: Array | float = 1) -> tuple[Array, Array]:
        """Like one round of `pieces`, but no value is in both halves. For formats of up to 16 bits.

        Widths are compared after multiplying them by `scale`, which is positive.
        """
        values, shape, boxes = all_values(self.model.arithmetic.format), boxes.shape[1:], flat(boxes).copy()
        cut = np.flatnonzero((boxes["low"] < boxes["high"]).any(axis=1))
        widths = np.where(boxes["low"] < boxes["high"], boxes["high"] - boxes["low"], 0)
        side = (widths * scale)[cut].argmax(axis=1)
        low, high, upper = boxes["low"][cut, side], boxes["high"][cut, side], boxes[cut]
        ends = np.searchsorted(values, low) + 1, np.searchsorted(values, high)
        middle = np.clip(np.searchsorted(values, low / 2 + high / 2), *ends)
        boxes["high"][cut, side], upper["low"][np.arange(len(cut)), side] = values[middle - 1], values[middle]
        return np.concatenate([boxes, upper]).reshape(-1, *shape), np.concatenate(
            [np.arange(len(boxes)), cut]
        )

    def possible_tokens(self, x: Array) -> Array:
        """For each box of last vectors, which tokens it may give."""
        logits = self.logits(box(x["low"], x["high"]))
        low, high = logits["low"], logits["high"]
        edge = np.full((len(x), 1), np.nan)
        before = np.concatenate([edge, np.fmax.accumulate(low, axis=1)[:, :-1]], axis=1)
        after = np.concatenate([np.fmax.accumulate(low[:, ::-1], axis=1)[:, -2::-1], edge], axis=1)
        void = np.isnan(low)
        greatest = ~(high <= before) & ~(high < after) & ~void.any(axis=1, keepdims=True)
        possible: Array = greatest | (logits["nan"] & (np.cumsum(void, axis=1) == void))
        possible[:, NAN_TOKEN] |= x["nan"].any(axis=1)
        return possible
