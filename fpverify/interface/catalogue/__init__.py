"""Generates `encodings/`: the decoder's blocks, the kernel's lemmas and a few whole queries, in SMT-LIB."""

from collections.abc import Iterator

from fpverify.interface.catalogue import blocks, lemmas, queries
from fpverify.trusted.smt.text import Query


def entries() -> Iterator[tuple[str, Query, str]]:
    """Each file's path within the folder, its query, and the answer that the query must get."""
    for folder, module in (("blocks", blocks), ("lemmas", lemmas), ("queries", queries)):
        for name, query, status in module.entries():
            yield f"{folder}/{name}.smt2", query, status
