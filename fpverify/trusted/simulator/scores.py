"""Scores that break Assumption 5.1, on one input or on two vectors."""

from dataclasses import dataclass

import numpy as np

from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.model.decoder import Layer, Model
from fpverify.trusted.simulator.trunk import Trunk, groups, simulator


def offends(over: str | None, scores: Array) -> Array:
    return np.asarray(np.isinf(scores) if over == "all" else ~np.isfinite(scores))


def score(model: Model, layer: int, query: Array, key: Array) -> Array:
    """By head, for layer inputs along the last axis."""
    forward = simulator(model)
    return forward.scores(layer, forward.queries(layer, query), forward.keys(layer, key))


@dataclass(frozen=True)
class BadScore:
    layer: int
    head: int
    query_position: int
    key_position: int
    score: float


def non_finite_score(trunk: Trunk) -> BadScore | None:
    """A score that is inf or NaN, of any position against one that it sees."""
    for memory in trunk.memories:
        items, queries = memory.prefixes.items, memory.queries()
        first, last = np.unique(items, return_index=True)[1], np.zeros(len(queries), np.intp)
        np.maximum.at(last, items, np.arange(len(items)))
        for _, rows in groups(np.arange(len(queries)), 2**20 // memory.keys[..., 0].size):
            scores = memory.scores(queries[rows], last[rows] + 1)
            is_bad = ~np.isfinite(scores) & (first[: len(scores), None] <= last[rows])[..., None]
            for query, head in np.argwhere(is_bad.any(axis=0)).tolist():
                askers = np.flatnonzero(items == rows[query])
                keys = np.flatnonzero(np.isin(items, np.flatnonzero(is_bad[:, query, head])))
                if (pair := _first_sight(memory.parts, askers, keys)) is not None:
                    return BadScore(memory.layer, head, *pair, float(scores[items[pair[1]], query, head]))
    return None


def _first_sight(layer: Layer, askers: Array, keys: Array) -> tuple[int, int] | None:
    """Of these sorted positions, the first asker that sees one of the keys, and the first key that it sees."""
    first, end = (np.searchsorted(keys, bound) for bound in layer.seen(askers + 1))
    seeing = np.flatnonzero(first < end)
    return (int(askers[seeing[0]]), int(keys[first[seeing[0]]])) if len(seeing) else None
