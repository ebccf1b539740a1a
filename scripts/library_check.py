"""Runs the autotuned kernels of five published libraries under tiletune, in Triton's interpreter.

Exits 1 on a wrong answer, or if a right config is stored as wrong_result or runtime_failed.
PyTorch and the libraries come from scripts/install_torch.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

SCRIPTS = Path(__file__).resolve().parent
SITE = SCRIPTS / "libraries" / "site"


def restart_with_libraries() -> None:
    """The stubs must be on the path when Python starts, here and in tiletune's children."""
    folder = subprocess.check_output([SCRIPTS / "install_torch"], text=True).strip()
    path = os.pathsep.join(filter(None, [str(SITE), folder, os.environ.get("PYTHONPATH")]))
    added = {
        "PYTHONPATH": path,
        "TRITON_INTERPRET": "1",
        "OMP_NUM_THREADS": "1",
        # Otherwise mamba_ssm keeps one config when PyTorch is told to be deterministic.
        "MAMBA_DETERMINISTIC": "0",
    }
    os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | added)


def check(operations: list[Any], is_stock: bool) -> bool:
    from libraries import report
    from libraries.stock import Chooser
    from libraries.watching import Watcher

    import tiletune.triton

    if is_stock:
        Chooser()
    else:
        tiletune.triton.install()
    watcher, start = Watcher(), time.perf_counter()
    for library, operation in operations:
        print(f"{time.perf_counter() - start:4.0f} s  {operation.__name__}", file=sys.stderr)
        watcher.run(library, operation)
    if Path(os.environ["TILETUNE_DB"]).exists():
        watcher.read_trials()
    report.print_table(watcher)
    report.print_details(watcher)
    report.print_totals(watcher, time.perf_counter() - start)
    return not watcher.failures and not any(row.false_alarms() for row in watcher.rows.values())


def check_each_config(operations: list[Any]) -> bool:
    from libraries.catalog import is_wrong
    from libraries.stock import Chooser

    chooser, counts = Chooser(), Counter[str]()
    for _, operation in operations:
        print(operation.__name__, flush=True)
        for kernel, config, is_right in chooser.each_config(operation):
            found = "right" if is_right else "wrong"
            is_as_listed = is_right != is_wrong(kernel, config)
            counts.update([found] if is_as_listed else [found, "unlisted"])
            if not (is_right and is_as_listed):
                print(f"  {kernel} {config}: {found}, {'as' if is_as_listed else 'NOT AS'} listed")
    print(f"{counts['right']} right, {counts['wrong']} wrong, {counts['unlisted']} not as listed.")
    return not counts["unlisted"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="operations or libraries; by default all")
    parser.add_argument("--few", action="store_true", help="eight kernels, some of each library")
    parser.add_argument("--db", type=Path, help="a new file in which to keep the trials")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--stock", action="store_true", help="use Triton's autotuner, untimed")
    mode.add_argument(
        "--each-config",
        action="store_true",
        help="launch every config with stock Triton, to prove the list of wrong ones",
    )
    arguments = parser.parse_args()
    if arguments.db and arguments.db.exists():
        parser.error(f"{arguments.db} exists, and what it holds would not be tuned again.")
    if not os.environ.get("PYTHONPATH", "").startswith(str(SITE)):
        restart_with_libraries()

    from libraries import catalog

    try:
        operations = catalog.select([*arguments.names, *(catalog.FEW if arguments.few else ())])
    except ValueError as error:
        parser.error(str(error))
    # The libraries warn that there is no GPU, and NumPy of overflows in lanes that are masked.
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TILETUNE_DB"] = str(arguments.db or Path(folder, "tiletune.db"))
        os.environ["TILETUNE_MODE"] = "tune"
        if arguments.each_config:
            passed = check_each_config(operations)
        else:
            passed = check(operations, arguments.stock)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
