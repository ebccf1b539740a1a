"""Tunes a large problem, and times the winner in turns with a copy and with a peer."""

import math
from typing import Any, NamedTuple

from gpu_checks.correctness import find_device
from gpu_checks.peers import Peer, choose_peer
from gpu_checks.problems import Problem
from gpu_checks.running import report
from gpu_checks.tuning import tune_strictly
from tiletune.backends import load_backend
from tiletune.backends.interface import Candidate
from tiletune.execution.estimates import typical_time
from tiletune.execution.race import interleave
from tiletune.spaces.operations.base import Operation
from tiletune.spaces.outcomes import TIME_LABELS
from tiletune.spaces.verification import Case

_WARM_UP_ROUNDS = 10
_ROUNDS = 50


class Aim(NamedTuple):
    """`rehearsal_shape` is one that the emulator can bear."""

    problem: Problem
    rehearsal_shape: str
    aim: str


BANDWIDTH = [
    Aim(Problem("reduction", "8192x16384", "f32"), "8x256", "95% of copy"),
    Aim(Problem("reduction", "8192x16384", "f32", {"op": "argmax"}), "8x256", "95% of copy"),
    Aim(Problem("scatter", "32768x1024", "f32"), "8x256", "95% of copy"),
    Aim(Problem("relayout", "8192x8192", "f32"), "32x64", "95% of copy"),
]
MATMUL = [
    Aim(Problem("matmul", "4096x4096x4096", "f16"), "64x64x64", "90% of cuBLAS"),
    Aim(Problem("matmul", "32x8192x8192", "f16"), "16x64x64", "level with cuBLAS"),
    Aim(Problem("matmul", "4000x4100x4088", "bf16", {"transpose_b": True}), "40x36x56", "none"),
    Aim(Problem("matmul", "4096x4096x4096", "i8", {"transpose_b": True}), "32x64x64", "none"),
    Aim(Problem("matmul", "2048x2048x2048", "f32"), "32x32x32", "none"),
]


def compare(problem: list, aim: str, device: str, **settings: Any) -> None:
    chosen, found = Problem(*problem), find_device(device)
    operation = chosen.make()
    case = operation.case()
    # The reference of a large problem takes seconds, and is needed twice.
    operation.case = lambda: case
    winner = tune_strictly(operation, str(chosen), device=device, **settings).best
    program = load_backend(found.backend).program(operation, found.target, found)
    runner, recipe = program.problem_loader("cold")(found), program.recipe(winner.config)
    queue = runner.queue
    timers = {"ours": runner.load(Candidate(recipe, recipe.build())).launch}
    if operation.name != "matmul":
        source, destination = (queue.allocate(_moved_bytes(operation) // 2) for _ in range(2))
        timers["copy"] = lambda: _time(queue, lambda: queue.copy(destination, source))
    peer = choose_peer(operation, case.inputs, found)
    note = peer_verdict(peer, operation, case) if peer else "no peer"
    if peer:
        timers[peer.name] = lambda: _time(queue, peer.run)
    calls = list(timers.values())
    rows = interleave(lambda number: calls[number](), range(len(calls)), _WARM_UP_ROUNDS + _ROUNDS)
    times = dict(zip(timers, map(typical_time, rows[_WARM_UP_ROUNDS:].T), strict=True))
    ours = times.pop("ours")
    shares = [f"{time / ours:.0%} of {name} ({time:.4g} ms)" for name, time in times.items()]
    label = TIME_LABELS[found.kind]
    report(f"  side by side, {ours:.4g} ms ({label}): {'; '.join([*shares, note])}; aim: {aim}")


def _time(queue: Any, enqueue: Any) -> float:
    return queue.stopwatch.time(lambda: None, enqueue)


def _moved_bytes(operation: Operation) -> int:
    if operation.name == "scatter":
        return 2 * math.prod(operation.shape) * operation.element.itemsize
    return sum(each.nbytes for each in operation.buffers())


def peer_verdict(peer: Peer, operation: Operation, case: Case) -> str:
    """A peer's time counts only if it gives what our kernel must, in the same type."""
    ((name, expected),) = case.expected.items()
    buffer = next(each for each in operation.buffers() if each.name == name)
    output = peer.download(peer.run())
    if (output.dtype, output.shape) != (buffer.dtype, buffer.shape):
        return f"{peer.name} DIFFERS: it gives {output.dtype} {output.shape}"
    mismatch = expected.mismatch(output)
    return f"{peer.name} DIFFERS: {mismatch}" if mismatch else f"{peer.name} agrees"
