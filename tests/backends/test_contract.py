"""Our backends and operations under the suites that plug-ins run too.

With TILETUNE_TEST_GPU set, CUDA is a real GPU.
"""

import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from tests.backends.harness import cuda_environment, hip_environment
from tests.samples import write_table
from tiletune import Kernel
from tiletune.backends.replay import reading
from tiletune.spaces.outcomes import Status
from tiletune.testing import BackendContract, OperationContract


class OnReduction(BackendContract):
    operation, shape, oversized_shape = "reduction", "37x1001", "4000000x4000000"


class TestOpenCL(OnReduction):
    backend = "opencl"


class TestCudaBindings(OnReduction):
    backend = "cuda"

    @classmethod
    def environment(cls):
        return cuda_environment("bindings")


@pytest.mark.slow
class TestPyCuda(OnReduction):
    backend = "cuda"

    @classmethod
    def environment(cls):
        return cuda_environment("pycuda")


@pytest.mark.slow
class TestHip(BackendContract):
    backend = "hip"

    @classmethod
    def environment(cls):
        return hip_environment()

    def workload(self, last=2):
        expected = np.full(100, 2, np.float32)
        expected[-1] = last
        kernel = Kernel(
            "twice",
            "__global__ void twice(float* x) {"
            "  if (int i = blockIdx.x * blockDim.x + threadIdx.x; i < 100) x[i] *= 2; }",
            parameters={"block_size_x": [64, 128]},
            arguments=[np.ones(100, np.float32)],
            size=100,
            in_place=[0],
            expected=[expected],
        )
        return kernel.workloads(None)[0]

    def wrong_workload(self):
        return self.workload(last=3)


class TestIree(OnReduction):
    backend = "iree"

    @classmethod
    def environment(cls):
        pytest.importorskip("iree.compiler")
        return {}


@cache
def recording():
    with tempfile.TemporaryDirectory() as folder:
        return reading.load(write_table(Path(folder, "bowl.csv"), ys=range(7)))[0]


class TestReplay(BackendContract):
    backend = "replay"

    @classmethod
    def device(cls, child):
        return recording().device

    def workload(self):
        return recording()

    def wrong_workload(self):
        rows = [replace(row, status=Status.WRONG_RESULT) for row in recording().rows]
        return replace(recording(), rows=rows)


@pytest.mark.slow
class TestReduction(OperationContract):
    operation, shapes = "reduction", ("37x1001", "1x1")


@pytest.mark.slow
class TestMatmul(OperationContract):
    operation, shapes = "matmul", ("33x65x40", "1x1x1")


@pytest.mark.slow
class TestScatter(OperationContract):
    operation, shapes = "scatter", ("37x101", "1x1")


@pytest.mark.slow
class TestRelayout(OperationContract):
    operation, shapes = "relayout", ("37x101", "1x1")
