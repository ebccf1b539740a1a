"""The buffers that only some configs have, each set for as long as a loaded candidate uses it."""

from weakref import WeakValueDictionary

import numpy as np

from tiletune.backends.answers import ExpectedOutput
from tiletune.backends.interface import Device
from tiletune.backends.native.storage import BufferContents, Storage
from tiletune.backends.native.toolchain import Queue, Toolchain
from tiletune.spaces.config_data import OwnArrays
from tiletune.spaces.other_inputs import HIGH_POISON, LOW_POISON, extreme_poison


class OwnStorage(Storage):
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


class OwnStorages:
    def __init__(self, toolchain: Toolchain, queue: Queue, device: Device) -> None:
        self._place = toolchain, queue, device
        self._by_key: WeakValueDictionary[str, OwnStorage] = WeakValueDictionary()

    def of(self, own: OwnArrays) -> OwnStorage:
        if (storage := self._by_key.get(own.key)) is None:
            storage = self._by_key[own.key] = OwnStorage(own, *self._place)
        return storage

    @property
    def answers(self) -> list[ExpectedOutput]:
        return [e for storage in self._by_key.values() for e in storage.contents.answers.values()]

    def use_inputs(self, kind: str | None) -> None:
        for storage in list(self._by_key.values()):
            storage.use_inputs(kind)
