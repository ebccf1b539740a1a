"""Watches cuda.bindings.nvrtc, and stores each cubin with its inputs under the cubin's hash."""

import functools
import json
import os
import tempfile
import zlib
from pathlib import Path

PROGRAMS = Path(os.environ["TILETUNE_EMULATOR_HOME"]).parent / "programs"


class Recorder:
    prefix = "nvrtc"

    def __init__(self, library):
        self.library = library
        self.programs = {}

    def attach(self):
        self._after("CreateProgram", self._created)
        self._after("AddNameExpression", self._named)
        self._after("CompileProgram", self._compiled)

    def _after(self, name, observe):
        call = getattr(self.library, self.prefix + name)

        @functools.wraps(call)
        def observed(*arguments):
            status, *results = returned = call(*arguments)
            if not status:
                observe(*results, *arguments)
            return returned

        setattr(self.library, self.prefix + name, observed)

    def _created(self, program, source, name, _count, headers, header_names):
        self.programs[int(program)] = {
            "source": os.fsdecode(source),
            "name": os.fsdecode(name) or "default_program",
            "headers": dict(zip(_texts(header_names), _texts(headers), strict=True)),
            "expressions": [],
        }

    def _named(self, program, expression):
        self.programs[int(program)]["expressions"].append(expression)

    def _compiled(self, program, _count, options):
        record = self.programs.pop(int(program))
        _, size = self.library.nvrtcGetCUBINSize(program)
        if not size:
            return  # A virtual architecture gives PTX alone.
        cubin = bytearray(size)
        self.library.nvrtcGetCUBIN(program, cubin)
        record["expressions"] = {
            os.fsdecode(self.library.nvrtcGetLoweredName(program, text)[1]): os.fsdecode(text)
            for text in record["expressions"]
        }
        store(cubin, record, options)


def store(cubin, record, options):
    record |= {"options": _texts(options), "directory": str(Path.cwd())}
    key = _cubin_key(cubin)
    _write_whole(PROGRAMS / f"{key}.cubin", cubin)
    _write_whole(PROGRAMS / f"{key}.json", json.dumps(record).encode())


def _texts(items):
    return [os.fsdecode(item) for item in items or ()]


def _cubin_key(cubin):
    """As in driver/twins.cpp, which is given no size and so stops at the ELF section table."""
    section_table = int.from_bytes(cubin[0x28:0x30], "little")
    return f"{section_table}-{zlib.crc32(cubin[:section_table])}"


def _write_whole(path, content):
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
        partial.write(content)
    Path(partial.name).replace(path)
