"""Captures a call in a CUDA graph, through PyTorch. The same calls capture a HIP graph."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


class CaptureError(Exception):
    """The call cannot be captured. The message says why."""


@dataclass(frozen=True)
class Captured:
    """Each `replay` writes the tensors of `result` again."""

    replay: Callable[[], object]
    result: Any


def capture(gpu: Any, reset: Callable[[], object], call: Callable[[], Any]) -> Captured:
    """`gpu` is `torch.cuda`. `reset` puts back what the call writes, and is not captured."""
    graph, stream = gpu.CUDAGraph(), gpu.Stream()
    reset()
    gpu.synchronize()
    try:
        # This also returns to the caller's stream, which `graph` does not after a failure.
        with gpu.stream(stream), warnings.catch_warnings(action="ignore"):
            # Libraries set up their workspace for a stream at its first use.
            with _refusing_waits(gpu):
                call()
            with (
                _no_collection(),
                gpu.graph(graph, stream=stream, capture_error_mode="thread_local"),
            ):
                result = call()
    except Exception as error:
        raise CaptureError(f"{type(error).__name__}: {error}") from None
    finally:
        gpu.synchronize()
    return Captured(graph.replay, result)


@contextmanager
def _refusing_waits(gpu: Any) -> Iterator[None]:
    """Finds most calls that wait for the device before a capture fails, which is less clean."""
    mode = gpu.get_sync_debug_mode()
    gpu.set_sync_debug_mode("error")
    try:
        yield
    finally:
        gpu.set_sync_debug_mode(mode)


@contextmanager
def _no_collection() -> Iterator[None]:
    """A kernel that is collected unloads its module, which would break the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
