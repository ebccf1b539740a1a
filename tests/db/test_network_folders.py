"""Databases in network folders. The files are real, and the table of mounts is made up."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

import tiletune
from tests.samples import write_table
from tiletune.common.errors import InputError, StorageError
from tiletune.db import network_folders
from tiletune.db.database import Database


@pytest.fixture
def home(folder):
    (folder / "my home").mkdir()
    return folder / "my home"


@pytest.fixture
def mount(home, monkeypatch):
    def as_type(fstype, opts="rw"):
        table = [("/", "ext4", "rw"), (home, "autofs", "rw"), (home, fstype, opts)]
        mounts = [SimpleNamespace(mountpoint=str(m), fstype=t, opts=o) for m, t, o in table]
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)

    return as_type


def journal_mode(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA journal_mode").fetchone()[0]


def create(path):
    with Database(path, create=True):
        return path


def count_trials(path):
    return tiletune.sql("SELECT count(*) FROM trials", db=path).rows[0][0]


@pytest.mark.parametrize("fstype", ["nfs4", "lustre", "cifs", "smb3", "gpfs", "fuse.juicefs"])
def test_a_network_folder_gets_no_write_ahead_log(home, mount, fstype):
    mount(fstype, "rw,flock,local_lock=none")
    assert journal_mode(create(home / "new.db")) == "delete"


@pytest.mark.parametrize("fstype", ["xfs", "overlay", "fuseblk", "fuse.fuse-overlayfs"])
def test_a_local_folder_keeps_it(home, mount, fstype):
    mount(fstype)
    assert journal_mode(create(home / "new.db")) == "wal"


def test_it_is_where_the_file_really_lies_that_counts(folder, home, mount):
    mount("nfs")
    (folder / "link.db").symlink_to(home / "real.db")
    (folder / "my home 2").mkdir()
    assert journal_mode(create("link.db")) == "delete"
    assert journal_mode(create("my home 2/local.db")) == "wal"


def test_a_log_left_by_a_killed_process_is_taken_in_whole(folder, home, mount):
    path = home / "old.db"
    tiletune.tune(write_table(folder / "bowl.csv"), budget=3, db=path)
    killed = (
        "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1], isolation_level=None); "
        "db.execute('UPDATE trials SET log = 42'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", killed, path], check=True)
    assert (home / "old.db-wal").stat().st_size
    mount("nfs4")
    assert tiletune.sql("SELECT count(*) FROM trials WHERE log = '42'", db=path).rows[0][0] == 3
    assert journal_mode(path) == "delete"
    tiletune.tune(folder / "bowl.csv", budget=5, db=path)
    assert count_trials(path) == 5


def test_a_log_that_is_in_use_is_refused(home, mount, monkeypatch):
    path = create(home / "old.db")
    monkeypatch.setattr(network_folders, "BUSY_SECONDS", 0)
    with Database(path):
        mount("nfs4")
        with pytest.raises(StorageError, match="Let that process end"):
            Database(path)
    assert count_trials(path) == 0


def test_another_programs_database_is_not_converted(home, mount):
    path = home / "theirs.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE people (name)")
    before = path.read_bytes()
    mount("nfs4")
    with pytest.raises(InputError, match="not a tiletune database"):
        create(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("fstype", "options"),
    [
        ("nfs", "rw,vers=3,nolock"),
        ("nfs4", "rw,local_lock=posix"),
        ("lustre", "rw,localflock"),
        ("cifs", "rw,nobrl"),
        ("fuse.sshfs", "rw"),
        ("beegfs", "rw,cfgFile=/no/such/file"),
    ],
)
def test_without_locks_between_hosts_only_reading_is_allowed(
    home, mount, monkeypatch, fstype, options
):
    old = create(home / "old.db")
    mount(fstype, options)
    with pytest.raises(StorageError, match=r"--db .* PostgreSQL.*TILETUNE_DB_ONE_HOST=1"):
        create(home / "new.db")
    assert not (home / "new.db").exists()
    assert count_trials(old) == 0
    with Database(old) as database, pytest.raises(StorageError, match="other hosts"):
        database.write(lambda connection: None)
    monkeypatch.setenv("TILETUNE_DB_ONE_HOST", "1")
    assert journal_mode(create(home / "new.db")) == "delete"


def test_beegfs_is_safe_once_its_locks_are_global(folder, home, mount):
    (folder / "client.conf").write_text("# Locks\ntuneUseGlobalFileLocks   = true\n")
    mount("beegfs", f"rw,cfgFile={folder / 'client.conf'}")
    assert journal_mode(create(home / "new.db")) == "delete"


def test_lustre_without_any_locks_is_refused(home, mount):
    mount("lustre", "rw,noflock")
    with pytest.raises(StorageError, match="without file locks"):
        create(home / "new.db")
