"""Chooses the config for a call that this process has not met: stored, measured or predicted."""

import math
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tiletune.backends.interface import Device
from tiletune.backends.triton.call import named_tensors, tensors_in
from tiletune.backends.triton.devices import UNRELIABLE_BF16, active_driver, current_device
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
from tiletune.search.recall import Recalled
from tiletune.search.result import describe_failure
from tiletune.spaces.config import Config, format_config
from tiletune.spaces.outcomes import Status
from tiletune.triton import databases
from tiletune.triton.checking import CallChecker
from tiletune.triton.guesses import Guesses, Unstored, distinct
from tiletune.triton.live_calls import LiveCall
from tiletune.triton.measuring import CallTuner, CannotTryError, NoRoomError, is_measuring
from tiletune.triton.notices import log, warn_once
from tiletune.triton.options import mode
from tiletune.triton.summaries import say_how_checked, say_unchecked
from tiletune.workloads.triton_calls import files

_STORED = (
    "This verdict is stored. It is made afresh when the kernel, its hooks or its checks change."
)
_AFRESH = "A call with other sizes or indices is tuned afresh too."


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
    return is_interpreted or not _is_capturing()


def _is_capturing() -> bool:
    return bool(active_driver().get_device_interface().is_current_stream_capturing())


def _has_no_memory(tensor: Any) -> bool:
    return bool(tensor.is_meta or type(tensor).__name__ in ("FakeTensor", "FunctionalTensor"))


def choose(
    live: LiveCall, in_use: MutableMapping[str, Config], unstored: Unstored, *, is_real: bool
) -> CallChoice | None:
    """None leaves the call to Triton's own autotuner.

    `in_use` has what this process launches under the call's Triton key, by device and by the
    arguments that rules read. It raises only for the user's mistakes, and where no config is safe.
    """
    wanted = mode()
    try:
        device = current_device(is_interpreted=is_interpreted(live.traits.function))
        tuner = CallTuner(live, device)
    except InputError:
        raise
    except Exception as error:
        return _without_records(live, error, is_real=is_real)
    if live.has_one_config and not tuner.records.failures:
        return CallChoice(live.listed, holds_for_all=True)
    lineage = tuner.records.setup.lineage
    tuner.in_use = in_use.get(lineage)
    chooser = _Chooser(live, tuner, device, unstored)
    if is_real and wanted == "record":
        chooser.record()
    choice = chooser.tune() if is_real and wanted == "tune" else chooser.look_up(checks=is_real)
    if choice is None or choice.is_provisional:
        return choice
    if not is_real and wanted != "serve":
        return replace(choice, is_provisional=True)
    if tuner.in_use and config_key(tuner.in_use) in tuner.records.harmful | chooser.harmful:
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


def refuse_if_strict(live: LiveCall, dispute: str, lasting: str = _STORED) -> None:
    if live.options.is_strict:
        raise NoResultError(
            f"{live.name}: {dispute}\nGive reference=, or name the outputs that depend on the "
            "config in ignore=[...], such as an argmax of ties. If this is rounding, give atol= "
            f"and rtol=. {lasting}".strip()
        )


class _Chooser:
    """`first` is the first config of its choice. `harmful` are those that its check found so."""

    def __init__(
        self, live: LiveCall, tuner: CallTuner, device: Device, unstored: Unstored
    ) -> None:
        self._live, self._tuner, self._device, self._unstored = live, tuner, device, unstored
        self.harmful: set[str] = set()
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
                if self._is_unreliable:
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

    @property
    def _is_unreliable(self) -> bool:
        return self._device.is_interpreter and "bf16" in self._tuner.effects.floats

    def look_up(self, *, checks: bool) -> CallChoice | None:
        """Nothing is timed. A call that is not stored gets a config that it `checks`, if it may."""
        tuner = self._tuner
        if not tuner.records.own.trials:
            tuner.prefer()
        try:
            if stored := self._stored():
                return stored
            if self._has_no_choice:
                return self._guess("")
            return self._check() if checks else self._until_checked()
        except NoResultError:
            # Faults on copies say nothing of a kernel that cannot run on copies.
            try:
                tuner.require_trials()
            except CannotTryError as error:
                return self._without_trials(error)
            raise

    def _until_checked(self) -> CallChoice:
        if self._device.is_interpreter or not _is_capturing():
            return replace(self._guess(""), is_provisional=True)
        choice = self._guess(
            "Nothing can be checked while a graph is captured, so it gets the config that has "
            "passed at the most unlike sizes. Call it once before the capture."
        )
        self._unstored.captured[self._tuner.records.setup.key] = self.first
        return replace(choice, is_provisional=True)

    def _check(self) -> CallChoice:
        live, records, guesses = self._live, self._tuner.records, self._guesses()
        if not guesses.all:
            return self._guess("")
        if guesses.all[0] in records.own.passed:
            return self._choice(guesses.all[:1])
        try:
            if self._is_unreliable:
                return self._guess(UNRELIABLE_BF16)
            checker = CallChecker(live, self._device, guesses)
            checker.measure()
        except CannotTryError as error:
            return self._guess(str(error))
        except MachineError as error:
            choice = self._guess(f"It will be checked at a later call. {error}")
            return replace(choice, is_provisional=True, is_put_off=True)
        except InputError:
            raise
        except Exception as error:
            return self._guess(_describe(live, error))
        return self._after_check(checker)

    def _after_check(self, checker: CallChecker) -> CallChoice:
        live, setup, trials = self._live, self._tuner.records.setup, checker.trials
        self.harmful, dangerous = harmful_configs(trials), list(filter(is_dangerous, trials))
        self._unstored.checks[setup.key] = setup, dangerous if checker.dispute else trials
        captured = self._unstored.captured.get(setup.key)
        if any(each.config == captured and each.status is not Status.OK for each in trials):
            warn_once(
                ("captured", setup.key),
                f"A graph that was captured for {setup.title} holds {format_config(captured or {})}"
                ", which FAILS ITS CHECK. Capture it again.",
            )
        if checker.dispute:
            refuse_if_strict(live, checker.dispute, "")
            say_unchecked(live.name, checker.dispute, dangerous)
            return self._choice(checker.undecided)
        if not checker.passed:
            self._give_up(describe_failure(setup.title, trials), "")
        if not self._tuner.records.peers:
            nothing = f"Nothing is stored for {live.name} on {setup.device}, so it gets its first"
            warn_once(
                ("untuned", live.name),
                f"{nothing} config that passes a check. {databases.refusal()}".strip(),
            )
        say_how_checked(
            live.name,
            Recalled(trials),
            unchecked=checker.blindness,
            has_reference=live.workload.signature.has_reference,
            is_followed=False,
            is_new=True,
            unprotected=checker.unprotected,
        )
        return self._choice(checker.passed[:1])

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
        return self._stored() or self._guess(hindrance)

    def _stored(self) -> CallChoice | None:
        tuner = self._tuner
        own, incumbent = tuner.records.own, tuner.incumbent
        if dispute := tuner.records.dispute:
            refuse_if_strict(self._live, dispute)
        if incumbent and incumbent in own.passed:
            return self._checked(incumbent)
        is_untried = incumbent and not own.find(incumbent)
        if own.winner and not (is_untried and incumbent in self._guesses().unblemished()):
            return self._checked(own.winner)
        return None

    def _checked(self, config: Config) -> CallChoice:
        live, tuner = self._live, self._tuner
        own = tuner.records.own
        say_how_checked(
            live.name,
            own,
            unchecked=own.unchecked,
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

    def _guesses(self) -> Guesses:
        return Guesses(self._tuner.records, self._tuner.incumbent, self._unstored)

    def _guess(self, hindrance: str) -> CallChoice:
        live, records = self._live, self._tuner.records
        own, ranked = records.own, self._guesses()
        failures = [each for each in own.trials if each.status is not Status.COMPILE_FAILED]
        if failures and not own.passed and all(map(own.find, records.workload.choices.listed)):
            self._give_up(describe_failure(records.setup.title, failures))
        if not (guesses := ranked.unblemished()):
            if not (guesses := ranked.unblemished(even_wrong=True)):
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
        return self._choice(ranked.safest(guesses))

    def _give_up(self, reason: str, lasting: str = f"{_STORED} {_AFRESH}") -> None:
        live = self._live
        skip = f"install(skip=[{live.name!r}]) leaves the kernel to Triton."
        rest = filter(None, [lasting, "" if live.options.is_decorated else skip])
        raise NoResultError(" ".join([f"{reason}\nNothing was launched.", *rest]))

    def _choice(self, configs: Sequence[Config]) -> CallChoice:
        self.first = configs[0]
        return CallChoice([self._live.triton_config(each) for each in distinct(configs)])
