"""Tunes a job with Kernel Tuner, its `answer` check and its cache file, set up with care.

It gets tiletune's timing inputs, outputs that start as poison, an answer for every array so that
changed inputs show too, and nearly the tightest `atol` that the right variants pass. Where a job
has no reference, the answer is the default's output. Refusing a cache file counts as a catch.
"""

import contextlib
import io
import os
import warnings
from pathlib import Path

import numpy as np
from kernel_tuner import run_kernel, tune_kernel

from mutations.jobs import DEFAULT, KERNEL_NAME, MUTANT, WORKGROUP, Job, MadeUp
from mutations.outcomes import Tuning
from tiletune.backends.opencl import devices
from tiletune.workloads.loading import load_workload

_CACHE = "kernel_tuner.json"
_DEFAULT_ATOL = 1e-6
_WRONG_RESULT = "Kernel result verification failed"
_REFUSED_CACHE = "Cannot load cache"

Arrays = dict[str, np.ndarray]


def _arguments(job: Job) -> Arrays:
    workload = load_workload(job.workload(), None, None, None, "opencl").runnable()
    made_up = workload.case().inputs
    arguments = {
        name: made_up[name] if isinstance(value, MadeUp) else value
        for name, value in job.arguments.items()
    }
    for name in job.outputs:
        poison = np.nan if arguments[name].dtype.kind == "f" else 0xA5
        arguments[name] = np.full_like(arguments[name], poison)
    return arguments


def _launch(job: Job, arguments: Arrays) -> dict[str, object]:
    folders = [Path(each).resolve() for each in (job.folder, *job.include_dirs)]
    return {
        "kernel_name": KERNEL_NAME,
        "kernel_source": job.source,
        "problem_size": (lambda _: job.grid() * WORKGROUP) if job.grid else job.threads,
        "arguments": list(arguments.values()),
        "lang": "OpenCL",
        "compiler_options": [*job.flags, *(f"-I{folder}" for folder in folders)],
        "quiet": True,
    }


def _answer_and_atol(job: Job, arguments: Arrays) -> tuple[list[np.ndarray | None], float]:
    def run(variant: int) -> Arrays:
        config = {"block_size_x": WORKGROUP, "variant": variant}
        results = run_kernel(**_launch(job, arguments), params=config)
        return dict(zip(arguments, results, strict=True))

    right = {variant: run(variant) for variant in job.variants if variant != MUTANT}
    expected = job.expected(arguments) if job.reference else right[DEFAULT]
    answer = arguments | {name: expected[name] for name in job.written}
    error = max(
        np.nanmax(np.abs(results[name].astype(float) - answer[name]))
        for results in right.values()
        for name in job.written
    )
    arrays = [each if isinstance(each, np.ndarray) else None for each in answer.values()]
    return arrays, job.atol or max(_DEFAULT_ATOL, 2 * error)


def _cached_configs() -> int:
    """The file is not valid JSON after a run that stopped, so its entries are counted as text."""
    return Path(_CACHE).read_text().count('"timestamp"') if Path(_CACHE).exists() else 0


def tune(job: Job) -> Tuning:
    os.environ["PYOPENCL_NO_CACHE"] = "1"
    # PoCL needs the same help on a new CPU, whoever calls it.
    devices.context(devices.find_devices()[0])
    arguments, cached = _arguments(job), _cached_configs()
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        answer, atol = _answer_and_atol(job, arguments)
        check = {"answer": answer, "atol": atol, "cache": _CACHE}
        try:
            results, _ = tune_kernel(**_launch(job, arguments), tune_params=job.parameters, **check)
        except (RuntimeError, ValueError) as error:
            # Kernel Tuner stops at the first wrong config, and names it.
            reason = str(error)
            if reason.startswith(_WRONG_RESULT):
                variant = int(reason.rpartition("variant=")[2])
            elif reason.startswith(_REFUSED_CACHE):
                variant = MUTANT
            else:
                raise
            return Tuning(None, {variant: reason}, _cached_configs() - cached)
    winner = min(results, key=lambda result: result["time"])["variant"]
    return Tuning(winner, {}, _cached_configs() - cached)
