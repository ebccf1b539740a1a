"""The report's section on one setup."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

from tiletune.common.errors import NoResultError
from tiletune.db.database import Database
from tiletune.db.queries import setup_trials
from tiletune.db.records import Trial
from tiletune.explanations.explainer import Explainer
from tiletune.explanations.records import Explanation
from tiletune.reports import charts
from tiletune.reports.leaders import Leaders
from tiletune.reports.ranking import PlottedTrials, plotted_value
from tiletune.reports.results import Result
from tiletune.sampling.proposer import quiet_optuna
from tiletune.sampling.stored_study import study_of
from tiletune.search.history import failure_kind
from tiletune.search.ranking import Ranking
from tiletune.spaces.config import Config
from tiletune.spaces.objective import TIME_METRIC

MAX_FAILURE_KINDS = 20
# PED-ANOVA compares the best quarter of the trials with all. A quarter of a handful is noise.
_MIN_TRIALS_FOR_IMPORTANCE = 30
_MIN_TRIALS_PER_PARAMETER = 5
_MAX_TRIALS_FOR_IMPORTANCE = 5000


class Section:
    """`failures` groups the failed trials by cause.

    `remark` says why the importances are missing, or how to read them.
    """

    def __init__(self, database: Database, result: Result) -> None:
        trials = setup_trials(database, result.stored.id)
        self.result, self.trials = result, len(trials)
        self.explanation = _explanation(database, result, trials)
        failures: dict[object, list[Trial]] = {}
        for trial in trials:
            if trial.time_ms is None:
                failures.setdefault(failure_kind(trial), []).append(trial)
        self.failed = sum(map(len, failures.values()))
        self.failures = sorted(failures.values(), key=len, reverse=True)[:MAX_FAILURE_KINDS]
        self.space = next((run.space for run in reversed(result.runs) if run.space), None)
        ranking = PlottedTrials(trials, result.objective)
        marked = _marked(result, ranking)
        self.leaders = Leaders(ranking, marked) if ranking.trials else None
        causes = self.explanation.causes if self.explanation else ()
        importance, self.remark = _importance_charts(result, ranking, causes)
        self.charts = _search_charts(ranking, marked) | importance


def _explanation(database: Database, result: Result, trials: Sequence[Trial]) -> Explanation | None:
    with suppress(NoResultError):
        if result.best:
            return Explainer(database, result.best, reads_any_file=False).stored(trials)
    return None


def _marked(result: Result, ranking: PlottedTrials) -> dict[str, Trial]:
    """The search's own trials of the winner and the default, by the words that mark them."""
    word = "winner" if result.best and result.best.confirmed else "best"
    wanted = {word: result.winner, "default": result.default}
    return {
        name: each
        for name, trial in wanted.items()
        if trial
        for each in ranking.trials
        if each.config == trial.config
    }


def _search_charts(ranking: PlottedTrials, marked: Mapping[str, Trial]) -> dict[str, str]:
    if len(ranking.trials) < 2:
        return {}
    metric = ranking.objective.metric
    default = plotted_value(marked["default"], metric) if "default" in marked else None
    drawn = {
        "Convergence": charts.convergence(ranking, default),
        f"Distribution of {'times' if metric == TIME_METRIC else metric}": charts.distribution(
            ranking, default
        ),
    }
    if second := ranking.second_metric():
        drawn[f"Time against {second}"] = charts.time_against(
            second,
            [each for each in ranking.trials if second in each.metrics],
            {name: each for name, each in marked.items() if second in each.metrics},
        )
    return drawn


def _importance_charts(
    result: Result, ranking: PlottedTrials, causes: Sequence[str]
) -> tuple[dict[str, str], str]:
    """The charts and a remark on them, or else the reason why there are none."""
    setup, objective = result.stored.setup, ranking.objective
    whole = [each for each in ranking.trials if each.config.keys() >= {*setup.parameters}]
    varied = tuple(n for n in setup.parameters if len({each.config[n] for each in whole}) > 1)
    searched = PlottedTrials(whole, objective)
    if len(varied) < 2 or len(set(searched.values)) < 2:
        return {}, ""
    needed = max(_MIN_TRIALS_FOR_IMPORTANCE, _MIN_TRIALS_PER_PARAMETER * len(varied))
    if len(whole) < needed:
        return {}, (
            f"Parameter importance is left out: it takes {needed} trials that passed, and there "
            f"are {len(whole)}."
        )
    sample = whole[:: len(whole) // _MAX_TRIALS_FOR_IMPORTANCE + 1]
    study = study_of(replace(setup, parameters=varied), sample, "report", objective=objective)
    with quiet_optuna():
        evaluator = PedAnovaImportanceEvaluator(target_quantile=0.25)
        shares = get_param_importances(study, evaluator=evaluator)
    verdict = result.best.verdict if result.best else None
    winner, default = (verdict.best_config, verdict.default_config or {}) if verdict else ({}, {})
    kept = [name for name in shares if name in default and default[name] == winner.get(name)]
    first, known = next(iter(shares)), [name for name in causes if name in shares]
    surprises = {}
    if first in kept:
        surprises[first] = "ranks first, yet brings none of the gain, as the default has it too"
    if known and first not in known:
        surprises[known[0]] = "brings most of the gain, yet does not rank first"
    leading = list(dict.fromkeys([*known, *shares]))[:2]
    return {
        "Parameter importance (PED-ANOVA)": charts.importance(shares, kept),
        "The two parameters that matter most": charts.heat_map(searched, *leading),
    }, _account_for(surprises, searched, winner)


def _account_for(surprises: Mapping[str, str], searched: PlottedTrials, winner: Config) -> str:
    ranked = Ranking(searched.objective).ranked(searched.trials)
    best, rest = ranked[: len(ranked) // 4], ranked[len(ranked) // 4 :]
    sentences = [
        "Importance says how well a parameter tells the best quarter of the trials from the rest."
    ]
    for name, surprise in surprises.items():
        counts = [sum(each.config[name] == winner[name] for each in part) for part in (best, rest)]
        sentences.append(
            f"{name} {surprise}: {name}={winner[name]} is in {counts[0]:,} of the best "
            f"{len(best):,}, and in {counts[1]:,} of the other {len(rest):,}."
        )
    return " ".join(sentences) if surprises else ""
