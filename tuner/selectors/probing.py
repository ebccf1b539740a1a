"""Checks a family's configs on the device, at shapes that were not tuned. Nothing is timed."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from tiletune.backends.interface import CandidateError, Program
from tiletune.common.errors import BaselineError, MachineError, StorageError, UnavailableError
from tiletune.db.database import Database
from tiletune.db.probes import Probe, store_probes
from tiletune.execution.executor import DeviceGroup
from tiletune.search.checking import check_configs
from tiletune.selectors.guards import allows
from tiletune.selectors.probe_costs import ProbeCosts
from tiletune.selectors.probe_record import ProbeRecord
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Checks, Status
from tiletune.spaces.shapes import Shape, format_shape
from tiletune.spaces.workload import KernelWorkload

log = logging.getLogger("tiletune")


class Prober:
    def __init__(
        self, database: Database, record: ProbeRecord, devices: DeviceGroup, timeout: float | None
    ) -> None:
        self._database, self._record = database, record
        self._devices, self._timeout = devices, timeout
        self._costs = ProbeCosts(record.tuned, lambda e: self._program(e).problem_loader("warm"))
        self._base = min(record.tuned, key=math.prod)

    def _program(self, shape: Shape) -> Program:
        return self._record.program_of(self._record.workload_at(shape), self._devices.device)

    def probe(
        self, configs: Sequence[Config], *, seconds: float = math.inf, first_seconds: float = 0
    ) -> None:
        """Until nothing more is to be learnt, or the next shape may not be done within `seconds`.

        `first_seconds` is the guess for one shape, before any has been probed.
        """
        end, longest, largest = time.monotonic() + seconds, first_seconds, math.prod(self._base)
        self._record.forget_untried()
        while due := self._due(configs):
            # The shapes that most configs wait for come first, and among those the cheapest.
            shape = min(due, key=lambda each: (-len(due[each]), math.prod(each)))
            start = time.monotonic()
            if start + longest * max(math.prod(shape) / largest, 1) > end:
                return
            found = self._at(shape, due[shape])
            store_probes(self._database, self._record.family.winners[0].setup_id, found)
            self._record.add(found)
            longest = max(longest, time.monotonic() - start)
            largest = max(largest, math.prod(shape))

    def _due(self, configs: Sequence[Config]) -> dict[Shape, list[Config]]:
        due: dict[Shape, list[Config]] = {}
        for config in configs:
            for shape in self._record.due(config):
                due.setdefault(shape, []).append(config)
        return due

    def _at(self, shape: Shape, configs: Sequence[Config]) -> list[Probe]:
        try:
            if not (reason := self._why_not(shape)):
                return self._check(shape, self._program(shape), configs)
        except (MachineError, UnavailableError, StorageError) as error:
            # Memory may lack for a large shape. At any other the machine is at fault.
            if not self._costs.is_large(shape):
                raise
            reason = str(error)
        # The user's own code may raise anything at a size that it did not expect.
        except Exception as error:
            reason = str(error) or type(error).__name__
        return [Probe(shape, config, None, reason) for config in configs]

    def _why_not(self, shape: Shape) -> str:
        for axis in self._fixed_axes:
            if all(shape[axis] != each[axis] for each in self._record.tuned):
                return "Its arrays and scalars stay the same when the size changes."
        if self._record.workload_at(self._base).makes_data_on_device and self._costs.is_large(
            shape
        ):
            return "It is far from the tuned shapes, and the size of its data is not known."
        return "" if self._costs.allows(shape) else "Its data would take too much time or memory."

    @cached_property
    def _fixed_axes(self) -> list[int]:
        """A probe along one of these would pass without showing anything."""
        fixed, base = [], self._base
        for axis, extent in enumerate(base):
            other = (*base[:axis], extent // 2 or 2, *base[axis + 1 :])
            with suppress(Exception):
                fixed += [axis] * (self._arguments(base) == self._arguments(other))
        return fixed

    def _arguments(self, shape: Shape) -> list[object]:
        workload = self._record.workload_at(shape)
        program = self._record.program_of(workload)
        if not (isinstance(workload, KernelWorkload) and program.default and program.launch_plan):
            return [shape]
        values = program.space.complete(program.default, hidden=True)
        plan, data = program.launch_plan(values), workload.config_data(values)
        buffers = [*workload.buffers(), *(data.own.buffers if data and data.own else ())]
        passed = (each for launch in (plan.launches if plan else ()) for each in launch.arguments)
        return [*(e.shape for e in buffers), *(e for e in passed if isinstance(e, np.generic))]

    def _check(self, shape: Shape, program: Program, configs: Sequence[Config]) -> list[Probe]:
        legal = [each for each in configs if allows(program.space, each)]
        found = [
            Probe(shape, e, None, "The rules refuse it there.") for e in configs if e not in legal
        ]
        if not legal:
            return found
        log.info("Checking %d configs at %s, which was not tuned.", len(legal), format_shape(shape))
        try:
            outcomes = check_configs(program, self._devices, legal, self._timeout)
        except BaselineError as error:
            outcomes = [CandidateError(Status.RUNTIME_FAILED, str(error))] * len(legal)
        is_checked = not self._record.family.setup.is_unchecked
        for config, outcome in zip(legal, outcomes, strict=True):
            key = program.plan_hash(config)
            if not isinstance(outcome, Checks):
                found.append(
                    Probe(shape, config, outcome.status, outcome.log, key, outcome.mismatch)
                )
            elif outcome.unchecked and is_checked:
                found.append(Probe(shape, config, None, outcome.unchecked))
            else:
                found.append(Probe(shape, config, Status.OK, key=key))
        return found
