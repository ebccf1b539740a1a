"""Finds a workload's setup as `tune` does, and fills it with made-up times in place of a search."""

from functools import cache

import tiletune
from tiletune.db.database import Database
from tiletune.db.records import Trial, Verdict
from tiletune.db.run_writer import RunWriter
from tiletune.execution.groups import local_group
from tiletune.search.planning import read_request
from tiletune.search.task import TuningTask
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.outcomes import Status


@cache
def _devices(backend):
    return tiletune.devices(backend).devices[:1]


def pretend_to_tune(workload, *, shape=None, backend="opencl", db=None):
    """Gives a trial to each of up to eight legal configs. Returns how many were stored already."""
    (loaded,), settings = read_request(workload, [shape], None, None, {"backend": backend})
    study = TuningTask(loaded, local_group(_devices(backend), None), settings)
    with Database(db, create=True) as database:
        identity, legal = study.identity, enumerate_legal(study.program.space)
        about = {"sampler": "test", "seed": 0, "budget": None, "trial_key": identity.trial_key}
        writer = RunWriter(database, identity.claim(database), **about)
        reused = [each for each in writer.earlier_trials() if identity.admits(each.config)]
        for place, config in enumerate(legal.sample(min(legal.count, 8), seed=0)):
            writer.add_trial(Trial(config=config, status=Status.OK, time_ms=2.0 + place))
        writer.add_verdict(Verdict(best_config=study.program.default, best_ms=1.0))
        writer.end("finished")
    return len(reused)
