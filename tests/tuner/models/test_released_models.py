"""A database of revision 0005, in which tiletune 0.2.0 searched a model's flags and dispatches.

That release also wrote the specs in released/. The model's last tuning found only flags.
"""

import contextlib
import gzip
import re
import shutil
import sqlite3
from pathlib import Path

import pytest

import tiletune

pytest.importorskip("iree.compiler")
pytestmark = pytest.mark.slow

RELEASED = Path(__file__).with_name("released")
REPEATED = "--iree-hal-benchmark-dispatch-repeat-count"
STRIPPED = "--iree-opt-strip-assertions"


@pytest.fixture(autouse=True)
def _released_files(folder):
    model = shutil.copy(RELEASED / "searched.mlir", folder.resolve())
    (folder / "tiletune.db").write_bytes(gzip.decompress((RELEASED / "results.db.gz").read_bytes()))
    with contextlib.closing(sqlite3.connect("tiletune.db")) as connection, connection:
        for table in ("setups", "models"):
            connection.execute(f"UPDATE {table} SET origin = ?", [str(model)])


def entries_of(spec):
    """Their sequences and their order. Today's entries also check the target."""
    spec = re.sub(r"(?s) *transform.named_sequence @tiletune_on_target.*?\n  }\n\n", "", spec)
    spec = re.sub(r" *(//|transform.include @tiletune_on_target).*\n", "", spec)
    sequences, _, entry_point = spec.partition("@__kernel_config")
    return sequences, re.findall(r"@\w+ -> @\w+", entry_point)


@pytest.mark.parametrize(
    ("name", "given", "flags"),
    [("flags", None, [f"{REPEATED}=8", f"{REPEATED}=1"]), ("dispatches", [STRIPPED], [STRIPPED])],
)
def test_a_tuned_model_exports_the_same_flags_and_spec(folder, name, given, flags):
    exported = tiletune.export("spec.mlir", format="iree", iree_flags=given)
    released = (RELEASED / f"{name}.spec.mlir").read_text()
    assert entries_of(exported.text) == entries_of(released)
    assert [e for e in (folder / "spec.flags").read_text().split() if e in flags] == flags


def test_a_winner_whose_trials_do_not_say_what_they_built_stays_out_of_the_spec():
    """Those of revision 0001 are such, and configured only the root op of a dispatch."""
    with contextlib.closing(sqlite3.connect("tiletune.db")) as connection, connection:
        connection.execute("UPDATE trials SET key = ''")
    with pytest.raises(tiletune.NoResultError, match=r"contraction.*Tune it again"):
        tiletune.export(format="iree", iree_flags=[STRIPPED])
