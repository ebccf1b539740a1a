"""Whole searches on the cuda backend, through the stand-in driver."""

import json
import os
import subprocess
import sys

import pytest

from tests.backends.harness import ON_REAL_GPU, cuda_environment
from tests.command import call_json, run
from tests.conftest import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(ON_REAL_GPU, reason="these look inside the stand-in"),
]
LAUNCHERS = ["bindings", pytest.param("pycuda", marks=pytest.mark.slow)]
TUNE = ("tune", "reduction", "--shape", "24x300", "--json")


def run_python(script, **settings):
    env = os.environ | cuda_environment(**settings)
    finished = subprocess.run([sys.executable, *script], env=env, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_search_is_cold_by_default_and_keeps_the_hosts_latency_out(folder, launcher):
    trace = folder / "trace"
    env = cuda_environment(launcher, TILETUNE_EMULATOR_TRACE=str(trace))
    finished = run(*TUNE, "--budget", 2, env=env)
    assert finished.returncode == 0, finished.stderr
    result = json.loads(finished.stdout)
    assert "Using cuda:0" in finished.stderr
    assert (result["device_kind"], result["timing"]) == ("emulated", "cold")
    for trial in result["trials"]:
        assert trial["status"] == "ok"
        assert trial["resources"]["registers"] > 0
        assert {"spill_store_bytes", "shared_bytes"} <= trial["resources"].keys()
    operations = trace.read_text().splitlines()
    launches = [n for n, line in enumerate(operations) if line == "kernel reduce_rows"]
    assert launches
    for n in launches:
        assert operations[n - 3 : n] == ["kernel evict_cache", "kernel hold_stream", "event"]
    assert call_json("best")[0]["timing"] == "cold"


def test_identical_devices_share_one_search(folder):
    env = cuda_environment(TILETUNE_EMULATOR_DEVICES="2")
    finished = run(*TUNE, "--budget", 5, "--device", "all", "--cache", "warm", env=env)
    assert "and 1 more like it" in finished.stderr
    assert [each["status"] for each in json.loads(finished.stdout)["trials"]] == ["ok"] * 5
    assert len(call_json("runs")) == 1


def test_unlike_devices_are_tuned_apart(folder):
    devices = ("--device", "cuda:0", "--device", "opencl:0")
    results = json.loads(run(*TUNE, "--budget", 2, *devices, env=cuda_environment()).stdout)
    assert [(each["backend"], each["measured"]) for each in results] == [("cuda", 2), ("opencl", 2)]


def test_hidden_devices_are_not_used(folder):
    finished = run(*TUNE, "--backend", "cuda", env=cuda_environment(CUDA_VISIBLE_DEVICES=""))
    assert finished.returncode == 2
    assert "CUDA_VISIBLE_DEVICES" in finished.stderr


def test_the_python_example_runs(folder):
    assert "TimedConfig(config={'block_size_x'" in run_python([ROOT / "examples/saxpy.py"])


@pytest.mark.parametrize("name", ["partial", "two_pass"])
def test_the_examples_of_sums_run(folder, name):
    printed = run_python([ROOT / f"examples/sums/{name}.py", "cu"])
    assert "(cuda; emulated time" in printed
    assert "4 (4 ok)" in printed


FEATURES = """
import ml_dtypes, numpy as np, tiletune
source = '''
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include "scale.cuh"
__constant__ float weights[4];
__global__ void mix(float* total, __half* out, const __nv_bfloat16* in, __half shift) {
  extern __shared__ float staged[];
  int i = ((blockIdx.z * grid_size_y + blockIdx.y) * grid_size_x + blockIdx.x) * 32 + threadIdx.x;
  if (fault) total[1L << 34] = 1;
  float sum = 0;
  #pragma unroll loop_unroll_factor_w
  for (int w = 0; w < 4; ++w) sum += weights[w];
  staged[threadIdx.x] = __bfloat162float(in[i]) * sum * SCALE * FROM_FLAG * kernel_tuner;
  __syncthreads();
  out[i] = __float2half(staged[31 - threadIdx.x] + __half2float(shift));
  atomicAdd(total, 1.0f);
}'''
open("scale.cuh", "w").write("#define SCALE 2\\n")
values = (np.arange(384) % 16).astype(ml_dtypes.bfloat16)
def kernel(**changes):
    usual = dict(total=np.float32([5]), out=np.zeros(384, np.float16), values=values)
    return tiletune.Kernel(
        "mix", source, size=(64, 3, 2), shared_bytes="4 * block_size_x", flags=["-DFROM_FLAG=3"],
        parameters={"fault": [0, 1], "loop_unroll_factor_w": [0, 2], "block_size_x": [32]},
        rules=["not fault or loop_unroll_factor_w == 0"],
        arguments=usual | {"shift": np.float16(1)} | changes,
        constants={"weights": np.float32([1, 2, 3, 4])}, outputs=["out"], in_place=["total"],
        reference=lambda values: {
            "total": [389], "out": values.astype(float).reshape(-1, 32)[:, ::-1].ravel() * 60 + 1
        },
    )
result = tiletune.tune(kernel(), sampler="exhaustive", cache="warm")
print(sorted((t.config["fault"], str(t.status)) for t in result.trials))
try:
    tiletune.tune(kernel(shift=np.float32(1)))
except tiletune.InputError as error:
    print(error)
"""


@pytest.mark.parametrize("launcher", ["bindings", "pycuda"])
def test_what_real_cuda_kernels_use(folder, launcher):
    statuses, misfit = run_python(["-c", FEATURES], launcher=launcher).splitlines()
    assert statuses == str([(0, "ok"), (0, "ok"), (1, "runtime_failed")])
    assert "number 4 is a float32 scalar, and the kernel takes a scalar __half" in misfit
