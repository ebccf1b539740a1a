"""Turns a model's file into what `iree-compile` takes."""

import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from tiletune.backends.iree.compiler import TIMEOUT_SECONDS, find_tool
from tiletune.backends.iree.model.benchmarks import is_benchmark, lift_benchmark
from tiletune.common.errors import InputError, UnavailableError
from tiletune.common.user_files import read_bytes, read_text

MAX_FILE_MIB = 2048
# IREE lowers many ops only from this version on. The importer upgrades older models to it.
ONNX_OPSET = 17
_BYTECODE_MAGIC = b"ML\xefR"


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def read_source(path: Path) -> bytes:
    """MLIR, as text or as bytecode."""
    data = read_bytes(path, max_mib=MAX_FILE_MIB)
    if is_onnx(path):
        return _import_onnx(path)
    if data.startswith(_BYTECODE_MAGIC):
        return data
    text = read_text(path, max_mib=MAX_FILE_MIB)
    return (lift_benchmark(text, path) if is_benchmark(text) else text).encode()


def _import_onnx(path: Path) -> bytes:
    if not find_spec("onnx"):
        raise UnavailableError(
            "An ONNX model needs the extra `onnx`. From a clone of tiletune, run: "
            "pip install '.[onnx]'"
        )
    optimiser = find_tool("iree-opt")
    with tempfile.TemporaryDirectory(prefix="tiletune-onnx-") as folder:
        text, bytecode = Path(folder, "model.mlir"), Path(folder, "model.mlirbc")
        importer = [sys.executable, "-m", "iree.compiler.tools.import_onnx", str(path.resolve())]
        _run([*importer, f"--opset-version={ONNX_OPSET}", "-o", str(text)], path)
        # Bytecode is half the size, and every build parses it again.
        _run([optimiser, text.name, "--emit-bytecode", "-o", bytecode.name], path, folder)
        return bytecode.read_bytes()


def _run(command: list[str], path: Path, folder: str | None = None) -> None:
    try:
        process = subprocess.run(
            command,
            cwd=folder,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"Importing {path} took over {TIMEOUT_SECONDS:g} s.") from None
    if process.returncode:
        # The importer ends with a traceback, whose unindented lines hold the cause.
        lines = process.stderr.rpartition("Traceback (most recent call last):")[2].splitlines()
        cause = " ".join(line for line in lines if line[:1].strip())[:1000]
        raise InputError(f"IREE's importer cannot read {path}. {cause}")
