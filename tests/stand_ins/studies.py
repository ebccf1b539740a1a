"""Runs the real tuning task with an executor that compiles nothing and makes its times up."""

from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache

import tiletune
from tiletune.backends.interface import Artifact, Candidate, LoadedKernel, LoadedProblem
from tiletune.db.database import Database
from tiletune.db.probes import Probe, store_probes
from tiletune.db.queries import Selection
from tiletune.execution.builder import Build
from tiletune.execution.executor import DeviceGroup, InlineExecutor
from tiletune.search.planning import read_request
from tiletune.search.task import TuningTask
from tiletune.selectors.families import find_families
from tiletune.selectors.probe_record import ProbeRecord
from tiletune.spaces.outcomes import Status


def _candidate(recipe):
    return Candidate(recipe, Artifact(files={"key": recipe.key.encode()}, binary_name="key"))


@dataclass
class _Kernel(LoadedKernel):
    time_ms: float

    def launch(self):
        return self.time_ms

    def checked_launch(self):
        return self.time_ms, ()


@dataclass
class _Problem(LoadedProblem):
    fastest: str

    def load(self, candidate):
        return _Kernel(1.0 if candidate.digest == self.fastest else 2.0)


class _Executor(InlineExecutor):
    def build(self, recipe):
        built = Future()
        built.set_result(Build(_candidate(recipe).artifact, 0.0))
        return built


@cache
def _device(backend):
    return tiletune.devices(backend).devices[0]


def tune_unmeasured(workload, *, shape=None, backend="opencl", device=None, **settings):
    """Tries up to eight legal configs. All of them pass, and the default wins."""
    settings = {"backend": backend, "sampler": "random", "budget": 8, **settings}
    (loaded,), settings = read_request(workload, [shape], None, None, settings)
    device = device or _device(backend)

    def open_executor(_load_problem, _timeout):
        default = _candidate(task.program.recipe(task.program.default))
        return _Executor(device, lambda _: _Problem(default.digest))

    task = TuningTask(loaded, DeviceGroup(device, open_executor), settings)
    return task.tune(settings.start_budget())


def pass_probes(given=None):
    """Stores a pass for each probe that a config of a stored winner is due, and runs none."""
    with Database(None) as database:
        for family in find_families(database, Selection()):
            verdicts = [each.verdict for each in family.winners]
            configs = [e for v in verdicts for e in (v.best_config, v.default_config)]
            record = ProbeRecord(database, family, given, configs)
            for config in configs:
                while shapes := record.due(config):
                    found = [_passed(record, shape, config) for shape in shapes]
                    store_probes(database, family.winners[0].setup_id, found)
                    record.add(found)


def _passed(record, shape, config):
    program = record.program_of(record.workload_at(shape))
    if config not in program.space:
        return Probe(shape, config, None)
    return Probe(shape, config, Status.OK, key=program.plan_hash(config))


def count_reused(workload, **request):
    """As `tune_unmeasured`. Returns how many of the trials were stored already."""
    result = tune_unmeasured(workload, **request)
    return len(result.trials) - result.measured
