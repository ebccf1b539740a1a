"""Calls a function on tensors that have no contents, and compiles each kernel that it launches.

PyTorch's fake tensors know their shapes, strides and device, which is all that Triton compiles for.
A function that needs more stops early, and its other kernels are compiled by its first real call.
"""

import os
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
    from tiletune.backends.python.fake_tensors import fake_tensors

    os.environ |= {IN_CHILD: "1", "TILETUNE_MODE": "serve", "JAX_PLATFORMS": "cpu"}
    triton = triton_for(target)
    built: dict[str, Artifact] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            subject = parcel.open()
            with fake_tensors(), _compiling_only(triton, target, built):
                arguments = ArgumentSet(make_arguments(subject, "cuda", seed=0))
                if not any(map(is_torch_tensor, arguments.arrays.values())):
                    return _joined([], f"No argument is a tensor of PyTorch's. {_AT_FIRST_CALL}")
                Caller(subject, arguments).bound(config, arguments)()
    except CandidateError:
        raise
    except Exception as error:
        log = f"It needs real tensors. {_AT_FIRST_CALL}\n{describe_error(error)}"
        return _joined(list(built.values()), log)
    return _joined(list(built.values()), "")


def _joined(kernels: list[Artifact], log: str) -> Artifact:
    """Each kernel's files are in a folder of its own. A resource is the most that any needs."""
    files = {f"{n}/{name}": e for n, each in enumerate(kernels) for name, e in each.files.items()}
    resources: dict[str, int] = {}
    for name, amount in (pair for each in kernels for pair in each.resources.items()):
        resources[name] = max(amount, resources.get(name, 0))
    # Kernels with workgroups of several sizes have no one occupancy.
    if len({each.resources.get("threads") for each in kernels}) > 1:
        del resources["threads"]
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
        except triton.TritonError as error:
            raise CandidateError(Status.COMPILE_FAILED, explain(error)) from None
        return compiled

    with patch.object(triton.runtime.jit.JITFunction, "run", compile_only):
        yield
