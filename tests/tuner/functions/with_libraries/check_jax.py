"""Functions of JAX's arrays on the CPU."""

import runpy
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import tiletune
from tests.conftest import ROOT
from tests.tuner.functions.in_process import outcomes, passing, program_of
from tiletune.backends.interface import Candidate


def vector(seed):
    return {"x": jax.random.normal(jax.random.key(seed), (64,), jnp.bfloat16)}


def test_a_timed_call_lasts_until_its_result_is_ready():
    @partial(jax.jit, static_argnames="way")
    def power(x, way):
        return {"y": jax.lax.fori_loop(0, 20, lambda _, y: jnp.tanh(y @ x), x)}

    x = jax.random.normal(jax.random.key(0), (256, 256))
    assert not all(power(x, 1)["y"].is_ready() for _ in range(9))
    function = tiletune.Function(power, parameters={"way": [1]}, arguments=[x], check=False)
    program = program_of(function)
    problem, recipe = program.problem_loader("warm")(program.device), program.recipe({"way": 1})
    problem.load(Candidate(recipe, recipe.build())).launch()
    assert problem.checker.caller.latest["y"].is_ready()


def test_an_argument_that_is_donated_is_there_for_the_next_call():
    scale = jax.jit(lambda x, way: x * way, static_argnames="way", donate_argnames="x")
    found = outcomes(scale, [2, 3], arguments=vector, reference=lambda x: 2 * np.float32(x))
    assert found[2].other_inputs == ("second-seed", "wide-range", "negative")
    assert found[3].mismatch.kind == "values"


def test_a_key_may_be_an_argument():
    def sample(key, way):
        return jax.random.uniform(key, (8,)) * way

    assert passing(sample, [1, 2], arguments=lambda seed: [jax.random.key(seed)]) == [1]


def test_the_function_inside_jit_is_part_of_the_hash():
    def hash_of(fn):
        function = tiletune.Function(jax.jit(fn), parameters={"way": [1]}, arguments=vector)
        return function.workloads(None)[0].source_hash

    first = hash_of(lambda x, way: x + 1)
    assert first == hash_of(lambda x, way: x + 1)
    assert first != hash_of(lambda x, way: x + 2)


def test_the_pallas_example(tmp_path):
    function = runpy.run_path(str(ROOT / "examples/pallas_function.py"))["function"]
    result = tiletune.tune(function, db=tmp_path / "results.db", jobs=1)
    assert {(e.config["rows"], e.status) for e in result.trials} == {
        (16, "ok"),
        (64, "ok"),
        (128, "wrong_result"),
    }


def test_the_child_computes_in_64_bits_if_the_script_does():
    function = tiletune.Function(
        lambda x, way: x + 1, parameters={"way": [1]}, arguments=lambda: [jnp.ones(2)]
    )
    usual = function.workloads(None)[0].source_hash
    with jax.enable_x64(True):
        assert tiletune.launch(function)["result"].dtype == np.float64
        assert function.workloads(None)[0].source_hash != usual
