"""Runs IREE's own tools and runtime, as a user would with no tiletune at hand."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from iree import runtime

_TOOLS = Path(sys.executable).parent
# Both runtimes keep their threads spinning after a call, which would slow the next one's turn.
_PAUSE_SECONDS = 0.15


def run_tool(tool: str, *arguments: object) -> str:
    command = [str(_TOOLS / tool), *map(str, arguments)]
    print("$", tool, *arguments, file=sys.stderr, flush=True)
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@cache
def _config() -> runtime.Config:
    """One pool of threads for all builds, which would otherwise compete for the cores."""
    return runtime.Config("local-task")


def iree_call(path: Path, function: str, inputs: Sequence[np.ndarray]) -> Callable[[], object]:
    config = _config()
    module = runtime.load_vm_module(runtime.VmModule.mmap(config.vm_instance, str(path)), config)
    on_device = [runtime.asdevicearray(config.device, each) for each in inputs]
    return lambda: module[function](*on_device)


def interleave(
    calls: Mapping[str, Callable[[], object]], rounds: int = 40, pause: float = _PAUSE_SECONDS
) -> dict[str, list[float]]:
    """A turn's first call wakes the threads and warms the caches, and only its second is timed."""
    samples: dict[str, list[float]] = {label: [] for label in calls}
    rng = np.random.default_rng(0)
    for _ in range(rounds):
        for label in rng.permutation(list(calls)):
            time.sleep(pause)
            calls[label]()
            started = time.perf_counter()
            calls[label]()
            samples[label].append((time.perf_counter() - started) * 1000)
    return samples
