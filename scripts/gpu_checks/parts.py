"""The checks of each part. On the emulator they are a rehearsal, with small sizes and budgets."""

import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from gpu_checks import correctness, energy, moe, speed, triton_race, tuning
from gpu_checks.problems import Problem, every_problem
from gpu_checks.running import SCRIPTS, Check, Part, calling
from tiletune.backends import load_backend
from tiletune.backends.cuda import libcuda
from tiletune.backends.interface import Device
from tiletune.common.errors import TiletuneError
from tiletune.execution.child import Child

_SEARCH_SECONDS = 25
_SMALL_SEARCH = 12
# Containers often have NVIDIA's OpenCL library without the file that registers it.
_NVIDIA_OPENCL = {"OCL_ICD_VENDORS": "libnvidia-opencl.so.1"}
# PyTorch's idle threads spin, and would take the emulator's cores.
_TRITON_ON_THE_EMULATOR = {"TILETUNE_EMULATOR_TRITON": "1", "OMP_NUM_THREADS": "1"}
# The kernel with a bug for each tool, and what the tool prints when it finds it.
_PLANTED = {
    "memcheck": ("write_past_the_end", "Invalid __global__ write"),
    "racecheck": ("miss_a_barrier", "Race reported"),
}


@dataclass(frozen=True)
class Options:
    device: Device
    db: str
    jobs: int
    iree_bundle: Path | None

    @property
    def on_gpu(self) -> bool:
        return self.device.kind == "gpu"

    def search(self, device: Device, **limit: object) -> dict[str, object]:
        rehearsal = {"budget": 1, "cache": "warm"}
        return {"device": device.id, "db": self.db} | (limit if self.on_gpu else rehearsal)


def _verifications(
    device: Device, environment: Mapping[str, str], *, under: Sequence[str] = ()
) -> list[Check]:
    verify = partial(calling, correctness.verify, device_id=device.id, bare=bool(under))
    return [
        Check(str(each), [*under, *verify(problem=each)], environment=environment)
        for each in every_problem()
    ]


def launcher_part(launcher: str, options: Options) -> Part:
    if launcher == "pycuda" and not find_spec("pycuda"):
        return Part(skipped="PyCUDA is not installed; scripts/build_pycuda builds it")
    environment = {"TILETUNE_CUDA_LAUNCHER": launcher}
    return Part(_verifications(options.device, environment), options.jobs)


def sanitizer_part(tool: str, options: Options) -> Part:
    folders = os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"])
    sanitizer = shutil.which("compute-sanitizer", path=folders)
    if not sanitizer:
        return Part(skipped="compute-sanitizer is not on PATH")
    # Looking up what the driver lacks gives errors that are no fault, and a real one fails anyway.
    under = [sanitizer, "--tool", tool, "--error-exitcode", "9", "--report-api-errors", "no"]
    under += ["--padding", "4096"] if tool == "memcheck" else []
    kernel, finding = _PLANTED[tool]
    planted = calling(correctness.run_planted_bug, kernel=kernel, device_id=options.device.id)
    control = Check("a planted bug", [*under, *planted], must_print=finding)
    return Part([control, *_verifications(options.device, {}, under=under)], options.jobs)


def user_kernel_part(options: Options) -> Part:
    settings = options.search(options.device, budget=_SMALL_SEARCH)
    return Part(
        [
            Check(each, calling(tuning.tune_user_kernel, library=each, **settings), 200)
            for each in ("cub", "cooperative_groups")
        ]
    )


def tensor_map_part(options: Options) -> Part:
    if int(options.device.target.name.removeprefix("sm_")) < 90:
        return Part(skipped="tensor maps need sm_90 or later")
    settings = options.search(options.device, budget=_SMALL_SEARCH)
    return Part(
        [
            Check(each, calling(tuning.tune_tensor_maps, kernel=each, **settings), 200)
            for each in ("add_columns", "add_columns_by_pointer")
        ]
    )


def speed_part(aims: Sequence[speed.Aim], options: Options) -> Part:
    settings = options.search(options.device, time=_SEARCH_SECONDS)
    checks = []
    for large, rehearsal_shape, aim in aims:
        problem = large if options.on_gpu else large._replace(shape=rehearsal_shape)
        command = calling(speed.compare, problem=problem, aim=aim, **settings)
        checks.append(Check(str(problem), command, 180))
    return Part(checks)


def energy_part(options: Options) -> Part:
    if reason := energy.missing_counter(options.device):
        return Part(skipped=reason)
    shapes = ("2048x2048x2048", "8192x8192") if options.on_gpu else ("32x32x32", "8x256")
    settings = options.search(options.device, budget=_SMALL_SEARCH)
    checks = [Check("the counter", calling(energy.watch_counter, device=options.device.id))]
    for each in (Problem("matmul", shapes[0], "f16"), Problem("reduction", shapes[1], "f32")):
        command = calling(energy.tune_for_energy, problem=each, **settings)
        checks.append(Check(f"tune {each}", command, 200))
    return Part(checks)


def _same_gpu(backend: str, options: Options, environment: Mapping[str, str]) -> Device | str:
    """The GPU under another backend, or why it is not there. A rehearsal takes the CPU."""
    try:
        with Child(environment) as child:
            listed = child.call(lambda: load_backend(backend).devices(), timeout=60)
            reasons = child.call(lambda: load_backend(backend).passed_over(), timeout=60)
    except TiletuneError as error:
        return str(error)
    if not options.on_gpu:
        return listed[-1]
    for device in listed:
        if device.uid == options.device.uid:
            return device
    others = ", ".join(f"{each.name} ({each.uid})" for each in listed)
    return " ".join([f"{backend} lists {others}, and not {options.device.uid}.", *reasons])


def _searches(options: Options, device: Device, environment: Mapping[str, str]) -> list[Check]:
    shapes = ("1024x1024x1024", "4096x4096") if options.on_gpu else ("32x32x32", "8x256")
    settings = options.search(device, budget=_SMALL_SEARCH)
    return [
        Check(
            f"tune {each}", calling(tuning.tune_problem, problem=each, **settings), 200, environment
        )
        for each in (Problem("matmul", shapes[0], "f32"), Problem("reduction", shapes[1], "f32"))
    ]


def opencl_part(searches: bool, options: Options) -> Part:
    reasons = []
    for environment in ({}, _NVIDIA_OPENCL):
        found = _same_gpu("opencl", options, environment)
        if isinstance(found, str):
            reasons.append(found)
        elif searches:
            return Part(_searches(options, found, environment))
        else:
            return Part(_verifications(found, environment), options.jobs)
    return Part(skipped=reasons[0])


def iree_part(options: Options) -> Part:
    environment = _with_unversioned_libcuda(SCRIPTS.parent / "build" / "libcuda-link")
    found = _same_gpu("iree", options, environment)
    if isinstance(found, str):
        return Part(skipped=found)
    checks = []
    # The emulator cannot run what IREE has built for a GPU.
    if options.iree_bundle and options.on_gpu:
        timing = [sys.executable, str(SCRIPTS / "iree_bundle.py"), "time", str(options.iree_bundle)]
        checks.append(Check("the bundle", timing, 300, environment))
    if find_spec("iree.compiler"):
        return Part([*checks, *_searches(options, found, environment)])
    return Part(checks, skipped="the searches, since the IREE compiler is not installed")


def triton_part(options: Options) -> Part:
    for module, name in (("torch", "PyTorch"), ("triton", "Triton")):
        if not find_spec(module):
            return Part(skipped=f"{name} is not installed")
    environment = {"TRITON_INTERPRET": "0", "TILETUNE_MODE": "tune"}
    found = _same_gpu("triton", options, environment) if options.on_gpu else options.device
    if isinstance(found, str):
        return Part(skipped=found)
    environment |= {} if options.on_gpu else _TRITON_ON_THE_EMULATOR
    compare = partial(calling, triton_race.compare, index=found.index, kind=found.kind)
    return Part([Check(e, compare(kernel=e), 450, environment) for e in ("matmul", "in-place")])


def moe_part(options: Options) -> Part:
    """A rehearsal runs under Triton's interpreter, with stand-ins for the engines' CUDA kernels."""
    if not (engines := [each for each in ("vllm", "sglang") if find_spec(each)]):
        return Part(skipped="neither vLLM nor SGLang is installed")
    environment = {"TRITON_INTERPRET": str(int(not options.on_gpu))}
    if options.on_gpu:
        # An engine names its files by the first GPU that it sees.
        index, visible = options.device.index, os.environ.get("CUDA_VISIBLE_DEVICES")
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[index] if visible else str(index)
    else:
        folders = (
            SCRIPTS.parent / "tests/stand_ins/engines",
            SCRIPTS,
            os.environ.get("PYTHONPATH", ""),
        )
        environment["PYTHONPATH"] = os.pathsep.join(map(str, folders))
    tune = partial(calling, moe.tune_and_serve, on_gpu=options.on_gpu, db=options.db)
    return Part(
        [
            Check(f"{engine} {model}", tune(engine=engine, model=model), 450, environment)
            for engine in engines
            for model in moe.MODELS
        ]
    )


def _with_unversioned_libcuda(folder: Path) -> dict[str, str]:
    """IREE loads libcuda.so, and containers often have only libcuda.so.1."""
    folder.mkdir(parents=True, exist_ok=True)
    link = folder / "libcuda.so"
    link.unlink(missing_ok=True)
    link.symlink_to(libcuda.library_path())
    folders = filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(folder)])
    return {"LD_LIBRARY_PATH": os.pathsep.join(folders)}


PARTS: dict[str, Callable[[Options], Part]] = {
    "bindings": partial(launcher_part, "bindings"),
    "pycuda": partial(launcher_part, "pycuda"),
    "user-kernels": user_kernel_part,
    "tensor-maps": tensor_map_part,
    "bandwidth": partial(speed_part, speed.BANDWIDTH),
    "matmul": partial(speed_part, speed.MATMUL),
    "energy": energy_part,
    "memcheck": partial(sanitizer_part, "memcheck"),
    "racecheck": partial(sanitizer_part, "racecheck"),
    "opencl": partial(opencl_part, False),
    "opencl-search": partial(opencl_part, True),
    "iree": iree_part,
    "triton": triton_part,
    "moe": moe_part,
}
