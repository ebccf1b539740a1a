"""Ranks the configs for a call that has no stored winner, by what other calls have shown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from math import prod

from tiletune.db.outcomes import is_dangerous
from tiletune.db.records import Setup, Trial, config_key
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Judged, Status
from tiletune.spaces.shapes import Shape
from tiletune.triton.records import CallRecords
from tiletune.workloads.triton_calls import coverage
from tiletune.workloads.triton_calls.signatures import AXES


@dataclass
class Unstored:
    """What only this process knows of a kernel. All is by the key of a setup.

    `checks` are the trials that were not timed. `captured` are the configs that graphs hold.
    """

    checks: dict[str, tuple[Setup, Sequence[Trial]]] = field(default_factory=dict)
    captured: dict[str, Config] = field(default_factory=dict)


def distinct(configs: Iterable[Config]) -> list[Config]:
    return list({config_key(each): each for each in configs}.values())


def _has_failed(trial: Judged) -> bool:
    """One that does not build is passed over when it is launched."""
    return trial.status not in (Status.OK, Status.COMPILE_FAILED)


class Guesses:
    """`incumbent` is the config of the call's Triton key."""

    def __init__(self, records: CallRecords, incumbent: Config | None, unstored: Unstored) -> None:
        self._records, self._incumbent, self._unstored = records, incumbent, unstored
        self._shape = records.setup.problem.shape

    @cached_property
    def _checks(self) -> list[tuple[Setup, Trial]]:
        own = self._records.setup
        return [
            (setup, trial)
            for setup, trials in [*self._unstored.checks.values()]
            if (setup.device, setup.kernel_hash) == (own.device, own.kernel_hash)
            for trial in trials
        ]

    @cached_property
    def failures(self) -> list[Judged]:
        """Of any call of the kernel."""
        found: Iterable[Judged] = chain(self._records.failures, (e for _, e in self._checks))
        return list(filter(_has_failed, found))

    def _open(self, configs: Iterable[Config | None]) -> list[Config]:
        """Those that are legal for this call, and have not failed for it."""
        own, space = self._records.own, self._records.workload.choices.space
        barred = {config_key(each.config) for each in own.trials if _has_failed(each)}
        return [
            e for e in distinct(filter(None, configs)) if config_key(e) not in barred and e in space
        ]

    @cached_property
    def keyed(self) -> list[Config]:
        """Those that are launched under the call's key already."""
        return self._open([self._incumbent, self._unstored.captured.get(self._records.setup.key)])

    @cached_property
    def all(self) -> list[Config]:
        """The likeliest winner is first."""
        records = self._records
        listed = records.workload.choices.listed
        return self._open([*self.keyed, *records.own.passed, *records.predict(), *listed])

    @property
    def checked(self) -> list[Config]:
        """Those that have passed this process's own check of the call."""
        _, trials = self._unstored.checks.get(self._records.setup.key, (None, ()))
        passed = [each.config for each in trials if each.status is Status.OK]
        return [each for each in self.all if each in passed]

    def unblemished(self, *, even_wrong: bool = False) -> list[Config]:
        """Less those that did harm for another call, or were wrong, unless they passed for this."""
        held = (each for each in self.failures if is_dangerous(each) or not even_wrong)
        barred, passed = {config_key(each.config) for each in held}, self._records.own.passed
        return [each for each in self.all if each in passed or config_key(each) not in barred]

    @cached_property
    def _passed_at(self) -> dict[str, set[Shape]]:
        axes = self._records.setup.problem.options.get(AXES)
        checked = ((setup, e.config) for setup, e in self._checks if e.status is Status.OK)
        shapes: dict[str, set[Shape]] = {}
        for setup, config in chain(self._records.passes_of(self.all), checked):
            if setup.problem.options.get(AXES) == axes:
                shapes.setdefault(config_key(config), set()).add(setup.problem.shape)
        return shapes

    def passed_at(self, config: Config) -> set[Shape]:
        return self._passed_at.get(config_key(config), set())

    def conditions(self, config: Config) -> list[coverage.TileCondition]:
        return coverage.conditions(config, self.passed_at(config), len(self._shape))

    def doubts(self, config: Config) -> int:
        return coverage.doubts(self.conditions(config), self._shape)

    def safest(self, configs: Sequence[Config]) -> list[Config]:
        """For a launch that nothing checks. Those that have never passed keep their order."""
        known = [*self.keyed, *self._records.own.passed]

        def risk(config: Config) -> tuple[int, ...]:
            if config in known:
                return (0,)
            shapes = self.passed_at(config)
            return (1, self.doubts(config), -coverage.variety(shapes)) if shapes else (2,)

        return sorted(configs, key=risk)

    def baselines(self, configs: Sequence[Config]) -> list[Config]:
        """To compare the first of `configs` with. One with the same tiles would share its bugs."""
        first, passed = configs[0], self._records.own.passed
        blemished = {config_key(each.config) for each in self.failures}

        def risk(config: Config) -> tuple[int, ...]:
            tiles = coverage.tiles(config)
            return (
                config not in passed,
                config_key(config) in blemished,
                config == first,
                tiles == coverage.tiles(first),
                self.doubts(config),
                -coverage.variety(self.passed_at(config)),
                prod(tiles),
            )

        return sorted(configs, key=risk)
