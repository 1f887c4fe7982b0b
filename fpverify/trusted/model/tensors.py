"""Arrays in safetensors files, which hold no code. A model file binds its own by a hash."""

import hashlib
from pathlib import Path

import numpy as np

from fpverify import files
from fpverify.errors import InputError, printable
from fpverify.trusted.arithmetic.arrays import Array

LARGE = 2**14
"""An array with at least so many entries stays float32 if it comes so, and is saved beside its model."""

_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def compact(values: Array) -> Array:
    return np.asarray(
        values, np.float32 if values.size >= LARGE and values.dtype.itemsize <= 4 else np.float64
    )


def read_tensors(path: Path, sha256: str | None = None) -> dict[str, Array]:
    """The tensors that hold floats."""
    import safetensors

    name = printable(str(path))
    files.note_input(path)
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{name}: cannot read the weights: it is not a file")
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: cannot read the weights: {getattr(error, 'strerror', error)}") from None
    if sha256 is not None and hashlib.sha256(data).hexdigest() != sha256.lower():
        raise InputError(f"{name}: the weights have changed: their SHA-256 is not the one on record")
    try:
        entries = safetensors.deserialize(data)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise InputError(f"{name}: not a valid safetensors file ({printable(str(error))})") from None
    result = {}
    for key, entry in entries:
        if entry["dtype"] in _TYPES:
            values = np.frombuffer(entry["data"], _TYPES[entry["dtype"]]).reshape(entry["shape"])
            if entry["dtype"] == "BF16":
                values = (values.astype(np.uint32) << 16).view(np.float32)
            result[key] = compact(values)
    return result
