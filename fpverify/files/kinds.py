"""The kinds of file that cannot be made again by running a command again. Only their own kind may replace them.

A flag that lacks its file takes the next argument for it, and that is often a model.
"""

import contextlib
import os
import re
from typing import Literal

from fpverify.errors import InputError
from fpverify.files.guard import PathLike, unguarded, unwritable
from fpverify.files.reading import read_text

Kind = Literal["a model", "a certificate", "weights", "a suite or a task", "a DFA"]

_BY_SUFFIX: dict[str, Kind] = {
    **dict.fromkeys((".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".npy", ".npz", ".gguf"), "weights"),
    ".toml": "a suite or a task",
}
_SAFETENSORS_HEADER = re.compile(rb'.{4}\0{4}\{"', re.DOTALL)
_BY_KEY: dict[str, Kind] = {"evidence": "a certificate", "embedding": "a model", "accepting": "a DFA"}
"""In this order, since a certificate holds a model. A file with a typing error in it is still told by its keys."""
_TOML_TABLE = re.compile(r"^[ \t]*(\[\[ *claim *\]\]|\[ *next *\]|claim *= *\[)", re.MULTILINE)


def _by_contents(path: PathLike) -> Kind | None:
    with contextlib.suppress(OSError, InputError), unguarded(), open(path, "rb") as file:
        if _SAFETENSORS_HEADER.match(file.read(10)):
            return "weights"
        text = read_text(path)
        if text.lstrip().startswith(("{", "//")):
            return next((kind for key, kind in _BY_KEY.items() if re.search(rf'"{key}"\s*:', text)), None)
        return "a suite or a task" if _TOML_TABLE.search(text) else None
    return None


def kind_of(path: PathLike) -> Kind | None:
    if not os.path.isfile(path) or not os.path.getsize(path):
        return None
    return _by_contents(path) or _BY_SUFFIX.get(os.path.splitext(os.path.realpath(path))[1].lower())


def require_same_kind(path: PathLike, kind: Kind | None) -> None:
    """`kind` is that of the new file."""
    if (old := kind_of(path)) not in (None, kind):
        raise unwritable(
            path, f"it holds {old}, which would be lost; name another file, or remove this one first"
        )
