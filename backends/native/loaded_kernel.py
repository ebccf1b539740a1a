"""One candidate, loaded on a device beside a problem's buffers."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tiletune.backends.interface import Artifact, CandidateError, LoadedKernel, wrong_result
from tiletune.backends.native.guards import GuardedBuffer
from tiletune.backends.native.storage import Storage
from tiletune.backends.native.toolchain import Module, Queue
from tiletune.spaces.config_data import Judgement
from tiletune.spaces.dtypes import Array
from tiletune.spaces.outcomes import Mismatch, Status
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import KernelPlan, LocalMemory

# On every NVIDIA GPU since Maxwell, but for some Tegra chips.
_REGISTERS_PER_WORKGROUP = 65536


class NativeKernel(LoadedKernel):
    def __init__(
        self,
        queue: Queue,
        storages: Sequence[Storage],
        plan: KernelPlan,
        artifact: Artifact,
        target: Target,
        shared_poison: Callable[[], Module] | None,
        judge: Callable[[Callable[[str], Array]], Judgement] | None = None,
    ) -> None:
        self._storages, self._judge = storages, judge
        # Most launches repeat an earlier output bit for bit, and need no second judgement.
        self._accepted: set[object] = set()
        self._metrics: Mapping[str, float] = {}
        self._token = object()
        self._scratch = {each.name: GuardedBuffer(queue, each) for each in plan.scratch}
        self._buffers = {n: e for each in storages for n, e in each.buffers.items()} | self._scratch
        regions = {name: guarded.region for name, guarded in self._buffers.items()}
        require_within_limits(artifact.resources, plan, target)
        self._module = queue.load(artifact, plan.launches, regions)
        require_within_limits(self._module.resources, plan, target)
        is_used = _uses_shared_memory({**artifact.resources, **self._module.resources}, plan)
        self._shared_poison = shared_poison if is_used else None
        # With the registers, it gives the occupancy. Launches of several sizes have no one figure.
        sizes = {int(math.prod(each.workgroup)) for each in plan.launches}
        has_one = len(sizes) == 1 and "registers" in artifact.resources
        self._threads = {"threads": sizes.pop()} if has_one else {}

    def resources(self) -> Mapping[str, int]:
        return {**self._module.resources, **self._threads}

    def metrics(self) -> Mapping[str, float]:
        return self._metrics

    def outputs(self) -> dict[str, Array]:
        written = (n for n, e in self._buffers.items() if e.buffer.role in ("output", "inout"))
        return {name: self._read(name) for name in written}

    def _read(self, name: str) -> Array:
        guarded = self._buffers[name]
        return guarded.buffer.as_given(guarded.read())

    def launch(self) -> float:
        for storage in self._storages:
            storage.launchers.add(self._token)
        return self._module.run(self._reset)

    def launch_repeatedly(self, count: int) -> None:
        for _ in range(count - 1):
            self._reset()
            self._module.enqueue()
        self.launch()

    def _reset(self) -> None:
        for storage in self._storages:
            storage.reset_in_place_buffers()

    def _restore_inputs(self) -> list[str]:
        return [name for storage in self._storages for name in storage.restore_inputs()]

    def verify(self) -> None:
        self._check(compare_inputs=True)

    def checked_launch(self) -> tuple[float, tuple[int, ...]]:
        return self._check(compare_inputs=False)

    def _check(self, *, compare_inputs: bool) -> tuple[float, tuple[int, ...]]:
        milliseconds, checksums, fault = self._run_and_compare()
        if fault or compare_inputs:
            has_run_alone = all(len(each.launchers) == 1 for each in self._storages)
            changed = self._restore_inputs()
            if changed and not has_run_alone:
                milliseconds, checksums, fault = self._run_and_compare()
                changed = self._restore_inputs()
            if changed:
                stray = Mismatch(kind="stray", output=changed[0], where="to its input")
                fault = wrong_result(stray)
        if fault:
            raise fault
        return milliseconds, checksums

    def run_unjudged(self) -> None:
        """For the default config, on inputs that have no answer yet."""
        self._run_onto_poison()
        for name in self._restore_inputs():
            raise wrong_result(Mismatch(kind="stray", output=name, where="to its input"))

    def _run_onto_poison(self) -> float:
        for storage in self._storages:
            storage.poison_outputs()
        for guarded in self._scratch.values():
            guarded.write(np.full(guarded.region.nbytes, 0xFF, np.uint8))
        if self._shared_poison:
            self._shared_poison().enqueue()
        milliseconds = self.launch()
        self.check_guards()
        return milliseconds

    def _run_and_compare(self) -> tuple[float, tuple[int, ...], CandidateError | None]:
        milliseconds = self._run_onto_poison()
        checksums: tuple[int, ...] = ()
        for storage in self._storages:
            found, fault = storage.check_outputs()
            if fault:
                return milliseconds, (), fault
            checksums += found + (storage.unexpected_checksums() if self._judge else ())
        return milliseconds, checksums, self._judges_fault(checksums)

    def _judges_fault(self, checksums: tuple[int, ...]) -> CandidateError | None:
        seen = checksums, *(each.contents for each in self._storages)
        if self._judge is None or seen in self._accepted:
            return None
        judgement = self._judge(self._read)
        # The first launch is on the timing inputs.
        self._metrics = self._metrics or judgement.metrics
        if judgement.fault is None:
            self._accepted.add(seen)
            return None
        return CandidateError(Status.WRONG_RESULT, judgement.fault)

    def check_guards(self) -> None:
        for guarded in self._buffers.values():
            if stray := guarded.stray_write():
                # A stray write may also have damaged other memory, so the process is replaced.
                raise wrong_result(stray, corrupts=True)


def _uses_shared_memory(resources: Mapping[str, int], plan: KernelPlan) -> bool:
    return bool(resources.get("shared_bytes")) or any(
        launch.shared_bytes or any(isinstance(each, LocalMemory) for each in launch.arguments)
        for launch in plan.launches
    )


def require_within_limits(resources: Mapping[str, int], plan: KernelPlan, target: Target) -> None:
    """Checks the compiled kernel's resources against the target's limits.

    Rules see only what a config declares, and some drivers launch whatever they are given. The
    reported resources are the largest of any kernel in the plan, so they are compared with its
    smallest launch, which cannot reject a valid plan.
    """
    # The reported shared memory already includes the largest launch's dynamic part.
    dynamic_bytes = [each.shared_bytes for each in plan.launches]
    shared_bytes = resources.get("shared_bytes", 0) - max(dynamic_bytes) + min(dynamic_bytes)
    threads = min(math.prod(each.workgroup) for each in plan.launches)
    # AMD's compiler keeps within the registers that the kernel's launch bounds leave it.
    registers = 0 if target.family == "amd" else resources.get("registers", 0) * threads
    for limit, used, allowed, unit in (
        ("max_shared_memory", shared_bytes, target.max_shared_bytes, "bytes of shared memory"),
        ("max_registers", registers, _REGISTERS_PER_WORKGROUP, "registers"),
    ):
        if used > allowed:
            raise CandidateError(
                Status.COMPILE_FAILED,
                f"{limit}: a workgroup uses {used:,} {unit}, and {target.name} has {allowed:,}.",
            )
