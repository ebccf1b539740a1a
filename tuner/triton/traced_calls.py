"""Reads a call that PyTorch is tracing, with Dynamo or under `wrap_triton`.

A function that prunes is not given the grid, which results are stored under, and Dynamo passes no
symbolic size to a function that it does not trace. So both are read from PyTorch's own frame.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any

import torch
from torch._dynamo import variables
from torch._dynamo.variables.functions import TMADescriptorStableVariable
from triton.tools.tensor_descriptor import TensorDescriptor

# It stands for a size that depends on data, and is a multiple of no tile.
_UNKNOWN_SIZE = 8191


@dataclass(frozen=True)
class TracedCall:
    """Its tensors are fake, and its numbers may be symbols. Comparing one adds a guard.

    `kernel` is the autotuner that PyTorch holds, which may be its own copy of the user's.
    """

    kernel: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    grid: Any


def read(tracers: Mapping[str, Any]) -> TracedCall:
    """`tracers` are the local variables of PyTorch's `call_triton_kernel`."""
    variable, args, kwargs, tx = (tracers[each] for each in ("variable", "args", "kwargs", "tx"))
    if tx is None:
        return TracedCall(variable.kernel, args, kwargs, variable.grid)
    named = {name: _value(each) for name, each in kwargs.items()}
    return TracedCall(variable.kernel, [*map(_value, args)], named, _function(variable.grid, tx))


def _value(variable: Any) -> Any:
    variable = variable.realize()
    if isinstance(variable, variables.TensorVariable | variables.SymNodeVariable):
        return variable.as_proxy().node.meta["example_value"]
    if isinstance(variable, variables.TupleVariable):
        return tuple(map(_value, variable.items))
    if isinstance(variable, TMADescriptorStableVariable):
        return _descriptor(_value(variable.tensor), [*map(_value, variable.block_shape.items)])
    return variable.as_python_constant()


def _descriptor(base: Any, block_shape: Sequence[Any]) -> Any:
    """Triton's constructor would read the address of the tensor."""
    made = object.__new__(TensorDescriptor)
    vars(made).update(base=base, shape=base.shape, strides=base.stride(), block_shape=block_shape)
    return made


def _function(variable: Any, tx: Any, depth: int = 8) -> Any:
    """None for any other value. A grid is identified by its code and its helper functions."""
    # Realizing a number would add a guard on it.
    if not variable.is_realized() and not callable(variable.peek_value()):
        return None
    variable = variable.realize()
    if isinstance(variable, variables.UserFunctionVariable):
        return variable.fn
    if not (depth and isinstance(variable, variables.NestedUserFunctionVariable)):
        return None
    cells = variable.closure.items if variable.closure else ()
    contents = (_function(tx.output.side_effects.load_cell(e), tx, depth - 1) for e in cells)
    return FunctionType(
        variable.get_code(), variable.f_globals, closure=tuple(map(CellType, contents))
    )


def is_symbolic(value: Any) -> bool:
    return isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)


def is_guardable(value: Any) -> bool:
    return is_symbolic(value) and value.node.hint is not None


def example(value: Any) -> Any:
    """What it is in the call that is being traced. This adds no guard."""
    if is_symbolic(value):
        return value.node.pytype(value.node.hint if is_guardable(value) else _UNKNOWN_SIZE)
    if isinstance(value, TensorDescriptor):
        return _descriptor(example(value.base), [*map(example, value.block_shape)])
    if isinstance(value, torch.Tensor):
        shape, strides = example(tuple(value.shape)), example(value.stride())
        offset = example(value.storage_offset())
        reach = sum(max(extent - 1, 0) * step for extent, step in zip(shape, strides, strict=True))
        storage = torch.empty(offset + reach + 1, dtype=value.dtype, device="meta")
        return storage.as_strided(shape, strides, offset)
    return tuple(map(example, value)) if isinstance(value, tuple) else value
