"""Floating-point formats, and the six settings that fix a decoder's arithmetic."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from fpverify.errors import InputError, quote, suggest

_NAMED = {"float16": (5, 10), "bfloat16": (8, 7), "float32": (8, 23)}

CHOICES = {
    "rounding": ("nearest-even", "nearest-away", "up", "down", "zero"),
    "sum": ("sequential", "pairwise", "exact"),
    "softmax": ("plain", "shifted"),
    "divide": ("weights", "output"),
}
SETTINGS = ("format", "rounding", "sum", "accumulator", "softmax", "divide")


@dataclass(frozen=True)
class Format:
    """An IEEE 754 layout, with subnormals, infinities and NaN."""

    exponent_bits: int
    mantissa_bits: int

    @staticmethod
    def parse(text: object, place: str = "format") -> "Format":
        name = text.strip().lower() if isinstance(text, str) else ""
        if name in _NAMED:
            return Format(*_NAMED[name])
        match = re.fullmatch(r"e([0-9]{1,3})m([0-9]{1,3})", name)
        if match and 2 <= int(match[1]) <= 8 and 2 <= int(match[2]) <= 23:
            return Format(int(match[1]), int(match[2]))
        raise InputError(
            f"{place} is {quote(text)}, but it must be float16, bfloat16, float32, "
            f"or eEmM with 2 <= E <= 8 and 2 <= M <= 23{suggest(name, _NAMED)}"
        )

    def __str__(self) -> str:
        fields = (self.exponent_bits, self.mantissa_bits)
        return next((name for name, f in _NAMED.items() if f == fields), "e{}m{}".format(*fields))

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.mantissa_bits

    @property
    def fits_float32(self) -> bool:
        """True of every format that a user can name."""
        return self.exponent_bits <= 8 and self.mantissa_bits <= 23

    @cached_property
    def bias(self) -> int:
        return (1 << (self.exponent_bits - 1)) - 1

    @cached_property
    def largest(self) -> float:
        return (2 - 2.0**-self.mantissa_bits) * 2.0**self.bias

    @cached_property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @cached_property
    def least(self) -> float:
        """The least positive value. Every finite value is a multiple of it."""
        return self.least_normal * 2.0**-self.mantissa_bits


FLOAT16 = Format(*_NAMED["float16"])
FLOAT32 = Format(*_NAMED["float32"])


@dataclass(frozen=True)
class Arithmetic:
    """How a forward pass rounds, sums and normalises. docs/model.md defines each setting."""

    format: Format
    rounding: str = "nearest-even"
    sum: str = "sequential"
    wide: Format | None = None
    """The accumulator if one was named. Otherwise it follows `format`."""
    softmax: str = "plain"
    divide: str = "weights"

    @property
    def accumulator(self) -> Format:
        return self.wide or self.format

    @staticmethod
    def parse(settings: Mapping[str, object], prefix: str = "") -> "Arithmetic":
        """Read settings by their public names. `prefix` leads each name in messages."""
        for key in settings:
            if key not in SETTINGS:
                raise InputError(f"{quote(key)} is not an arithmetic setting{suggest(key, SETTINGS)}")
        if "format" not in settings:
            raise InputError(f"{prefix}format is required")
        base = Format.parse(settings["format"], f"{prefix}format")
        wide = None
        if settings.get("accumulator") is not None:
            wide = Format.parse(settings["accumulator"], f"{prefix}accumulator")
            if wide.exponent_bits < base.exponent_bits or wide.mantissa_bits < base.mantissa_bits:
                raise InputError(
                    f"{prefix}accumulator is {wide}, but it must not be narrower than the format, {base}, "
                    "in exponent or mantissa"
                )
        chosen = {}
        for key, choices in CHOICES.items():
            value = settings.get(key, choices[0])
            chosen[key] = value.strip().lower() if isinstance(value, str) else ""
            if chosen[key] not in choices:
                raise InputError(
                    f"{prefix}{key} is {quote(value)}, but it must be one of "
                    f"{', '.join(choices)}{suggest(value, choices)}"
                )
        return Arithmetic(format=base, wide=wide, **chosen)

    def to_json(self) -> dict[str, str]:
        """All six settings as used."""
        return {key: str(getattr(self, key)) for key in SETTINGS}

    def named(self) -> dict[str, str]:
        """The settings, without an accumulator that merely follows the format."""
        return {key: value for key, value in self.to_json().items() if key != "accumulator" or self.wide}

    def __str__(self) -> str:
        accumulator = "" if self.sum == "exact" else f" in {self.accumulator}"
        return (
            f"{self.format}, rounding {self.rounding}, {self.sum} sums{accumulator}, "
            f"{self.softmax} softmax, dividing the {self.divide}"
        )
