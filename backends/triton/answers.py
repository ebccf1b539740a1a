"""Learns from one config's launches what a kernel writes, and what the right answer is."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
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
    typical_magnitude,
)
from tiletune.backends.triton.copies import Copies
from tiletune.backends.triton.tensors import View
from tiletune.common.errors import InputError

_EXACT = Tolerance(0.0, 0.0)
# An output is taken for sums if an input has this many elements for each of its own.
_FEWEST_TERMS = 16
_ROUNDINGS = 8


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
        self.parts = parts_of(copies.regions, arguments)
        self.memory = list(copies.start)
        # The regions that a launch changes, and that must be restored before the next.
        self.written: set[int] = set()
        self._overwritten: dict[Part, Any] = {}
        self._ignored: dict[Part, Any] = {}
        self._tolerances: dict[Part, Tolerance] = {}
        self._noise: dict[Part, float] = {}
        self._take(copies.work)

    def _take(self, memory: Sequence[Any]) -> None:
        start = self._copies.start
        for number, each in enumerate(memory):
            is_changed = not same_bytes(each, start[number])
            self.memory[number] = each.clone() if is_changed else start[number]
            self.written |= {number} if is_changed else set()
        for part in self.parts:
            self._set_tolerance(part)

    def _touched(self, part: Part) -> Any:
        changed = as_bits(part.of(self.memory)) != as_bits(part.of(self._copies.start))
        return changed | self._overwritten[part] if part in self._overwritten else changed

    def _set_tolerance(self, part: Part) -> None:
        if part.region in self.written:
            wanted = part.of(self.memory)
            written = as_bits(wanted)[self._touched(part)].view(wanted.dtype)
            usual = tolerance_for(written, self._checking, self._precisions)
            self._tolerances[part] = replace(
                usual, atol=max(usual.atol, self._noise.get(part, 0.0))
            )

    def mismatch(self) -> str | None:
        """How the copies differ from the answer. None if they do not."""
        for part in self.parts:
            got, wanted = part.of(self._copies.work), part.of(self.memory)
            if same_bytes(got, wanted):
                continue
            wrong = self._tolerances.get(part, _EXACT).wrong(got, wanted)
            wrong = wrong & ~self._ignored[part] if part in self._ignored else wrong
            if found := disagreement(part, got, wanted, wrong):
                if (
                    part.has_gaps
                    and (wrong & ~self._touched(part) & ~part.covered(self._copies)).any()
                ):
                    return f"It writes outside {' and '.join(n for n, _ in part.arguments)}."
                return str(found)
        return None

    def checksums(self) -> tuple[int, ...]:
        parts = (each for each in self.parts if each.region in self.written)
        return tuple(int(as_bits(each.of(self._copies.work)).sum()) for each in parts)

    def find_overwritten(self, launch: Callable[[], object], *, integers: bool) -> None:
        """An output may hold the right answer already, since PyTorch reuses freed memory.

        So each float argument is filled with NaN in turn. If the answer stays the same, then the
        elements that lose their NaN are written and not read. An integer may be an index, so with
        `integers` only those arguments are tried that the kernel is seen to write.
        """
        copies = self._copies
        for part in self.parts:
            is_tried = integers and not part.of(copies.work).is_floating_point()
            if not (part.can_hold_poison(copies.work) or (is_tried and self._touched(part).any())):
                continue
            copies.reset()
            got, wanted = part.of(copies.work), part.of(self.memory)
            got.copy_(poison := _poison_for(wanted))
            launch()
            overwritten = (
                ~got.isnan() if got.is_floating_point() else as_bits(got) != as_bits(poison)
            )
            as_bits(got).copy_(torch.where(overwritten, as_bits(got), as_bits(wanted)))
            if overwritten.any() and self.mismatch() is None:
                self._overwritten[part] = overwritten
                self.written.add(part.region)
                self._set_tolerance(part)
        copies.reset()

    def allow_for_cancellation(self, launch: Callable[[], object]) -> None:
        """A sum rounds by the size of its terms, however small it comes out itself.

        That size shows in what the kernel makes of the inputs' magnitudes.
        """
        copies, checking = self._copies, self._checking
        floats = [each for each in self.parts if each.can_hold_poison(copies.start)]
        inputs = [each for each in floats if each.region not in self.written]
        if not inputs or (checking.atol, checking.rtol) != (None, None):
            return
        largest = max((each.of(copies.start) for each in inputs), key=len)
        counts = {e: int(self._touched(e).sum()) for e in floats if e.region in self.written}
        sums = {
            e: len(largest) / n for e, n in counts.items() if 0 < n * _FEWEST_TERMS <= len(largest)
        }
        if not sums:
            return
        copies.reset()
        for part in inputs:
            part.of(copies.work).abs_()
        launch()
        for part, terms in sums.items():
            got = part.of(copies.work)
            # The limit is for kernels that are no plain sum, such as one of exponentials.
            size = min(
                typical_magnitude(got[self._touched(part)]) / terms, typical_magnitude(largest)
            )
            epsilon = min(torch.finfo(got.dtype).eps, torch.finfo(torch.float32).eps)
            self._noise[part] = _ROUNDINGS * epsilon * size * math.sqrt(terms)
            self._set_tolerance(part)
        copies.reset()

    def poison(self) -> None:
        """From now on, overwritten elements start as NaN, or else as a wrong integer."""
        start = self._copies.start
        for part, overwritten in self._overwritten.items():
            if self.memory[part.region] is start[part.region]:
                self.memory[part.region] = start[part.region].clone()
            given, poison = part.of(start), _poison_for(part.of(self.memory))
            # The caller may have zeroed floats on purpose, for configs that skip empty blocks.
            chosen = overwritten & (given != 0) if given.is_floating_point() else overwritten
            as_bits(given).copy_(torch.where(chosen, as_bits(poison), as_bits(given)))

    def written_arguments(self) -> list[str]:
        """Of two names for one tensor, the last, since outputs tend to follow inputs."""
        names = {}
        for name, view in self._arguments.items():
            parts = (e for e in self.parts if e.region == view.region and e.region in self.written)
            if any(
                (self._touched(part) & part.covered(self._copies, [view])).any() for part in parts
            ):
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
        for part in (each for each in self.parts if each.region == view.region):
            self._ignored[part] = part.covered(self._copies, [view]) | self._ignored.get(
                part, False
            )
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


def _poison_for(wanted: Any) -> Any:
    """Integers stay close to the right ones, since the kernel may go on to use one as an index."""
    if wanted.is_floating_point():
        return torch.full_like(wanted, torch.nan)
    return (as_bits(wanted) ^ 1).view(wanted.dtype)


def _assign(name: str, output: Any, values: Any) -> None:
    try:
        output.copy_(torch.as_tensor(values).reshape(output.shape))
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"The reference's result does not fit {name}, of shape {list(output.shape)}. {error}"
        ) from None
