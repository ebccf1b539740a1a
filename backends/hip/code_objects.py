"""Reads what the compiler says of each kernel in a code object."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_NOTE_SECTION = 7
_AMDGPU_METADATA = 32
_REGISTER_BYTES = 4

# One entry of amdhsa.kernels, as LLVM's "User Guide for AMDGPU Backend" describes it.
KernelMetadata = Mapping[str, Any]


def read_kernels(code: bytes) -> dict[str, KernelMetadata]:
    """By their names in the binary."""
    import msgpack

    notes = (msgpack.unpackb(data) for kind, data in _notes(code) if kind == _AMDGPU_METADATA)
    return {each[".name"]: each for note in notes for each in note["amdhsa.kernels"]}


def _notes(code: bytes) -> Iterator[tuple[int, bytes]]:
    table, count = struct.unpack_from("<40xQ12xH", code)
    headers = struct.iter_unpack("<4xI16xQQ24x", code[table : table + 64 * count])
    for section, start, size in headers:
        place = start
        while section == _NOTE_SECTION and place < start + size:
            name_size, data_size, kind = struct.unpack_from("<III", code, place)
            place += 12 + name_size + -name_size % 4
            yield kind, code[place : place + data_size]
            place += data_size + -data_size % 4


def resources(kernels: Sequence[KernelMetadata]) -> dict[str, int]:
    """For each resource, the largest figure among the kernels."""

    def most(field: str) -> int:
        return max((int(each.get(field, 0)) for each in kernels), default=0)

    return {
        # On CDNA this includes the accumulator registers.
        "registers": most(".vgpr_count"),
        "scalar_registers": most(".sgpr_count"),
        "spill_store_bytes": _REGISTER_BYTES * most(".vgpr_spill_count"),
        "scalar_spill_bytes": _REGISTER_BYTES * most(".sgpr_spill_count"),
        "stack_bytes": most(".private_segment_fixed_size"),
        "shared_bytes": most(".group_segment_fixed_size"),
    }


def may_synchronise_grid(kernel: KernelMetadata) -> bool:
    """The compiler leaves this argument out where it can prove that the kernel does not."""
    return any(e[".value_kind"] == "hidden_multigrid_sync_arg" for e in kernel.get(".args", ()))
