"""Makes outputs start as poison, where that is sure to leave a right config's answer the same.

An output may hold the right answer already, since PyTorch reuses freed memory, or zeros by luck.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from tiletune.backends.triton.comparing import Output, on_host
from tiletune.backends.triton.pieces import Index, as_bits, is_uniform, numbers, pieces
from tiletune.backends.triton.references import Authority
from tiletune.backends.triton.rig import Rig
from tiletune.spaces.config import Config


class Poisoner:
    """`agrees` says whether the copies hold the answer."""

    def __init__(self, rig: Rig, authority: Authority, agrees: Callable[[], bool]) -> None:
        self._rig, self._authority, self._agrees = rig, authority, agrees

    def poison(self, outputs: Sequence[Output]) -> None:
        rig, reference = self._rig, self._authority.reference
        effects = rig.effects_of(self._authority.configs[0])
        # Another argument may overlap an output.
        overlapped = {e.name for e in outputs if rig.overlaps_any(e.name, effects.read)}
        is_given = reference.reads if reference else set()
        outputs = [
            each
            for each in outputs
            if each.name not in rig.with_aliases(rig.call.reset_to_zero)
            # A reference that adds to zeros cannot be told from one that overwrites them.
            and not (each.name in is_given and _is_zero(each))
        ]
        written = rig.with_aliases(effects.written)
        unread = [e for e in outputs if e.name in written - overlapped - is_given]
        if unread:
            self._poison_unread(unread)
        for output in outputs:
            # An integer that is read may be an index, or a lock that would be waited on for ever.
            is_safe = not (output.is_integer and output.name in overlapped)
            if is_safe and output.name in written and not output.is_poisoned:
                any(self._try(output, config) for config in self._that_may_overwrite(output))

    def _poison_unread(self, outputs: Sequence[Output]) -> None:
        self._fill(outputs)
        with self._rig.launched(self._authority.configs[0]):
            for output in outputs:
                learns = output.name not in self._authority.referenced
                _poison(output, everywhere=True, learns=learns)
            zeroed = _poison_zeros([each for each in outputs if _holds(each.start, 0)])
        for config in self._authority.passed:
            if zeroed:
                self._fill(zeroed)
                with self._rig.launched(config):
                    zeroed = _poison_zeros(zeroed)

    def _that_may_overwrite(self, output: Output) -> Iterator[Config]:
        """Zeros that the baseline adds to are no promise, if another config does without them."""
        rig, (baseline, *others) = self._rig, self._authority.configs
        yield baseline
        if not _is_zero(output) or output.name in rig.effects.scratch:
            return
        is_referenced = output.name in self._authority.referenced
        for config in others:
            if rig.call.hook(config) or (
                is_referenced and output.name not in rig.effects_of(config).read
            ):
                effects = rig.effects_of(config)
                if effects.written <= rig.effects.written and not effects.loads_pointers:
                    yield config
                return

    def _fill(self, outputs: Sequence[Output]) -> None:
        self._rig.copies.restore()
        for output in outputs:
            as_bits(output.now).fill_(output.poison)

    def _try(self, output: Output, config: Config) -> bool:
        """If the answer stays the same, the elements that lose their poison are not read."""
        self._fill([output])
        with self._rig.launched(config):
            left = on_host(output.now, np.bool_)
            for index, _ in pieces(output.now):
                now, start = as_bits(output.now[index]), as_bits(output.start[index])
                is_left = now == output.poison
                # Arithmetic on the poison may have kept it as it is.
                was_changed = as_bits(output.expected[index]) != start
                if (is_left & was_changed).any() or _has_new_nan(output, index, is_left):
                    return False
                left[index] = is_left.cpu()
                now.copy_(torch.where(is_left, start, now))
            if left.all() or not self._agrees():
                return False
            for index, _ in pieces(output.now):
                as_bits(output.now[index]).masked_fill_(left[index].to(now.device), output.poison)
            _poison(output, everywhere=False, learns=False)
        return True


def _holds(tensor: Any, bits: int) -> bool:
    return any(bool((as_bits(tensor[index]) == bits).any()) for index, _ in pieces(tensor))


def _wrote_the_zeros(output: Output) -> bool:
    return not any(
        bool(numbers(output.now[index])[as_bits(output.start[index]).reshape(-1) == 0].any())
        for index, _ in pieces(output.now)
    )


def _poison_zeros(outputs: Sequence[Output]) -> list[Output]:
    """A launch that wrote every element shows that the caller need not have zeroed any.

    Returns the outputs of which it did not.
    """
    incomplete = []
    for output in outputs:
        # Partial results may fill all slots under one config, and leave others their zeros.
        if _holds(output.now, output.poison) or not _wrote_the_zeros(output):
            incomplete.append(output)
            continue
        for index, _ in pieces(output.start):
            start = as_bits(output.start[index])
            start.masked_fill_(start == 0, output.poison)
    return incomplete


def _has_new_nan(output: Output, index: Index, is_left: Any) -> bool:
    now, expected = numbers(output.now[index]), numbers(output.expected[index])
    return bool((now.isnan() & ~expected.isnan() & ~is_left.reshape(-1)).any())


def _is_zero(output: Output) -> bool:
    first = as_bits(output.start)[(0,) * output.start.ndim]
    return not first and is_uniform(output.start)


def _poison(output: Output, *, everywhere: bool, learns: bool) -> None:
    """The output has just been launched from poison. What lost it will start as poison.

    So will the rest, if `everywhere`. With `learns`, the answer is that the rest stays so.
    """
    is_filled = is_uniform(output.start)
    for index, _ in pieces(output.now):
        start, expected = as_bits(output.start[index]), as_bits(output.expected[index])
        is_same = expected == start
        is_left = (as_bits(output.now[index]) == output.poison) & is_same
        # The caller may have filled it on purpose, for configs that skip empty blocks.
        is_kept = is_same if is_filled else is_same & (start == 0)
        if learns and is_left.any():
            if output.unwritten is None:
                output.unwritten = on_host(output.now, np.bool_)
            output.unwritten[index] = is_left.cpu()
            expected.masked_fill_(is_left & ~is_kept, output.poison)
        start.masked_fill_(~is_kept if everywhere else ~(is_kept | is_left), output.poison)
    output.is_poisoned = True
