"""One sweep's ranged spec, on matmuls and models that were never tuned.

Everything that is timed is built by plain `iree-compile`, and timed in turns with the default.
"""

import csv
import json
import math
import re
import statistics
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.models import make_models, resnet50_tuned_share
from benchmarks.plain_iree import interleave, iree_call, run_tool
from benchmarks.printing import print_table
from tiletune.backends.iree.compiler import describe_compiler, target_flags
from tiletune.backends.iree.host import host_cpu_identity
from tiletune.backends.iree.spec import MARKER
from tiletune.execution.estimates import estimate_ratio, typical_time
from tiletune.spaces.targets import TARGETS

# None of these is among the unseen shapes, or in the two models.
_SWEPT = [
    *("32x64x64", "64x256x256", "100x1000x500", "333x777x555"),
    *("197x640x3072", "256x3072x512", "512x1024x1024", "160x2048x2048"),
]
_SWEEP_MINUTES = 6
# Layers of encoders, decoders and vision transformers at usual lengths; and then ragged shapes.
_UNSEEN = [
    *("288x512x512", "384x768x768", "256x1024x1024", "64x2048x512", "512x512x2048"),
    *("96x1536x576", "192x576x1536", "320x1280x320", "448x384x384", "48x3072x1024"),
    *("197x768x768", "197x3072x768", "257x1024x1024", "77x512x2048", "50x768x3072"),
    *("150x384x1536", "300x1000x2048", "129x513x257", "250x750x1250", "401x333x999"),
]
_TRANSFORMERS = ("minilm_static", "distilbert")
_SLOWEST_ALLOWED = 1 / 1.05
_DEFAULT = target_flags(TARGETS["cpu"])


def _matmul_file(shape: str, dtype: str = "f32") -> Path:
    m, n, k = shape.split("x")
    a, b, c = f"tensor<{m}x{k}x{dtype}>", f"tensor<{k}x{n}x{dtype}>", f"tensor<{m}x{n}xf32>"
    path = Path(f"matmul_{shape}_{dtype}.mlir")
    path.write_text(f"""func.func @main(%a: {a}, %b: {b}) -> {c} {{
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : {c}
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : {c}) -> {c}
  %c = linalg.matmul ins(%a, %b : {a}, {b}) outs(%zeros : {c}) -> {c}
  return %c : {c}
}}""")
    return path


def _applies(source: object, flag_file: str) -> bool:
    options = ["--compile-to=executable-configurations", "--mlir-elide-elementsattrs-if-larger=8"]
    return MARKER in run_tool("iree-compile", source, f"@{flag_file}", *options)


def _minutes(name: str, *arguments: str) -> float:
    """Runs a command of tiletune once. A second run would resume, and say nothing of the time."""
    kept = Path(f"{name}.json")
    if not kept.exists():
        started = time.monotonic()
        printed = run_tool("tiletune", name, "matmul", *arguments)
        kept.write_text(json.dumps([(time.monotonic() - started) / 60, printed]))
    minutes, printed = json.loads(kept.read_text())
    print(printed if name == "export" else "", end="")
    return float(minutes)


def _sweep() -> None:
    shapes = [f"--shape={each}" for each in _SWEPT]
    sweep = _minutes("tune", "--backend=iree", *shapes, f"--time={_SWEEP_MINUTES}m")
    export = _minutes("export", "--format=iree", "--ranges", "-o", "spec.mlir")
    print(f"The sweep took {sweep:.1f} minutes, and the export {export:.1f}.\n")


def _race(
    source: object,
    function: str,
    inputs: Sequence[np.ndarray],
    expected: np.ndarray,
    **turns: float,
) -> tuple[float, list[object]]:
    calls = {}
    for label, flags in (("default", _DEFAULT), ("spec", ["@spec.flags"])):
        built = Path(f"{source}.{label}.vmfb")
        run_tool("iree-compile", source, *flags, "-o", built)
        calls[label] = iree_call(built, function, inputs)
    found = np.asarray(calls["spec"](), np.float64)
    error = np.abs(found - expected).max() / np.abs(expected).max()
    default, tuned = interleave(calls, **turns).values()
    speedup = estimate_ratio(default, tuned)
    gain = "{:.2f}x ({:.2f} to {:.2f})".format(math.exp(speedup.log), *speedup.interval)
    times = (f"{typical_time(each):.3g}" for each in (default, tuned))
    return math.exp(speedup.log), [*times, gain, f"{error:.0e}"]


def _matmuls() -> None:
    rng, rows, speedups = np.random.default_rng(0), [], []
    for shape in _UNSEEN:
        m, n, k = map(int, shape.split("x"))
        a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
        source = _matmul_file(shape)
        speedup, row = _race(source, "main", [a, b], a.astype(float) @ b, rounds=200, pause=0)
        rows.append([shape, "yes" if _applies(source, "spec.flags") else "no", *row])
        speedups.append(speedup)
    print_table(["matmul", "in a range", "default, ms", "spec, ms", "speed-up", "error"], rows)
    slower = sum(each < _SLOWEST_ALLOWED for each in speedups)
    print(
        f"Geometric mean: {statistics.geometric_mean(speedups):.2f}x. Over 5% slower: {slower}.\n"
    )


def _transformers() -> None:
    make_models(_TRANSFORMERS)
    rows = []
    for name in _TRANSFORMERS:
        run_tool("iree-import-onnx", f"{name}.onnx", "--opset-version", 17, "-o", f"{name}.mlir")
        inputs = [np.load(each) for each in sorted(Path().glob(f"{name}.128.input*.npy"))]
        expected = np.load(f"{name}.128.expected0.npy").astype(np.float64)
        rows.append([name, *_race(f"{name}.mlir", "main_graph", inputs, expected, pause=0)[1]])
    print_table(["model", "default, ms", "spec, ms", "speed-up", "error against PyTorch"], rows)


def _invented_rows() -> Iterator[dict[str, object]]:
    """Large tiles win at large shapes. No GPU has anything to do with these times."""
    for size in (512, 1024, 2048, 4096):
        for tile in (64, 128):
            yield {
                "workload": "matmul",
                "shape": f"{size}x{size}x{size}",
                "dtype": "f16",
                "device": "an invented gfx942",
                "pipeline": "tile_and_fuse",
                "intrinsic": "MFMA_F32_16x16x16_F16",
                "subgroup_m_count": 2,
                "subgroup_n_count": 2,
                "stages": 2,
                "tile_m": tile,
                "tile_n": tile,
                "tile_k": 32,
                "time_ms": size**3 / 1e11 * (1 if (tile == 128) == (size > 1024) else 1.5),
            }


def _invented_gfx942() -> None:
    rows = list(_invented_rows())
    with Path("invented.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    run_tool("tiletune", "tune", "invented.csv", "--backend=replay", "--db=invented.db")
    options = ["--format=iree", "--ranges", "--target=gfx942", "--db=invented.db"]
    notes = run_tool("tiletune", "export", *options, "-o", "gfx942.mlir")
    print(*re.findall(r"^(?:Ranges|  \d).*", notes, re.MULTILINE), sep="\n")
    inside, outside = (
        ["640x896x768", "3072x2560x1280"],
        ["256x512x512", "1000x1024x1024", "8192x512x512"],
    )
    found = ((e, _applies(_matmul_file(e, "f16"), "gfx942.flags")) for e in inside + outside)
    rows = [
        [shape, "inside" if shape in inside else "outside", applies] for shape, applies in found
    ]
    print_table(["matmul f16 for gfx942", "lies", "the spec applies"], rows)


def _resnet50() -> None:
    print(f"Of resnet-50's time, with no flags, {resnet50_tuned_share():.1%} was tuned.\n")


def report_ranges(arguments: Namespace) -> None:
    print(f"{describe_compiler()}; {host_cpu_identity()}\n")
    parts = {
        "matmuls": _matmuls,
        "transformers": _transformers,
        "resnet-50": _resnet50,
        "gfx942": _invented_gfx942,
    }
    chosen = [name for name in parts if arguments.only in name]
    if {"matmuls", "transformers"}.intersection(chosen):
        _sweep()
    for name in chosen:
        parts[name]()
