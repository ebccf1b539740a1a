"""Outputs are compared on the device, which reads back only a few words while they are right."""

from dataclasses import replace

import numpy as np
import pytest

from tests.backends.harness import open_harness
from tiletune.backends import memory
from tiletune.backends.answers import ExpectedOutput
from tiletune.backends.native.guards import GuardedBuffer
from tiletune.backends.native.inspectors import DeviceInspector
from tiletune.common.errors import InputError, MachineError
from tiletune.spaces.dtypes import DTYPES, is_float
from tiletune.spaces.operations.reduction.operation import Reduction
from tiletune.spaces.verification import Expected
from tiletune.spaces.workload import Buffer

COUNT = 70_001


@pytest.fixture(scope="module", params=["opencl", pytest.param("cuda", marks=pytest.mark.slow)])
def harness(request):
    with open_harness(request.param) as opened:
        yield opened


def inspect_each(toolchain, device, expected, outputs):
    """For each output: its checksum, the message, and whether the buffer was read back."""
    queue, dtype = toolchain.open(device, "warm"), outputs[0].dtype
    guarded = GuardedBuffer(queue, Buffer("y", (COUNT,), dtype, "output"))
    reads, read = [], guarded.read
    guarded.read = lambda: reads.append(1) or read()
    inspector, answer = (
        DeviceInspector(guarded, toolchain, queue, device),
        ExpectedOutput("y", expected, dtype),
    )
    found = []
    for output in outputs:
        reads.clear()
        guarded.write(output)
        checksum, fault = inspector.inspect(answer)
        found.append((checksum, fault and fault.log, bool(reads)))
    return found


@pytest.mark.parametrize(
    "dtype", ["f32", "bf16", *(pytest.param(e, marks=pytest.mark.slow) for e in ("f64", "i8"))]
)
def test_one_wrong_element_is_found_wherever_it_lies(harness, dtype):
    right = np.random.default_rng(0).integers(-50, 50, COUNT).astype(DTYPES[dtype])
    atol = 1.0 if is_float(right.dtype) else 0.0
    if atol:
        right[5:8] = np.nan, np.inf, -np.inf
    places = [0, 5, 6, 255, 256, COUNT // 2, COUNT - 1]
    outputs = [right, right.copy(), (right + right.dtype.type(atol / 2))]
    for place in places:
        outputs.append(right.copy())
        outputs[-1][place] = 99
    outputs.append(right[[1, 0, *range(2, COUNT)]])
    toolchain = harness.program(Reduction("4x4", None, {})).toolchain
    first, again, close, *wrong, swapped = harness.child.call(
        inspect_each, toolchain, harness.device, Expected(right, atol), outputs, timeout=120
    )
    assert first == again
    assert first[1:] == close[1:] == (None, False)
    assert (close[0] != first[0]) == bool(atol)
    for place, (_, message, _) in zip(places, wrong, strict=True):
        assert f"1 of {COUNT:,} elements are wrong; the worst, at [{place}]" in message
    assert len({each[0] for each in (first, *wrong, swapped)}) == len(places) + 2


def test_the_fit_goes_by_free_memory_and_counts_the_flush_buffer(harness):
    target = replace(harness.device.target, cache_bytes=1 << 20)
    gpu = replace(harness.device, kind="gpu", target=target, memory_bytes=64 << 20)
    buffers = [Buffer("y", (1 << 20,), DTYPES["f32"], "output")]
    memory.require_fit(buffers, replace(gpu, free_bytes=8 << 20))
    with pytest.raises(MachineError, match=r"needs 8.0 MiB.*only 7.0 of its 64 MiB are free"):
        memory.require_fit(buffers, replace(gpu, free_bytes=7 << 20))
    with pytest.raises(InputError, match="too large"):
        memory.require_fit(buffers, replace(gpu, memory_bytes=7 << 20, free_bytes=7 << 20))
    assert memory.has_room_for_checks(buffers, buffers, replace(gpu, free_bytes=32 << 20))
    assert not memory.has_room_for_checks(buffers, buffers, replace(gpu, free_bytes=16 << 20))
