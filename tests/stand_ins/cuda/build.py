"""Builds libcuda.so.1, once for each version of its sources."""

import hashlib
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from filelock import FileLock

SOURCES = Path(__file__).resolve().parent
ROOT = SOURCES.parents[2]
BUILD = ROOT / "build" / "stand-in-cuda"

# PyCUDA links against these too, but cuda.h does not declare them.
PROFILER_CALLS = {"cuProfilerInitialize", "cuProfilerStart", "cuProfilerStop"}


def built_home() -> Path:
    """The folder that holds the library, its twin builder and the twins built so far."""
    home = BUILD / _version()
    (BUILD / "programs").mkdir(parents=True, exist_ok=True)
    with FileLock(BUILD / "lock"):
        if not (home / "libcuda.so.1").exists():
            _build(home)
    return home


def cuda_header() -> Path:
    wheel = metadata.distribution("nvidia-cuda-runtime")
    return Path(wheel.locate_file("nvidia/cu13/include/cuda.h"))


def compile_library(output: Path, *flags: str) -> None:
    """Compile the library as one unit, which parses the standard headers only once."""
    cuda_h = cuda_header()
    declarations = subprocess.check_output(["g++", "-E", "-P", "-x", "c", cuda_h], text=True)
    unit, missing = output.with_name("unit.cpp"), output.with_name("missing_calls.cpp")
    includes = "".join(f'#include "{path}"\n' for path in sorted(SOURCES.glob("*/*.cpp")))
    unit.write_text(includes + _error_names(declarations))
    missing.write_text(_missing_calls(declarations))
    command = ["g++", "-std=c++17", "-O2", "-shared", "-fPIC", "-fno-semantic-interposition"]
    # Fortified longjmp and shadow stacks both refuse to leave a fiber's stack.
    command += ["-U_FORTIFY_SOURCE", "-fcf-protection=none", "-Wno-deprecated-declarations"]
    command += ["-Wall", "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic-functions", *flags]
    command += ["-isystem", cuda_h.parent, unit, missing, "-ldl", "-pthread", "-o", output]
    subprocess.run(command, check=True)


def _version() -> str:
    digest = hashlib.sha256(f"{sys.executable} {ROOT}".encode())
    for path in sorted(SOURCES.rglob("*")):
        if path.suffix in {".py", ".h", ".cpp"}:
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _build(home: Path) -> None:
    (home / "twins").mkdir(parents=True, exist_ok=True)
    # A copy, so that a twin matches this library even if the sources are edited during a run.
    shutil.copytree(SOURCES / "include", home / "include", dirs_exist_ok=True)
    builder = home / "build-twin"
    python = shlex.join([sys.executable, "-E", "-S", "-m", "tests.stand_ins.cuda.twin"])
    builder.write_text(f'#!/bin/sh\ncd {shlex.quote(str(ROOT))} && exec {python} "$@"\n')
    builder.chmod(0o755)
    compile_library(home / "partial.so")
    (home / "partial.so").rename(home / "libcuda.so.1")


def _error_names(declarations: str) -> str:
    names = re.findall(r"\b(CUDA_SUCCESS|CUDA_ERROR_\w+)\s*=", declarations)
    cases = "".join(f'  if (error == {name}) return "{name}";\n' for name in names)
    return f"const char* driver::error_name(CUresult error) {{\n{cases}  return nullptr;\n}}\n"


def _missing_calls(declarations: str) -> str:
    """Weak definitions of the whole API, since PyCUDA loads only if every symbol resolves."""
    names = set(re.findall(r"\bCUresult\s+(cu\w+)\s*\(", declarations)) | PROFILER_CALLS
    return "namespace driver { int refuse_call(const char*); }\n" + "".join(
        f'extern "C" [[gnu::weak]] int {name}() {{ return driver::refuse_call("{name}"); }}\n'
        for name in sorted(names)
    )
