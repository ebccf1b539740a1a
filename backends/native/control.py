"""A trivial kernel. Where it fails, the machine is at fault and no candidate is."""

from collections.abc import Sequence

import numpy as np

from tiletune.backends.interface import Artifact, CandidateError
from tiletune.backends.native.toolchain import Queue, Toolchain
from tiletune.spaces.outcomes import Status
from tiletune.spaces.workload import KernelSource, Launch

_SIGNATURES = {
    **dict.fromkeys(("cuda", "hip"), 'extern "C" __global__ void tiletune_control(int *out)'),
    "opencl": "__kernel void tiletune_control(__global int *out)",
}
_LAUNCH = Launch(kernel="tiletune_control", grid=(1,), workgroup=(1,), arguments=("out",))


def build_control(toolchain: Toolchain, flags: Sequence[str] = ()) -> Artifact:
    # It includes a header, so that it needs temporary files just as a candidate's build does.
    source = KernelSource(
        text=f'#include "control.h"\n{_SIGNATURES[toolchain.language]} {{ *out = ONE; }}\n',
        headers={"control.h": "#define ONE 1\n"},
        flags=tuple(flags),
    )
    return toolchain.compile(source, [_LAUNCH], {})


def run_control(toolchain: Toolchain, queue: Queue) -> None:
    out = queue.allocate(4)
    queue.write(out, np.zeros(4, np.uint8))
    module = queue.load(build_control(toolchain), [_LAUNCH], {"out": out})
    module.enqueue()
    if queue.read(out).view(np.int32)[0] != 1:
        raise CandidateError(Status.RUNTIME_FAILED, "The kernel was launched and did not run.")
