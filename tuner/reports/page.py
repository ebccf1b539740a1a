"""The report, as one HTML page."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import jinja2
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

from tiletune.common.errors import NoResultError
from tiletune.db import queries
from tiletune.db.database import Database
from tiletune.db.records import Best, Setup, StoredSetup, Trial
from tiletune.reports import charts
from tiletune.sampling.proposer import quiet_optuna
from tiletune.sampling.stored_study import study_of
from tiletune.search.history import failure_kind
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import TIME_LABELS

# Every problem is in the table of winners. The ones used last also get charts.
MAX_CHARTED = 40
MAX_FAILURE_KINDS = 20
_MIN_TRIALS_FOR_IMPORTANCE = 8
_MAX_TRIALS_FOR_IMPORTANCE = 5000


def render_page(database: Database, selection: queries.Selection) -> str:
    setups = queries.find_setups(database, selection)
    if not setups:
        raise NoResultError("No result matches.")
    winners = {each.setup_id: each for each in queries.find_best(database, selection)}
    spaces = {r.setup_id: r.space for r in queries.find_runs(database, selection) if r.space}
    latest = sorted(setups, key=lambda each: each.used_at)[-MAX_CHARTED:]
    sections = [
        _section(each, queries.setup_trials(database, each.id), winners.get(each.id))
        | {"space": spaces.get(each.id)}
        for each in setups
        if each in latest
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tiletune.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(config=_spaced, ms="{:.4g}".format, count="{:,}".format)
    return environment.get_template("report.html.jinja").render(
        setups=setups,
        winners=winners,
        sections=sections,
        charted={each.id for each in latest},
        labels=TIME_LABELS,
        version=version("tiletune"),
    )


def _spaced(config: Config) -> str:
    """Lines can then break between the values."""
    return ", ".join(f"{name}={value}" for name, value in config.items())


def _section(stored: StoredSetup, trials: Sequence[Trial], best: Best | None) -> dict[str, Any]:
    failures: dict[object, list[Trial]] = {}
    for trial in trials:
        if trial.time_ms is None:
            failures.setdefault(failure_kind(trial), []).append(trial)
    kinds = sorted(failures.values(), key=len, reverse=True)
    return {
        "stored": stored,
        "best": best,
        "trials": len(trials),
        "failed": sum(map(len, kinds)),
        "failures": kinds[:MAX_FAILURE_KINDS],
        "charts": _charts(stored.setup, trials, best.verdict.default_ms) if best else {},
    }


def _charts(setup: Setup, trials: Sequence[Trial], default_ms: float | None) -> dict[str, str]:
    drawn = {
        "Convergence": charts.convergence(trials, default_ms),
        "Distribution of times": charts.distribution(
            [each.time_ms for each in trials if each.time_ms], default_ms
        ),
    }
    passed = [each for each in trials if each.time_ms and each.config.keys() >= {*setup.parameters}]
    if len(passed) >= _MIN_TRIALS_FOR_IMPORTANCE and setup.parameters:
        study = study_of(setup, passed[:: len(passed) // _MAX_TRIALS_FOR_IMPORTANCE + 1], "report")
        with quiet_optuna():
            evaluator = PedAnovaImportanceEvaluator(target_quantile=0.25)
            shares = get_param_importances(study, evaluator=evaluator)
        drawn["Parameter importance (PED-ANOVA)"] = charts.importance(shares)
        if len(shares) > 1:
            drawn["The two parameters that matter most"] = charts.heat_map(passed, *[*shares][:2])
    return drawn
