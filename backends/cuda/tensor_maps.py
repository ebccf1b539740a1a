"""Has the driver encode a tensor map. PyCUDA has no call for it, so both launchers use this."""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tiletune.backends.cuda import libcuda
from tiletune.backends.cuda.signatures import declared_parameters
from tiletune.backends.interface import Artifact
from tiletune.backends.native.stream_queue import StreamQueue, address_of
from tiletune.backends.native.toolchain import DeviceMemory
from tiletune.spaces.dtypes import Array
from tiletune.spaces.tensor_maps import MAP_BYTES, TiledMap
from tiletune.spaces.workload import Launch, LaunchArgument


def with_encoded_maps(
    queue: StreamQueue,
    artifact: Artifact,
    launches: Sequence[Launch],
    buffers: Mapping[str, DeviceMemory],
) -> tuple[list[Launch], dict[str, DeviceMemory]]:
    """Each map becomes its bytes. Where the kernel takes a pointer, it becomes a new buffer."""
    ptx, extended = artifact.files["kernel.ptx"].decode(), dict(buffers)

    def passed(launch: Launch, place: int) -> LaunchArgument:
        if not isinstance(argument := launch.arguments[place], TiledMap):
            return argument
        encoded = encode(argument, address_of(buffers[argument.buffer]))
        declared = declared_parameters(ptx, artifact.entry_points[launch.kernel], "", launch.kernel)
        if declared[place].nbytes == MAP_BYTES:
            return np.void(encoded.tobytes())
        if (name := repr(argument)) not in extended:
            extended[name] = queue.allocate(MAP_BYTES)
            queue.write(extended[name], encoded)
        return name

    return [
        replace(each, arguments=tuple(passed(each, n) for n in range(len(each.arguments))))
        for each in launches
    ], extended


def encode(tiled: TiledMap, address: int) -> Array:
    """The bytes of the CUtensorMap. It needs a current context."""
    # The reference asks for 64 bytes of alignment, and CUDA 13's struct for 128.
    room = np.zeros(2 * MAP_BYTES, np.uint8)
    encoded = room[-room.ctypes.data % MAP_BYTES :][:MAP_BYTES]
    rank = len(tiled.dims)
    wide, narrow = ctypes.c_uint64 * rank, ctypes.c_uint32 * rank
    libcuda.call(
        "cuTensorMapEncodeTiled",
        ctypes.c_void_p(encoded.ctypes.data),
        tiled.data_type,
        rank,
        ctypes.c_void_p(address),
        wide(*tiled.dims),
        wide(*tiled.strides),
        narrow(*tiled.box),
        narrow(*tiled.element_strides),
        tiled.interleave,
        tiled.swizzle,
        tiled.l2_promotion,
        tiled.oob_fill,
    )
    return encoded
