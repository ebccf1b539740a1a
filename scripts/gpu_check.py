"""Checks on a real NVIDIA GPU what the emulator cannot. docs/gpu-check.md describes the parts.

Exits 1 if a check fails or runs out of time. A missed aim or a missing tool is only reported.
"""

import argparse
import sys
from pathlib import Path

from gpu_checks.parts import PARTS, Options
from gpu_checks.running import Log, run_part

import tiletune
from tiletune.execution.executor import default_jobs
from tiletune.spaces.outcomes import TIME_LABELS

ROOT = Path(__file__).resolve().parents[1]


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    add("--output", type=Path, default=ROOT / "build/gpu-check", help="for the log and database")
    add("--db", help="another database than the one in --output")
    add("--device", type=int, default=0, help="the CUDA device's number")
    add("--jobs", type=int, default=default_jobs(), help="1 for exclusive-process mode")
    add("--seconds", type=float, default=450, help="the limit of each part")
    add("--only", default="", metavar="TEXT", help="runs the checks whose names hold this")
    add("--iree-bundle", type=Path, help="a folder from `scripts/iree_bundle.py build`")
    add("--skip-tests", action="store_true", help="runs only the parts that measure speed")
    arguments = parser.parse_args()
    if unknown := [each for each in arguments.parts if each not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    if arguments.jobs < 1:
        parser.error("--jobs is at least 1")
    return arguments


def main() -> int:
    arguments = read_arguments()
    listing = tiletune.devices("cuda")
    device = next((each for each in listing.devices if each.index == arguments.device), None)
    if device is None:
        cause = listing.unavailable.get("cuda", f"There is no CUDA device {arguments.device}.")
        print(cause, file=sys.stderr)
        return 2
    arguments.output.mkdir(parents=True, exist_ok=True)
    db = arguments.db or str(arguments.output.resolve() / "gpu-check.db")
    options = Options(device, db, arguments.jobs, arguments.iree_bundle)
    log = Log(arguments.output / "gpu-check.log")
    log.say(f"{device.name}, {device.driver}: {TIME_LABELS[device.kind]}")
    names = arguments.parts or (["bandwidth", "matmul"] if arguments.skip_tests else PARTS)
    outcomes = [
        run_part(name, PARTS[name](options), arguments.only, arguments.seconds, log)
        for name in names
    ]
    log.say("\nSummary", *(line for each in outcomes for line in each.summary()))
    log.say(f"The whole log is in {log.path}.")
    if arguments.only and not any(each.counts for each in outcomes):
        print(f"No check that can run here has {arguments.only!r} in its name.", file=sys.stderr)
        return 2
    return int(any(each.failures for each in outcomes))


if __name__ == "__main__":
    sys.exit(main())
