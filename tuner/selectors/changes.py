"""Finds out whether a kernel has changed since a winner was verified. This needs no device."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from tiletune.backends import find_backend, load_backend
from tiletune.backends.interface import Device
from tiletune.common.errors import InputError, NoResultError, UnavailableError
from tiletune.db.database import Database
from tiletune.db.lineages import keyed_trials
from tiletune.db.queries import Selection, find_setups
from tiletune.db.records import Best, Setup
from tiletune.search.identity import Identity
from tiletune.selectors.run_history import setups_before_last_edit
from tiletune.spaces.shapes import Shape
from tiletune.spaces.workload import KernelWorkload, Workload
from tiletune.workloads.loading import WorkloadLike, load_workloads, rebuild_workload


class State(Enum):
    UNCHANGED = auto()
    CHANGED = auto()
    # The stored keys prove nothing either way.
    UNCERTAIN = auto()
    # The kernel is defined in Python and was not passed, or its file is gone or describes another.
    NOT_AVAILABLE = auto()


class Finding(NamedTuple):
    state: State
    reason: str = ""


_DIFFERENT_KEYS = Finding(
    State.CHANGED,
    "its source, launch, inputs, expected outputs or tolerance changed after it was tuned. "
    "Tune it again.",
)
_EDITED_AT_ANOTHER_SHAPE = Finding(
    State.CHANGED,
    "the kernel has since been changed and tuned at another shape. Tune it again at this one.",
)
_NO_KEYS = Finding(
    State.UNCERTAIN,
    "its results do not record what was built and launched. Tune it again.",
)
_NOT_REPEATABLE = Finding(
    State.UNCERTAIN,
    "its inputs or expected outputs differ from run to run, which would hide an edit. "
    "Seed them, and tune it again.",
)


@dataclass
class ChangeDetector:
    """`given` is the Kernel or job file that the caller passed, if any.

    `just_tuned` is a workload that this process has tuned. Its data need not be made again.
    """

    database: Database
    given: WorkloadLike | None = None
    just_tuned: Workload | None = None
    _findings: dict[int, Finding] = field(default_factory=dict, init=False)
    _before_last_edit: dict[str, set[int]] = field(default_factory=dict, init=False)

    def check(self, best: Best) -> Finding:
        """Runs a user's reference, once for each setup.

        Raises the InputError of a file that exists and does not load.
        """
        if best.setup_id not in self._findings:
            finding = self._examine(best)
            if finding.state is State.NOT_AVAILABLE and self.predates_edit(best):
                finding = _EDITED_AT_ANOTHER_SHAPE
            self._findings[best.setup_id] = finding
        return self._findings[best.setup_id]

    def predates_edit(self, best: Best) -> bool:
        """A quick inference from the stored runs, which loads nothing."""
        name = best.setup.problem.workload
        if name not in self._before_last_edit:
            self._before_last_edit[name] = setups_before_last_edit(self.database, name)
        return best.setup_id in self._before_last_edit[name]

    def _compare(self, best: Best, workload: Workload) -> Finding:
        """Compares the keys of the stored trials with those that this workload gives."""
        setup = best.setup
        if setup.origin and load_backend(setup.backend).read_again:
            # A change would have renamed the problem, and the keys cover inputs outside the file.
            return Finding(State.UNCHANGED)
        identity = _identity(setup, workload)
        if identity.matches(self.database, best.setup_id):
            return Finding(State.UNCHANGED)
        again = _identity(setup, rebuild_workload(setup, self.given))
        return _DIFFERENT_KEYS if again.shared_hash == identity.shared_hash else _NOT_REPEATABLE

    def _examine(self, best: Best) -> Finding:
        setup = best.setup
        if setup.is_recorded:
            return Finding(State.UNCHANGED)
        if not any(each.key for each in keyed_trials(self.database, best.setup_id)):
            return _NO_KEYS
        if find_backend(setup.backend) is None:
            return Finding(State.NOT_AVAILABLE)
        has_file = self.given is None and Path(setup.origin).is_file()
        try:
            workload = self._workload(setup)
        except UnavailableError:
            return Finding(State.NOT_AVAILABLE)
        except InputError as error:
            if not has_file:
                return Finding(State.NOT_AVAILABLE)
            return self._explain(setup, error, with_data=False)
        try:
            return self._compare(best, workload)
        except (InputError, NoResultError) as error:
            return self._explain(setup, error, with_data=True) if has_file else _unusable(error)

    def _workload(self, setup: Setup) -> Workload:
        if self.just_tuned and self.just_tuned.problem == setup.problem:
            return self.just_tuned
        return rebuild_workload(setup, self.given)

    def _explain(self, setup: Setup, error: Exception, *, with_data: bool) -> Finding:
        """Why a file no longer gives this setup's workload. Raises if the file is broken."""
        today = require_loadable(setup, with_data=with_data)
        if not today.is_users_kernel:
            return Finding(State.NOT_AVAILABLE)
        name, variant = today.problem.workload, today.variant
        if name == setup.problem.workload and today.has_variant(setup.variant):
            return _unusable(error)
        from_file = find_setups(self.database, Selection(workload=setup.origin))
        if any((e.setup.problem.workload, e.setup.variant) == (name, variant) for e in from_file):
            # Editing a job's defines between runs is the way to tune several variants with it.
            return Finding(State.NOT_AVAILABLE)
        return Finding(
            State.CHANGED,
            f"{setup.origin} now describes {name} {variant}, which has no results. Tune it again.",
        )


def left_out(best: Best, reason: str) -> str:
    return f"Left out {best.setup.title} on {best.setup.device}: {reason}"


def require_loadable(setup: Setup, *, with_data: bool) -> Workload:
    """Loads a setup's file, or raises the file's own InputError. `with_data` runs its reference.

    The file's own size comes first, since it need not support every shape that was once tuned.
    """
    with suppress(InputError):
        return _load(setup, None, with_data)
    return _load(setup, setup.problem.shape or None, with_data)


def _load(setup: Setup, shape: Shape | None, with_data: bool) -> Workload:
    found = load_workloads(setup.origin, shape, backend=setup.backend)
    if not found:
        raise InputError(f"{setup.origin} no longer describes {setup.title}.")
    workload = found[0].runnable()
    if workload.is_users_kernel and isinstance(workload, KernelWorkload):
        # A job's arguments and reference are not read before they are needed.
        _ = workload.case() if with_data else workload.buffers()
    return workload


def _identity(setup: Setup, workload: Workload) -> Identity:
    """A program for a device may differ from one without, so this describes the setup's."""
    device = Device(
        backend=setup.backend,
        index=0,
        name=setup.device,
        kind=setup.device_kind,
        driver=setup.driver,
        target=setup.target,
    )
    program = load_backend(setup.backend).program(workload, setup.target, device)
    return Identity(workload, program, replace(setup, checked_against=workload.checked_against))


def _unusable(error: Exception) -> Finding:
    return Finding(State.CHANGED, f"it no longer runs at this shape. {error}")
