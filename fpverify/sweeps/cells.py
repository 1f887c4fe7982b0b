"""From lists of settings to claims. All are validated before any is run."""

import itertools
import math
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fpverify import limits
from fpverify.api import Source, recognition
from fpverify.arithmetic.formats import SETTINGS, for_other
from fpverify.claims.claim import PARAMETERS, Claim
from fpverify.decoder import Decoder, read
from fpverify.engines.planning import require_engine
from fpverify.errors import InputError, WeightWarning, printable, quote, suggest
from fpverify.model.words import parse_steps

AXES = (*SETTINGS, *(f"other_{name}" for name in SETTINGS), "steps", "bound", "up_to", "over", "engine")
"""The settings that may be lists."""

Values = str | int | Sequence[str | int]
"""One value, a list, or text with commas between values."""


@dataclass(frozen=True)
class Cell:
    settings: dict[str, str]
    """`model`, and the value of each setting that was given."""
    claim: Claim
    other: str | None
    """The name of the second model, if one was given."""

    @property
    def engine(self) -> str:
        return self.settings.get("engine", "auto")


def listed(name: str, values: Values) -> list[str]:
    """Each value once, in order."""
    items = values if isinstance(values, Sequence) and not isinstance(values, str) else str(values).split(",")
    if not (result := list(dict.fromkeys(filter(None, (str(item).strip().lower() for item in items))))):
        raise InputError(f"{name} is empty, but it needs at least one value")
    return result


def _number(settings: Mapping[str, str], name: str) -> int | None:
    if name in settings and not re.fullmatch("[0-9]{1,150}", settings[name]):
        raise InputError(f"{name} is {quote(settings[name])}, but it must be a whole number")
    return int(settings[name]) if name in settings else None


def _claim(asked: Claim, other: Decoder, settings: Mapping[str, str]) -> Claim:
    own, others = (
        {n: settings[prefix + n] for n in SETTINGS if prefix + n in settings} for prefix in ("", "other_")
    )
    if asked.question == "equivalent":
        asked = asked.but(other=other.with_arithmetic(**for_other(own, others))._model)
    elif others:
        raise InputError(f"{asked.question} has no other model to take other_{next(iter(others))}")
    require_engine(settings.get("engine", "auto"))
    return asked.but(
        model=Decoder(asked.model).with_arithmetic(**own)._model,
        steps=parse_steps(settings.get("steps", 1)),
        bound=_number(settings, "bound"),
        up_to=_number(settings, "up_to"),
        over=settings.get("over", "reachable" if asked.question == "assumption" else None),
    ).validated()


def _decoder(source: Source) -> Decoder:
    return source if isinstance(source, Decoder) else Decoder(read(source))


def plan(
    question: str,
    models: Sequence[Source] | Mapping[str, Source],
    settings: Mapping[str, Values | None],
    other: Source | None,
    inputs: str | None,
    language: Mapping[str, Any],
) -> list[Cell]:
    if question not in PARAMETERS:
        raise InputError(
            f"the question is {quote(question)}, but it must be one of "
            f"{', '.join(PARAMETERS)}{suggest(question, PARAMETERS)}"
        )
    for name in settings.keys() - AXES:
        raise TypeError(f"unexpected keyword argument {quote(name)}{suggest(name, AXES)}")
    for name, value in {**language, "other": other}.items():
        if value is not None and question != ("equivalent" if name == "other" else "recognizes"):
            raise InputError(f"{question} takes no {name}")
    if not isinstance(models, Mapping):
        models = {
            f"model {i}" if isinstance(m, Decoder) else os.fspath(m): m for i, m in enumerate(models, 1)
        }
    axes = {name: listed(name, values) for name in AXES if (values := settings.get(name)) is not None}
    if not 0 < (count := len(models) * math.prod(map(len, axes.values()))) <= limits.CELLS:
        raise InputError(f"the sweep has {count:,} cells, but it must have from 1 to {limits.CELLS:,}")
    cells, second = [], None if other is None else _decoder(other)
    other_name = None if other is None else "other" if isinstance(other, Decoder) else os.fspath(other)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", WeightWarning)
        for name, source in models.items():
            decoder = _decoder(source)
            asked = recognition(decoder._model, **language).but(question=question, inputs=inputs)
            for values in itertools.product(*axes.values()):
                chosen = dict(zip(axes, values))
                try:
                    cells.append(
                        Cell({"model": name, **chosen}, _claim(asked, second or decoder, chosen), other_name)
                    )
                except InputError as error:
                    raise InputError(f"{printable(', '.join([name, *values]))}: {error}") from None
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        warnings.warn(message, WeightWarning, stacklevel=3)
    return cells
