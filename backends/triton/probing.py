"""Changes the copies where the caller's data would hide a wrong config.

A kernel's domain is unknown, so each change stays only if the baseline shows that it is harmless.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tiletune.backends.triton.comparing import Part, as_bits, same_bytes
from tiletune.backends.triton.copies import Copies

_FEWEST_ELEMENTS = 8
# Powers of two, which half precision holds.
_WIDE_EXPONENTS = -4, 8
_BETWEEN_VIEWS = 0.6171875


class Prober:
    """Each method says whether it has changed what the copies start as."""

    def __init__(self, copies: Copies, parts: Sequence[Part], launch: Callable[[], object]) -> None:
        self._copies, self._launch = copies, launch
        self._floats = [each for each in parts if each.can_hold_poison(copies.start)]

    def _run(self) -> list[Any]:
        self._copies.reset()
        self._launch()
        return [each.clone() for each in self._copies.work]

    def _uniform(self, part: Part) -> Any:
        values = part.of(self._copies.start)
        random = torch.Generator(values.device).manual_seed(part.region)
        return torch.rand(len(values), generator=random, device=values.device)

    def _is_written(self, part: Part, after: Sequence[Any]) -> bool:
        return not same_bytes(part.of(after), part.of(self._copies.start))

    def fill_blank_inputs(self) -> bool:
        """Warm-up batches and new weights are often all zeros, on which every config agrees."""
        start = self._copies.start
        blanks = {
            each: each.of(start)[0].clone() for each in self._floats if _is_blank(each.of(start))
        }
        if not blanks:
            return False
        for part in blanks:
            part.of(start).copy_(self._uniform(part) - 0.5)
        after = self._run()
        inputs = [each for each in blanks if not self._is_written(each, after)]
        for part in blanks.keys() - inputs:
            part.of(start).fill_(blanks[part])
        after = self._run() if inputs else after
        outputs = [each for each in self._floats if self._is_written(each, after)]
        is_in_domain = all(each.of(after).isfinite().any() for each in outputs)
        others = [n for n in range(len(start)) if all(each.region != n for each in inputs)]
        kept = False
        for part in inputs:
            # One that the baseline never reads may be another config's zeroed workspace.
            part.of(start).fill_(blanks[part])
            without = self._run()
            if is_in_domain and not all(same_bytes(without[n], after[n]) for n in others):
                part.of(start).copy_(self._uniform(part) - 0.5)
                kept = True
        return kept

    def widen(self) -> bool:
        """For a kernel that changes nothing on the caller's data, as a clamp may not."""
        low, high = _WIDE_EXPONENTS
        for part in self._floats:
            signed = 2 * self._uniform(part) - 1
            part.of(self._copies.start).copy_(
                signed.sign() * 2 ** (low + (high - low) * signed.abs())
            )
        return bool(self._floats)

    def mark_between_views(self) -> bool:
        """A stray zero would not show beside a slice of a zeroed buffer."""
        start = self._copies.start
        gaps = {part: ~part.covered(self._copies) for part in self._floats if part.has_gaps}
        gaps = {part: mask for part, mask in gaps.items() if mask.any()}
        if not gaps:
            return False
        before, saved = self._run(), {part: part.of(start).clone() for part in gaps}
        for part, mask in gaps.items():
            part.of(start).masked_fill_(mask, _BETWEEN_VIEWS)
        after = self._run()
        for part, mask in gaps.items():
            part.of(after).copy_(torch.where(mask, part.of(before), part.of(after)))
        if all(map(same_bytes, before, after)):
            return True
        # The kernel reads beyond what it is given.
        for part, contents in saved.items():
            part.of(start).copy_(contents)
        return False


def _is_blank(values: Any) -> bool:
    if len(values) < _FEWEST_ELEMENTS:
        return False
    return not as_bits(values).any() or bool(values.isnan().all())
