"""Whole queries about the example decoders, as `--smtlib` exports them."""

from collections.abc import Iterator

from fpverify.interface.decoder import Decoder
from fpverify.search.elaborate.export import bounded_queries, queries_of_part
from fpverify.search.engines.findings import parts_of
from fpverify.search.engines.invariants import find_invariant
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.evidence import Saturation
from fpverify.trusted.claims.questions import ASSUMPTION, COLLAPSE, RECOGNIZES
from fpverify.trusted.smt.text import Query, combined
from fpverify.trusted.smt.vectors import layer_query


def entries() -> Iterator[tuple[str, Query, str]]:
    contains_a = Decoder.load("contains-a")._model
    yield "collapse-refuted", combined(bounded_queries(Claim(COLLAPSE, contains_a), 2, 3)), "sat"
    recognizes = Claim(RECOGNIZES, contains_a, regex=".*a.*")
    yield "recognizes-up-to-3", combined(bounded_queries(recognizes, 0, 3)), "unsat"
    for found in filter(None, [find_invariant(recognizes, 0, None, solver=True)]):
        yield "recognizes-invariant", combined(queries_of_part(recognizes, parts_of([found])[0])), "unsat"
    rounding_up = Claim(COLLAPSE, Decoder.load("majority", rounding="up")._model)
    yield "collapse-saturation", combined(queries_of_part(rounding_up, Saturation(47, []))), "unsat"
    over_finite = Claim(ASSUMPTION, Decoder.load("two-layer")._model, over="finite")
    yield "assumption-refuted", layer_query(over_finite, 0)[0], "sat"
