"""Assumption 5.1 as a claim about vectors: the readings `finite` and `all`."""

import dataclasses

import numpy as np

from fpverify.errors import EvidenceError
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.arithmetic.bounds import box, is_finite
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.evidence import LayerScores
from fpverify.trusted.kernel.boxes import BoxForward
from fpverify.trusted.kernel.lemmas import BOUNDS, SIMULATOR, SOLVER, Lemma, admit, lemma
from fpverify.trusted.model.forward import Forward
from fpverify.trusted.smt import text
from fpverify.trusted.smt.script import Script
from fpverify.trusted.smt.solver import Status, require_premises, solve
from fpverify.trusted.smt.terms import Terms
from fpverify.trusted.smt.text import Query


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


def by_layer(claim: Claim, part: LayerScores) -> Lemma | Array:
    """That no two inputs of the layer give an offending score; or else two that Z3 says do, the query's first."""
    admit(claim, part, "vectors")
    if not claim.about_vectors:
        raise EvidenceError("the claim is about words, and not about vectors")
    why = "no two inputs of any layer give such a score"
    if not part.solver and bounded(claim, part.first):
        return lemma(claim, part, [], why, [BOUNDS])
    query, inputs = layer_query(claim, part.first)
    answer = solve(query, inputs)
    if answer.status is Status.SAT:
        return np.reshape([answer.values[name] for name in inputs], (2, -1))
    require_premises(query)
    return lemma(claim, part, [], why, [SOLVER, SIMULATOR])
