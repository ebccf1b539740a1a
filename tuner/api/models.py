"""`tune_model` and `check_spec`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiletune.common.errors import suggests_keywords
from tiletune.db.engines import Location
from tiletune.execution.devices import DeviceRequest
from tiletune.iree.checking import SpecCheck, check_spec_file
from tiletune.iree.tuning import ModelResult, tune_model_file
from tiletune.search.budget import Progress
from tiletune.search.settings import Settings, settings_among

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler


@suggests_keywords
def tune_model(
    path: str | os.PathLike[str],
    *,
    backend: str = "auto",
    device: DeviceRequest = None,
    target: str | None = None,
    budget: int | None = None,
    time: float | str | None = None,
    until_converged: bool = False,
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
    """Tunes an MLIR model's dispatches, then times the model with and without the winners.

    The arguments are those of `tune`. `budget` is for all dispatches; by default, 50 for each.
    """
    return tune_model_file(Path(path), Settings.of(settings_among(locals())))


def check_spec(
    spec: str | os.PathLike[str], model: str | os.PathLike[str], *, target: str | None = None
) -> SpecCheck:
    """Compiles a model with an IREE tuning spec, and reads back from the IR what each entry did.

    It takes other tools' specs too. `target` defaults to the one that the spec names, or else to
    this machine's.
    """
    return check_spec_file(spec, model, target)
