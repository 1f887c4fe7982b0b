"""The model file: its schema, and the rules between its parts."""

import math
import warnings
from collections import Counter
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PlainValidator

from fpverify.arithmetic.arrays import RANGE, Array
from fpverify.arithmetic.formats import Arithmetic
from fpverify.arithmetic.rounding import round_weights
from fpverify.errors import InputError, WeightWarning, quote, suggest
from fpverify.model.decoder import Affine, Layer, Model
from fpverify.model.numbers import to_number
from fpverify.model.writing import VERSION
from fpverify.validation import Record, Whole, require_version, validate


def _weight(value: object) -> float | tuple[float, float]:
    if not isinstance(value, dict):
        return to_number(value)
    if set(value) != {"min", "max"}:
        raise ValueError('a range must have exactly the keys "min" and "max"')
    low, high = to_number(value["min"]), to_number(value["max"])
    if not low <= high:
        raise ValueError("a range's min must be at most its max, and neither may be NaN")
    return (low, high) if low < high else low


_Weight = Annotated[Any, PlainValidator(_weight)]
_Matrix = list[list[_Weight]]


class _Affine(Record):
    weight: _Matrix
    bias: list[_Weight] | None = None


class _Layer(Record):
    query: _Affine
    key: _Affine
    value: _Affine
    heads: Whole = Field(1, ge=1)
    scale: _Weight | None = None
    output: _Affine | None = None
    ffn: list[_Affine] | None = None


class _Arithmetic(Record):
    format: str
    rounding: str | None = None
    sum: str | None = None
    accumulator: str | None = None
    softmax: str | None = None
    divide: str | None = None


class _File(Record):
    version: Whole
    alphabet: list[str]
    special: list[str]
    start: str | None = None
    separator: str | None = None
    accept: list[str]
    arithmetic: _Arithmetic
    embedding: _Matrix
    positions: _Matrix | None = None
    layers: list[_Layer]
    unembedding: _Affine


def read_model(data: object) -> Model:
    """Validate the parsed JSON of a model file."""
    require_version(data, VERSION, "model files")
    file = validate(_File, data)
    vocabulary = _vocabulary(file)
    tokens = (len(vocabulary), f"the vocabulary has {len(vocabulary)} tokens")
    embedding = _matrix(file.embedding, "embedding", tokens, None)
    width = (embedding.shape[1], f"the model's width is {embedding.shape[1]}")

    def special(name: str, place: str) -> int:
        if name not in file.special:
            raise InputError(
                f"{place} is {quote(name)}, but it must be one of the special tokens, "
                f"{quote(file.special)}{suggest(name, file.special)}"
            )
        return vocabulary.index(name)

    return Model(
        alphabet=tuple(file.alphabet),
        special=tuple(file.special),
        start=None if file.start is None else special(file.start, "start"),
        separator=None if file.separator is None else special(file.separator, "separator"),
        accept=frozenset(special(name, f"accept[{i}]") for i, name in enumerate(file.accept)),
        arithmetic=Arithmetic.parse(file.arithmetic.model_dump(exclude_none=True), "arithmetic."),
        embedding=embedding,
        positions=None if file.positions is None else _matrix(file.positions, "positions", None, width),
        layers=tuple(_layer(layer, f"layers[{i}]", width) for i, layer in enumerate(file.layers)),
        unembedding=_affine(file.unembedding, "unembedding", tokens, width),
    )


def _vocabulary(file: _File) -> list[str]:
    if not file.alphabet:
        raise InputError("alphabet is empty, but it needs at least one letter")
    seen: dict[str, str] = {}
    for key, names in (("alphabet", file.alphabet), ("special", file.special)):
        for i, name in enumerate(names):
            if not name:
                raise InputError(f"{key}[{i}] is empty, but a token needs a name")
            if name in seen:
                raise InputError(
                    f"{key}[{i}] is {quote(name)}, a duplicate of {seen[name]}; each token may appear once"
                )
            seen[name] = f"{key}[{i}]"
    for name, count in Counter(file.accept).items():
        if count > 1:
            raise InputError(f"accept has the duplicate token {quote(name)}; each token may appear once")
    return list(seen)


_Size = tuple[int, str]
"""A required size, and the rule that requires it."""


def _require(place: str, actual: int, unit: str, size: _Size | None) -> None:
    if size is not None and actual != size[0]:
        raise InputError(f"{place} has {actual} {unit}, but {size[1]}")
    if actual == 0:
        raise InputError(f"{place} has 0 {unit}, but it needs at least one")


def _vector(weights: list[Any]) -> Array:
    if any(isinstance(w, tuple) for w in weights):
        return np.array([w if isinstance(w, tuple) else (w, w) for w in weights], RANGE)
    return np.array(weights, np.float64)


def _matrix(rows: list[list[Any]], place: str, height: _Size | None, width: _Size | None) -> Array:
    _require(place, len(rows), "rows", height)
    if len({len(row) for row in rows}) > 1:
        for i, row in enumerate(rows):
            _require(
                f"{place}[{i}]", len(row), "columns", width or (len(rows[0]), f"row 0 has {len(rows[0])}")
            )
    _require(place, len(rows[0]), "columns", width)
    return _vector([w for row in rows for w in row]).reshape(len(rows), -1)


def _outputs(affine: Affine, place: str) -> _Size:
    return len(affine.weight), f"{place}.weight has {len(affine.weight)} rows"


def _affine(file: _Affine, place: str, outputs: _Size | None, inputs: _Size) -> Affine:
    bare = Affine(_matrix(file.weight, f"{place}.weight", outputs, inputs))
    if file.bias is None:
        return bare
    _require(f"{place}.bias", len(file.bias), "entries", _outputs(bare, place))
    return Affine(bare.weight, _vector(file.bias))


def _layer(file: _Layer, place: str, width: _Size) -> Layer:
    query = _affine(file.query, f"{place}.query", None, width)
    key = _affine(file.key, f"{place}.key", _outputs(query, f"{place}.query"), width)
    direct = None if file.output else (width[0], f"{width[1]} and the layer has no output map")
    value = _affine(file.value, f"{place}.value", direct, width)
    for name, part in (("query", query), ("value", value)):
        if len(part.weight) % file.heads:
            raise InputError(
                f"{place}.heads is {file.heads}, but it must divide the {len(part.weight)} rows "
                f"of {place}.{name}.weight"
            )
    output = None
    if file.output:
        output = _affine(file.output, f"{place}.output", width, _outputs(value, f"{place}.value"))
    ffn, inputs = [], width
    for i, stage in enumerate(file.ffn or []):
        last = i == len(file.ffn or []) - 1
        ffn.append(_affine(stage, f"{place}.ffn[{i}]", width if last else None, inputs))
        inputs = _outputs(ffn[-1], f"{place}.ffn[{i}]")
    scale = None if file.scale is None else _vector([file.scale]).reshape(())
    return Layer(query, key, value, file.heads, scale, output, tuple(ffn))


def warn_of_overflow(model: Model) -> None:
    """Warn once if finite weights become infinite in the model's format."""
    target, found = model.arithmetic.format, []
    for place, values in model.arrays():
        for ends in (values["low"], values["high"]) if values.dtype == RANGE else (values,):
            lost = np.argwhere(np.isfinite(ends) & np.isinf(round_weights(ends, target)))
            found += [(place + "".join(f"[{i}]" for i in at), float(ends[tuple(at)])) for at in lost]
    if found:
        place, value = found[0]
        others = f"; so do {len(found) - 1} more weights" if len(found) > 1 else ""
        warnings.warn(
            f"{place} is {value:g}, which rounds to {math.copysign(math.inf, value)} in {target} "
            f"(largest value {target.largest:g}){others}",
            WeightWarning,
            stacklevel=4,
        )
