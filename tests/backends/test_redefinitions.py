"""A source's own #define of a parameter, before each real compiler."""

import numpy as np
import pytest

import tiletune
from tests.backends.harness import rocm_path
from tiletune.backends import load_backend
from tiletune.backends.interface import MisfitError
from tiletune.execution.child import Child
from tiletune.spaces.targets import find_target

OPENCL = "__kernel void k(__global float* y) { y[0] = TILE * ONE; }"
CUDA = "__global__ void k(float* y) { y[0] = TILE * ONE; }"
HARMLESS = """#ifndef TILE
#define TILE 7
#endif
#if 0
#define TILE \\
  8
#endif
/*
#define TILE 9
*/
#define ONE 1  // the same
#if TILE > 2
#undef TILE
#define TILE 2
#endif
"""


def kernel(text, language, **fields):
    fields = {"parameters": {"block_size_x": [1], "TILE": [2, 4]}, "defines": {"ONE": 1}} | fields
    return tiletune.Kernel(
        "k", text, arguments=[np.zeros(1, "f4")], outputs=[0], size=1, language=language, **fields
    )


def binary(text, language, fields):
    """Or else the error."""
    backend = load_backend(language)
    device = backend.devices()[0] if language == "opencl" else None
    target = device.target if device else find_target({"cuda": "sm_80", "hip": "gfx942"}[language])
    program = backend.program(kernel(text, language, **fields).workloads(None)[0], target, device)
    try:
        return program.recipe(program.default).build().binary
    except MisfitError as error:
        return error.log


@pytest.mark.slow
@pytest.mark.parametrize("language", ["cuda", "hip", "opencl"])
def test_only_a_line_that_would_replace_the_value_is_refused(language, folder):
    body = OPENCL if language == "opencl" else CUDA
    (folder / "own.h").write_text("\n\n#define ONE 2\n")
    with Child({"ROCM_PATH": rocm_path()} if language == "hip" else {}) as child:

        def build(text, **fields):
            return child.call(binary, text + body, language, fields, timeout=120)

        assert isinstance(build(HARMLESS), bytes)
        # The default has this very value, so no compiler would warn.
        assert build("\n#define TILE 2\n").startswith("kernel:2 redefines the parameter TILE")
        found = build('#include "own.h"\n', include_dirs=[str(folder)])
        assert "own.h:3 redefines the parameter ONE" in found


@pytest.mark.slow
def test_a_redefinition_ends_the_search(folder):
    with pytest.raises(tiletune.InputError, match=r"kernel:1 redefines .* `#ifndef TILE`"):
        tiletune.tune(kernel("#define TILE 4\n" + OPENCL, "opencl"))


@pytest.mark.slow
def test_an_unroll_factor_is_not_replaced_by_its_guarded_define():
    text = """#ifndef loop_unroll_factor
#define loop_unroll_factor 4
#endif
static_assert(loop_unroll_factor == 2, "");
"""
    parameters = {"block_size_x": [1], "TILE": [2], "loop_unroll_factor": [2, 4]}
    assert isinstance(binary(text + CUDA, "cuda", {"parameters": parameters}), bytes)


@pytest.mark.slow
def test_a_generated_source_may_repeat_its_configs_value():
    assert isinstance(binary(lambda TILE: f"#define TILE {TILE}\n{CUDA}", "cuda", {}), bytes)  # noqa: N803


def test_none_stands_for_a_field_that_is_left_out():
    optional = dict.fromkeys(("default", "rules", "defines", "flags", "constants", "in_place"))
    assert kernel(OPENCL, "opencl", **optional).default == {}
    with pytest.raises(tiletune.InputError, match="needs `parameters`"):
        kernel(OPENCL, "opencl", parameters=None)
    with pytest.raises(tiletune.InputError, match="`default` maps"):
        kernel(OPENCL, "opencl", default=[2])
