"""Counts the dispatches whose space has the pipeline and the intrinsics of IREE's own config.

It needs no GPU, and stops before code generation. It takes attention at real lengths, the forms of
iree_problems.py, and any matmul shapes and models that are given. A dispatch with no op to tune,
such as an elementwise one, does not count. Exits 1 unless every target holds at least 95%.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from iree_problems import ATTENTION_SHAPES, FUSE, form_modules, operation_module, write_model

import tiletune
from tiletune.backends.iree.compiler import describe_compiler
from tiletune.backends.iree.model.roots import NO_ROOT
from tiletune.spaces.targets import find_target

WANTED_SHARE = 0.95


def dispatches_of(modules, target, folder):
    """Also the names of those that IREE cannot compile even without a spec."""
    path = write_model(Path(folder, "problems.mlir"), modules)
    try:
        return tiletune.dispatches(path, target=target, iree_flags=[FUSE]), []
    except tiletune.InputError:
        if len(modules) == 1:
            return [], list(modules)
    items = list(modules.items())
    half = len(items) // 2
    first, second = (dispatches_of(dict(e), target, folder) for e in (items[:half], items[half:]))
    return first[0] + second[0], first[1] + second[1]


def rows(target, options):
    shapes = options.gemm_shapes.read_text().split() if options.gemm_shapes else []
    suites = {
        "matmul": {
            f"matmul_{shape}_{layout}": operation_module("matmul", shape, "bf16", transpose_b=flips)
            for shape in shapes
            for layout, flips in (("nn", False), ("nt", True))
        },
        "attention": {
            f"attention_{shape}_{dtype}": operation_module("attention", shape, dtype)
            for shape in ATTENTION_SHAPES[:: options.every_attention]
            for dtype in ("f16", "bf16", "f32")
        },
        "forms": form_modules(find_target(target)),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, modules in suites.items():
            if modules and name in options.suites:
                yield name, *dispatches_of(modules, target, folder)
    for path in options.models:
        try:
            yield path.name, tiletune.dispatches(path, target=target), []
        except tiletune.InputError as error:
            print(str(error)[:400], file=sys.stderr)
            yield path.name, [], [path.name]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", default=["gfx942", "gfx950", "gfx1201", "sm_80"])
    parser.add_argument("--suites", nargs="*", default=["matmul", "attention", "forms"])
    parser.add_argument("--gemm-shapes", type=Path, help="a file of [BATCHx]MxNxK, taken as bf16")
    parser.add_argument("--models", nargs="+", type=Path, default=[])
    parser.add_argument("--every-attention", type=int, default=1, help="take only every Nth length")
    options = parser.parse_args()
    print(f"{describe_compiler()}; configured only, nothing is run\n")
    print(f"| target | workload | dispatches | held | IREE itself fails |\n{'| --- ' * 5}|")
    verdicts = []
    for target in options.targets:
        outcomes = []
        for name, listed, failed in rows(target, options):
            counted = [each for each in listed if each.skipped != NO_ROOT]
            missed = [each for each in counted if not each.holds_default]
            for each in missed:
                print(
                    f"not held: {target} {each.name}: {each.skipped or each.default}",
                    file=sys.stderr,
                )
            for each in failed:
                print(f"IREE itself fails: {target} {each}", file=sys.stderr)
            held = len(counted) - len(missed)
            print(f"| {target} | {name} | {len(counted)} | {held} | {len(failed)} |", flush=True)
            outcomes += [bool(each.holds_default) for each in counted]
        verdicts.append(sum(outcomes) >= WANTED_SHARE * len(outcomes) > 0)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except tiletune.TiletuneError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
