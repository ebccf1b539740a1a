"""`space`, `check` and `compile`: what can be learnt without running anything."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tiletune.backends import choose_backend, load_backend
from tiletune.backends.interface import CandidateError, Program
from tiletune.common.atomic_write import write_atomically
from tiletune.common.display import Shown
from tiletune.common.errors import InputError, NoResultError, StorageError, UnavailableError
from tiletune.common.output_files import require_safe_output
from tiletune.common.user_files import MODEL_SUFFIXES
from tiletune.execution.builder import build_alone
from tiletune.execution.devices import backends_for, choose_devices, discover, recorded_device
from tiletune.spaces.config import Config, Value, format_config
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.legality import Legality, judge
from tiletune.spaces.shapes import parse_shape
from tiletune.spaces.space import Space
from tiletune.spaces.targets import find_target
from tiletune.spaces.workload import Problem, Workload
from tiletune.workloads.loading import (
    Options,
    ShapeLike,
    WorkloadLike,
    load_workload,
    load_workloads,
)

ConfigLike = str | Mapping[str, Value]


@dataclass(frozen=True, kw_only=True)
class SpaceSummary(Shown):
    """`refused` counts each illegal config under one rule. Unless `exact`, counts are estimates."""

    problem: Problem
    target: str | None
    parameters: dict[str, tuple[Value, ...]]
    rules: dict[str, str]
    total: int
    legal: int
    exact: bool
    refused: dict[str, int]
    default: Config | None
    sample: list[Config]


@dataclass(frozen=True, kw_only=True)
class Compiled(Shown):
    config: Config
    target: str
    files: list[Path]
    resources: dict[str, int]
    log: str


def space(
    workload: WorkloadLike,
    *,
    shape: ShapeLike | None = None,
    dtype: str | None = None,
    options: Options | None = None,
    target: str | None = None,
    backend: str = "auto",
    dispatch: str | int | None = None,
    iree_flags: Sequence[str] = (),
    sample: int = 0,
    seed: int = 0,
) -> SpaceSummary:
    """The size of a space, what each rule refuses, the default, and a sample of legal configs.

    Of a model, `dispatch` picks one by its number or name, as it is formed under `iree_flags`.
    """
    if sample < 0 or seed < 0:
        raise InputError("sample and seed cannot be negative.")
    picked = _dispatch(workload, shape, target, dispatch, iree_flags, or_first=True) or workload
    loaded = load_workloads(picked, shape, dtype, options, choose_backend(backend))[0]
    searched, default, target_name = _space_of(loaded, backend, target)
    legal = enumerate_legal(searched)
    return SpaceSummary(
        problem=loaded.problem,
        target=target_name,
        parameters={each.name: each.values for each in searched.parameters},
        rules={rule.name: rule.reason for rule in searched.rules},
        total=searched.total,
        legal=legal.count,
        exact=legal.exact,
        refused=legal.refused,
        default=default,
        sample=legal.sample(sample, seed=seed),
    )


def check(
    workload: WorkloadLike,
    config: ConfigLike,
    *,
    shape: ShapeLike | None = None,
    dtype: str | None = None,
    options: Options | None = None,
    target: str | None = None,
    backend: str = "auto",
    dispatch: str | int | None = None,
    iree_flags: Sequence[str] = (),
) -> Legality:
    """Whether a config is legal, and if not, why. What it leaves out is taken from the default."""
    loaded = load_inspected(workload, shape, dtype, options, target, backend, dispatch, iree_flags)
    searched, default, _ = _space_of(loaded, backend, target)
    return judge(searched, config, default)


def compile(
    workload: WorkloadLike,
    output: str | os.PathLike[str],
    *,
    config: ConfigLike | None = None,
    shape: ShapeLike | None = None,
    dtype: str | None = None,
    options: Options | None = None,
    target: str | None = None,
    backend: str = "auto",
    dispatch: str | int | None = None,
    iree_flags: Sequence[str] = (),
) -> Compiled:
    """Writes the source and the binary of a legal config, or of the default, into a folder."""
    require_safe_output(output)
    loaded = load_inspected(workload, shape, dtype, options, target, backend, dispatch, iree_flags)
    program, target_name = program_for(loaded, backend, target, wants="source")
    chosen = _default_of(loaded, program)
    if config or chosen is None:
        legality = judge(program.space, config or {}, chosen)
        if not legality.legal:
            raise NoResultError(legality.explanation)
        chosen = legality.config
    artifact = build_alone(program.recipe(chosen))
    if isinstance(artifact, CandidateError):
        raise NoResultError(f"{format_config(chosen)}: {artifact.status}\n{artifact.log}")
    files = [_write(Path(output, name), contents) for name, contents in artifact.files.items()]
    resources = dict(artifact.resources)
    return Compiled(
        config=chosen, target=target_name, files=files, resources=resources, log=artifact.log
    )


def load_inspected(
    workload: WorkloadLike,
    shape: ShapeLike | None,
    dtype: str | None,
    options: Options | None,
    target: str | None,
    backend: str,
    dispatch: str | int | None,
    iree_flags: Sequence[str],
) -> Workload:
    picked = _dispatch(workload, shape, target, dispatch, iree_flags) or workload
    return load_workload(picked, shape, dtype, options, choose_backend(backend))


def _dispatch(
    workload: WorkloadLike,
    shape: ShapeLike | None,
    target: str | None,
    dispatch: str | int | None,
    flags: Sequence[str],
    *,
    or_first: bool = False,
) -> Workload | None:
    """None unless the workload is a model."""
    path = Path(workload) if isinstance(workload, str | os.PathLike) else Path()
    if path.suffix.lower() not in MODEL_SUFFIXES:
        if dispatch is not None or flags:
            raise InputError("Only a model has dispatches, and takes flags for iree-compile.")
        return None
    from tiletune.iree.listing import pick_dispatch, target_or_this_machines
    from tiletune.iree.runs import read_for_target

    model, _ = read_for_target(path, target_or_this_machines(target), flags)
    wanted = None if dispatch is None else str(dispatch)
    parsed = None if shape is None else parse_shape(shape)
    return pick_dispatch(model, wanted, parsed, or_first=or_first)


def _write(path: Path, contents: bytes) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot make the folder {path.parent}: {error.strerror}.") from None
    write_atomically(path, contents)
    return path


def _space_of(
    workload: Workload, backend: str, target: str | None
) -> tuple[Space, Config | None, str | None]:
    if target is None and (standalone := workload.standalone_space()):
        return *standalone, None
    program, target_name = program_for(workload, backend, target, wants="space")
    return program.space, _default_of(workload, program), target_name


def _default_of(workload: Workload, program: Program) -> Config | None:
    """A list's first config stands in for the default of a program that has none."""
    standalone = workload.standalone_space() if program.default is None else None
    return standalone[1] if standalone else program.default


def program_for(
    workload: Workload,
    backend: str,
    target_name: str | None,
    *,
    wants: Literal["space", "source", "compiler"],
) -> tuple[Program, str]:
    """With the target's name. For `source`, a driver's compiler is used if it is attached."""
    workload = workload.runnable()
    if target_name is None or recorded_device(workload, backend):
        try:
            chosen = choose_devices(workload, backend)[0][0]
        except UnavailableError as error:
            error.args = (f"{error}{_target_advice(workload, backend, wants)}",)
            raise
        program = load_backend(chosen.backend).program(workload, chosen.target, chosen)
        return program, chosen.target.name
    target = find_target(target_name)
    names = backends_for(workload, backend)
    name = next((each for each in names if load_backend(each).builds_for(target)), None)
    if name is None:
        raise InputError(f"The {' or '.join(names)} backend cannot build for {target.name}.")
    device = None
    if wants != "space" and load_backend(name).open_compiler:
        attached = (each for each in discover([name]).devices if each.target.name == target.name)
        device = next(attached, None)
        if device is None and wants == "compiler":
            raise UnavailableError(
                f"The {name} backend's compiler is part of a device's driver, and no {target.name} "
                "is attached. Leave out the target, to build for this machine's device."
            )
    return load_backend(name).program(workload, target, device), target.name


def _target_advice(workload: Workload, backend: str, wants: str) -> str:
    backends = [load_backend(name) for name in backends_for(workload, backend)]
    able = [each for each in backends if wants != "compiler" or not each.open_compiler]
    flags = [
        f"--target {name}"
        for name in ("sm_90", "gfx942")
        if any(each.builds_for(find_target(name)) for each in able)
    ]
    return f"\nWith a target, no GPU is needed. Try {' or '.join(flags)}." * bool(flags)
