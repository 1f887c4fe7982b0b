"""The words that drive a head furthest in each direction, without rounding. They give the hints, and the worst words.

Dinkelbach's iteration finds them: the cheapest path under one pivot gives a better pivot.
"""

import numpy as np

from fpverify.trusted.arithmetic.arrays import Array, flat
from fpverify.trusted.arithmetic.rounding import quiet
from fpverify.trusted.lattice.heads import Hints
from fpverify.trusted.lattice.rule import Horizon


def principal_axes(vectors: Array) -> Array:
    """By head, axis and coordinate, for vectors by row, head and coordinate. The longest axis comes last."""
    by_head = np.nan_to_num(vectors, nan=0, posinf=0, neginf=0).swapaxes(0, 1)
    return np.asarray(np.linalg.eigh(by_head.swapaxes(1, 2) @ by_head)[1].swapaxes(1, 2))


def _both_ways(axes: Array) -> Array:
    return np.concatenate([axes, -axes], axis=1)


class ExtremePaths:
    """For the paths that end with one edge. A path is a row of edges of the cone."""

    @quiet
    def __init__(self, horizon: Horizon, edge: int, scale: float, usable: Array) -> None:
        cone = horizon.graph.cone(np.array([edge]), usable)
        assert cone is not None
        self._horizon, self.edge, self.cone = horizon, edge, cone
        _, queries, keys, values = horizon.vectors
        items = horizon.item[self.cone.edges]
        self._keys, self.values = keys.centre[items], values.centre[items]
        scores = np.einsum("ehc,hc->eh", self._keys, queries.centre[items[-1]]) * scale
        self.weights = np.exp(np.maximum(scores - scores.max(axis=0), -300))
        self._incoming = self._edges_into_each_node()
        self.paths = np.empty((0, horizon.graph.position[edge] + 1), np.intp)
        self.results = np.empty((0, *self.values.shape[1:]))
        """What the heads give on each of the paths found so far."""

    def _edges_into_each_node(self) -> Array:
        """Rows are filled up with repeats."""
        cone = self.cone
        order = np.argsort(cone.target, kind="stable")
        counts = np.bincount(cone.target, minlength=cone.nodes)
        places = (np.cumsum(counts) - counts)[:, None] + np.arange(counts.max()) % np.maximum(counts, 1)[
            :, None
        ]
        return np.asarray(np.append(order, 0)[places])

    def follow(self, costs: Array) -> None:
        """Add the cheapest path under each column of costs."""
        cone, columns = self.cone, np.arange(costs.shape[1])
        table, paths = cone.table(costs), np.full((len(columns), self.paths.shape[1]), len(cone.edges) - 1)
        for position in reversed(range(paths.shape[1] - 1)):
            options = self._incoming[cone.source[paths[:, position + 1]]]
            totals = table[cone.source[options], columns[:, None]] + costs[options, columns[:, None]]
            paths[:, position] = options[columns, totals.argmin(axis=1)]
        weights = self.weights[paths]
        results = np.einsum("pnh,pnhc->phc", weights, self.values[paths]) / weights.sum(axis=1)[..., None]
        self.paths, self.results = (
            np.concatenate([self.paths, paths]),
            np.concatenate([self.results, results]),
        )

    def _push(self, directions: Array, pivots: Array) -> None:
        along = (self.values.swapaxes(0, 1) @ directions.swapaxes(1, 2)).swapaxes(0, 1)
        self.follow(flat((along - pivots) * self.weights[..., None]))

    def _least(self, directions: Array) -> Array:
        return np.asarray(np.einsum("phc,hac->pha", self.results, directions).min(axis=0))

    @quiet
    def fork(self, one: int, other: int) -> tuple[int, Array] | None:
        """Divide all the paths where two of them are furthest apart in their counts, by which of the two is nearer."""
        graph, cone = self._horizon.graph, self.cone
        letters = (graph.token[cone.edges, None] == np.unique(graph.token[cone.edges])).astype(float)
        counts = np.nan_to_num(cone.table(letters)[cone.source]) + letters
        gaps = np.abs(counts[self.paths[one]] - counts[self.paths[other]]).sum(axis=1)
        if not gaps.any():
            return None
        widest = np.flatnonzero(gaps == gaps.max())
        position = int(widest[len(widest) // 2])
        near, far = (np.abs(counts - counts[self.paths[row, position]]).sum(axis=1) for row in (one, other))
        chosen = np.zeros(len(graph.token), bool)
        chosen[cone.edges] = near < far
        return position, chosen

    @quiet
    def hints(self, edges: Array, rounds: int) -> Hints:
        """For a group of edges around this one."""
        shares = (self.weights / self.weights.sum(axis=0))[..., None]
        mean = (shares * self.values).sum(axis=0)
        leading = _both_ways(principal_axes((self.values - mean) * shares**0.5)[:, -3:])
        self._push(leading, np.einsum("hc,hac->ha", mean, leading))
        for number in range(rounds):
            if number < max(1, rounds - 1):
                axes = principal_axes(self.results - self.results.mean(axis=0))
            self._push(_both_ways(axes), self._least(_both_ways(axes)))

        queries = self._horizon.vectors[1].rows(np.unique(self._horizon.item[edges]))
        spread = np.concatenate([queries.centre - queries.centre.mean(axis=0), queries.noise[:, 0]])
        anchor = (shares * self._keys).sum(axis=0)
        return Hints(principal_axes(spread), axes, self._least(_both_ways(axes)), anchor)
