"""Prints the milliseconds that a trial of a recorded table costs.

Usage: trial_cost.py TABLE random|gp optuna|inline|children

A replayed trial takes no time, so all that is measured is the tuner's own. `children` sends the
trials through child processes, the artifact cache and the device's lock, as a real backend does.
`optuna` only asks and tells the same kind of sampler, in a study in memory.
"""

import sys
import time
from inspect import Parameter, Signature
from pathlib import Path

import optuna
from optuna.distributions import CategoricalDistribution

import tiletune
from tiletune.backends.replay.reading import load
from tiletune.execution import groups
from tiletune.execution.executor import LocalExecutor, default_jobs

# Child processes are replaced every 250 trials, so the measured trials pay for one such start.
_SKIPPED, _MEASURED = 50, 250


def _tiletune_stamps(recording, sampler: str, uses_children: bool) -> list[float]:
    if uses_children:
        groups.InlineExecutor = lambda device, load_problem: LocalExecutor(
            [device], load_problem, jobs=default_jobs(), timeout=None
        )
    stamps: list[float] = []
    tiletune.tune(
        recording,
        budget=_SKIPPED + _MEASURED,
        sampler=sampler,
        progress=lambda _: stamps.append(time.perf_counter()),
    )
    return stamps


def _optuna_stamps(recording, sampler: str) -> list[float]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    names = list(recording.rows[0].config)
    times = {tuple(row.config[name] for name in names): row.time_ms for row in recording.rows}
    values = {name: sorted({row.config[name] for row in recording.rows}) for name in names}
    distributions = {name: CategoricalDistribution(each) for name, each in values.items()}

    def is_recorded(*config) -> bool:
        return config in times

    is_recorded.__signature__ = Signature(Parameter(n, Parameter.POSITIONAL_ONLY) for n in names)
    if sampler == "gp":
        chosen = tiletune.LegalSetSampler(values, constraints=[is_recorded], seed=0)
    else:
        chosen = optuna.samplers.RandomSampler(seed=0)
    study, stamps = optuna.create_study(sampler=chosen), []
    for _ in range(_SKIPPED + _MEASURED):
        trial = study.ask(distributions)
        time_ms = times.get(tuple(trial.params[name] for name in distributions))
        study.tell(trial, time_ms, None if time_ms else optuna.trial.TrialState.PRUNED)
        stamps.append(time.perf_counter())
    return stamps


if __name__ == "__main__":
    table, sampler, mode = sys.argv[1:]
    recording = load(Path(table))[0]
    if mode == "optuna":
        stamps = _optuna_stamps(recording, sampler)
    else:
        stamps = _tiletune_stamps(recording, sampler, mode == "children")
    print(1e3 * (stamps[-1] - stamps[-1 - _MEASURED]) / _MEASURED)
