"""What HIP adds to the queue that it shares with CUDA."""

import re
from collections.abc import Mapping, Sequence

from tiletune.backends.hip import driver, hiprtc
from tiletune.backends.hip.code_objects import may_synchronise_grid, read_kernels
from tiletune.backends.hip.errors import MONITOR
from tiletune.backends.interface import Artifact, CacheMode, Device
from tiletune.backends.native.stream_queue import StreamModule, StreamQueue
from tiletune.backends.native.toolchain import DeviceMemory
from tiletune.spaces.workload import KernelSource, Launch

_NAMES_THE_GRID = re.compile(rb"this_grid|grid_group|grid_sync")


class HipQueue(StreamQueue):
    monitor = MONITOR

    def __init__(self, device: Device, cache: CacheMode) -> None:
        super().__init__(driver, device, cache)

    def _build(self, source: KernelSource) -> Artifact:
        return hiprtc.compile_source(source, self.device.target.name, ())

    def load(
        self, artifact: Artifact, launches: Sequence[Launch], buffers: Mapping[str, DeviceMemory]
    ) -> StreamModule:
        kernels = read_kernels(artifact.binary)
        launched = (kernels[artifact.entry_points[each.kernel]] for each in launches)
        # At -O0 the compiler proves nothing, and a cooperative launch would limit the grid.
        sources = (data for name, data in artifact.files.items() if name != artifact.binary_name)
        cooperative = any(map(may_synchronise_grid, launched)) and any(
            map(_NAMES_THE_GRID.search, sources)
        )
        return StreamModule(self, driver, artifact, launches, buffers, cooperative=cooperative)
