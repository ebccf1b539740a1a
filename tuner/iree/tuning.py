"""Tunes a model from its file: its flags, then its dispatches, and last a check of the whole."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tiletune.backends import choose_backend
from tiletune.backends.interface import Candidate
from tiletune.backends.iree.flags import read_flags
from tiletune.backends.iree.kept_spec import kept_sequences
from tiletune.backends.iree.model.arguments import TensorLike, read_parameters, read_tensor
from tiletune.backends.iree.model.dispatches import ModelWorkload
from tiletune.backends.iree.model.reading import Model, Skipped, lower_model, read_model
from tiletune.backends.iree.spec import SpecEntry, render_spec
from tiletune.common.errors import InputError
from tiletune.db.database import Database
from tiletune.db.models import ModelRecord, store_model
from tiletune.execution.executor import DeviceGroup
from tiletune.execution.runner import Disqualified
from tiletune.iree.builds import ModelBuilder
from tiletune.iree.checking import dispatches_configured_by
from tiletune.iree.dispatch_tuning import TunedDispatch, nothing_to_tune, tune_dispatches
from tiletune.iree.flag_search import FlagSearch, search_flags
from tiletune.iree.profile import time_shares
from tiletune.iree.runs import given_data, plan_runs
from tiletune.iree.whole import WholeModel, check_whole, require_default_is_right
from tiletune.search.planning import open_device_groups
from tiletune.search.settings import Settings
from tiletune.spaces.outcomes import DeviceKind

log = logging.getLogger("tiletune")


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    """The arguments of `tune_model` that only a model takes."""

    path: Path
    flags: Sequence[str] = ()
    function: str | None = None
    inputs: Sequence[TensorLike] = ()
    expected_outputs: Sequence[TensorLike] = ()
    tolerance: float | None = None
    parameters: Sequence[str] = ()
    spec: Path | None = None
    search_flags: bool = False


@dataclass(frozen=True, kw_only=True)
class ModelResult:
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

    @property
    def whole(self) -> WholeModel:
        """The first run that failed, or else the first that was timed."""
        return min(self.runs, key=lambda each: (not each.failure, bool(each.not_run)))

    @property
    def untuned_share(self) -> float | None:
        """None if a dispatch that was not tuned could not be timed either."""
        shares = [self.shares.get(each.name) for each in self.skipped if not each.is_kept]
        return None if None in shares else sum(filter(None, shares), 0.0)


def tune_model_file(request: ModelRequest, settings: Settings) -> ModelResult:
    if choose_backend(settings.backend) not in ("auto", "iree"):
        raise InputError(f"The {settings.backend} backend cannot run a model. Use --backend iree.")
    if not request.path.is_file():
        raise InputError(f"There is no file {request.path}.")
    if request.tolerance is not None and not 0 <= request.tolerance < 1:
        raise InputError(f"tolerance is a share such as 0.01, and is {request.tolerance}.")
    settings = replace(settings, backend="iree")
    with open_device_groups(ModelWorkload(), settings) as (devices, *others):
        if others:
            raise InputError("A model is tuned for one kind of device at a time.")
        return _ModelTuning(request, devices, settings).tune()


class _ModelTuning:
    """Creating one checks the request, and touches neither device nor database."""

    def __init__(self, request: ModelRequest, devices: DeviceGroup, settings: Settings) -> None:
        self._request, self._devices, self._settings = request, devices, settings
        self._target = devices.device.target
        flags = read_flags(request.flags, self._target)
        inputs = [read_tensor(each) for each in request.inputs]
        expected = [read_tensor(each) for each in request.expected_outputs]
        kept = kept_sequences(request.spec) if request.spec else ""
        lowered = lower_model(request.path, self._target, flags)
        self._given = given_data(lowered, request.function, inputs, expected, request.tolerance)
        parameters = read_parameters(request.parameters, lowered.parameters)
        self._model = self._read(flags)
        if not self._model.groups:
            raise nothing_to_tune(self._model, self._model.skipped)
        not_run = None
        if lacking := sorted(set(lowered.parameters) - {scope for scope, _ in parameters}):
            not_run = f"it needs --parameters {lacking[0]}{'=' if lacking[0] else ''}FILE.irpa"
            log.warning("The whole model cannot be checked, as %s.", not_run)
        self._runs = plan_runs(self._model, self._given, not_run)
        self._builder = ModelBuilder(
            recipe=lowered.recipe(kept),
            parameters=parameters,
            devices=devices,
            timeout=settings.timeout_seconds,
        )

    def _read(self, flags: Sequence[str]) -> Model:
        request, sizes = self._request, self._given.sizes
        return read_model(request.path, self._target, flags, function=request.function, sizes=sizes)

    def tune(self) -> ModelResult:
        builder, devices, settings = self._builder, self._devices, self._settings
        model, search, flags = self._model, None, builder.recipe.flags
        kept = self._kept_dispatches(model)
        require_default_is_right(builder, self._runs)
        if self._request.search_flags:
            search = search_flags(model, builder, self._runs, settings)
            log.info("Tuning under the flags: %s.", search.winner)
            if added := search.flags_of(search.winner):
                flags += added
                model = self._read(flags)
                kept = self._kept_dispatches(model)
        self._store(flags, {}, None)
        tuned, entries, skipped = tune_dispatches(model, kept, devices, settings)
        log.info("Timing the whole model.")
        shares = time_shares(model, devices, settings.timeout_seconds) if skipped else {}
        if search and search.rival:
            rival = builder.recipe.flags + search.flags_of(search.rival)
            if self._is_faster(rival, flags, entries):
                log.info("With %s, the model is faster than with any spec.", search.rival)
                flags, entries = rival, {}
        runs, left_out = check_whole(builder, self._runs, flags, entries)
        failure = next((each.failure for each in runs if each.failure), None)
        self._store(flags, left_out, failure)
        return ModelResult(
            device=devices.device.name,
            device_kind=devices.device.kind,
            dispatches=tuple(tuned),
            skipped=tuple(skipped),
            runs=tuple(runs),
            flags=flags,
            flag_search=search,
            shares=shares,
            left_out=left_out,
        )

    def _store(self, flags: Sequence[str], left_out: dict[str, str], failure: str | None) -> None:
        given = self._builder.recipe
        record = ModelRecord(
            given_flags=list(given.flags),
            flags=list(flags),
            left_out=left_out,
            kept=given.kept,
            failure=failure,
        )
        with Database(self._settings.db, create=True) as database:
            store_model(database, str(self._request.path.resolve()), self._target.name, record)

    def _kept_dispatches(self, model: Model) -> frozenset[str]:
        if not (spec := self._request.spec):
            return frozenset()
        text = render_spec((), kept=self._builder.recipe.kept)
        found = dispatches_configured_by(text, spec, model.lowered)
        if not found:
            log.warning("%s changes no dispatch of this model, under these flags.", spec)
        return found

    def _is_faster(
        self, rival: tuple[str, ...], flags: tuple[str, ...], entries: Mapping[str, SpecEntry]
    ) -> bool:
        tuned, tiled = self._builder.build(flags, entries.values()), self._builder.build(rival)
        if not (isinstance(tuned, Candidate) and isinstance(tiled, Candidate)):
            return False
        with self._builder.executor(self._runs) as executor:
            race = executor.race([tuned, tiled], 0).result()
        return not isinstance(race, Disqualified) and race.winner == 1
