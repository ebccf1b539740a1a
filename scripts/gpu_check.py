"""Runs the backend tests on a GPU, tunes each operation, and times it beside PyTorch or CuPy.

Exits 1 if a test, the sanitizer or a candidate's check fails. A missed aim is only reported.
"""

import argparse
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import tiletune
from benchmarks.printing import gain, print_table
from tiletune.backends import load_backend
from tiletune.backends.interface import Candidate, Device
from tiletune.execution.child import Child
from tiletune.execution.race import interleave
from tiletune.spaces.operations import make_operation
from tiletune.spaces.operations.operation import Operation
from tiletune.spaces.outcomes import TIME_LABELS

ROOT = Path(__file__).resolve().parents[1]
TUNING_SECONDS = 20
TEST_SECONDS = 90
ROUNDS = 20
# Operation, shape, a shape that the emulator can bear, dtype, options, and the aim.
PROBLEMS = [
    ("reduction", "8192x16384", "8x256", "f32", {}, "90% of copy"),
    ("reduction", "8192x16384", "8x256", "f32", {"op": "argmax"}, "90% of copy"),
    ("scatter", "32768x1024", "8x256", "f32", {}, "90% of copy"),
    ("relayout", "8192x8192", "32x64", "f32", {}, "90% of copy"),
    ("matmul", "4096x4096x4096", "64x64x64", "f16", {}, "60% of the peer"),
    ("matmul", "32x8192x8192", "16x64x64", "f16", {}, "level with the peer"),
]


def run_tests(on_gpu: bool) -> bool:
    """Once as they are, and the contract suite again under the sanitizer, which is slow."""
    pytest = [sys.executable, "-m", "pytest", "-q", "-m", "slow or not slow", "-k", "cuda"]
    contract = "tests/backends/test_contract.py"
    commands = [[*pytest, contract, "tests/backends/test_reduction_kernels.py"]]
    if sanitizer := on_gpu and shutil.which("compute-sanitizer"):
        commands.append([sanitizer, "--target-processes", "all", *pytest, contract])
    else:
        print("compute-sanitizer is not used: it needs a GPU, and to be on PATH.")
    env = os.environ | ({"TILETUNE_TEST_GPU": "1"} if on_gpu else {})
    passed = True
    for command in commands:
        limited = ["timeout", str(TEST_SECONDS), *command]
        finished = subprocess.run(limited, cwd=ROOT, env=env, capture_output=True, text=True)
        output = finished.stdout + finished.stderr
        print(output[-3000:], flush=True)
        # Children are killed, so the sanitizer's findings show only in its output.
        passed &= not finished.returncode and "========= Invalid" not in output
    return passed


def peer_call(operation: Operation, inputs: dict) -> Callable[[], object] | None:
    """The same work by PyTorch or CuPy. Both use the default stream, where the events are."""
    library = next(filter(find_spec, ("torch", "cupy")), None)
    if library is None:
        return None
    module = __import__(library)
    upload = module.asarray if library == "cupy" else lambda a: module.from_numpy(a).cuda()
    first, *others = (upload(inputs[e.name]) for e in operation.buffers() if e.role != "output")
    if operation.name == "reduction":
        return lambda: getattr(first, operation.op)(1)
    if operation.name == "matmul":
        return lambda: first @ others[0]
    if operation.name == "scatter":
        indices = upload(inputs["indices"].astype(np.int64))
        return lambda: others[1].__setitem__(indices, first)
    return first.T.copy if library == "cupy" else first.T.contiguous


def moved_bytes(operation: Operation) -> int:
    if operation.name == "scatter":
        return 2 * math.prod(operation.shape) * operation.element.itemsize
    return sum(each.nbytes for each in operation.buffers())


def side_by_side(problem: tuple, device: Device, config: dict) -> list[float]:
    """Median times of the winner, of a copy that moves as many bytes, and of the peer."""
    operation = make_operation(*problem)
    program = load_backend("cuda").program(operation, device.target, device)
    case = operation.case()
    operation.case = lambda: case
    runner, recipe = program.runner("cold")(device), program.recipe(config)
    queue = runner.queue
    source, destination = (queue.allocate(moved_bytes(operation) // 2) for _ in range(2))
    calls = [lambda: queue.copy(destination, source)]
    if peer := device.kind == "gpu" and peer_call(operation, case.inputs):
        calls.append(peer)
    timers = [runner.load(Candidate(recipe, recipe.build())).launch]
    timers += [lambda call=call: queue.stopwatch.time(lambda: None, call) for call in calls]
    times = interleave(lambda number: timers[number](), range(len(timers)), ROUNDS)
    return np.median(times[2:], axis=0).tolist()


def tune_all(device: Device, db: str, failures: list[str]) -> Iterator[list[object]]:
    on_gpu = device.kind == "gpu"
    limit = {"time": TUNING_SECONDS} if on_gpu else {"budget": 1, "cache": "warm"}
    for name, large, small, dtype, options, aim in PROBLEMS:
        problem = (name, large if on_gpu else small, dtype, options)
        result = tiletune.tune(make_operation(*problem), device=device.id, db=db, **limit)
        wrong = [each for each in result.trials if each.status not in ("ok", "compile_failed")]
        failures += [f"{result.setup.problem} {each.config}: {each.log}" for each in wrong]
        if not result.best or not result.speedup:
            failures.append(result.failure or f"The default of {result.setup.problem} fails.")
            continue
        with Child() as child:
            ours, copy, *peer = child.call(
                side_by_side, problem, device, result.best.config, timeout=120
            )
        shares = [f"{copy / ours:.0%}", f"{peer[0] / ours:.0%}" if peer else "no peer"]
        speedup = gain(result.speedup, result.interval)
        yield [result.setup.problem, len(result.trials), f"{ours:.4g}", speedup, *shares, aim]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", help="keeps the results")
    parser.add_argument("--iree-bundle", help="a folder from `scripts/iree_bundle.py build`")
    parser.add_argument("--skip-tests", action="store_true")
    arguments = parser.parse_args()
    listing = tiletune.devices("cuda")
    if not listing.devices:
        print(listing.unavailable["cuda"], file=sys.stderr)
        return 2
    device = listing.devices[0]
    print(f"{device.name}, {device.driver}: {TIME_LABELS[device.kind]}\n", flush=True)
    failures = []
    if not arguments.skip_tests and not run_tests(device.kind == "gpu"):
        failures.append("The backend tests failed, or ran out of time.")
    header = ["problem", "trials", "tuned ms", "over default", "of copy", "of the peer", "aim"]
    with tempfile.TemporaryDirectory() as folder:
        print_table(header, tune_all(device, arguments.db or f"{folder}/check.db", failures))
    if arguments.iree_bundle:
        bundle = [sys.executable, ROOT / "scripts/iree_bundle.py", "time", arguments.iree_bundle]
        if subprocess.run(bundle).returncode:
            failures.append("A candidate of the IREE bundle failed.")
    print(*failures or ["All checks passed."], sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
