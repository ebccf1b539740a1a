"""Checks a function's configs as a search does, but in this process, which is far quicker."""

from contextlib import closing

import tiletune
from tiletune.backends import load_backend
from tiletune.backends.interface import Candidate, CandidateError
from tiletune.execution.runner import UnprotectedRunner
from tiletune.spaces.enumeration import enumerate_legal


def program_of(function, device=None):
    backend, (workload,) = load_backend("python"), function.workloads(None)
    device = device or backend.devices()[-1]
    return backend.program(workload, device.target, device)


def outcomes(fn, values, device=None, **fields):
    """By the value of the parameter `way`: the checks that it passed, or its failure."""
    program = program_of(tiletune.Function(fn, parameters={"way": values}, **fields), device)
    legal, found, runner = enumerate_legal(program.space), {}, None
    for config in map(legal.config, range(len(legal))):
        runner = runner or UnprotectedRunner(program.device, program.problem_loader("warm"))
        recipe = type(program.recipe(config))(None, config, program.target)
        found[config["way"]] = outcome = runner.check(Candidate(recipe, recipe.build()))
        if isinstance(outcome, CandidateError) and outcome.corrupts:
            with closing(runner):
                runner = None
    return found


def passing(fn, values, **fields):
    found = outcomes(fn, values, **fields)
    return [way for way, each in found.items() if not isinstance(each, CandidateError)]
