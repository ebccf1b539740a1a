"""Sweeps kernels that are wrong only at other sizes, and runs what their exports serve there.

It exits with 1 if any size gets a wrong config. Name some kernels to run only those.
"""

import logging
import sys
import tempfile
import time
from pathlib import Path

import tiletune
from mutations.blind_sizes import RIGHT, WRONG
from tiletune.backends import load_backend
from tiletune.execution.devices import choose_devices
from tiletune.execution.groups import local_group
from tiletune.search.checking import check_configs
from tiletune.spaces.outcomes import Checks


def wrong_at(case, shape, configs):
    """Those of the configs that are legal at this shape, and wrong."""
    (workload,) = case.make(shape).workloads(None)
    workload = workload.with_any_default()
    device = choose_devices(workload, "opencl")[0][0]
    program = load_backend("opencl").program(workload, device.target, device)
    if not (legal := [each for each in configs if each in program.space]):
        return []
    outcomes = check_configs(program, local_group([device]), legal)
    return [c for c, each in zip(legal, outcomes, strict=True) if not isinstance(each, Checks)]


def run(case, folder):
    """Prints one line, and returns how many sizes were served wrongly."""
    kernel, db, export = case.make(*case.tuned), folder / "sizes.db", folder / "defaults.json"
    start = time.monotonic()
    tiletune.sweep(kernel, backend="opencl", db=db)
    (selector,) = tiletune.fit_defaults(kernel, db=db)
    tiletune.export(export, workload=kernel, db=db)
    seconds, defaults = time.monotonic() - start, tiletune.load_defaults(export)
    configs = [each.config for each in selector.configs]
    served = exposed = wrong = 0
    for shape in case.others:
        failing, choice = wrong_at(case, shape, configs), defaults.select(case.name, shape)
        exposed += bool(failing)
        served += bool(choice)
        wrong += bool(choice and choice.config in failing)
    print(
        f"{case.name:28} of {len(case.others)} sizes, {exposed} break a config of the selector, "
        f"{served} are served, and {wrong} wrongly ({seconds:.0f} s)",
        flush=True,
    )
    return wrong


def main(names):
    logging.getLogger("tiletune").setLevel(logging.ERROR)
    wrong = 0
    for case in (each for each in (*WRONG, *RIGHT) if each.name in names or not names):
        with tempfile.TemporaryDirectory() as folder:
            wrong += run(case, Path(folder))
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
