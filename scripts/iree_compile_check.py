"""Compiles sampled legal configs for IREE's GPU targets. Needs no GPU.

It takes the operations and forms of iree_problems.py, or with --models every dispatch of those.
Exits 1 unless, for each of them and each target, at least 95% compile with the config applied, and
none crashes or hangs.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from iree_problems import FUSE, OPERATIONS, form_modules, write_model

from tiletune.backends import load_backend
from tiletune.backends.interface import CandidateError
from tiletune.backends.iree.compiler import CompilerCrashError, describe_compiler
from tiletune.backends.iree.model.reading import read_model
from tiletune.backends.iree.recipe import IreeRecipe
from tiletune.common.errors import TiletuneError
from tiletune.spaces.config import format_config
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.iree import tuning_for
from tiletune.spaces.iree.lowerings import rows_by_kind
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import find_target
from tiletune.spaces.workload import Workload

WANTED_SHARE = 0.95
OUTCOMES = ("applied", "not_applied", "compile_failed", "crashed", "timeout")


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
        if name in OPERATIONS:
            problems = OPERATIONS[name][: options.shapes]
            yield name, [make_operation(name, *each) for each in problems]
            continue
        with tempfile.TemporaryDirectory() as folder:
            path = write_model(Path(folder, "forms.mlir"), form_modules(find_target(target)))
            groups = read_model(path, find_target(target), [FUSE]).groups
        yield name, list(groups[: options.shapes])


def check(target: str, workloads: Sequence[Workload], options: argparse.Namespace) -> Counter[str]:
    counts: Counter[str] = Counter()
    for workload in workloads:
        program = load_backend("iree").program(workload, find_target(target), None)
        legal = enumerate_legal(program.space)
        legal.require_any()
        configs = legal.sample(options.samples, seed=options.seed)
        if options.each_kind:
            rng = np.random.default_rng(options.seed)
            kinds = rows_by_kind(tuning_for(program.root, program.target), legal)
            configs += [legal.config(rng.choice(each)) for each in kinds.values()]
        recipes = [program.recipe(config) for config in configs]
        with ThreadPoolExecutor(options.jobs) as threads:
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
    names = [*OPERATIONS, "forms"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", default=["gfx942", "sm_80"])
    parser.add_argument("--operations", nargs="+", choices=names, default=names)
    parser.add_argument("--models", nargs="+", type=Path, default=[])
    parser.add_argument("--iree-flag", action="append", default=[], help="for the models")
    parser.add_argument("--samples", type=int, default=12, help="configs for each shape")
    parser.add_argument(
        "--each-kind", action="store_true", help="and one of each pipeline and intrinsic"
    )
    parser.add_argument("--shapes", type=int, help="use only the first few of each operation")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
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
