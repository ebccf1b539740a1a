"""What tuning takes and keeps: memory, transfers, reads of the database, and recorded data."""

import pickle
import stat
import zipfile

import pytest
import sqlalchemy as sa
import torch
import triton
import triton.language as tl

import tiletune
from benchmarks.drop_in_costs import add_sizes, peak_bytes
from tests.command import call
from tests.tuner.triton.interpreted.kernels import add_to, adder, adds_once, configs, count, grid
from tiletune.backends.triton.contents import OnHost, Staged
from tiletune.backends.triton.copies import Copies
from tiletune.backends.triton.tensors import MARGIN_BYTES, Layout
from tiletune.triton import autotune, staging
from tiletune.triton.call_keys import CallKeys
from tiletune.workloads.triton_calls import files


@pytest.mark.parametrize(("in_place", "copies"), [(False, 1 + 3), (True, 3)])
def test_the_checks_take_one_copy_of_an_input_and_three_of_an_output(in_place, copies):
    nbytes = 8 << 20
    assert 0 <= peak_bytes(torch.float16, nbytes, in_place) - copies * nbytes < nbytes / 2


def test_of_a_pool_only_the_slice_and_its_margins_are_copied():
    pool = torch.empty(64 << 20, dtype=torch.uint8)
    (region,) = Layout([pool[8 << 20 :][:4096]], MARGIN_BYTES).regions
    assert region.nbytes == 4096 + 2 * MARGIN_BYTES


def test_weights_are_sent_once_until_they_change(monkeypatch):
    sent = []
    monkeypatch.setattr(
        staging, "Staged", lambda parts: sent.append(len(parts[0][1])) or Staged(parts)
    )
    weights, kernel = torch.randn(1 << 18), adder(64, 128)
    for n in (100, 200, 300):
        if n == 300:
            # As a kernel would, this leaves PyTorch's count of versions alone.
            weights.numpy()[:2] = weights.numpy()[1::-1].copy()
        kernel[grid](weights, torch.zeros(n), n)
    assert sorted(sent) == [400, 800, 1200, 1 << 20, 1 << 20]


def test_a_stored_size_takes_the_same_steps_among_many_sizes(folder):
    def steps():
        taken = []

        def watch(connection, *_):
            connection.set_progress_handler(lambda: taken.append(1), 10)

        sa.event.listen(sa.Engine, "connect", watch)
        try:
            assert adds_once(adder(64, 128))
        finally:
            sa.event.remove(sa.Engine, "connect", watch)
        return len(taken)

    adds_once(adder(64, 128))
    add_sizes(folder / "tiletune.db", range(1001, 1021, 2))
    few = steps()
    add_sizes(folder / "tiletune.db", range(2001, 2601, 2))
    assert 0 < steps() <= few + 2
    assert len(tiletune.runs()) == 311
    assert "export --format triton" in call("defaults").stderr


def test_a_view_of_a_large_pool_has_the_callers_specialisation_on_amd(monkeypatch):
    from triton.backends.amd.compiler import HIPBackend

    def specialisation(tensor):
        return HIPBackend.get_tensor_specialization(tensor, align=True)

    monkeypatch.setattr(torch.version, "hip", "7.0")
    large, small = torch.empty(3 << 30, dtype=torch.uint8)[:64], torch.empty(64, dtype=torch.uint8)
    assert specialisation(large) != specialisation(small)
    for tensor in (large, small):
        layout = Layout([tensor], 0)
        copies = Copies(layout.regions, [OnHost(tensor.numpy(), 1)], torch.device("cpu"))
        view = layout.view(tensor)
        assert (
            specialisation(view) == specialisation(copies.argument(view)) == specialisation(tensor)
        )
    keys, kernel = CallKeys(["x"], ()), adder(32, 64)
    assert all(keys.of([large], {}) != keys.of([small], {}) for _ in range(2))
    assert tiletune.triton.workload(kernel, large, small, 64).variant == "wide=x_ptr"


@triton.jit
def strided_copy(x_ptr, y_ptr, n, step, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y_ptr + at, tl.load(x_ptr + at * step, at < n), at < n)


@pytest.mark.parametrize("limit", [16 << 20, 1])
def test_a_recorded_call_holds_only_its_arguments_and_is_private(limit, folder, monkeypatch):
    monkeypatch.setattr(files, "_WHOLE_BYTES", limit)
    pool = torch.full((4096,), ord("S"), dtype=torch.uint8)
    x = pool[64:88:2].fill_(1)
    with monkeypatch.context() as patch:
        patch.setenv("TILETUNE_MODE", "record")
        kernel = autotune(configs(16, 32), ["n"], reference=lambda x: x)(strided_copy)
        kernel[lambda _: (pool.numel() // 4096,)](x, torch.zeros_like(x), 12, 2)
    (path,) = (folder / "tiletune.calls").iterdir()
    with zipfile.ZipFile(path) as archive:
        regions = b"".join(archive.read(e) for e in archive.namelist() if e.startswith("region"))
    assert set(regions) == {0, 1}
    assert b"SSS" not in path.read_bytes()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]
    assert call("tune", path).returncode == 0
    assert count(status="ok") == 2


def test_recorded_code_runs_only_from_a_folder_that_is_named(folder, monkeypatch):
    class Marker:
        def __reduce__(self):
            return open, (str(folder / "ran"), "w")

    with monkeypatch.context() as patch:
        patch.setenv("TILETUNE_MODE", "record")
        adds_once(autotune(configs(16, 32), ["n"])(add_to))
    (path,) = (folder / "tiletune.calls").iterdir()
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (entries | {"rules.pickle": pickle.dumps(Marker())}).items():
            archive.writestr(name, data)
    bare = call("tune")
    assert (bare.returncode, "tiletune tune tiletune.calls" in bare.stderr) == (2, True)
    assert not (folder / "ran").exists()
    monkeypatch.setenv("TILETUNE_CALLS", "tiletune.calls")
    call("tune")
    assert (folder / "ran").exists()
