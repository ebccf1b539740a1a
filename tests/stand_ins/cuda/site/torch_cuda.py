"""What Triton and tiletune use of `torch.cuda`, which itself rejects the stand-in."""

import ctypes
import os
import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from uuid import UUID

NOT_READY = 600
MAJOR, MINOR = 75, 76

libcuda = ctypes.CDLL("libcuda.so.1")


class _Thread(threading.local):
    device = 0
    is_capturing = False
    graph = None
    sync_debug_mode = 0


_thread = _Thread()


def _check(status):
    if status:
        text = ctypes.c_char_p()
        libcuda.cuGetErrorString(status, ctypes.byref(text))
        raise RuntimeError(f"CUDA error: {text.value.decode()}")


def _ask(call, kind, *arguments):
    answer = kind()
    _check(call(ctypes.byref(answer), *arguments))
    return answer.value


def _enter_context():
    _check(libcuda.cuInit(0))
    context = _ask(libcuda.cuDevicePrimaryCtxRetain, ctypes.c_void_p, _thread.device)
    _check(libcuda.cuCtxSetCurrent(ctypes.c_void_p(context)))


def _wait(call, *arguments):
    if _thread.is_capturing:
        raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
    _enter_context()
    return call(*arguments)


def device_count():
    return 0 if libcuda.cuInit(0) else _ask(libcuda.cuDeviceGetCount, ctypes.c_int)


def current_device():
    return _thread.device


def set_device(index):
    _thread.device = index
    _enter_context()


def get_device_capability(index):
    return tuple(_ask(libcuda.cuDeviceGetAttribute, ctypes.c_int, e, index) for e in (MAJOR, MINOR))


def get_device_properties(index):
    name, uuid = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    _check(libcuda.cuDeviceGetName(name, len(name), index))
    _check(libcuda.cuDeviceGetUuid_v2(uuid, index))
    major, minor = get_device_capability(index)
    return SimpleNamespace(
        name=name.value.decode(),
        major=major,
        minor=minor,
        uuid=UUID(bytes=uuid.raw),
        total_memory=_ask(libcuda.cuDeviceTotalMem_v2, ctypes.c_size_t, index),
    )


def synchronize():
    _check(_wait(libcuda.cuCtxSynchronize))


def empty_cache():
    pass


def is_current_stream_capturing():
    return _thread.is_capturing


@contextmanager
def capturing():
    """Waiting for the device fails, as while a graph is captured. Launches still run."""
    _thread.is_capturing = True
    try:
        yield
    finally:
        _thread.is_capturing = False


class Event:
    def __init__(self, enable_timing=False):
        _enter_context()
        flags = 0 if enable_timing else 2
        self._handle = ctypes.c_void_p(_ask(libcuda.cuEventCreate, ctypes.c_void_p, flags))

    def record(self):
        _enter_context()
        _check(libcuda.cuEventRecord(self._handle, None))

    def query(self):
        status = _wait(libcuda.cuEventQuery, self._handle)
        if status != NOT_READY:
            _check(status)
        return not status

    def synchronize(self):
        _check(_wait(libcuda.cuEventSynchronize, self._handle))

    def elapsed_time(self, end):
        return _ask(libcuda.cuEventElapsedTime_v2, ctypes.c_float, self._handle, end._handle)


class CUDAGraph:
    """A list of Triton's launches and PyTorch's operations, on the memory that they first had."""

    def __init__(self):
        self.steps = []

    def replay(self):
        with open(os.environ["TILETUNE_EMULATOR_TRACE"], "a") as trace:  # noqa: PTH123
            trace.write(f"replay of {len(self.steps)} steps\n")
        for step in self.steps:
            step()


def recorded(step):
    """Whether a graph is being captured, which has then taken the step."""
    if _thread.graph:
        _thread.graph.steps.append(step)
    return bool(_thread.graph)


def _watching_operations():
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            def step():
                return op(*args, **(kwargs or {}))

            if op is torch.ops.aten._local_scalar_dense.default:
                raise RuntimeError("called a synchronizing CUDA operation")
            if op._schema.is_mutable and recorded(step):
                return args[0]
            result = step()
            if not (op.is_view or "empty" in op.name()):
                recorded(lambda: result.copy_(step()))
            return result

    return Watching()


@contextmanager
def graph(cuda_graph, stream=None, capture_error_mode="global"):
    _thread.graph = cuda_graph
    try:
        with capturing(), _watching_operations():
            yield
    finally:
        _thread.graph = None


def get_sync_debug_mode():
    return _thread.sync_debug_mode


def set_sync_debug_mode(mode):
    _thread.sync_debug_mode = mode


Stream, stream = object, nullcontext


def take_the_place_of_torch_cuda():
    """For code that uses `torch.cuda` itself. What it asks for on the GPU is made on the host."""
    import torch

    if torch.cuda.is_initialized():
        return
    names = ("CUDAGraph", "Event", "Stream", "empty_cache", "graph", "stream", "synchronize")
    for name in (*names, "get_sync_debug_mode", "set_sync_debug_mode"):
        setattr(torch.cuda, name, globals()[name])
    torch.cuda.is_initialized, torch.cuda._sleep = (lambda: True), (lambda cycles: None)
    empty = torch.empty
    torch.empty = lambda *size, device=None, **options: empty(*size, **options)
