"""Shares one budget among the shapes of a sweep."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tiletune.common.errors import InputError
from tiletune.search.budget import Budget, share_out, weight_after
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
    weights = _weights(tasks) if settings.learns else dict.fromkeys(range(len(tasks)), 1.0)
    even = (settings.budget or 0) // len(tasks)
    has_default = tasks[0].program.default is not None
    least = min(even, max(even // 2, _LEAST_PROPOSALS + has_default))
    results: dict[int, TuneResult] = {}

    def search(number: int, budget: Budget) -> int:
        results[number] = tasks[number].tune(budget)
        return len(results[number].trials)

    share_out(settings.start_budget(), settings.budget, weights, search, least)
    return [results[number] for number in range(len(tasks))]


def _weights(tasks: Sequence[TuningTask]) -> dict[int, float]:
    """By each task's place, in the order of tuning."""
    families = defaultdict(list)
    for number, task in enumerate(tasks):
        families[task.setup.problem.family].append(number)
    weights = {}
    for members in families.values():
        order = _most_unlike_first([tasks[each].setup.problem.shape for each in members])
        total = sum(map(weight_after, range(len(order))))
        for rank, place in enumerate(order):
            weights[members[place]] = len(order) * weight_after(rank) / total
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
