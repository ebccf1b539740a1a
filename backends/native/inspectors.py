"""Checks a buffer after a launch: on the host if it is small, and otherwise on the device."""

from importlib.resources import files

import numpy as np

from tiletune.backends.answers import ExpectedOutput, checksum
from tiletune.backends.interface import CandidateError, Device
from tiletune.backends.native.guards import GuardedBuffer
from tiletune.backends.native.toolchain import Queue, Toolchain
from tiletune.spaces.bounds import Bounds, word_type
from tiletune.spaces.dtypes import is_float
from tiletune.spaces.shapes import ceil_div
from tiletune.spaces.verification import as_bytes
from tiletune.spaces.workload import KernelSource, Launch

_SLOTS = 64
_WORDS = {1: "unsigned char", 2: "unsigned short", 4: "unsigned int", 8: "unsigned long"}
_GPU_THREADS = 256
_WORKGROUPS_A_COMPUTE_UNIT = 8


class Inspector:
    def __init__(self, guarded: GuardedBuffer) -> None:
        self._guarded = guarded

    def inspect(self, answer: ExpectedOutput | None) -> tuple[int, CandidateError | None]:
        """The buffer's checksum, and how its contents differ from the answer."""
        contents = self._guarded.read()
        found = checksum(contents)
        return found, answer.fault(found, lambda: contents) if answer else None


class DeviceInspector(Inspector):
    """Copies back only a summary. The buffer itself is read only to describe a mismatch."""

    def __init__(
        self, guarded: GuardedBuffer, toolchain: Toolchain, queue: Queue, device: Device
    ) -> None:
        self._guarded, self._queue = guarded, queue
        self._uploaded: Bounds | None = None
        buffer = guarded.buffer
        has_bounds = buffer.role != "input"
        self._regions = {
            "data": guarded.region,
            "low": queue.allocate(buffer.nbytes) if has_bounds else guarded.region,
            "span": queue.allocate(buffer.nbytes) if has_bounds else guarded.region,
            "totals": queue.allocate(3 * _SLOTS * 4),
        }
        word_bytes = word_type(buffer.dtype).itemsize
        defines = {
            "WORD": _WORDS[word_bytes],
            "IS_FLOAT": int(is_float(buffer.dtype)),
            "HAS_BOUNDS": int(has_bounds),
            "SLOTS": _SLOTS,
        }
        text = "".join(f"#define {name} {value}\n" for name, value in defines.items())
        text += (files(__package__) / "inspect.cl").read_text(encoding="utf-8")
        launches = [_launch(buffer.nbytes // word_bytes, device)]
        artifact = toolchain.compile(KernelSource(text=text), launches, {})
        self._module = queue.load(artifact, launches, self._regions)

    def inspect(self, answer: ExpectedOutput | None) -> tuple[int, CandidateError | None]:
        bounds = answer.bounds if answer else None
        if bounds and bounds is not self._uploaded:
            self._queue.write(self._regions["low"], as_bytes(bounds.low))
            self._queue.write(self._regions["span"], as_bytes(bounds.span))
            self._uploaded = bounds
        totals = self._regions["totals"]
        self._queue.write(totals, np.zeros(totals.nbytes, np.uint8))
        self._module.enqueue()
        rows = self._queue.read(totals).view(np.uint32).reshape(_SLOTS, 3)
        first_half, second_half, outside = rows.sum(axis=0, dtype=np.uint32).tolist()
        found = first_half << 32 | second_half
        if answer is None or (bounds and not outside):
            return found, None
        return found, answer.fault(found, self._guarded.read)


def _launch(words: int, device: Device) -> Launch:
    # A CPU vectorises one thread's loop over consecutive words.
    threads = 1 if device.kind == "cpu" else min(_GPU_THREADS, device.target.max_workgroup_size)
    share = threads * ceil_div(
        words, threads * _WORKGROUPS_A_COMPUTE_UNIT * device.target.compute_units
    )
    return Launch(
        kernel="tiletune_inspect",
        grid=(ceil_div(words, share),),
        workgroup=(threads,),
        arguments=("data", "low", "span", "totals", np.uint64(words), np.uint64(share)),
    )
