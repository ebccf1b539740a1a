"""These tests need PyTorch and TRITON_INTERPRET=1, so ../test_interpreted.py starts them."""

import logging
import os

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    # A child process is kept from one test to the next only while the environment stays the same.
    os.environ.pop("PYTEST_CURRENT_TEST", None)


@pytest.fixture(autouse=True)
def _as_in_a_new_process(folder, monkeypatch):
    import torch
    from triton.runtime.autotuner import Autotuner

    from tiletune.triton import databases, measuring, notices

    torch.manual_seed(0)
    # `install` is undone after each test.
    monkeypatch.setattr(Autotuner, "run", Autotuner.run)
    monkeypatch.setattr(Autotuner, "early_config_prune", None, raising=False)
    for remembered in (notices._said, databases._substitutes, measuring._unportable):
        remembered.clear()


@pytest.fixture
def said(caplog):
    """Gives the warnings since it was last called."""

    def take():
        found = [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]
        caplog.clear()
        return found

    return take
