"""Translates between tiletune's parameters and Optuna's distributions."""

from itertools import pairwise

from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from tiletune.spaces.space import Parameter, Space


def distributions_of(space: Space) -> dict[str, BaseDistribution]:
    return {parameter.name: _distribution(parameter) for parameter in space.parameters}


def _distribution(parameter: Parameter) -> BaseDistribution:
    """Evenly spaced integers keep their order, which many samplers make use of."""
    numbers = sorted(value for value in parameter.values if type(value) is int)
    steps = {after - before for before, after in pairwise(numbers)}
    if len(numbers) == len(parameter.values) > 2 and len(steps) == 1 and 0 not in steps:
        return IntDistribution(numbers[0], numbers[-1], step=steps.pop())
    return CategoricalDistribution(parameter.values)
