"""What NVRTC says of the scatter and the relayout. No device is needed."""

import re
from collections import defaultdict

import pytest

from tests.backends.harness import build_for
from tiletune.backends import load_backend
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import find_target

pytest.importorskip("cuda.bindings")

slow = pytest.mark.slow
SIXTEEN_BYTES = re.compile(r"\.(v4\.[ufb]32|v2\.[ufb]64)$")


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "options"),
    [
        ("scatter", "65536x1024", "f32", {}),
        ("relayout", "16384x16384", "f32", {}),
        pytest.param("scatter", "4194304x1024", "f16", {"op": "add"}, marks=slow),
        pytest.param("relayout", "65552x65552", "i8", {}, marks=slow),
        pytest.param("relayout", "16392x16388", "f32", {"to": "f16"}, marks=slow),
        pytest.param("relayout", "4000x4008", "bf16", {"chain": "pack 16x16"}, marks=slow),
    ],
)
def test_the_default_moves_16_bytes_at_a_time_without_spills(name, shape, dtype, options):
    artifact = build_for("sm_90", make_operation(name, shape, dtype, options))
    accesses = re.findall(r"(?:ld|st)\.global\S*", artifact.files["kernel.ptx"].decode())
    narrow = [access for access in accesses if not SIXTEEN_BYTES.search(access)]
    assert narrow == (["ld.global.nc.u32"] if name == "scatter" else []), "only the index is narrow"
    assert {access[:2] for access in accesses if access not in narrow} == {"ld", "st"}
    assert artifact.resources["registers"] > 0
    assert artifact.resources["spill_store_bytes"] == artifact.resources["stack_bytes"] == 0


@slow
@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("scatter", "64x256", {}),
        ("scatter", "100x48", {"op": "add", "indices": "repeated"}),
        ("relayout", "64x128", {"chain": "reshape 64x4x32; transpose 1,0,2"}),
        ("relayout", "72x100", {}),
    ],
)
def test_configs_that_launch_alike_build_to_different_binaries(name, shape, options):
    operation = make_operation(name, shape, "f32", options)
    program = load_backend("cuda").program(operation, find_target("sm_90"), None)
    alike = defaultdict(list)
    for config in enumerate_legal(program.space).sample(200):
        recipe = program.recipe(config)
        alike[recipe.launch_key].append(recipe)
    recipes = max(alike.values(), key=len)[:6]
    assert len(recipes) > 3
    assert len({recipe.build().binary for recipe in recipes}) == len(recipes)
