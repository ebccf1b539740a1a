"""The Triton drop-in beside `triton.autotune`: trials and scores, and the cost of a known call."""

import statistics
import timeit
from argparse import Namespace
from collections.abc import Sequence
from functools import partial

import numpy as np

import tiletune
from benchmarks.printing import print_table
from benchmarks.shapes import score, summary
from benchmarks.tables import data_paths, seeds_of
from tiletune.backends.replay.reading import load
from tiletune.backends.replay.recording import Recording
from tiletune.triton.planning import trials_for_new_size

_SHAPES = 50
_LAUNCHES, _ROUNDS = 2000, 40


def _meet_in_turn(recordings: Sequence[Recording], db: str) -> tuple[int, list[float]]:
    """As a program's calls arrive: in no useful order, and each settled before the next is seen."""
    trials, scores = 0, []
    for known, recording in enumerate(recordings):
        budget = trials_for_new_size(len(recording.rows), known)
        result = tiletune.tune(recording, budget=budget, db=db)
        trials += result.measured
        scores.append(score(recording, [result.best.config]))
    return trials, scores


def report_dropin(arguments: Namespace) -> None:
    rows = []
    for number, path in enumerate(data_paths(arguments, "triton-timings/shapes")):
        name = path.name.partition("-a100")[0]
        if arguments.only not in name:
            continue
        recordings, ours, stock, scores = load(path), [], [], []
        for seed in seeds_of(arguments, 5):
            order = np.random.default_rng([seed, number]).permutation(len(recordings))
            met = [recordings[each] for each in order[:_SHAPES]]
            trials, found = _meet_in_turn(met, f"{name}-{seed}.db")
            ours.append(trials / _SHAPES)
            stock.append(statistics.mean(len(each.rows) for each in met))
            scores += found
        counts = (f"{statistics.mean(each):.1f}" for each in (stock, ours))
        rows.append([name, *counts, summary(scores)])
    print(f"{_SHAPES} shapes, one at a time. Stock autotune times every config, and scores 1.\n")
    print_table(["", "stock's trials a shape", "ours", "our score (5th percentile)"], rows)


def report_calls(arguments: Namespace) -> None:
    """Both wrap a kernel whose launch does nothing, so that only the autotuner is timed."""
    import torch
    import triton
    import triton.language as tl

    from tiletune.triton import autotune

    def copy(x, y, n, BLOCK: tl.constexpr): ...  # noqa: N803

    def matmul(a, b, c, m, n, k, s0, s1, s2, s3, s4, s5, BLOCK: tl.constexpr): ...  # noqa: N803

    x = torch.ones(64)
    strides = {f"s{number}": 1 + 511 * (number % 2) for number in range(6)}
    named = {"a": x, "b": x, "c": x, "m": 512, "n": 512, "k": 512} | strides
    cases = {
        "3 arguments": (copy, ["n"], (x, x, 64), {}),
        "12 arguments": (matmul, ["m", "n", "k"], named.values(), {}),
        "12 keywords": (matmul, ["m", "n", "k"], (), named),
    }
    rows = []
    for name, (function, key, args, kwargs) in cases.items():
        kernel = triton.JITFunction(function)
        kernel.run = lambda *_, **__: None
        configs = [triton.Config({"BLOCK": block}) for block in (64, 128)]
        stock = triton.autotune(configs, key, do_bench=lambda *_, **__: [1.0] * 3)(kernel)
        stock[(1,)](*args, **kwargs)
        ours = autotune(configs, key)(kernel)
        ours.cache.update(stock.cache)
        calls = [partial(each[(1,)], *args, **kwargs) for each in (stock, ours)]
        rounds = [[timeit.timeit(e, number=_LAUNCHES) for e in calls] for _ in range(_ROUNDS)]
        theirs, mine = np.median(rounds, axis=0) / _LAUNCHES * 1e6
        rows.append([name, f"{theirs:.1f}", f"{mine:.1f}", f"{mine / theirs:.2f}"])
    print_table(["a known call of", "stock, µs", "ours, µs", "ratio"], rows)
