"""`verify`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tiletune.api.lookup import load_defaults
from tiletune.backends import load_backend
from tiletune.backends.interface import CandidateError, Device, Program, Recipe
from tiletune.backends.native.program import KernelProgram
from tiletune.common.display import Shown
from tiletune.common.errors import InputError, UnavailableError, suggests_keywords
from tiletune.db.database import Database
from tiletune.db.engines import Location
from tiletune.db.queries import Selection, find_setups
from tiletune.db.records import config_key
from tiletune.execution.devices import Listers, discover, listers_for, select_devices
from tiletune.execution.groups import local_group
from tiletune.exports import reading
from tiletune.exports.as_exported import WithRecipes, exported_recipe
from tiletune.search.checking import check_configs
from tiletune.search.settings import Settings
from tiletune.spaces.config import Config, Value, format_config, is_compilers_choice
from tiletune.spaces.operations import make_operation, operation_names
from tiletune.spaces.outcomes import Checks
from tiletune.spaces.shape_lists import expand_shapes
from tiletune.spaces.shapes import Shape, format_shape
from tiletune.spaces.workload import Problem, Workload
from tiletune.workloads.loading import ShapeLike, WorkloadLike, is_file_name, load_workloads

OK, NO_CONFIG = "ok", "no_config"
_MOST_CONFIGS = 64


@dataclass(frozen=True, kw_only=True)
class Verified(Shown):
    """One of an export's choices. `has_plan` says whether it ran by the export's own plan.

    `status` is a trial's, or `no_config`, or `outdated` if the export does not fit today's source,
    rules or arguments, or `unchecked` if nothing could tell a right answer from a wrong one.
    """

    problem: str
    shape: Shape
    device: str
    status: str
    config: Mapping[str, Value] | None = None
    match: str | None = None
    has_plan: bool = False
    log: str = ""

    def __str__(self) -> str:
        place = f"{self.problem} at {format_shape(self.shape)}" if self.shape else self.problem
        if self.config is None:
            return f"{place}: the export has no config for this shape on {self.device}."
        remark = "" if self.has_plan else " (the export has no plan, so tiletune's own was used)"
        outcome = f"{self.status} with {format_config(self.config)}{remark}"
        return f"{place}: {outcome}. {self.log}".rstrip()


@dataclass(frozen=True)
class Verification(Shown):
    """It is true if `ok`. `failures` are those of the `results` that count against the export."""

    results: list[Verified]
    failures: list[Verified] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n".join(map(str, self.results))


@suggests_keywords
def verify(
    export: str | os.PathLike[str],
    shapes: str | Sequence[ShapeLike] = (),
    *,
    workload: WorkloadLike | None = None,
    count: int = 1,
    require_config: bool = False,
    or_default: bool = False,
    backend: str | None = None,
    device: str | int | None = None,
    timeout: float | str | None = "10m",
    db: Location = None,
) -> Verification:
    """Runs an export's own choices and plans against the reference. Nothing is timed or stored.

    Args:
        export: A JSON export, a header or a Python module. The last two are run as code.
        shapes: A list, as for `sweep`. Each problem gets those of its rank.
        workload: A name, a job file or a Kernel, whose problems alone are verified. Without a
            file or a Kernel, the database says where a user's job is.
        count: How many configs of the short list to run at each shape.
        require_config: A shape that gets no config is a failure.
        or_default: A device that was not tuned gets the kernel's default config.
        backend: Only the problems of this backend.
        device, timeout, db: As for `tune`.
    """
    if not 1 <= count <= _MOST_CONFIGS:
        raise InputError(f"count must be from 1 to {_MOST_CONFIGS}, and is {count}.")
    seconds = Settings(timeout=timeout).timeout_seconds
    wanted = expand_shapes(shapes) or [()]
    given = None if isinstance(workload, str) and not is_file_name(workload) else workload
    results: list[Verified] = []
    with _open(Path(export)) as shipped:
        for name, about in _chosen_problems(shipped, workload, backend, wanted):
            chosen = _device(about["backend"], device, _listers(about, wanted, given))
            for shape in (each for each in wanted if len(each) == about["rank"]):
                about_it = Verified(problem=name, shape=shape, device=chosen.name, status=NO_CONFIG)
                where = (chosen.name, chosen.target.name, count, or_default)
                if answers := shipped.ask(reading.Question(name, shape, *where)):
                    loaded = _workload(about, shape, given, db)
                    results += _check(about_it, answers, loaded, chosen, seconds)
                else:
                    results.append(about_it)
    passing = (OK,) if require_config else (OK, NO_CONFIG)
    return Verification(results, [each for each in results if each.status not in passing])


def _open(path: Path) -> AbstractContextManager[reading.Shipped]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.suffix.lower() in reading.HEADER_SUFFIXES:
        return reading.from_header(path)
    is_module = path.suffix.lower() == ".py"
    return nullcontext(
        reading.from_module(path) if is_module else reading.from_json(load_defaults(path))
    )


def _chosen_problems(
    shipped: reading.Shipped,
    workload: WorkloadLike | None,
    backend: str | None,
    shapes: Sequence[Shape],
) -> list[tuple[str, dict[str, Any]]]:
    """Each once, though several devices may have a selector for it."""
    every = {(name, about["rank"]): about for name, about in shipped.problems}
    found = [(name, e) for (name, _), e in every.items() if backend in (None, e["backend"])]
    if isinstance(workload, str) and not is_file_name(workload):
        found = [(name, e) for name, e in found if workload in (name, e["workload"])]
    elif workload is not None:
        try:
            loaded = load_workloads(workload)[0]
        except InputError:
            # A job need have no size of its own.
            loaded = load_workloads(workload, shapes[0] or None)[0]
        found = [(name, e) for name, e in found if _as_described(loaded, e)]
    if not found:
        names = ", ".join(dict.fromkeys(repr(name) for name, _ in every)) or "none"
        raise InputError(f"No problem of the export matches. It has: {names}.")
    ranks = {about["rank"] for _, about in found}
    for shape in (each for each in shapes if len(each) not in ranks):
        given = f"{format_shape(shape)} does not fit. " * bool(shape)
        raise InputError(f"{given}Give shapes of rank {' or '.join(map(str, sorted(ranks)))}.")
    return [(name, about) for name, about in found if about["rank"] in map(len, shapes)]


def _as_described(workload: Workload, about: Mapping[str, Any]) -> Workload | None:
    """The workload as it was tuned, or None if the export speaks of another."""
    stored = Problem(about["workload"], (), about["dtype"], about["options"])
    if workload.problem.workload != stored.workload:
        return None
    found = workload.unchecked() if about["checked_against"] == "unchecked" else workload.runnable()
    backend = load_backend(about["backend"])
    is_ours = found.is_stored_as(stored, about["variant"]) and backend.accepts(found)
    return found.with_any_default() if is_ours else None


def _listers(
    about: Mapping[str, Any], shapes: Sequence[Shape], given: WorkloadLike | None
) -> Listers:
    """A function's arguments decide which devices it can run on."""
    if given is None or not load_backend(about["backend"]).calls_users_code:
        return {}
    shape = next(each for each in shapes if len(each) == about["rank"])
    return listers_for(_workload(about, shape, given, None), [about["backend"]])


def _device(backend: str, request: str | int | None, listers: Listers) -> Device:
    listing = discover([backend], listers)
    if not listing.devices:
        raise UnavailableError(
            "\n".join(listing.unavailable.values()) or f"{backend} has no device."
        )
    return select_devices(listing.devices, request, None)[0]


def _workload(
    about: Mapping[str, Any], shape: Shape, given: WorkloadLike | None, db: Location
) -> Workload:
    name = about["workload"]
    if given is None and not about["variant"] and about["dtype"] and name in operation_names():
        return make_operation(name, shape, about["dtype"], about["options"])
    for place in _job_files(name, db) if given is None else [given]:
        for each in load_workloads(place, shape or None, backend=about["backend"]):
            if found := _as_described(each, about):
                return found
    title = f"{name} {about['variant']}".rstrip()
    raise InputError(
        f"Nothing at hand describes {title}. Name its job file, or pass its Kernel or "
        "Function as `workload`."
    )


def _job_files(name: str, db: Location) -> list[str]:
    """Those that are still there, the latest first."""
    with suppress(InputError), Database(db, leave_unchanged=True) as database:
        found = sorted(find_setups(database, Selection(workload=name)), key=lambda e: e.used_at)
        origins = (each.setup.origin for each in reversed(found) if not each.setup.is_recorded)
        return [each for each in dict.fromkeys(origins) if Path(each).is_file()]
    return []


def _check(
    about: Verified,
    answers: Sequence[reading.ExportedChoice],
    workload: Workload,
    device: Device,
    seconds: float | None,
) -> Iterator[Verified]:
    program = load_backend(device.backend).program(workload, device.target, device)
    for answer in answers:
        has_plan = answer.plan is not None
        result = replace(about, config=answer.config, match=answer.match, has_plan=has_plan)
        try:
            config = _legal_config(answer.config, program)
            recipe: Recipe = (
                exported_recipe(program, config, answer.plan)
                if answer.plan and isinstance(program, KernelProgram)
                else program.recipe(config)
            )
        except InputError as error:
            yield replace(result, status="outdated", log=str(error))
            continue
        as_exported = WithRecipes(program, {config_key(config): recipe})
        (outcome,) = check_configs(as_exported, local_group([device]), [config], seconds)
        status, log = _verdict(outcome, is_unchecked=workload.checked_against == "unchecked")
        yield replace(result, config=config, status=status, log=log)


def _verdict(outcome: Checks | CandidateError, *, is_unchecked: bool) -> tuple[str, str]:
    if isinstance(outcome, CandidateError):
        return outcome.status.value, outcome.log
    reason = "No output was compared with anything." if is_unchecked else outcome.unchecked
    return "unchecked" if reason else OK, reason


def _legal_config(exported: Mapping[str, Value], program: Program) -> Config:
    if is_compilers_choice(dict(exported)) and program.default:
        return program.default
    space = program.space
    config = {
        each.name: value
        for each in space.parameters
        for value in each.values
        if str(value) == str(exported.get(each.name))
    }
    if len(config) < len(space.parameters) or config not in space:
        raise InputError("Today's parameters or rules do not allow it here.")
    return space.complete(config)
