"""The built-in operations: what tuning gains here, and how many configs build and are right."""

from argparse import Namespace
from collections import Counter

import tiletune
from benchmarks.printing import gain, print_table
from tiletune.backends.interface import CandidateError
from tiletune.execution.child import ChildDiedError
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation

_BUDGET = 30
_TUNED = [
    ("reduction", "4096x4096", None, {}),
    ("reduction", "4096x4096", None, {"op": "argmax"}),
    ("matmul", "512x512x512", None, {}),
    ("scatter", "4096x1024", None, {}),
    ("relayout", "2048x2048", None, {}),
]
# Ragged, and small enough for the emulator.
_SAMPLED = {
    "reduction": [("70x2051", "f32", {}), ("3x40001", "f16", {"op": "argmax"})],
    "matmul": [("150x270x200", "f16", {}), ("2x70x130x90", "f32", {"transpose_b": True})],
    "scatter": [("300x136", "f32", {}), ("500x12", "f32", {"op": "add", "indices": "repeated"})],
    "relayout": [
        ("130x264", "f32", {}),
        ("60x96", "f32", {"to": "f16", "chain": "reshape 60x12x8; transpose 1,0,2"}),
    ],
}


def report_operations(_: Namespace) -> None:
    def row(name: str, shape: str, dtype: str | None, options: dict) -> list[object]:
        result = tiletune.tune(name, shape=shape, dtype=dtype, options=options, budget=_BUDGET)
        times = (f"{each.time_ms:.3g}" for each in (result.default, result.best))
        passed = sum(each.time_ms is not None for each in result.trials)
        return [result.setup, passed, *times, gain(result.speedup, result.interval)]

    header = ["problem", f"passed of {_BUDGET}", "default ms", "tuned ms", "speed-up"]
    print_table(header, (row(*each) for each in _TUNED))


def report_builds(arguments: Namespace) -> None:
    from tests.backends.harness import open_harness

    def row(name: str) -> list[object]:
        outcomes = Counter[str]()
        with open_harness("cuda") as harness:
            for problem in _SAMPLED[name]:
                workload = make_operation(name, *problem)
                legal = enumerate_legal(harness.program(workload).space)
                for config in legal.sample(arguments.seeds or 20):
                    try:
                        harness.verify(workload, [config])
                        outcomes["ok"] += 1
                    except CandidateError as error:
                        outcomes[error.status] += 1
                    except ChildDiedError as error:
                        raise SystemExit(f"{workload.problem} {config}: {error}") from None
        sampled = outcomes.total()
        return [name, sampled, sampled - outcomes["compile_failed"], outcomes["ok"]]

    print("Built by NVRTC for sm_90, and run on the CPU emulator.\n")
    print_table(["operation", "sampled", "built", "right"], map(row, _SAMPLED))
