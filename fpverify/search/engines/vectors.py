"""The assumption over vectors: bounds where they suffice, else extreme vectors, else Z3."""

import numpy as np

from fpverify.search.engines.findings import Conclusion, Findings, Work
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.arithmetic.rounding import round_weights
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.evidence import Evidence, LayerScores, Vectors
from fpverify.trusted.kernel.lemmas import Lemma
from fpverify.trusted.model.numbers import from_array
from fpverify.trusted.simulator import scores
from fpverify.trusted.smt.vectors import bounded, by_layer


def _extreme_pair(claim: Claim, layer: int) -> Array | None:
    model, random = claim.model, np.random.default_rng(0)
    target, count = model.arithmetic.format, max(16, 2**16 // model.width**2)
    for density in (0.0, 0.3, 1.0):
        size = (
            target.largest
            * 2.0 ** -(random.integers(0, target.bias + 1, (2, count, 1)) ** (np.arange(count) % 2)[:, None])
            * 2
        )
        size = np.minimum(size, target.largest)
        if claim.over == "all":
            size[random.random(size.shape) < 0.25] = np.inf
        used = (random.random((2, count, model.width)) < density) | (
            random.integers(model.width, size=(2, count, 1)) == np.arange(model.width)
        )
        pairs = round_weights(np.where(used, size * random.choice([-1, 1], used.shape), 0), target)
        found = np.flatnonzero(scores.offends(claim.over, scores.score(model, layer, *pairs)).any(axis=1))
        if len(found):
            return pairs[:, found[0]]
    return None


def vectors(findings: Findings, solver_only: bool) -> Work:
    claim = findings.claim
    open_layers = [i for i in range(len(claim.model.layers)) if solver_only or not bounded(claim, i)]
    pair: Lemma | Array | None
    for use_solver, layer in [(s, i) for s in (False, True)[solver_only:] for i in open_layers]:
        if use_solver:
            findings.report(f"Z3 is solving for layer {layer}")
            pair = by_layer(claim, LayerScores(layer, solver_only))
        else:
            pair = _extreme_pair(claim, layer)
        if isinstance(pair, Lemma):
            findings.other_lemmas.append(pair)
        elif pair is not None:
            evidence = Evidence(vectors=Vectors(layer, *from_array(pair)), solver=use_solver)
            findings.direct = Conclusion("refuted", claim, evidence, None, True)
            return
        yield 1
    findings.direct = Conclusion("proved", claim, Evidence(solver=solver_only), None, True)
