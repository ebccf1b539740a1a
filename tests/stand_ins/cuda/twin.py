"""Builds a cubin's twin: the same source, compiled by g++ against the emulator.

cuModuleLoadData runs this with three paths: the stand-in's home, the record and the twin.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.stand_ins.cuda import cubin

CODE_FLAGS = [
    *("-O1", "-fPIC", "-w", "-fpermissive", "-fno-strict-aliasing", "-fwrapv", "-fno-math-errno"),
    *("-fsigned-char", "-fno-exceptions", "-fno-threadsafe-statics", "-fno-gnu-unique"),
    # The library has the handlers of these two checks, and turns them into a GPU's faults.
    *("-fsanitize=alignment,bounds", "-nodefaultlibs", "-shared", "-Wl,-Bsymbolic", "-pipe"),
]
PREPROCESSOR_OPTIONS = {
    "-D": "-D",
    "--define-macro": "-D",
    "-U": "-U",
    "--undefine-macro": "-U",
    "-I": "-I",
    "--include-path": "-I",
    "-include": "-include",
    "--pre-include": "-include",
}
OPTION = re.compile(rf"({'|'.join(PREPROCESSOR_OPTIONS)})[= ]?(.*)", re.DOTALL)
DYNAMIC_SHARED = re.compile(
    r"\b(?:extern\b([^;{}()]*?(?:\(\([^;{}]*?\)\))?\s*)__shared__|__shared__\s+extern)\b"
    r"([^;]*?)(\w+)\s*\[\s*\]([^;]*);"
)


def build(home: Path, record: Path, twin: Path) -> None:
    program = json.loads(record.read_text())
    if "kernels" in program:
        kernels = [cubin.Kernel(*each) for each in program["kernels"]]
    else:
        kernels = list(cubin.kernels(record.with_suffix(".cubin").read_bytes()))
    standard = "c++20" if any(o.endswith("c++20") for o in program["options"]) else "c++17"
    compiler = ["g++", f"-std={standard}"]
    with tempfile.TemporaryDirectory(dir=twin.parent) as name:
        folder = Path(name)
        source = program["source"] + _kernel_table(kernels, program["expressions"])
        text = _with_shared_memory(_preprocess(compiler, source, program, home, folder))
        # Records that differ only in folders or unused macros share one build.
        built = twin.with_name(hashlib.sha256(os.fsencode(text)).hexdigest()[:32] + ".so")
        if not built.exists():
            libraries = ["-x", "none", home / "libcuda.so.1", "-lm", "-lc", "-lgcc"]
            command = [*compiler, *CODE_FLAGS, "-x", "c++-cpp-output", "-", *libraries]
            subprocess.run([*command, "-o", folder / "so"], input=os.fsencode(text), check=True)
            (folder / "so").replace(built)
        (folder / "link").symlink_to(built.name)
        (folder / "link").replace(twin)


def _preprocess(compiler: list[str], source: str, program: dict, home: Path, folder: Path) -> str:
    main = Path(program["name"])
    files = {name: text for name, text in program["headers"].items() if _stays_inside(name)}
    for name, text in (files | {main.name: source}).items():
        if not (home / "include" / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(os.fsencode(text))
    directory = Path(program["directory"])
    command = [*compiler, "-E", "-w", "-I", home / "include", "-I", "."]
    command += [f"-D{each}" for each in program.get("macros", ())]
    command += ["-include", "emulator/prelude.h", *_flags(program["options"], directory)]
    command += ["-I", directory / main.parent, "-x", "c++", f"./{main.name}"]
    return os.fsdecode(subprocess.check_output(command, cwd=folder))


def _stays_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def _flags(options: list[str], directory: Path) -> list[str]:
    """Those of NVRTC's options that change what the source means, as g++ spells them."""
    flags = []
    remaining = iter(options)
    for option in remaining:
        if match := OPTION.fullmatch(option.strip()):
            flag, value = PREPROCESSOR_OPTIONS[match[1]], match[2] or next(remaining)
            # g++ has a C library of its own.
            if not value.endswith(("backends/cuda/include", "backends/hip/include/first")):
                flags += [flag, str(directory / value) if flag == "-I" else value]
    return flags


def _with_shared_memory(text: str) -> str:
    """Point `extern __shared__` arrays at the emulator's buffer; make the others thread-local.

    Nothing else in a twin is thread-local, so its TLS block is exactly its static shared memory,
    which the emulator can then poison. A section would do, but g++ ignores sections in templates.
    """

    def dynamic(match: re.Match) -> str:
        qualifiers, element, name, extents = match.groups("")
        pointer = f"{qualifiers} {element} (*const {name}){extents}"
        return f"static {pointer} = emulator::DynamicShared{{}};"

    text = DYNAMIC_SHARED.sub(dynamic, text)
    text = re.sub(r"\b__shared__\s+(alignas\s*\(\w+\))", r"\1 __shared__", text)
    return re.sub(r"\b__shared__\b", "thread_local", text)


def _kernel_table(kernels: list[cubin.Kernel], expressions: dict[str, str]) -> str:
    rows = "".join(
        f'  emulator::describe("{kernel.name}", '
        f"{expressions.get(kernel.name) or _expression(kernel.name)}, {{{kernel.registers}, "
        f"{kernel.local_bytes}, {kernel.static_shared_bytes}, {kernel.max_threads}, "
        f"{kernel.lanes}}}),\n"
        for kernel in kernels
    )
    return f'\n\nextern "C" const emulator::Kernel emulator_kernels[] = {{\n{rows}  {{}}}};\n'


def _expression(symbol: str) -> str:
    """C++ that names the kernel with this symbol, among any overloads."""
    if not symbol.startswith("_Z"):
        return f"&{symbol}"
    signature, name = (
        subprocess.check_output(["c++filt", *flags, symbol], text=True)
        .strip()
        .removeprefix("void ")
        .replace("(anonymous namespace)::", "")
        for flags in ([], ["--no-params"])
    )
    return f"static_cast<void (*){signature.removeprefix(name)}>(&{name})"


if __name__ == "__main__":
    try:
        build(*map(Path, sys.argv[1:]))
    except subprocess.CalledProcessError:
        sys.exit("CUDA emulator: g++ cannot build this kernel; see its messages above")
