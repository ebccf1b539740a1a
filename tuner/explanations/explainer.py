"""Explains one stored winner, with its device if that is here, and otherwise from the database."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from tiletune.backends import load_backend
from tiletune.backends.interface import Program
from tiletune.common.errors import InputError, NoResultError, UnavailableError
from tiletune.common.hashing import fingerprint
from tiletune.db.database import Database
from tiletune.db.queries import setup_trials
from tiletune.db.records import Best, Trial, config_key
from tiletune.db.searches import find_search
from tiletune.db.selectors import find_selector, store_selector
from tiletune.explanations.evidence import Evidence
from tiletune.explanations.measuring import measure_walk
from tiletune.explanations.records import Advice, Explanation, Walk
from tiletune.explanations.walks import Subject, find_origin, make_walk
from tiletune.search.identity import what_changed
from tiletune.search.planning import open_device_of
from tiletune.search.settings import Settings
from tiletune.search.task import TuningTask
from tiletune.spaces.config import Config, Value, format_config, is_compilers_choice
from tiletune.spaces.legality import judge
from tiletune.spaces.objective import parse_objective
from tiletune.spaces.space import Parameter, Space
from tiletune.spaces.workload import Workload
from tiletune.workloads.loading import WorkloadLike, is_built_in, is_from_job, rebuild_workload

_IN_PYTHON = (
    "no file describes it. `tiletune.explain` runs a Kernel or Function if it is passed one."
)
_MISFIT = "the winner does not fit today's parameters and rules. Tune it again."
_CHANGED_SPACE = Advice(
    "changed_space", "The lists or the rules have changed since this walk was timed. Tune again."
)


@dataclass
class Explainer:
    """`given` is the Kernel or Function, if the caller has it. `start` replaces the default.

    Without `reads_any_file`, only jobs are read: a model takes seconds, and a call holds code.
    """

    database: Database
    best: Best
    given: WorkloadLike | None = None
    start: str | Mapping[str, Value] | None = None
    reads_any_file: bool = True

    def measured(self, settings: Settings) -> Explanation:
        """Falls back on what is stored, and says why."""
        if self.best.setup.device_kind == "imported":
            return self.stored()
        walk = self._measure(settings)
        if isinstance(walk, str):
            return replace(self.stored(), reason=walk)
        basis = self._basis(setup_trials(self.database, self.best.setup_id))
        store_selector(self.database, basis, asdict(walk) | {"space": self._space_key})
        return self._explanation(walk, "measured")

    def _explanation(self, walk: Walk, source: Literal["measured", "earlier"]) -> Explanation:
        setup = self.best.setup
        return Explanation(
            **vars(walk), setup=setup, source="recorded" if setup.is_recorded else source
        )

    @property
    def _space_key(self) -> str | None:
        """Advice quotes the lists and the rules, so it is out of date once they change."""
        if not self._program:
            return None
        space = self._program.space
        lists = {each.name: each.values for each in space.parameters}
        return fingerprint(lists, [(each.name, each.reason) for each in space.rules])

    def stored(self, trials: Sequence[Trial] | None = None) -> Explanation:
        """The walk that was measured last, unless there have been trials since."""
        setup = self.best.setup
        trials = setup_trials(self.database, self.best.setup_id) if trials is None else trials
        if document := find_selector(self.database, self._basis(trials)):
            # One that another version wrote may not fit, and the trials serve as well.
            with suppress(ValidationError):
                walk = TypeAdapter(Walk).validate_python(document)
                if self._space_key not in (None, document.get("space")):
                    walk = replace(walk, advice=(_CHANGED_SPACE,), legal=0)
                return self._explanation(walk, "earlier")
        objective = parse_objective(self.best.verdict.objective)
        space = self._program.space if self._program else None
        evidence = Evidence(setup, objective, trials, space)
        subject = self._subject
        for config in filter(None, (subject.start, subject.winner)):
            if not evidence.passed(evidence.point(config)):
                error = InputError if config is subject.start else NoResultError
                raise error(
                    f"No stored trial of {setup.title} with {format_config(config)} passed."
                )
        walk = make_walk(subject, find_origin(subject, evidence), evidence, evidence)
        return Explanation(**vars(walk), setup=setup, source="trials")

    def _basis(self, trials: Sequence[Trial]) -> str:
        verdict = self.best.verdict
        objective = parse_objective(verdict.objective)
        outcomes = {config_key(e.config): objective.value(e.time_ms, e.metrics) for e in trials}
        start = self._start if self.start else None
        key = self.best.setup.key
        return fingerprint("walk", key, verdict.objective, verdict.best_config, start, outcomes)

    @cached_property
    def _workload(self) -> Workload | str:
        """Or else why it is out of reach."""
        setup = self.best.setup
        is_quick = self.given is not None or is_from_job(setup) or is_built_in(setup)
        if not (is_quick or setup.origin):
            return _IN_PYTHON
        if not (is_quick or self.reads_any_file) or setup.device_kind == "imported":
            return "its file was not read."
        try:
            return rebuild_workload(setup, self.given)
        except (InputError, UnavailableError) as error:
            return str(error)

    @cached_property
    def _program(self) -> Program | None:
        """As it is today, if that still has the winner's parameters and allows their values."""
        setup, winner = self.best.setup, self.best.verdict.best_config
        if not isinstance(self._workload, str):
            with suppress(InputError, UnavailableError):
                program = load_backend(setup.backend).program(self._workload, setup.target, None)
                is_default = winner == self.best.verdict.default_config
                if winner in program.space or (is_default and self._has_parameters(program.space)):
                    return program
        return None

    def _has_parameters(self, space: Space) -> bool:
        winner = self.best.verdict.best_config
        return is_compilers_choice(winner) or {*space.names} <= {*winner, *space.implied}

    @cached_property
    def _start(self) -> Config:
        """What the user leaves out is the default's, or with no default the winner's."""
        verdict = self.best.verdict
        default = verdict.default_config
        rest = default if default and not is_compilers_choice(default) else verdict.best_config
        space = self._program.space if self._program else self._space_of_trials(rest)
        legality = judge(space, self.start or {}, rest)
        if not legality.legal:
            raise InputError(f"The walk cannot start there. {legality.explanation}")
        return legality.config

    def _space_of_trials(self, config: Config) -> Space:
        configs = [each.config for each in setup_trials(self.database, self.best.setup_id)]
        return Space(
            tuple(Parameter(n, tuple({e[n]: None for e in configs if n in e})) for n in config)
        )

    @cached_property
    def _subject(self) -> Subject:
        verdict, setup = self.best.verdict, self.best.setup
        default = verdict.default_config
        if not self.best.confirmed and self._program:
            # An interrupted run has no verdict to name it.
            default = self._program.default
        searched, legal = find_search(self.database, self.best.setup_id)
        return Subject(
            winner=verdict.best_config,
            default=default,
            start=self._start if self.start else None,
            searched=searched,
            legal=legal,
            # Only users' kernels and functions have a variant.
            is_editable=bool(setup.variant) or setup.is_recorded,
        )

    def _measure(self, settings: Settings) -> Walk | str:
        """Or else why it cannot be measured."""
        setup, workload = self.best.setup, self._workload
        if isinstance(workload, str):
            return workload
        if not self._program:
            return _MISFIT
        if not self.database.is_writable():
            return f"{self.database.name} is read-only."
        cache = None if setup.timing == "recorded" else setup.timing
        settings = replace(settings, cache=cache, objective=self.best.verdict.objective)
        with open_device_of(setup, workload, settings) as devices:
            if devices is None:
                return f"there is no {setup.device} here."
            try:
                task = TuningTask(workload, devices, settings)
                obstacle = self._obstacle(task)
            except (InputError, UnavailableError) as error:
                return str(error)
            if obstacle:
                return obstacle
            subject = replace(self._subject, default=task.program.default)
            with task.open_for("explain") as run:
                return measure_walk(run, subject)

    def _obstacle(self, task: TuningTask) -> str | None:
        """Why this task would not measure what was tuned."""
        setup, today = self.best.setup, task.identity.find(self.database)
        if task.devices.device.is_interpreter:
            return "an interpreter's times say nothing of a config."
        if not task.identity.admits(self.best.verdict.best_config):
            return _MISFIT
        if today.key == setup.key:
            return None
        is_same_otherwise = replace(today, source_hash=setup.source_hash).key == setup.key
        if is_same_otherwise and load_backend(setup.backend).read_again:
            return "it was timed on inputs that its file does not hold."
        return f"there has been a change of {what_changed(setup, today)}. Tune it again."
