"""A wait for another tuner says so, and ends."""

import fcntl
import os
import threading

import pytest

from tests.command import call
from tiletune.backends.interface import Device
from tiletune.execution import locks
from tiletune.spaces.targets import TARGETS

CPU = Device(
    backend="opencl", index=0, name="the CPU", kind="cpu", driver="", target=TARGETS["cpu"]
)


@pytest.fixture
def held(tmp_path, monkeypatch):
    """The lock of the host, as a tuner that was stopped would leave it."""
    monkeypatch.setenv("TILETUNE_LOCKS", str(tmp_path))
    (tmp_path / "tiletune-lock-host").mkdir()
    descriptor = os.open(tmp_path / "tiletune-lock-host", os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    yield descriptor
    os.close(descriptor)


def test_a_wait_is_announced_once_and_then_given_up(held, monkeypatch, caplog):
    monkeypatch.setattr(locks, "_NOTICE_SECONDS", 0.0)
    with (
        pytest.raises(locks.LockTimeoutError, match="the CPU"),
        locks.DeviceLock(CPU, 0.5).timing(),
    ):
        pass
    (notice,) = caplog.messages
    assert notice.startswith("Waiting up to 0.5 s for tiletune's lock on the CPU")


def test_waiting_for_our_own_timing_is_neither(held, monkeypatch, caplog):
    fcntl.flock(held, fcntl.LOCK_UN)
    monkeypatch.setattr(locks, "_NOTICE_SECONDS", 0.2)
    timing = locks.DeviceLock(CPU).timing()
    timing.__enter__()
    threading.Timer(0.5, timing.__exit__, [None] * 3).start()
    with locks.DeviceLock(CPU, 0.2).building():
        assert caplog.messages == []


@pytest.mark.slow
def test_the_limit_on_time_ends_the_wait(held, folder):
    finished = call("tune", "reduction", "--shape", "8x64", "--time", "1s")
    assert finished.returncode == 2
    assert "Waiting up to 15 s" in finished.stderr
    assert "Gave up after 15 s" in finished.stderr
