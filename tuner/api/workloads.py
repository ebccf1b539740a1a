"""Turns what a user names, an operation or a file, into workloads."""

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path

from tiletune.spaces.config import Value
from tiletune.spaces.errors import InputError
from tiletune.spaces.operations import make_operation
from tiletune.spaces.shapes import Shape, parse_shape
from tiletune.spaces.workload import Workload

WorkloadLike = str | os.PathLike[str] | Workload
ShapeLike = str | int | Sequence[int]
Options = Mapping[str, Value]

# Each module has `load(path, shape) -> list[Workload]`. With no shape, the file's own sizes apply.
_RECORDING_READER = "tiletune.backends.replay.recording"
_READERS = {
    ".toml": "tiletune.jobs.toml_job",
    ".json": "tiletune.jobs.t1_job",
    ".csv": _RECORDING_READER,
    ".tsv": _RECORDING_READER,
    ".gz": _RECORDING_READER,
}


def load_workloads(
    workload: WorkloadLike,
    shape: ShapeLike | None,
    dtype: str | None,
    options: Options | None,
    backend: str,
) -> list[Workload]:
    """Several where the user's kernel lists several problem sizes."""
    if isinstance(workload, str) and not Path(workload).suffix and os.sep not in workload:
        return [make_operation(workload, shape, dtype, options)]
    if dtype or options:
        given = "dtype" if dtype else ", ".join(options or ())
        raise InputError(f"Only the built-in operations take {given}.")
    parsed = None if shape is None else parse_shape(shape)
    if isinstance(workload, str | os.PathLike):
        return _read_file(Path(workload), parsed, backend)
    # A user's kernel stands for one workload per problem size.
    if hasattr(workload, "workloads"):
        return list(workload.workloads(parsed))
    if not hasattr(workload, "problem"):
        raise InputError(f"Expected an operation's name, a file or a Kernel, and got {workload!r}.")
    if parsed not in (None, workload.problem.shape):
        raise InputError(f"{workload.problem} has a shape of its own.")
    return [workload]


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


def _read_file(path: Path, shape: Shape | None, backend: str) -> list[Workload]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    reader = _RECORDING_READER if backend == "replay" else _READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(
            f"Cannot use {path} here. A workload is an operation's name, a .toml job, a T1 .json, "
            "a recorded .csv table or, for `tune`, an .mlir model."
        )
    workloads: list[Workload] = import_module(reader).load(path, shape)
    return workloads
