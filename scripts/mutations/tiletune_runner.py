"""Tunes a job with tiletune at its default checks, and reads the verdicts from its database."""

import tiletune
from mutations.jobs import Job
from mutations.outcomes import Tuning

_DB = "tiletune.db"


def tune(job: Job) -> Tuning:
    result = tiletune.tune(job.workload(), backend="opencl", sampler="exhaustive", db=_DB)
    in_order = sorted(tiletune.trials(db=_DB), key=lambda trial: trial.id)
    latest = {trial.config["variant"]: trial for trial in in_order}
    for trial in latest.values():
        # A mutant that does not build would be rejected without any check having worked.
        if trial.status == "compile_failed":
            raise RuntimeError(f"The case does not build: {trial.log}")
    rejected = {variant: trial.log for variant, trial in latest.items() if trial.status != "ok"}
    return Tuning(result.best and result.best.config["variant"], rejected, result.measured)
