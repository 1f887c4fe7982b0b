"""Which code is the user's, and how a message names a line of it."""

import functools
import linecache
import os
import sys
import traceback
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any, NamedTuple

import sympy
import torch

import fpverify
from fpverify.errors import printable

_MACHINERY = tuple(os.path.dirname(str(package.__file__)) + os.sep for package in (torch, sympy, fpverify))
_STANDARD = os.path.dirname(traceback.__file__) + os.sep
_TRUSTED_PACKAGES = ("torch", "transformers")
"""Under an export these take other paths on purpose, to compute the same function."""


def _is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def is_standard(file: str) -> bool:
    return file.startswith((_STANDARD, "<frozen")) and not _is_installed(file)


def is_machinery(file: str) -> bool:
    """Whether a file belongs to Python, PyTorch or this program."""
    return is_standard(file) or file.startswith((*_MACHINERY, "<eval_with_key"))


class Line(NamedTuple):
    file: str
    number: int
    function: str

    def __str__(self) -> str:
        """Code from `exec` or a prompt has no text to show, so its function is named."""
        code = linecache.getline(self.file, self.number).strip()
        detail = f" ({code})" if code else f", in {self.function}"
        return printable(f"{os.path.basename(self.file)}, line {self.number}{detail}")

    @staticmethod
    def of(frame: FrameType, number: int | None = None) -> "Line":
        return Line(frame.f_code.co_filename, number or frame.f_lineno or 0, frame.f_code.co_name)


_EXPORTS_WRAPPER = Line("<string>", 1, "<lambda>")
"""torch.export calls a module through a function that it generates."""


def innermost(stack: Iterable[Line]) -> Line | None:
    """The line to blame: the last of the user's own, or else the last of an installed package."""
    lines = [line for line in stack if not is_machinery(line.file) and line != _EXPORTS_WRAPPER][::-1]
    return min(lines, key=lambda line: _is_installed(line.file), default=None)


def raised_at(error: BaseException) -> str:
    """The words " at" and the line to blame, or nothing."""
    line = innermost(Line.of(*entry) for entry in traceback.walk_tb(error.__traceback__))
    return f" at {line}" if line else ""


class OwnCode:
    """The code of some modules: all that is not installed, and the installed packages that define their classes."""

    def __init__(self, roots: Iterable[Any]) -> None:
        classes = {kind for root in roots for module in root.modules() for kind in type(module).__mro__}
        packages = {kind.__module__.partition(".")[0] for kind in classes}.difference(_TRUSTED_PACKAGES)
        files = filter(None, (getattr(sys.modules.get(name), "__file__", None) for name in packages))
        self._prefixes = tuple(file.removesuffix("__init__.py") for file in files)
        self.has_file = functools.cache(self._is_own_file)

    def _is_own_file(self, file: str) -> bool:
        return not is_machinery(file) and (not _is_installed(file) or file.startswith(self._prefixes))

    def has(self, code: CodeType, names: dict[str, Any]) -> bool:
        """`names` are the code's globals. They tell whose it is if it was generated, as a dataclass's methods are."""
        if not self.has_file(code.co_filename):
            return False
        if not code.co_filename.startswith("<"):
            return True
        is_a_tuples = str(names.get("__name__")).startswith("namedtuple_")
        return not is_a_tuples and self.has_file(names.get("__file__") or "")
