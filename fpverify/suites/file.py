"""The suite file. Everything in it is validated, and every model read, before any claim is run."""

import os
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from fpverify import files, limits
from fpverify.api import read_word, recognition
from fpverify.arithmetic.formats import SETTINGS, for_other
from fpverify.building import Order
from fpverify.claims.claim import PARAMETERS, Claim
from fpverify.decoder import Decoder, example_path, examples
from fpverify.engines.planning import require_engine
from fpverify.errors import InputError, printable, quote
from fpverify.model.decoder import Model
from fpverify.model.schema import Settings
from fpverify.model.words import parse_steps
from fpverify.runtime.supervisor import Limits
from fpverify.validation import Record, require_version, validate

VERSION = 1


class _Build(Record):
    alphabet: Any
    regex: str | None = None
    words: list[str] | None = None
    construction: str = "auto"


class Entry(Settings):
    name: str = Field(min_length=1)
    model: str | None = None
    build: _Build | None = None
    question: Literal["collapse", "assumption", "recognizes", "language", "equivalent", "run"]
    expect: Literal["proved", "refuted", "accepted", "rejected"]
    shows: dict[str, Any] = Field(default_factory=dict)
    other: str | None = None
    word: str | None = None
    bound: int | None = None
    over: str | None = None
    regex: str | None = None
    words: list[str] | None = None
    dfa: dict[str, Any] | None = None
    steps: Any = 1
    up_to: int | None = None
    inputs: str | None = None
    engine: str = "auto"
    timeout: float = limits.DEFAULT_TIMEOUT
    memory: str = f"{limits.DEFAULT_MEMORY}B"
    other_format: str | None = None
    other_rounding: str | None = None
    other_sum: str | None = None
    other_accumulator: str | None = None
    other_softmax: str | None = None
    other_divide: str | None = None
    other_attention: str | None = None
    other_products: str | None = None
    other_division: str | None = None
    other_block: int | None = None
    other_like: str | None = None

    def settings(self, prefix: str = "") -> dict[str, str]:
        return {name: str(value) for name in SETTINGS if (value := getattr(self, prefix + name)) is not None}

    def other_settings(self) -> dict[str, str]:
        return for_other(self.settings(), self.settings("other_"))


class _Suite(Record):
    version: int = VERSION
    claim: list[dict[str, Any]] = Field(default_factory=list)


_COMMON = {"name", "model", "build", "question", "expect", "shows", "steps", "timeout", "memory", *SETTINGS}
_OWN_KEYS = {question: {*keys, "engine"} for question, keys in PARAMETERS.items()} | {"run": {"word"}}
_OWN_KEYS["equivalent"] |= {"other", *(f"other_{name}" for name in SETTINGS)}
_OWN_KEYS["language"] -= {"dfa"}


@dataclass(frozen=True)
class Task:
    """One claim of a suite. `source` is its model, or the order from which that will be built."""

    path: Path
    entry: Entry
    source: Model | Order
    other: Model | None
    limits: Limits

    def claim(self, model: Model) -> Claim:
        entry = self.entry
        claim = Claim(entry.question, model, bound=entry.bound)
        if entry.question == "assumption":
            claim = claim.but(over=entry.over or "reachable")
        elif entry.question == "equivalent":
            claim = claim.but(
                other=self.other or Decoder(model).with_arithmetic(**entry.other_settings())._model
            )
        elif entry.question == "recognizes":
            if isinstance(self.source, Order) and not entry.model_fields_set & {"regex", "words", "dfa"}:
                claim = self.source.language.but(model=model)
            else:
                claim = recognition(model, entry.regex, entry.words, entry.dfa)
        return claim.but(steps=parse_steps(entry.steps), up_to=entry.up_to, inputs=entry.inputs).validated()


def _task(path: Path, raw: dict[str, Any]) -> Task:
    keywords = {key: raw[key].lower() for key in ("question", "expect") if isinstance(raw.get(key), str)}
    entry = validate(Entry, raw | keywords)
    for key in sorted(entry.model_fields_set - _COMMON - _OWN_KEYS[entry.question]):
        raise InputError(f"it has the key {quote(key)}, which {entry.question} does not take")
    answers = ("accepted", "rejected") if entry.question == "run" else ("proved", "refuted")
    if entry.expect not in answers:
        raise InputError(
            f"expect is {quote(entry.expect)}, but for {entry.question} it must be {' or '.join(answers)}"
        )
    if (entry.model is None) == (entry.build is None):
        raise InputError('it needs exactly one of the keys "model" and "build"')

    def load(key: str, name: str, settings: dict[str, str]) -> Model:
        file = path.parent / name.replace("\\", "/")
        try:
            return Decoder.load(
                example_path(name) if name in examples() and not file.is_file() else file, **settings
            )._model
        except InputError as error:
            raise InputError(f"{key}: {error}") from None

    source: Model | Order
    if order := entry.build:
        try:
            alphabet = (
                order.alphabet
                if isinstance(order.alphabet, str)
                else validate(list[str], order.alphabet, "alphabet")
            )
            source = Order.of(
                alphabet, order.construction, entry.settings(), regex=order.regex, words=order.words
            )
        except InputError as error:
            raise InputError(f"build: {error}") from None
    else:
        source = load("model", entry.model or "", entry.settings())
    other = None if entry.other is None else load("other", entry.other, entry.other_settings())
    task = Task(path, entry, source, other, Limits.parse(entry.timeout, entry.memory))
    require_engine(entry.engine)
    model = source.language.model if isinstance(source, Order) else source
    if entry.question != "run":
        task.claim(model)
    elif entry.word is None or parse_steps(entry.steps) == "all" or model.has_ranges:
        raise InputError('run needs the key "word", a limit on steps, and a model without ranges')
    else:
        read_word(entry.word, model, "word")
    return task


def read_suite(path: Path) -> list[Task]:
    name, text = printable(str(path)), files.read_text(path)
    try:
        data = tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
        require_version(data, VERSION, "suites")
        claims = validate(_Suite, data).claim
    except RecursionError:
        raise InputError(f"{name}: the TOML is nested too deeply") from None
    except ValueError as error:
        raise InputError(
            f"{name}: {'' if isinstance(error, InputError) else 'not valid TOML: '}{printable(str(error))}"
        ) from None
    tasks: list[Task] = []
    for number, raw in enumerate(claims, 1):
        try:
            tasks.append(_task(path, {key.replace("-", "_"): value for key, value in raw.items()}))
            if len(tasks[-1].entry.model_fields_set) != len(raw):
                raise InputError("it has one key in two spellings")
            if any(task.entry.name == raw["name"] for task in tasks[:-1]):
                raise InputError("name is that of an earlier claim; each name may appear once")
        except InputError as error:
            called = f" ({quote(raw['name'])})" if "name" in raw else ""
            raise InputError(
                f"{name}: claim {number}{called}: {str(error).replace('the top level', 'it', 1)}"
            ) from None
    return tasks


def find_suites(paths: Iterable[files.PathLike]) -> list[Path]:
    """Each file, and the TOML files below each folder, apart from hidden ones and pyproject.toml."""
    found: dict[str, Path] = {}
    for path in map(Path, paths):
        below = [
            file
            for file in sorted(path.rglob("*.toml") if path.is_dir() else [])
            if file.name != "pyproject.toml"
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
        ]
        if path.is_dir() and not below:
            raise InputError(f"{printable(str(path))}: the folder holds no .toml suite")
        found |= {os.path.realpath(file): file for file in below or [path]}
    return list(found.values())
