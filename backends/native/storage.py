"""A problem's buffers on a device: fills them before a launch, and checks them after it."""

import copy
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from tiletune.backends import memory
from tiletune.backends.answers import ExpectedOutput
from tiletune.backends.interface import CandidateError, Device
from tiletune.backends.native.guards import GuardedBuffer
from tiletune.backends.native.inspectors import DeviceInspector, Inspector
from tiletune.backends.native.toolchain import Queue, Toolchain
from tiletune.spaces.config_data import OwnArrays
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.other_inputs import HIGH_POISON, LOW_POISON, extreme_poison
from tiletune.spaces.verification import Expected, as_bytes
from tiletune.spaces.workload import Buffer

# Below this size, reading a buffer back costs less over a search than building a kernel for it.
ON_DEVICE_BYTES = 4 << 20


class BufferContents:
    """What the buffers hold before a launch, and must hold after it. Outputs start as poison."""

    # HIGH_POISON or LOW_POISON, if that surrounds the float buffers in place of NaN. A maximum
    # that reads past the end of a buffer swallows NaN, and not these.
    canary: str | None = None

    def __init__(
        self,
        buffers: Sequence[Buffer],
        given: Mapping[str, Array],
        expected: Mapping[str, Expected],
    ) -> None:
        self.answers = {
            each.name: ExpectedOutput(each.name, expected[each.name], each.dtype)
            for each in buffers
            if each.name in expected
        }
        self.before = dict(given) | {
            each.name: self.answers[each.name].poison
            for each in buffers
            if each.role == "output" and each.name in expected
        }

    @property
    def expected(self) -> dict[str, Expected]:
        return {name: each.expected for name, each in self.answers.items()}

    def with_poison(self, kind: str, arrays: Mapping[str, Array]) -> Self:
        changed = copy.copy(self)
        changed.before, changed.canary = self.before | dict(arrays), kind
        return changed


class Storage:
    def __init__(
        self, buffers: Sequence[Buffer], toolchain: Toolchain, queue: Queue, device: Device
    ) -> None:
        self._queue = queue
        self.buffers = {each.name: GuardedBuffer(queue, each) for each in buffers}
        large = [each for each in buffers if each.nbytes >= ON_DEVICE_BYTES]
        if not memory.has_room_for_checks(buffers, large, device):
            large = []
        self._inspectors = {
            name: DeviceInspector(guarded, toolchain, queue, device)
            if guarded.buffer in large
            else Inspector(guarded)
            for name, guarded in self.buffers.items()
        }
        # A copy on the device restores a buffer far sooner than a write from the host.
        self._copies = {
            each.name: queue.allocate(each.nbytes)
            for each in buffers
            if each.role == "inout" or (each.role == "output" and each in large)
        }
        self._input_checksums: dict[str, int] = {}
        self.contents = BufferContents((), {}, {})
        # Identifies the candidates that have run since the inputs were last checked for changes.
        self.launchers: set[object] = set()

    def _named(self, role: str) -> list[str]:
        return [name for name, each in self.buffers.items() if each.buffer.role == role]

    def use(self, contents: BufferContents) -> None:
        if contents.canary != self.contents.canary:
            self._set_canaries(contents.canary)
        earlier, self.contents = self.contents.before, contents
        for name, array in contents.before.items():
            if array is earlier.get(name):
                continue
            if name in self._copies:
                self._queue.write(self._copies[name], as_bytes(array))
            elif name in self._named("input"):
                self._write_input(name)

    def _set_canaries(self, kind: str | None) -> None:
        # An integer may be an index that is loaded ahead, and an extreme one would fault.
        for each in self.buffers.values():
            if is_float(each.buffer.dtype):
                each.set_canary(extreme_poison(kind, each.buffer.dtype) if kind else None)

    def _write_input(self, name: str) -> None:
        self.buffers[name].write(self.contents.before[name])
        self._input_checksums[name] = self._inspectors[name].inspect(None)[0]

    def poison_outputs(self) -> None:
        for name in self._named("output"):
            if name in self._copies:
                self._queue.copy(self.buffers[name].region, self._copies[name])
            elif name in self.contents.before:
                self.buffers[name].write(self.contents.before[name])

    def reset_in_place_buffers(self) -> None:
        for name in self._named("inout"):
            self._queue.copy(self.buffers[name].region, self._copies[name])

    def restore_inputs(self) -> list[str]:
        """Writes again the inputs that have changed, and returns their names."""
        changed = [
            name
            for name, expected in self._input_checksums.items()
            if self._inspectors[name].inspect(None)[0] != expected
        ]
        for name in changed:
            self._write_input(name)
        self.launchers.clear()
        return changed

    def unexpected_checksums(self) -> tuple[int, ...]:
        """Of the written buffers that `check_outputs` has no answer for."""
        written = (*self._named("output"), *self._named("inout"))
        names = (name for name in written if name not in self.contents.answers)
        return tuple(self._inspectors[name].inspect(None)[0] for name in names)

    def check_outputs(self) -> tuple[tuple[int, ...], CandidateError | None]:
        """The outputs' checksums, and how the first wrong one is wrong."""
        checksums = []
        for name, answer in self.contents.answers.items():
            found, fault = self._inspectors[name].inspect(answer)
            if fault:
                return (), fault
            checksums.append(found)
        return tuple(checksums), None


class OwnStorage(Storage):
    """The buffers that only some configs have."""

    def __init__(self, own: OwnArrays, toolchain: Toolchain, queue: Queue, device: Device) -> None:
        super().__init__(own.buffers, toolchain, queue, device)
        self._usual = BufferContents(own.buffers, own.case.inputs, own.case.expected)
        self._outputs = [each for each in own.buffers if each.role == "output"]
        self.use(self._usual)

    def use_inputs(self, kind: str | None) -> None:
        """Of the other sets of inputs, only the poisons can be made without the reference."""
        if kind not in (HIGH_POISON, LOW_POISON):
            self.use(self._usual)
            return
        fills = {e.name: np.full(e.shape, extreme_poison(kind, e.dtype)) for e in self._outputs}
        self.use(self._usual.with_poison(kind, fills))
