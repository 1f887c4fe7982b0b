"""A user's own PyTorch modules, kept so that witnesses can be run on them."""

import copy
import functools
import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from fpverify.errors import InputError
from fpverify.interface.importing.assembling import format_for, in_format, reason
from fpverify.interface.importing.runs.comparing import require_agreement
from fpverify.interface.importing.runs.lines import raised_at
from fpverify.interface.importing.runs.state import evaluation
from fpverify.runtime.replaying import Original
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.model.decoder import Model


def _copied(module: Any) -> Any:
    """A result that a module has kept can be copied only once it is detached."""
    kept = (value for inner in module.modules() for value in vars(inner).values())
    return copy.deepcopy(
        module, {id(x): x.detach() for x in kept if isinstance(x, torch.Tensor) and not x.is_leaf}
    )


class Live:
    """`call(modules, ids)` gives the logits that follow a row of ids. `name` says whose run that is."""

    is_live = True

    def __init__(
        self,
        name: str,
        modules: Mapping[str, Any],
        dtypes: set[str],
        call: Callable[[Mapping[str, Any], Any], Any],
    ) -> None:
        if {"bfloat16", "float16"} <= dtypes:
            raise InputError(
                "the weights mix bfloat16 and float16, and neither holds the other; use one of them"
            )
        self._name, self._modules, self._dtypes, self._call = name, modules, dtypes, call
        self._imported = self._digest()

    def _digest(self) -> bytes:
        digest = hashlib.sha256()
        with evaluation(self._modules):
            for module in self._modules.values():
                for weight in module.parameters():
                    digest.update(weight.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy())
        return digest.digest()

    def _logits(self, modules: Mapping[str, Any], inputs: Array) -> Array:
        devices = [weight.device for module in modules.values() for weight in module.parameters()]
        try:
            return np.array(self._call(modules, torch.tensor(inputs[None], device=devices[0])).tolist())
        except Exception as error:  # the module is the user's, and may raise anything
            raise InputError(
                f"the module fails on an input of length {len(inputs)}{raised_at(error)}: {reason(error)}"
            ) from None

    @property
    def running(self) -> Original:
        """For a caller that holds the modules in `evaluation`. Each call then sees what the last has left."""
        name = f"{self._name}, in {' and '.join(sorted(self._dtypes))}"
        return Original(name, functools.partial(self._logits, self._modules))

    def require_agreement(self, model: Model, limit: int | None, has_own_code: bool) -> None:
        """In the modules' own dtypes, since a copy in another might run other code."""
        with evaluation(self._modules):
            require_agreement(in_format(model, format_for(self._dtypes)), self.running, limit, has_own_code)

    def open(self, model: Model) -> Original:
        if self._digest() != self._imported:
            raise InputError("the module's weights have changed since the import")
        dtype, modules, name = str(model.arithmetic.format), self._modules, self.running.name
        if dtype != format_for(self._dtypes):
            modules = {key: _copied(module).to(getattr(torch, dtype)) for key, module in modules.items()}
            name = f"{self._name}, cast to {dtype}"

        def logits(inputs: Array) -> Array:
            with evaluation(modules):
                return self._logits(modules, inputs)

        return Original(name, logits)
