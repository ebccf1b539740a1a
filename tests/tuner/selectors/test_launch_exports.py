"""Exports carry what a launch needs, and several headers can be included in one file."""

import json
import runpy
import subprocess
from math import ceil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tiletune
from tests.samples import trap_kernel
from tests.tuner.selectors.test_selectors import random_shapes
from tiletune.backends import load_backend
from tiletune.db.as_json import setup_json
from tiletune.db.records import Setup
from tiletune.exports import c_header_format, python_format
from tiletune.selectors.guards import Guards
from tiletune.selectors.lookup import Defaults
from tiletune.selectors.plans import ExportedArgument, ExportedLaunch
from tiletune.selectors.selector import Leaf, Option, Selector
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import TARGETS

# Prints the plan of each shape on standard input as a line of JSON, after its preamble.
PRINT_PLANS = r"""
#include <stdlib.h>
int main(int count, char **words) {
  static const char *kinds[] = {"buffer", "scratch", "local", "scalar"};
  const int rank = atoi(words[2]);
  long long extent = 0;
  for (int64_t shape[8]; count == 4;) {
    for (int axis = 0; axis < rank; shape[axis++] = extent) {
      if (scanf("%lld", &extent) != 1) return 0;
    }
    const char *device = *words[3] ? words[3] : NULL;
    const tiletune_config *config = tiletune_select(words[1], shape, rank, device, NULL, NULL);
    tiletune_launch launch;
    tiletune_argument argument;
    const size_t length = config ? tiletune_preamble(config, shape, NULL, 0) : 0;
    char *text = (char *)calloc(length + 1, 1), cut[5];
    if (length && tiletune_preamble(config, shape, cut, 5) != length) return 1;
    if (length && strcmp(cut, "#def")) return 1;
    if (length) tiletune_preamble(config, shape, text, length + 1);
    printf("%s\t[[", text);
    free(text);
    for (int i = 0; length && config->flags[i]; ++i) {
      printf("%s\"%s\"", i ? "," : "", config->flags[i]);
    }
    printf("], [");
    for (int i = 0; config && tiletune_get_launch(config, shape, i, &launch); ++i) {
      printf("%s[\"%s\"", i ? "," : "", launch.kernel);
      for (int n = 0; n < 2; ++n) {
        const int64_t *e = n ? launch.workgroup : launch.grid;
        printf(", [%lld, %lld, %lld]", (long long)e[0], (long long)e[1], (long long)e[2]);
      }
      printf(", %lld, [", (long long)launch.shared_bytes);
      for (int n = 0; n < launch.argument_count; ++n) {
        if (!tiletune_get_argument(config, shape, i, n, &argument)) return 1;
        printf("%s[\"%s\", \"%s\", %lld]", n ? "," : "", kinds[argument.kind], argument.name,
               (long long)argument.bytes);
      }
      printf("]]");
    }
    printf("]]\f");
  }
  return 1;
}
"""
STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "main.c")


def compile_with(*headers):
    Path("main.c").write_text("".join(f'#include "{each}"\n' for each in headers) + PRINT_PLANS)
    subprocess.run(["g++", "-x", "c++", "-std=c++11", *STRICT, "-fsyntax-only"], check=True)
    subprocess.run(["gcc", "-std=c99", *STRICT, "-o", "main"], check=True)


def plans_from_c(problem, shapes, device=""):
    """For each shape, the preamble, the flags and the launches, or None."""
    typed = " ".join(str(extent) for shape in shapes for extent in shape)
    command = ["./main", problem, str(len(shapes[0])), device]
    plans = []
    for printed in subprocess.check_output(command, input=typed, text=True).split("\f")[:-1]:
        preamble, rest = printed.rsplit("\t", 1)
        flags, rows = json.loads(rest)
        launches = tuple(
            ExportedLaunch(
                name,
                tuple(grid),
                tuple(group),
                shared,
                tuple(ExportedArgument(*a) for a in arguments),
            )
            for name, grid, group, shared, arguments in rows
        )
        plans.append((preamble, tuple(flags), launches) if launches else None)
    return plans


def selector_of(make, backend, target, tuned, device="card"):
    """Random legal configs of real spaces, with the last resort after them."""
    workload = make(tuned[0])
    about = {"device_kind": "emulated", "driver": "", "compiler": "", "source_hash": ""}
    about |= {"timing": "cold", "variant": workload.variant, "device": device}
    setup = Setup(problem=workload.problem, backend=backend, target=TARGETS[target], **about)
    guards = Guards(workload, setup, make)
    spaces = (make(shape).space(setup.target, backend) for shape in tuned)
    configs = [enumerate_legal(space).sample(1, seed=n)[0] for n, space in enumerate(spaces)]
    options = [
        Option(config=each, rules=guards.rules(each, tuned), plans=guards.plans(each, tuned))
        for each in (*configs, guards.last_resort)
    ]
    fitted = {"rank": len(tuned[0]), "shapes": tuned, "quality": None, "configs": options}
    return Selector(**setup_json(setup), **fitted, tree=Leaf(order=range(len(options))))


def write(stem, *selectors):
    found = mock.patch("tiletune.exports.selectors.exportable_selectors")
    with found as exportable:
        exportable.return_value = selectors, []
        Path(f"{stem}.h").write_text(c_header_format.render(None).text)
        Path(f"{stem}.py").write_text(python_format.render(None).text)


def operation(name, dtype="f32", **options):
    return lambda shape: make_operation(name, shape, dtype, options)


def kernel(local=None, **fields):
    def arguments(m, n):
        extra = {} if local is None else {"tile": tiletune.Local(local(m, n))}
        return {"out": np.zeros(1, "f4"), "in_": np.zeros(1, "f4"), "n": n, **extra}

    parameters = {"block_size_x": [32, 64], "items": [1, 3], "loop_unroll_factor_i": [2]}
    fields = {"parameters": parameters, "dimensions": ["m", "n"], "arguments": arguments} | fields
    return lambda shape: trap_kernel([], size=shape, **fields).workloads(None)[0]


def picky_grid(n):
    assert isinstance(n, int)
    return n


TUNED = [(8192, 8192), (300, 4096), (64, 100)]
CUBES = [(2048, 2048, 2048), (64, 512, 8192), (100, 100, 100)]
FIXED = {"defines": {"T": "unsigned int", "HALF": 0.5, "ON": True}, "flags": ["-DLOW=-1"]}
CUDA = {"language": "cuda", "source": "__global__ void twice() {}"}
# Whether the launch is known at every shape, and then the arguments of `selector_of`.
CASES = {
    "argmax": (True, operation("reduction", "f16", op="argmax"), "cuda", "sm_90", TUNED),
    "matmul": (True, operation("matmul", "f16"), "cuda", "sm_80", CUBES),
    "batched": (True, operation("matmul"), "opencl", "cpu", [(3, *each) for each in CUBES]),
    "scatter": (True, operation("scatter"), "opencl", "gfx942", TUNED),
    "owners": (
        True,
        operation("scatter", "f16", op="add", indices="repeated"),
        "cuda",
        "sm_90",
        TUNED,
    ),
    "relayout": (False, operation("relayout"), "cuda", "sm_90", TUNED),
    "divisors": (
        True,
        kernel(grid_divisors=["block_size_x * items", 2], **FIXED),
        "opencl",
        "cpu",
        TUNED,
    ),
    "rounding": (
        True,
        kernel(grid=["ceil(m / items)", "int((n + 7) / 8)", "(n + items) / items"], **CUDA),
        *("cuda", "sm_90", TUNED),
    ),
    "function": (
        True,
        kernel(grid=lambda m, items: ceil(m / items), shared_bytes="n % 64 * items", **CUDA),
        *("cuda", "sm_90", TUNED),
    ),
    "local": (True, kernel(lambda m, n: "4 * block_size_x"), "opencl", "cpu", TUNED),
    "fixed_local": (True, kernel(lambda m, n: 512), "opencl", "cpu", TUNED[:1]),
    "sized_local": (False, kernel(lambda m, n: n), "opencl", "cpu", TUNED),
    "sized_once": (False, kernel(lambda m, n: n), "opencl", "cpu", TUNED[:1]),
    "raising": (False, kernel(grid=picky_grid), "opencl", "cpu", TUNED),
    "untraceable": (False, kernel(grid=lambda n: n.bit_length()), "opencl", "cpu", TUNED),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_every_form_gives_the_launch_that_tuning_would_make(folder, name):
    is_general, make, backend, target, tuned = CASES[name]
    selector = selector_of(make, backend, target, tuned)
    write("defaults", selector)
    compile_with("defaults.h")
    module = runpy.run_path("defaults.py")
    library = Defaults([Selector.model_validate_json(selector.model_dump_json())])
    shapes = [*tuned, *random_shapes(selector.rank, 25, 3)]
    shapes = [each for each in shapes if np.prod(each[:-1]) < 2**30]
    problem = selector.workload
    for shape, from_c in zip(shapes, plans_from_c(problem, shapes), strict=True):
        plan = library.plan(problem, shape)
        assert plan == module["plan"](problem, shape)
        assert from_c == (plan and plan[1:])
        assert bool(plan) == (is_general or shape in tuned)
        if plan:
            program = load_backend(backend).program(make(shape), TARGETS[target], None)
            require_same(plan, program.recipe(library.select(problem, shape).config))


def require_same(plan, recipe):
    assert recipe.source.text.startswith(plan.preamble + "#line 1")
    assert plan.flags == recipe.source.flags
    scratch = {each.name: each.nbytes for each in recipe.plan.scratch}
    for ours, real in zip(plan.launches, recipe.plan.launches, strict=True):
        padded = ((*each, 1, 1)[:3] for each in (real.grid, real.workgroup))
        assert ours[:4] == (real.kernel, *padded, real.shared_bytes)
        for argument, value in zip(ours.arguments, real.arguments, strict=True):
            if isinstance(value, str):
                assert argument[1:] == (value, scratch.get(value, 0))
            elif isinstance(value, np.generic):
                assert argument == ("scalar", "n", 0)
                assert argument.data in (None, value.tobytes())
            else:
                assert argument == ("local", "tile", value.nbytes)


def test_headers_of_other_kernels_variants_and_devices_go_together(folder):
    def user(device, **defines):
        return selector_of(kernel(defines=defines), "opencl", "cpu", TUNED, device)

    write("sum", selector_of(operation("reduction"), "cuda", "sm_90", TUNED))
    write("sum_there", selector_of(operation("reduction"), "cuda", "sm_80", TUNED[1:], "other"))
    write("low", user("card", LEVEL=1))
    write("high", user("card", LEVEL=2), user("other", LEVEL=2))
    asked = [
        ("sum", "reduction", "card"),
        ("sum_there", "reduction", "other"),
        ("low", "twice LEVEL=1 f32", ""),
        ("high", "opencl twice LEVEL=2 f32", "other"),
    ]
    compile_with("sum.h", "low.h", "sum.h", "high.h", "sum_there.h")
    for stem, problem, device in asked:
        alone = runpy.run_path(f"{stem}.py")["plan"](problem, TUNED[0], device=device or None)
        assert plans_from_c(problem, TUNED[:1], device) == [alone[1:]]
    assert plans_from_c("twice LEVEL=1 f32", TUNED[:1], "other") == [None]
    # Alone, each header would answer to this name. Together they cannot know which is meant.
    assert plans_from_c("twice", TUNED[:1]) == [None]


def test_a_header_of_the_first_release_is_never_silently_passed_over(folder):
    write("new", selector_of(operation("reduction"), "cuda", "sm_90", TUNED))
    (folder / "old.h").write_text("#define TILETUNE_DEFAULTS_H\n")
    command = ["cc", "-fsyntax-only", "-include", "old.h", "new.h"]
    assert "another version" in subprocess.run(command, capture_output=True, text=True).stderr


def launch_on_opencl(source, plan, arrays, scalars=()):
    """Uses nothing of tiletune's but the plan."""
    import pyopencl as cl

    from tiletune.backends.opencl import devices

    # Opening a context this way also mends the PoCL that PyPI has.
    context = devices.context(devices.find_devices()[0])
    queue, (preamble, flags, launches) = cl.CommandQueue(context), plan
    include = ["-I", str(Path(tiletune.backends.__file__).parent / "opencl/kernels")]
    program = cl.Program(context, preamble + source).build([*flags, *include], cache_dir=False)
    copied = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    buffers = {name: cl.Buffer(context, copied, hostbuf=array) for name, array in arrays.items()}
    for launch in launches:
        values, given = [], iter(scalars)
        for kind, name, size in launch.arguments:
            if kind == "scratch" and name not in buffers:
                buffers[name] = cl.Buffer(context, cl.mem_flags.READ_WRITE, size)
            if kind == "scalar":
                values.append(next(given))
            else:
                values.append(cl.LocalMemory(size) if kind == "local" else buffers[name])
        threads = tuple(map(int, np.multiply(launch.grid, launch.workgroup)))
        cl.Kernel(program, launch.kernel)(queue, threads, launch.workgroup, *values)
    for name, array in arrays.items():
        cl.enqueue_copy(queue, array, buffers[name])


REVERSE = """
__kernel void reverse(__global T *y, __global const T *x, __local T *tile, const int n) {
  const int i = get_local_id(0), first = get_group_id(0) * block_size_x;
  tile[i] = first + i < n ? x[first + i] : 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  const int from = first + block_size_x - 1 - i;
  if (from < n) y[n - 1 - from] = SCALE * tile[from - first] + OFFSET;
}
"""


@pytest.mark.slow
def test_variants_of_a_kernel_launch_from_their_exports_at_a_shape_never_tuned(folder):
    variants = {"float": ("f32", np.float32, 2), "int": ("i32", np.int32, 3)}
    for name, (_, dtype, scale) in variants.items():
        tuned = tiletune.Kernel(
            "reverse",
            REVERSE,
            parameters={"block_size_x": [16, 64]},
            size=1000,
            defines={"T": name, "SCALE": scale},
            flags=["-DOFFSET=7"],
            arguments=lambda n, dtype=dtype: {
                "y": np.zeros(n, dtype),
                "x": np.arange(n, dtype=dtype) + dtype(0.5),
                "tile": tiletune.Local("4 * block_size_x"),
                "n": n,
            },
            outputs=["y"],
            reference=lambda x, scale=scale: scale * x[::-1] + 7,
        )
        tiletune.tune(tuned)
        tiletune.fit_defaults(tuned)
        tiletune.export(f"{name}.h", format="c-header", workload=tuned)
    tiletune.export("both.py", format="python")
    compile_with("float.h", "int.h")
    for name, (short, dtype, scale) in variants.items():
        problem = f"reverse OFFSET=7 SCALE={scale} T={name} {short}"
        (plan,) = plans_from_c(problem, [(4099,)])
        assert plan == runpy.run_path("both.py")["plan"](problem, (4099,))[1:]
        arrays = {"y": np.zeros(4099, dtype), "x": np.arange(4099, dtype=dtype)}
        launch_on_opencl(REVERSE, plan, arrays, [np.int32(4099)])
        assert np.array_equal(arrays["y"], scale * arrays["x"][::-1] + 7)


@pytest.mark.slow
def test_a_split_reduction_launches_from_its_header(folder):
    make, shape = operation("reduction"), (3, 70001)
    selector = selector_of(make, "opencl", "cpu", [(4, 65536)] * 6)
    split = next(n for n, e in enumerate(selector.configs) if e.config["split"] > 1)
    write("defaults", selector.model_copy(update={"tree": Leaf(order=[split])}))
    compile_with("defaults.h")
    (plan,) = plans_from_c("reduction", [shape])
    assert len(plan[-1]) == 2
    data = np.random.default_rng(0).integers(9, size=shape).astype("f4")
    arrays = {"input": data, "initial": np.zeros(3, "f4"), "output": np.zeros(3, "f4")}
    source = Path(tiletune.backends.__file__).parent / "opencl/kernels/reduction.cl"
    launch_on_opencl(source.read_text(), plan, arrays)
    assert np.array_equal(arrays["output"], data.sum(axis=1))
