"""Bounds on what the heads give at some edges, over every path that ends in one of them.

A kernel computes an average of the values under weights that are nearly exp(score), plus a small error. For a
direction d and any *pivot* r,

    d . average = r + sum(weight * (d . value - r)) / sum(weight).

Each edge's term of the upper sum has a lower bound, so that sum is at least the cheapest path's. The lower sum lies
between the lightest path's and the heaviest's. The bound is exact if r is the least value of d . average.
"""

from typing import NamedTuple

import numpy as np

from fpverify.trusted.arithmetic.arrays import Array, flat
from fpverify.trusted.lattice.graph import Cone
from fpverify.trusted.lattice.tolerances import EXP_ULPS, RESCALING_ULPS, SPARE, Tolerance
from fpverify.trusted.lattice.zonotopes import Zonotope, from_axes

_LIGHTEST = 2.0**-500
"""Beside such a denominator, what underflows in float64 is lost in `SPARE`."""


class Hints(NamedTuple):
    """Untrusted, and by head first. Any values give sound bounds, and good ones give tight bounds."""

    query_axes: Array
    value_axes: Array
    pivots: Array
    """For each value axis, and then for each one's negative."""
    anchor: Array
    """A typical key. To take it from every key changes no average, but shrinks the effect of a doubt in the query."""


class Averages(NamedTuple):
    """A head's result is within `error` of a vector of at most `size` that lies from `low` to `high` along `axes`.

    All but `axes` and `size` are by asked edge first. That holds where `sound` does.
    """

    axes: Array
    size: Array
    low: Array
    high: Array
    error: Array
    sound: Array

    def zonotope(self, rows: Array, low: Array, high: Array) -> Zonotope:
        """For these parts of some rows' boxes."""
        return from_axes(self.axes, low, high, self.size).widened(self.error[rows])


class _Scores(NamedTuple):
    """By item and head, a weight's logarithm is from `low` to `high`, plus one number from `floor` to `ceiling`."""

    low: Array
    high: Array
    floor: Array
    ceiling: Array
    sound: bool


def _scores(
    tolerance: Tolerance, scale: float, queries: Zonotope, keys: Zonotope, hints: Hints, count: int
) -> _Scores:
    """For any of the queries, among up to `count` positions."""
    axes, query_size = np.clip(hints.query_axes, -1, 1), queries.size.max(axis=0)
    middle, radius = queries.along(axes)
    ends = (middle - radius).min(axis=0, keepdims=True), (middle + radius).max(axis=0, keepdims=True)
    query = from_axes(axes, *ends, query_size)
    greatest_key = keys.size.max(axis=0)
    anchor = np.clip(hints.anchor, -greatest_key, greatest_key)

    # With q = centre + doubt: q . (k - anchor) = centre . (k - anchor) + doubt . (k's centre - anchor) + the rest.
    middle, radius = (part[..., 0] for part in keys.along(query.centre[0, :, None]))
    _, doubt = query.along((keys.centre - anchor).swapaxes(0, 1))
    radius = radius + doubt[0].T + np.einsum("ihc,hc->ih", keys.radius, query.radius[0])
    common, common_radius = (part[0, :, 0] for part in query.along(anchor[:, None]))

    # Rounding: the dot product and the scale; the shift, which is by a maximum or by several in turn; and exp.
    terms, coordinates = np.einsum("ihc,hc->ih", keys.size, query_size) * abs(scale), keys.shape[2]
    any_step = np.einsum("ihc,hc->ih", 1 + keys.size, 1 + query_size) * (1 + abs(scale))
    # A term has its product, and up to five roundings for the scale's root on both sides. PyTorch's scale is unrounded.
    summing = tolerance.relative(6 + bool(tolerance.kernels.leeway), coordinates + 1, weights=1)
    rescalings = count * tolerance.may_use_softmax("online")
    middle = (middle - common) * scale
    # A term's product, its addition and the scale's steps lose at most 16 subnormals, each times at most `any_step`.
    radius = radius * abs(scale) + summing * terms + 16 * tolerance.tiny * any_step
    radius += SPARE * (greatest_key * query.size[0]).sum(axis=1) * abs(scale)
    # The shift rounds the distance to the maximum: once in the term, and once over all the rescalings together.
    radius += tolerance.relative(2) * ((middle + radius).max(axis=0) - (middle - radius))
    # A relative error of exp is an absolute one of its argument. Each rescaling has an exp of its own.
    radius += tolerance.relative(1 + rescalings, ulps=EXP_ULPS + RESCALING_ULPS * rescalings)
    radius += rescalings * tolerance.tiny

    floor, ceiling = common * scale - common_radius * abs(scale), common * scale + common_radius * abs(scale)
    sound = summing <= 1 and (4 * any_step <= tolerance.largest).all()
    return _Scores(middle - radius, middle + radius, floor, ceiling, bool(sound))


def _rounding(
    inner: Tolerance, outer: Tolerance, counts: Array, denominators: tuple[Array, Array], size: Array
) -> tuple[Array, Array]:
    """How far a computed result can be from the average, and where that holds.

    `denominators` bounds a plain softmax's, by edge and head. A shifted one is from 1 to the count of positions.
    """
    counts = counts[:, None]
    least, most = np.ones_like(denominators[0]), counts
    if inner.may_use_softmax("plain"):
        least, most = np.minimum(least, denominators[0]), np.maximum(most, denominators[1])
    # Each of the two sums has `counts + 1` additions. The other roundings are fewer than 8: the total, its reciprocal,
    # the share, the product, the numerator and the result. At each position those may also lose a subnormal.
    relative, flushed = inner.relative(8, 2 * counts + 2), 8 * counts * inner.tiny / least
    if inner.may_use_softmax("online"):
        # At each block, both sums take a product and an addition more: at most 4 roundings for each position. It
        # also narrows the numerator's weights to the model's format.
        relative = (1 + inner.relative(4 * counts + 10)) * (1 + outer.relative(1)) - 1
        flushed = flushed + 8 * counts * (counts * inner.tiny + outer.tiny)
    flushed = flushed + 4 * most * inner.tiny  # the reciprocal of a denominator
    any_step = 4 * np.maximum(most * (1 + size.max(axis=1)), 1 / least)
    sound = (relative <= 1 / 2) & (flushed <= 1 / 4) & (any_step <= inner.largest)
    return relative[..., None] * size + flushed[..., None] * (1 + size), sound.all(axis=1)


def averages(
    tolerances: tuple[Tolerance, Tolerance],
    scale: float,
    cone: Cone,
    item: Array,
    vectors: tuple[Zonotope, Zonotope, Zonotope],
    counts: Array,
    hints: Hints,
) -> Averages:
    """`tolerances` are the heads' and the model's. `vectors` are the asked edges' queries, and keys and values by item.

    `item` is by edge of the cone. `counts` has the number of positions that each asked edge sees.
    """
    (queries, keys, values), axes = vectors, np.clip(hints.value_axes, -1, 1)
    scores = _scores(tolerances[0], scale, queries, keys, hints, int(counts.max()))
    top = scores.high.max(axis=0)
    light, heavy = np.exp(scores.low - top)[..., None], np.exp(scores.high - top)[..., None]

    size, (middle, radius) = values.size.max(axis=0), values.along(axes)
    reach = size.sum(axis=1, keepdims=True)
    pivots = np.clip(hints.pivots, -reach, reach)
    above = np.concatenate([middle - radius, -middle - radius], axis=2) - pivots
    costs = np.concatenate([np.minimum(light * above, heavy * above), light, -heavy], axis=2)
    totals = cone.cheapest(flat(costs)[item]).reshape(len(counts), *costs.shape[1:])

    cheapest, lightest, heaviest = totals[..., :-2], totals[..., -2:-1], -totals[..., -1:]
    by_paths = np.minimum(cheapest / lightest, cheapest / heaviest)
    bounds = pivots + np.maximum(by_paths, above.min(axis=0))  # no average is below its least value
    low, negated_high = np.split(bounds, 2, axis=2)

    plain = lightest[..., 0] * np.exp(top + scores.floor), heaviest[..., 0] * np.exp(top + scores.ceiling)
    error, sound = _rounding(*tolerances, counts, plain, size)
    sound &= scores.sound & flat(lightest >= _LIGHTEST).all(axis=1) & flat(np.isfinite(bounds)).all(axis=1)
    return Averages(axes, size, low, -negated_high, error, sound)
