"""Floating-point formats, and the settings that fix a decoder's arithmetic."""

import dataclasses
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fpverify.errors import InputError, quote, suggest

_NAMED = {"float16": (5, 10), "bfloat16": (8, 7), "float32": (8, 23)}

_HARDWARE = {
    "e4m3fn": (4, 3, "nan"),
    "e3m2fn": (3, 2, "saturates"),
    "e2m3fn": (2, 3, "saturates"),
    "e2m1fn": (2, 1, "saturates"),
}

NOT_HARDWARE = (
    "e4m3, e3m2 and e2m3 are IEEE 754 layouts with infinities, and not the hardware types, "
    "which are e4m3fn, e3m2fn and e2m3fn (FP6), and e2m1fn (FP4)"
)

CHOICES = {
    "rounding": ("nearest-even", "nearest-away", "up", "down", "zero"),
    "sum": ("sequential", "pairwise", "exact"),
    "softmax": ("plain", "shifted", "online"),
    "divide": ("weights", "output"),
    "products": ("rounded", "fused"),
    "division": ("quotient", "reciprocal"),
    "masked": ("nan", "zero"),
}
_ALWAYS_STATED = ("format", "rounding", "sum", "accumulator", "softmax", "divide")
SETTINGS = (*_ALWAYS_STATED, "attention", "products", "division", "block", "masked", "like")

_SOFTMAX = {"softmax": "shifted", "masked": "zero"}
_TORCH = {"accumulator": "float32", "attention": "float32", "products": "fused", **_SOFTMAX}
_FLASH = _TORCH | {"softmax": "online", "block": "512", "division": "reciprocal"}
PRESETS = {
    "torch-float32": {"format": "float32", **_SOFTMAX},
    **{f"torch-{name}": {"format": name, **_TORCH} for name in ("bfloat16", "float16")},
    **{f"flash-{name}": {"format": name, **_FLASH} for name in ("bfloat16", "float16")},
}
_LARGEST_BLOCK = 4096


def _choice(value: object, choices: Collection[str], place: str) -> str:
    name = value.strip().lower() if isinstance(value, str) else ""
    if name not in choices:
        raise InputError(
            f"{place} is {quote(value)}, but it must be one of {', '.join(choices)}{suggest(value, choices)}"
        )
    return name


def overridden(settings: Mapping[str, Any], overrides: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A preset under `like` replaces all the earlier settings, and the other overrides go on top."""
    if overrides.get("like") is not None:
        settings = PRESETS[_choice(overrides["like"], PRESETS, f"{prefix}like")]
    return {key: value for key, value in {**settings, **overrides}.items() if key != "like"}


def for_other(common: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """The overrides for a second model. A preset of its own replaces those that apply to both."""
    return {**({} if own.get("like") else common), **own}


@dataclass(frozen=True)
class Format:
    """An IEEE 754 layout, with subnormals, infinities and NaN; or a hardware type, whose top binade holds numbers."""

    exponent_bits: int
    mantissa_bits: int
    overflow: str = "inf"
    """In a hardware type, `nan` or `saturates`."""

    @staticmethod
    def parse(text: object, place: str = "format") -> "Format":
        name = text.strip().lower() if isinstance(text, str) else ""
        if name in _NAMED:
            return Format(*_NAMED[name])
        if (short := re.sub("^float[468]_", "", name).replace("fp4", "e2m1fn")) in _HARDWARE:
            return Format(*_HARDWARE[short])
        match = re.fullmatch(r"e([0-9]{1,3})m([0-9]{1,3})", name)
        if match and 2 <= int(match[1]) <= 8 and 2 <= int(match[2]) <= 23:
            return Format(int(match[1]), int(match[2]))
        hardware = re.search("e[0-9]m[0-9]_?f|^(nv|mx)?fp?[468]$", name)
        advice = f"; {NOT_HARDWARE}" if hardware else suggest(name, _NAMED)
        raise InputError(
            f"{place} is {quote(text)}, but it must be float16, bfloat16, float32, {', '.join(_HARDWARE)}, "
            f"or eEmM with 2 <= E <= 8 and 2 <= M <= 23{advice}"
        )

    def __str__(self) -> str:
        fields = (self.exponent_bits, self.mantissa_bits)
        name = next((name for name, f in _NAMED.items() if f == fields), "e{}m{}".format(*fields))
        return name + "fn" * self.is_hardware

    @property
    def is_hardware(self) -> bool:
        return self.overflow != "inf"

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.mantissa_bits

    def joined(self, other: "Format") -> "Format":
        """The narrowest format that holds the values of both. It is a hardware type only if both are that one."""
        if self == other:
            return self
        exponent_bits = max(f.exponent_bits + f.is_hardware for f in (self, other))
        return Format(exponent_bits, max(self.mantissa_bits, other.mantissa_bits))

    @property
    def of_products(self) -> "Format":
        """Holds the product of any two values exactly."""
        return Format(self.exponent_bits + 1, 2 * self.mantissa_bits + 1)

    @property
    def fits_float32(self) -> bool:
        """True of every format that a user can name."""
        return self.exponent_bits <= 8 and self.mantissa_bits <= 23

    @cached_property
    def bias(self) -> int:
        return (1 << (self.exponent_bits - 1)) - 1

    @cached_property
    def largest(self) -> float:
        missing_ulps = 1 + (self.overflow == "nan")  # the last bit pattern is then NaN
        return (2 - missing_ulps * 2.0**-self.mantissa_bits) * 2.0 ** (self.bias + self.is_hardware)

    @property
    def beyond(self) -> float:
        """What a size past the largest becomes."""
        return {"inf": math.inf, "nan": math.nan, "saturates": self.largest}[self.overflow]

    @property
    def lowest(self) -> float:
        return -self.largest if self.is_hardware else -math.inf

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
    attention: Format | None = None
    products: str = "rounded"
    division: str = "quotient"
    block: int = 1
    masked: str = "nan"
    """What a head gives if all its scores are -inf. A plain softmax gives NaN whatever this says."""

    @property
    def zero_if_masked(self) -> bool:
        return self.masked == "zero" and self.softmax != "plain"

    @property
    def fused(self) -> bool:
        return self.products == "fused"

    @cached_property
    def of_attention(self) -> "Arithmetic":
        """The arithmetic inside the heads."""
        if self.attention in (None, self.format):
            return self
        assert self.attention is not None
        wide = None if self.accumulator == self.format else self.accumulator.joined(self.attention)
        return dataclasses.replace(self, format=self.attention, wide=wide, attention=None)

    @cached_property
    def of_norms(self) -> "Arithmetic":
        if self.accumulator == self.format:
            return self
        return dataclasses.replace(self, format=self.accumulator, wide=None, attention=None)

    @property
    def in_effect(self) -> "Arithmetic":
        """With the defaults spelt out, and without the settings that its softmax does not use."""
        block = self.block if self.softmax == "online" else 1
        masked = "zero" if self.zero_if_masked else "nan"
        return dataclasses.replace(
            self, wide=self.accumulator, attention=self.of_attention.format, block=block, masked=masked
        )

    @property
    def accumulator(self) -> Format:
        return self.wide or self.format

    @staticmethod
    def parse(settings: Mapping[str, object], prefix: str = "") -> "Arithmetic":
        """Read settings by their public names. `prefix` leads each name in messages."""
        for key in settings:
            if key not in SETTINGS:
                raise InputError(f"{quote(key)} is not an arithmetic setting{suggest(key, SETTINGS)}")
        settings = overridden({}, settings, prefix)
        if "format" not in settings:
            raise InputError(f"{prefix}format is required")
        base = Format.parse(settings["format"], f"{prefix}format")
        wide = None
        if settings.get("accumulator") is not None:
            wide = Format.parse(settings["accumulator"], f"{prefix}accumulator")
            if wide.joined(base) != wide:
                raise InputError(
                    f"{prefix}accumulator is {wide}, but it must not be narrower than the format, {base}, "
                    "in exponent or mantissa"
                )
        chosen = {
            key: _choice(settings.get(key, some[0]), some, prefix + key) for key, some in CHOICES.items()
        }
        if chosen["softmax"] == "online":
            chosen["divide"] = "output"
        attention = None
        if settings.get("attention") is not None:
            attention = Format.parse(settings["attention"], f"{prefix}attention")
        if chosen["softmax"] == "online" and (attention or base).is_hardware:
            raise InputError(
                f"{prefix}softmax is online, which starts from -inf, but {attention or base} has no infinity; "
                f"set {prefix}attention to a format that has"
            )
        block = str(settings.get("block", 1)).strip()
        if not re.fullmatch("[0-9]{1,4}", block) or not 1 <= int(block) <= _LARGEST_BLOCK:
            raise InputError(
                f"{prefix}block is {quote(settings['block'])}, "
                f"but it must be a whole number from 1 to {_LARGEST_BLOCK:,}"
            )
        return Arithmetic(format=base, wide=wide, attention=attention, block=int(block), **chosen)

    def to_json(self) -> dict[str, str]:
        """The first six settings as used, and any other that makes a difference."""
        matters = {
            "attention": self.attention not in (None, self.format),
            "products": self.fused,
            "division": self.division != "quotient",
            "block": self.softmax == "online",
            "masked": self.zero_if_masked,
        }
        return {key: str(getattr(self, key)) for key in (*_ALWAYS_STATED, *filter(matters.get, matters))}

    def named(self) -> dict[str, str]:
        """The settings as they were chosen, also those that matter only after another one is changed.

        An accumulator that merely follows the format is left out.
        """
        result = {key: value for key, value in self.to_json().items() if key != "accumulator" or self.wide}
        chosen = {
            "attention": self.attention is not None,
            "block": self.block != 1,
            "masked": self.masked != "nan",
        }
        return result | {key: str(getattr(self, key)) for key in filter(chosen.get, chosen)}

    def __str__(self) -> str:
        accumulator = "" if self.sum == "exact" else f" in {self.accumulator}"
        parts = [
            f"{self.format}, rounding {self.rounding}, {self.sum} sums{accumulator}",
            "fused products" * self.fused,
            f"attention in {self.attention}" * (self.of_attention is not self),
            f"{self.softmax} softmax" + f" in blocks of {self.block}" * (self.softmax == "online"),
            "0 if every score is -inf" * self.zero_if_masked,
            f"dividing the {self.divide}",
            "multiplying by reciprocals" * (self.division == "reciprocal"),
        ]
        return ", ".join(filter(None, parts))
