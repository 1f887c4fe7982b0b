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


def _require_permission(path: PathLike) -> None:
    try:
        os.stat(path)
        deciding = Path(path)
    except FileNotFoundError:
        deciding = real(path).parent
        if not deciding.is_dir():
            raise unwritable(path, "its folder does not exist") from None
    except (OSError, ValueError) as error:
        raise unwritable(path, getattr(error, "strerror", str(error))) from None
    if not os.access(deciding, os.W_OK):
        raise unwritable(path, "permission denied")


def require_all_writable(paths: Iterable[PathLike | None], inputs: Iterable[PathLike] = ()) -> None:
    """Fail before the work rather than after it. None stands for a file that was not asked for.

    `inputs` are files that the outputs depend on, but that an earlier call has read.
    """
    footprint, named = _current.get() or _Footprint(), {_identity(path) for path in inputs}
    for path in paths:
        if path is not None:
            require_replaceable(path)
            _require_permission(path)
            if (identity := _identity(path)) in named:
                raise _in_use(path)
            named.add(identity)
            footprint.outputs[identity] = path
