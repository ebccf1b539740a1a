"""Every shape that a range takes keeps the rules, and gets the config that a trial there would."""

import pytest

from tiletune.backends.iree.operations import operation_program
from tiletune.iree.ranges.forms import Forms, forms_of
from tiletune.iree.ranges.legal_boxes import offers_of
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import TARGETS

SLOW = pytest.mark.slow
SWEEPS = [
    ("scatter", "f32", "gfx942", [(64, 32), (4096, 2048), (512, 256)]),
    pytest.param("matmul", "f16", "gfx942", [(100, 250, 72), (4096, 4096, 4096)], marks=SLOW),
    pytest.param("reduction", "f32", "gfx942", [(8, 100), (4096, 8192)], marks=SLOW),
    pytest.param(
        "attention", "f16", "gfx942", [(2, 128, 128, 64), (8, 2048, 2048, 128)], marks=SLOW
    ),
    pytest.param(
        "convolution", "f32", "cpu", [(2, 8, 8, 16, 16), (4, 56, 56, 64, 128)], marks=SLOW
    ),
]


def program_at(name, shape, dtype, target):
    return operation_program(make_operation(name, shape, dtype), TARGETS[target], for_timing=False)


@pytest.mark.parametrize(("name", "dtype", "target", "swept"), SWEEPS)
def test_the_rules_hold_across_a_box(name, dtype, target, swept):
    forms = Forms(problem=make_operation(name, swept[0], dtype).problem, target=TARGETS[target])
    configs = enumerate_legal(program_at(name, swept[1], dtype, target).space).sample(3)
    offers = offers_of(forms, configs, swept)
    assert any(each.box.low != each.box.high for each in offers)
    for offer in offers:
        config = offer.setting.config
        (entry,) = forms.entries(offer.setting, offer.box)
        for shape in offer.box.draws(25, "other than those that were checked"):
            program = program_at(name, shape, dtype, target)
            assert {each.name for each in program.space.violations(config)} <= {"listed_values"}
            values = program.space.complete(config, hidden=True)
            if not (offer.setting.ragged and values.get("is_aligned")):
                assert program.spelled(config).startswith(entry.info.lowering_config)


def test_a_scatter_range_ends_where_the_compiler_would_fall_back():
    swept = [(1024, 16), (1024, 4096)]
    forms = Forms(problem=make_operation("scatter", swept[0]).problem, target=TARGETS["gfx942"])
    space = program_at("scatter", swept[1], "f32", "gfx942").space
    config = {"pipeline": "tile_and_fuse", "slice_tile": 256, "subgroup_count": 1}
    config = space.complete(config | {"vector_width": 4, "vectors_per_thread": 1})
    (offer,) = offers_of(forms, [config], swept)
    # A tile of 256 splits only a longer slice, and vectors of 4 must divide it.
    assert str(offer.box) == "1024 x 260..4096+4"


def test_a_form_that_was_swept_itself_borrows_nothing():
    def described(*operations):
        found = forms_of([each.problem for each in operations], TARGETS["cpu"])
        return [[(str(each), each.adds_batch) for each in forms] for forms in found]

    plain, batched = make_operation("matmul", "64x64x64"), make_operation("matmul", "2x64x64x64")
    transposed = make_operation("matmul", "64x64x64", options={"transpose_b": True})
    own, other = "matmul f32", "matmul f32 transpose_b=True"
    assert described(plain) == [[(own, True), (other, True)]]
    assert described(plain, transposed) == [[(own, True)], [(other, True)]]
    assert described(plain, batched)[0] == [(own, False), (other, False)]
    assert described(plain, plain)[1] == []
