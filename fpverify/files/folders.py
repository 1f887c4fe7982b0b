"""Writing a folder whole or not at all. An old one is replaced only if all that it holds is of the same kind."""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from fpverify.errors import InputError, printable
from fpverify.files.guard import PathLike, real, require_replaceable


def _refusal(path: PathLike, reason: str | None) -> InputError:
    return InputError(f"{printable(str(path))}: cannot write the folder: {reason}")


def require_replaceable_folder(path: PathLike, is_ours: Callable[[Path], bool]) -> None:
    if "\0" in os.fspath(path):
        raise _refusal(path, "it is not a valid name")
    folder = real(path)
    if folder == real("."):
        raise _refusal(path, "it is the working folder; name a new one")
    if not os.path.isdir(folder.parent) or not os.access(folder.parent, os.W_OK):
        raise _refusal(path, "the folder above it does not exist, or cannot be written")
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise _refusal(path, "a file has that name")
    for entry in folder.rglob("*") if os.path.isdir(folder) else ():
        if not is_ours(entry):
            raise _refusal(path, f"it holds other files, such as {printable(entry.name)}")
        if entry.is_file():
            require_replaceable(entry)


def write_folder(path: PathLike, texts: Mapping[str, str], is_ours: Callable[[Path], bool]) -> None:
    require_replaceable_folder(path, is_ours)
    folder = real(path)
    try:
        with tempfile.TemporaryDirectory(prefix=".fpverify-", dir=folder.parent) as workspace:
            draft = Path(workspace, "new")
            for name, text in texts.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_text(text, encoding="utf-8")
            if folder.exists():
                shutil.copymode(folder, draft)
                folder.rename(Path(workspace, "old"))
            draft.rename(folder)
    except OSError as error:
        raise _refusal(path, error.strerror) from None
