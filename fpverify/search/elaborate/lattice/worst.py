"""The word on which a decoder comes nearest to failing, among those that end with one edge."""

import numpy as np

from fpverify.search.elaborate.lattice.extremes import ExtremePaths
from fpverify.search.explain.doubles import in_float64
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.arithmetic.rounding import quiet
from fpverify.trusted.lattice.rule import Horizon
from fpverify.trusted.model.decoder import Model
from fpverify.trusted.simulator.trunk import simulator

_ROUNDS, _STARTS = 4, 4
_NUDGE = 1e-5


def margins_of(logits: Array, allowed: Array) -> Array:
    """By how much the best allowed token leads the best of the others."""
    return np.asarray(
        np.where(allowed, logits, -np.inf).max(axis=1) - np.where(allowed, -np.inf, logits).max(axis=1)
    )


class Descent:
    """The margin is nearly linear in the heads' results, so the cheapest path under its gradient lowers it."""

    def __init__(self, model: Model, horizon: Horizon) -> None:
        self._forward, self._horizon = in_float64(simulator(model).weights), horizon

    @quiet
    def worst(self, found: ExtremePaths, allowed: Array) -> tuple[Array, float]:
        """Its letters, and its margin without rounding."""
        found.hints(np.array([found.edge]), rounds=1)
        forward, graph = self._forward, self._horizon.graph
        x = self._horizon.vectors[0].centre[self._horizon.item[found.edge]]

        def margins(results: Array) -> Array:
            return margins_of(forward.logits(forward.finish(forward.depth - 1, x, results)), allowed)

        shape = found.results.shape[1:]
        nudges = _NUDGE * np.eye(found.results[0].size).reshape(-1, *shape)
        known, tried = margins(found.results), set[float]()
        for _ in range(_ROUNDS):
            values, rows = np.unique(known, return_index=True)
            starts = [row for value, row in zip(values[:_STARTS], rows) if value not in tried]
            if not starts:
                break
            tried.update(known[starts].tolist())
            costs = []
            for row in starts:
                gradient = (margins(found.results[row] + nudges) - known[row]).reshape(shape)
                shares = found.weights / found.weights[found.paths[row]].sum(axis=0)
                costs.append(np.einsum("eh,ehc,hc->e", shares, found.values - found.results[row], gradient))
            found.follow(np.column_stack(costs))
            known = np.concatenate([known, margins(found.results[len(known) :])])
        tokens = graph.token[found.cone.edges[found.paths[known.argmin()]]]
        return tokens[tokens < forward.model.letters], float(known.min())
