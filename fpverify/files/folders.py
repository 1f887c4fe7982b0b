"""Writing a folder whole or not at all, in place of nothing but what an earlier call wrote.

The folder holds a record of its files with their hashes. Whatever differs from that record is the user's, and makes
us refuse. The new folder is written beside the old one, as NAME.replacing-*/new. Then the old one is renamed to
NAME.replacing-*/old, and the new one to NAME. So even a process that is killed leaves one of the two whole.
"""

import contextlib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from fpverify.errors import InputError, printable
from fpverify.files.guard import PathLike, real, require_replaceable

_RECORD = ".written-by-fpverify"
_NAME_IN_WORKSPACE = 50
"""How many characters of the folder's name the workspace repeats, so that its own name is never too long."""


def _refusal(path: PathLike, reason: str | None) -> InputError:
    return InputError(f"{printable(str(path))}: cannot write the folder: {reason}")


def _record(hashes: Mapping[str, str]) -> str:
    """A line for each file, as `sha256sum` prints it, and a hash of those lines, to show an edit of the record."""
    lines = "".join(f"{digest}  {name}\n" for name, digest in hashes.items())
    return f"{lines}# {hashlib.sha256(lines.encode()).hexdigest()}\n"


def _hash(file: Path) -> str:
    with open(file, "rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _recorded(folder: Path) -> dict[str, str]:
    """The hash of each file that we wrote, the record among them. Empty unless the record is as we left it."""
    record = folder / _RECORD
    if not record.is_file():
        return {}
    text = record.read_bytes().decode("utf-8", "replace")
    parts = (line.partition("  ") for line in text.splitlines()[:-1])
    hashes = {name: digest for digest, _, name in parts}
    return hashes | {_RECORD: _hash(record)} if text == _record(hashes) else {}


def _entries(folder: Path) -> Iterator[Path]:
    """All that a folder holds, each subfolder after its contents. Links are not followed."""
    for entry in sorted(folder.iterdir()):
        if entry.is_dir() and not entry.is_symlink():
            yield from _entries(entry)
        yield entry


def _is_ours(entry: Path, name: str, hashes: Mapping[str, str]) -> bool:
    if entry.is_symlink():
        return False
    if entry.is_dir():
        return any(file.startswith(f"{name}/") for file in hashes)
    return name in hashes and entry.is_file() and _hash(entry) == hashes[name]


def _require_only_ours(folder: Path, shown: PathLike) -> None:
    hashes = _recorded(folder)
    for entry in _entries(folder):
        name = entry.relative_to(folder).as_posix()
        if not hashes:
            raise _refusal(
                shown,
                f"it holds other files, such as {printable(name)}, and no record that fpverify wrote them "
                "(proofs from earlier versions have none); move or delete the folder, or name a new one",
            )
        if not _is_ours(entry, name, hashes):
            raise _refusal(
                shown,
                f"{printable(name)} was {'edited' if name in hashes else 'added'} after fpverify wrote the folder; "
                "move it out, or name a new folder",
            )
        if entry.is_file():
            require_replaceable(entry)


def require_replaceable_folder(path: PathLike) -> None:
    """Raises InputError unless the folder is new, empty, or holds only unchanged files of `write_folder`."""
    if "\0" in os.fspath(path):
        raise _refusal(path, "it is not a valid name")
    folder = real(path)
    if real(".").is_relative_to(folder):
        raise _refusal(path, "it is the working folder, or holds it; name a new one")
    if not os.path.isdir(folder.parent) or not os.access(folder.parent, os.W_OK):
        raise _refusal(path, "the folder above it does not exist, or cannot be written")
    if os.path.ismount(folder):
        raise _refusal(path, "it is a mount point, which cannot be replaced; name a new folder inside it")
    try:
        _require_only_ours(folder, path)
    except FileNotFoundError:
        return
    except NotADirectoryError:
        raise _refusal(path, "a file has that name") from None
    except OSError as error:
        raise _refusal(path, error.strerror) from None
    if not os.access(folder, os.W_OK):
        raise _refusal(path, "permission denied")


def _write_new(folder: Path, texts: Mapping[str, str]) -> None:
    hashes = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}
    for name, text in {_RECORD: _record(hashes), **texts}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with open(folder / name, "xb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())


def _remove_ours(folder: Path) -> None:
    """File by file, because a program that still works in the folder may have saved something there."""
    hashes = _recorded(folder)
    for entry in _entries(folder):
        if _is_ours(entry, entry.relative_to(folder).as_posix(), hashes):
            (os.rmdir if entry.is_dir() else os.unlink)(entry)
    folder.rmdir()


def _swap(folder: Path, new: Path, old: Path, shown: PathLike) -> None:
    """Put `new` in place of the folder, which becomes `old`. After any failure, the folder is put back."""
    try:
        if folder.exists():
            shutil.copymode(folder, new)
            folder.rename(old)
            _require_only_ours(old, shown)  # again, now that nothing can be added under the folder's name
        new.rename(folder)
    finally:
        if old.exists() and new.exists():
            try:
                old.rename(folder)
            except OSError as error:
                raise _refusal(
                    shown, f"{error.strerror}; what it held is now in {printable(str(old))}"
                ) from None


def write_folder(path: PathLike, texts: Mapping[str, str]) -> None:
    """Raises InputError if the folder cannot be written, or holds anything of the user's. Nothing is lost then."""
    require_replaceable_folder(path)
    folder = real(path)
    try:
        prefix = f"{folder.name[:_NAME_IN_WORKSPACE]}.replacing-"
        workspace = Path(tempfile.mkdtemp(prefix=prefix, dir=folder.parent))
        new, old = workspace / "new", workspace / "old"
        try:
            _write_new(new, texts)
            _swap(folder, new, old, path)
        finally:
            with contextlib.suppress(OSError):  # what cannot be tidied away stays, and changes no outcome
                if new.exists():
                    shutil.rmtree(new)
                elif old.exists():
                    _remove_ours(old)
                workspace.rmdir()
    except OSError as error:
        raise _refusal(path, error.strerror) from None
