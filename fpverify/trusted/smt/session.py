"""The one place where Z3 is loaded, and the steps by which it turns floats into gates."""

import threading
from typing import Any

BLASTING = ("fpa2bv", "simplify", "bit-blast")
"""Queries are solved through these tactics, and circuits are tried through the same."""

_own = threading.local()


def session() -> tuple[Any, Any]:
    """The module, and this thread's context. Two threads in one context crash the process."""
    import z3

    if not hasattr(_own, "context"):
        _own.context = z3.Context()
    return z3, _own.context
