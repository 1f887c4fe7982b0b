"""Whole queries about the example decoders, as `--smtlib` exports them."""

from collections.abc import Iterator

from fpverify.checker.export import bounded_queries
from fpverify.checker.parts import audit_part
from fpverify.checker.scores import layer_query
from fpverify.claims.claim import Claim
from fpverify.claims.evidence import Saturation
from fpverify.decoder import Decoder
from fpverify.engines.invariants import find_invariant
from fpverify.smt.text import Query, combined


def entries() -> Iterator[tuple[str, Query, str]]:
    contains_a = Decoder.load("contains-a")._model
    yield "collapse-refuted", combined(bounded_queries(Claim("collapse", contains_a), 2, 3)), "sat"
    recognizes = Claim("recognizes", contains_a, regex=".*a.*")
    yield "recognizes-up-to-3", combined(bounded_queries(recognizes, 0, 3)), "unsat"
    part, _ = find_invariant(recognizes, recognizes.classes, 0, None, None, solver=True, limit=2**20)
    yield "recognizes-invariant", combined(audit_part(recognizes, part).obligations), "unsat"
    rounding_up = Claim("collapse", Decoder.load("majority", rounding="up")._model)
    yield "collapse-saturation", combined(audit_part(rounding_up, Saturation(47, [])).obligations), "unsat"
    over_finite = Claim("assumption", Decoder.load("two-layer")._model, over="finite")
    yield "assumption-refuted", layer_query(over_finite, 0)[0], "sat"
