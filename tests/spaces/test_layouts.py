import json
import math
import re
import shutil
import subprocess
import sysconfig

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.layouts import NestedLayout
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import TARGETS

# The subgroup size of IREE's test pass.
LANES = 64
IREE_OPT = shutil.which("iree-opt", path=sysconfig.get_path("scripts")) or shutil.which("iree-opt")
needs_iree = pytest.mark.skipif(not IREE_OPT, reason="iree-opt is not installed")
TILES = ("subgroup_tile", "batch_tile", "outer_tile", "thread_tile", "element_tile")


def nested(tiles, subgroup_stride, thread_stride):
    sizes = dict(zip(TILES, tiles, strict=True))
    return NestedLayout(**sizes, subgroup_stride=subgroup_stride, thread_stride=thread_stride)


KNOWN = [
    (nested((1, 4, 1, 4, 1), 0, 16), [0, 4, 8, 12], lambda s, t: t),
    (nested((1, 1, 3, 4, 2), 0, 2), [0, 1, 8, 9, 16, 17], lambda s, t: 2 * t),
    (nested((3, 1, 2, 4, 2), 8, 2), [0, 1, 8, 9], lambda s, t: 16 * s + 2 * t),
    (nested((1, 1, 1, 16, 8), 0, 1), list(range(8)), lambda s, t: 8 * t),
]


def thread_ids(layout):
    return range(LANES * layout.subgroup_tile * max(layout.subgroup_stride, 1))


def random_layout(seed):
    rng = np.random.default_rng(seed)
    tiles = [*rng.integers(1, 4, 3).tolist(), 2 ** int(rng.integers(1, 4)), int(rng.integers(1, 5))]
    return nested(tiles, int(rng.integers(1, 4)), 2 ** int(rng.integers(0, 4)))


@pytest.mark.parametrize(("layout", "constant", "offset"), KNOWN)
def test_known_index_vectors(layout, constant, offset):
    assert layout.constant_indices() == constant
    for thread in thread_ids(layout):
        s = thread // LANES // max(layout.subgroup_stride, 1) % layout.subgroup_tile
        t = thread // layout.thread_stride % layout.thread_tile
        assert layout.indices(thread, LANES) == [offset(s, t) + index for index in constant]


def test_a_stride_of_zero_gives_all_threads_the_same_elements():
    layout = nested((2, 2, 1, 4, 1), 0, 0)
    assert {tuple(layout.indices(thread, LANES)) for thread in range(256)} == {(0, 4)}


@settings(max_examples=100)
@given(st.integers(0, 2**32))
def test_every_layout_covers_its_dimension_exactly(seed):
    layout = random_layout(seed)
    holdings = [tuple(layout.indices(thread, LANES)) for thread in thread_ids(layout)]
    # Threads that a stride tells apart share nothing, and the others share everything.
    assert sorted(index for held in set(holdings) for index in held) == list(range(layout.size))
    assert layout.size == math.prod(getattr(layout, tile) for tile in TILES)


@pytest.mark.parametrize("seed", range(10))
def test_the_c_expressions_give_the_same_indices(seed):
    layout = random_layout(seed)
    thread, vector, element = np.ix_(
        thread_ids(layout), range(layout.batch_tile * layout.outer_tile), range(layout.element_tile)
    )
    text = f"{layout.offset_expression('t', LANES)} + {layout.constant_expression('v', 'e')}"
    indices = eval(text.replace("/", "//"), {"t": thread, "v": vector, "e": element})
    expected = [layout.indices(each, LANES) for each in thread_ids(layout)]
    assert indices.reshape(len(expected), -1).tolist() == expected


def test_describe_lists_a_threads_ranges():
    assert KNOWN[2][0].describe(LANES * 8 + 2, LANES) == "18-19 26-27"
    assert KNOWN[0][0].describe(16, LANES) == "1 5 9 13"


def iree_opt(sources, *flags):
    """Runs once for all the sources, and returns what became of each."""
    command = [IREE_OPT, "--split-input-file", "--mlir-print-local-scope", *flags]
    text = "\n// -----\n".join(sources)
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split("// -----")


def step_mlir(layout):
    fields = [f"{tile} = [{getattr(layout, tile)}]" for tile in TILES]
    fields.append(f"subgroup_strides = [{layout.subgroup_stride}]")
    fields.append(f"thread_strides = [{layout.thread_stride}]")
    vector = f"vector<{layout.size}xindex>"
    return f"""
#layout = #iree_vector_ext.nested_layout<{", ".join(fields)}>
func.func @step() -> {vector} {{
  %all = vector.step : {vector}
  %mine = iree_vector_ext.to_layout %all to layout(#layout) : {vector}
  return %mine : {vector}
}}
module attributes {{transform.with_named_sequence}} {{
  transform.named_sequence @__transform_main(%root: !transform.any_op {{transform.readonly}}) {{
    %f = transform.structured.match ops{{["func.func"]}} in %root
      : (!transform.any_op) -> !transform.any_op
    transform.iree.test_gpu_vector_distribution %f : !transform.any_op
    transform.yield
  }}
}}"""


def distributed_indices(mlir, thread_id):
    """Interprets the few operations that IREE distributes an index vector into."""
    values = {}
    for name, op, rest in re.findall(r"(%\w+)(?::\d+)? = ([\w.]+) (.*)", mlir):
        operands = [values[each] for each in re.findall(r"%[\w#]+", rest)]
        result_type = re.search(r"vector<([\dx]+)xindex>$", rest)
        shape = tuple(map(int, result_type[1].split("x"))) if result_type else ()
        match op:
            case "arith.constant":
                literal = json.loads(rest.split(" : ")[0].removeprefix("dense<").rstrip(">"))
                values[name] = np.broadcast_to(literal, shape)
            case "gpu.thread_id":
                values[name] = thread_id
            case "affine.delinearize_index":
                basis = json.loads("[" + re.search(r"\((.*)\)", rest)[1] + "]")
                parts = np.unravel_index(operands[0], [2**20, *basis])
                values |= {f"{name}#{i}": part for i, part in enumerate(parts)}
            case "vector.step":
                values[name] = np.arange(*shape)
            case "vector.broadcast":
                values[name] = np.broadcast_to(operands[0], shape)
            case "vector.shape_cast":
                values[name] = operands[0].reshape(shape)
            case "arith.addi" | "arith.muli":
                values[name] = (np.add if op == "arith.addi" else np.multiply)(*operands)
            case "iree_vector_ext.to_simd":
                return operands[0].reshape(-1).tolist()
            case _:
                pytest.fail(f"IREE now uses {op}:\n{mlir}")
    pytest.fail(f"IREE distributed nothing:\n{mlir}")


@needs_iree
def test_index_vectors_are_those_of_iree():
    layouts = [layout for layout, _, _ in KNOWN] + [random_layout(seed) for seed in range(16)]
    flags = ("--iree-transform-dialect-interpreter", "--canonicalize", "--cse")
    for layout, mlir in zip(layouts, iree_opt(map(step_mlir, layouts), *flags), strict=True):
        for thread in thread_ids(layout)[::7]:
            assert layout.indices(thread, LANES) == distributed_indices(mlir, thread), layout


def row_sum_mlir(rows, columns, tile):
    return f"""
func.func @sum(%x: tensor<{rows}x{columns}xf32>, %initial: tensor<{rows}xf32>)
    -> tensor<{rows}xf32> {{
  %sums = linalg.generic {{
      indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (i)>],
      iterator_types = ["parallel", "reduction"]}}
      ins(%x : tensor<{rows}x{columns}xf32>) outs(%initial : tensor<{rows}xf32>)
      attrs = {{lowering_config =
        #iree_gpu.lowering_config<{{partial_reduction = [0, {tile}]}}>}} {{
    ^bb0(%term: f32, %sum: f32):
      %next = arith.addf %term, %sum : f32
      linalg.yield %next : f32
  }} -> tensor<{rows}xf32>
  return %sums : tensor<{rows}xf32>
}}"""


@needs_iree
def test_partial_reductions_have_the_structure_of_irees():
    columns, target = 1008, TARGETS["gfx942"]
    reduction = make_operation("reduction", (64, columns))
    space = reduction.space(target, "opencl")
    sample = enumerate_legal(space).sample(100)
    # IREE folds the loop of one step away, and the accumulator of one column.
    configs = [each for each in sample if 1 < each["partial_reduction"] < columns][:12]
    assert {columns % each["partial_reduction"] == 0 for each in configs} == {False, True}
    sources = [
        row_sum_mlir(c["rows_per_workgroup"], columns, c["partial_reduction"]) for c in configs
    ]
    tiling = "iree-codegen-gpu-apply-tiling-level{tiling-level=partial_reduction}"
    pipeline = f"--pass-pipeline=builtin.module(func.func({tiling}, canonicalize, cse))"
    for config, mlir in zip(configs, iree_opt(sources, pipeline), strict=True):
        defines = reduction.plan(space.complete(config, hidden=True), target, "opencl").defines
        before, loop, after = re.split(r"scf\.for|scf\.yield", mlir)
        rows, width = re.search(r"linalg\.fill .* -> tensor<(\d+)x(\d+)xf32>", before).groups()
        stop, step = map(int, re.search(r"%c0 to %c(\d+) step %c(\d+)", loop).groups())

        # Together, the threads' registers are IREE's accumulator, and they take as many steps.
        assert defines["WORKGROUP_SIZE"] == int(rows) * defines["ROW_THREADS"]
        extents = (defines["ROW_THREADS"], defines["BATCH"], defines["VECTOR_WIDTH"])
        indices = dict(zip(("thread", "vector", "element"), np.indices(extents), strict=True))
        text = f"{defines['THREAD_OFFSET(thread)']} + {defines['CONSTANT_INDEX(vector, element)']}"
        held = eval(text.replace("/", "//"), indices)
        assert sorted(held.reshape(-1)) == list(range(int(width)))
        assert (defines["PARTIAL_REDUCTION"], defines["STEPS"]) == (step, len(range(0, stop, step)))

        # What the kernels assume: a parallel body, a ragged last step, the initial value last.
        assert 'iterator_types = ["parallel", "parallel"]' in loop
        assert ("affine.min" in loop) == (columns % step != 0)
        assert "%arg1" not in loop
        assert len(re.findall(r"linalg\.reduce .* outs\(%arg1 ", after)) == 1
