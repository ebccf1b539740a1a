"""Root ops that no built-in operation has, as a model's dispatches do."""

import numpy as np
import pytest

from tiletune.backends.interface import Candidate
from tiletune.backends.iree.backend import BACKEND
from tiletune.backends.iree.calls import FunctionSignature
from tiletune.backends.iree.matchers import contraction_matcher, indexing_maps
from tiletune.backends.iree.operations.description import NamedLoops, module_text, product
from tiletune.backends.iree.program import IreeProgram
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.iree.root_ops import ContractionRoot
from tiletune.spaces.targets import TARGETS
from tiletune.spaces.verification import Case, Expected
from tiletune.spaces.workload import Buffer

pytest.importorskip("iree.compiler")

EXTENTS = {"b": 3, "i": 6, "m": 48, "j": 2, "n": 64, "l": 5, "k": 32}


def einsum_program(equation, target):
    """The loops are in the order of the result, then of the first operand."""
    first, second, result = equation.replace("->", ",").split(",")
    loops = NamedLoops({name: EXTENTS[name] for name in result + first})
    buffers = [
        Buffer(name, tuple(map(EXTENTS.get, indices)), DTYPES[dtype], role)
        for name, indices, dtype, role in (
            ("x", first, "f16", "input"),
            ("y", second, "f16", "input"),
            ("z", result, "f32", "output"),
        )
    ]
    root = ContractionRoot(
        sizes=loops.sizes,
        batch=loops.positions("b"),
        m=loops.positions("i", "m"),
        n=loops.positions("j", "n"),
        k=loops.positions("l", "k"),
        input_dtype="f16",
        result_dtype="f32",
    )
    rng = np.random.default_rng(0)
    x, y = (rng.integers(-8, 8, each.shape).astype(np.float16) for each in buffers[:2])
    case = Case({"x": x, "y": y}, {"z": Expected(np.einsum(equation, x, y, dtype=np.float64))})
    maps, signature = (
        indexing_maps(loops.extents, (first, second, result)),
        FunctionSignature(buffers),
    )
    return IreeProgram(
        module=module_text(signature, product(f"linalg.contract {maps}", *buffers)),
        root=root,
        matcher=contraction_matcher(root, maps),
        signature=signature,
        case_hash="",
        case=lambda: case,
        target=TARGETS[target],
    )


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu", "gfx942", "sm_80"])
@pytest.mark.parametrize("equation", ["kbm,nbk->bnm", "ilmk,jlnk->ijmn", "km,k->m"])
def test_a_contraction_in_any_loop_order_takes_its_config(equation, target):
    program = einsum_program(equation, target)
    recipe = program.recipe(enumerate_legal(program.space).sample(1)[0])
    artifact = recipe.build()
    assert artifact.binary
    if target == "cpu":
        runner = program.problem_loader("warm")(BACKEND.devices()[-1])
        runner.load(Candidate(recipe, artifact)).verify()
