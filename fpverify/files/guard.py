"""No output may replace a file that the same command reads, however it comes to read it.

A command names its outputs before it works, and every reader notes its file. Whichever of the two comes second fails.
"""

import contextlib
import os
import stat
from collections.abc import Hashable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from fpverify.errors import InputError, printable

PathLike = str | os.PathLike[str]


@dataclass
class _Footprint:
    inputs: set[Hashable] = field(default_factory=set)
    outputs: dict[Hashable, PathLike] = field(default_factory=dict)


_current: ContextVar[_Footprint | None] = ContextVar("footprint", default=None)


@contextlib.contextmanager
def _within(footprint: _Footprint | None) -> Iterator[None]:
    token = _current.set(footprint)
    try:
        yield
    finally:
        _current.reset(token)


def guarded() -> contextlib.AbstractContextManager[None]:
    """The span of one command, or of one call that both reads and writes."""
    return _within(_current.get() or _Footprint())


def unguarded() -> contextlib.AbstractContextManager[None]:
    """For a cache, whose files are read in order to be replaced."""
    return _within(None)


def real(path: PathLike) -> Path:
    """With links followed, since other files are found from where a file really is."""
    return Path(os.path.realpath(path))


def _identity(path: PathLike) -> Hashable:
    """Equal for all names of one file. A pipe or a device holds nothing to lose, and equals nothing."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return os.path.abspath(path) if "\0" in os.fspath(path) else real(path)
    return (found.st_dev, found.st_ino) if stat.S_ISREG(found.st_mode) else object()


def unwritable(path: PathLike, reason: str | None) -> InputError:
    return InputError(f"{printable(str(path))}: cannot write the file: {reason}")


def _in_use(path: PathLike) -> InputError:
    return unwritable(path, "this command also uses it for something else")


def note_input(*paths: PathLike) -> None:
    if (footprint := _current.get()) is None:
        return
    for path in paths:
        identity = _identity(path)
        if identity in footprint.outputs:
            raise _in_use(footprint.outputs[identity])
        footprint.inputs.add(identity)


def require_replaceable(path: PathLike) -> None:
    """Raises InputError for a folder, and for a file that has been read."""
    if os.path.isdir(path) or os.path.basename(path) in ("", ".", ".."):
        raise unwritable(path, "it names a folder")
    if (footprint := _current.get()) is not None and _identity(path) in footprint.inputs:
        raise _in_use(path)


def note_output(path: PathLike) -> None:
    if (footprint := _current.get()) is not None:
        footprint.outputs[_identity(path)] = path


def require_distinct(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    named = {_identity(path) for path in inputs}
    for path in outputs:
        if (identity := _identity(path)) in named:
            raise _in_use(path)
        named.add(identity)
