"""The `iree` backend."""

from typing import Protocol, runtime_checkable

from tiletune.backends.interface import CacheMode, Device, Program
from tiletune.backends.iree.devices import list_devices, passed_over
from tiletune.backends.iree.operations import is_builtin, operation_program
from tiletune.spaces.iree.targets import compiled_target, is_supported
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import Workload


@runtime_checkable
class IreeWorkload(Protocol):
    """A workload that brings its own MLIR, such as one dispatch of a model."""

    def iree_program(self, target: Target, device: Device | None) -> Program: ...


class IreeBackend:
    isolated = True
    cache_modes: tuple[CacheMode, ...] = ("warm",)

    def accepts(self, workload: Workload) -> bool:
        return isinstance(workload, IreeWorkload) or is_builtin(workload)

    def builds_for(self, target: Target) -> bool:
        return is_supported(target)

    def devices(self) -> list[Device]:
        return list_devices()

    def passed_over(self) -> list[str]:
        return passed_over()

    def program(self, workload: Workload, target: Target, device: Device | None) -> Program:
        compiled = compiled_target(target)
        if isinstance(workload, IreeWorkload):
            return workload.iree_program(compiled, device)
        return operation_program(workload, compiled, for_timing=device is not None)


BACKEND = IreeBackend()
