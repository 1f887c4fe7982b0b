"""Whole queries about the example decoders, as `--smtlib` exports them."""

from collections.abc import Iterator

from fpverify.interface.decoder import Decoder
from fpverify.search.elaborate.export import bounded_queries
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.questions import ASSUMPTION, COLLAPSE, RECOGNIZES
from fpverify.trusted.smt.text import Query, combined
from fpverify.trusted.smt.vectors import layer_query


def entries() -> Iterator[tuple[str, Query, str]]:
    contains_a = Decoder.load("contains-a")._model
    yield "collapse-refuted", combined(bounded_queries(Claim(COLLAPSE, contains_a), 2, 3)), "sat"
    recognizes = Claim(RECOGNIZES, contains_a, regex=".*a.*")
    yield "recognizes-up-to-3", combined(bounded_queries(recognizes, 0, 3)), "unsat"
    over_finite = Claim(ASSUMPTION, Decoder.load("two-layer")._model, over="finite")
    yield "assumption-refuted", layer_query(over_finite, 0)[0], "sat"
