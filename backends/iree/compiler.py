"""Runs `iree-compile`. The wheel is imported only when a compile is asked for."""

import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from tiletune.backends.interface import CandidateError
from tiletune.backends.iree.host import host_cpu_identity
from tiletune.common.errors import MachineError, UnavailableError
from tiletune.spaces.iree.targets import compiled_target
from tiletune.spaces.outcomes import Status
from tiletune.spaces.targets import Target

INPUT_NAME = "input.mlir"
SPEC_NAME = "spec.mlir"
BINARY_NAME = "module.vmfb"
TESTED_VERSIONS = ("3.14",)
# The search loop has a shorter limit of its own. This one is for every other caller.
TIMEOUT_SECONDS = 900.0
# For a module whose dispatches are formed already. It skips the phases that would rewrite them, and
# so needs an earlier run that gives the functions their interface.
AS_FORMED = "--compile-from=flow"
# With a spec and several threads, IREE 3.14 hangs in about one build of 450.
ONE_THREAD = "--mlir-disable-threading"
INSTALL_HINT = "From a clone of tiletune, run: pip install '.[iree]'"

# The weights do not affect how dispatches are formed, so they are left out of the dumps.
_WITHOUT_WEIGHTS = (
    "--mlir-elide-elementsattrs-if-larger=4096",
    "--mlir-elide-resource-strings-if-larger=65536",
)
_CONFIGURED_FOLDER = "configured"
_DUMP_CONFIGURED = f"--iree-hal-dump-executable-configurations-to={_CONFIGURED_FOLDER}"
_MAX_LOG_CHARACTERS = 6000
_MAX_LINE_CHARACTERS = 400


class CompilerCrashError(CandidateError):
    """A signal ended the compiler."""


@dataclass(frozen=True)
class Compilation:
    """`configured` holds the IR of each executable, just after its config was chosen."""

    binary: bytes
    configured: tuple[str, ...]
    log: str


@dataclass(frozen=True)
class Lowering:
    """`flow` is the module once its dispatches are formed. `views` holds each executable as a spec
    sees it, which is after some passes of the target. `resources` lists the small weights' bytes.
    `configured` is as in `Compilation`, with the compiler's own configs.
    """

    flow: str
    resources: str
    views: tuple[str, ...]
    configured: tuple[str, ...]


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


def target_flags(target: Target, given: Sequence[str] = ()) -> tuple[str, ...]:
    """Those that the `given` flags do not set themselves."""
    names = {flag.partition("=")[0] for flag in given}
    return tuple(flag for flag in _target_flags(target) if flag.partition("=")[0] not in names)


def _target_flags(target: Target) -> tuple[str, ...]:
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


def describe_build(target: Target, flags: Sequence[str] = ()) -> str:
    """All that a binary depends on besides its source and spec."""
    host = [f"(host: {host_cpu_identity()})"] if target.family == "cpu" else []
    given = [flag for flag in flags if flag != AS_FORMED]
    return " ".join([describe_compiler(), *target_flags(target, flags), *given, *host])


def spec_flag(target: Target, path: str) -> str:
    """On CUDA the compiler ignores the usual flag, even for a file that does not exist."""
    if target.family == "nvidia":
        return f"--iree-codegen-transform-dialect-library={path}@__kernel_config"
    return f"--iree-codegen-tuning-spec-path={path}"


def compile_module(
    module: str | bytes,
    target: Target,
    *,
    spec: str | None = None,
    flags: Sequence[str] = (),
    configure_only: bool = False,
    threads: bool = False,
    timeout: float = TIMEOUT_SECONDS,
) -> Compilation:
    """One run of the compiler gives both the binary and the configured IR.

    `configure_only` stops before code generation and leaves the binary empty. `threads` is for a
    build without a spec that does not run beside others. A failure raises CandidateError with the
    compiler's message.
    """
    arguments = [
        *([spec_flag(target, SPEC_NAME)] if spec else []),
        *(["--compile-to=executable-configurations", *_WITHOUT_WEIGHTS] if configure_only else []),
        *([] if threads and not spec else [ONE_THREAD]),
        _DUMP_CONFIGURED,
    ]
    with _folder_with(module, spec) as folder:
        if AS_FORMED in flags:
            _run(_command(target, (), ["--compile-to=abi"]), folder, timeout)
            (folder / BINARY_NAME).replace(folder / INPUT_NAME)
        log = _run(_command(target, flags, arguments), folder, timeout)
        return Compilation(
            binary=b"" if configure_only else (folder / BINARY_NAME).read_bytes(),
            configured=_read_all(folder, f"{_CONFIGURED_FOLDER}/*.mlir"),
            log=log,
        )


def lower(module: str | bytes, target: Target, flags: Sequence[str] = ()) -> Lowering:
    arguments = [
        "--compile-to=executable-configurations",
        "--dump-compilation-phases-to=phases",
        "--mlir-print-ir-before=iree-codegen-materialize-user-configs",
        "--mlir-print-ir-tree-dir=views",
        _DUMP_CONFIGURED,
        ONE_THREAD,
        *_WITHOUT_WEIGHTS,
    ]
    with _folder_with(module, None) as folder:
        _run(_command(target, flags, arguments), folder, TIMEOUT_SECONDS)
        flows = _read_all(folder, "phases/*.flow.mlir")
        if not flows:
            message = (
                "It is past the phase in which dispatches are formed. Give the model's source."
            )
            raise CandidateError(Status.COMPILE_FAILED, message)
        resources = _read_all(folder, BINARY_NAME)[0].partition("{-#")[2]
        configured = _read_all(folder, f"{_CONFIGURED_FOLDER}/*.mlir")
        return Lowering(flows[0], resources, _read_all(folder, "views/**/*.mlir"), configured)


def device_text(target: Target) -> str:
    """An empty module, with the compiler's description of the target."""
    with _folder_with("module {}", None) as folder:
        _run(_command(target, (), ["--compile-to=preprocessing"]), folder, TIMEOUT_SECONDS)
        return _read_all(folder, BINARY_NAME)[0]


def _command(target: Target, flags: Sequence[str], arguments: Sequence[str]) -> list[str]:
    return [
        find_tool(),
        INPUT_NAME,
        *target_flags(target, flags),
        *flags,
        *arguments,
        "--mlir-print-local-scope",
        "--mlir-print-op-on-diagnostic=false",
        f"-o={BINARY_NAME}",
    ]


@contextmanager
def _folder_with(module: str | bytes, spec: str | None) -> Iterator[Path]:
    # A binary records its source's name, so only relative names give equal binaries.
    with tempfile.TemporaryDirectory(prefix="tiletune-iree-") as name:
        folder = Path(name)
        (folder / INPUT_NAME).write_bytes(module.encode() if isinstance(module, str) else module)
        (folder / SPEC_NAME).write_text(spec or "", encoding="utf-8")
        yield folder


def _read_all(folder: Path, pattern: str) -> tuple[str, ...]:
    return tuple(each.read_text(encoding="utf-8") for each in sorted(folder.glob(pattern)))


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
        raise CandidateError(Status.TIMEOUT, message, timeout_s=timeout) from None
    # A line that prints the target's attributes runs to thousands of characters.
    lines = (line[:_MAX_LINE_CHARACTERS] for line in process.stderr.splitlines())
    log = "".join(f"{line}\n" for line in lines)[:_MAX_LOG_CHARACTERS]
    if -process.returncode in (signal.SIGKILL, signal.SIGTERM):
        raise MachineError("iree-compile was killed, usually because the host is out of memory.")
    if process.returncode < 0:
        log = f"iree-compile crashed with signal {-process.returncode}.\n{log}"
        raise CompilerCrashError(Status.COMPILE_FAILED, log)
    if process.returncode:
        raise CandidateError(Status.COMPILE_FAILED, log)
    return log
