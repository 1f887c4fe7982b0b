"""Validating parsed files with pydantic, and wording its first complaint as one message."""

import dataclasses
import functools
import typing
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, TypeAdapter, ValidationError

from fpverify.errors import InputError, printable, quote, suggest

T = TypeVar("T")


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


Whole = Annotated[int, BeforeValidator(_whole)]
"""An integer, which some tools write as 1.0."""


class Record(BaseModel):
    """An object in a file. Unknown keys are errors, and nothing is converted from another type."""

    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


def validate(schema: type[T], data: object, place: str = "") -> T:
    """`data` as an instance of `schema`. `place` is where it stands in its file."""
    try:
        return typing.cast(T, _adapter(typing.cast(Any, schema)).validate_python(data))
    except ValidationError as failure:
        errors = failure.errors()
    # Every member of a union complains, and the one to hear is the one that the object's `method` names.
    unnamed = [e for e in errors if e["type"] == "literal_error" and e["loc"][-1:] == ("method",)]
    members = [e["loc"][:-1] for e in unnamed]
    errors = [e for e in errors if not any(e["loc"][: len(loc)] == loc for loc in members)]
    if not errors:
        owner, method = _place(place, list(members[0][:-1])), quote(unnamed[0]["input"])
        raise InputError(f"{owner} has the method {method}, which this release does not know")
    # A misspelt key is also reported as a missing one, and the misspelling is the useful half.
    unknown = [e for e in errors if e["type"] in ("extra_forbidden", "unexpected_keyword_argument")]
    error = (unknown or errors)[0]
    *parents, last = error["loc"] or ("",)
    if unknown:
        known = _keys_at(schema, parents)
        advice = suggest(last, known) or f"; the keys are {', '.join(known)}"
        raise InputError(f"{_place(place, parents)} has the unknown key {quote(last)}{advice}")
    if error["type"] == "missing":
        raise InputError(f"{_place(place, parents)} lacks the required key {quote(last)}")
    rule = error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    if error["type"] in ("model_type", "dataclass_type", "dict_type"):
        rule = "it must be an object"
    raise InputError(f"{_place(place, list(error['loc']))} is {quote(error['input'])}, but {rule}")


def require_version(data: object, newest: int, kind: str) -> None:
    """Checked first, since a newer file may well have keys that this release does not know."""
    version = _whole(data.get("version")) if isinstance(data, dict) else None
    if type(version) is int and version > newest:
        raise InputError(
            f"version is {version}, but this release reads {kind} up to version {newest}; upgrade fpverify"
        )
    if version is not None and (type(version) is not int or version < 1):
        raise InputError(f"version is {quote(version)}, but it must be the number {newest}")


@functools.cache
def _adapter(schema: Any) -> TypeAdapter[Any]:
    return TypeAdapter(schema)


def _place(root: str, steps: list[Any]) -> str:
    path = root + "".join(f"[{s}]" if isinstance(s, int) else f".{printable(s)}" for s in steps)
    return path.lstrip(".") or "the top level"


def _records(annotation: Any) -> Iterator[dict[str, Any]]:
    """The field types of each record type inside an annotation."""
    if typing.get_origin(annotation) is not None:
        for argument in typing.get_args(annotation):
            yield from _records(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
    elif dataclasses.is_dataclass(annotation):
        yield {field.name: field.type for field in dataclasses.fields(annotation)}


def _keys_at(schema: Any, steps: list[Any]) -> list[str]:
    records = list(_records(schema))
    for step in steps:
        inner = [record for fields in records if step in fields for record in _records(fields[step])]
        records = inner or records
    return list(dict.fromkeys(key for fields in records for key in fields))
