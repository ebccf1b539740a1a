"""Warming up, against a simulated GPU whose clock rises under load and falls when it idles."""

import pytest

from tiletune.execution.warm_up import MAX_WARM_UP_SECONDS, WarmUp


class Gpu:
    def __init__(self, kernel_ms, ramp_seconds):
        self.now = self.busy_for = 0.0
        self.kernel_ms, self.ramp_seconds = kernel_ms, ramp_seconds

    def launch(self):
        speed = min(0.25 + 0.75 * self.busy_for / self.ramp_seconds, 1.0)
        seconds = self.kernel_ms / speed / 1e3
        self.now += seconds
        self.busy_for += seconds
        return seconds * 1e3

    def idle(self, seconds):
        self.now += seconds
        self.busy_for = 0.0


@pytest.mark.parametrize("kernel_ms", [0.05, 3.0, 40.0])
@pytest.mark.parametrize("ramp_seconds", [0.02, 0.3, 0.8])
def test_a_candidate_is_timed_at_full_speed_at_first_and_after_a_wait(kernel_ms, ramp_seconds):
    gpu = Gpu(kernel_ms, ramp_seconds)
    warm_up = WarmUp(is_gpu=True, clock=lambda: gpu.now)
    for _ in range(2):
        warm_up.run(gpu.launch)
        assert gpu.launch() == pytest.approx(kernel_ms, rel=0.02)
        gpu.idle(5)


def test_a_warm_device_is_left_alone_and_a_slow_kernel_runs_once():
    gpu = Gpu(1e3 * MAX_WARM_UP_SECONDS, 1e-9)
    warm_up = WarmUp(is_gpu=True, clock=lambda: gpu.now)
    launches = []
    for _ in range(3):
        warm_up.run(lambda: launches.append(gpu.launch()) or launches[-1])
    assert len(launches) == 1


@pytest.mark.parametrize("is_gpu", [True, False])
def test_the_process_that_follows_a_crash_warms_up_only_a_gpu(is_gpu):
    gpu = Gpu(kernel_ms=3.0, ramp_seconds=0.3)
    WarmUp(is_gpu=is_gpu, has_run=True, clock=lambda: gpu.now).run(gpu.launch)
    assert gpu.launch() == pytest.approx(3.0 if is_gpu else 12.0, rel=0.02)
