"""What a library needs of an export: names, values, hashes, a list of configs and a default."""

import hashlib
import json
import pickle
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tiletune
from tests.stand_ins.studies import tune_unmeasured
from tests.tuner.selectors.test_launch_exports import STRICT, TUNED, kernel, selector_of, write
from tiletune.backends import load_backend
from tiletune.backends.cuda import nvrtc
from tiletune.db.records import Setup
from tiletune.exports import reading
from tiletune.selectors.guards import Guards
from tiletune.selectors.lookup import Defaults
from tiletune.selectors.selector import Leaf, Option
from tiletune.spaces.targets import TARGETS
from tiletune.spaces.workload import KernelSource
from tiletune.workloads.loading import load_workloads

SOURCE = """
__kernel __attribute__((reqd_work_group_size(32, 1, 1)))
void fill(__global float *restrict y, /* how, many */ const int n, int items,
          __global const float *bias, const float alpha) {}
"""
JOB = """
kernel = "fill"
source = "fill.cl"
dimensions = ["n"]
size = 64
defines = { WIDTH = { value = "2 * n" }, TEXT = "n" }
parameters = { block_size_x = [32], per = [4] }
arguments = [
  { name = "y", shape = "WIDTH", role = "output", expected = 1 },
  { name = "n", dtype = "i16", value = "WIDTH + per" },
  { name = "step", dtype = "f32", value = "1 / n" },
  { name = "bias", null = true },
  { name = "alpha", dtype = "f16", value = 0.5 },
  { name = "length", dtype = "f64", value = "n" },
]
"""


def fill(arguments, source=SOURCE, **fields):
    usual = {"parameters": {"block_size_x": [32], "per": [4]}, "size": 64, "outputs": [0]}
    return tiletune.Kernel("fill", source, arguments=arguments, **usual | fields)


def selector_for(given, shapes, *, is_probed=False, backend="opencl", target="cpu"):
    """Of the default config, as if it had passed at these shapes. No rule limits it to them."""

    def make(shape):
        return load_workloads(given, shape)[0]

    selector = selector_of(make, backend, target, shapes[:1])
    about = dict.fromkeys(("device", "driver", "compiler", "source_hash", "timing"), "")
    workload = make(shapes[0])
    setup = Setup(
        problem=workload.problem,
        backend=backend,
        device_kind="cpu",
        target=TARGETS[target],
        **about,
    )
    guards = Guards(workload, setup, make)
    plans = guards.plans(guards.last_resort, shapes, is_probed=is_probed)
    option = Option(config=guards.last_resort, rules={}, plans=plans, checked=shapes)
    return selector.model_copy(update={"configs": [option], "tree": Leaf(order=[0])})


def plans_of(selector, *shapes):
    """Requires that the header, the module and the JSON agree."""

    def plain(answers):
        plan = answers[0].plan
        arguments = plan and [(e.type, e.value, e.data) for e in plan.launches[0].arguments]
        return plan and (plan[1:], plan.sources, arguments)

    write("d", selector)
    forms = [reading.from_json(Defaults([selector])), reading.from_module(Path("d.py"))]
    plans = []
    with reading.from_header(Path("d.h")) as header:
        for shape in shapes:
            asked = reading.Question(selector.workload, shape, "card", "", 1, False)
            first, *others = (each.ask(asked) for each in (*forms, header))
            assert list(map(plain, others)) == [plain(first)] * 2
            plans.append(first[0].plan)
    return plans


def values(plan):
    return {each.name: each.value for each in plan.launches[0].arguments if each.kind == "scalar"}


@pytest.mark.parametrize("is_named", [True, False])
def test_every_argument_has_its_name_and_a_scalar_its_value(folder, is_named):
    given = {"y": np.zeros(64, "f4"), "n": 64, "items": lambda per: np.int32(per)}
    given |= {"bias": None, "alpha": 0.25}
    tuned = fill(given if is_named else list(given.values()), expected=[np.ones(64), *[None] * 4])
    tune_unmeasured(tuned)
    tiletune.export("d.json", workload=tuned)
    (plan,) = plans_of(
        tiletune.load_defaults("d.json").selectors[0].model_copy(update={"device": "card"}), (64,)
    )
    arguments = plan.launches[0].arguments
    assert [each.name for each in arguments] == list(given)
    assert [each.type for each in arguments] == ["", "i32", "i32", "pointer", "f32"]
    assert values(plan) == {"n": 64, "items": 4, "bias": 0, "alpha": 0.25}
    assert [len(each.data) for each in arguments[1:]] == [4, 4, 8, 4]
    assert plan.sources == {"<text>": hashlib.sha256(SOURCE.encode()).hexdigest()}


@pytest.mark.parametrize(
    ("signature", "names"),
    [
        (
            "template <int N> __global__ void __launch_bounds__(32) k(float *a, Pair<int, 2> b)",
            "a b",
        ),
        (
            "__global__ void k(float *x, int y);\n__global__ void k(float a[], int b = f(1, 2))",
            "a b",
        ),
        (
            "__global__ void k(float *a,\n#if 1\nint b\n#else\nint c\n#endif\n)",
            "argument_0 argument_1",
        ),
        ("__global__ void k(PARAMETERS)", "argument_0 argument_1"),
    ],
)
def test_a_list_of_arguments_gets_only_names_that_the_signature_shows(signature, names):
    about = {"parameters": {"block_size_x": [32]}, "size": 32, "outputs": [0]}
    given = tiletune.Kernel("k", signature + " {}", arguments=[np.zeros(1), 1], **about)
    program = load_backend("cuda").program(given.workloads(None)[0], TARGETS["sm_80"], None)
    assert program.launch_plan(program.default).argument_names == (tuple(names.split()),)


def test_a_jobs_defines_and_scalars_are_terms_of_the_size(folder):
    (folder / "fill.cl").write_text(SOURCE)
    (folder / "job.toml").write_text(JOB)
    tuned, new, large = plans_of(selector_for("job.toml", [(64,)]), (64,), (101,), (20000,))
    assert (new.defines["WIDTH"], new.defines["TEXT"]) == (202, "n")
    assert values(tuned) == {"n": 132, "step": 1 / 64, "bias": 0, "alpha": 0.5, "length": 64}
    assert values(new) == {"n": 206, "step": None, "bias": 0, "alpha": 0.5, "length": 101}
    # 40,004 is no i16.
    assert large is None


@pytest.mark.parametrize("is_probed", [False, True])
def test_what_python_works_out_holds_elsewhere_only_if_probes_bore_it_out(folder, is_probed):
    def arguments(m, n):
        scalars = {"n": n, "bytes": 4 * m * n + 8, "capped": min(m, 100), "alpha": 0.5}
        return {"y": np.zeros(1, "f4"), **scalars}

    shapes = [(64, 32), (3, 7), (1001, 5), (2, 333)]
    selector = selector_for(fill(arguments, size=shapes[0]), shapes, is_probed=is_probed)
    seen, new = map(values, plans_of(selector, (3, 7), (50, 9)))
    assert seen == {"n": 7, "bytes": 92, "capped": 3, "alpha": 0.5}
    known = {"n": 9, "bytes": 1808, "alpha": 0.5} if is_probed else {}
    assert new == dict.fromkeys(seen) | known


@pytest.mark.parametrize(
    "width", [lambda n: n + 1, lambda size: size + 1, {"value": "problem_size[0] + 1"}]
)
def test_a_define_of_the_size_makes_one_variant(folder, width):
    def arguments(n):
        return {"y": np.zeros(n, "f4")}

    given = fill(arguments, defines={"WIDTH": width, "T": "n"}, dimensions=["n"])
    assert {given.workloads((n,))[0].variant for n in (64, 128)} == {"T=n f32"}
    (plan,) = Defaults([selector_for(given, [(64,)])]).selectors[0].configs[0].plans
    assert plan.at((99,)).preamble.count("#define WIDTH 100\n") == 1


@pytest.mark.parametrize(
    ("width", "error"),
    [
        (lambda per: per, "per"),
        ({"value": "per"}, "per"),
        ({"formula": "1"}, "one key"),
        (lambda a, b: a, "the 1 extents"),
        (lambda n: [n], "A value is"),
    ],
)
def test_a_bad_define_is_named(width, error):
    with pytest.raises(tiletune.InputError, match=f"defines.WIDTH.*{error}"):
        fill([np.zeros(1)], defines={"WIDTH": width}).workloads(None)


def test_the_hashes_are_those_of_the_files_bytes(folder):
    files = {
        "fill.cl": b'\xef\xbb\xbf#include "in/a.h"\r\n' + SOURCE.encode(),
        "in/a.h": b"// \xff\n",
    }
    files["first.h"] = b"\n"
    (folder / "in").mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    given = fill([np.zeros(1)], "fill.cl", flags=["-include first.h", "-DT='unsigned int'"])
    (plan,) = plans_of(selector_for(given, [(64,)]), (64,))
    assert plan.sources == {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    assert f'#define TILETUNE_SHA256_fill "{plan.sources["fill.cl"]}"' in Path("d.h").read_text()
    assert plan.preamble.endswith('#define T unsigned int\n#include "first.h"\n')
    assert plan.flags == ()


def test_flags_that_follow_the_size_are_each_shapes_own(folder):
    given = fill(lambda n: [np.zeros(n)], dimensions=["n"], flags=lambda n: [f"-DN={n}"])
    plans = plans_of(selector_for(given, [(64,), (96,)]), (64,), (96,))
    assert [each.flags for each in plans] == [("-DN=64",), ("-DN=96",)]


UNROLLED = """
KERNEL void u(GLOBAL float *y, int n) {
  float sum = 0;
#pragma unroll loop_unroll_factor
  for (int k = 0; k < n; ++k) sum += y[k];
#pragma unroll(loop_unroll_factor)
  for (int k = 0; k < n; ++k) y[k] = sum;
#if loop_unroll_factor != 0
#error "An #if must read 0."
#endif
}"""


def unrolled(language, **defines):
    about = {"size": 1, "defines": defines, "language": language, "in_place": ["y"]}
    about |= {"parameters": {"block_size_x": [1], "loop_unroll_factor": [0]}}
    arguments = {"y": np.ones(8, "f4"), "n": 8}
    return tiletune.Kernel("u", UNROLLED, arguments=arguments, reference=lambda y: 8 * y, **about)


@pytest.mark.slow
def test_on_opencl_an_unroll_factor_of_0_is_exported_as_it_was_built(folder):
    given = unrolled("opencl", KERNEL="__kernel", GLOBAL="__global")
    result = tiletune.tune(given)
    tiletune.export("d.json")
    plan = tiletune.load_defaults("d.json").plan("u", (1,))
    program = load_backend("opencl").program(given.workloads(None)[0], result.setup.target, None)
    built = program.recipe(result.best.config).source.text
    assert built == f'{plan.preamble}#line 1 "kernel"\n{UNROLLED}'


@pytest.mark.slow
def test_on_cuda_an_unroll_factor_of_0_gives_the_code_that_was_tuned():
    given = unrolled("cuda", KERNEL="__global__", GLOBAL="")
    plan = Defaults([selector_for(given, [(1,)], backend="cuda", target="sm_80")]).plan("u", (1,))
    program = load_backend("cuda").program(given.workloads(None)[0], TARGETS["sm_80"], None)
    tuned = program.recipe(program.default).build()
    exported = nvrtc.compile_source(KernelSource(text=plan.preamble + UNROLLED), "sm_80", ["u"])
    assert exported.files["kernel.ptx"] == tuned.files["kernel.ptx"]


def test_on_hip_an_unroll_factor_of_0_is_exported_as_it_is_built():
    workload = unrolled("hip", KERNEL="__global__", GLOBAL="").workloads(None)[0]
    program = load_backend("hip").program(workload, TARGETS["gfx942"], None)
    prelude = program.launch_plan(program.default).prelude
    assert prelude == "constexpr int loop_unroll_factor = 1;\n"
    built = program.recipe(program.default).source.text
    assert built.endswith(f'{prelude}#line 1 "kernel"\n{UNROLLED}')


LOOKUPS = r"""
#include "d.h"
int main(void) {
  const int64_t checked[] = {300, 4096}, other[] = {300, 4097};
  const tiletune_config *config;
  tiletune_match match;
  if (tiletune_select("twice", checked, 2, "new", "sm_999", &match)) return 1;
  config = tiletune_select_or_default("twice", other, 2, "new", "sm_999", &match);
  printf("%s %d\n", config->text, match == TILETUNE_MATCH_DEFAULT);
  config = tiletune_select_or_default("twice", checked, 2, "card", NULL, &match);
  printf("%d %d %d\n", match == TILETUNE_MATCH_DEVICE, tiletune_is_checked(config, checked),
         tiletune_is_checked(config, other));
  for (int i = 0; (config = tiletune_get_config("twice", i)); ++i) {
#define X(ID, BLOCK, ITEMS, UNROLL) if (config->id == ID) printf("%d %d\n", BLOCK, ITEMS);
    TILETUNE_CONFIGS_twice(X)
  }
  return 0;
}
"""


def test_a_lookup_lists_configs_gives_the_default_and_says_what_was_checked(folder):
    selector = selector_of(kernel(), "opencl", "cpu", TUNED)
    selector.configs[0].checked, selector.default = [[300, 4096]], len(selector.configs) - 1
    write("d", selector)
    Path("main.c").write_text(LOOKUPS)
    subprocess.run(["g++", "-x", "c++", "-std=c++11", *STRICT, "-fsyntax-only"], check=True)
    subprocess.run(["gcc", "-std=c99", *STRICT, "-o", "main"], check=True)
    assert subprocess.check_output(["./main"], text=True).splitlines() == [
        "block_size_x=32,items=1,loop_unroll_factor_i=2 1",
        "1 1 0",
        *(f"{each.config['block_size_x']} {each.config['items']}" for each in selector.configs),
    ]
    module, library = runpy.run_path("d.py"), Defaults([selector])
    for select, plan in ((module["select"], module["plan"]), (library.select, library.plan)):
        assert [select("twice", (300, n)).checked for n in (4096, 4097)] == [True, False]
        assert select("twice", (5, 5), device="new") is None
        config, match = select("twice", (5, 5), device="new", or_default=True)
        assert (config, match) == (selector.configs[-1].config, "default")
        assert plan("twice", (5, 5), device="new", or_default=True).defines["items"] == 1
        assert select("twice", (5, 5), device="card", or_default=True).match == "device"
    assert pickle.loads(pickle.dumps(library.select("twice", (300, 4096)))).checked


@pytest.mark.parametrize("is_built_in", [False, True])
def test_an_export_knows_its_default(folder, is_built_in):
    given = fill([np.zeros(1)], parameters={"block_size_x": [8, 16]}, default={"block_size_x": 16})
    name, shape = ("reduction", (64, 512)) if is_built_in else ("fill", (64,))
    tune_unmeasured(name if is_built_in else given, shape=shape)
    tiletune.export("d.json", workload=name if is_built_in else given)
    select = tiletune.load_defaults("d.json").select
    assert select(name, shape).checked
    choice = select(name, (3, 70001) if is_built_in else shape, target="sm_90", or_default=True)
    assert choice.match == "default"
    assert is_built_in or choice.config == {"block_size_x": 16}


def test_an_export_without_the_newer_keys_loads(folder):
    def without(value):
        newer = ("checked", "failed", "reach", "sources", "type", "values", "default")
        if isinstance(value, dict):
            return {key: without(each) for key, each in value.items() if key not in newer}
        return list(map(without, value)) if isinstance(value, list) else value

    selector = without(selector_of(kernel(), "opencl", "cpu", TUNED).model_dump())
    document = {"format": "tiletune", "schema_version": 1, "defaults": [selector]}
    Path("d.json").write_text(json.dumps(document))
    defaults = tiletune.load_defaults("d.json")
    assert not defaults.select("twice", TUNED[0]).checked
    assert defaults.select("twice", TUNED[0], device="new", or_default=True) is None
    assert values(defaults.plan("twice", TUNED[0])) == {"n": None}
