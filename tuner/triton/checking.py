"""Checks a call's predicted configs on copies until one passes. It times and stores nothing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from tiletune.backends.interface import Candidate, CandidateError, Device
from tiletune.backends.triton.backend import TritonProgram
from tiletune.backends.triton.contents import Contents, Live
from tiletune.backends.triton.packing import PackedCall, pack
from tiletune.backends.triton.tensors import WHOLE_STORAGE
from tiletune.backends.triton.workload import TritonWorkload
from tiletune.db.outcomes import harmful_configs, is_dangerous
from tiletune.db.records import Trial, config_key
from tiletune.execution.executor import DeviceGroup
from tiletune.execution.groups import unprotected_group
from tiletune.search.history import as_failed
from tiletune.search.settings import Settings
from tiletune.spaces.config import Config, format_config
from tiletune.spaces.outcomes import Status
from tiletune.triton.guesses import Guesses, distinct
from tiletune.triton.live_calls import LiveCall
from tiletune.triton.measuring import CallTuner, CannotTryError, NoRoomError
from tiletune.triton.room import Room


class CallChecker(CallTuner):
    """After `measure`, `trials` has the outcomes, and `dispute` any that nothing could settle.

    `blindness` says why a pass shows nothing about the numbers, if it does not.
    """

    def __init__(self, live: LiveCall, device: Device, guesses: Guesses) -> None:
        super().__init__(live, device)
        self._guesses = guesses
        # A config that failed for another call may be right for this one, and here it is checked.
        self._order = distinct([*guesses.keyed, *guesses.unblemished(), *guesses.all])
        self.trials: list[Trial] = []
        self.dispute = self.blindness = ""

    @property
    def passed(self) -> list[Config]:
        """The likeliest winner first."""
        return [each for each in self._order if self._status(each) is Status.OK]

    def _status(self, config: Config) -> Status | None:
        return next((each.status for each in self.trials if each.config == config), None)

    @property
    def _has_failed(self) -> bool:
        return not self.passed

    def _prepare(self) -> None:
        pass

    def _shared_work(self) -> list[str]:
        return []

    def _here(self, circumstances: Sequence[str]) -> None:
        """Never on the caller's own tensors, where a check could do the harm that it looks for."""
        harmful = harmful_configs(self._guesses.failures)
        self._order = [each for each in self._order if config_key(each) not in harmful]
        # A kernel may reach far beyond its slices, and a fault here would end the caller's job.
        packed, layout = pack(self._live.call, margin=WHOLE_STORAGE, in_place=True)
        if self._foreign or self.effects.written - packed.arguments.keys() or not self._order:
            raise CannotTryError(f"It cannot be checked on copies. {self.unprotected}")
        if not Room(layout, self._written(packed)).for_copies():
            raise NoRoomError("There is no room for copies of the arguments.")
        contents = [Live(layout.memory(number)) for number in range(len(layout.regions))]
        with self._live.sole_use_of_interpreter:
            self._search(packed, contents, unprotected_group(self._device))

    def _search(
        self, packed: PackedCall, contents: Sequence[Contents], devices: DeviceGroup
    ) -> None:
        plain, order = self._live.workload, self._order
        workload: TritonWorkload | None = replace(
            plain,
            choices=replace(plain.choices, listed=order),
            baselines=order if plain.signature.has_reference else self._guesses.baselines(order),
            pack=lambda: packed,
            contents=lambda: contents,
        )
        self.trials, self.dispute = [], ""
        while workload and not workload.dispute:
            if workload.has_new_answer:
                self.trials = list(filter(_needs_no_answer, self.trials))
            self._check_against_a_baseline(workload, devices)
            workload = workload.reconsidered(self.trials)
        self.dispute = workload.dispute if workload else self._outvoted()

    def _check_against_a_baseline(self, workload: TritonWorkload, devices: DeviceGroup) -> None:
        """The baseline is checked first, since a runner silently replaces one that does harm."""
        # With no reference, the baseline's own pass shows only that it does no harm.
        enough = 1 if workload.signature.has_reference else 2
        for place, baseline in enumerate(workload.baselines):
            if self._status(baseline) not in (None, Status.OK):
                continue
            rest = replace(workload, baselines=workload.baselines[place:])
            with self._checks(rest, devices) as passes:
                if passes(baseline):
                    for config in workload.starts:
                        passes(config)
                    any(passes(each) and len(self.passed) >= enough for each in self._order)
                    return

    @contextmanager
    def _checks(
        self, workload: TritonWorkload, devices: DeviceGroup
    ) -> Iterator[Callable[[Config], bool]]:
        program = TritonProgram(workload, self._device.target, self._device)
        timeout = Settings(timeout=self._live.options.timeout).timeout_seconds
        with closing(devices.open_executor(program.problem_loader("cold"), timeout)) as executor:

            def passes(config: Config) -> bool:
                if self._status(config) is None:
                    recipe, trial = program.recipe(config), Trial(config=config, status=Status.OK)
                    built = executor.build(recipe).result().outcome
                    if isinstance(built, CandidateError):
                        self.trials.append(as_failed(trial, built))
                    elif isinstance(
                        checks := executor.check(Candidate(recipe, built)).result(), CandidateError
                    ):
                        self.trials.append(as_failed(trial, checks))
                    else:
                        self.trials.append(trial)
                        self.blindness = checks.unchecked
                return self._status(config) is Status.OK

            yield passes

    def _outvoted(self) -> str:
        """Tiles that all miss the same remainder agree, so their majority is no evidence."""
        guesses = self._guesses
        if self._live.workload.signature.has_reference or not all(map(guesses.doubts, self.passed)):
            return ""
        for trial in self.trials if self.passed else ():
            differs = trial.mismatch and trial.mismatch.kind == "values"
            if differs and guesses.passed_at(trial.config) and not guesses.doubts(trial.config):
                return (
                    f"Its configs disagree. Most differ from {format_config(trial.config)}, but "
                    f"unlike it they have never passed at a size like this one. {trial.mismatch}"
                )
        return ""

    @property
    def undecided(self) -> list[Config]:
        """Those that a dispute is between, the likeliest to be right first."""
        ran = [e.config for e in self.trials if not _needs_no_answer(e)]
        return sorted(ran, key=self._guesses.doubts)


def _needs_no_answer(trial: Trial) -> bool:
    """Whether it has failed, whichever config is right."""
    return is_dangerous(trial) or trial.status is Status.COMPILE_FAILED
