"""`tune`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import tiletune
from tiletune.cli import flags, models
from tiletune.cli.flags import text
from tiletune.cli.output import print_json
from tiletune.cli.progress import ProgressLine
from tiletune.common.errors import InputError
from tiletune.common.user_files import MODEL_SUFFIXES
from tiletune.spaces.config import Value

app = typer.Typer()


def _settings(
    budget: Annotated[
        int | None, text("--budget", "N", "Configs to try, with earlier runs. Default: 50.")
    ] = None,
    time: Annotated[str | None, text("--time", "DURATION", "Such as 90s or 5m.")] = None,
    until_converged: Annotated[
        bool, Option("--until-converged", help="Stop once further gain is unlikely.")
    ] = False,
    start: Annotated[
        list[str] | None,
        text("--start", "CONFIG", "Try this first, as a=1,b=2 or @FILE. May be repeated."),
    ] = None,
    sampler: Annotated[
        str | None, text("--sampler", "NAME", "gp (the default), tpe, random or exhaustive.")
    ] = None,
    objective: Annotated[
        str | None, text("--objective", "METRIC", "Such as energy or 'max GB/s'. Default: time.")
    ] = None,
    metric: flags.Metrics = None,
    check: Annotated[bool, Option(help="Check your kernel's outputs.")] = True,
    seed: flags.Seed = 0,
    warm_start: Annotated[bool, Option(help="Learn from related results in the database.")] = True,
    backend: flags.Backend = "auto",
    device: Annotated[
        list[str] | None, text("--device", "ID", "Such as cuda:0, or all. May be repeated.")
    ] = None,
    target: flags.Target = None,
    cache: Annotated[
        str | None, text("--cache", "MODE", "cold (the default on a GPU) or warm.")
    ] = None,
    timeout: Annotated[
        str | None, text("--timeout", "DURATION", "The limit for one build or launch.")
    ] = None,
    retry: Annotated[bool, Option("--retry", help="Measure stored failures afresh.")] = False,
    jobs: Annotated[int | None, text("--jobs", "N", "Builds at a time.", "-j")] = None,
    cluster: flags.Cluster = None,
    db: flags.Db = None,
) -> dict[str, Any]:
    given = dict(locals())
    return {"metrics": flags.read_metrics(given.pop("metric")), **given}


def _recorded_calls() -> str:
    """A recorded call holds code, so a folder that merely lies here is not enough."""
    from tiletune.workloads.triton_calls.files import DEFAULT_FOLDER, named_folder

    if (folder := named_folder()) is None:
        raise InputError(
            "Name a workload, such as `matmul`, a job file, or a folder of recorded Triton calls: "
            f"`tiletune tune {DEFAULT_FOLDER}`. Those hold code, so name only calls that you trust."
        )
    if not folder.is_dir():
        raise InputError(f"TILETUNE_CALLS names {folder}, where no Triton calls are recorded.")
    return str(folder.resolve())


# The keyword arguments of `tiletune.tune`.
search_settings = flags.flag_group("settings", _settings)


@app.command()
@flags.operation_options
@search_settings
@models.model_options
def tune(
    workload: flags.WorkloadOrCalls = None,
    shape: flags.Shapes = None,
    dtype: flags.Dtype = None,
    *,
    options: dict[str, Value],
    settings: dict[str, Any],
    model: dict[str, Any],
    json: flags.Json = False,
) -> None:
    """Search for the fastest config, verify it and store it. Running it again resumes it."""
    workload = workload or _recorded_calls()
    if Path(workload).suffix.lower() in MODEL_SUFFIXES:
        if shape or dtype or options:
            raise InputError("A model has its own shapes and types.")
        if not settings.pop("check"):
            raise InputError("A model is always checked.")
        if any([settings.pop("objective"), settings.pop("metrics")]):
            raise InputError("A model is tuned for time, and takes no --objective or --metric.")
        models.tune_model(Path(workload), model | settings, json=json)
        return
    if model:
        raise InputError(
            "Only a model (.mlir, .mlirbc or .onnx) takes --iree-flag, --search-flags, --function, "
            "--input, --expected-output, --tolerance, --parameters or --spec."
        )
    with ProgressLine() as progress:
        results = tiletune.sweep(
            workload,
            shapes=shape or (),
            dtype=dtype,
            options=options,
            progress=progress,
            **settings,
        )
    if json:
        from tiletune.search.result import result_json

        values = [result_json(result) for result in results]
        print_json(values if len(values) > 1 else values[0])
    else:
        print("\n\n".join(result.summary for result in results))
    # `sweep` has logged the reasons.
    if any(result.failure for result in results):
        raise typer.Exit(1)
