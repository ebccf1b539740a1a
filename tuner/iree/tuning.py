"""Tunes a model from its file: its flags, then its dispatches, and last a check of the whole."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tiletune.backends import choose_backend
from tiletune.backends.interface import Candidate
from tiletune.backends.iree.flags import flag_choices, read_flags
from tiletune.backends.iree.kept_spec import kept_sequences
from tiletune.backends.iree.model.arguments import TensorLike, read_parameters, read_tensor
from tiletune.backends.iree.model.dispatches import UnreadModel
from tiletune.backends.iree.model.reading import Model, Skipped, lower_model, read_model
from tiletune.backends.iree.spec import SpecEntry, render_spec
from tiletune.common.errors import InputError
from tiletune.db.database import Database
from tiletune.db.models import ModelRecord, find_models, store_model
from tiletune.execution.executor import DeviceGroup
from tiletune.execution.runner import Disqualified
from tiletune.iree.builds import ModelBuilder
from tiletune.iree.checking import dispatches_configured_by
from tiletune.iree.dispatch_tuning import KEPT, TunedDispatch, nothing_to_tune, tune_dispatches
from tiletune.iree.flag_search import FlagSearch, search_basis, search_flags
from tiletune.iree.profile import time_shares
from tiletune.iree.runs import ModelRun, given_data, plan_runs
from tiletune.iree.whole import WholeModel, harmful_entries, require_default_is_right, time_runs
from tiletune.search.planning import open_device_groups
from tiletune.search.settings import Settings
from tiletune.spaces.iree.root_ops import ConvolutionRoot, WindowRoot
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
        shares = [self.shares.get(each.name) for each in self.skipped if each.reason != KEPT]
        return None if None in shares else sum(filter(None, shares), 0.0)


def tune_model_file(request: ModelRequest, settings: Settings) -> ModelResult:
    if choose_backend(settings.backend) not in ("auto", "iree"):
        raise InputError(f"The {settings.backend} backend cannot run a model. Use --backend iree.")
    if not request.path.is_file():
        raise InputError(f"There is no file {request.path}.")
    if request.tolerance is not None and not 0 <= request.tolerance < 1:
        raise InputError(f"tolerance is a share such as 0.01, and is {request.tolerance}.")
    settings = replace(settings, backend="iree")
    with open_device_groups(UnreadModel(), settings) as (devices, *others):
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
            source=lowered.source,
            flags=flags,
            kept=kept,
            parameters=parameters,
            devices=devices,
            timeout=settings.timeout_seconds,
        )
        self._record = ModelRecord(given_flags=list(flags), flags=list(flags), kept=kept)

    def _read(self, flags: Sequence[str]) -> Model:
        request, sizes = self._request, self._given.sizes
        return read_model(request.path, self._target, flags, function=request.function, sizes=sizes)

    def tune(self) -> ModelResult:
        builder, devices, settings = self._builder, self._devices, self._settings
        kept = self._kept_dispatches(self._model)
        require_default_is_right(builder, self._runs)
        search = self._search_flags() if self._request.search_flags else None
        flags = builder.flags + (search.flags_of(search.winner) if search else ())
        model = self._model
        if flags != builder.flags:
            model = self._read(flags)
            kept = self._kept_dispatches(model)
        self._store(flags=list(flags))
        tuned, entries, skipped = tune_dispatches(model, kept, devices, settings)
        log.info("Timing the whole model.")
        shares = time_shares(model, devices, settings.timeout_seconds) if skipped else {}
        if search and search.rival:
            rival = builder.flags + search.flags_of(search.rival)
            if self._is_faster(rival, flags, entries):
                log.info("With %s, the model is faster than with any spec.", search.rival)
                flags, entries = rival, {}
        runs, left_out = self._check_whole(flags, entries)
        failure = next((each.failure for each in runs if each.failure), None)
        self._store(flags=list(flags), left_out=left_out, failure=failure)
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

    def _store(self, **changes: object) -> None:
        self._record = replace(self._record, **changes)  # type: ignore[arg-type]
        with Database(self._settings.db, create=True) as database:
            store_model(database, self._origin, self._target.name, self._record)

    @property
    def _origin(self) -> str:
        return str(self._request.path.resolve())

    def _kept_dispatches(self, model: Model) -> frozenset[str]:
        if not (spec := self._request.spec):
            return frozenset()
        text = render_spec((), kept=self._builder.kept)
        found = dispatches_configured_by(text, spec, model.lowered)
        if not found:
            log.warning("%s changes no dispatch of this model, under these flags.", spec)
        return found

    def _search_flags(self) -> FlagSearch:
        roots = [each.root for each in self._model.groups]
        has_convolutions = any(isinstance(each, ConvolutionRoot | WindowRoot) for each in roots)
        choices = flag_choices(self._target, self._builder.flags, has_convolutions=has_convolutions)
        basis = search_basis(self._builder, self._runs, choices)
        with Database(self._settings.db, create=True) as database:
            earlier = find_models(database, self._origin, self._target.name)
        stored = next((each.search for each in earlier if each.search_basis == basis), None)
        if stored and not self._settings.retry:
            search = FlagSearch.of_document(stored)
        else:
            search = search_flags(self._builder, self._runs, choices)
        self._record = replace(self._record, search=search.as_document(), search_basis=basis)
        log.info("Tuning under the flags: %s.", search.winner)
        return search

    def _is_faster(
        self, rival: Sequence[str], flags: Sequence[str], entries: Mapping[str, SpecEntry]
    ) -> bool:
        builds = self._builder.build(flags, [*entries.values()]), self._builder.build(rival)
        candidates = [each for each in builds if isinstance(each, Candidate)]
        if len(candidates) < len(builds):
            return False
        with self._builder.executor(self._runs) as executor:
            race = executor.race(candidates, 0).result()
        return not isinstance(race, Disqualified) and race.winner == 1

    def _check_whole(
        self, flags: Sequence[str], entries: Mapping[str, SpecEntry]
    ) -> tuple[list[WholeModel], dict[str, str]]:
        """A winner that is right by itself may still break the model, and is then left out."""
        results = self._time(flags, [*entries.values()])
        if not (entries and any(each.failure for each in results)):
            return results, {}
        pairs = zip(self._runs, results, strict=True)
        runnable: list[ModelRun] = [
            run for run, result in pairs if run.calls and not result.not_run
        ]
        harmful = harmful_entries(self._builder, runnable, flags, entries)
        rest = [entry for name, entry in entries.items() if name not in harmful]
        return self._time(flags, rest), harmful

    def _time(self, flags: Sequence[str], entries: Sequence[SpecEntry]) -> list[WholeModel]:
        is_tuned = entries or flags != self._builder.flags
        build = self._builder.build(flags, entries) if is_tuned else None
        return time_runs(self._builder, self._runs, build, len(entries))
