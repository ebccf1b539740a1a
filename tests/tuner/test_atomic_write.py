"""Who may read a file that tiletune writes, at every moment of the writing."""

import os
import stat

import pytest

from tiletune.common.atomic_write import write_atomically

NOBODY = 65534
needs_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")


@pytest.fixture
def file(tmp_path):
    before = os.umask(0o022)
    yield tmp_path / "out"
    os.umask(before)


def mode_of(file):
    return stat.S_IMODE(os.stat(file).st_mode)  # noqa: PTH116


def existing(file, mode):
    file.write_text("old")
    file.chmod(mode)


def test_a_new_file_follows_the_umask(file):
    write_atomically(file, "new")
    assert mode_of(file) == 0o644


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o755, 0o444], ids=oct)
def test_a_file_keeps_its_mode_and_gets_a_new_time(file, mode):
    existing(file, mode)
    os.utime(file, (0, 0))
    write_atomically(file, "new")
    assert (file.read_text(), mode_of(file)) == ("new", mode)
    assert file.stat().st_mtime > 0
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize(("old", "private"), [(None, True), (0o644, True), (0o600, False)])
def test_a_private_file_is_private_from_the_start(file, monkeypatch, old, private):
    if old:
        existing(file, old)
    modes, real_open = [], os.open

    def noting_open(*arguments):
        descriptor = real_open(*arguments)
        modes.append(mode_of(descriptor))
        return descriptor

    monkeypatch.setattr(os, "open", noting_open)
    write_atomically(file, "new", private=private)
    assert [*modes, mode_of(file)] == [0o600, 0o600]


@needs_root
def test_a_file_keeps_its_owner_and_group(file):
    existing(file, 0o640)
    os.chown(file, NOBODY, NOBODY)
    write_atomically(file, "new")
    assert (file.stat().st_uid, file.stat().st_gid, mode_of(file)) == (NOBODY, NOBODY, 0o640)


@needs_root
@pytest.mark.parametrize(("old", "new"), [(0o660, 0o600), (0o664, 0o644)], ids=oct)
def test_a_group_that_cannot_be_kept_passes_no_rights_to_another(file, monkeypatch, old, new):
    def refuse(*_):
        raise PermissionError

    existing(file, old)
    os.chown(file, -1, NOBODY)
    monkeypatch.setattr(os, "chown", refuse)
    write_atomically(file, "new")
    assert mode_of(file) == new
