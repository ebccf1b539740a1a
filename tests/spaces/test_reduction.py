import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiletune.common.errors import InputError
from tiletune.spaces.legality import judge
from tiletune.spaces.operations import make_operation
from tiletune.spaces.shape_lists import expand_shapes
from tiletune.spaces.targets import TARGETS
from tiletune.spaces.verification import Expected

EXTENTS = st.one_of(st.integers(1, 70), st.integers(1, 2**24))


@settings(max_examples=300)
@given(
    shape=st.tuples(EXTENTS, EXTENTS),
    target=st.sampled_from(list(TARGETS.values())),
    dtype=st.sampled_from(["f32", "f16"]),
    op=st.sampled_from(["sum", "argmax"]),
    language=st.sampled_from(["cuda", "opencl"]),
)
def test_the_default_and_the_universal_config_are_legal(shape, target, dtype, op, language):
    reduction = make_operation("reduction", shape, dtype, {"op": op})
    space = reduction.space(target, language)
    assert reduction.default(target, language) in space
    assert reduction.universal_config(target, language) in space


@pytest.mark.parametrize(
    ("config", "rule"),
    [
        ("subgroup_count=32,partial_reduction=8192", "max_threads"),
        ("vector_width=8", "max_vector_bytes"),
        ("partial_reduction=64", "tile_divisibility"),
        ("split=4096", "split_has_work"),
        ("vector_width=3", "listed_values"),
        ("workgroup_size=7", "derived_value"),
    ],
)
def test_a_refusal_names_its_rule(config, rule):
    reduction, target = make_operation("reduction", "4096x65536"), TARGETS["gfx942"]
    space = reduction.space(target, "opencl")
    legality = judge(space, config, reduction.default(target, "opencl"))
    assert rule in [each.rule for each in legality.violations]


@pytest.mark.parametrize("columns", [4096, 1 << 22])
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_reordered_long_sum_passes_and_a_dropped_tile_fails(columns, dtype):
    case = make_operation("reduction", (3, columns), dtype).case()
    data, initial = case.inputs["input"].astype(np.float32), case.inputs["initial"]
    expected = case.expected["output"]
    one_by_one = np.cumsum(data, axis=1)[:, -1] + initial
    split = data.reshape(3, -1, 64).sum(axis=1).sum(axis=1) + initial
    assert expected.mismatch(one_by_one) is None
    assert expected.mismatch(split) is None
    assert expected.mismatch(data[:, 32:].sum(axis=1) + initial)


def test_nan_passes_only_where_the_reference_has_it():
    expected = Expected(np.array([1.0, np.nan]), atol=1e9)
    assert expected.mismatch(np.float32([2, np.nan])) is None
    assert "at [0]" in expected.mismatch(np.float32([np.nan, np.nan]))
    assert "2 of 2" in expected.mismatch(expected.poison(np.dtype("float32")))


def test_shapes_come_as_ranges_and_from_files_as_people_save_them(tmp_path):
    path = tmp_path / "shapes.csv"
    path.write_bytes(b'\xef\xbb\xbfOur layers\r\nColumns;Rows;Note\r\n\r\n16;8;a\r\n"2";4.0\r\n')
    ranges = ["64..256x8", "1x10..30+10", f"@{path}", "64x8"]
    wanted = [(64, 8), (128, 8), (256, 8), (1, 10), (1, 20), (1, 30), (8, 16), (4, 2)]
    assert expand_shapes(ranges) == wanted
    path.write_text("# sizes\n8 x 16\n4X2,\n3 5\n2..4x7\n")
    assert expand_shapes([f"@{path}"]) == [(8, 16), (4, 2), (3, 5), (2, 7), (4, 7)]
    for text in ("n/a,8\n4,8", "rows,columns\n,8", "4,096;8"):
        path.write_text(text)
        with pytest.raises(InputError, match=r"shapes\.csv: line"):
            expand_shapes([f"@{path}"])
    with pytest.raises(InputError, match="Too many shapes"):
        expand_shapes(["1..1000000000000+1"])
