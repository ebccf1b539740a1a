"""Undoes what a call has switched for the whole process, which the next config would inherit."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from operator import attrgetter
from typing import Any

import numpy as np

# How to read one, and how to set it.
Switch = tuple[Callable[[], Any], Callable[[Any], object]]

# Of `torch.backends`. Setting one may change those after it.
_TORCH_FLAGS = (
    "cudnn.allow_tf32",
    "fp32_precision",
    "cudnn.fp32_precision",
    "cudnn.conv.fp32_precision",
    "cudnn.rnn.fp32_precision",
    "cuda.matmul.fp32_precision",
    "mkldnn.matmul.fp32_precision",
    "mkldnn.conv.fp32_precision",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "cuda.matmul.allow_fp16_accumulation",
    "cudnn.enabled",
    "cudnn.benchmark",
    "cudnn.deterministic",
    "mkldnn.enabled",
)


def _set_flag(torch: Any, path: str, value: Any) -> None:
    owner, _, name = path.rpartition(".")
    setattr(attrgetter(owner)(torch), name, value)


def _set_autocast(torch: Any, device: str, is_on: bool) -> None:
    torch.set_autocast_enabled(device, is_on)
    torch.clear_autocast_cache()


def _set_device(torch: Any, device: Any) -> None:
    """Naming even the CPU would slow each operation."""
    torch.set_default_device(None if device.type == "cpu" else device)


@cache
def _of_torch(torch: Any) -> list[Switch]:
    found: list[Switch] = [
        (torch.is_grad_enabled, torch.set_grad_enabled),
        (torch.get_default_dtype, torch.set_default_dtype),
        (torch.get_default_device, partial(_set_device, torch)),
        (torch.get_num_threads, torch.set_num_threads),
        (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    ]
    for device in ("cpu", "cuda"):
        found += [
            (partial(torch.is_autocast_enabled, device), partial(_set_autocast, torch, device)),
            (partial(torch.get_autocast_dtype, device), partial(torch.set_autocast_dtype, device)),
        ]
    for kernel in ("flash", "mem_efficient", "math", "cudnn"):
        names = attrgetter(f"{kernel}_sdp_enabled", f"enable_{kernel}_sdp")
        found.append(names(torch.backends.cuda))
    for path in (f"backends.{each}" for each in _TORCH_FLAGS):
        found.append((partial(attrgetter(path), torch), partial(_set_flag, torch, path)))
    return found


def _switches() -> Iterator[Switch]:
    yield np.geterr, lambda value: np.seterr(**value)
    if torch := sys.modules.get("torch"):
        yield from _of_torch(torch)
    if jax := sys.modules.get("jax"):
        for name in ("jax_enable_x64", "jax_default_matmul_precision"):
            yield partial(getattr, jax.config, name), partial(jax.config.update, name)


_UNKNOWN = object()


def _state(read: Callable[[], Any]) -> Any:
    """PyTorch lacks some in older versions, and refuses to read one whose successor was used."""
    with suppress(AttributeError, RuntimeError):
        return read()
    return _UNKNOWN


@contextmanager
def switches_restored() -> Iterator[None]:
    before = [(read, write, _state(read)) for read, write in _switches()]
    try:
        yield
    finally:
        for read, write, value in before:
            if value is not _UNKNOWN and _state(read) != value:
                write(value)
