"""A database in a folder that cannot be written, as on a read-only mount."""

import os

import tiletune
from tests.samples import write_table


def test_reading_makes_no_file_beside_it(folder, monkeypatch):
    tiletune.tune(write_table(folder / "table.csv"), budget=3, sampler="random")
    # Permissions do not bind the root of a container, so the folder only says that it is read-only.
    monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)
    changed = folder.stat().st_mtime_ns
    assert len(tiletune.trials()) == 3
    assert folder.stat().st_mtime_ns == changed
