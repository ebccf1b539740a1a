"""Chooses the config for a call that this process has not met: stored, measured or predicted."""

import math
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from tiletune.backends.triton.call import named_tensors, tensors_in
from tiletune.backends.triton.devices import (
    INTERPRETER,
    UNRELIABLE_BF16,
    active_driver,
    describe_gpu,
)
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
from tiletune.db.outcomes import harmful_configs, is_dangerous
from tiletune.db.records import config_key
from tiletune.search.result import describe_failure
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Judged, Status
from tiletune.triton import databases
from tiletune.triton.live_calls import LiveCall
from tiletune.triton.measuring import CallTuner, CannotTryError, NoRoomError, is_measuring
from tiletune.triton.notices import log, warn_once
from tiletune.triton.options import mode
from tiletune.triton.summaries import say_how_checked, say_unchecked
from tiletune.workloads.triton_calls import files

_STORED = (
    "This verdict is stored. It is made afresh when the kernel, its hooks or its checks change."
)


@dataclass(frozen=True)
class CallChoice:
    """The first of Triton's `configs` that fits the GPU is to be launched.

    A provisional choice gives way when the call can be measured. `is_put_off` says that it could
    have been, but for the machine. One that `holds_for_all` calls needs no key. One that
    `replaces_others` ends the use of what the call's Triton key has had so far.
    """

    configs: Sequence[Any]
    is_provisional: bool = False
    is_put_off: bool = False
    holds_for_all: bool = False
    replaces_others: bool = False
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


def choose(
    live: LiveCall, in_use: MutableMapping[str, Config], *, is_real: bool
) -> CallChoice | None:
    """None leaves the call to Triton's own autotuner.

    `in_use` has what this process launches under the call's Triton key, by device and by the
    arguments that rules read. It raises only for the user's mistakes, and where no config is safe.
    """
    wanted = mode()
    try:
        is_emulated = is_interpreted(live.traits.function)
        device = INTERPRETER if is_emulated else describe_gpu(active_driver().get_current_device())
        tuner = CallTuner(live, device)
    except InputError:
        raise
    except Exception as error:
        return _without_records(live, error, is_real=is_real)
    if live.has_one_config and not tuner.records.failures:
        return CallChoice(live.listed, holds_for_all=True)
    lineage = tuner.records.setup.lineage
    tuner.in_use = in_use.get(lineage)
    chooser = _Chooser(live, tuner, is_emulated=is_emulated)
    if is_real and wanted == "record":
        chooser.record()
    choice = chooser.tune() if is_real and wanted == "tune" else chooser.look_up()
    if choice is None or choice.is_put_off:
        return choice
    if not is_real and wanted != "serve":
        return replace(choice, is_provisional=True)
    if tuner.in_use and config_key(tuner.in_use) in tuner.records.harmful:
        in_use[lineage] = chooser.first
        return replace(choice, replaces_others=True)
    in_use.setdefault(lineage, chooser.first)
    return choice


def _without_records(live: LiveCall, error: Exception, *, is_real: bool) -> CallChoice | None:
    """As on a device that tiletune does not know."""
    if live.has_one_config:
        return CallChoice(live.listed, holds_for_all=True)
    if live.bears_repeats and live.options.is_plain and is_real and mode() == "tune":
        say_unchecked(live.name, f"Triton's own autotuner takes it. {_describe(live, error)}")
        return None
    say_unchecked(live.name, f"It gets its first config. {_describe(live, error)}")
    listed = live.listed if live.options.is_plain else live.allowed_configs()
    return CallChoice(listed, is_provisional=not is_real)


def _describe(live: LiveCall, error: Exception) -> str:
    log.debug("Tuning %s failed.", live.name, exc_info=error)
    return f"Tuning failed: {error if isinstance(error, TiletuneError) else repr(error)}"


class _Chooser:
    """`first` is the first config of the choice that it has made."""

    def __init__(self, live: LiveCall, tuner: CallTuner, *, is_emulated: bool) -> None:
        self._live, self._tuner, self._is_emulated = live, tuner, is_emulated
        self._has_no_choice = len(live.listed) == 1 and live.options.is_plain
        self.first: Config = {}

    def record(self) -> None:
        live = self._live
        try:
            for name, tensor in named_tensors(live.call.named).items():
                if not is_torch_tensor(tensor):
                    raise NotPortableError(f"{name} is not a tensor of PyTorch's.")
            if not self._has_no_choice:
                self._tuner.require_trials()
                files.save(live.workload, live.offer, live.call)
        except (CannotTryError, NotPortableError, StorageError) as error:
            warn_once(("record", live.name), f"Calls of {live.name} cannot be recorded: {error}")

    def tune(self) -> CallChoice | None:
        live, tuner = self._live, self._tuner
        if self._has_no_choice:
            return self._conclude()
        try:
            if tuner.request():
                if self._is_emulated and "bf16" in tuner.effects.floats:
                    return self._conclude(f"{UNRELIABLE_BF16} It gets its first config.")
                tuner.measure()
            elif not tuner.records.own.passed:
                tuner.require_trials()
        except CannotTryError as error:
            return None if self._leaves_to_triton(str(error)) else self._without_trials(error)
        except MachineError as error:
            if isinstance(error, NoRoomError) and self._leaves_to_triton(str(error)):
                return None
            choice = self._conclude(f"It will be tuned at a later call. {error}")
            return replace(choice, is_provisional=True, is_put_off=True)
        except (InputError, NoResultError):
            raise
        except Exception as error:
            return self._conclude(_describe(live, error))
        return self._conclude()

    def look_up(self) -> CallChoice | None:
        tuner = self._tuner
        if not tuner.records.own.trials:
            tuner.prefer()
        try:
            return self._conclude()
        except NoResultError:
            # Faults on copies say nothing of a kernel that cannot run on copies.
            try:
                tuner.require_trials()
            except CannotTryError as error:
                return self._without_trials(error)
            raise

    def _harmful(self) -> set[str]:
        return harmful_configs(self._tuner.records.failures)

    def _leaves_to_triton(self, cause: str) -> bool:
        """Triton's autotuner knows no rules, and launches every config many times."""
        live = self._live
        if not (live.bears_repeats and live.options.is_plain):
            return False
        if self._tuner.in_use is not None or self._harmful():
            return False
        say_unchecked(live.name, f"{cause} Triton's own autotuner takes it, with many launches.")
        return True

    def _without_trials(self, error: CannotTryError) -> CallChoice:
        live, in_use, harmful = self._live, self._tuner.in_use, self._harmful()
        say_unchecked(live.name, f"{error} Nothing is timed, and it gets its first config.")
        choices = live.workload.choices
        configs = (
            [in_use, *choices.listed] if in_use and in_use in choices.space else choices.listed
        )
        return self._choice([e for e in configs if config_key(e) not in harmful] or configs)

    def _conclude(self, hindrance: str = "") -> CallChoice:
        """`hindrance` says why the call has not been measured, if it was meant to be."""
        tuner = self._tuner
        own, incumbent = tuner.records.own, tuner.incumbent
        if dispute := tuner.records.dispute:
            self._refuse_if_strict(dispute)
        if incumbent and incumbent in own.passed:
            return self._checked(incumbent)
        is_untried = incumbent and not own.find(incumbent)
        if own.winner and not (is_untried and incumbent in self._guesses()):
            return self._checked(own.winner)
        return self._guess(hindrance)

    def _refuse_if_strict(self, dispute: str) -> None:
        live = self._live
        if not live.options.is_strict:
            return
        raise NoResultError(
            f"{live.name}: {dispute}\nGive reference=, or name the outputs that depend on the "
            "config in ignore=[...], such as an argmax of ties. If this is rounding, give atol= "
            f"and rtol=. {_STORED}"
        )

    def _checked(self, config: Config) -> CallChoice:
        live, tuner = self._live, self._tuner
        own = tuner.records.own
        say_how_checked(
            live.name,
            own,
            has_reference=live.workload.signature.has_reference,
            is_followed=tuner.incumbent == config,
            is_new=bool(tuner.measured),
            unprotected=tuner.unprotected,
        )
        timings = {
            live.triton_config(each.config): (
                np.quantile(each.samples_ms, (0.5, 0.2, 0.8)).tolist()
                if each.time_ms
                else [math.inf] * 3
            )
            for each in own.trials
        }
        return replace(self._choice([config]), timings=timings, measured=tuner.measured)

    def _guesses(self, *, even_wrong: bool = False) -> list[Config]:
        """Configs that have not failed for this call, nor done harm for any. The best is first."""
        records, incumbent = self._tuner.records, self._tuner.incumbent
        own, choices = records.own, records.workload.choices
        failed: list[Judged] = [each for each in own.trials if not each.time_ms]
        failed_elsewhere = (
            each for each in records.failures if is_dangerous(each) or not even_wrong
        )
        barred = {
            config_key(each.config)
            for each in chain(failed, failed_elsewhere)
            if each.status is not Status.COMPILE_FAILED
        }
        keyed = [incumbent] if incumbent and incumbent in choices.space else []
        predicted = [] if self._has_no_choice else records.predict()
        return [
            *(each for each in keyed if config_key(each) not in barred),
            *own.passed,
            *(each for each in [*predicted, *choices.listed] if config_key(each) not in barred),
        ]

    def _guess(self, hindrance: str) -> CallChoice:
        live, records = self._live, self._tuner.records
        own = records.own
        failures = [each for each in own.trials if each.status is not Status.COMPILE_FAILED]
        if failures and not own.passed and all(map(own.find, records.workload.choices.listed)):
            self._give_up(describe_failure(records.setup.title, failures))
        if not (guesses := self._guesses()):
            if not (guesses := self._guesses(even_wrong=True)):
                self._give_up(
                    f"Every config of {records.setup.title} has faulted, hung or written out of "
                    "bounds for some call, and this one is not measured."
                )
            hindrance = f"EVERY CONFIG HAS BEEN WRONG for some other call. {hindrance}".strip()
        elif own.trials and not own.passed and not hindrance:
            hindrance = describe_failure(records.setup.title, own.trials)
        elif not (hindrance or records.peers or self._has_no_choice):
            hindrance = (
                f"Nothing is stored for it on {records.setup.device}, and this call may not "
                f"measure, so it gets its first config. {databases.refusal()}"
            ).strip()
        if hindrance:
            say_unchecked(live.name, hindrance, own.trials)
        else:
            log.info(
                "tiletune: %s gets a config that is unchecked for this call.", records.setup.title
            )
        return self._choice(guesses)

    def _give_up(self, reason: str) -> None:
        live = self._live
        skip = f" install(skip=[{live.name!r}]) leaves the kernel to Triton."
        raise NoResultError(
            f"{reason}\nNothing was launched. {_STORED} A call with other sizes or indices is "
            f"tuned afresh too.{'' if live.options.is_decorated else skip}"
        )

    def _choice(self, configs: Sequence[Config]) -> CallChoice:
        self.first = configs[0]
        distinct = {config_key(each): each for each in configs}.values()
        return CallChoice([self._live.triton_config(each) for each in distinct])
