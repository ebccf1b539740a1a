"""Tunes a model: its flags, then its dispatches, and last a check of the whole."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tiletune.backends.iree.model.reading import Model, Skipped, read_model
from tiletune.common.display import FrozenListing, Tabular, html_text
from tiletune.db.database import Database
from tiletune.db.models import ModelRecord, store_model
from tiletune.iree.advice import flag_advice, quantization_advice
from tiletune.iree.builds import ModelBuilder
from tiletune.iree.checking import dispatches_configured_by
from tiletune.iree.dispatch_tuning import TunedDispatch, nothing_to_tune, tune_dispatches
from tiletune.iree.expected import judge_default
from tiletune.iree.flag_search import FlagSearch, search_flags
from tiletune.iree.profile import time_shares
from tiletune.iree.runs import GivenData, plan_runs
from tiletune.iree.whole import WholeModel, check_whole, is_faster
from tiletune.search.settings import Settings
from tiletune.spaces.outcomes import TIME_LABELS, DeviceKind

log = logging.getLogger("tiletune")


@dataclass(frozen=True, kw_only=True)
class ModelResult(Tabular):
    """`runs` has each function at each set of inputs, and `flags` those of the tuned build.

    `shares` is each dispatch's share of the time before tuning, where that was measured.
    `left_out` says, by a dispatch's id, why its winner stays out of the spec.
    """

    device: str
    device_kind: DeviceKind
    dispatches: tuple[TunedDispatch, ...]
    skipped: tuple[Skipped, ...]
    runs: tuple[WholeModel, ...]
    flags: tuple[str, ...] = ()
    flag_search: FlagSearch | None = None
    shares: Mapping[str, float] = field(default_factory=dict)
    left_out: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "dispatches", FrozenListing(self.dispatches))

    def _headline(self) -> list[str]:
        whole = self.whole
        outcome = "the tuned build fails" if whole.failure else "not run"
        if whole.speedup and not whole.failure:
            outcome = f"{whole.default_ms:.4g} ms, and tuned {whole.tuned_ms:.4g} ms"
        return [
            f"ModelResult on {self.device} ({TIME_LABELS[self.device_kind]})",
            f"model: {outcome}{', unchecked' * bool(whole.unchecked)}; entries in the spec: "
            f"{whole.entries}; dispatches not tuned: {len(self.untuned)}",
        ]

    def __repr__(self) -> str:
        return "\n".join([*self._headline(), repr(self.dispatches)])

    def _repr_html_(self) -> str:
        return html_text(self._headline()) + (FrozenListing(self.dispatches)._repr_html_() or "")

    def _records(self) -> list[dict[tuple[str, str], Any]]:
        """A row for each trial of each dispatch."""
        return [
            {("", "dispatch"): each.names[0], **row}
            for each in self.dispatches
            for row in each.result._records()
        ]

    @property
    def whole(self) -> WholeModel:
        """The first run that failed, or else the first that was timed."""
        return min(self.runs, key=lambda each: (not each.failure, bool(each.not_run)))

    @property
    def untuned(self) -> tuple[Skipped, ...]:
        """A dispatch counts as tuned only if a config of ours was built, applied and timed."""
        untried = (
            # Only the calls of a whole group are known, so its first dispatch stands for them.
            Skipped(name, 0 if place else each.calls, each.not_tuned)
            for each in self.dispatches
            if each.not_tuned
            for place, name in enumerate(each.names)
        )
        return (*self.skipped, *untried)

    @property
    def untuned_share(self) -> float | None:
        """None if a dispatch that was not tuned could not be timed either."""
        shares = [self.shares.get(each.name) for each in self.untuned if not each.is_kept]
        return None if None in shares else sum(filter(None, shares), 0.0)


def tune_read_model(
    model: Model,
    given: GivenData,
    builder: ModelBuilder,
    settings: Settings,
    *,
    spec: Path | None,
    searches_flags: bool,
) -> ModelResult:
    """`model` was read under the user's flags, and `spec` is the file of theirs to keep."""
    if not model.groups:
        raise nothing_to_tune(model, model.skipped)
    lowered, devices, search = model.lowered, builder.devices, None
    flags, runs = lowered.flags, plan_runs(model, given, builder.parameters)
    kept = dispatches_configured_by(builder.recipe.kept, spec, lowered)
    if not searches_flags and (advice := flag_advice(model)):
        log.warning(advice)
    if not given.expected and (advice := quantization_advice(model)):
        log.warning(advice)
    runs = judge_default(builder, runs, given.tolerance)
    if searches_flags:
        search = search_flags(model, builder, runs, settings)
        log.info("Tuning under the flags: %s.", search.winner)
        flags += search.flags_of(search.winner)
    if flags != lowered.flags:
        path, target = lowered.path, lowered.target
        model = read_model(path, target, flags, function=model.function, sizes=given.sizes)
        kept = dispatches_configured_by(builder.recipe.kept, spec, model.lowered)

    def store(**outcome: Any) -> None:
        record = ModelRecord(
            given_flags=list(lowered.flags), flags=list(flags), kept=builder.recipe.kept, **outcome
        )
        with Database(settings.db, create=True) as database:
            store_model(database, str(lowered.path.resolve()), devices.device.target.name, record)

    store()
    tuned, entries, skipped = tune_dispatches(model, kept, devices, settings)
    log.info("Timing the whole model.")
    is_all_tuned = not (skipped or any(each.not_tuned for each in tuned))
    shares = {} if is_all_tuned else time_shares(model, devices, builder.timeout)
    if search and search.rival:
        rival = lowered.flags + search.flags_of(search.rival)
        if is_faster(builder, runs, builder.build(rival), builder.build(flags, entries.values())):
            log.info("With %s, the model is faster than with any spec.", search.rival)
            flags, entries = rival, {}
    timed, left_out = check_whole(builder, runs, flags, entries)
    store(left_out=left_out, failure=next((each.failure for each in timed if each.failure), None))
    return ModelResult(
        device=devices.device.name,
        device_kind=devices.device.kind,
        dispatches=tuple(tuned),
        skipped=tuple(skipped),
        runs=tuple(timed),
        flags=flags,
        flag_search=search,
        shares=shares,
        left_out=left_out,
    )
