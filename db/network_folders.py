"""Keeps an SQLite file safe in a folder that several hosts share.

A write-ahead log keeps its index in shared memory, which other hosts cannot see. The rollback
journal needs only file locks, and so is safe wherever those reach every host.
"""

import os
import re
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tiletune.common.errors import StorageError
from tiletune.db import migrations

ONE_HOST_VARIABLE = "TILETUNE_DB_ONE_HOST"
BUSY_SECONDS = 10

_NETWORK_TYPES = re.compile(
    r"nfs\d*|cifs|smb\w*|lustre|gpfs|beegfs|ceph|glusterfs|panfs|wekafs|pvfs2|dvs|afs|gfs2|ocfs2"
    r"|9p|virtiofs|vboxsf|fuse|fuse\.(?!fuse-overlayfs$).*"
)
# On these, a lock stops only the processes of the host that takes it.
_LOCAL_LOCK_TYPES = re.compile(r"afs|fuse\.(sshfs|s3fs|gcsfuse|rclone)")
_LOCAL_LOCK_OPTIONS = ("nolock", "local_lock=all", "local_lock=posix", "localflock", "nobrl")
_BEEGFS_GLOBAL_LOCKS = re.compile(r"^\s*tuneUseGlobalFileLocks\s*=\s*true", re.MULTILINE)
_CURE = "Put the database on a local disk with --db or TILETUNE_DB, or use PostgreSQL."


@dataclass(frozen=True)
class NetworkMount:
    type: str
    options: tuple[str, ...]

    def require_locks(self, path: Path) -> None:
        if "noflock" in self.options:
            raise StorageError(f"{path} is on {self.type}, mounted without file locks. {_CURE}")

    def require_safe_writes(self, path: Path) -> None:
        if self._locks_are_local() and not os.environ.get(ONE_HOST_VARIABLE):
            raise StorageError(
                f"{path} is on a {self.type} mount whose file locks do not reach other hosts, so "
                f"two of them could corrupt it. {_CURE} If only one host at a time uses this "
                f"file, set {ONE_HOST_VARIABLE}=1."
            )

    def _locks_are_local(self) -> bool:
        if self.type == "beegfs":
            return not _BEEGFS_GLOBAL_LOCKS.search(self._beegfs_settings())
        has_option = any(option in self.options for option in _LOCAL_LOCK_OPTIONS)
        return has_option or bool(_LOCAL_LOCK_TYPES.fullmatch(self.type))

    def _beegfs_settings(self) -> str:
        for option in self.options:
            if option.startswith("cfgFile="):
                with suppress(OSError):
                    return Path(option.removeprefix("cfgFile=")).read_text(errors="replace")
        return ""


def network_mount(path: Path) -> NetworkMount | None:
    real = path.resolve()
    try:
        mounts = [e for e in psutil.disk_partitions(all=True) if real.is_relative_to(e.mountpoint)]
    except OSError:
        return None
    # Of several mounts on one folder, as of autofs and then NFS, the last hides the others.
    mount = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    if mount is None or not _NETWORK_TYPES.fullmatch(mount.fstype):
        return None
    return NetworkMount(mount.fstype, tuple(mount.opts.split(",")))


def leave_write_ahead_log(path: Path) -> None:
    """Converts a database of ours that was made elsewhere, or by an earlier release."""
    try:
        with closing(sqlite3.connect(path, timeout=BUSY_SECONDS)) as connection:
            # In this mode SQLite reads the log without shared memory, and needs the file to itself.
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            (mode,) = connection.execute("PRAGMA journal_mode").fetchone()
            if mode == "wal" and _is_ours(connection):
                connection.execute("PRAGMA journal_mode = DELETE")
    except sqlite3.Error as error:
        # Any other fault shows again, and is explained, when the database is opened.
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY and Path(f"{path}-wal").exists():
            raise StorageError(
                f"{path} is in a network folder, and another process has it open with a "
                "write-ahead log, which is not safe there. Let that process end, and try again."
            ) from None


def _is_ours(connection: sqlite3.Connection) -> bool:
    found = connection.execute(f"SELECT version_num FROM {migrations.VERSION_TABLE}").fetchall()
    return any(revision in migrations.REVISIONS for (revision,) in found)
