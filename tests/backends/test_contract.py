"""What every backend must do. With TILETUNE_TEST_GPU set, CUDA is a real GPU."""

import pickle
from dataclasses import replace
from functools import partial

import pytest

from tests.backends.harness import cuda_environment
from tests.samples import write_table
from tiletune.backends import load_backend
from tiletune.backends.interface import Candidate, CandidateError
from tiletune.backends.replay import reading
from tiletune.common.errors import InputError
from tiletune.execution.child import Child
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.outcomes import TIME_LABELS, Status
from tiletune.spaces.verification import Case

BACKENDS = [
    "opencl",
    "cuda-bindings",
    pytest.param("cuda-pycuda", marks=pytest.mark.slow),
    "iree",
    "replay",
]


def first_device(name):
    return min(load_backend(name).devices(), key=lambda device: device.kind != "gpu")


def build_and_run(load_problem, device, recipe):
    runner = load_problem(device)
    runner.prepare()
    executable = runner.load(Candidate(recipe, recipe.build()))
    executable.verify()
    times = [executable.launch() for _ in range(3)]
    executable.verify()
    return times


class Subject:
    def __init__(self, name, child, table):
        self.name, self.child, self.backend = name, child, load_backend(name)
        if name == "replay":
            (self.workload,) = reading.load(table)
            self.device = self.workload.device
        else:
            self.workload = make_operation("reduction", "37x1001")
            self.device = child.call(first_device, name, timeout=120)
        self.program = self.program_of(self.workload)
        legal = enumerate_legal(self.program.space).sample(4, seed=1)
        self.configs = [each for each in legal if each.get("y") != 7]

    def program_of(self, workload):
        return self.backend.program(workload, self.device.target, self.device)

    def run(self, program, config, cache=None):
        load_problem = program.problem_loader(cache or self.backend.cache_modes[-1])
        call = partial(self.child.call, build_and_run, timeout=300)
        return call(load_problem, self.device, program.recipe(config))


@pytest.fixture(scope="module", params=BACKENDS)
def subject(request, tmp_path_factory):
    name, _, launcher = request.param.partition("-")
    if name == "iree":
        pytest.importorskip("iree.compiler")
    table = write_table(tmp_path_factory.mktemp("table") / "bowl.csv")
    with Child(cuda_environment(launcher) if launcher else {}) as child:
        yield Subject(name, child, table)


def test_a_device_says_what_it_is(subject):
    device = subject.device
    assert device.backend == subject.name
    assert device.name
    assert device.driver
    assert device.kind in TIME_LABELS
    assert subject.backend.accepts(subject.workload)
    assert subject.backend.builds_for(device.target)


def test_recipes_are_stable_distinct_and_can_travel(subject):
    first, second = map(subject.program.recipe, subject.configs[:2])
    again = subject.program_of(subject.workload)
    assert first.key != second.key
    assert pickle.loads(pickle.dumps(first)).key == again.recipe(subject.configs[0]).key
    assert (again.source_hash, again.compiler) == (
        subject.program.source_hash,
        subject.program.compiler,
    )


def test_a_legal_config_builds_passes_and_is_timed_in_each_cache_mode(subject):
    configs = [subject.program.default or subject.configs[1], subject.configs[0]]
    for config, cache in zip(configs, subject.backend.cache_modes * 2, strict=False):
        assert all(0 < time_ms < 60_000 for time_ms in subject.run(subject.program, config, cache))


def test_a_wrong_answer_is_refused(subject):
    if subject.name == "replay":
        rows = [replace(row, status=Status.WRONG_RESULT) for row in subject.workload.rows]
        workload = replace(subject.workload, rows=rows)
    else:
        workload = make_operation("reduction", "37x1001")
        case = workload.case()
        case.expected["output"].values[36] += 1
        workload.case = lambda: Case(case.inputs, case.expected)
    with pytest.raises(CandidateError) as caught:
        subject.run(subject.program_of(workload), subject.configs[0])
    assert caught.value.status is Status.WRONG_RESULT


def test_a_problem_too_large_is_refused_before_it_is_made(subject):
    subject.program.require_fit(subject.device)
    if subject.name != "replay":
        huge = subject.program_of(make_operation("reduction", "4000000x4000000"))
        with pytest.raises(InputError, match="too large"):
            huge.require_fit(subject.device)
