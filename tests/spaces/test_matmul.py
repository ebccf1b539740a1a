from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiletune.common.errors import InputError
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.operations.matmul.default import default_config
from tiletune.spaces.operations.matmul.operation import Matmul
from tiletune.spaces.operations.matmul.schemes import choose_scheme
from tiletune.spaces.operations.matmul.space import Extents
from tiletune.spaces.targets import TARGETS, Target, nvidia_target

SM_90 = TARGETS["sm_90"]
TURING = nvidia_target(7, 5)
PLATFORMS = [(target, "opencl") for target in TARGETS.values()] + [
    (target, "cuda") for target in (*TARGETS.values(), TURING) if target.family == "nvidia"
]
SMALL_DEVICES = [
    Target(
        name="small",
        family="other",
        subgroup_size=32,
        max_workgroup_size=threads,
        max_shared_bytes=shared_kib * 1024,
        compute_units=2,
        cache_bytes=0,
    )
    for threads, shared_kib in ((64, 16), (256, 32), (384, 32))
]
BASE = {
    "subgroup_m_count": 2,
    "subgroup_n_count": 2,
    "tile_m": 128,
    "tile_n": 128,
    "tile_k": 32,
    "stages": 2,
    "split_k": 1,
    "tile_order": "row_major",
}


@st.composite
def shapes(draw):
    """Extents of every order of magnitude, up to the limits."""
    bits_left, extents = 34, []
    for _ in range(3):
        bits = draw(st.integers(0, min(bits_left, 30)))
        extents.append(draw(st.integers(2**bits // 2 + 1, 2**bits)))
        bits_left -= bits
    k = draw(st.integers(1, 2 ** draw(st.integers(0, min(30, 28 + bits_left)))))
    return (*draw(st.permutations(extents)), k)


def broken_rules(shape, dtype, changes, target=SM_90, language="cuda"):
    space = make_operation("matmul", shape, dtype).space(target, language)
    return [rule.name for rule in space.violations(BASE | changes)]


@pytest.mark.parametrize(
    ("target", "m_count", "n_count", "threads"),
    [("gfx942", 2, 2, 256), ("gfx942", 2, 1, 128), ("gfx942", 4, 1, 256), ("sm_90", 2, 2, 128)],
)
def test_the_workgroup_is_flat_and_follows_from_the_counts(target, m_count, n_count, threads):
    matmul, target = make_operation("matmul", "512x512x512", "f16"), TARGETS[target]
    space = matmul.space(target, "opencl")
    counts = {"subgroup_m_count": m_count, "subgroup_n_count": n_count}
    config = space.complete(BASE | counts | {"tile_m": 64, "tile_n": 64}, hidden=True)
    assert config in space
    assert "workgroup_size" not in space.names
    assert matmul.plan(config, target, "opencl").launches[0].workgroup == (threads,)


@pytest.mark.parametrize(
    ("shape", "changes", "rule"),
    [
        ("4096x4096x4096", {"tile_k": 16}, "intrinsic_divisibility"),
        ("4096x4096x4096", {"tile_m": 16}, "intrinsic_divisibility"),
        ("4096x4096x4096", {"tile_n": 256}, "max_registers"),
        ("4096x4096x4096", {"subgroup_m_count": 4, "subgroup_n_count": 8}, "max_registers"),
        ("4096x4096x4096", {"tile_k": 256, "tile_m": 32}, "max_copy_bytes"),
        ("4096x4096x4096", {"tile_k": 64, "stages": 8}, "max_shared_memory"),
        ("4096x4096x4096", {"split_k": 2}, "max_partial_bytes"),
        ("64x4096x4096", {}, "tile_fits_problem"),
        ("128x128x64", {"split_k": 3}, "split_has_work"),
        ("128x128x64", {"stages": 4}, "stages_have_work"),
        ("512x512x64", {"tile_order": "grouped_4"}, "order_differs"),
        ("512x128x64", {"tile_order": "column_major"}, "order_differs"),
    ],
)
def test_each_rule_refuses_what_it_names(shape, changes, rule):
    assert broken_rules(shape, "f16", changes) == [rule]


def test_the_rules_follow_from_the_intrinsics():
    shape = "4096x4096x4096"
    assert broken_rules(shape, "f16", {}) == []
    assert broken_rules(shape, "i8", {}) == ["intrinsic_divisibility"]
    shallow = {"tile_m": 64, "tile_k": 8}
    assert broken_rules(shape, "f16", shallow, replace(SM_90, intrinsics=())) == []
    assert "intrinsic_divisibility" in broken_rules(shape, "f16", shallow)


@settings(max_examples=150)
@given(shapes(), st.sampled_from(Matmul.dtypes), st.sampled_from(PLATFORMS))
def test_the_heuristic_and_the_universal_config_are_always_legal(shape, dtype, platform):
    matmul, (target, language) = make_operation("matmul", shape, dtype), platform
    space = matmul.space(target, language)
    chosen = default_config(Extents(*shape), choose_scheme(dtype, target, language), target)
    assert space.violations(chosen) == []
    assert matmul.default(target, language) == chosen
    universal = make_operation("matmul", "1x1x1", dtype).universal_config(target, language)
    assert space.violations(universal) == []


@settings(max_examples=40)
@given(shapes(), st.sampled_from(SMALL_DEVICES))
def test_the_default_is_legal_on_small_opencl_devices(shape, target):
    matmul = make_operation("matmul", shape)
    assert matmul.space(target, "opencl").violations(matmul.default(target, "opencl")) == []


def test_the_default_fills_the_device():
    square = make_operation("matmul", "4096x4096x4096", "f16").default(SM_90, "cuda")
    assert (square["tile_m"], square["tile_n"], square["split_k"]) == (128, 128, 1)
    matmul = make_operation("matmul", "16x4096x4096", "f16")
    skinny = matmul.space(SM_90, "cuda").complete(matmul.default(SM_90, "cuda"), hidden=True)
    assert skinny["tile_m"] == 16
    assert skinny["workgroup_count"] >= SM_90.compute_units


@pytest.mark.parametrize("shape", ["1x1x1", "2x70x70x40", "130x17x9"])
@pytest.mark.parametrize(("target", "language"), [(SM_90, "cuda"), (TARGETS["cpu"], "opencl")])
def test_no_two_configs_have_the_same_plan(shape, target, language):
    matmul = make_operation("matmul", shape, "f16")
    space = matmul.space(target, language)
    configs = enumerate_legal(space).sample(400)
    plans = [matmul.plan(space.complete(each, hidden=True), target, language) for each in configs]
    assert len(set(map(repr, plans))) == len(configs) > 1


@pytest.mark.parametrize("shape", [f"1x1x{2**30 + 1}", f"2x{2**17}x{2**17}x1", "4x4"])
def test_shapes_past_the_limits_are_refused(shape):
    with pytest.raises(InputError, match="Bad shape"):
        make_operation("matmul", shape)


def terms_of(shape, dtype, transpose_b=False):
    """Every product of the matmul along the last axis, and what their sums should be."""
    case = make_operation("matmul", shape, dtype, {"transpose_b": transpose_b}).case()
    a, b = (case.inputs[name].astype(np.float64) for name in "ab")
    return a[..., :, None, :] * (b if transpose_b else b.mT)[..., None, :, :], case.expected["c"]


def truncated(values):
    rounded = values.astype(np.float32)
    return np.where(abs(rounded) > abs(values), np.nextafter(rounded, np.float32(0)), rounded)


@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("dtype", Matmul.dtypes)
@pytest.mark.parametrize("k", [1, 50, 8192, 20000])
def test_the_reference_passes_any_split_and_fails_one_lost_term(dtype, k, transpose_b):
    terms, expected = terms_of((2, 3, 4, k), dtype, transpose_b)
    accumulator = np.int32 if dtype == "i8" else np.float32
    for split in (1, min(k, 6)):
        parts = np.array_split(terms.astype(accumulator), split, axis=-1)
        output = sum(part.cumsum(axis=-1, dtype=accumulator)[..., -1] for part in parts)
        assert expected.mismatch(output) is None
    short = (terms.sum(axis=-1) - terms[..., k // 2]).astype(accumulator)
    assert expected.mismatch(short).startswith("24 of 24 elements are wrong")


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("k", [16, 8192, 16384])
def test_the_reference_passes_accumulators_that_truncate(dtype, k):
    terms, expected = terms_of((16, 16, k), dtype)
    output = np.zeros((16, 16), np.float32)
    for block in np.moveaxis(terms.reshape(16, 16, -1, 4).sum(axis=-1), -1, 0):
        output = truncated(output + block)
    assert expected.mismatch(output) is None


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_the_reference_fails_a_product_in_too_little_precision(dtype):
    terms, expected = terms_of("16x16x1024", dtype)
    # f16 has the ten bits of TF32, too.
    rounded = terms.astype(np.float16)
    output = rounded.sum(-1, dtype=np.float32) if dtype == "f32" else rounded.cumsum(-1)[..., -1]
    assert expected.mismatch(output.astype(np.float32))
