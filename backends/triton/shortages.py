"""Tells a lack of memory, which is the machine's fault, from a config's errors."""

from tiletune.common.errors import MachineError

# Only PyTorch's allocator for GPUs has an exception for it. These are the words of CUDA's and
# HIP's drivers, of their libraries, and of PyTorch's allocator for the host.
_WORDS = ("out of memory", "out_of_memory", "_alloc_failed", "can't allocate memory")


def as_shortage(error: BaseException) -> MachineError | None:
    is_said = isinstance(error, RuntimeError) and any(e in str(error).lower() for e in _WORDS)
    if is_said or isinstance(error, MemoryError):
        return MachineError(f"Memory ran short. {str(error).strip()}".strip())
    return None
