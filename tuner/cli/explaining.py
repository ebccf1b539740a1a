"""`explain`."""

from typing import Annotated, Any

import typer

from tiletune.cli import flags
from tiletune.cli.flags import text
from tiletune.cli.output import print_json

app = typer.Typer()


@app.command()
@flags.result_filters
def explain(
    filters: dict[str, Any],
    start: Annotated[
        str | None, text("--start", "CONFIG", "Walk from here, as a=1,b=2, not from the default.")
    ] = None,
    measure: Annotated[bool, typer.Option(help="Time the steps, if the device is here.")] = True,
    metric: flags.Metrics = None,
    timeout: Annotated[
        str | None, text("--timeout", "DURATION", "The limit for one build or launch.")
    ] = None,
    jobs: Annotated[int | None, text("--jobs", "N", "Builds at a time.", "-j")] = None,
    cluster: flags.Cluster = None,
    json: flags.Json = False,
) -> None:
    """Say why a winner wins, step by step from the default, and what to try next."""
    from tiletune.api.explaining import each_explanation
    from tiletune.explanations.records import explanation_json
    from tiletune.search.settings import Settings

    workload, db = filters.pop("workload", None), filters.pop("db", None)
    metrics = flags.read_metrics(metric) or {}
    settings = Settings(db=db, cluster=cluster, jobs=jobs, timeout=timeout, metrics=metrics)
    found = each_explanation(workload, start, measure, settings, filters)  # type: ignore[arg-type]
    if json:
        print_json([explanation_json(each) for each in found])
        return
    for number, each in enumerate(found):
        print("\n" * bool(number) + str(each), flush=True)
