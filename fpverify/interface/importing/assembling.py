"""What all sources share: naming the token ids, building the model, and comparing its logits with the source's."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fpverify.errors import InputError, WeightWarning, printable, quote, suggest
from fpverify.interface.decoder import Decoder
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.arithmetic.formats import PRESETS, Arithmetic, overridden
from fpverify.trusted.model.file import read_model, warn_of_overflow
from fpverify.trusted.model.schema import VERSION
from fpverify.trusted.model.tensors import compact
from fpverify.trusted.simulator.batch import Batch
from fpverify.trusted.simulator.trunk import Trunk, simulator

Names = str | Sequence[str]
"""A list of names, or text with commas between them."""

Logits = Callable[[Array], Array]
"""The source's logits, by position and token id, for a sequence of ids."""

_COMPARED_POSITIONS = 8
_SUSPICIOUS_GAP = 1e-3


def _listed(names: Names) -> list[str]:
    return (
        [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else list(names)
    )


@dataclass(frozen=True)
class Tokens:
    """The keys of the model file that name tokens, and the source's id for each token of the vocabulary."""

    keys: dict[str, Any]
    ids: Array

    @staticmethod
    def of(
        count: int,
        known: Mapping[int, str] | None,
        alphabet: Names | None,
        special: Names,
        accept: Names,
        start: str | None,
        separator: str | None,
    ) -> "Tokens":
        """`known` is a tokenizer's vocabulary. Without one, the letters and special tokens take the ids in order."""
        special, accept, letters = _listed(special), _listed(accept), _listed(alphabet or ())
        if known is None:
            if not letters:
                raise InputError("there is no tokenizer, so the alphabet must be given")
            letters = list(letters[0]) if isinstance(alphabet, str) and "," not in alphabet else letters
            if len(named := letters + special) > count:
                raise InputError(
                    f"alphabet and special have {len(named)} names, but the model has {count} tokens"
                )
            names = named + [f"<{i}>" for i in range(len(named), count)]
            return Tokens(_keys(letters, names[len(letters) :], accept, start, separator), np.arange(count))
        names = [known.get(i, f"<{i}>") for i in range(count)]
        number, reserved = {name: i for i, name in enumerate(names)}, [*special, *accept, start, separator]
        for name in (*letters, *reserved):
            if name is not None and name not in number:
                near = (
                    suggest(name, number)
                    if f"Ġ{name.strip()}" not in number
                    else f'; did you mean "Ġ{name.strip()}"?'
                )
                raise InputError(f"{quote(name)} is not in the tokenizer's vocabulary{near}")
            if name in letters and name in reserved:
                raise InputError(f"{quote(name)} is a letter, so it cannot also be a special token")
        chosen = [number[name] for name in letters] or [
            i for i, name in enumerate(names) if name not in reserved
        ]
        others = np.setdiff1d(np.arange(count), chosen).tolist()
        keys = _keys([names[i] for i in chosen], [names[i] for i in others], accept, start, separator)
        return Tokens(keys, np.array(chosen + others))


def _keys(*values: Any) -> dict[str, Any]:
    return dict(zip(("alphabet", "special", "accept", "start", "separator"), values))


def reason(error: Exception) -> str:
    """Another library's failure, in one line."""
    return printable(str(error).strip().partition("\n")[0] or type(error).__name__)


def preset_for(dtypes: set[str], arithmetic: Mapping[str, str]) -> str:
    """The preset that follows a source with these dtypes. If there is none, float32 stands in, with a warning."""
    presets = [f"torch-{dtype}" for dtype in sorted(dtypes)]
    if len(presets) == 1 and presets[0] in PRESETS:
        return presets[0]
    if not arithmetic.get("like") and not arithmetic.get("format"):
        warnings.warn(
            f"the dtype is {printable(' and '.join(sorted(dtypes)))}, which no preset follows, "
            "so the arithmetic is torch-float32; set like or format to choose",
            WeightWarning,
            stacklevel=3,
        )
    return "torch-float32"


def assemble(
    parts: dict[str, Any], tokens: Tokens, preset: str, arithmetic: Mapping[str, str], theirs: Logits | None
) -> Decoder:
    """`parts` are the other keys of a model file, with arrays for lists and rows in the order of the ids."""
    tensors: dict[str, Array] = {}

    def referring(entry: Any) -> Any:
        if isinstance(entry, np.ndarray):
            tensors.setdefault(str(id(entry)), compact(entry))
            return {"tensor": str(id(entry))}
        if isinstance(entry, dict):
            return {key: referring(value) for key, value in entry.items()}
        return [referring(item) for item in entry] if isinstance(entry, list) else entry

    head, embedding = parts["unembedding"], parts["embedding"][tokens.ids]
    if len(head["weight"]) != len(embedding):
        raise InputError(f"the embedding has {len(embedding)} tokens, but the head has {len(head['weight'])}")
    unembedding = {
        key: embedding if values is parts["embedding"] else values[tokens.ids]
        for key, values in head.items()
        if values is not None
    }
    data = referring(parts | {"embedding": embedding, "unembedding": unembedding})
    exact = read_model(
        {"version": VERSION, "arithmetic": PRESETS["torch-float32"], **tokens.keys, **data}, tensors=tensors
    )
    model = exact.under(Arithmetic.parse(overridden(PRESETS[preset], arithmetic)))
    warn_of_overflow(model)
    if theirs is None:
        return Decoder(model)
    length = min(_COMPARED_POSITIONS, exact.period) if exact.positions_end else _COMPARED_POSITIONS
    sample = np.random.default_rng(0).integers(len(tokens.ids), size=length)
    ours = Batch.along(Trunk(simulator(exact), sample), np.arange(1, length + 1)).logits()
    simulator.cache_clear()
    gap = float(np.abs(ours - theirs(tokens.ids[sample])[:, tokens.ids]).max())
    if not gap <= _SUSPICIOUS_GAP * max(1, np.abs(ours).max()):
        warnings.warn(f"the imported logits differ from PyTorch's by {gap:.3g}", WeightWarning, stacklevel=3)
    return Decoder(model, gap)
