"""Fills shared memory with poison before a checked launch.

A launch finds there what the last one left. A kernel that reads a tile too early, for lack of a
barrier, would find the right values from its own last launch, and pass.
"""

from tiletune.backends.native.toolchain import Module, Queue, Toolchain
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import KernelSource, Launch

# The most that CUDA lets a kernel declare statically.
_MAX_BYTES = 48 << 10
_THREADS = 32
# Enough to occupy all of a compute unit's shared memory at once, and to reach every unit.
_WORKGROUPS_A_COMPUTE_UNIT = 16
_CUDA_SOURCE = """
extern "C" __global__ void tiletune_poison() {
  __shared__ unsigned int words[WORDS];
  for (int i = threadIdx.x; i < WORDS; i += blockDim.x) ((volatile unsigned int *)words)[i] = ~0u;
}"""
_SOURCES = {
    "cuda": _CUDA_SOURCE,
    "hip": _CUDA_SOURCE,
    "opencl": """
__kernel void tiletune_poison() {
  __local volatile unsigned int words[WORDS];
  for (int i = get_local_id(0); i < WORDS; i += get_local_size(0)) words[i] = ~0u;
}""",
}


def load_shared_poison(toolchain: Toolchain, queue: Queue, target: Target) -> Module:
    most = target.max_shared_bytes
    words = (most if toolchain.language == "hip" else min(most, _MAX_BYTES)) // 4
    launch = Launch(
        kernel="tiletune_poison",
        grid=(_WORKGROUPS_A_COMPUTE_UNIT * target.compute_units,),
        workgroup=(min(_THREADS, target.max_workgroup_size),),
        arguments=(),
    )
    text = f"#define WORDS {words}{_SOURCES[toolchain.language]}\n"
    return queue.load(toolchain.compile(KernelSource(text=text), [launch], {}), [launch], {})
