"""The devices that Triton launches on: the GPUs that PyTorch sees, or the interpreter."""

from dataclasses import replace
from subprocess import CalledProcessError
from typing import Any

from tiletune.backends.amd import amd_uid
from tiletune.backends.interface import Device
from tiletune.common.errors import UnavailableError
from tiletune.spaces.outcomes import device_kind
from tiletune.spaces.targets import TARGETS, Target, gfx_target, nvidia_target

INTERPRETER = Device(
    backend="triton",
    index=0,
    name="Triton interpreter",
    kind="emulated",
    driver="interpreter",
    target=TARGETS["cpu"],
    is_interpreter=True,
)
UNRELIABLE_BF16 = "Triton's interpreter computes bfloat16 wrongly, so it cannot check a config."
_WITHOUT_GPU = "Without a GPU, set TRITON_INTERPRET=1 to use Triton's interpreter."


def active_driver() -> Any:
    import triton

    return triton.runtime.driver.active


def list_devices() -> list[Device]:
    try:
        import torch  # noqa: F401
        import triton
    except ModuleNotFoundError as error:
        raise UnavailableError(
            "Triton's kernels need PyTorch and the extra `triton`. "
            f"From a clone of tiletune, run: pip install torch '.[triton]' ({error})"
        ) from None
    if triton.knobs.runtime.interpret:
        return [INTERPRETER]
    try:
        count = active_driver().get_device_interface().device_count()
    except RuntimeError as error:
        raise UnavailableError(f"Triton finds no GPU. {_WITHOUT_GPU} ({error})") from None
    # Triton builds its loader with the C compiler, and asserts that it finds libcuda.
    except (AssertionError, CalledProcessError, ImportError, OSError) as error:
        raise UnavailableError(
            "Triton cannot set up its driver, which takes a C compiler, Python's headers and the "
            f"GPU's own library. ({error})"
        ) from None
    if not count:
        raise UnavailableError(f"PyTorch sees no GPU. {_WITHOUT_GPU}")
    return [describe_gpu(index) for index in range(count)]


def current_device(*, is_interpreted: bool) -> Device:
    return INTERPRETER if is_interpreted else describe_gpu(active_driver().get_current_device())


def amd_target(architecture: str, lanes: int) -> Target:
    return replace(gfx_target(architecture), subgroup_size=lanes)


def describe_gpu(index: int) -> Device:
    """It makes no context, which would take memory on a GPU that the caller does not use."""
    driver = active_driver()
    family = driver.get_current_target().backend
    if family not in ("cuda", "hip"):
        raise UnavailableError(f"tiletune knows NVIDIA's and AMD's GPUs, and not {family}.")
    gpu = driver.get_device_interface().get_device_properties(index)
    limits = driver.utils.get_device_properties(index)
    uid = f"GPU-{gpu.uuid}"
    if family == "cuda":
        target = nvidia_target(gpu.major, gpu.minor)
    else:
        target = amd_target(gpu.gcnArchName, limits["warpSize"])
    return Device(
        backend="triton",
        index=index,
        name=gpu.name,
        kind=device_kind(gpu.name),
        # Triton brings its own assembler, so the driver's version does not change a binary.
        driver=family,
        target=replace(
            target,
            compute_units=limits["multiprocessor_count"],
            max_shared_bytes=limits["max_shared_mem"],
        ),
        uid=uid if family == "cuda" else amd_uid(uid, index),
        memory_bytes=gpu.total_memory,
    )
