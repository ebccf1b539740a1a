"""The few things that are done to an array, for each of NumPy, PyTorch and JAX."""

import math
import sys
import zlib
from typing import Any

import ml_dtypes
import numpy as np

from tiletune.backends.python.trees import leaves
from tiletune.backends.triton.tensors import float_name, is_torch_tensor
from tiletune.spaces.buffers import as_pairs
from tiletune.spaces.dtypes import DTYPES, Array, is_float
from tiletune.spaces.verification import as_bytes


def spoilt(values: Array) -> Array:
    """NaN for floats. Anything else differs in each element."""
    if is_float(values.dtype):
        return np.full_like(values, np.nan)
    return np.asarray(~values) if values.dtype.kind in "biu" else np.zeros_like(values)


class NumPyArrays:
    """What is on the host is a NumPy array of real numbers. It holds 8-bit floats as bf16."""

    is_mutable = True

    def is_on_gpu(self, array: Any) -> bool:
        return False

    def is_gone(self, array: Any) -> bool:
        return False

    def copy(self, array: Any) -> Any:
        """With the same strides, since a time depends on them."""
        if array.flags.forc or min(array.strides) <= 0:
            return array.copy(order="K")
        span = sum((size - 1) * step for size, step in zip(array.shape, array.strides, strict=True))
        memory = np.zeros(span + array.itemsize, np.uint8)
        return self.write(np.ndarray(array.shape, array.dtype, memory, 0, array.strides), array)

    def write(self, array: Any, source: Any) -> Any:
        """Returns the array, or its successor if it cannot be changed."""
        if not array.flags.writeable:
            return source.copy(order="K")
        array[...] = source
        return array

    def _numbers(self, array: Any) -> Array:
        if isinstance(array, np.ma.MaskedArray):
            return np.where(np.ma.getmaskarray(array), spoilt(np.asarray(array)), np.asarray(array))
        # A record array has a dtype of its own class.
        numbers = np.array(array, order="C")
        return numbers.view((np.void, numbers.dtype)) if numbers.dtype.names else numbers

    def to_host(self, array: Any) -> Array:
        numbers = self._numbers(array)
        is_f8 = numbers.dtype.name.startswith("float8")
        return as_pairs(numbers.astype(DTYPES["bf16"]) if is_f8 else numbers)

    def _from_numbers(self, like: Any, numbers: Array) -> Any:
        return self.write(self.copy(like), numbers.astype(like.dtype))

    def from_host(self, like: Any, values: Array) -> Any:
        """A new array with the type, the layout and the device of `like`."""
        if "complex" in str(like.dtype):
            values = np.ascontiguousarray(values).view(f"c{2 * values.itemsize}")
        return self._from_numbers(like, values.reshape(tuple(like.shape)))

    def spoil(self, array: Any) -> Any:
        """Returns what `write` does."""
        return self.write(array, self.from_host(array, spoilt(self.to_host(array))))

    def checksum(self, array: Any) -> int:
        return zlib.crc32(as_bytes(array.T if array.flags.f_contiguous else array).data)

    def are_equal(self, first: Any, second: Any) -> bool:
        return self.checksum(first) == self.checksum(second)

    def memory(self, array: Any) -> object:
        """Equal for the views of one allocation."""
        while isinstance(array.base, np.ndarray):
            array = array.base
        if is_torch_tensor(array.base):
            return TORCH.memory(array.base)
        return array.__array_interface__["data"][0]


class NumberLists(NumPyArrays):
    """A list that one call has sorted must not be sorted for the next."""

    def copy(self, array: Any) -> Any:
        return list(array)

    def write(self, array: Any, source: Any) -> Any:
        array[:] = source
        return array

    def from_host(self, like: Any, values: Array) -> Any:
        is_complex = values.ndim > 1
        return (values[:, 0] + 1j * values[:, 1] if is_complex else values).tolist()

    def spoil(self, array: Any) -> Any:
        return self.write(array, [math.nan] * len(array))

    def checksum(self, array: Any) -> int:
        return zlib.crc32(repr(array).encode())

    def memory(self, array: Any) -> object:
        return id(array)


class TorchArrays(NumPyArrays):
    def is_on_gpu(self, array: Any) -> bool:
        return bool(array.is_cuda)

    def copy(self, array: Any) -> Any:
        if 0 in array.stride():
            new = array.detach().clone()
        else:
            new = self.write(array.new_empty_strided(array.shape, array.stride()), array)
        if type(array) is sys.modules["torch"].nn.Parameter:
            new = type(array)(new, requires_grad=False)
            vars(new).update(vars(array))
        return new.requires_grad_(array.requires_grad)

    def write(self, array: Any, source: Any) -> Any:
        if 0 in array.stride() and not array.is_contiguous():
            return source.clone()
        with sys.modules["torch"].inference_mode(array.is_inference()):
            array.detach().copy_(source.detach())
        return array

    def _numbers(self, array: Any) -> Array:
        torch = sys.modules["torch"]
        tensor = array.detach().to_dense().to("cpu", copy=True).resolve_conj().resolve_neg()
        if float_name(tensor.dtype) in ("bf16", "f8"):
            bits = tensor.to(torch.bfloat16).contiguous().view(torch.int16)
            return np.asarray(bits.numpy().view(ml_dtypes.bfloat16))
        return np.asarray(tensor.contiguous().numpy())

    def _from_numbers(self, like: Any, numbers: Array) -> Any:
        numbers = numbers.astype(np.float32 if numbers.dtype == DTYPES["bf16"] else numbers.dtype)
        return self.write(self.copy(like), sys.modules["torch"].from_numpy(numbers))

    def spoil(self, array: Any) -> Any:
        if float_name(array.dtype) and array.is_contiguous():
            return self.write(array, array.new_full((), math.nan))
        return super().spoil(array)

    def checksum(self, array: Any) -> int:
        from tiletune.backends.triton.pieces import digest

        torch = sys.modules["torch"]
        flat = array.detach().resolve_conj().resolve_neg()
        flat = flat.permute(sorted(range(flat.ndim), key=flat.stride, reverse=True)).contiguous()
        memory = flat.as_strided((flat.numel(),), (1,)).view(torch.uint8)
        if memory.is_cpu:
            return zlib.crc32(memory.numpy().data)
        is_whole = len(memory) % 8 == memory.storage_offset() % 8 == 0
        return digest(memory.view(torch.int64) if is_whole else memory)

    def memory(self, array: Any) -> object:
        return array.untyped_storage().data_ptr()


class JaxArrays(NumPyArrays):
    """Such an array never changes, but a function may donate it, and then it is gone."""

    is_mutable = False

    def is_on_gpu(self, array: Any) -> bool:
        return any(each.platform != "cpu" for each in array.devices())

    def is_gone(self, array: Any) -> bool:
        return bool(array.is_deleted())

    def copy(self, array: Any) -> Any:
        return array.copy().block_until_ready()

    def write(self, array: Any, source: Any) -> Any:
        return self.copy(source)

    def _numbers(self, array: Any) -> Array:
        return np.array(sys.modules["jax"].random.key_data(array) if _is_key(array) else array)

    def _from_numbers(self, like: Any, numbers: Array) -> Any:
        return sys.modules["jax"].numpy.array(numbers.astype(like.dtype)).block_until_ready()

    def checksum(self, array: Any) -> int:
        return int(array.is_deleted())

    def are_equal(self, first: Any, second: Any) -> bool:
        return bool(first.shape == second.shape and (first == second).all())

    def memory(self, array: Any) -> object:
        return id(array)


def _is_key(array: Any) -> bool:
    jax = sys.modules["jax"]
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))


NUMPY, LISTS, TORCH, JAX = NumPyArrays(), NumberLists(), TorchArrays(), JaxArrays()


def library_of(value: Any) -> NumPyArrays | None:
    """None for anything but a dense array. A list is a leaf only if it holds numbers."""
    if isinstance(value, np.ndarray):
        return None if value.dtype.hasobject else NUMPY
    if isinstance(value, list):
        return LISTS
    if is_torch_tensor(value):
        return TORCH if value.layout == sys.modules["torch"].strided else None
    jax = sys.modules.get("jax")
    return JAX if jax and isinstance(value, jax.Array) else None


def library(array: Any) -> NumPyArrays:
    found = library_of(array)
    assert found
    return found


def on_host(value: Any) -> Array | None:
    """A copy of an array, a number, a text or a list of numbers. None for anything else."""
    numbers = (library_of(value) or (TORCH if is_torch_tensor(value) else NUMPY)).to_host(value)
    if numbers.dtype.hasobject:
        return None
    return as_bytes(numbers) if numbers.dtype.kind in "SUmM" else numbers


def type_name(value: Any) -> str:
    """Such as `f16`, as the tolerance calls a float. Empty for any other type."""
    name = str(getattr(value, "dtype", "")).replace("complex64", "f32").replace("complex128", "f64")
    return float_name(name) or ""


def wait_for(result: Any) -> None:
    """JAX computes in the background, and PyTorch does on a GPU."""
    if jax := sys.modules.get("jax"):
        jax.block_until_ready(list(leaves(result, "").values()))
    if gpu := torchs_gpu():
        gpu.synchronize()


def torchs_gpu() -> Any:
    """`torch.cuda`, if anything has used it."""
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None
