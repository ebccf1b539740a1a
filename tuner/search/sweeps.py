"""Shares one budget among the shapes of a sweep."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tiletune.common.errors import InputError
from tiletune.search.result import TuneResult
from tiletune.search.settings import Settings
from tiletune.search.task import TuningTask
from tiletune.spaces.shapes import Shape

# The second trial is the first that says anything to the other shapes.
_LEAST_PROPOSALS = 2


def tune_sweep(tasks: Sequence[TuningTask], settings: Settings) -> list[TuneResult]:
    """The results are in the tasks' order. What a small space leaves over is passed on."""
    if settings.budget and settings.budget < len(tasks):
        count = len(tasks)
        raise InputError(f"A budget of {settings.budget} cannot time {count} shapes once each.")
    whole, trials_left = settings.start_budget(), settings.budget
    weights = _weights(tasks) if settings.learns else dict.fromkeys(range(len(tasks)), 1.0)
    even = (settings.budget or 0) // len(tasks)
    has_default = tasks[0].program.default is not None
    least = min(even, max(even // 2, _LEAST_PROPOSALS + has_default))
    weight_left = sum(weights.values())
    results: dict[int, TuneResult] = {}
    for number, weight in weights.items():
        sharers, share = len(tasks) - len(results), weight / weight_left
        trials, seconds = whole.trials, None
        if trials_left is not None:
            # Rounding first keeps the last bit of a float from costing a trial.
            trials = least + math.ceil(round((trials_left - least * sharers) * share, 6))
        if whole.seconds is not None:
            seconds = (whole.seconds - whole.elapsed) * (share + 1 / sharers) / 2
        budget = replace(whole, trials=trials, seconds=seconds, started=time.monotonic())
        results[number] = tasks[number].tune(budget)
        if trials_left is not None and trials is not None:
            trials_left -= min(len(results[number].trials), trials)
        weight_left -= weight
    return [results[number] for number in range(len(tasks))]


def _weights(tasks: Sequence[TuningTask]) -> dict[int, float]:
    """By each task's place, in the order of tuning. Each shape has less left to find out."""
    families = defaultdict(list)
    for number, task in enumerate(tasks):
        problem = task.setup.problem
        families[str(replace(problem, shape=())), len(problem.shape)].append(number)
    weights = {}
    for members in families.values():
        order = _most_unlike_first([tasks[each].setup.problem.shape for each in members])
        total = sum(1 / (rank + 2) for rank in range(len(order)))
        for rank, place in enumerate(order):
            weights[members[place]] = len(order) / (rank + 2) / total
    return weights


def _most_unlike_first(shapes: Sequence[Shape]) -> list[int]:
    """The most typical shape, and then always the one that is farthest from all before it."""
    if len(shapes) <= 2:
        return list(range(len(shapes)))
    from tiletune.sampling.across_shapes import shape_places

    places = shape_places(shapes)
    order = [int(np.linalg.norm(places - np.median(places, axis=0), axis=1).argmin())]
    distances = np.full(len(shapes), np.inf)
    while len(order) < len(shapes):
        distances = np.minimum(distances, np.linalg.norm(places - places[order[-1]], axis=1))
        distances[order[-1]] = -1
        order.append(int(distances.argmax()))
    return order
