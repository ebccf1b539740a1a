from dataclasses import replace

import numpy as np
import pytest

from tests.backends.iree.programs import any_config, program_for
from tiletune.backends.interface import Candidate, CandidateError
from tiletune.backends.iree.backend import BACKEND
from tiletune.common.errors import InputError
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.outcomes import Status
from tiletune.spaces.verification import same_bytes

pytest.importorskip("iree.compiler")
pytest.importorskip("iree.runtime")

SLOW = pytest.mark.slow
TYPE = "tensor<8x8xf32>"


@pytest.fixture(scope="module")
def cpu():
    return BACKEND.devices()[-1]


def load(runner, recipe):
    return runner.load(Candidate(recipe, recipe.build()))


def wrong_result_of(executable):
    with pytest.raises(CandidateError) as caught:
        executable.verify()
    assert caught.value.status == Status.WRONG_RESULT
    return caught.value


@pytest.mark.parametrize(
    "problem",
    [
        ("matmul", "50x70x33"),
        pytest.param(("reduction", "20x300", "f16", {"op": "max"}), marks=SLOW),
        pytest.param(("convolution", "1x8x6x8x32", "f32", {"stride": 2}), marks=SLOW),
        pytest.param(("attention", "2x32x48x16"), marks=SLOW),
        pytest.param(("scatter", "48x1x3x16", "bf16", {"op": "add"}), marks=SLOW),
        pytest.param(("matmul", "3x1x40x64", "i8", {"transpose_b": True}), marks=SLOW),
        pytest.param(("matmul", "40x1x64", "bf16"), marks=SLOW),
        pytest.param(("reduction", "1x1000"), marks=SLOW),
        pytest.param(("reduction", "20x300", "bf16", {"op": "argmin"}), marks=SLOW),
        pytest.param(("convolution", "2x7x7x16x8", "i8", {"window": 1, "stride": 2}), marks=SLOW),
        pytest.param(("scatter", "48x16", "i32", {"indices": "repeated"}), marks=SLOW),
    ],
    ids=str,
)
def test_the_default_and_a_candidate_give_numpys_answer(problem, cpu):
    program = BACKEND.program(make_operation(*problem), cpu.target, cpu)
    runner = program.problem_loader("warm")(cpu)
    for config in [program.default, *enumerate_legal(program.space).sample(1)]:
        executable = load(runner, program.recipe(config))
        assert executable.launch() > 0
        # After a launch, so that what it left behind would show.
        executable.verify()
    for name, array in program.case().inputs.items():
        assert same_bytes(runner.active[0].case.inputs[name], array)


def test_a_module_that_writes_nothing_does_not_inherit_the_last_answer(cpu):
    program = program_for("cpu", "matmul", "8x8x8")
    runner, recipe = program.problem_loader("warm")(cpu), program.recipe({"source": "compiler"})
    load(runner, recipe).verify()
    idle = f"func.func @main(%a: {TYPE}, %b: {TYPE}, %c: {TYPE}) -> {TYPE} {{ return %c : {TYPE} }}"
    assert "64 of 64" in wrong_result_of(load(runner, replace(recipe, module=idle))).log


@SLOW
def test_the_reference_catches_the_compilers_own_wrong_choice(cpu):
    """IREE 3.14 tiles a long head dimension, and takes the softmax of partial scores."""
    program = program_for("cpu", "attention", "1x16x32x256")
    runner = program.problem_loader("warm")(cpu)
    wrong_result_of(load(runner, program.recipe({"source": "compiler"})))
    load(runner, program.recipe(any_config(program))).verify()


def test_a_module_that_overwrites_an_input_spoils_the_runner(cpu):
    program = program_for("cpu", "matmul", "8x8x8")
    in_place = " {iree.abi.output = 0 : index}"
    module = program.module.replace(in_place, "").replace(f"%a: {TYPE}", f"%a: {TYPE}{in_place}")
    recipe = replace(program.recipe({"source": "compiler"}), module=module)
    failure = wrong_result_of(load(program.problem_loader("warm")(cpu), recipe))
    assert failure.corrupts
    assert "wrote to its input 'a'" in failure.log


def test_a_module_may_allocate_its_own_results(cpu):
    program = program_for("cpu", "matmul", "8x8x8")
    program = replace(
        program,
        module=program.module.replace(f",\n  %c: {TYPE} {{iree.abi.output = 0 : index}}", ""),
        signature=replace(program.signature, outputs_in_place=False),
    )
    executable = load(program.problem_loader("warm")(cpu), program.recipe(any_config(program)))
    inputs = program.case().inputs
    np.testing.assert_allclose(executable.outputs()["c"], inputs["a"] @ inputs["b"], atol=1e-5)


def test_only_a_dispatch_that_is_timed_and_may_run_twice_is_repeated(cpu):
    def repeats(name, shape, device):
        return BACKEND.program(make_operation(name, shape), cpu.target, device).repeats

    assert repeats("matmul", "64x64x64", cpu) > 1
    assert repeats("matmul", "64x64x64", None) == 1
    assert repeats("matmul", "2048x2048x2048", cpu) == 1
    assert repeats("scatter", "64x64", cpu) == 1


def test_repeats_really_run_the_dispatch_that_often(cpu):
    program = replace(program_for("cpu", "scatter", "4x8", op="add"), repeats=3)
    executable = load(program.problem_loader("warm")(cpu), program.recipe({"source": "compiler"}))
    inputs = program.case().inputs
    added = executable.outputs()["destination"] - inputs["destination"]
    np.testing.assert_array_equal(added[inputs["indices"]], 3 * inputs["updates"])


@pytest.mark.parametrize(
    ("target", "shape", "window", "reason"),
    [
        ("cpu", "2x1x8x16x16", 3, "at least 2 high"),
        ("cpu", "2x8x8x1x16", 1, "sums nothing"),
    ],
)
def test_a_convolution_that_becomes_another_op_is_refused(target, shape, window, reason):
    with pytest.raises(InputError, match=reason):
        enumerate_legal(program_for(target, "convolution", shape, window=window).space)


def test_a_cold_cache_and_a_problem_too_large_are_refused(cpu):
    with pytest.raises(InputError, match="warm cache only"):
        program_for("cpu", "matmul", "8x8x8").problem_loader("cold")
    with pytest.raises(InputError, match="too large"):
        program_for("cpu", "attention", "4096x1048576x1048576x128").require_fit(cpu)
