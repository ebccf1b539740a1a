"""Three public models, tuned by one command each and then built by plain `iree-compile`."""

import json
import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np

import tiletune
from benchmarks.plain_iree import interleave, iree_call, run_tool
from benchmarks.printing import print_table
from tiletune.backends.iree.compiler import describe_compiler, target_flags
from tiletune.backends.iree.host import host_cpu_identity
from tiletune.execution.estimates import estimate_ratio, typical_time
from tiletune.iree.dispatch_tuning import LEAST_TRIALS
from tiletune.spaces.targets import TARGETS

_MAKER = Path(__file__).parents[1] / "make_models.py"
_PEER = "ONNX Runtime"
# Beyond the default and one config for each dispatch, for those whose first configs fail.
_SPARE_TRIALS = 8


@dataclass(frozen=True)
class _Model:
    """The first of `sizes` counts for the geometric mean."""

    file: str
    sizes: tuple[int, ...]

    @property
    def name(self) -> str:
        return Path(self.file).stem

    def arrays(self, size: int, role: str) -> list[Path]:
        return sorted(Path().glob(f"{self.name}.{size}.{role}*.npy"))


_MODELS = [
    _Model("minilm.onnx", (128, 37)),
    _Model("resnet18.mlirbc", (224,)),
    _Model("distilgpt2.mlirbc", (128,)),
]


def make_models(names: Sequence[str]) -> None:
    """Makes those of make_models.py that the current folder lacks."""
    if missing := [name for name in names if not Path(f"{name}.onnx").exists()]:
        run_tool("uv", "run", "--script", _MAKER, ".", *missing)


def resnet50_tuned_share() -> float:
    """Tunes microsoft/resnet-50 in the current folder, with no flags and the least budget.

    Returns the share of its dispatches' time in which a config of ours was built, applied, found
    right and timed. So small a budget shows what can be tuned, and not how much it gains.
    """
    make_models(["resnet50"])
    model = _Model("resnet50.onnx", (224,))
    groups = {each.id for each in tiletune.dispatches(model.file, target="cpu") if each.legal}
    found = tiletune.tune_model(
        model.file,
        inputs=[np.load(path) for path in model.arrays(224, "input")],
        expected_outputs=[np.load(path) for path in model.arrays(224, "expected")],
        target="cpu",
        budget=LEAST_TRIALS * len(groups) + _SPARE_TRIALS,
        db="resnet50.db",
    )
    if problem := found.whole.failure or found.whole.not_run:
        raise RuntimeError(f"The tuned ResNet-50 was not found right: {problem}")
    if found.untuned_share is None:
        raise RuntimeError("ResNet-50's untuned dispatches could not be timed.")
    return 1 - found.untuned_share


def _tune(model: _Model) -> dict:
    """Keeps the outcome, because a second run would resume and say nothing of the time."""
    kept = Path(f"{model.name}.json")
    if not kept.exists():
        data = [
            f"{flag}=@{path}"
            for size in model.sizes
            for flag, role in (("--input", "input"), ("--expected-output", "expected"))
            for path in model.arrays(size, role)
        ]
        options = ["--search-flags", "--target", "cpu", "--db", f"{model.name}.db", "--json"]
        started = time.monotonic()
        found = json.loads(run_tool("tiletune", "tune", model.file, *data, *options))
        kept.write_text(json.dumps(found | {"minutes": (time.monotonic() - started) / 60}))
    return json.loads(kept.read_text())


def _builds(model: _Model, found_flags: Sequence[str]) -> dict[str, Path]:
    name, source = model.name, model.file
    options = ["--format", "iree", "--db", f"{name}.db", "-o", f"{name}.spec.mlir"]
    run_tool("tiletune", "export", source, *options)
    if source.endswith(".onnx"):
        source = f"{name}.mlir"
        run_tool("iree-import-onnx", model.file, "--opset-version", 17, "-o", source)
    default = target_flags(TARGETS["cpu"])
    flags = {
        "default": default,
        "flags": [*default, *found_flags],
        "flags and spec": [f"@{name}.spec.flags"],
    }
    builds = {label: Path(f"{name}.{number}.vmfb") for number, label in enumerate(flags)}
    for label, path in builds.items():
        run_tool("iree-compile", source, *flags[label], "-o", path)
    return builds


def _peer_call(model: _Model, inputs: Sequence[np.ndarray]) -> Callable[[], object]:
    import onnxruntime

    session = onnxruntime.InferenceSession(f"{model.name}.onnx")
    named = {each.name: array for each, array in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, named)[0]


def _error(found: object, expected: np.ndarray) -> str:
    """The largest difference, as a share of the largest expected value."""
    wide = expected.astype(np.float64)
    return f"{np.abs(np.asarray(found, np.float64) - wide).max() / np.abs(wide).max():.0e}"


def _ratio(slower: Sequence[float], faster: Sequence[float]) -> str:
    estimate = estimate_ratio(slower, faster)
    low, high = estimate.interval
    return f"{typical_time(slower) / typical_time(faster):.2f}x ({low:.2f} to {high:.2f})"


def report_models(arguments: Namespace) -> None:
    models = [each for each in _MODELS if arguments.only in each.name]
    make_models([each.name for each in models])
    tunings, timings, speedups = [], [], []
    for model in models:
        found = _tune(model)
        untuned = found["untuned_share"]
        tunable = "unknown" if untuned is None else f"{1 - untuned:.1%}"
        flags = " ".join(found["flags"]) or "none"
        tunings.append([model.name, f"{found['minutes']:.1f}", found["measured"], tunable, flags])
        builds = _builds(model, found["flags"])
        for size in model.sizes:
            inputs = [np.load(path) for path in model.arrays(size, "input")]
            function = found["model"]["function"]
            calls = {label: iree_call(path, function, inputs) for label, path in builds.items()}
            calls[_PEER] = _peer_call(model, inputs)
            expected = np.load(model.arrays(size, "expected")[0])
            errors = [_error(calls[label](), expected) for label in ("default", "flags and spec")]
            default, flagged, tuned, _ = (samples := interleave(calls)).values()
            times = (f"{typical_time(each):.1f}" for each in samples.values())
            gains = _ratio(default, flagged), _ratio(flagged, tuned), _ratio(default, tuned)
            timings.append([f"{model.name}, {size}", *times, *gains, ", ".join(errors)])
            if size == model.sizes[0]:
                speedups.append(typical_time(default) / typical_time(tuned))
    peer_version = metadata.version("onnxruntime")
    print(f"{describe_compiler()}; {_PEER} {peer_version}; {host_cpu_identity()}\n")
    print_table(["model", "minutes to tune", "trials", "time tuned", "flags"], tunings)
    times_header = [f"{label}, ms" for label in ("default", "flags", "flags and spec", _PEER)]
    gains_header = ["flags' gain", "spec's gain", "both"]
    print_table(["model, size", *times_header, *gains_header, "error: default, tuned"], timings)
    print(f"Geometric mean of both: {statistics.geometric_mean(speedups):.2f}x")
