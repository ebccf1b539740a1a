"""Tunes an engine's MoE layer, exports it, and has the engine serve from the files."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import Any

import tiletune
from benchmarks.printing import gain
from gpu_checks.running import report
from tiletune.common.errors import NoResultError
from tiletune.execution.child import Child
from tiletune.spaces.config import is_compilers_choice
from tiletune.spaces.outcomes import TIME_LABELS
from tiletune.workloads.moe.engines import ENGINES, read_engine
from tiletune.workloads.moe.tensors import expected_outputs, make_batch, make_experts, tolerance

# Each with the sizes that a rehearsal puts in their place.
MODELS = {
    "Mixtral-8x7B": (
        {"experts": 8, "hidden": 4096, "intermediate": 14336, "top_k": 2, "tp": 2},
        {"experts": 2, "hidden": 64, "intermediate": 64},
    ),
    "Qwen3-30B-A3B-FP8": (
        {"experts": 128, "hidden": 2048, "intermediate": 768, "top_k": 8, "ep": 2, "block": 128},
        {"experts": 4, "hidden": 128, "intermediate": 128, "top_k": 2},
    ),
}
# By tuned count, another that its entry serves and that no trial has run.
_SERVED = {1: 1, 64: 71, 1024: 901}
_SERVED_IN_REHEARSAL = {8: 11}
_TRIALS_A_COUNT = 10


def tune_and_serve(engine: str, model: str, on_gpu: bool, db: str) -> None:
    real, small = MODELS[model]
    options = {"engine": engine, **real, **({} if on_gpu else small)}
    dtype, served = ("bf16", _SERVED) if on_gpu else ("f16", _SERVED_IN_REHEARSAL)
    began, budget = time.monotonic(), _TRIALS_A_COUNT * len(served)
    results = tiletune.sweep(
        "moe", shapes=[*served], dtype=dtype, options=options, budget=budget, db=db
    )
    seconds, measured = time.monotonic() - began, sum(each.measured for each in results)
    label = TIME_LABELS[results[0].setup.device_kind]
    report(f"{engine} {model} ({label}): {measured} trials in {seconds:.0f} s, with start-up")
    for result in results:
        _report_strictly(result)
    with tempfile.TemporaryDirectory() as folder:
        filters = {"dtype": dtype, "options": results[0].setup.problem.options, "db": db}
        print(*tiletune.export(folder, format=engine, workload="moe", **filters).notes, sep="\n")
        with Child({ENGINES[engine].variable: folder}) as child:
            arguments = dtype, options, [*served.values()], "cuda" if on_gpu else "cpu"
            taken = child.call(serve, *arguments, timeout=None)
    for result, config in zip(results, taken, strict=True):
        if not is_compilers_choice(result.best.config) and config != result.best.config:
            raise NoResultError(f"{engine} takes {config}, and not {result.best.config}.")
    report(f"  from the exported files, {engine} is right at {[*served.values()]} tokens")


def _report_strictly(result: tiletune.TuneResult) -> None:
    """Every legal config that compiles should be right."""
    faults = [each for each in result.trials if each.status not in ("ok", "compile_failed")]
    for trial in faults:
        print(f"{trial.status} {trial.config}\n{trial.log}")
    if faults or not (result.best and result.speedup):
        raise NoResultError(result.failure or f"{len(faults)} configs were wrong, crashed or hung.")
    report(
        f"  {result.setup.problem.shape[0]} tokens: over the engine's own choice, "
        f"{gain(result.speedup, result.interval)}"
    )


def serve(dtype: str, options: Mapping[str, Any], counts: Sequence[int], device: str) -> list[dict]:
    """Checks the engine's answer at each count, with no override, and gives the configs it took."""
    engine = read_engine(dtype, options)
    engine.load()
    layer = engine.layer
    experts = make_experts(layer, engine.fp8_dtype(), device)
    batches = [make_batch(layer, experts, count, device) for count in counts]
    for batch, expected in zip(batches, expected_outputs(layer, experts, batches), strict=True):
        error = (engine.run(experts, batch, None) - expected).abs().max().item()
        if not error <= tolerance(layer):
            raise NoResultError(f"At {len(expected)} tokens, the answer is off by {error:.3g}.")
    return [engine.choice(count).up for count in counts]
