"""Calls a function on tensors that have no contents, and compiles each kernel that it launches.

PyTorch's fake tensors know their shapes, strides and device, which is all that Triton compiles for.
A function that needs more stops early, and its other kernels are compiled by its first real call.
"""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from tiletune.backends.interface import Artifact, CandidateError
from tiletune.backends.python import trees
from tiletune.backends.python.binding import describe_error
from tiletune.backends.python.calling import Caller
from tiletune.backends.python.devices import IN_CHILD
from tiletune.backends.python.inputs import ArgumentSet, make_arguments
from tiletune.backends.python.sending import Parcel
from tiletune.backends.python.workload import Subject
from tiletune.backends.triton.building import artifact_of, explain, triton_for
from tiletune.backends.triton.tensors import ALIGNMENT, View, is_torch_tensor, storage_bytes
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Status
from tiletune.spaces.targets import Target

_AT_FIRST_CALL = "What remains is compiled by its first call."


def compile_launches(parcel: Parcel[Subject], config: Config, target: Target) -> Artifact:
    if not (find_spec("torch") and find_spec("triton")):
        return _joined([], "Without PyTorch and Triton, nothing is compiled ahead.")
    os.environ |= {IN_CHILD: "1", "TILETUNE_MODE": "serve", "JAX_PLATFORMS": "cpu"}
    triton = triton_for(target)
    built: dict[str, Artifact] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            subject = parcel.open()
            with _fake_tensors(), _compiling_only(triton, target, built):
                arguments = ArgumentSet(make_arguments(subject, "cuda", seed=0))
                if not any(map(is_torch_tensor, arguments.arrays.values())):
                    return _joined([], f"No argument is a tensor of PyTorch's. {_AT_FIRST_CALL}")
                Caller(subject, arguments).bound(config, arguments)()
    except _RefusedError as error:
        raise CandidateError(Status.COMPILE_FAILED, str(error)) from None
    except Exception as error:
        log = f"It needs real tensors. {_AT_FIRST_CALL}\n{describe_error(error)}"
        return _joined(list(built.values()), log)
    return _joined(list(built.values()), "")


class _RefusedError(Exception):
    """A kernel does not compile, or does not fit the target."""


def _joined(kernels: list[Artifact], log: str) -> Artifact:
    """Each kernel's files are in a folder of its own. A resource is the most that any needs."""
    files = {f"{n}/{name}": e for n, each in enumerate(kernels) for name, e in each.files.items()}
    resources: dict[str, int] = {}
    for name, amount in (pair for each in kernels for pair in each.resources.items()):
        resources[name] = max(amount, resources.get(name, 0))
    return Artifact(files=files, binary_name=None, resources=resources, log=log)


def _as_view(name: str, value: Any) -> Any:
    if not is_torch_tensor(value):
        return value
    return View(
        str(value.dtype).removeprefix("torch."),
        value.element_size(),
        (*value.shape,),
        (*value.stride(),),
        address=value.storage_offset() * value.element_size() % ALIGNMENT,
        storage_bytes=storage_bytes(value),
    )


@contextmanager
def _compiling_only(triton: Any, target: Target, built: dict[str, Artifact]) -> Iterator[None]:
    launch = triton.runtime.jit.JITFunction.run

    def compile_only(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        args, kwargs = trees.mapped((args, kwargs), "", _as_view)
        try:
            compiled = launch(kernel, *args, grid=grid, warmup=True, **kwargs)
            if compiled.hash not in built:
                built[compiled.hash] = artifact_of(compiled, target)
        except CandidateError as error:
            raise _RefusedError(error.log) from None
        except triton.TritonError as error:
            raise _RefusedError(explain(error)) from None
        return compiled

    with patch.object(triton.runtime.jit.JITFunction, "run", compile_only):
        yield


@contextmanager
def _fake_tensors() -> Iterator[None]:
    import torch
    from torch._functorch import config
    from torch._subclasses import fake_tensor
    from torch.utils._python_dispatch import TorchDispatchMode

    class EnteringCustomOps(TorchDispatchMode):  # type: ignore[misc]
        """A custom op's stand-in for fake tensors would skip the kernels that it launches."""

        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            kwargs, returns = kwargs or {}, op._schema.returns
            if op.namespace in ("aten", "prim", "prims"):
                return op(*args, **kwargs)
            if key := _key_of_python_body(op):
                try:
                    with self:
                        return op.redispatch(torch.DispatchKeySet(key), *args, **kwargs)
                except _RefusedError:
                    raise
                except Exception:
                    if returns:
                        raise
            return op(*args, **kwargs) if returns else None

    with (
        # Another library would launch on the null address, and PyTorch would take memory on a GPU.
        config.patch(fake_tensor_allow_unsafe_data_ptr_access=False),
        patch.object(fake_tensor, "init_gpu_context", lambda device: None, create=True),
        fake_tensor.FakeTensorMode(allow_non_fake_inputs=True),
        EnteringCustomOps(),
    ):
        yield


def _key_of_python_body(op: Any) -> Any:
    """A body in C++ would read the memory that a fake tensor lacks."""
    torch = sys.modules["torch"]
    name = op.name().replace("::", "/")
    for key in ("CUDA", "CompositeExplicitAutograd", "CPU"):
        if f"{name}/{key}" in torch.library._impls:
            return torch.DispatchKey.CPU if key == "CPU" else torch.DispatchKey.CUDA
    return None
