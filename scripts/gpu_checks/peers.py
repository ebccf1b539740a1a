"""Our operations by PyTorch or CuPy: the same inputs, the same work and the same output type."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from tiletune.backends.interface import Device
from tiletune.spaces.dtypes import DTYPES, Array
from tiletune.spaces.operations.base import Operation


@dataclass(frozen=True)
class Peer:
    """`run` queues the work on the default stream, and returns the output for `download`."""

    name: str
    run: Callable[[], Any]
    download: Callable[[Any], Array]


def choose_peer(operation: Operation, inputs: Mapping[str, Array], device: Device) -> Peer | None:
    """A library that cannot reach the GPU is of no use, except to rehearse on the emulator."""
    if device.kind != "gpu":
        torch = _library("torch", lambda _: True)
        return torch and torch_peer(torch, "cpu", operation, inputs)
    if torch := _library("torch", lambda torch: torch.cuda.is_available()):
        return torch_peer(torch, f"cuda:{device.index}", operation, inputs)
    if cupy := _library("cupy", lambda cupy: cupy.cuda.runtime.getDeviceCount()):
        cupy.cuda.Device(device.index).use()
        return cupy_peer(cupy, operation, inputs)
    return None


def _library(name: str, works: Callable[[Any], object]) -> Any:
    try:
        module = import_module(name)
        return module if works(module) else None
    except (ImportError, OSError, RuntimeError) as error:
        print(f"{name} is not used: {error}")
        return None


def torch_peer(torch: Any, place: str, operation: Operation, inputs: Mapping[str, Array]) -> Peer:
    def upload(array: Array) -> Any:
        # PyTorch does not know NumPy's bfloat16, so every array travels as bytes.
        raw = torch.from_numpy(np.ascontiguousarray(array).view(np.uint8).copy())
        return raw.view(getattr(torch, array.dtype.name)).to(place)

    given = {name: upload(array) for name, array in inputs.items()}
    run = _TORCH_WORK[operation.name](torch, operation, **given)
    return Peer("PyTorch", run, lambda output: output.cpu().numpy())


def _torch_reduction(torch: Any, operation: Any, input: Any, initial: Any) -> Callable[[], Any]:
    if operation.op == "argmax":
        return lambda: input.argmax(1)
    return lambda: input.sum(1, dtype=torch.float32).add_(initial)


def _torch_matmul(torch: Any, operation: Any, a: Any, b: Any) -> Callable[[], Any]:
    b = b.T if operation.transpose_b else b
    if operation.dtype == "i8":
        return lambda: torch._int_mm(a, b)
    if operation.dtype == "f32":
        # Ours keeps all of f32's bits, so cuBLAS may not round to TF32.
        torch.set_float32_matmul_precision("highest")
        return lambda: torch.mm(a, b)
    if a.is_cpu:
        _add_widening_mm_for_cpu(torch)
    return lambda: torch.mm(a, b, out_dtype=torch.float32)


@cache
def _add_widening_mm_for_cpu(torch: Any) -> None:
    """PyTorch has this only for GPUs. With it, a rehearsal makes the very call that a GPU gets."""
    torch.library.impl("aten::mm.dtype", "cpu", lambda a, b, wide: a.to(wide) @ b.to(wide))


def _torch_scatter(
    torch: Any, _: Any, updates: Any, indices: Any, destination: Any
) -> Callable[[], Any]:
    wide_indices = indices.to(torch.int64)
    return lambda: destination.index_copy_(0, wide_indices, updates)


def _torch_transpose(torch: Any, _: Any, input: Any) -> Callable[[], Any]:
    return input.T.contiguous


_TORCH_WORK = {
    "reduction": _torch_reduction,
    "matmul": _torch_matmul,
    "scatter": _torch_scatter,
    "relayout": _torch_transpose,
}


def cupy_peer(cupy: Any, operation: Any, inputs: Mapping[str, Array]) -> Peer | None:
    """CuPy has no product of narrow types into a wide one, and so no peer for those."""
    if operation.element != DTYPES["f32"]:
        return None
    given = {name: cupy.array(array) for name, array in inputs.items()}

    def scatter() -> Any:
        given["destination"][given["indices"]] = given["updates"]
        return given["destination"]

    work = {
        "sum": lambda: given["input"].sum(1) + given["initial"],
        "argmax": lambda: given["input"].argmax(1),
        "matmul": lambda: given["a"] @ (given["b"].T if operation.transpose_b else given["b"]),
        "scatter": scatter,
        "relayout": lambda: cupy.ascontiguousarray(given["input"].T),
    }
    name = operation.op if operation.name == "reduction" else operation.name
    return Peer("CuPy", work[name], cupy.asnumpy)
