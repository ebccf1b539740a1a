"""Runs `iree-compile`. The wheel is imported only when a compile is asked for."""

import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from tiletune.backends.interface import CandidateError
from tiletune.common.errors import MachineError, UnavailableError
from tiletune.spaces.iree.targets import compiled_target
from tiletune.spaces.outcomes import Status
from tiletune.spaces.targets import Target

INPUT_NAME = "input.mlir"
SPEC_NAME = "spec.mlir"
BINARY_NAME = "module.vmfb"
CRASH_PREFIX = "iree-compile crashed"
TESTED_VERSIONS = ("3.14",)
# The search loop has a shorter limit of its own. This one is for every other caller.
TIMEOUT_SECONDS = 900.0
INSTALL_HINT = "From a clone of tiletune, run: pip install '.[iree]'"

_CONFIGURED_FOLDER = "configured"
_MAX_LOG_CHARACTERS = 6000


@dataclass(frozen=True)
class Compilation:
    """`configured` holds the IR of each executable, just after its config was chosen."""

    binary: bytes
    configured: tuple[str, ...]
    log: str


def find_tool(name: str = "iree-compile") -> str:
    """The native executable. The Python script of that name adds half a second to each call."""
    try:
        from iree.compiler.tools import binaries
    except ImportError:
        raise UnavailableError(f"The IREE compiler is not installed. {INSTALL_HINT}") from None
    return str(binaries.find_tool(name))


def compiler_version() -> str:
    find_tool()
    return metadata.version("iree-base-compiler")


def is_tested(version: str) -> bool:
    return ".".join(version.split(".")[:2]) in TESTED_VERSIONS


def describe_compiler() -> str:
    version = compiler_version()
    caveat = f" (untested: tiletune is tested with {', '.join(TESTED_VERSIONS)})"
    return f"iree-compile {version}{'' if is_tested(version) else caveat}"


def target_flags(target: Target) -> tuple[str, ...]:
    name = compiled_target(target).name
    if target.family == "nvidia":
        return ("--iree-hal-target-device=cuda", f"--iree-cuda-target={name}")
    if target.family == "amd":
        return ("--iree-hal-target-device=hip", f"--iree-rocm-target={name}")
    return (
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
    )


def spec_flag(target: Target, path: str) -> str:
    """On CUDA the compiler ignores the usual flag, even for a file that does not exist."""
    if target.family == "nvidia":
        return f"--iree-codegen-transform-dialect-library={path}@__kernel_config"
    return f"--iree-codegen-tuning-spec-path={path}"


def compile_module(
    module: str,
    target: Target,
    *,
    spec: str | None = None,
    flags: Sequence[str] = (),
    configure_only: bool = False,
    timeout: float = TIMEOUT_SECONDS,
) -> Compilation:
    """One run of the compiler gives both the binary and the configured IR.

    `configure_only` stops before code generation and leaves the binary empty. A failure raises
    CandidateError with the compiler's message.
    """
    command = [
        find_tool(),
        INPUT_NAME,
        *target_flags(target),
        *([spec_flag(target, SPEC_NAME)] if spec else []),
        *(["--compile-to=executable-configurations"] if configure_only else []),
        *flags,
        f"--iree-hal-dump-executable-configurations-to={_CONFIGURED_FOLDER}",
        "--mlir-print-local-scope",
        "--mlir-print-op-on-diagnostic=false",
        # Several builds already run in parallel.
        "--mlir-disable-threading",
        f"-o={BINARY_NAME}",
    ]
    # A binary records its source's name, so only relative names give equal binaries.
    with tempfile.TemporaryDirectory(prefix="tiletune-iree-") as name:
        folder = Path(name)
        (folder / INPUT_NAME).write_text(module, encoding="utf-8")
        (folder / SPEC_NAME).write_text(spec or "", encoding="utf-8")
        log = _run(command, folder, timeout)
        dumps = sorted((folder / _CONFIGURED_FOLDER).glob("*.mlir"))
        return Compilation(
            binary=b"" if configure_only else (folder / BINARY_NAME).read_bytes(),
            configured=tuple(dump.read_text(encoding="utf-8") for dump in dumps),
            log=log,
        )


def _run(command: list[str], folder: Path, timeout: float) -> str:
    try:
        process = subprocess.run(
            command,
            cwd=folder,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        message = f"iree-compile did not finish in {timeout:g} s."
        raise CandidateError(Status.TIMEOUT, message) from None
    log = process.stderr[:_MAX_LOG_CHARACTERS]
    if -process.returncode in (signal.SIGKILL, signal.SIGTERM):
        raise MachineError("iree-compile was killed, usually because the host is out of memory.")
    if process.returncode < 0:
        log = f"{CRASH_PREFIX} with signal {-process.returncode}.\n{log}"
    if process.returncode:
        raise CandidateError(Status.COMPILE_FAILED, log)
    return log
