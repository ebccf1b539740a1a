"""Tensor maps, from their declaration to a verified export, on the real NVRTC and the emulator."""

import itertools
import runpy
import subprocess
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tiletune
from tests.backends.harness import ON_REAL_GPU, cuda_environment, open_harness
from tests.conftest import ROOT
from tiletune import InputError, Scratch, Step, TensorMap
from tiletune.backends import load_backend
from tiletune.backends.cuda import tensor_maps
from tiletune.backends.interface import CandidateError, MisfitError
from tiletune.backends.native.driver_errors import DriverError
from tiletune.execution.child import Child
from tiletune.selectors.plan_writing import general_plan, plan_terms
from tiletune.selectors.terms import function_of
from tiletune.spaces.symbols import UntraceableError, extents
from tiletune.spaces.targets import TARGETS
from tiletune.spaces.tensor_maps import TiledMap

pytest.importorskip("cuda.bindings")
slow = pytest.mark.slow
# A wrong box may hang a real GPU.
emulated = pytest.mark.skipif(ON_REAL_GPU, reason="needs the emulator")
SOURCE = ROOT / "scripts/gpu_checks/kernels/add_columns.cu"
BOX = ["tile_x", "tile_y"]
X = np.random.default_rng(0).random((11, 36), np.float32)


def kernel(x=None, y=None, name="add_columns", more=None, **fields):
    tile = {"box": BOX, "swizzle": "swizzle"}
    arguments = {
        "scale": 2.0,
        "y": y or TensorMap(np.empty_like(X), **tile),
        "x": TensorMap(X, **tile) if x is None else x,
    }
    usual = {
        "source": SOURCE,
        "parameters": {"tile_x": [16], "tile_y": [8], "swizzle": [0, 64]},
        "size": X.shape[::-1],
        "workgroup": 32,
        "grid_divisors": BOX,
        "arguments": arguments | (more or {}),
        "outputs": ["y"],
        "reference": lambda scale, x: scale * x + np.arange(x.shape[1]),
    }
    return tiletune.Kernel(name, **usual | fields)


def program(described, target="sm_90"):
    return load_backend("cuda").program(described.workloads(None)[0], TARGETS[target], None)


def passed(described, **config):
    built = program(described)
    return built.recipe(built.default | config).plan.launches[0].arguments[2]


def test_a_map_has_the_drivers_order_and_enums():
    array = np.zeros((3, 5, 64), ml_dtypes.bfloat16)
    options = {"l2_promotion": "2 * swizzle", "oob_fill": "nan", "element_strides": [1, 2, 1]}
    given = TensorMap(array, box=[lambda tile_x: tile_x, "9 // 2", 1], swizzle="swizzle", **options)
    assert passed(kernel(given), swizzle=64) == TiledMap(
        buffer="x",
        data_type=9,
        dims=(64, 5, 3),
        strides=(128, 640),
        box=(16, 4, 1),
        element_strides=(1, 2, 1),
        interleave=0,
        swizzle=2,
        l2_promotion=2,
        oob_fill=1,
    )


@pytest.mark.parametrize(
    ("dtype", "named", "enum"),
    [
        *((each, None, each.upper()) for each in ("uint8", "uint16", "uint32", "uint64")),
        *((each, None, each.upper()) for each in ("int32", "int64", "float16", "float64")),
        ("int8", None, "UINT8"),
        ("int16", None, "UINT16"),
        (ml_dtypes.float8_e4m3fn, None, "UINT8"),
        ("float32", None, "FLOAT32"),
        ("float32", "f32_ftz", "FLOAT32_FTZ"),
        ("float32", "tf32", "TFLOAT32"),
        ("float32", "tf32_ftz", "TFLOAT32_FTZ"),
        ("uint16", "bfloat16", "BFLOAT16"),
    ],
)
def test_types_have_the_numbers_that_nvidias_bindings_give(dtype, named, enum):
    from cuda.bindings.driver import CUtensorMapDataType

    found = passed(kernel(TensorMap(np.zeros((2, 16), dtype), box=BOX, dtype=named)))
    assert found.data_type == int(getattr(CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{enum}"))


@pytest.mark.parametrize(
    ("fields", "good", "bad", "rule"),
    [
        ({"box": [4, "n"]}, 256, 257, "box_size"),
        ({"box": [4, "n"]}, 1, 0, "box_size"),
        ({"box": ["n", 1]}, 4, 6, "box_row"),
        ({"box": ["n", 1], "swizzle": 64}, 16, 20, "box_within_swizzle"),
        ({"box": [4, 1], "swizzle": "n"}, 32, 48, "swizzle"),
        ({"box": [4, 1], "l2_promotion": "n"}, 256, 32, "l2_promotion"),
        ({"box": [4, 1], "element_strides": [1, "n"]}, 8, 9, "element_strides"),
        ({"box": [256, "n"]}, 227, 228, "box_bytes"),
        ({"box": [4, "n / 3"]}, 9, 8, "whole_box"),
        ({"box": [4, 1], "dims": [32, 2], "strides": ["n"]}, 128, 112, "no_overlap"),
        ({"box": [4, 1, 1], "dims": [4, 2, 3], "strides": ["n", 16]}, 48, 32, "no_overlap"),
        ({"box": [4, 1], "dims": ["n", 2]}, 8, 9, "strides"),
        ({"box": [4, 1], "dims": [30, "n"], "strides": [144]}, 11, 12, "inside_array"),
        ({"box": [4, 1], "dims": [4, "n"], "strides": [0]}, 2**31, 2**31 + 1, "dims"),
    ],
)
@pytest.mark.parametrize("target", ["sm_90", None])
def test_a_limit_that_follows_the_config_is_a_rule(fields, good, bad, rule, target):
    parameters = {"tile_x": [16], "tile_y": [8], "swizzle": [0], "n": [bad, good]}
    found = tiletune.space(kernel(TensorMap(X, **fields), parameters=parameters), target=target)
    assert {name: n for name, n in found.refused.items() if n} == {f"x_{rule}": 1}
    assert found.default["n"] == good


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (TensorMap(X[:, :35], box=BOX), r"multiple of 16 bytes.* strides=\[140\]"),
        (TensorMap(X, box=[16, 300]), r"from 1 to 256.* box=\[16, 300\]"),
        (TensorMap(X, box=BOX, dims=[36, 12]), "inside the array.* an array of 1,584 bytes"),
        (TensorMap(X, box=[16, "8 / 3"]), "no fraction"),
        (TensorMap(X, box=BOX, strides=[32]), "rows do not overlap"),
        (TensorMap(X, box=BOX, swizzle=3), r"It has swizzle=3\.$"),
        (TensorMap(X, box=BOX, swizzle="128B"), "swizzle is a number of bytes"),
        (TensorMap(X, box=[16]), "box needs 2 extents, the innermost first, and has 1"),
        (TensorMap(X.ravel(), box=BOX), "needs 1 extent, .* give `dims`"),
        (TensorMap(X, box=BOX, dtype="f16"), "of 2-byte elements, give `dims`"),
        (TensorMap(X, box=[1] * 6), "1 to 5 extents"),
        (TensorMap(X, box=BOX, strides=[4, 144]), "strides needs 1 value"),
        (TensorMap(X, box=BOX, interleave=16), "at least 3 extents"),
        (TensorMap(X[None, :, :32], box=[8, 1, 1], interleave=32), "swizzle is 32 bytes"),
        (TensorMap(X, box=BOX, swizzle="'128B'"), "must be a number"),
        (TensorMap(X, box=["tile", 8]), "Unknown name 'tile'"),
        (TensorMap(X, box=BOX, oob_fill="one"), "Unknown oob_fill"),
        (TensorMap(X.astype(np.int32), box=BOX, oob_fill="nan"), "Only floats"),
        (TensorMap("z", box=BOX), "Unknown argument 'z'"),
        (TensorMap("scale", box=BOX), "neither an array nor scratch"),
        (TensorMap(Scratch(64), box=BOX), "give `dims` and `dtype`"),
    ],
)
def test_any_other_limit_is_one_error(given, cause):
    with pytest.raises(InputError, match=cause):
        tiletune.space(kernel(given), target="sm_90")


def test_other_targets_and_languages_refuse_a_map():
    with pytest.raises(InputError, match="sm_90 or later, and the target is sm_89"):
        tiletune.space(kernel(), target="sm_89")
    with pytest.raises(InputError, match="Only a CUDA kernel can take a tensor map"):
        tiletune.space(kernel(language="opencl"), target="sm_90")
    assert tiletune.space(kernel(), target="sm_120").legal == 2


def test_an_array_that_follows_the_config_decides_its_maps_rules():
    parameters = {"tile_x": [4, 8], "tile_y": [8], "swizzle": [0], "storage": ["f4", "f2"]}
    given = TensorMap(lambda storage: X[:, :32].astype(storage), box=BOX)
    described = kernel(given, parameters=parameters, reference=None)
    found = tiletune.space(described, target="sm_90")
    assert (found.legal, found.refused["x_box_row"]) == (3, 1)
    assert passed(described, tile_x=8, storage="f2").strides == (64,)


def test_every_field_is_part_of_a_trials_key():
    changes = {"box": [8, 16], "swizzle": 128, "l2_promotion": 64, "oob_fill": "nan"}
    changes |= {"element_strides": [1, 2], "dims": [36, 10], "strides": [0], "dtype": "tf32"}
    plain = TensorMap(X, box=BOX)
    maps = [plain, *(replace(plain, **{name: value}) for name, value in changes.items())]
    programs = [program(kernel(each)) for each in maps]
    assert len({each.plan_hash(each.default) for each in programs}) == len(maps)
    assert len({each.recipe(each.default).launch_key for each in programs}) == len(maps)


def test_a_map_that_python_sized_is_not_exported_for_other_shapes():
    def sized(**fields):
        def arguments(width, height):
            x = TensorMap(np.zeros((height, width), np.float32), box=BOX, **fields)
            return {"scale": 2.0, "y": np.zeros(1, np.float32), "x": x}

        return program(kernel(arguments=arguments, dimensions=["width", "height"]))

    for fields in ({}, {"dims": ["width", "height"]}):
        with pytest.raises(UntraceableError):
            sized(**fields).with_symbols(extents(2))
    built = sized()
    terms = plan_terms(built.launch_plan(built.default), ())
    other = terms.model_copy(deep=True)
    other.launches[0].arguments[2].tensor_map.box[0] = 32
    assert general_plan(terms, [((36, 11), terms)], is_probed=False)
    assert general_plan(terms, [((36, 11), other)], is_probed=False) is None


@slow
@pytest.mark.parametrize(
    ("described", "cause"),
    [
        (kernel(X), "the array 'x' of float32, and the kernel takes a tensor map"),
        (kernel(X, name="add_columns_by_pointer"), "declare one with tiletune.TensorMap"),
        (
            kernel(source="__global__ void add_columns(float s, float* y, float* x) {}"),
            "a tensor map over 'y', and the kernel takes a pointer",
        ),
    ],
)
def test_arrays_and_maps_do_not_pass_for_one_another(described, cause):
    built = program(described)
    with pytest.raises(MisfitError, match=cause):
        built.recipe(built.default).build()


@slow
def test_the_usual_headers_of_a_tma_kernel_compile():
    source = """
    #include <cuda.h>
    #include <cudaTypedefs.h>
    #include <cuda/barrier>
    #include <cuda/ptx>
    using Barrier = cuda::barrier<cuda::thread_scope_block>;
    __global__ void add_columns(float, CUtensorMap* y, const __grid_constant__ CUtensorMap x) {
      namespace ptx = cuda::ptx;
      __shared__ alignas(128) float tile[tile_y][tile_x];
      __shared__ Barrier full;
      const int32_t corner[] = {0, 0};
      init(&full, 1);
      ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, &x, corner,
                                cuda::device::barrier_native_handle(full));
      full.wait(std::move(cuda::device::barrier_arrive_tx(full, 1, sizeof tile)));
      ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, y, corner, tile);
      asm volatile("wgmma.fence.sync.aligned;");
    }"""
    built = program(kernel(source=source, flags=["-arch=sm_90a"]))
    ptx = built.recipe(built.default).build().files["kernel.ptx"]
    assert ptx.count(b"cp.async.bulk.tensor.2d") == 2


@slow
@pytest.mark.parametrize("declared", ["CUtensorMap x", "const __grid_constant__ CUtensorMap x"])
def test_a_map_that_is_copied_to_local_memory_is_refused(declared):
    source = """
    struct alignas(64) CUtensorMap { long long words[16]; };
    __global__ void add_columns(float, CUtensorMap* y, DECLARED) {
      volatile float stack[64];
      stack[threadIdx.x] = 1;
      asm volatile("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {%1}], [%1];"
                   :: "l"(&x), "r"(0), "l"(stack) : "memory");
    }"""
    built = program(kernel(source=source.replace("DECLARED", declared)))
    if "const" in declared:
        assert built.recipe(built.default).build().resources["stack_bytes"] >= 256
    else:
        with pytest.raises(MisfitError, match="const __grid_constant__"):
            built.recipe(built.default).build()


def test_an_instruction_of_one_architecture_names_its_flag():
    source = '__global__ void add_columns() { asm volatile("wgmma.fence.sync.aligned;"); }'
    built = program(kernel(source=source))
    with pytest.raises(CandidateError, match="-arch=sm_90a"):
        built.recipe(built.default).build()


@pytest.fixture(scope="module")
def harness():
    with open_harness("cuda") as opened:
        yield opened


def verify(harness, described):
    (workload,) = described.workloads(None)
    harness.verify_sample(workload, 2)


@slow
@pytest.mark.parametrize("launcher", ["bindings", "pycuda"])
def test_both_launchers_pass_a_map_by_value_and_by_pointer(launcher):
    with open_harness("cuda", launcher=launcher) as opened:
        verify(opened, kernel())
        verify(opened, kernel(name="add_columns_by_pointer"))


@slow
def test_steps_share_scratch_through_a_map(harness):
    tile = {"box": BOX, "swizzle": "swizzle"}
    between = TensorMap("room", dims=[36, 11], strides=[160], dtype="f32", **tile)
    described = kernel(
        more={"room": Scratch("160 * 11"), "t": between},
        steps=[Step("add_columns", ["scale", "t", "x"]), Step("add_columns", ["scale", "y", "t"])],
        reference=lambda x: 4 * x + 3 * np.arange(36),
    )
    verify(harness, described)


@slow
@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"y": TensorMap(np.empty_like(X), box=BOX, dims=[36, 10])}, "still hold their poison"),
        ({"y": TensorMap(np.empty_like(X), box=BOX, swizzle=64)}, "elements are wrong"),
        ({"steps": [Step("add_columns"), Step("add_columns", [0, 2, 2])]}, "to its input 'x'"),
    ],
)
def test_the_array_behind_a_map_is_checked(harness, changes, fault):
    with pytest.raises(CandidateError, match=fault):
        verify(harness, kernel(**changes))


def _encodable(device, maps):
    queue = program(kernel()).toolchain.open(device, "warm")
    memory, found = queue.allocate(4096), []
    for each in maps:
        try:
            found.append(tensor_maps.encode(each, int(memory.allocation)).nbytes == 128)
        except DriverError:
            found.append(False)
    return found


@slow
def test_the_rules_allow_just_what_the_driver_encodes(harness):
    parameters = {"a": [0, 4, 6, 8, 32, 256, 260], "swizzle": [0, 32, 128], "pitch": [48, 64, 72]}
    for interleave in (0, 16, 32):
        given = TensorMap(
            X,
            box=["a", 2, 1],
            dims=[8, 2, 2],
            strides=["pitch", "2 * pitch"],
            swizzle="swizzle",
            interleave=interleave,
        )
        y = np.empty_like(X)
        arguments = {"scale": 2.0, "y": y, "x": given}
        built = program(kernel(parameters=parameters, arguments=arguments, grid_divisors=None))
        rows = itertools.product(*parameters.values())
        configs = [dict(zip(parameters, each, strict=True)) for each in rows]
        maps = [built.recipe(each).plan.launches[0].arguments[2] for each in configs]
        legal = [each in built.space for each in configs]
        assert harness.child.call(_encodable, harness.device, maps, timeout=60) == legal
        assert any(legal)


JOB = f"""
kernel = "add_columns"
source = "{SOURCE}"
dimensions = ["width", "height"]
size = [36, 11]
workgroup = 32
grid_divisors = ["tile_x", "tile_y"]
reference = "answer.py:answer"
parameters = {{ tile_x = [16, 2], tile_y = [8], swizzle = [0], mistake = [0, 1, 2] }}

[[arguments]]
name = "scale"
value = 2

[[arguments]]
name = "y"
shape = ["height", "width"]
role = "output"
tensor_map = {{ box = ["tile_x", "tile_y"], l2_promotion = 128 }}

[[arguments]]
name = "x"
shape = ["height", "width"]
tensor_map.box = ["[tile_x, tile_y, tile_x][mistake]", "[tile_y, tile_x, 4][mistake]"]
"""


def write_job(folder, text=JOB):
    answer = "import numpy\ndef answer(x): return 2 * x + numpy.arange(x.shape[1])\n"
    (folder / "answer.py").write_text(answer)
    (folder / "job.toml").write_text(text)


def test_a_job_may_map_another_argument(folder):
    more = '[[arguments]]\nname = "t"\ntensor_map = { array = "x", box = [4, "tile_y"] }\n'
    write_job(folder, JOB + more)
    assert "t_box_size" in tiletune.space("job.toml", target="sm_90").rules
    assert not tiletune.check("job.toml", "tile_x=2").legal
    with pytest.raises(InputError, match=r"job.toml.*'y'.*strides=\[148\]"):
        tiletune.space("job.toml", shape="37x11", target="sm_90")


def _tune_export_and_verify():
    tiletune.tune("job.toml", backend="cuda", cache="warm", jobs=1)
    for name, kind in (("d.json", "json"), ("d.py", "python"), ("d.h", "c-header")):
        tiletune.export(format=kind, output=name)
    header = Path("d.h").read_text()
    Path("wrong.h").write_text(header.replace("map->box[1] = (uint32_t)", "map->box[1] = 2 * "))
    return [tiletune.verify(each, ["36x11"]).results[0] for each in ("d.py", "d.h", "wrong.h")]


@slow
@emulated
def test_a_job_tunes_and_its_exports_carry_the_map(folder):
    write_job(folder)
    with Child(cuda_environment()) as child:
        verified = child.call(_tune_export_and_verify, timeout=600)
    statuses = {each.config["mistake"]: each.status for each in tiletune.trials()}
    assert statuses == {0: "ok", 1: "wrong_result", 2: "runtime_failed"}
    assert [each.status for each in verified] == ["ok", "ok", "runtime_failed"]
    assert all(each.has_plan for each in verified)
    defaults = tiletune.load_defaults("d.json")
    for plan in (runpy.run_path("d.py")["plan"], defaults.plan):
        kind, name, _ = y = plan("add_columns", (36, 11)).launches[0].arguments[1]
        found = y.tensor_map
        assert (kind, name, found.buffer, found.l2_promotion) == ("tensor_map", "y", "y", 2)
        assert (found.dims, found.strides, found.box) == ((36, 11), (144,), (16, 8))
    (option,) = defaults.selectors[0].configs
    assert option.plans[0].at((52, 9)).launches[0].arguments[1].tensor_map.strides == (208,)
    holds = function_of(option.rules["y_strides"], 2)
    assert (holds((52, 9)), holds((53, 9))) == (True, False)
    strict = ["-Wall", "-Wextra", "-Werror", "-Wno-unused-function", "-fsyntax-only"]
    subprocess.run(["c++", "-x", "c++", *strict, "d.h"], check=True)
