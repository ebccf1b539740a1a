"""`compare`, `sql` and `optuna`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tiletune
from tiletune.cli import flags
from tiletune.cli.flags import text
from tiletune.cli.output import Style, print_json, print_records, print_table
from tiletune.common.errors import InputError, NoResultError
from tiletune.common.output_files import require_safe_output

if TYPE_CHECKING:
    from tiletune.api.comparing import Comparison, Contender

app = typer.Typer()

_SIDE = "A run's number, or run=, db=, device=, compiler=, driver=, backend= or target=."


@app.command()
@flags.result_filters
@flags.output_style
def compare(
    first: Annotated[str, typer.Argument(help=_SIDE, show_default=False)],
    second: Annotated[str, typer.Argument(help="The same.", show_default=False)],
    filters: dict[str, Any],
    style: Style,
    threshold: Annotated[float, typer.Option(help="The share that counts as a change.")] = 0.05,
    fail_on_regression: Annotated[
        bool, typer.Option("--fail-on-regression", help="Exit 1 if SECOND is slower or broken.")
    ] = False,
) -> None:
    """Set two runs, devices or compiler versions side by side."""
    found = tiletune.compare(first, second, threshold=threshold, **filters)
    headings = ("problem", "first", "time_ms", "second", "time_ms", "ratio", "95% interval", "")
    print_records(found, style, _comparison_json, headings, _comparison_row)
    if fail_on_regression and (count := sum(each.is_regression for each in found)):
        raise NoResultError(f"{count} of {len(found)} problems regressed beyond the noise.")


def _comparison_row(each: "Comparison") -> list[object]:
    row: list[object] = [each.first.setup.title]
    for side in (each.first, each.second):
        place = f"{side.setup.device} ({side.setup.backend}, {side.setup.device_kind})"
        row += [place, side.verdict and side.verdict.best_ms]
    interval = each.interval and "{:.3f} to {:.3f}".format(*each.interval)
    return [*row, each.ratio, interval, each.outcome]


def _comparison_json(each: "Comparison") -> dict[str, Any]:
    from tiletune.db.as_json import problem_json, setup_json

    def side(contender: "Contender") -> dict[str, Any]:
        verdict = contender.verdict
        best = {"config": verdict and verdict.best_config, "time_ms": verdict and verdict.best_ms}
        return setup_json(contender.setup) | best

    sides = {"first": side(each.first), "second": side(each.second)}
    return problem_json(each.first.setup.problem) | vars(each) | sides


@app.command()
@flags.output_style
def sql(
    query: Annotated[str, typer.Argument(help="Over v_trials, v_best and v_runs.")],
    style: Style,
    db: flags.Db = None,
) -> None:
    """Run a read-only query."""
    from tiletune.common.spreadsheet import csv_text

    table = tiletune.sql(query, db=db)
    if style == "json":
        if len(set(table.columns)) < len(table.columns):
            raise InputError("Two columns have one name. Rename one with AS.")
        print_json([dict(zip(table.columns, row, strict=True)) for row in table.rows])
    elif style == "csv":
        print(csv_text(table.columns, table.rows), end="")
    else:
        print_table(table.columns, table.rows)


@app.command()
def optuna(
    run: Annotated[int, typer.Argument(help="As `runs` lists it.", show_default=False)],
    output: Annotated[Path, text("--output", "FILE", "Optuna's journal; made or added to.", "-o")],
    db: flags.Db = None,
) -> None:
    """Write a run as an Optuna study, for `optuna-dashboard FILE`."""
    from optuna.storages import JournalStorage
    from optuna.storages.journal import JournalFileBackend

    require_safe_output(output)
    try:
        with output.open("a+b") as file:
            file.seek(0)
            if file.read(10) not in (b"", b'{"op_code"'):
                raise InputError(f"{output} exists, and is no journal of Optuna's.")
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}.") from None
    study = tiletune.optuna_study(
        run, storage=JournalStorage(JournalFileBackend(str(output))), db=db
    )
    print(f"Wrote the study {study.study_name!r} to {output} (trials: {len(study.trials)}).")
