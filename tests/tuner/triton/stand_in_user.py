"""A user's program for the stand-in GPU: python stand_in_user.py STEP...

A step is `matmul`, `mode:MODE`, `failing:RULE`, or one of `add`, `captured`, `faulty`, `foreign`
and `exported` with `:SIZE`. It prints a line of JSON for each call, with what happened in this
process and on the device meanwhile. After `failing`, new children get that fault of the driver's.
"""

import json
import logging
import os
import runpy
import sys
from contextlib import nullcontext
from logging.handlers import BufferingHandler
from pathlib import Path

import torch
import triton
import triton.language as tl

from tiletune.execution.child import Child
from tiletune.execution.kept_processes import end_kept_processes
from tiletune.triton import autotune

gpu = triton.runtime.driver.active.get_device_interface()


@autotune(
    [
        # Five stages of these tiles take 320 KiB of shared memory.
        triton.Config({"tile": 64, "step": 256}, num_warps=8, num_stages=5),
        triton.Config({"tile": 16, "step": 16}, num_warps=1, num_stages=2),
        triton.Config({"tile": 32, "step": 32}, num_warps=2, num_stages=2),
    ],
    key=["size"],
)
@triton.jit
def matmul(a, b, c, size, tile: tl.constexpr, step: tl.constexpr):
    rows = tl.program_id(0) * tile + tl.arange(0, tile)[:, None]
    columns = tl.program_id(1) * tile + tl.arange(0, tile)[None, :]
    total = tl.zeros((tile, tile), tl.float32)
    for done in range(0, size, step):
        inner = done + tl.arange(0, step)
        left = tl.load(a + rows * size + inner[None, :])
        total += tl.dot(left, tl.load(b + inner[:, None] * size + columns))
    tl.store(c + rows * size + columns, total)


@autotune([triton.Config({"block": each}) for each in (32, 256)], key=["size"])
@triton.jit
def add(x, y, size, block: tl.constexpr):
    places = tl.program_id(0) * block + tl.arange(0, block)
    inside = places < size
    tl.store(x + places, tl.load(x + places, inside) + tl.load(y + places, inside), inside)


@autotune([triton.Config({"stray": each}) for each in (1 << 44, 0)], key=["size"])
@triton.jit
def faulty(x, y, size, stray: tl.constexpr):
    places = tl.arange(0, 256)
    inside = places < size
    tl.store(x + places + stray, tl.load(x + places, inside) + tl.load(y + places, inside), inside)


def multiply():
    a, b = torch.randn(2, 32, 32, dtype=torch.float16)
    c = torch.empty(32, 32)
    matmul[lambda config: (triton.cdiv(32, config["tile"]),) * 2](a, b, c, 32)
    return torch.allclose(c, a.float() @ b.float(), atol=1e-3)


class Foreign:
    """A tensor of another library."""

    def __init__(self, tensor):
        self.dtype, self.data_ptr = tensor.dtype, tensor.data_ptr
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def exported():
    def twice(launch, quantiles):
        return [launch() or launch() or 1.0] * 3

    return runpy.run_path("tuned.py")["autotune"](["size"], do_bench=twice)(add.fn)


def add_in_place(kernel, size, name):
    x, y = (torch.randn(size).to(torch.half if name == "exported" else torch.float) for _ in "xy")
    expected, given = x + y, Foreign(x) if name == "foreign" else x
    kernel[lambda config: (triton.cdiv(size, config.get("block", size)),)](given, y, size)
    return torch.equal(x, expected)


def observe(name, size):
    launches, cache_hits, warnings = [], [], BufferingHandler(100)
    triton.knobs.runtime.launch_enter_hook = launches.append
    triton.knobs.compilation.listener = lambda cache_hit, **_: cache_hits.append(cache_hit)
    warnings.setLevel(logging.WARNING)
    logging.getLogger("tiletune").handlers = [warnings]
    trace = Path(os.environ["TILETUNE_EMULATOR_TRACE"])
    trace.write_text("")
    kernel = {"matmul": matmul, "faulty": faulty}.get(name, add)
    kernel = exported() if name == "exported" else kernel
    with gpu.capturing() if name == "captured" else nullcontext():
        is_right = multiply() if kernel is matmul else add_in_place(kernel, int(size), name)
    gpu.synchronize()
    return {
        "is_right": is_right,
        "config": kernel.best_config.kwargs,
        "launches": len(launches),
        "cache_hits": cache_hits,
        "device_work": trace.read_text().splitlines(),
        "warnings": [each.getMessage() for each in warnings.buffer],
    }


def fail_in_children(rule, plain=Child._environment):
    end_kept_processes()
    Child._environment = lambda *given: plain(*given) | {"TILETUNE_EMULATOR_FAIL": rule}


for step in sys.argv[1:]:
    name, _, value = step.partition(":")
    if name == "mode":
        os.environ["TILETUNE_MODE"] = value
    elif name == "failing":
        fail_in_children(value)
    else:
        print(json.dumps({step: observe(name, value)}))
