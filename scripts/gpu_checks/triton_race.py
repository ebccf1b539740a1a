"""Tunes a Triton kernel with `triton.autotune` and with tiletune's, and compares the two."""

import logging
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gpu_checks.running import report
from tiletune.backends.triton.devices import active_driver
from tiletune.backends.triton.stopwatch import GpuStopwatch
from tiletune.common.errors import NoResultError
from tiletune.execution.estimates import typical_time
from tiletune.execution.kept_processes import end_kept_processes
from tiletune.execution.race import interleave
from tiletune.spaces.outcomes import TIME_LABELS, DeviceKind

if TYPE_CHECKING:
    from gpu_checks.triton_kernels import Case, Shape

_WARM_UP_ROUNDS = 10
_ROUNDS = 50


class Tuned(NamedTuple):
    """The first call with one shape."""

    seconds: float
    config: dict[str, Any]


def _case(kernel: str, kind: DeviceKind) -> "Case":
    # The list of parts is also made where PyTorch is missing.
    from gpu_checks.triton_kernels import CASES

    return CASES[kernel](kind == "gpu")


def _stock(case: "Case", *, cache_results: bool) -> Any:
    import triton

    return triton.autotune(case.configs, case.key, cache_results=cache_results, **case.for_stock)


def _ours(case: "Case") -> Any:
    from tiletune.triton import autotune

    return autotune(case.configs, case.key)


def _use(folder: Path, index: int) -> Any:
    """Gives this process a side's caches and its GPU. Returns PyTorch's device."""
    folder.mkdir(exist_ok=True)
    os.environ["TRITON_CACHE_DIR"] = str(folder / "triton")
    os.environ["TILETUNE_DB"] = str(folder / "tiletune.db")
    os.environ.pop("TRITON_CACHE_AUTOTUNING", None)
    active_driver().set_current_device(index)
    return active_driver().get_active_torch_device()


def _first_calls(
    kernel: str, kind: DeviceKind, index: int, folder: Path, tuner: Callable[..., Any], count: int
) -> list[Tuned]:
    case, place = _case(kernel, kind), _use(folder, index)
    gpu, warnings, results = active_driver().get_device_interface(), BufferingHandler(1000), []
    warnings.setLevel(logging.WARNING)
    logging.getLogger("tiletune").addHandler(warnings)
    tuned = tuner(case)(case.kernel)
    for shape in case.shapes[:count]:
        call = case.call(shape, place)
        gpu.synchronize()
        start = time.perf_counter()
        tuned[call.grid](*call.arguments)
        gpu.synchronize()
        results.append(Tuned(time.perf_counter() - start, tuned.best_config.all_kwargs()))
        print(f"{folder.name} {shape}: {results[-1].seconds:.3f} s, {results[-1].config}")
        call.require_right()
    end_kept_processes()
    # After a warning, what was timed may not be tuning as users get it.
    for each in warnings.buffer:
        report(f"{kernel}: tiletune warns: {each.getMessage().splitlines()[0]}")
    return results


def _in_new_process(function: Callable[..., list[Tuned]], *arguments: object) -> list[Tuned]:
    """A fork has imported PyTorch and Triton already, and has used neither."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(function, *arguments).result()


def _time_ratio(
    case: "Case", shape: "Shape", winners: Sequence[Tuned], place: Any, rounds: int
) -> float:
    """The first winner's time over the second's, from launches in turns."""
    call, stopwatch = case.call(shape, place), GpuStopwatch()
    reset = partial(call.output.copy_, call.output.clone())
    launches = [partial(case.kernel[call.grid], *call.arguments, **e.config) for e in winners]
    rows = interleave(lambda n: stopwatch.time(reset, launches[n]), range(2), rounds)
    first, second = map(typical_time, rows[-_ROUNDS:].T)
    print(f"{shape}: ours {first:.4g} ms, stock {second:.4g} ms")
    return first / second


def compare(kernel: str, index: int, kind: DeviceKind) -> None:
    case = _case(kernel, kind)
    count, name = len(case.shapes), f"{kernel} ({TIME_LABELS[kind]})"
    with tempfile.TemporaryDirectory() as root:

        def side(folder: str, tuner: Callable[..., Any], count: int) -> list[Tuned]:
            where = Path(root, folder)
            return _in_new_process(_first_calls, kernel, kind, index, where, tuner, count)

        remembering = partial(_stock, cache_results=True)
        ours, stock = side("ours", _ours, count), side("stock", remembering, count)
        report(f"{name}, {len(case.configs)} configs, ours beside stock autotune:")
        report(f"  first call: {ours[0].seconds:.2f} s and {stock[0].seconds:.2f} s")
        our_total, stock_total = (sum(each.seconds for each in e) for e in (ours, stock))
        report(
            f"  tuning {count} shapes: {our_total:.1f} s and {stock_total:.1f} s, "
            f"a ratio of {our_total / stock_total:.2f}; aim: 0.5 or less"
        )
        (ours_again,), (stock_again,) = side("ours", _ours, 1), side("stock", remembering, 1)
        (forgetful,) = side("stock", partial(_stock, cache_results=False), 1)
        report(
            f"  a second process's first call: {ours_again.seconds:.2f} s and "
            f"{forgetful.seconds:.2f} s, or {stock_again.seconds:.2f} s with cache_results"
        )
        place = _use(Path(root, "stock"), index)
        rounds = _WARM_UP_ROUNDS + _ROUNDS if kind == "gpu" else 3
        ratios = [
            _time_ratio(case, shape, winners, place, rounds)
            for shape, *winners in zip(case.shapes, ours, stock, strict=True)
        ]
    same = sum(a.config == b.config for a, b in zip(ours, stock, strict=True))
    report(
        f"  our winner's time over stock's: {statistics.geometric_mean(ratios):.3f} in the "
        f"geometric mean, from {min(ratios):.3f} to {max(ratios):.3f}; the same config for {same} "
        f"of {count} shapes; aim: 1 or less"
    )
    if ours_again.config != ours[0].config:
        raise NoResultError("The second process did not take the first one's winner.")
