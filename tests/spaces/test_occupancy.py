"""The formula is held against NVIDIA's own calculator, and against LLVM's AMDGPU backend."""

import itertools
import math
import re
import subprocess
from dataclasses import replace

import pytest

from tiletune.spaces.occupancy import occupancy
from tiletune.spaces.targets import TARGETS, nvidia_target

CALCULATOR = r"""
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
  cudaOccDeviceProp sm;
  cudaOccFuncAttributes kernel;
  cudaOccDeviceState state;
  cudaOccResult result;
  int threads;
  size_t shared;
  while (scanf("%d %d %d %zu %d %d %zu", &sm.computeMajor, &sm.computeMinor,
               &sm.maxThreadsPerMultiprocessor, &sm.sharedMemPerMultiprocessor, &threads,
               &kernel.numRegs, &shared) == 7) {
    sm.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024;
    sm.regsPerBlock = sm.regsPerMultiprocessor = 65536;
    sm.warpSize = 32, sm.numSms = 1, sm.sharedMemPerBlock = 48 * 1024;
    sm.reservedSharedMemPerBlock = sm.computeMajor >= 8 ? 1024 : 0;
    sm.sharedMemPerBlockOptin = sm.sharedMemPerMultiprocessor - sm.reservedSharedMemPerBlock;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, kernel.maxDynamicSharedSizeBytes = shared;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &sm, &kernel, &state, threads, shared))
      return 1;
    printf("%d\n", result.activeBlocksPerMultiprocessor);
  }
}
"""
# What the driver would tell the calculator: an SM's threads, and its KiB of shared memory.
SMS = {
    (7, 0): (2048, 96),
    (7, 5): (1024, 64),
    (8, 0): (2048, 164),
    (8, 6): (1536, 100),
    (8, 7): (1536, 164),
    (8, 9): (1536, 100),
    (9, 0): (2048, 228),
    (10, 0): (2048, 228),
    (12, 0): (1536, 100),
}
AMD_KERNEL = """
@lds = internal addrspace(3) global [{shared} x i8] undef
define amdgpu_kernel void @k() #0 {{
  call void asm sideeffect "; $0", "v,~{{v{vector}}},~{{s{scalar}}}"(ptr addrspace(3) @lds)
  ret void
}}
attributes #0 = {{ "amdgpu-flat-work-group-size"="{threads},{threads}" }}
"""


@pytest.mark.slow
def test_nvidia_agrees(folder):
    pytest.importorskip("cuda.bindings")
    from tiletune.backends.cuda import toolkit

    (folder / "main.cpp").write_text(CALCULATOR)
    includes = [
        f"-I{each}" for each in toolkit.installed().include_folders if "nvidia" in str(each)
    ]
    subprocess.run(["g++", *includes, "main.cpp", "-o", "calculator"], check=True)
    sizes = (1, 32, 65, 96, 256, 700, 1024), (8, 32, 33, 41, 64, 65, 168, 255)
    cases = list(itertools.product(SMS, *sizes, (0, 1, 3100, 9000, 32768, 50000, 65536)))
    lines = (
        f"{a} {b} {SMS[a, b][0]} {SMS[a, b][1] << 10} {t} {r} {s}" for (a, b), t, r, s in cases
    )
    answers = subprocess.check_output(["./calculator"], input="\n".join(lines), text=True).split()
    for (sm, threads, registers, shared), blocks in zip(cases, answers, strict=True):
        used = {"threads": threads, "registers": registers, "shared_bytes": shared}
        wanted = int(blocks) * math.ceil(threads / 32) * 32 / SMS[sm][0]
        assert occupancy(nvidia_target(*sm), used) == pytest.approx(wanted), (sm, used)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "slots"),
    [("gfx908", 10), ("gfx942", 8), ("gfx950", 8), ("gfx1100", 16), ("gfx1103", 16)],
)
def test_amd_agrees(name, slots):
    pytest.importorskip("triton", minversion="3.9")
    from triton._C.libtriton import llvm

    llvm.init_targets()
    target = TARGETS[name]
    cases = [(4 * target.subgroup_size, n, 0, 4) for n in (23, 24, 64, 80, 96, 128, 168, 199)]
    cases += [(256, 7, n, 4) for n in (70, 76, 90)]
    cases += itertools.product((64, 128, 1024), [7], [0], (4, 8192, 20000, 33000))
    for threads, vector, scalar, shared in cases:
        text = AMD_KERNEL.format(threads=threads, vector=vector, scalar=scalar, shared=shared)
        assembly = llvm.translate_to_asm(text, "amdgcn-amd-amdhsa", name, "", [], *[False] * 3)
        said = {n: int(e) for n, e in re.findall(r"(\w+): +(\d+)\n", assembly)}
        used = {"registers": said["vgpr_count"], "scalar_registers": said["sgpr_count"]}
        share = occupancy(target, used | {"threads": threads, "shared_bytes": shared})
        # LLVM gives the waves of the fullest SIMD.
        assert math.ceil(round(share * slots, 6)) == said["Occupancy"], (threads, used, shared)


def test_it_is_left_out_where_it_means_nothing():
    used = {"threads": 256, "registers": 64}
    assert occupancy(TARGETS["sm_90"], used) == 0.5
    assert occupancy(TARGETS["sm_90"], {"registers": 64}) is None
    assert occupancy(TARGETS["cpu"], used) is None
    assert occupancy(replace(TARGETS["sm_90"], name="sm_990"), used) is None
