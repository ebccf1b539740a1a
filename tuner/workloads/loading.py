"""Turns what a user names, an operation or a file, into workloads."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Union

from tiletune.backends import load_backend, usable_backends
from tiletune.backends.interface import Backend
from tiletune.common.errors import InputError, choose
from tiletune.spaces.config import Value
from tiletune.spaces.operations import make_operation, operation_names
from tiletune.spaces.shapes import Shape, parse_shape
from tiletune.spaces.workload import Workload

if TYPE_CHECKING:
    from tiletune.db.records import Setup
    from tiletune.workloads.functions.function import Function
    from tiletune.workloads.kernels.kernel import Kernel

WorkloadLike = Union[str, os.PathLike[str], "Kernel", "Function", Workload]
ShapeLike = str | int | Sequence[int]
Options = Mapping[str, Value]

# It is named like an operation, and is a Python function.
_MOE = "moe"
# Each module has `load(path, shape) -> list[Workload]`. Backends read the other kinds of file.
_JOB_READERS = {
    ".toml": "kernels.toml_job",
    ".json": "kernels.t1_job",
    ".call": "triton_calls.files",
    ".calls": "triton_calls.files",
}


def load_workloads(
    workload: WorkloadLike,
    shape: ShapeLike | None = None,
    dtype: str | None = None,
    options: Options | None = None,
    backend: str = "auto",
    db: str | os.PathLike[str] | None = None,
) -> list[Workload]:
    """Several where a user's kernel lists several sizes, or a recording several problems."""
    replayer = load_backend(backend) if backend == "replay" else None
    if isinstance(workload, str) and not is_file_name(workload):
        if not replayer:
            return _built_in(workload, shape, dtype, options)
        from tiletune.workloads.recordings import stored_recordings

        return [*stored_recordings(workload, None if shape is None else parse_shape(shape), db)]
    parsed = None if shape is None else parse_shape(shape)
    hints = table_hints(options or {})
    if hints and hints == options and not dtype and isinstance(workload, str | os.PathLike):
        from tiletune.workloads.recordings import read_with_hints

        return [*read_with_hints(Path(workload), parsed, hints)]
    if dtype or options:
        given = "dtype" if dtype else ", ".join(options or ())
        raise InputError(f"Only the built-in operations take {given}.")
    if isinstance(workload, str | os.PathLike):
        return _read_file(Path(workload), parsed, replayer)
    if isinstance(workload, Workload):
        if parsed not in (None, workload.problem.shape):
            raise InputError(f"{workload.problem} has a shape of its own.")
        return [workload]
    from tiletune.workloads.functions.function import Function
    from tiletune.workloads.kernels.kernel import Kernel

    if not isinstance(workload, Kernel | Function):
        cure = " Wrap it in tiletune.Function." * callable(workload)
        raise InputError(
            f"Expected an operation's name, a file, a Kernel or a Function, and got {workload!r}."
            f"{cure}"
        )
    return list(workload.workloads(parsed))


def _built_in(
    name: str, shape: ShapeLike | None, dtype: str | None, options: Options | None
) -> list[Workload]:
    if choose("operation", name, (*operation_names(), _MOE)) != _MOE:
        return [make_operation(name, shape, dtype, options)]
    from tiletune.workloads.moe.workload import make_workloads

    return [*make_workloads(None if shape is None else parse_shape(shape), dtype, options or {})]


def table_hints(options: Options) -> Options:
    """The options that say how a recorded table is read."""
    return {name: options[name] for name in ("unit", "time_column", "decimal") if name in options}


def is_file_name(name: str) -> bool:
    return bool(Path(name).suffix) or os.sep in name


def is_from_job(setup: "Setup") -> bool:
    """Whether its file is a TOML or T1 job, which is quick to load again."""
    return Path(setup.origin).suffix.lower() in (".toml", ".json") and not setup.is_recorded


def is_built_in(setup: "Setup") -> bool:
    is_named = setup.problem.workload in (*operation_names(), _MOE)
    return is_named and bool(setup.problem.dtype) and not (setup.variant or setup.origin)


def rebuild_workload(
    setup: "Setup", given: WorkloadLike | None = None, shape: Shape | None = None
) -> Workload:
    """The workload of a stored setup, or the same at another shape. `given` says where it is."""
    problem, place = setup.problem, given or setup.origin
    size = shape or problem.shape or None
    if not place:
        if not is_built_in(setup):
            raise InputError(
                f"{problem.workload} was defined in Python. Pass its Kernel or Function to "
                "`tiletune.fit_defaults`."
            )
        return _built_in(problem.workload, size, problem.dtype, problem.options)[0]
    backend = load_backend(setup.backend)
    if backend.read_again and not given:
        found = backend.read_again(Path(setup.origin), problem, setup.target)
    else:
        found = load_workloads(place, size, None, table_hints(problem.options), setup.backend)
    for each in found:
        recorded = backend.recorded_device(each) if backend.accepts(each) else None
        is_ours = recorded is None or recorded.name == setup.device
        if is_ours and replace(each.problem, shape=problem.shape) == problem:
            workload = each.runnable()
            workload = workload.unchecked() if setup.checked_against == "unchecked" else workload
            if workload.has_variant(setup.variant):
                return workload
    raise InputError(
        f"{setup.origin or 'The Kernel'} no longer describes {setup.title}. Tune it again."
    )


def load_workload(
    workload: WorkloadLike,
    shape: ShapeLike | None,
    dtype: str | None,
    options: Options | None,
    backend: str,
) -> Workload:
    first, *others = load_workloads(workload, shape, dtype, options, backend)
    if others:
        raise InputError(
            f"{first.problem.workload} has several problem sizes. Choose one with a shape, "
            "or tune them all with `tiletune tune` or `tiletune.sweep`."
        )
    return first


def _read_file(path: Path, shape: Shape | None, replayer: Backend | None) -> list[Workload]:
    """The replay backend takes a file of any suffix, since recordings may be .json too."""
    suffix = path.suffix.lower()
    if path.is_dir() and (suffix == ".calls" or any(path.glob("*.call"))):
        suffix = ".calls"
    elif not path.is_file():
        raise InputError(f"There is no file {path}.")
    if suffix in _JOB_READERS and not replayer:
        return list(import_module(f"{__package__}.{_JOB_READERS[suffix]}").load(path, shape))
    readers = (each for each in usable_backends().values() if suffix in each.suffixes)
    if reader := replayer or next(readers, None):
        return list(reader.read(path, shape))
    raise InputError(
        f"Cannot use {path} here. A workload is an operation's name, a .toml job, a T1 .json, "
        "a recorded .csv table, a Triton .call or a model (.mlir, .mlirbc or .onnx)."
    )
