"""The devices that a function may run on: this machine's GPUs, and last its CPU."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tiletune.backends.cuda import libcuda
from tiletune.backends.interface import Device
from tiletune.backends.iree.host import host_cpu_name
from tiletune.backends.python.arrays import library
from tiletune.backends.python.binding import named_by
from tiletune.backends.python.inputs import ArgumentSet, make_arguments
from tiletune.backends.python.sending import Parcel
from tiletune.backends.python.workload import Subject
from tiletune.backends.triton.devices import INTERPRETER, amd_target
from tiletune.spaces.outcomes import device_kind
from tiletune.spaces.targets import TARGETS, Target

BACKEND_NAME = "python"
# It marks a process that calls the user's function.
IN_CHILD = "TILETUNE_IN_FUNCTION"
_AMD_DRIVER = Path("/dev/kfd")


def _is_interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


def _nvidia_gpus() -> list[Device]:
    return [
        Device(
            backend=BACKEND_NAME,
            index=gpu.ordinal,
            name=gpu.name,
            kind=device_kind(gpu.name),
            driver="CUDA {}.{}".format(*libcuda.driver_version()),
            target=gpu.target,
            uid=gpu.uid,
            memory_bytes=gpu.memory_bytes,
            free_bytes=libcuda.free_bytes(gpu),
        )
        for gpu in libcuda.gpus_if_any()
    ]


def _amd_gpus() -> list[Device]:
    if not _AMD_DRIVER.exists():
        return []
    try:
        import torch
    except ImportError:
        return []
    count = torch.cuda.device_count() if torch.version.hip else 0
    return [
        Device(
            backend=BACKEND_NAME,
            index=index,
            name=gpu.name,
            kind=device_kind(gpu.name),
            driver=f"HIP {torch.version.hip}",
            target=replace(
                amd_target(gpu.gcnArchName, gpu.warp_size), compute_units=gpu.multi_processor_count
            ),
            uid=f"GPU-{gpu.uuid}",
            memory_bytes=gpu.total_memory,
        )
        for index, gpu in enumerate(map(torch.cuda.get_device_properties, range(count)))
    ]


def list_devices() -> list[Device]:
    if _is_interpreting():
        return [replace(INTERPRETER, backend=BACKEND_NAME)]
    gpus = _nvidia_gpus() or _amd_gpus()
    host = Device(
        backend=BACKEND_NAME,
        index=len(gpus),
        name=host_cpu_name(),
        kind="cpu",
        driver="Python {}.{}".format(*sys.version_info),
        target=TARGETS["cpu"],
    )
    return [*gpus, host]


def devices_for(parcel: Parcel[Subject]) -> list[Device]:
    """Arguments that are not told the device show by where they lie which one they are for."""
    *gpus, host = list_devices()
    if not gpus:
        return [host]
    os.environ |= {IN_CHILD: "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    subject = parcel.open()
    if callable(subject.arguments) and "device" in named_by(subject.arguments):
        return [*gpus, host]
    arrays = ArgumentSet(make_arguments(subject, "cuda", seed=0)).arrays.values()
    return [*gpus, host] if any(library(each).is_on_gpu(each) for each in arrays) else [host]


def device_argument(target: Target) -> str:
    """As PyTorch calls it. The child sees no GPU but its own."""
    return "cpu" if target.family == "cpu" else "cuda"


def environment_for(device: Device) -> Mapping[str, str]:
    variables = {
        IN_CHILD: "1",
        # A kernel of the drop-in's must not begin a search of its own.
        "TILETUNE_MODE": "serve",
        # Other children have one thread. This one has as many as the user's program.
        "OPENBLAS_NUM_THREADS": os.environ.get("OPENBLAS_NUM_THREADS", ""),
    }
    if device.target.family == "cpu":
        return variables | {"JAX_PLATFORMS": "cpu"}
    is_hip = device.target.family == "amd" and "HIP_VISIBLE_DEVICES" in os.environ
    name = "HIP_VISIBLE_DEVICES" if is_hip else "CUDA_VISIBLE_DEVICES"
    visible = os.environ.get(name)
    own = visible.split(",")[device.index] if visible else str(device.index)
    return variables | {name: own, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
