"""PyPI's PoCL misjudges new CPUs, and tiletune corrects the name in its memory."""

import ctypes
import logging
from types import SimpleNamespace

import pytest

from tiletune.backends.interface import Device
from tiletune.backends.opencl import pocl
from tiletune.execution import devices as placement
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import TARGETS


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


@pytest.mark.parametrize(("version", "is_patched"), [("3.0-rc2", True), ("3.1+debian", False)])
def test_the_user_is_told_of_the_patch(monkeypatch, caplog, version, is_patched):
    handle = SimpleNamespace(
        platform=SimpleNamespace(name="Portable Computing Language"),
        driver_version=version,
        version="OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-generic",
    )
    described = {"name": "CPU", "kind": "cpu", "driver": version, "target": TARGETS["cpu"]}
    device = Device(backend="opencl", index=0, note=pocl.patch_note(handle), **described)
    monkeypatch.setattr(placement, "discover", lambda *_, **__: placement.DeviceList((device,), {}))
    with caplog.at_level(logging.INFO, "tiletune"):
        placement.choose_devices(make_operation("reduction", "4x64"), "opencl")
    assert ("takes this CPU for 'generic'" in caplog.text) == is_patched
