"""Learns from one config's launches what a kernel writes, and what the right answer is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tiletune.backends.triton.call import Checking, argument_name
from tiletune.backends.triton.comparing import (
    Part,
    Tolerance,
    as_bits,
    disagreement,
    parts_of,
    same_bytes,
    tolerance_for,
)
from tiletune.backends.triton.copies import Copies
from tiletune.backends.triton.tensors import View
from tiletune.common.errors import InputError

_EXACT = Tolerance(0.0, 0.0)


@dataclass(frozen=True)
class ReferenceRun:
    """What the reference returned, or else the memory as it left it."""

    returned: Any = None
    memory: Sequence[Any] = ()


class Answer:
    """`memory` is how each region must be after a launch: at first, as the baseline left it."""

    def __init__(
        self,
        copies: Copies,
        arguments: Mapping[str, View],
        checking: Checking,
        precisions: Sequence[str],
    ) -> None:
        self._copies, self._arguments = copies, arguments
        self._checking, self._precisions = checking, precisions
        self._parts = parts_of(copies.regions, arguments)
        self.memory = list(copies.start)
        # The regions that a launch changes, and that must be restored before the next.
        self.written: set[int] = set()
        self._overwritten: dict[Part, Any] = {}
        self._ignored: dict[Part, Any] = {}
        self._tolerances: dict[Part, Tolerance] = {}
        self._take(copies.work)

    def _take(self, memory: Sequence[Any]) -> None:
        start = self._copies.start
        for number, each in enumerate(memory):
            is_changed = not same_bytes(each, start[number])
            self.memory[number] = each.clone() if is_changed else start[number]
            self.written |= {number} if is_changed else set()
        for part in self._parts:
            self._set_tolerance(part)

    def _touched(self, part: Part) -> Any:
        changed = as_bits(part.of(self.memory)) != as_bits(part.of(self._copies.start))
        return changed | self._overwritten[part] if part in self._overwritten else changed

    def _set_tolerance(self, part: Part) -> None:
        if part.region in self.written:
            wanted = part.of(self.memory)
            written = as_bits(wanted)[self._touched(part)].view(wanted.dtype)
            self._tolerances[part] = tolerance_for(written, self._checking, self._precisions)

    def mismatch(self) -> str | None:
        """How the copies differ from the answer. None if they do not."""
        for part in self._parts:
            got, wanted = part.of(self._copies.work), part.of(self.memory)
            if same_bytes(got, wanted):
                continue
            wrong = self._tolerances.get(part, _EXACT).wrong(got, wanted)
            wrong = wrong & ~self._ignored[part] if part in self._ignored else wrong
            if found := disagreement(part, got, wanted, wrong):
                return str(found)
        return None

    def checksums(self) -> tuple[int, ...]:
        parts = (each for each in self._parts if each.region in self.written)
        return tuple(int(as_bits(each.of(self._copies.work)).sum()) for each in parts)

    def find_overwritten(self, launch: Callable[[], object]) -> None:
        """An output may hold the right answer already, since PyTorch reuses freed memory.

        So each float argument is filled with NaN in turn. If the answer stays the same, then the
        elements that lose their NaN are written and not read. Integers may be indices, and are
        left alone.
        """
        copies = self._copies
        for part in self._parts:
            got, wanted = part.of(copies.work), part.of(self.memory)
            if not got.is_floating_point() or got.itemsize == 1:
                continue
            copies.reset()
            got.fill_(torch.nan)
            launch()
            overwritten = ~got.isnan()
            got.copy_(torch.where(overwritten, got, wanted))
            if overwritten.any() and self.mismatch() is None:
                self._overwritten[part] = overwritten
                self.written.add(part.region)
                self._set_tolerance(part)
        copies.reset()

    def poison(self) -> None:
        """From now on, overwritten elements start as NaN."""
        start = self._copies.start
        for part, overwritten in self._overwritten.items():
            if self.memory[part.region] is start[part.region]:
                self.memory[part.region] = start[part.region].clone()
            # The caller may have zeroed an output on purpose, for configs that skip empty blocks.
            part.of(start).masked_fill_(overwritten & (part.of(start) != 0), torch.nan)

    def _mask(self, part: Part, view: View) -> Any:
        """The elements of a part that lie in a view."""
        marks = {part.region: torch.zeros_like(self.memory[part.region])}
        as_bits(self._copies.tensor(view, marks)).fill_(-1)
        return as_bits(part.of(marks)) != 0

    def written_arguments(self) -> list[str]:
        """Of two names for one tensor, the last, since outputs tend to follow inputs."""
        names = {}
        for name, view in self._arguments.items():
            parts = (e for e in self._parts if e.region == view.region and e.region in self.written)
            if any((self._touched(part) & self._mask(part, view)).any() for part in parts):
                names[view] = name
        return list(names.values())

    def follow(self, reference: ReferenceRun) -> None:
        """Puts the reference's outputs in place of the baseline's."""
        baselines = list(self.memory)
        returned = reference.returned
        self._take(reference.memory if returned is None else self._with_outputs(returned))
        # Where the baseline is wrong, a right config may write nothing, and would keep its NaN.
        for part, overwritten in self._overwritten.items():
            overwritten &= ~self._tolerances[part].wrong(part.of(baselines), part.of(self.memory))

    def _with_outputs(self, returned: Any) -> list[Any]:
        outputs, copies = self._by_name(returned), self._copies
        views = {name: self._arguments[name] for name in outputs}
        named = {view.region for view in views.values()}
        memory = [
            copies.start[number].clone() if number in named else each
            for number, each in enumerate(self.memory)
        ]
        for view in (self._arguments[name] for name in self.written_arguments()):
            if view.region in named and view not in views.values():
                copies.tensor(view, memory).copy_(copies.tensor(view, self.memory))
        for name, values in outputs.items():
            if values is None:
                self._ignore(views[name])
            else:
                _assign(name, copies.tensor(views[name], memory), values)
        return memory

    def _ignore(self, view: View) -> None:
        for part in (each for each in self._parts if each.region == view.region):
            self._ignored[part] = self._mask(part, view) | self._ignored.get(part, False)
            self.written.add(part.region)

    def _by_name(self, returned: Any) -> dict[str, Any]:
        if isinstance(returned, Mapping):
            names = list(self._arguments)
            return {argument_name(name, names): each for name, each in returned.items()}
        values = list(returned) if isinstance(returned, tuple | list) else [returned]
        written = self.written_arguments()
        if len(written) != len(values):
            raise InputError(
                f"The reference returns {len(values)} result{'s' * (len(values) != 1)}, and the "
                f"kernel writes {', '.join(written) or 'nothing'}. Return a dict by argument name."
            )
        return dict(zip(written, values, strict=True))


def _assign(name: str, output: Any, values: Any) -> None:
    try:
        output.copy_(torch.as_tensor(values).reshape(output.shape))
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"The reference's result does not fit {name}, of shape {list(output.shape)}. {error}"
        ) from None
