"""PyTorch's fake tensors, made to run as much of a function as they can."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch._functorch import config
from torch._subclasses import fake_tensor
from torch.utils._python_dispatch import TorchDispatchMode

from tiletune.backends.interface import CandidateError
from tiletune.backends.python import trees

_SELECT_A_DEVICE = ("__getitem__", "__setitem__", "__invert__", "contiguous", "copy_")


class _EnteringCustomOps(TorchDispatchMode):  # type: ignore[misc]
    """A custom op's stand-in for fake tensors would skip the kernels that it launches."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, returns = kwargs or {}, op._schema.returns
        if op.namespace in ("aten", "prim", "prims"):
            return op(*args, **kwargs)
        if key := _key_of_python_body(op):
            try:
                with self, _WithoutDeviceGuards():
                    return op.redispatch(torch.DispatchKeySet(key), *args, **kwargs)
            except CandidateError:
                raise
            except Exception:
                if returns:
                    raise
        return op(*args, **kwargs) if returns else None


class _WithoutDeviceGuards(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Some methods, such as indexing, select the tensor's GPU, which PyTorch may not know."""

    def __torch_function__(
        self, method: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if torch.backends.cuda.is_built() or method.__name__ not in _SELECT_A_DEVICE:
            return method(*args, **kwargs or {})
        found = trees.leaves(args, "").values()
        moved = [e for e in found if isinstance(e, fake_tensor.FakeTensor) and e.is_cuda]
        for each in moved:
            each.fake_device = torch.device("cpu")
        result = method(*args, **kwargs or {})
        for each in (*moved, result) if moved else ():
            if isinstance(each, fake_tensor.FakeTensor):
                each.fake_device = torch.device("cuda", 0)
        return result


@contextmanager
def fake_tensors() -> Iterator[None]:
    with (
        # Another library would launch on the null address, and PyTorch would take memory on a GPU.
        config.patch(fake_tensor_allow_unsafe_data_ptr_access=False),
        patch.object(fake_tensor, "init_gpu_context", lambda device: None, create=True),
        fake_tensor.FakeTensorMode(allow_non_fake_inputs=True),
        _EnteringCustomOps(),
        _WithoutDeviceGuards(),
    ):
        yield


def _key_of_python_body(op: Any) -> Any:
    """A body in C++ would read the memory that a fake tensor lacks."""
    name = op.name().replace("::", "/")
    for key in ("CUDA", "CompositeExplicitAutograd", "CPU"):
        if f"{name}/{key}" in torch.library._impls:
            return torch.DispatchKey.CPU if key == "CPU" else torch.DispatchKey.CUDA
    return None
