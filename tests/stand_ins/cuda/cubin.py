"""Reads the kernels of a cubin, and the resources that each needs, from its ELF tables."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

ENTRY_POINT = 0x10  # In a symbol's st_other.
SIZED_ATTRIBUTE = 4  # The one .nv.info format whose value follows its four-byte head.
MAX_THREADS, FRAME_SIZE, REGISTER_COUNT = 0x05, 0x11, 0x2F
RESERVED_SHARED_BYTES = 1024  # sm_90 counts the system's share in a kernel's section.


class Kernel(NamedTuple):
    name: str
    registers: int
    local_bytes: int
    static_shared_bytes: int
    max_threads: int
    lanes: int = 32


class Section(NamedTuple):
    size: int
    content: bytes


EMPTY = Section(0, b"")


def kernels(cubin: bytes) -> Iterator[Kernel]:
    sections = _sections(cubin)
    symbols = struct.iter_unpack("<IBBHQQ", sections[".symtab"].content)
    for index, (name_offset, _, other, *_) in enumerate(symbols):
        if other & ENTRY_POINT:
            yield _kernel(sections, _string(sections[".strtab"].content, name_offset), index)


def _kernel(sections: dict[str, Section], name: str, symbol: int) -> Kernel:
    usage = {
        attribute: words[1]
        for attribute, words in _attributes(sections[".nv.info"])
        if attribute in {FRAME_SIZE, REGISTER_COUNT} and words[0] == symbol
    }
    x, y, z = dict(_attributes(sections[f".nv.info.{name}"])).get(MAX_THREADS, (1024, 1, 1))
    shared = max(sections.get(f".nv.shared.{name}", EMPTY).size - RESERVED_SHARED_BYTES, 0)
    return Kernel(name, usage[REGISTER_COUNT], usage.get(FRAME_SIZE, 0), shared, x * y * z)


def _sections(cubin: bytes) -> dict[str, Section]:
    table, count, names_index = struct.unpack_from("<40xQ12xHH", cubin)
    headers = list(struct.iter_unpack("<I20xQQ24x", cubin[table : table + 64 * count]))
    names = headers[names_index][1]
    return {
        _string(cubin, names + name): Section(size, cubin[offset : offset + size])
        for name, offset, size in headers
    }


def _attributes(section: Section) -> Iterator[tuple[int, tuple[int, ...]]]:
    position = 0
    while position < section.size:
        form, attribute, size = struct.unpack_from("<BBH", section.content, position)
        position += 4
        if form == SIZED_ATTRIBUTE:
            yield attribute, struct.unpack_from(f"<{size // 4}I", section.content, position)
            position += size


def _string(table: bytes, offset: int) -> str:
    return table[offset : table.index(0, offset)].decode()
