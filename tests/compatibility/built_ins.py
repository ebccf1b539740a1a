"""Hashes of what the built-in operations build, launch and check, made alike in every version."""

from dataclasses import astuple

import numpy as np

from tiletune.backends import load_backend
from tiletune.common.hashing import fingerprint
from tiletune.spaces.config import format_config
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.targets import TARGETS
from tiletune.workloads.loading import load_workloads

NATIVE = (("cuda", "sm_90"), ("opencl", "cpu"), ("opencl", "gfx942"))
IREE = (("iree", "cpu"), ("iree", "gfx942"))
# Each has a workload, a shape, a dtype, options, and its backends with their targets.
PROBLEMS = {
    "sum": ("reduction", "48x1000", "f32", {}, NATIVE + IREE),
    "argmax": ("reduction", "16x512", "f16", {"op": "argmax"}, NATIVE),
    "matmul": ("matmul", "128x64x256", "f16", {}, NATIVE + IREE),
    "integer_matmul": ("matmul", "70x50x90", "i8", {"transpose_b": True}, NATIVE),
    "overwrite": ("scatter", "64x32", "f32", {}, NATIVE + IREE),
    "add": ("scatter", "64x32", "f32", {"op": "add", "indices": "repeated"}, NATIVE),
    "relayout": ("relayout", "64x96", "f32", {}, NATIVE),
    "convolution": ("convolution", "1x16x16x16x32", "f16", {}, IREE),
    "attention": ("attention", "2x64x64x64", "f16", {}, IREE),
    "model": ("model.mlir", None, None, {}, IREE),
}


def describe(name, configs_by_place=None):
    """Without `configs_by_place`, which is an earlier description, configs are sampled."""
    *request, places = PROBLEMS[name]
    (workload,) = load_workloads(*request, "auto")
    found = {}
    for backend, target in places:
        program = load_backend(backend).program(workload, TARGETS[target], None)
        place = f"{backend} {target}"
        if configs_by_place:
            configs = [_parsed(program.space, text) for text in configs_by_place[place]]
        else:
            configs = enumerate_legal(program.space).sample(3, seed=0)
        found[place] = {
            format_config({name: config[name] for name in program.space.names if name in config}): (
                _iree_plan(program, config) if backend == "iree" else _plan(program, config)
            )
            for config in configs
        }
    return found | {"case": _case(program.case() if backend == "iree" else workload.case())}


def _parsed(space, text):
    given = dict(pair.split("=") for pair in text.split(","))
    return {
        each.name: next(v for v in each.values if format_config({"": v})[1:] == given[each.name])
        for each in space.parameters
        if each.name in given
    }


def _plan(program, config):
    plan = program.recipe(config).plan
    launches = [(e.kernel, e.grid, e.workgroup, e.shared_bytes, e.arguments) for e in plan.launches]
    scratch = [each.nbytes for each in plan.scratch]
    return fingerprint(dict(plan.defines), plan.prelude, repr(launches), scratch)[:8]


def _iree_plan(program, config):
    entry = program.spec_entry(program.space.complete(config))
    return fingerprint(program.module, entry.matcher, astuple(entry.info))[:8]


def _case(case):
    """The last bits of a float reference depend on the CPU, so only its size is described."""

    def size(values):
        return (
            f"{np.abs(np.nan_to_num(np.asarray(values, np.float64), posinf=0, neginf=0)).sum():.5g}"
        )

    inputs = {name: size(array) for name, array in case.inputs.items()}
    return inputs | {
        f"expected {name}": " ".join(map(size, (each.values, each.atol, each.rtol)))
        for name, each in case.expected.items()
    }
