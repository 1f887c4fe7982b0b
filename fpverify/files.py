"""Reading text and JSON as people save them, and writing files whole or not at all."""

import codecs
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from fpverify import limits
from fpverify.errors import InputError, printable, quote

PathLike = str | os.PathLike[str]

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_BRACKET = re.compile(r"[\[\]{}]")


def real(path: PathLike) -> Path:
    """With links followed, since other files are found from where a file really is."""
    return Path(os.path.realpath(path))


def read_text(path: PathLike) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, with or without a byte-order mark."""
    name = printable(str(path))
    try:
        with open(path, "rb") as file:
            too_large = os.fstat(file.fileno()).st_size > limits.FILE_BYTES
            data = b"" if too_large else b"".join(_chunks(file))
    except OSError as error:
        raise InputError(f"{name}: cannot read the file: {error.strerror}") from None
    if too_large or len(data) > limits.FILE_BYTES:
        raise InputError(f"{name}: the file is larger than the limit of {limits.FILE_BYTES >> 20} MiB")
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding).lstrip(codecs.BOM_UTF8.decode())
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name}: byte {error.start} is not valid {encoding.upper()}; save the file as UTF-8 text"
        ) from None


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    """Stop just past the size limit, since a pipe or a device does not tell its size."""
    for _ in range((limits.FILE_BYTES >> 20) + 1):
        if not (chunk := file.read(2**20)):
            return
        yield chunk


def read_json(path: PathLike) -> Any:
    """Parse a JSON file, refusing duplicate keys and deep nesting."""
    text, name = read_text(path), printable(str(path))
    if not text.strip():
        raise InputError(f"{name}: the file is empty, but it must hold JSON")
    depth = 0
    for bracket in _BRACKET.finditer(_STRING.sub("", text)):
        depth += 1 if bracket[0] in "[{" else -1
        if depth > limits.NESTING:
            raise InputError(f"{name}: the JSON is nested deeper than the limit of {limits.NESTING} levels")
    duplicates: list[tuple[dict[str, Any], str]] = []

    def build(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, value in pairs:
            if key in result:
                duplicates.append((result, key))
            result[key] = value
        return result

    try:
        data = json.loads(text, object_pairs_hook=build)
    except json.JSONDecodeError as error:
        hint = "; the file looks cut off" if depth > 0 else ""
        raise InputError(
            f"{name}: line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}){hint}"
        ) from None
    except ValueError:
        raise InputError(f"{name}: an integer has more digits than can be read") from None
    if duplicates:
        holder, key = duplicates[-1]
        place = (_place_of(holder, data) or "").lstrip(".") or "the top level"
        raise InputError(f"{name}: {place} has the duplicate key {quote(key)}; each key may appear once")
    return data


def _place_of(target: object, data: object) -> str | None:
    if data is target:
        return ""
    children: list[tuple[str, object]] = []
    if isinstance(data, dict):
        children = [(f".{printable(key)}", child) for key, child in data.items()]
    elif isinstance(data, list):
        children = [(f"[{i}]", child) for i, child in enumerate(data) if isinstance(child, dict | list)]
    for step, child in children:
        if (rest := _place_of(target, child)) is not None:
            return step + rest
    return None


def _require_writable(path: PathLike, in_use: Iterable[PathLike]) -> None:
    """Fail before the work rather than after it, and never over a file that the same command uses."""
    target, name = Path(path), printable(str(path))
    if any(os.path.realpath(path) == os.path.realpath(other) for other in in_use):
        raise InputError(f"{name}: cannot write the file: this command also uses it for something else")
    if target.is_dir():
        raise InputError(f"{name}: cannot write the file: it is a folder")
    if not target.parent.is_dir():
        raise InputError(f"{name}: cannot write the file: its folder does not exist")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise InputError(f"{name}: cannot write the file: permission denied")


def require_all_writable(paths: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    """None stands for a file that was not asked for."""
    in_use = [path for path in inputs if path is not None]
    for path in paths:
        if path is not None:
            _require_writable(path, in_use)
            in_use.append(path)


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, text.encode("utf-8", "backslashreplace"))


def write_bytes(path: PathLike, data: bytes) -> None:
    """Replace the file in one step, so that an interruption leaves the old one."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            Path(path).write_bytes(data)  # a pipe or a device cannot be replaced
            return
        target = real(path)
        draft = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.tmp")
        try:
            with open(draft, "xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{printable(str(path))}: cannot write the file: {error.strerror}") from None


def json_text(data: dict[str, Any]) -> str:
    """An object with one key to a line."""
    lines = (f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in data.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def write_json(path: PathLike, data: dict[str, Any]) -> None:
    write_text(path, json_text(data))
