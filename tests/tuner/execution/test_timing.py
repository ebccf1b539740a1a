"""The measuring policy, against clocks that the tests control."""

import itertools
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from tests.command import call_json
from tiletune.backends.interface import Artifact, Device
from tiletune.execution.artifact_cache import ArtifactCache
from tiletune.execution.builder import Builder
from tiletune.execution.child import Child, ChildTimeoutError
from tiletune.execution.locks import DeviceLock
from tiletune.execution.race import run_race, time_together
from tiletune.execution.timing import collect_samples
from tiletune.spaces.targets import TARGETS


def clock(true_ms, *, seed=0, noise=0.0, drift=0.0):
    rng, launches = np.random.default_rng(seed), itertools.count()
    return lambda n=0: true_ms[n] * (1 + drift) ** next(launches) * rng.lognormal(0, noise)


@pytest.mark.parametrize("drift", [0.003, -0.003])
@pytest.mark.parametrize("seed", range(5))
def test_under_a_drifting_clock_the_true_best_wins(seed, drift):
    race = run_race(clock([1.1, 1.02, 1.0, 1.02], seed=seed, noise=0.003, drift=drift), 4, 0)
    assert race.winner == 2
    assert race.interval[0] < 1.11
    assert race.interval[1] > 1.09


def test_a_gain_inside_the_noise_leaves_the_default():
    winners = [run_race(clock([1.0] * 6, seed=seed, noise=0.1), 6, 0).winner for seed in range(20)]
    assert winners.count(0) >= 19


def test_a_large_gain_is_not_measured_as_finely_as_a_small_one():
    def race(default_ms):
        return run_race(clock([default_ms, 1.0], noise=0.03), 2, 0)

    large, small = race(20.0), race(1.1)
    assert len(large.baseline_samples) == 12 < len(small.baseline_samples)
    assert 18.5 < large.interval[0] < 20 < large.interval[1] < 21.5


def test_repeats_follow_the_noise_and_a_slow_candidate_is_dropped():
    assert len(collect_samples(clock([1.0]), None)) == 5
    assert len(collect_samples(clock([1.0], noise=0.2), 1.0)) > 15
    assert len(collect_samples(clock([5.0]), 1.0)) == 1
    assert len(collect_samples(clock([2.0]), 1.0)) == 2


def test_configs_timed_together_keep_their_ratios():
    times = time_together(clock([1.0, 1.2, 9.0], noise=0.01, drift=0.002), 3)
    assert times[1] / times[0] == pytest.approx(1.2, rel=0.02)
    assert times[2] > 7 * times[0]


def take_lock(device, kind):
    with getattr(DeviceLock(device), kind)():
        return True


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "uid", "work", "waits"),
    [
        ("gpu", "a", "timing", True),
        ("gpu", "b", "timing", False),
        ("gpu", "a", "building", False),
        ("cpu", "a", "building", True),
    ],
)
def test_another_process_never_disturbs_a_timing(tmp_path, monkeypatch, kind, uid, work, waits):
    monkeypatch.setenv("TILETUNE_LOCKS", str(tmp_path))

    def device(uid):
        return Device(
            backend="cuda", index=0, name="", kind=kind, driver="", target=TARGETS["cpu"], uid=uid
        )

    with DeviceLock(device("a")).timing(), Child() as child:
        # Imports happen now, and so are not mistaken for waiting.
        child.call(repr, (take_lock, device(uid)), timeout=60)
        if waits:
            with pytest.raises(ChildTimeoutError):
                child.call(take_lock, device(uid), work, timeout=1.5)
        else:
            assert child.call(take_lock, device(uid), work, timeout=60)


def test_the_cost_of_a_build_leaves_out_the_wait_for_its_process():
    class SlowToStart(Builder):
        def _prepare(self, child):
            super()._prepare(child)
            self.ready = time.perf_counter()

    recipe = SimpleNamespace(key="", build=lambda: Artifact(files={}, binary_name=None))
    with closing(SlowToStart(ArtifactCache(), None)) as builder:
        assert 0 < builder.build(recipe).milliseconds < (time.perf_counter() - builder.ready) * 1e3


def test_an_entry_from_before_a_builds_checks_changed_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("TILETUNE_CACHE", str(tmp_path))
    cache = ArtifactCache()
    with monkeypatch.context() as earlier:
        earlier.setattr("tiletune.execution.artifact_cache._MANIFEST", "manifest.json")
        cache.store("key", Artifact(files={}, binary_name=None))
        assert cache.load("key")
    assert cache.load("key") is None


def test_the_cache_survives_damage_keeps_to_its_limit_and_clears(tmp_path, monkeypatch):
    monkeypatch.setenv("TILETUNE_CACHE", str(tmp_path))
    monkeypatch.setenv("TILETUNE_CACHE_MB", "1")
    cache, artifact = (
        ArtifactCache(),
        Artifact(files={"a": bytes(range(250)) * 200}, binary_name="a"),
    )
    for key in range(60):
        cache.store(str(key), artifact)
    assert cache.load("59") == artifact
    assert 0 < call_json("cache")["bytes"] <= 2**20
    path = cache.folder / "59.zip"
    path.write_bytes(path.read_bytes().replace(b"\7\10", b"\10\7"))
    assert cache.load("59") is None
    assert call_json("cache", "clear")["entries"] == 0
