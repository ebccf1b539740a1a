"""Small models, each with one thing that real ones have, and made-up wins for their dispatches."""

from dataclasses import replace

import numpy as np
import pytest

from tests.conftest import ROOT
from tiletune.backends.interface import Device
from tiletune.backends.iree.backend import BACKEND
from tiletune.db.database import Database
from tiletune.db.records import Setup, Trial, Verdict
from tiletune.db.run_writer import RunWriter
from tiletune.search.identity import Identity
from tiletune.spaces.config import COMPILERS_CHOICE
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.outcomes import Status
from tiletune.spaces.targets import TARGETS

EXAMPLE = ROOT / "examples/model.mlir"
SMALL = EXAMPLE.read_text().replace("1024", "96").replace("512", "48").replace("128", "24")


def module_of(name, shape, dtype=None, **options):
    return BACKEND.program(make_operation(name, shape, dtype, options), TARGETS["cpu"], None).module


def store_win(workload, target_name):
    """A made-up win, for targets that cannot be run here."""
    target = TARGETS[target_name]
    device = Device(backend="iree", index=0, name="", kind="emulated", driver="", target=target)
    program = BACKEND.program(workload, target, device)
    (config,) = enumerate_legal(program.space).sample(1)
    about = {"backend": "iree", "device": "invented", "device_kind": "emulated", "timing": "warm"}
    setup = Setup(
        problem=workload.problem,
        target=target,
        driver="",
        compiler=program.compiler,
        source_hash="",
        checked_against=workload.checked_against,
        **about,
    )
    with Database(create=True) as database:
        journal = RunWriter(
            database,
            replace(setup, origin=getattr(workload, "origin", "")),
            sampler="test",
            seed=0,
            budget=1,
            trial_key=Identity(workload, program, setup).trial_key,
        )
        journal.add_trial(Trial(config=config, status=Status.OK, time_ms=1))
        journal.add_verdict(
            Verdict(
                best_config=config,
                best_ms=1,
                default_config=COMPILERS_CHOICE,
                default_ms=2,
                interval=(1.9, 2.1),
            )
        )


def _zeros(result, sizes=""):
    element = result.rpartition("x")[2][:-1]
    return f"""
  %zero = arith.constant {"0.0" if "f" in element else "0"} : {element}
  %empty = tensor.empty({sizes}) : {result}
  %zeros = linalg.fill ins(%zero : {element}) outs(%empty : {result}) -> {result}"""


def product(op, first, second, result, name="main"):
    """A function of one named op. Only the first extent of `first` may be dynamic."""
    first, second, result = (f"tensor<{each}>" for each in (first, second, result))
    rows = f"%c0 = arith.constant 0 : index\n  %rows = tensor.dim %x, %c0 : {first}"
    return f"""
func.func @{name}(%x: {first}, %w: {second}) -> {result} {{
  {rows}{_zeros(result, "%rows" if "?" in first else "")}
  %y = {op} ins(%x, %w : {first}, {second}) outs(%zeros : {result}) -> {result}
  return %y : {result}
}}"""


def matmul(rows=48, name="main"):
    return product("linalg.matmul", f"{rows}x64xf32", "64x96xf32", f"{rows}x96xf32", name)


def attention(*, is_causal=False, mask=None):
    """As PyTorch exports it: the scale is f32 though the rest is f16."""
    heads = "!torch.vtensor<[1,2,64,32],f16>"
    mask_type = f"!torch.vtensor<[1,2,64,64],{mask}>" if mask else "!torch.none"
    return f"""
func.func @main(%q: {heads}, %k: {heads}, %v: {heads}{f", %mask: {mask_type}" if mask else ""})
    -> {heads} {{
  %none = torch.constant.none
  %causal = torch.constant.bool {str(is_causal).lower()}
  %no = torch.constant.bool false
  %dropout = torch.constant.float 0.0
  %y = torch.aten.scaled_dot_product_attention %q, %k, %v, {"%mask" if mask else "%none"},
      %dropout, %causal, %none, %no : {heads}, {heads}, {heads}, {mask_type}, !torch.float,
      !torch.bool, !torch.none, !torch.bool -> {heads}
  return %y : {heads}
}}"""


def _norm(call):
    return f"""
!rows = !torch.vtensor<[48,256],f32>
!row = !torch.vtensor<[256],f32>
func.func @main(%x: !rows, %scale: !row, %shift: !row) -> !rows {{
  %width = torch.constant.int 256
  %shape = torch.prim.ListConstruct %width : (!torch.int) -> !torch.list<int>
  %epsilon = torch.constant.float 1.0e-5
  %no = torch.constant.bool false
  %y = {call} -> !rows
  return %y : !rows
}}"""


LAYER_NORM = _norm(
    "torch.aten.layer_norm %x, %shape, %scale, %shift, %epsilon, %no"
    " : !rows, !torch.list<int>, !row, !row, !torch.float, !torch.bool"
)
RMS_NORM = _norm(
    "torch.aten.rms_norm %x, %shape, %scale, %epsilon : !rows, !torch.list<int>, !row, !torch.float"
)
SOFTMAX = """
!rows = tensor<96x128xf32>
func.func @main(%x: !rows) -> !rows {
  %empty = tensor.empty() : !rows
  %y = linalg.softmax dimension(1) ins(%x : !rows) outs(%empty : !rows) -> !rows
  return %y : !rows
}"""
# The sum of a row is used along that row.
CENTRED_ROWS = f"""
!rows = tensor<64x256xf32>
func.func @main(%x: !rows) -> !rows {{{_zeros("tensor<64xf32>")}
  %sums = linalg.reduce {{ arith.addf }} ins(%x : !rows) outs(%zeros : tensor<64xf32>)
      dimensions = [1]
  %room = tensor.empty() : !rows
  %spread = linalg.broadcast ins(%sums : tensor<64xf32>) outs(%room : !rows) dimensions = [1]
  %y = arith.subf %x, %spread : !rows
  return %y : !rows
}}"""
# The same sum of rows as in CENTRED_ROWS opens a dispatch with a second reduction.
TWO_REDUCTIONS = f"""
!rows = tensor<64x256xf32>
!column = tensor<64xf32>
func.func @main(%x: !rows) -> !column {{{_zeros("tensor<64xf32>")}
  %sums = linalg.reduce {{ arith.addf }} ins(%x : !rows) outs(%zeros : !column) dimensions = [1]
  %y = linalg.generic {{
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>,
                       affine_map<(i, j) -> (i)>],
      iterator_types = ["parallel", "reduction"]}}
      ins(%x, %sums : !rows, !column) outs(%zeros : !column) {{
  ^bb0(%value: f32, %sum: f32, %total: f32):
    %off = arith.subf %value, %sum : f32
    %size = math.absf %off : f32
    %next = arith.addf %size, %total : f32
    linalg.yield %next : f32
  }} -> !column
  return %y : !column
}}"""
DYNAMIC_SUMS = """
func.func @other(%x: tensor<?x8xf32>, %zeros: tensor<?xf32>) -> tensor<?xf32> {
  %sums = linalg.reduce { arith.addf } ins(%x : tensor<?x8xf32>) outs(%zeros : tensor<?xf32>)
      dimensions = [1]
  return %sums : tensor<?xf32>
}"""
DOUBLING = """
func.func @double(%x: tensor<32xf32>) -> tensor<32xf32> {
  %y = arith.addf %x, %x : tensor<32xf32>
  return %y : tensor<32xf32>
}"""
QUANTIZED = product("linalg.matmul", "64x128xi8", "128x64xi8", "64x64xi32")
# As a dynamically quantized model does, it rounds its activations to bytes.
QUANTIZING = f"""
!x = tensor<48x64xf32>
!y = tensor<48x96xi32>
func.func @main(%x: !x, %w: tensor<64x96xi8>) -> tensor<48x96xf32> {{{_zeros("tensor<48x96xi32>")}
  %steps = arith.constant dense<16.0> : !x
  %scaled = arith.mulf %x, %steps : !x
  %rounded = math.roundeven %scaled : !x
  %bytes = arith.fptosi %rounded : !x to tensor<48x64xi8>
  %sums = linalg.matmul ins(%bytes, %w : tensor<48x64xi8>, tensor<64x96xi8>) outs(%zeros : !y) -> !y
  %y = arith.sitofp %sums : !y to tensor<48x96xf32>
  %step = arith.constant dense<0.0625> : tensor<48x96xf32>
  %result = arith.mulf %y, %step : tensor<48x96xf32>
  return %result : tensor<48x96xf32>
}}"""
CHANNELS_FIRST = product(
    "linalg.conv_2d_nchw_fchw", "1x8x18x18xf32", "16x8x3x3xf32", "1x16x16x16xf32"
)
MIXED = product("linalg.matmul", "64x128xf32", "128x64xf16", "64x64xf32")
DEPTHWISE = product(
    "linalg.depthwise_conv_2d_nhwc_hwc", "1x18x18x32xf32", "3x3x32xf32", "1x16x16x32xf32"
)
# Importers store every weight as a resource, and the compiler moves a small one into its dispatch.
SMALL_WEIGHTS = f"""
!y = tensor<64x4xf32>
func.func @main(%x: tensor<64x32xf32>, %w: tensor<32x4xf32>) -> !y {{{_zeros("tensor<64x4xf32>")}
  %product = linalg.matmul ins(%x, %w : tensor<64x32xf32>, tensor<32x4xf32>) outs(%zeros : !y) -> !y
  %bias = arith.constant dense_resource<bias> : tensor<4xf32>
  %rows = linalg.broadcast ins(%bias : tensor<4xf32>) outs(%empty : !y) dimensions = [0]
  %y = arith.addf %product, %rows : !y
  return %y : !y
}}
{{-# dialect_resources: {{ builtin: {{ bias: "0x040000000000803F000000400000404000008040" }} }} #-}}
"""
WITH_PARAMETERS = (
    'util.global private @w = #flow.parameter.named<"layers"::"w"> : tensor<64x96xf32>'
    + matmul().replace(
        ", %w: tensor<64x96xf32>) -> tensor<48x96xf32> {",
        ") -> tensor<48x96xf32> {\n  %w = util.global.load @w : tensor<64x96xf32>",
    )
)


def write_onnx(path):
    onnx = pytest.importorskip("onnx")
    x, y = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in (("x", [48, 64]), ("y", [48, 96]))
    )
    weights = np.random.default_rng(0).standard_normal((64, 96), np.float32)
    node = onnx.helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = onnx.helper.make_graph(
        [node], "g", [x], [y], [onnx.numpy_helper.from_array(weights, "w")]
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)])
    path.write_bytes(model.SerializeToString())
