"""Any PyTorch module that computes a decoder, read from its graph."""

import contextlib
import dataclasses
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fpverify.errors import InputError, WeightWarning
from fpverify.interface.decoder import Decoder
from fpverify.interface.importing import encoder, versions
from fpverify.interface.importing.assembling import Names, Tokens, assemble, built, without_positions
from fpverify.interface.importing.modules import array
from fpverify.runtime.replaying import Original
from fpverify.trusted.arithmetic.formats import PRESETS, Arithmetic, overridden
from fpverify.trusted.model.decoder import Leeway

if TYPE_CHECKING:
    from fpverify.interface.importing.graphs.tracing import Trace

_LONGEST_TRIED = 2**13


def _read(module: Any, dtypes: set[Any]) -> tuple[dict[str, Any], Leeway, dict[str, str], "Trace"]:
    """From the module's graph: the parts of a model file, with `head` for the last map, and its own settings."""
    import torch

    from fpverify.interface.importing.graphs import running, stream, terms, tracing
    from fpverify.interface.importing.graphs.attention import Setting
    from fpverify.interface.importing.runs.state import evaluation

    with evaluation({"module": module}):
        for name, inner in module.named_modules(prefix="module"):
            if isinstance(inner, torch.nn.TransformerEncoderLayer) and inner.activation_relu_or_gelu:
                encoder.require_one_activation(inner, encoder.activation_of(inner.activation, name), name)
        trace = tracing.trace(module)
        terms.forget()
        run = running.GraphRun(trace, dtypes)
        logits = run.logits()
        shape = logits.entries.shape
        is_by_position = logits.times == (-2,) or (logits.times == (-1,) and shape[-1] == 1)
        if not (logits.is_last or is_by_position) or logits.entries.size != (shape or (1,))[-1]:
            raise InputError("the module must give one vector of logits for each position, or for the last")
        error = max(torch.finfo(dtype).eps for dtype in (torch.float32, *dtypes))
        parts, leeway = stream.parts_of(tuple(logits.entries.flat), Setting(trace.longest, error, run.table))
    if trace.is_hinted and any(layer.get("window") or layer.get("strict") for layer in parts["layers"]):
        raise InputError(
            "is_causal=True is given with a window or a strict mask, which only some of PyTorch's kernels then apply"
        )
    is_fused = run.is_fused and not encoder.has_stepwise_heads(module)
    settings = {"masked": "nan"} if run.has_bare_softmax else {}
    return parts, dataclasses.replace(leeway, fused=is_fused), settings, trace


def _attends_across_the_batch(module: Any) -> bool:
    """Whether the first row of a batch of ids changes the logits of the second."""
    import torch

    from fpverify.interface.importing.graphs.tracing import logits_in
    from fpverify.interface.importing.runs.state import evaluation, preserved

    def second_row(first_id: int) -> Any:
        ids = torch.tensor([[first_id], [0]], device=next(module.parameters()).device)
        with preserved({"module": module}):
            return logits_in(module(ids))[-1]

    with contextlib.suppress(Exception), evaluation({"module": module}):  # it may take no batches at all
        return bool(torch.equal(second_row(0), second_row(0)) and (second_row(0) != second_row(1)).any())
    return False


def _announce_a_branch(trace: "Trace", theirs: Original, no_positions: bool) -> None:
    """Where the graph ends, so do the positions. Mostly the module fails there too."""
    if trace.longest is None:
        return
    if trace.longest > _LONGEST_TRIED:
        if no_positions:
            raise InputError(
                f"no_positions can lift a limit of up to {_LONGEST_TRIED:,}, but the module's is higher"
            )
        return
    try:
        theirs.logits(np.zeros(trace.longest + 1, int))
    except InputError:
        return
    message = (
        f"the module takes another path past {trace.longest:,} positions, because of {trace.limiting_line}"
    )
    if no_positions:
        raise InputError(f"{message}, so its positions cannot be dropped")
    warnings.warn(f"{message}; the decoder's positions end there", WeightWarning, stacklevel=3)


def from_module(
    module: Any,
    *,
    alphabet: Names,
    special: Names = (),
    accept: Names | None = None,
    start: str | None = None,
    separator: str | None = None,
    no_positions: bool = False,
    **arithmetic: str,
) -> Decoder:
    """Import a module that maps ids of shape (batch, length) to logits. The names go to the ids in order.

    Without `accept`, the module is a classifier with one or two logits. docs/importing.md says what is taken.
    """
    versions.require("torch", "from_module")
    import torch

    from fpverify.interface.importing.graphs.tracing import logits_in
    from fpverify.interface.importing.runs.live import Live
    from fpverify.interface.importing.runs.state import evaluation

    Arithmetic.parse(overridden(PRESETS["torch-float32"], arithmetic))
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"the module is a {type(module).__name__}, but it must be a torch.nn.Module")
    module = getattr(module, "_orig_mod", module)  # what torch.compile wraps
    for name, weight in module.named_parameters():
        array(weight, name)  # refuses what is no plain tensor
    # Norms are often kept in float32 whatever the dtype, so only the matrices count.
    floats = {torch.float64, torch.float32, torch.bfloat16, torch.float16}
    if not (dtypes := floats & {weight.dtype for weight in module.parameters() if weight.ndim > 1}):
        raise InputError("the module has no matrix of 16, 32 or 64-bit floats among its parameters")
    try:
        parts, leeway, settings, trace = _read(module, dtypes)
    except InputError as error:
        if not _attends_across_the_batch(module):
            raise
        raise InputError(
            "the module reads its ids as (length, batch), but they are (batch, length); "
            f"set batch_first=True, or transpose them first. As it is, {error}"
        ) from None
    head, count = parts.pop("head"), len(parts["embedding"])
    if np.array_equal(head["weight"], parts["embedding"]):
        head["weight"] = parts["embedding"]
    outputs = len(head["weight"])
    if accept is None and outputs > 2:
        raise InputError(f"the module gives {outputs} logits, so accept must name the tokens that accept")
    if accept is not None and outputs <= 2 and outputs != count:
        raise InputError("the module is a classifier, whose last logit accepts, so it takes no accept")
    parts["classifier" if accept is None else "unembedding"] = head
    positions = parts.get("positions")
    limit = len(positions["table"]) if isinstance(positions, dict) and "table" in positions else None
    parts = without_positions(parts) if no_positions else parts

    def call(modules: Mapping[str, Any], ids: Any) -> Any:
        return logits_in(modules["module"](ids)).reshape(-1, outputs)[-1]

    names = {str(dtype).removeprefix("torch.") for dtype in dtypes}
    live = Live("your module", {"module": module}, names, call)
    model = built(parts, Tokens.of(count, None, alphabet, special, accept or (), start, separator), leeway)
    live.require_agreement(model, limit, has_own_code=True)
    with evaluation({"module": module}):
        _announce_a_branch(trace, live.running, no_positions)
        return assemble(model, names, settings | arithmetic, live.running, live)
