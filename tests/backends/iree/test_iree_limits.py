from dataclasses import replace

import pytest

from tiletune.backends.iree import limits
from tiletune.backends.iree.model import mlir
from tiletune.common.errors import InputError
from tiletune.spaces.iree.targets import compiled_target, is_supported
from tiletune.spaces.targets import TARGETS, Intrinsic

pytest.importorskip("iree.compiler")


def test_an_intrinsics_name_says_what_the_compiler_says_of_it():
    with mlir.context():
        from iree.compiler.dialects import iree_gpu

        plain = [(each, iree_gpu.MMAAttr.get(each)) for each in iree_gpu.MMAIntrinsic]
        virtual = [(e, iree_gpu.VirtualMMAAttr.get(e)) for e in iree_gpu.VirtualMMAIntrinsic]
        for each, attribute in plain + virtual:
            ours = Intrinsic.named(each.name)
            types = ours.input_dtype, ours.second_dtype, ours.accumulator_dtype
            assert types == tuple(map(str, attribute.abc_element_types)), each.name
            # The bindings give three numbers, and begin with the blocks if there are several.
            shape = (ours.blocks, ours.m, ours.n) if ours.blocks > 1 else (ours.m, ours.n, ours.k)
            assert shape == tuple(attribute.mnk_shape), each.name
            assert ours.is_virtual == isinstance(each, iree_gpu.VirtualMMAIntrinsic)


@pytest.mark.slow
def test_the_compiler_builds_for_every_listed_gpu_within_its_listed_limits():
    for target in TARGETS.values():
        if target.family != "cpu" and is_supported(target):
            asked = limits.ask_compiler(target)
            assert replace(asked, intrinsics=target.intrinsics) == compiled_target(target)
            assert any(each.input_dtype == "f16" for each in asked.intrinsics), target.name


def test_intrinsics_come_from_the_compiler_and_the_lower_limit_wins():
    asked = limits.ask_compiler(replace(TARGETS["gfx950"], max_shared_bytes=2**20))
    assert Intrinsic.named("MFMA_F32_16x16x128_F8E4M3FN") in asked.intrinsics
    assert asked.max_shared_bytes == 160 * 1024
    assert limits.ask_compiler(replace(asked, max_shared_bytes=4096)).max_shared_bytes == 4096


def test_an_unlisted_architecture_is_the_compilers_to_take_or_refuse(monkeypatch):
    monkeypatch.delitem(TARGETS, "gfx1151")
    found = limits.amd_target("gfx1151")
    assert (found.subgroup_size, found.intrinsics[0].name[:6]) == (32, "WMMAR3")
    with pytest.raises(InputError, match="cannot compile for gfx906"):
        limits.amd_target("gfx906")
