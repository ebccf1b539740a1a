"""Compiles sampled legal configs for IREE's GPU targets. Needs no GPU.

It takes every operation, or with --models every dispatch of those. Exits 1 unless, for each of them
and each target, at least 95% compile with the config applied, and none crashes or hangs.
"""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tiletune.backends import load_backend
from tiletune.backends.interface import CandidateError
from tiletune.backends.iree.compiler import CompilerCrashError, describe_compiler
from tiletune.backends.iree.model.reading import read_model
from tiletune.backends.iree.recipe import IreeRecipe
from tiletune.common.errors import TiletuneError
from tiletune.spaces.config import format_config
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import find_target
from tiletune.spaces.workload import Workload

WANTED_SHARE = 0.95
OUTCOMES = ("applied", "not_applied", "compile_failed", "crashed", "timeout")

# Shape, dtype and options: aligned and ragged, thin and batched, with and without an intrinsic.
PROBLEMS = {
    "matmul": [
        ("2048x2048x2048", "f16", {}),
        ("1000x250x130", "f16", {}),
        ("8x384x384x64", "bf16", {"transpose_b": True}),
        ("512x768x1024", "f32", {}),
        ("640x512x1280", "i8", {"transpose_b": True}),
        ("1x4096x4096", "f16", {"transpose_b": True}),
    ],
    "reduction": [
        ("4096x4096", "f32", {}),
        ("100x1000", "f16", {"op": "max"}),
        ("1x1048576", "f32", {}),
        ("65536x30", "bf16", {"op": "min"}),
        ("512x32000", "f32", {"op": "argmax"}),
    ],
    "scatter": [
        ("512x1024", "f32", {}),
        ("512x130", "f16", {"op": "add"}),
        ("48x32x16", "f32", {}),
        ("100000", "i32", {}),
        ("48x16", "f32", {"op": "add", "indices": "repeated"}),
    ],
    "convolution": [
        ("2x32x32x64x128", "f16", {}),
        ("1x112x112x3x64", "f16", {"window": 7, "stride": 2}),
        ("8x14x14x256x256", "bf16", {}),
        ("1x56x56x64x64", "f32", {}),
        ("4x7x7x512x1024", "f16", {"window": 1, "stride": 2}),
    ],
    "attention": [
        ("8x1024x1024x64", "f16", {}),
        ("32x512x4096x128", "f16", {}),
        ("1x768x384x80", "f16", {}),
        ("12x256x256x32", "bf16", {}),
    ],
}


def build(recipe: IreeRecipe, timeout: float) -> tuple[str, str]:
    """The outcome and the compiler's log."""
    try:
        recipe.build(timeout=timeout)
    except CandidateError as error:
        return "crashed" if isinstance(error, CompilerCrashError) else error.status.value, error.log
    return "applied", ""


def rows(target: str, options: argparse.Namespace) -> Iterator[tuple[str, list[Workload]]]:
    for path in options.models:
        for group in read_model(path, find_target(target), options.iree_flag).groups:
            yield f"{path.name} {group.names[0]}", [group]
    for name in () if options.models else options.operations:
        yield name, [make_operation(name, *each) for each in PROBLEMS[name][: options.shapes]]


def check(target: str, workloads: Sequence[Workload], options: argparse.Namespace) -> Counter[str]:
    counts: Counter[str] = Counter()
    for workload in workloads:
        program = load_backend("iree").program(workload, find_target(target), None)
        legal = enumerate_legal(program.space)
        legal.require_any()
        configs = legal.sample(options.samples, seed=options.seed)
        recipes = [program.recipe(config) for config in configs]
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            built = threads.map(lambda recipe: build(recipe, options.timeout), recipes)
        for config, (outcome, log) in zip(configs, built, strict=True):
            counts[outcome] += 1
            if outcome != "applied":
                where = f"{target} {workload.problem} {format_config(config)}"
                print(f"{outcome}: {where}\n  {log[:300]}", file=sys.stderr)
    return counts


def passes(counts: Counter[str]) -> bool:
    enough = counts["applied"] >= WANTED_SHARE * counts.total() > 0
    return enough and not counts["crashed"] and not counts["timeout"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", default=["gfx942", "sm_80"])
    parser.add_argument("--operations", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--models", nargs="+", type=Path, default=[])
    parser.add_argument("--iree-flag", action="append", default=[], help="for the models")
    parser.add_argument("--samples", type=int, default=12, help="configs for each shape")
    parser.add_argument("--shapes", type=int, help="use only the first few of each operation")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timeout", type=float, default=60, help="seconds that count as a hang")
    options = parser.parse_args()
    print(f"{describe_compiler()}; compiled only, nothing is run\n")
    print(f"| target | workload | sampled | {' | '.join(OUTCOMES)} |\n{'| --- ' * 8}|")
    verdicts = []
    for target in options.targets:
        for name, workloads in rows(target, options):
            counts = check(target, workloads, options)
            cells = [target, name, counts.total(), *(counts[each] for each in OUTCOMES)]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
            verdicts.append(passes(counts))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except TiletuneError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
