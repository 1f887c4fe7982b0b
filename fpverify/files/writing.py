"""Writing a file whole or not at all: a draft beside it takes its place in one step."""

import contextlib
import errno
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fpverify.errors import InputError, printable
from fpverify.files.guard import (
    PathLike,
    note_output,
    real,
    require_distinct,
    require_replaceable,
    unwritable,
)
from fpverify.files.kinds import Kind, require_same_kind


def names_folder(path: PathLike) -> bool:
    """Whether it is a folder, or ends like one."""
    return os.path.isdir(path) or (bool(os.fspath(path)) and not os.path.basename(path))


def why_unwritable(error: OSError) -> str | None:
    return (
        f"the disk is full ({error.strerror})"
        if error.errno in (errno.ENOSPC, errno.EDQUOT)
        else error.strerror
    )


def make_folder(path: PathLike) -> None:
    try:
        Path(path).mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"{printable(str(path))}: cannot make the folder: {error.strerror}") from None


def _draft_prefix(process: int) -> str:
    """Names a running process. Its start tells it from an earlier one with the same number."""
    import psutil

    try:
        return f".fpverify-{process}-{psutil.Process(process).create_time():.0f}-"
    except psutil.Error:
        return "no such process"


def _remove_abandoned_drafts(folder: Path) -> None:
    """A writer that is killed cannot remove its own."""
    for draft in folder.glob(".fpverify-*-*-*.tmp"):
        with contextlib.suppress(OSError, ValueError, OverflowError):
            if not draft.name.startswith(_draft_prefix(int(draft.name.split("-")[1]))):
                draft.unlink()


def _replace(target: Path, data: bytes) -> None:
    _remove_abandoned_drafts(target.parent)
    draft = target.with_name(f"{_draft_prefix(os.getpid())}{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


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


def require_all_writable(
    paths: Iterable[PathLike | None] = (),
    inputs: Iterable[PathLike] = (),
    model: PathLike | None = None,
    certificate: PathLike | None = None,
) -> None:
    """Fail before the work rather than after it. None stands for a file that was not asked for.

    `model` and `certificate` are outputs of those kinds. `inputs` are files that the outputs depend on, but that an
    earlier call has read.
    """
    named: list[tuple[PathLike | None, Kind | None]] = [(certificate, "a certificate"), (model, "a model")]
    outputs = [(path, kind) for path, kind in (*named, *((path, None) for path in paths)) if path is not None]
    require_distinct((path for path, _ in outputs), inputs)
    for path, kind in outputs:
        require_replaceable(path)
        _require_permission(path)
        require_same_kind(path, kind)
        note_output(path)


def write_bytes(path: PathLike, data: bytes, kind: Kind | None = None) -> None:
    """An interruption leaves the old file, and the new one keeps its mode."""
    require_replaceable(path)
    require_same_kind(path, kind)
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(data)  # a pipe or a device cannot be replaced
        else:
            _replace(real(path), data)
    except OSError as error:
        raise unwritable(path, why_unwritable(error)) from None


def write_text(path: PathLike, text: str, kind: Kind | None = None) -> None:
    write_bytes(path, text.encode("utf-8", "backslashreplace"), kind)


def json_text(data: dict[str, Any]) -> str:
    """An object with one key to a line."""
    lines = (f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in data.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def write_json(path: PathLike, data: dict[str, Any], kind: Kind | None = None) -> None:
    write_text(path, json_text(data), kind)
