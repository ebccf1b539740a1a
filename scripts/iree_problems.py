"""The problems of iree_compile_check.py and iree_default_check.py."""

from tiletune.backends import load_backend
from tiletune.backends.iree.limits import ask_compiler
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import TARGETS

FUSE = "--iree-dispatch-creation-enable-fuse-horizontal-contractions"
# Shape, dtype and options: aligned and ragged, thin and batched, with and without an intrinsic.
OPERATIONS = {
    "matmul": [
        ("2048x2048x2048", "f16", {}),
        ("1000x250x130", "f16", {}),
        ("8x384x384x64", "bf16", {"transpose_b": True}),
        ("512x768x1024", "f32", {}),
        ("640x512x1280", "i8", {"transpose_b": True}),
        ("1x4096x4096", "f16", {"transpose_b": True}),
        ("32x4x256x512", "f16", {"transpose_b": True}),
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
        ("6x257x257x64", "f16", {}),
        ("6x1500x1500x64", "f16", {}),
        ("32x1x2048x128", "f16", {}),
        ("10x4096x77x64", "bf16", {}),
        ("16x729x729x72", "f16", {}),
        ("16x4096x4096x40", "f16", {}),
    ],
}
# Heads, queries, keys and head dimension.
ATTENTION_SHAPES = (
    *("12x128x128x64", "12x512x512x64", "12x1024x1024x64"),  # BERT and GPT-2
    *("12x50x50x64", "12x197x197x64", "6x257x257x64", "16x577x577x64", "16x729x729x72"),  # ViTs
    *("6x1500x1500x64", "6x448x1500x64", "6x1x1500x64"),  # Whisper
    *("16x4096x4096x40", "20x4096x4096x64", "20x4096x77x64", "24x4608x4608x128"),  # Diffusion
    *("32x2048x2048x128", "32x333x333x128", "8x4096x4096x256"),  # A prompt
    *("32x1x2048x128", "32x1x2047x128", "8x4x4096x128", "32x16x2048x128"),  # Decoding
)


def operation_module(name, shape, dtype, **options):
    operation = make_operation(name, shape, dtype, options)
    return load_backend("iree").program(operation, TARGETS["cpu"], None).module


def _products(op, first, second, result, count=1):
    """So many products that share their first operand."""
    element = result.rpartition("x")[2]
    first, second, result = (f"tensor<{each}>" for each in (first, second, result))
    numbers, results = range(count), ", ".join([result] * count)
    weights = "".join(f", %w{n}: {second}" for n in numbers)
    products = "".join(
        f"  %y{n} = {op} ins(%x, %w{n} : {first}, {second}) outs(%zeros : {result}) -> {result}\n"
        for n in numbers
    )
    return f"""\
func.func @main(%x: {first}{weights}) -> ({results}) {{
  %zero = arith.constant 0.0 : {element}
  %empty = tensor.empty() : {result}
  %zeros = linalg.fill ins(%zero : {element}) outs(%empty : {result}) -> {result}
{products}  return {", ".join(f"%y{n}" for n in numbers)} : {results}
}}
"""


def form_modules(target):
    """By name, ops that models have and no built-in operation does. They need the flag FUSE."""
    matmul, strides = "linalg.matmul", "{strides = dense<2> : tensor<2xi64>}"
    modules = {
        "qkv": _products(matmul, "512x256xf16", "256x256xf16", "512x256xf32", count=3),
        "narrow_result": _products(matmul, "512x256xf16", "256x384xf16", "512x384xf16"),
        "mixed": _products(matmul, "512x256xf32", "256x384xf16", "512x384xf32"),
        "grouped": _products(
            "linalg.conv_2d_nhwgc_gfhwc", "2x30x30x8x64xf16", "8x64x3x3x64xf16", "2x28x28x8x64xf32"
        ),
        "small_groups": _products(
            "linalg.conv_2d_ngchw_gfchw", "2x32x4x58x58xf16", "32x4x4x3x3xf16", "2x32x4x56x56xf32"
        ),
        "strided": _products(
            f"linalg.conv_2d_nchw_fchw {strides}",
            "1x64x57x57xf16",
            "96x64x3x3xf16",
            "1x96x28x28xf32",
        ),
        "depthwise": _products(
            "linalg.depthwise_conv_2d_nhwc_hwc", "1x58x58x32xf32", "3x3x32xf32", "1x56x56x32xf32"
        ),
    }
    pairs = {(each.input_dtype, each.second_dtype) for each in ask_compiler(target).intrinsics}
    for first, second in sorted(pair for pair in pairs if pair[0].startswith("f8E4")):
        types = f"512x512x{first}", f"512x512x{second}", "512x512xf32"
        modules[f"{first}_{second}"] = _products(matmul, *types)
    return modules


def write_model(path, modules):
    """Each module's function takes its name."""
    path.write_text("".join(text.replace("@main", f"@{name}") for name, text in modules.items()))
    return path
