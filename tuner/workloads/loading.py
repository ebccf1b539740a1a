"""Turns what a user names, an operation or a file, into workloads."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from tiletune.backends.interface import BringsDevice
from tiletune.common.errors import InputError
from tiletune.spaces.config import Value
from tiletune.spaces.operations import OPERATIONS, make_operation
from tiletune.spaces.shapes import Shape, parse_shape
from tiletune.spaces.workload import Workload

if TYPE_CHECKING:
    from tiletune.db.records import Setup

WorkloadLike = str | os.PathLike[str] | Workload
ShapeLike = str | int | Sequence[int]
Options = Mapping[str, Value]

# Each module has `load(path, shape) -> list[Workload]`. With no shape, the file's own sizes apply.
_RECORDING_READER = "tiletune.backends.replay.reading"
_READERS = {
    ".toml": "tiletune.workloads.kernels.toml_job",
    ".json": "tiletune.workloads.kernels.t1_job",
    ".mlir": "tiletune.backends.iree.model",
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
    db: str | os.PathLike[str] | None = None,
) -> list[Workload]:
    """Several where a user's kernel lists several sizes, or a recording several problems."""
    if isinstance(workload, str) and backend == "replay" and not is_file_name(workload):
        from tiletune.api.importing import stored_recordings

        return [*stored_recordings(workload, None if shape is None else parse_shape(shape), db)]
    if isinstance(workload, str) and not is_file_name(workload):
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


def is_file_name(name: str) -> bool:
    return bool(Path(name).suffix) or os.sep in name


def runnable(workload: Workload) -> Workload:
    """A T1 file's kernel is read only here: its space can be used without it."""
    return workload.runnable() if hasattr(workload, "runnable") else workload


def rebuild_workload(
    setup: "Setup", given: WorkloadLike | None = None, shape: Shape | None = None
) -> Workload:
    """The workload of a stored setup, or the same at another shape. `given` says where it is."""
    problem, place = setup.problem, given or setup.origin
    size = shape or problem.shape or None
    if not place:
        if problem.workload not in OPERATIONS or not problem.dtype:
            raise InputError(
                f"{problem.workload} was defined in Python. Pass its Kernel to "
                "`tiletune.fit_defaults`."
            )
        return make_operation(problem.workload, size, problem.dtype, problem.options)
    for each in load_workloads(place, size, None, None, setup.backend):
        is_ours = not isinstance(each, BringsDevice) or each.device.name == setup.device
        if is_ours and replace(each.problem, shape=problem.shape) == problem:
            workload = runnable(each)
            if setup.variant in ("", variant_of(workload)):
                return workload
    raise InputError(f"{setup.origin or 'The Kernel'} no longer describes {setup.title}.")


def variant_of(workload: Workload) -> str:
    """Only a user's kernel, or a recording of one, has variants."""
    return getattr(workload, "variant", "")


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
            "a recorded .csv table or an .mlir model."
        )
    workloads: list[Workload] = import_module(reader).load(path, shape)
    return workloads
