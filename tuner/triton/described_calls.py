"""A call that is described and not made, for the commands that need no device."""

from typing import Any

import triton.language as tl
from triton.runtime.autotuner import Autotuner, Heuristics

from tiletune.backends.triton.tensors import View
from tiletune.backends.triton.workload import TritonWorkload
from tiletune.common.errors import InputError
from tiletune.triton.autotuner import state_of
from tiletune.triton.live_calls import LiveCall


def workload(kernel: Any, /, *args: Any, **kwargs: Any) -> TritonWorkload:
    """A call of an autotuned kernel, for `tiletune.space`, `tiletune.check` or `tiletune.compile`.

    A dtype such as `tl.float16` may stand for an aligned tensor, so that PyTorch is not needed.
    With real tensors and `grid=`, `tiletune.tune` takes it too.
    """
    heuristics = []
    while isinstance(kernel, Heuristics):
        heuristics += kernel.values.items()
        kernel = kernel.fn
    if not isinstance(kernel, Autotuner) or not (state := state_of(kernel)).is_jit:
        raise InputError(f"Expected a Triton kernel under @autotune, and got {kernel!r}.")

    def stand_in(name: str, value: Any) -> Any:
        if type(value) is not tl.dtype or name in state.traits.constexprs:
            return value
        return View(value.codegen_name(), max(value.primitive_bitwidth // 8, 1), (1,), (1,))

    if len(args) > len(kernel.arg_names):
        raise InputError(f"The kernel takes {len(kernel.arg_names)} arguments, not {len(args)}.")
    named = {n: stand_in(n, v) for n, v in zip(kernel.arg_names, args, strict=False)}
    kwargs = {name: stand_in(name, value) for name, value in kwargs.items()}
    for name, heuristic in heuristics:
        kwargs[name] = heuristic(named | kwargs)
    return LiveCall(kernel, state.options, state.traits, [*named.values()], kwargs).workload
