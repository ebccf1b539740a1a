"""Races what an entry of a spec configures against the same with no spec."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tiletune.backends.interface import CandidateError
from tiletune.backends.iree.compiler import compile_module
from tiletune.backends.iree.model.reading import Model
from tiletune.backends.iree.program import IreeProgram
from tiletune.backends.iree.readback import read_dispatches
from tiletune.execution.estimates import Estimate
from tiletune.execution.executor import DeviceGroup
from tiletune.iree.examples import Example
from tiletune.iree.racing import NoBaselineError, race_against_compiler
from tiletune.spaces.config import COMPILERS_CHOICE
from tiletune.spaces.outcomes import TIME_LABELS, Status
from tiletune.spaces.targets import Target

# Two builds that do the same work can differ by this much, from where they lie in memory.
_LEVEL = 1.02


@dataclass(frozen=True, kw_only=True)
class EntryTime:
    """`at` names dispatches, or an example. `interval` is the 95% interval of the speed-up."""

    at: str
    status: Literal["faster", "level", "slower", "wrong", "fails", "not timed"]
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    log: str = ""

    @property
    def ok(self) -> bool:
        return self.status in ("faster", "level")


@dataclass(frozen=True)
class EntryTimer:
    spec: str
    target: Target
    devices: DeviceGroup

    @property
    def device_label(self) -> str:
        return f"{self.devices.device.name} ({TIME_LABELS[self.devices.device.kind]})"

    def at_examples(self, examples: Sequence[Example], flags: Sequence[str]) -> Iterator[EntryTime]:
        for each in examples:
            program = replace(each.program(self.target, for_timing=True), flags=tuple(flags))
            yield self._timed(str(each), program)

    def in_model(self, model: Model, dispatches: Sequence[str]) -> Iterator[EntryTime]:
        """Dispatches are cut out of the model, so that one entry's loss is not hidden by a gain."""
        for group in model.groups:
            own = tuple(each for each in group.executables if each.name in dispatches)
            if not own:
                continue
            at = own[0].name + f" and {len(own) - 1} more" * (len(own) > 1)
            if group.lacks_sizes:
                yield EntryTime(at=at, status="not timed", log="Its sizes need --input.")
            else:
                alone = replace(group, executables=own)
                yield self._timed(at, alone.iree_program(self.target, self.devices.device))
        for each in (each for each in model.skipped if each.name in dispatches):
            log = f"It cannot be run alone: {each.reason}."
            yield EntryTime(at=each.name, status="not timed", log=log)

    def _timed(self, at: str, program: IreeProgram) -> EntryTime:
        recipe = replace(program.recipe(COMPILERS_CHOICE), whole_spec=self.spec)
        try:
            if self._configs(program, self.spec) == self._configs(program, None):
                return EntryTime(
                    at=at, status="not timed", log="Alone, the spec leaves it as it is."
                )
            (outcome,) = race_against_compiler(program, [recipe], self.devices)
            # One disturbed race should not fail a job.
            if isinstance(outcome, Estimate) and _status(outcome) == "slower":
                (outcome,) = race_against_compiler(program, [recipe], self.devices)
        except NoBaselineError as error:
            return EntryTime(at=at, status="not timed", log=str(error))
        except CandidateError as error:
            outcome = error
        if isinstance(outcome, CandidateError):
            is_wrong = outcome.status is Status.WRONG_RESULT
            return EntryTime(
                at=at, status="wrong" if is_wrong else "fails", log=outcome.log.strip()
            )
        speedup = math.exp(outcome.log)
        return EntryTime(at=at, status=_status(outcome), speedup=speedup, interval=outcome.interval)

    def _configs(self, program: IreeProgram, spec: str | None) -> list[tuple[str, ...]]:
        built = compile_module(
            program.module, self.target, spec=spec, flags=program.flags, configure_only=True
        )
        return [each.configs for each in read_dispatches(built.configured)]


def _status(speedup: Estimate) -> Literal["faster", "level", "slower"]:
    low, high = speedup.interval
    return "faster" if low > _LEVEL else "slower" if high < 1 / _LEVEL else "level"
