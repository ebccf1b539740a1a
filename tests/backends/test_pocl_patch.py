"""PyPI's PoCL misjudges new CPUs, and tiletune corrects the name in its memory."""

import ctypes

import pytest

from tiletune.backends.opencl import pocl


@pytest.mark.parametrize(
    ("reported", "features", "model"),
    [
        ("generic", ["avx", "avx2", "avx512f"], "skylake-avx512"),
        ("generic", ["avx", "avx2"], "haswell"),
        ("generic", ["sse2"], "x86-64"),
        ("znver3", ["avx", "avx2", "avx512f"], "skylake-avx512"),
        ("znver3", ["avx", "avx2"], None),
        ("icelake-server", ["avx", "avx2", "avx512f"], None),
    ],
)
def test_only_a_misjudged_cpu_is_renamed(reported, features, model):
    assert pocl.corrected_model(reported, features) == model


def test_the_patch_changes_one_pointer_and_survives_words_that_are_none():
    names = [ctypes.create_string_buffer(each) for each in (b"generic-too", b"generic")]
    words = [0, -1, 12345, *map(ctypes.addressof, names)]
    record = (ctypes.c_ssize_t * pocl.DEVICE_RECORD_WORDS)(*words)
    assert not pocl.replace_string(ctypes.addressof(record), "znver3", "haswell")
    assert record[:5] == words
    assert pocl.replace_string(ctypes.addressof(record), "generic", "haswell")
    assert record[:4] == words[:4]
    assert ctypes.string_at(record[4]) == b"haswell"
