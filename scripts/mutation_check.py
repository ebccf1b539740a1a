"""Counts the wrong kernels and stale results that tiletune catches, on an OpenCL CPU device.

Exits 1 on a new miss, if it rejects a right variant, or if it measures after a harmless change.
Kernel Tuner is counted beside it once installed: scripts/run uv pip install --group benchmarks
"""

import argparse
import contextlib
import logging
import os
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from benchmarks.printing import print_table
from mutations import blind_kernels, outcomes, tiletune_runner
from mutations.changes import HARMLESS_CHANGES, STALE_CASES
from mutations.wrong_kernels import WRONG_KERNELS


class Group(NamedTuple):
    title: str
    success: str
    cases: dict[str, Callable]
    attempt: Callable[..., outcomes.Outcome]
    # Cases that are written as a tiletune.Kernel cannot be given to another tuner.
    has_peer: bool = True


GROUPS = (
    Group("wrong kernels", "caught", WRONG_KERNELS, outcomes.try_wrong_kernel),
    Group("stale results", "caught", STALE_CASES, outcomes.try_stale_case),
    Group("harmless changes", "reused", HARMLESS_CHANGES, outcomes.try_harmless_change),
    Group("blind wrong kernels", "caught", blind_kernels.WRONG, outcomes.try_wrong_variant, False),
    Group("blind right kernels", "passed", blind_kernels.RIGHT, outcomes.try_right_variant, False),
)
# Its error is that of a right kernel that computes 1 + erf(x), which must pass.
KNOWN_MISSES = ("log1p_as_log",)


def run_case(group: Group, name: str, tuner: outcomes.Tuner) -> outcomes.Outcome:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return group.attempt(tuner, group.cases[name]())


def _report(
    group: Group, names: list[str], tuners: dict[str, outcomes.Tuner], verbose: bool
) -> dict[str, list[outcomes.Outcome]]:
    """Prints each row as soon as it is known, and returns every tuner's outcomes."""
    found = {label: [] for label in tuners}

    def cell(name: str, label: str) -> str:
        if label != "tiletune" and not group.has_peer:
            return ""
        outcome = run_case(group, name, tuners[label])
        found[label].append(outcome)
        text = group.success if outcome.passed else f"NOT {group.success}"
        text += ", FALSE ALARM" * outcome.false_alarm
        return f"{text}: {' '.join(outcome.detail.split())}" if verbose else text

    rows = (
        [name, *(cell(name, label) for label in tuners), group.cases[name].__doc__]
        for name in names
    )
    print_table([group.title, *tuners, "case"], rows)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", default=[""], help="cases whose name has such a text")
    parser.add_argument("--no-peer", action="store_true", help="leave Kernel Tuner out")
    parser.add_argument("--verbose", action="store_true", help="print the reason for each verdict")
    arguments = parser.parse_args()
    chosen = [
        (group, names)
        for group in GROUPS
        if (names := [e for e in group.cases if any(text in e for text in arguments.only)])
    ]
    if not chosen:
        parser.error("No case has such a name.")
    tuners = {"tiletune": tiletune_runner.tune}
    if not arguments.no_peer and find_spec("kernel_tuner"):
        tuners["Kernel Tuner"] = import_module("mutations.kernel_tuner_runner").tune
    logging.getLogger("tiletune").setLevel(logging.ERROR)

    totals, everything = [], {label: [] for label in tuners}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TILETUNE_CACHE"] = cache
        for group, names in chosen:
            found = _report(group, names, tuners, arguments.verbose)
            counts = (
                f"{sum(e.passed for e in each)} of {len(each)}" if each else ""
                for each in found.values()
            )
            totals.append([f"{group.title} {group.success}", *counts])
            for label in tuners:
                everything[label] += found[label]
    alarms = (sum(each.false_alarm for each in everything[label]) for label in tuners)
    print_table(["total", *tuners], [*totals, ["false alarms", *alarms]])
    tried = zip((e for _, names in chosen for e in names), everything["tiletune"], strict=True)
    sys.exit(any(e.false_alarm or not (e.passed or name in KNOWN_MISSES) for name, e in tried))


if __name__ == "__main__":
    main()
