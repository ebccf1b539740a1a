"""Benchmarks the search. `scores` and `time` need the `benchmarks` dependency group.

scores     the score after 10 to 200 trials on recorded tables, beside the peers
time       simulated time to 95% of the optimum, against Kernel Tuner's serial loop
proposals  milliseconds a proposal
spaces     seconds and memory to enumerate large spaces
"""

import argparse
import os
import sys
from pathlib import Path

from search_benchmarks.costs import report_enumeration, report_proposal_costs
from search_benchmarks.tables import read_table

_SHARED = os.environ.get("TILETUNE_SHARED_DATA", Path(__file__).resolve().parents[2] / "shared")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmark", choices=["scores", "time", "proposals", "spaces"])
    parser.add_argument("--data", type=Path, default=_SHARED, help="holds recorded/*.csv.gz")
    parser.add_argument("--seeds", type=int, default=20, help="how many, for each table")
    # The sampler's constants were chosen on lower seeds.
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--only", default="", help="scores: the searches whose name has this text")
    parser.add_argument("--plot", type=Path, help="scores: where to save the convergence plot")
    parser.add_argument("--trials", type=int, default=1000, help="proposals: a search's length")
    return parser.parse_args()


def main() -> None:
    arguments = _arguments()
    if arguments.benchmark == "spaces":
        report_enumeration()
        return
    tables = [read_table(path) for path in sorted(arguments.data.glob("recorded/*.csv.gz"))]
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    if not tables:
        print(f"Skipped: no recorded tables in {arguments.data}; give --data.", file=sys.stderr)
    elif arguments.benchmark == "proposals":
        report_proposal_costs(tables, arguments.trials)
    elif arguments.benchmark == "scores":
        from search_benchmarks.scores import report_scores

        report_scores(tables, seeds, only=arguments.only, plot=arguments.plot)
    else:
        from search_benchmarks.time_to_target import report_time_to_target

        report_time_to_target(tables, seeds)


if __name__ == "__main__":
    main()
