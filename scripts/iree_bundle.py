"""Builds IREE candidates on one machine, and times them on another that has only the runtime.

python scripts/iree_bundle.py build FOLDER --target sm_90   # needs iree-base-compiler, no GPU
python scripts/iree_bundle.py time FOLDER                   # needs iree-base-runtime and the GPU

`time` checks every candidate against NumPy, and exits 1 if one is wrong or fails.
"""

import argparse
import statistics
import sys
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from tiletune.backends import load_backend
from tiletune.backends.interface import CandidateError, Device
from tiletune.backends.iree.calls import FunctionCall, FunctionSignature
from tiletune.backends.iree.compiler import BINARY_NAME, describe_compiler
from tiletune.backends.iree.host import host_cpu_identity
from tiletune.backends.iree.loaded import IreeKernel, IreeProblem
from tiletune.backends.iree.operations import operation_program
from tiletune.common.errors import InputError, TiletuneError, UnavailableError
from tiletune.execution.child import Child, ChildDiedError, ChildTimeoutError
from tiletune.spaces.config import Config, format_config
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.iree.targets import compiled_target
from tiletune.spaces.operations import make_operation
from tiletune.spaces.outcomes import TIME_LABELS
from tiletune.spaces.targets import Target, find_target

MANIFEST = "bundle.json"
TIMEOUT_SECONDS = 300
# Operation, shape and dtype.
GPU_PROBLEMS = [
    "matmul:2048x2048x2048:f16",
    "matmul:1000x250x130:f32",
    "reduction:4096x4096:f32",
    "scatter:4096x1024:f32",
    "convolution:8x28x28x128x128:f16",
    "attention:8x1024x1024x64:f16",
]
CPU_PROBLEMS = [
    "matmul:128x1024x1024:f32",
    "reduction:1024x1024:f32",
    "scatter:512x1024:f32",
    "convolution:1x28x28x64x64:f32",
    "attention:2x256x256x64:f32",
]


class BundledProblem(BaseModel):
    """The first config is the compiler's own. Config i of problem p is in the folder `p/i`."""

    problem: str
    repeats: int = Field(ge=1)
    configs: list[Config] = Field(min_length=1)


class Bundle(BaseModel):
    target: str
    compiler: str
    host_cpu: str
    problems: list[BundledProblem] = Field(min_length=1)


def operation_of(problem: str):
    return make_operation(*problem.split(":", 2))


def build_problem(problem: str, target: Target, folder: Path, samples: int) -> BundledProblem:
    program = operation_program(operation_of(problem), target, for_timing=True)
    configs, binaries = [], set()
    for config in [program.default, *enumerate_legal(program.space).sample(samples)]:
        try:
            artifact = program.recipe(config).build()
        except CandidateError as error:
            if not configs:
                raise InputError(f"The compiler cannot build {problem}: {error.log}") from None
            print(f"left out {format_config(config)}: {error.status}", file=sys.stderr)
            continue
        if artifact.binary not in binaries:
            place = folder / str(len(configs))
            place.mkdir(parents=True, exist_ok=True)
            for name, contents in artifact.files.items():
                (place / name).write_bytes(contents)
            binaries.add(artifact.binary)
            configs.append(config)
    print(f"{problem}: {len(configs)} candidates")
    return BundledProblem(problem=problem, repeats=program.repeats, configs=configs)


def build_bundle(options: argparse.Namespace) -> int:
    target = compiled_target(find_target(options.target))
    problems = options.problems or (CPU_PROBLEMS if target.family == "cpu" else GPU_PROBLEMS)
    # A build that stops halfway must not leave the old manifest with new binaries.
    (options.folder / MANIFEST).unlink(missing_ok=True)
    bundle = Bundle(
        target=target.name,
        compiler=describe_compiler(),
        host_cpu=host_cpu_identity(),
        problems=[
            build_problem(problem, target, options.folder / str(index), options.samples)
            for index, problem in enumerate(problems)
        ],
    )
    (options.folder / MANIFEST).write_text(bundle.model_dump_json(indent=2), encoding="utf-8")
    return 0


def find_device(bundle: Bundle) -> Device:
    if bundle.target == "cpu" and bundle.host_cpu != host_cpu_identity():
        raise UnavailableError(f"The bundle was built for another CPU, {bundle.host_cpu}.")
    for device in load_backend("iree").devices():
        if compiled_target(device.target).name == bundle.target:
            return device
    raise UnavailableError(f"The IREE runtime finds no device for {bundle.target}.")


def time_problem(
    entry: BundledProblem, binaries: list[bytes], device: Device, rounds: int
) -> list[float | str]:
    """Each candidate's median in milliseconds, or what went wrong."""
    operation = operation_of(entry.problem)
    runner = IreeProblem(
        [FunctionCall(FunctionSignature(operation.buffers()), operation.case())], device
    )
    results: dict[int, float | str] = {}
    verified = {}
    for index, binary in enumerate(binaries):
        try:
            executable = IreeKernel(runner, binary, entry.repeats)
            executable.verify()
            verified[index] = executable
        except (CandidateError, RuntimeError, ValueError) as error:
            results[index] = str(error)
    # Taking turns spreads any drift of the clock over all candidates alike.
    turns = [[each.launch() for each in verified.values()] for _ in range(rounds)]
    results |= zip(verified, map(statistics.median, zip(*turns, strict=True)), strict=True)
    return [results[index] for index in range(len(binaries))]


def report(entry: BundledProblem, results: list[float | str]) -> None:
    print(f"\n{entry.problem}")
    default = results[0]
    for config, result in zip(entry.configs, results, strict=True):
        if isinstance(result, str):
            print(f"  FAILED {format_config(config)}\n    {result}")
        else:
            ratio = "" if isinstance(default, str) else f"{default / result:6.2f}x"
            print(f"  {result:9.4f} ms {ratio}  {format_config(config)}")


def time_bundle(options: argparse.Namespace) -> int:
    manifest = options.folder / MANIFEST
    try:
        bundle = Bundle.model_validate_json(manifest.read_text(encoding="utf-8-sig"))
    except (ValidationError, UnicodeError) as error:
        raise InputError(f"{manifest} is not as `build` wrote it: {error}") from None
    device = find_device(bundle)
    print(f"Built for {bundle.target} by {bundle.compiler}.")
    print(f"{device.name}, {device.driver}: {TIME_LABELS[device.kind]}, warm cache.")
    failures = 0
    for index, entry in enumerate(bundle.problems):
        places = (options.folder / str(index) / str(each) for each in range(len(entry.configs)))
        arguments = entry, [(place / BINARY_NAME).read_bytes() for place in places], device
        # A fault on a GPU spoils its process, so each problem has one of its own.
        with Child() as child:
            try:
                results = child.call(
                    time_problem, *arguments, max(options.rounds, 1), timeout=TIMEOUT_SECONDS
                )
            except (ChildDiedError, ChildTimeoutError, CandidateError) as error:
                results = [f"the problem's process failed: {error}"] * len(entry.configs)
        report(entry, results)
        failures += sum(isinstance(result, str) for result in results)
    return 1 if failures else 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    build, time = commands.add_parser("build"), commands.add_parser("time")
    for command, run in ((build, build_bundle), (time, time_bundle)):
        command.add_argument("folder", type=Path)
        command.set_defaults(run=run)
    build.add_argument("--target", required=True)
    build.add_argument("--problems", nargs="+", metavar="OPERATION:SHAPE:DTYPE")
    build.add_argument("--samples", type=int, default=8, help="configs beside the default")
    time.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    try:
        return options.run(options)
    except (TiletuneError, OSError) as error:
        print(error, file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
