"""The oldest releases whose modules an import is known to follow. Older ones compute other functions."""

import importlib
import re

from fpverify import extras
from fpverify.errors import InputError

OLDEST = {"torch": (2, 13), "transformers": (5, 27)}


def _version(library: str) -> str:
    return str(importlib.import_module(library).__version__)


def _is_recent(library: str) -> bool:
    release = tuple(int(number) for number in re.findall(r"\d+", _version(library))[:2])
    return release >= OLDEST[library]


def usable(*libraries: str) -> bool:
    return extras.installed(*libraries) and all(_is_recent(library) for library in libraries)


def require(library: str, purpose: str) -> None:
    extras.require(library, purpose)
    if not _is_recent(library):
        major, minor = OLDEST[library]
        raise InputError(
            f"{library} is at version {_version(library)}, but {purpose} needs {major}.{minor} or later; "
            'in a clone of fpverify, run: pip install ".[torch]"'
        )
