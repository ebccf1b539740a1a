"""Checks configs of one problem on a device, with no timing and no database."""

import contextlib
from collections.abc import Sequence

from tiletune.backends.interface import Candidate, CandidateError, Program
from tiletune.execution.executor import DeviceGroup
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Checks


def check_configs(
    program: Program, devices: DeviceGroup, configs: Sequence[Config], timeout: float | None = None
) -> list[Checks | CandidateError]:
    """Each meets the same sets of inputs as a finalist. `timeout` limits a build or a launch."""
    program.require_fit(devices.device)
    recipes = [program.recipe(config) for config in configs]
    start = devices.borrow_executor or devices.open_executor
    executor = start(program.problem_loader("warm"), timeout)
    with contextlib.closing(executor):
        builds = [executor.build(recipe) for recipe in recipes]
        outcomes: list[Checks | CandidateError] = []
        for recipe, build in zip(recipes, builds, strict=True):
            if isinstance(artifact := build.result().outcome, CandidateError):
                outcomes.append(artifact)
            else:
                outcomes.append(executor.check(Candidate(recipe, artifact)).result())
        return outcomes
