"""Runs one benchmark. docs/benchmarks.md has each one's method and figures.

Replayed or simulated, so that the machine's load does not matter:
  scores      the score after 10 to 200 trials on recorded tables, beside the peers
  time        simulated time to 95% of the optimum, against Kernel Tuner's serial loop
  more        the scores on five other kernels' tables, beside Kernel Tuner
  triton      scores and compile seconds on Triton's matmul, beside Helion; needs torch
  constants   the score of each family of kernels, with the sampler's constants chosen on the others
  sweeps      the score of 150 shapes at 3 and 6 trials a shape
  defaults    the score of fitted defaults at shapes that they never saw
  dropin      trials and score of the Triton drop-in over 50 shapes, beside triton.autotune
  moe         the share of vLLM's and SGLang's shipped winners that the first trials hold
  builds      the share of sampled configs that build for sm_90, and that are right
  races       how often the finals are right under a clock that ticks
Timed, so run nothing else beside them:
  proposals   milliseconds a proposal
  spaces      seconds and memory to enumerate spaces, beside Kernel Tuner
  overhead    the tuner's own milliseconds a trial, beside bare Optuna and --other
  checks      what checking outputs costs, beside another version with --other
  calls       microseconds of a known call of a Triton kernel, beside triton.autotune; needs torch
  footprint   the drop-in's memory, transfers and lookups; needs torch and TRITON_INTERPRET=1
  queries     seconds to query a million trials
  operations  tuned against default for each operation
  live        the same kernel, space and time for tiletune and for Kernel Tuner
  iree        tuned against IREE's own choice, for matmuls and for the example model
  models      three public models through IREE, beside ONNX Runtime; needs huggingface.co
  ranges      a ranged IREE spec on unseen matmuls and models; needs huggingface.co
  equals      how often a gain is declared among configs that do the same work
  scaling     simulated trials a second with 1 and with 16 workers

Those with a peer need: scripts/run uv pip install --group benchmarks
"""

import argparse
import contextlib
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Each names the module of benchmarks/ that has the function `report_NAME(arguments)`.
BENCHMARKS = {
    "scores": "scores",
    "more": "more_kernels",
    "constants": "constants",
    "time": "time_to_target",
    "builds": "operations",
    "races": "races",
    "equals": "races",
    "proposals": "costs",
    "spaces": "costs",
    "overhead": "overhead",
    "checks": "checks",
    "queries": "overhead",
    "operations": "operations",
    "live": "live",
    "sweeps": "shapes",
    "defaults": "shapes",
    "triton": "triton_grid",
    "dropin": "drop_in",
    "calls": "drop_in",
    "footprint": "drop_in_costs",
    "iree": "iree_gains",
    "models": "models",
    "ranges": "iree_ranges",
    "scaling": "scaling",
    "moe": "moe",
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    shared = os.environ.get("TILETUNE_SHARED_DATA", ROOT.parent / "shared")
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("--data", type=Path, default=shared, help="holds the recorded tables")
    parser.add_argument("--seeds", type=int, help="how many")
    # The sampler's constants were chosen on lower seeds.
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--only", default="", help="only the rows whose name has this text")
    parser.add_argument("--plot", type=Path, help="scores: where to save the convergence plot")
    parser.add_argument("--folder", type=Path, help="keeps databases, so that a run can resume")
    parser.add_argument("--other", type=Path, help="the Python of another version of tiletune")
    arguments = parser.parse_args()
    arguments.data = arguments.data.resolve()
    arguments.plot = arguments.plot and arguments.plot.resolve()
    arguments.other = arguments.other and arguments.other.absolute()
    return arguments


def main() -> None:
    arguments = _arguments()
    sys.path.append(str(ROOT))
    module = import_module(f"benchmarks.{BENCHMARKS[arguments.benchmark]}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.folder or Path(scratch)).resolve()
        folder.mkdir(exist_ok=True)
        # Neither the user's results nor artifacts built earlier may help.
        os.environ.pop("TILETUNE_DB", None)
        os.environ["TILETUNE_CACHE"] = str(folder)
        with contextlib.chdir(folder):
            getattr(module, f"report_{arguments.benchmark}")(arguments)


if __name__ == "__main__":
    main()
