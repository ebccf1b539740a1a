"""Chooses the config for a call that this process has not met: stored, measured or predicted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tiletune.backends.triton.backend import UNRELIABLE_BF16
from tiletune.backends.triton.call import tensors_in
from tiletune.backends.triton.devices import INTERPRETER, active_driver, describe_gpu
from tiletune.backends.triton.packing import NotPortableError
from tiletune.backends.triton.sources import is_interpreted
from tiletune.backends.triton.tensors import is_torch_tensor
from tiletune.common.errors import (
    InputError,
    MachineError,
    NoResultError,
    StorageError,
    TiletuneError,
)
from tiletune.db.records import config_key
from tiletune.search.result import describe_failure
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Status
from tiletune.triton import disputes
from tiletune.triton.live_calls import LiveCall
from tiletune.triton.measuring import CallTuner, is_measuring
from tiletune.triton.notices import log, warn_once
from tiletune.triton.options import mode
from tiletune.workloads.triton_calls import files

# Where 64-bit systems put their memory.
_ADDRESSES = 2**40, 2**48


@dataclass(frozen=True)
class Choice:
    """The first of Triton's `configs` that fits the GPU is to be launched.

    A provisional choice gives way when the call can be measured.
    """

    configs: Sequence[Any]
    is_provisional: bool = False
    timings: Mapping[Any, Sequence[float]] = field(default_factory=dict)
    measured: int = 0


def can_be_measured(
    args: Sequence[Any], kwargs: Mapping[str, Any], *, is_interpreted: bool
) -> bool:
    """Not while a graph is captured, nor if the call only compiles or has no data."""
    grid = kwargs.get("grid")
    if kwargs.get("warmup") or (isinstance(grid, tuple | list) and 0 in grid) or is_measuring():
        return False
    tensors = [each for each in tensors_in([*args, *kwargs.values()]) if is_torch_tensor(each)]
    if not tensors:
        return True
    if not any(each.numel() for each in tensors) or any(map(_has_no_memory, tensors)):
        return False
    return (
        is_interpreted or not active_driver().get_device_interface().is_current_stream_capturing()
    )


def _has_no_memory(tensor: Any) -> bool:
    return bool(tensor.is_meta or type(tensor).__name__ in ("FakeTensor", "FunctionalTensor"))


def _reason_not_to_copy(live: LiveCall) -> str | None:
    for name, value in live.call.named.items():
        for tensor in tensors_in(value):
            if not is_torch_tensor(tensor):
                return f"{name} is not a tensor of PyTorch's"
            if tensor.numel() and str(tensor.dtype).endswith("int64"):
                first = int(tensor[(0,) * tensor.ndim].item())
                if _ADDRESSES[0] <= first < _ADDRESSES[1]:
                    return f"{name} seems to hold the addresses of other tensors"
    return None


def choose(live: LiveCall, *, is_real: bool) -> Choice | None:
    """None leaves the call to Triton's own autotuner. Only the user's mistakes are raised."""
    wanted = mode()
    if len(live.listed) == 1 and live.options.is_plain:
        return Choice(live.listed)
    try:
        return _choose(live, wanted, is_real=is_real)
    except (InputError, NoResultError):
        raise
    except Exception as error:
        if not live.listed:
            raise
        log.debug("Tuning %s failed.", live.name, exc_info=True)
        cause = str(error) if isinstance(error, TiletuneError) else repr(error)
        warn_once(
            ("untuned", live.name),
            f"{live.name} could not be tuned, so its first config is used, unchecked. {cause}",
        )
        return Choice(live.listed, is_provisional=not is_real)


def _choose(live: LiveCall, wanted: str, *, is_real: bool) -> Choice | None:
    if is_interpreted(live.traits.function):
        device = INTERPRETER
    else:
        device = describe_gpu(active_driver().get_current_device())
    if wanted == "record" and is_real:
        _record(live)
    if device.is_interpreter and live.workload.signature.uses_bf16:
        warn_once("bf16", f"{UNRELIABLE_BF16} Such kernels get their first config.")
        return Choice([live.triton_config(each) for each in live.workload.choices.listed])
    tuner = CallTuner(live, device)
    if wanted == "tune" and is_real and tuner.plan():
        if reason := _reason_not_to_copy(live):
            warn_once(
                ("stock", live.name),
                f"{live.name} cannot run on copies, since {reason}. Triton's own autotuner takes "
                "it, which checks and stores nothing.",
            )
            return None
        try:
            tuner.measure()
        except MachineError as error:
            warn_once(("machine", live.name), f"{live.name} is not tuned for this call. {error}")
    return _conclude(live, tuner, is_provisional=not is_real and wanted != "serve")


def _record(live: LiveCall) -> None:
    try:
        if reason := _reason_not_to_copy(live):
            raise NotPortableError(f"{reason}.")
        files.save(live.workload, live.offer, live.packed[1])
    except (NotPortableError, StorageError) as error:
        warn_once(("record", live.name), f"Calls of {live.name} cannot be recorded: {error}")


def _conclude(live: LiveCall, tuner: CallTuner, *, is_provisional: bool) -> Choice:
    stored, title = tuner.stored, tuner.setup.title
    has_reference = live.workload.signature.has_reference
    passed, wrong = (stored.with_status(each) for each in (Status.OK, Status.WRONG_RESULT))
    if stored.trials and not passed and not tuner.plan():
        failure = describe_failure(title, stored.trials)
        if has_reference and wrong:
            raise NoResultError(
                f"{failure}\nThis verdict is stored. It is made afresh when the kernel, the "
                "reference, atol= or rtol= changes."
            )
        warn_once(("failed", live.name), f"{failure}\nIts first config is used, unchecked.")
    elif has_reference or tuner.is_overruled or not disputes.warn_of_dispute(live.name, stored):
        disputes.warn_of_failures(live.name, title, tuner.measured)
    configs = [stored.winner] if stored.winner else _best_guesses(live, tuner)
    timings = {
        live.triton_config(each.config): (
            np.quantile(each.samples_ms, (0.5, 0.2, 0.8)).tolist()
            if each.time_ms
            else [math.inf] * 3
        )
        for each in (stored.trials if stored.winner else ())
    }
    chosen = [live.triton_config(each) for each in configs]
    return Choice(chosen, is_provisional, timings, len(tuner.measured))


def _best_guesses(live: LiveCall, tuner: CallTuner) -> list[Config]:
    stored = tuner.stored
    passed = sorted(stored.with_status(Status.OK), key=lambda each: each.time_ms or 0.0)
    predicted, unsafe = tuner.predict()
    if not (predicted or unsafe or stored.trials):
        warn_once(
            ("unknown", live.name),
            f"Nothing is stored for {live.name} on {tuner.setup.device}, and this call may not "
            f"measure, so its first config is used, unchecked. {tuner.unreadable}".rstrip(),
        )
    others = [*predicted, *live.workload.choices.listed]
    safe = [each for each in others if config_key(each) not in unsafe]
    if not (passed or safe or stored.trials):
        warn_once(
            ("unsafe", live.name),
            f"EVERY CONFIG OF {live.name} HAS BEEN WRONG OR HAS FAULTED for some other call. This "
            "call may not measure, so one of them is used, unchecked.",
        )
    guesses = [*(each.config for each in passed), *safe] or others
    return list({config_key(each): each for each in guesses}.values())
