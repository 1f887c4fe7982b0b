"""The ways in which a request can end without a verdict."""

import difflib
import json
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """A file, word, flag or argument breaks a rule. The message gives the place, the value and the rule."""


class InternalError(RuntimeError):
    """fpverify contradicted itself. This is a bug, and never a verdict."""


class LimitError(RuntimeError):
    """Time, memory or a size limit ran out before there was a result."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C. `result` is the verdict, sweep or report with all that had been checked by then."""

    def __init__(self, result: Any) -> None:
        super().__init__(result)
        self.result = result


class EvidenceError(Exception):
    """The kernel does not accept a piece of evidence. The message says which step fails."""


class ContradictionError(EvidenceError):
    """The evidence is in order, but allows something that the claim rules out."""


class WeightWarning(UserWarning):
    """A finite weight is too large for the format in use."""


def printable(text: str) -> str:
    """Escape whatever a terminal would act on rather than show."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quote(value: object) -> str:
    """A user's value as it should appear in a message: short, and inert."""
    try:
        text = json.dumps(value, ensure_ascii=False, default=str)
    except (ValueError, TypeError, RecursionError):
        text = f"a value of type {type(value).__name__}"
    return printable(text if len(text) <= 60 else text[:57] + "...")


def suggest(name: object, known: Iterable[str]) -> str:
    """'; did you mean "x"?' if a known name is near, else nothing."""
    near = difflib.get_close_matches(str(name)[:100].lower(), list(known), n=1)
    return f"; did you mean {quote(near[0])}?" if near else ""
