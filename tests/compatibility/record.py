"""Writes the files in released/ that describe a release, or that a release wrote.

Copy this folder into a checkout of the release, and run there:

    scripts/run python -m tests.compatibility.record
"""

import contextlib
import gzip
import json
import shutil
import sqlite3
import tempfile
from pathlib import Path

import tiletune
from tests.command import call_json
from tests.compatibility import built_ins, surface
from tests.compatibility.surface import RELEASED
from tests.compatibility.workloads import WORKLOADS, shift_by_default_argument


def write_results():
    for workload, request in WORKLOADS.values():
        tiletune.sweep(workload, **request)
    tiletune.tune(shift_by_default_argument(128, size=1024), budget=2)
    tiletune.tune_model("model.mlir", budget=2)
    tiletune.import_results("table.csv")
    tiletune.export(workload="reduction", format="json", output=RELEASED / "export.json")
    (RELEASED / "best.json").write_text(json.dumps(call_json("best"), indent=1) + "\n")
    with contextlib.closing(sqlite3.connect("tiletune.db")) as connection:
        connection.execute("VACUUM INTO 'packed.db'")
    (RELEASED / "results.db.gz").write_bytes(gzip.compress(Path("packed.db").read_bytes(), mtime=0))


def write_built_ins():
    described = {name: built_ins.describe(name) for name in built_ins.PROBLEMS}
    (RELEASED / "built_ins.json").write_text(json.dumps(described, indent=1) + "\n")


def write(name, description):
    lines = (f"{subject}: {' '.join(names)}\n" for subject, names in description.items())
    (RELEASED / name).write_text("".join(lines))


def write_surface():
    (RELEASED / "python.txt").write_text("\n".join(surface.signatures()) + "\n")
    write("flags.txt", surface.flags())
    write("views.txt", surface.view_columns())
    write("attributes.txt", surface.attributes(surface.CALLS, each_class_once=True))
    write("json_keys.txt", surface.json_keys(surface.COMMANDS) | surface.export_keys())
    write("model_attributes.txt", surface.attributes(surface.MODEL_CALLS, each_class_once=True))
    write("model_json_keys.txt", surface.json_keys(surface.MODEL_COMMANDS))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(RELEASED, folder, dirs_exist_ok=True)
        write_built_ins()
        write_results()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        surface.unpack(Path(folder))
        write_surface()
