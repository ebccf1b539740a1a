"""Watches rocm.bindings.hiprtc, and stores each code object as nvrtc_recorder stores a cubin."""

import os
import struct

import msgpack
from nvrtc_recorder import Recorder, store

FIELDS = (
    *(".name", ".vgpr_count", ".private_segment_fixed_size", ".group_segment_fixed_size"),
    *(".max_flat_workgroup_size", ".wavefront_size"),
)
MACROS = ("__HIP__", "__HIPCC__", "__HIPCC_RTC__", "__HIP_DEVICE_COMPILE__", "__HIP_PLATFORM_AMD__")


class HipRecorder(Recorder):
    prefix = "hiprtc"

    def _compiled(self, program, _count, options):
        record, hiprtc = self.programs.pop(int(program)), self.library
        code = bytearray(hiprtc.hiprtcGetCodeSize(program)[1])
        hiprtc.hiprtcGetCode(program, code)
        record["expressions"] = {
            bytes(hiprtc.hiprtcGetLoweredName(program, text)[1]).decode(): os.fsdecode(text)
            for text in record["expressions"]
        }
        metadata = _metadata(code)
        record["kernels"] = [[each[name] for name in FIELDS] for each in metadata["amdhsa.kernels"]]
        lanes = max((each[-1] for each in record["kernels"]), default=64)
        architecture = metadata["amdhsa.target"].partition("--")[2].partition(":")[0]
        record["macros"] = [*MACROS, f"__{architecture}__", f"EMULATOR_LANES={lanes}"]
        store(code, record, options)


def _metadata(code):
    """A note's header has the size of its data, and then its type and its owner."""
    kind = code.index(struct.pack("<I", 32) + b"AMDGPU\0\0")
    (size,) = struct.unpack_from("<I", code, kind - 4)
    return msgpack.unpackb(code[kind + 12 : kind + 12 + size])
