"""`tune_model`, `dispatches` and `check_spec`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tiletune.backends import choose_backend
from tiletune.backends.iree.kept_spec import kept_sequences
from tiletune.backends.iree.model.arguments import TensorLike, read_parameters
from tiletune.backends.iree.model.dispatches import ModelWorkload
from tiletune.common.display import Listing
from tiletune.common.errors import InputError, suggests_keywords
from tiletune.db.engines import Location
from tiletune.execution.devices import DeviceRequest
from tiletune.iree.builds import ModelBuilder
from tiletune.iree.checking import check_spec as check_spec
from tiletune.iree.listing import ListedDispatch, list_dispatches, target_or_this_machines
from tiletune.iree.runs import read_for_target
from tiletune.iree.tuning import ModelResult, tune_read_model
from tiletune.search.budget import Progress
from tiletune.search.planning import open_device_groups
from tiletune.search.settings import Settings, settings_among
from tiletune.search.start_files import StartLike

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler


@suggests_keywords
def tune_model(
    path: str | os.PathLike[str],
    *,
    iree_flags: Sequence[str] = (),
    search_flags: bool = False,
    function: str | None = None,
    inputs: Sequence[TensorLike] = (),
    expected_outputs: Sequence[TensorLike] = (),
    tolerance: float | None = None,
    parameters: Sequence[str | os.PathLike[str]] = (),
    spec: str | os.PathLike[str] | None = None,
    backend: str = "auto",
    device: DeviceRequest = None,
    target: str | None = None,
    budget: int | None = None,
    time: float | str | None = None,
    until_converged: bool = False,
    start: StartLike | Sequence[StartLike] = (),
    sampler: "str | BaseSampler | None" = None,
    seed: int = 0,
    warm_start: bool = True,
    cache: str | None = None,
    timeout: float | str | None = None,
    retry: bool = False,
    jobs: int | None = None,
    cluster: Any = None,
    db: Location = None,
    progress: Callable[[Progress], None] | None = None,
) -> ModelResult:
    """Tunes a model's dispatches, then times the model with and without the winners.

    `iree_flags` go to `iree-compile`, and `search_flags` races its other choices first. `inputs`
    and `expected_outputs` are arrays, or text such as `1x128xi64` or `@file.npy`; more of them
    start another set of sizes. An output may be off by the share `tolerance`. `parameters` are
    archives, as `[SCOPE=]FILE`. The entries of `spec` are kept.

    The other arguments are those of `tune`. `budget` is for all dispatches; by default, 50 for each
    and 400 at most.
    """
    settings = Settings.of(settings_among(locals()))
    if choose_backend(settings.backend) not in ("auto", "iree"):
        raise InputError(f"The {settings.backend} backend cannot run a model. Use --backend iree.")
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    # With expected outputs, the default build's own errors still limit a tuned build's.
    if tolerance is not None and not 0 <= tolerance < (np.inf if _listed(expected_outputs) else 1):
        raise InputError(f"tolerance is a share such as 0.01, and is {tolerance}.")
    settings, own = replace(settings, backend="iree"), None if spec is None else Path(spec)
    with open_device_groups(ModelWorkload(), settings) as (devices, *others):
        if others:
            raise InputError("A model is tuned for one kind of device at a time.")
        kept = kept_sequences(own) if own else ""
        data = function, _listed(inputs), _listed(expected_outputs), tolerance
        model, given = read_for_target(Path(path), devices.device.target, iree_flags, *data)
        builder = ModelBuilder(
            recipe=model.lowered.recipe(kept),
            parameters=read_parameters(_scoped(parameters), model.lowered.parameters),
            devices=devices,
            timeout=settings.timeout_seconds,
        )
        return tune_read_model(
            model, given, builder, settings, spec=own, searches_flags=search_flags
        )


def _listed(given: Any) -> list[Any]:
    """One item may be given without a list."""
    return [given] if isinstance(given, str | os.PathLike | np.ndarray | dict) else list(given)


def _scoped(parameters: Any) -> list[str]:
    if isinstance(parameters, dict):
        return [f"{scope}={os.fspath(path)}" for scope, path in parameters.items()]
    return [os.fspath(each) for each in _listed(parameters)]


@suggests_keywords
def dispatches(
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    iree_flags: Sequence[str] = (),
    function: str | None = None,
    inputs: Sequence[TensorLike] = (),
) -> Listing[ListedDispatch]:
    """A model's dispatches, each with the size of its space or the reason why it has none.

    `target` defaults to this machine's. The other arguments are those of `tune_model`.
    """
    chosen = target_or_this_machines(target)
    model, _ = read_for_target(Path(path), chosen, iree_flags, function, _listed(inputs))
    return Listing(list_dispatches(model))
