"""A loaded CUDA kernel's shared memory, against the limit of the device."""

import numpy as np
import pytest

import tiletune
from tests.backends.harness import open_harness
from tiletune.backends.interface import CandidateError
from tiletune.workloads.loading import load_workloads

STATIC_BYTES = 4096
SOURCE = """
extern "C" __global__ void copy(float *y, const float *x) {
  __shared__ float fixed[1024];
  fixed[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  y[threadIdx.x] = fixed[31 - threadIdx.x];
}
"""


def verify_with(harness, dynamic_bytes):
    x = np.arange(32, dtype=np.float32)
    kernel = tiletune.Kernel(
        "copy",
        SOURCE,
        parameters={"block_size_x": [32]},
        size=32,
        shared_bytes=dynamic_bytes,
        arguments={"y": np.empty_like(x), "x": x},
        outputs=["y"],
        reference=lambda x: x[::-1],
    )
    harness.verify(load_workloads(kernel)[0].runnable(), [{"block_size_x": 32}])


def test_static_and_dynamic_shared_memory_may_fill_the_limit_and_not_pass_it():
    with open_harness("cuda") as harness:
        limit = harness.device.target.max_shared_bytes
        verify_with(harness, limit - STATIC_BYTES)
        with pytest.raises(CandidateError, match=f"uses {limit + 16:,} bytes of shared memory"):
            verify_with(harness, limit - STATIC_BYTES + 16)
