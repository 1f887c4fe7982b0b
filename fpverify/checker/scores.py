"""Assumption 5.1 as a claim about vectors: the readings `finite` and `all`."""

import dataclasses

import numpy as np

from fpverify.arithmetic.arrays import Array
from fpverify.arithmetic.bounds import box, is_finite
from fpverify.checker import audit
from fpverify.checker.audit import Audit
from fpverify.checker.boxes import BoxForward
from fpverify.claims.claim import Claim
from fpverify.model.decoder import Model
from fpverify.model.forward import Forward
from fpverify.simulator.trunk import simulator
from fpverify.smt import text
from fpverify.smt.script import Script
from fpverify.smt.terms import Terms
from fpverify.smt.text import Query


def offends(over: str | None, scores: Array) -> Array:
    return np.asarray(np.isinf(scores) if over == "all" else ~np.isfinite(scores))


def score(model: Model, layer: int, query: Array, key: Array) -> Array:
    """By head, for layer inputs along the last axis."""
    forward = simulator(model)
    return forward.scores(layer, forward.queries(layer, query), forward.keys(layer, key))


def bounded(claim: Claim, layer: int) -> bool:
    """Whether interval bounds already settle the layer."""
    forward = BoxForward(claim.model)
    top = np.inf if claim.over == "all" else claim.model.arithmetic.format.largest
    x = np.full(claim.model.width, box(-top, top))
    scores = forward.scores(layer, forward.queries(layer, x), forward.keys(layer, x))
    return bool(is_finite(box(scores["low"], scores["high"], scores["nan"] & (claim.over != "all"))).all())


def layer_query(claim: Claim, layer: int) -> tuple[Query, list[str]]:
    """Are there two offending inputs of this layer? Also gives their names, the query's before the key's."""
    model, script = claim.model, Script(f"layer{layer}_")
    ops = Terms(model.arithmetic, script)
    forward = Forward(dataclasses.replace(model, layers=model.layers[layer : layer + 1]), ops)
    query, key = (np.array([ops.variable(stem) for _ in range(model.width)]) for stem in ("y", "z"))
    scores = [ops.write(s) for s in forward.scores(0, forward.queries(0, query), forward.keys(0, key))]
    inputs = [ops.write(x) for x in (*query, *key)]
    if claim.over == "all":
        premises, goal = "true", text.any_of(f"(fp.isInfinite {s})" for s in scores)
    else:
        premises, goal = (
            text.all_of(map(text.is_finite, inputs)),
            text.negate(text.all_of(map(text.is_finite, scores))),
        )
    name = f"assumption over {claim.over} vectors: can a score of layer {layer} break it?"
    return Query(name, (f"arithmetic: {model.arithmetic}",), tuple(script.lines), goal, premises), inputs


def audit_vectors(claim: Claim, solver_only: bool) -> Audit:
    layers = range(len(claim.model.layers))
    queries = [layer_query(claim, layer)[0] for layer in layers if solver_only or not bounded(claim, layer)]
    trusts = (audit.SOLVER, audit.SIMULATOR) * bool(queries) + (audit.BOUNDS,) * (len(queries) < len(layers))
    return Audit(set(), "no two inputs of any layer give such a score", trusts, queries)
