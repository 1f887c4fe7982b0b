"""Checks that a PyTorch module computes what its class in torch.nn does, so that its weights describe it.

A call of a module runs its hooks, the global hooks, and a fixed chain of methods. If there is no hook, and every method
of that chain is torch.nn's own, the result depends only on the attributes and submodules, which the importer reads.
"""

import inspect
import re
from collections.abc import Iterable, Mapping
from typing import Any

from fpverify.errors import InputError

_CALLING = (
    "__call__",
    "_wrapped_call_impl",
    "_call_impl",
    "_slow_forward",
    "__getattr__",
    "__getattribute__",
)
_COMPUTING = ("forward", "_sa_block", "_ff_block", "merge_masks")
_SWITCHING_DROPOUT_OFF = ("train", "eval")


def _require_inherited(module: Any, kind: type, methods: Iterable[str], place: str) -> None:
    for method in methods:
        inherited = getattr(type(module), method, None) is getattr(kind, method, None)
        if not inherited or method in vars(module):
            raise InputError(
                f"{place} is a {type(module).__name__} with a {method} of its own, which is not supported; "
                "use the plain class from torch.nn, or import the whole model with from_module"
            )


def require(module: Any, kind: type, place: str) -> None:
    """A subclass will do, unless it or the instance computes in a way of its own."""
    if not isinstance(module, kind):
        raise InputError(f"{place} is a {type(module).__name__}, but it must be a torch.nn.{kind.__name__}")
    _require_inherited(module, kind, (*_CALLING, *_COMPUTING), place)


def _require_no_hooks(root: Any, root_place: str) -> None:
    for name, module in root.named_modules(prefix=root_place):
        if module._forward_hooks or module._forward_pre_hooks:
            raise InputError(f"{name} has a forward hook, which is not supported; remove it first")
        # Module.compile() leaves a wrapper of the module's own method here.
        compiled = module._compiled_call_impl
        if compiled is not None and inspect.unwrap(compiled) != module._call_impl:
            raise InputError(
                f"{name} has a _compiled_call_impl of its own, which is not supported; remove it"
            )


def require_fixed_weights(root: Any, root_place: str) -> None:
    """A parametrization computes a weight anew for each call, so it must give the same one each time."""
    import torch

    for name, module in root.named_modules(prefix=root_place):
        if not torch.nn.utils.parametrize.is_parametrized(module):
            continue
        for weight in module.parametrizations:
            if not torch.equal(getattr(module, weight), getattr(module, weight)):
                raise InputError(
                    f"{name}.{weight} has a parametrization that changes from call to call, "
                    "which is not supported; remove it first"
                )


def require_plain_calls(roots: Mapping[str, Any]) -> None:
    """No module in these, which are by place, has a hook or a way of its own into evaluation mode."""
    import torch

    registry = torch.nn.modules.module
    if registry._global_forward_hooks or registry._global_forward_pre_hooks:
        raise InputError("a global forward hook is registered, which is not supported; remove it first")
    for place, root in roots.items():
        _require_no_hooks(root, place)
        for name, module in root.named_modules(prefix=place):
            _require_inherited(
                module, torch.nn.Module, _SWITCHING_DROPOUT_OFF, re.sub(r"\.(\d+)", r"[\1]", name)
            )


def array(tensor: Any, place: str) -> Any:
    """The exact values of a tensor, or None for None. A subclass of Tensor can redefine any operation."""
    import torch

    if tensor is None:
        return None
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise InputError(f"{place} is a {type(tensor).__name__}, but it must be a plain tensor or Parameter")
    if tensor.is_meta:
        raise InputError(f"{place} is on the meta device, so it has no values; load the weights first")
    if tensor.is_complex():
        raise InputError(f"{place} has the dtype {tensor.dtype}, but it must hold real numbers")
    tensor = tensor.detach().cpu()
    return (tensor if tensor.element_size() > 4 else tensor.float()).numpy().copy()
