import pytest

from tests.tuner.explanations.bench import Bench
from tiletune.backends.interface import Device
from tiletune.spaces.targets import TARGETS


@pytest.fixture
def bench(folder, monkeypatch):
    target = TARGETS["sm_80"]
    device = Device(backend="opencl", index=0, name="bench", kind="gpu", driver="1", target=target)
    return Bench().install(monkeypatch, device)
