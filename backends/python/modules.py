"""PyTorch's modules as arguments, whose parameters and buffers are arrays like any other."""

import copy
import sys
from collections.abc import Mapping
from typing import Any

_SLOTS = ("_parameters", "_buffers", "_modules")


def is_module(value: Any) -> bool:
    """One of TorchScript's keeps its tensors elsewhere, and does not count."""
    nn = sys.modules.get("torch.nn")
    return bool(nn and isinstance(value, nn.Module) and isinstance(value._parameters, dict))


def parts_of(module: Any) -> dict[str, Any]:
    """Its children and its ordinary tensors. A lazy or quantised one has no plain contents."""
    torch = sys.modules["torch"]
    tensors = {
        name: each
        for name, each in (module._parameters | module._buffers).items()
        if type(each) in (torch.Tensor, torch.nn.Parameter)
        if not (each.is_quantized or each.is_meta)
    }
    return tensors | {name: each for name, each in module._modules.items() if is_module(each)}


def _state(module: Any) -> dict[str, Any]:
    return {**vars(module), **{slot: copy.copy(vars(module)[slot]) for slot in _SLOTS}}


def with_parts(module: Any, parts: Mapping[str, Any]) -> Any:
    """A shallow copy."""
    other = object.__new__(type(module))
    vars(other).update(_state(module))
    for held in (vars(other)[slot] for slot in _SLOTS):
        held.update({name: each for name, each in parts.items() if name in held})
    return other


class ModuleState:
    """Undoes `eval()`, and the replacement of a tensor, which leaves the old one's contents."""

    def __init__(self, module: Any) -> None:
        self._module, self._parts = module, parts_of(module)
        self._first = with_parts(module, {})

    def restore(self) -> None:
        now = parts_of(self._module)
        is_replaced = any(now.get(name) is not each for name, each in self._parts.items())
        if is_replaced or self._module.training != self._first.training:
            # Its other attributes may describe the new tensor, as the length of a table does.
            vars(self._module).clear()
            vars(self._module).update(_state(self._first))
