"""Translates between tiletune's parameters and Optuna's distributions."""

from itertools import pairwise
from typing import Any

import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from tiletune.spaces.space import Parameter, Space

# A range with more values than this, or a continuous one, is searched on a grid.
GRID_POINTS = 1025


def distributions_of(space: Space) -> dict[str, BaseDistribution]:
    return {parameter.name: _distribution(parameter) for parameter in space.parameters}


def _distribution(parameter: Parameter) -> BaseDistribution:
    """Evenly spaced integers keep their order, which many samplers make use of."""
    numbers = sorted(value for value in parameter.values if type(value) is int)
    steps = {after - before for before, after in pairwise(numbers)}
    if len(numbers) == len(parameter.values) > 2 and len(steps) == 1 and 0 not in steps:
        return IntDistribution(numbers[0], numbers[-1], step=steps.pop())
    return CategoricalDistribution(parameter.values)


def parameter_of(name: str, distribution: BaseDistribution) -> Parameter:
    if isinstance(distribution, CategoricalDistribution):
        choices: tuple[Any, ...] = tuple(distribution.choices)
        return Parameter(name, choices)
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    low, high, step = distribution.low, distribution.high, distribution.step
    if step is not None and round((high - low) / step) < GRID_POINTS:
        grid = [low + i * step for i in range(round((high - low) / step) + 1)]
    else:
        grid = (np.geomspace if distribution.log else np.linspace)(low, high, GRID_POINTS).tolist()
        if step is not None:
            grid = [low + round((value - low) / step) * step for value in grid]
    return Parameter(name, tuple(dict.fromkeys(min(value, high) for value in grid)))


def offers(distribution: BaseDistribution, value: Any) -> bool:
    """Whether a suggestion from this distribution may return the value."""
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    if not isinstance(value, int | float) or not distribution.low <= value <= distribution.high:
        return False
    steps = (value - distribution.low) / distribution.step if distribution.step else 0
    return bool(abs(steps - round(steps)) < 1e-8)
