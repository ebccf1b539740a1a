"""What CUDA adds to the queue that it shares with HIP."""

from collections.abc import Mapping, Sequence

import numpy as np

from tiletune.backends.cuda import nvrtc, tensor_maps
from tiletune.backends.cuda.driver import open_driver
from tiletune.backends.cuda.signatures import synchronises_grid
from tiletune.backends.interface import Artifact, CacheMode, Device
from tiletune.backends.native.stream_queue import StreamModule, StreamQueue
from tiletune.backends.native.toolchain import DeviceMemory
from tiletune.spaces.workload import KernelSource, Launch


class CudaQueue(StreamQueue):
    monitor = "nvidia-smi"

    def __init__(self, device: Device, cache: CacheMode) -> None:
        super().__init__(open_driver(), device, cache)

    def _build(self, source: KernelSource) -> Artifact:
        return nvrtc.compile_source(source, self.device.target.name, ())

    def load(
        self, artifact: Artifact, launches: Sequence[Launch], buffers: Mapping[str, DeviceMemory]
    ) -> "CudaModule":
        driver, ptx = self.driver, artifact.files["kernel.ptx"].decode()
        cooperative = any(synchronises_grid(ptx, artifact.entry_points[e.kernel]) for e in launches)
        with self.driver.classified_errors():
            launches, buffers = tensor_maps.with_encoded_maps(self, artifact, launches, buffers)
            if cooperative or any(
                isinstance(e, np.void) for each in launches for e in each.arguments
            ):
                from tiletune.backends.cuda import bindings_driver

                # PyCUDA has no cooperative launch. It also packs the arguments itself, though only
                # the driver knows where a struct belongs: a first tensor map is not at offset 0.
                # Both libraries use one context and one stream.
                driver = bindings_driver
            return CudaModule(self, driver, artifact, launches, buffers, cooperative=cooperative)


class CudaModule(StreamModule):
    def _function(self, name: str, shared_bytes: int) -> object:
        function = self._module.get_function(name)
        if shared_bytes:
            # A kernel must opt in to more than 48 KiB of dynamic shared memory.
            function.set_attribute(self._driver.MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)
        return function
