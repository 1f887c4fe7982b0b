"""Writing a file whole or not at all: a draft beside it takes its place in one step."""

import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

from fpverify.errors import InputError, printable
from fpverify.files.guard import PathLike, real, require_replaceable, unwritable


def names_folder(path: PathLike) -> bool:
    """Whether it is a folder, or ends like one."""
    return os.path.isdir(path) or (bool(os.fspath(path)) and not os.path.basename(path))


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


def write_bytes(path: PathLike, data: bytes) -> None:
    """An interruption leaves the old file, and the new one keeps its mode."""
    require_replaceable(path)
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(data)  # a pipe or a device cannot be replaced
        else:
            _replace(real(path), data)
    except OSError as error:
        raise unwritable(path, error.strerror) from None


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, text.encode("utf-8", "backslashreplace"))


def json_text(data: dict[str, Any]) -> str:
    """An object with one key to a line."""
    lines = (f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in data.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def write_json(path: PathLike, data: dict[str, Any]) -> None:
    write_text(path, json_text(data))
