"""What the outputs must be for one set of inputs, and whether a launch has left that."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from tiletune.backends.triton.comparing import Output, on_host
from tiletune.backends.triton.inputs import Change, Inputs
from tiletune.backends.triton.partials import are_partial_results
from tiletune.backends.triton.pieces import as_bits, digest, is_uniform, numbers, pieces, same_bits
from tiletune.backends.triton.poisoning import Poisoner
from tiletune.backends.triton.references import Authority
from tiletune.backends.triton.rig import Rig
from tiletune.backends.triton.tensors import float_name
from tiletune.common.errors import InputError
from tiletune.spaces import tolerance
from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import Array
from tiletune.spaces.outcomes import Mismatch


class Answer:
    """Making one lays its inputs out in the copies, so only the latest may be used."""

    def __init__(self, rig: Rig, inputs: Inputs, kind: str, authority: Authority) -> None:
        self._rig, self._inputs, self.kind, self._authority = rig, inputs, kind, authority
        self._right: set[tuple[int, ...]] = set()
        self._astray: dict[str, bool] = {}
        self._has_drawn = self.jumps = False
        inputs.lay(kind, range(len(rig.copies.work)))
        rig.copies.keep_as_start()
        self.has_finite_inputs = inputs.are_finite()
        if authority.invents:
            rig.mark_gaps()
        ignored = rig.with_aliases(rig.call.checking.ignored(rig.views))
        ignored |= authority.reference.ignored if authority.reference else set()
        self.outputs = [self._output(name) for name in rig.distinct(rig.effects.written - ignored)]
        self._filled = {each.name for each in self.outputs if is_uniform(each.start)}
        for output in self._produce(rig.copies.restore):
            as_bits(output.expected).copy_(as_bits(output.now))
        if authority.invents:
            Poisoner(rig, authority, self._agrees).poison(self.outputs)

    def _output(self, name: str) -> Output:
        rig, now = self._rig, self._rig.now(name)
        precision = tolerance.precision_of(rig.floats, float_name(now.dtype))
        atol, rtol = rig.call.checking.limits(rig.with_aliases([name]))
        return Output(
            name=name,
            now=now,
            start=rig.at_start(name),
            expected=torch.empty(now.shape, dtype=now.dtype, device=now.device),
            precision=tolerance.for_long_sums(precision, self._input_sizes, now.numel()),
            atol=atol,
            rtol=rtol,
        )

    @cached_property
    def _input_sizes(self) -> list[int]:
        rig = self._rig
        return [rig.now(name).numel() for name in rig.distinct(rig.effects.read)]

    def _produce(self, prepare: Callable[[], object]) -> Iterator[Output]:
        """Yields each output while it holds the right answer to the inputs that `prepare` lays."""
        rig, authority = self._rig, self._authority
        if rest := [each for each in self.outputs if each.name not in authority.referenced]:
            prepare()
            with rig.launched(authority.configs[0]):
                yield from rest
        if authority.reference:
            prepare()
            with rig.hooks(authority.configs[0]):
                authority.reference.write()
                yield from (each for each in self.outputs if each.name in authority.referenced)
            # A reference may use its arguments for working space.
            self._inputs.lay(self.kind, rig.copies.changed_inputs())

    def checksums(self) -> tuple[int, ...]:
        return tuple(digest(each.now) for each in self.outputs)

    @cached_property
    def exact_checksums(self) -> tuple[int, ...]:
        return tuple(digest(each.expected) for each in self.outputs)

    def _agrees(self) -> bool:
        return self._mismatch() is None

    def needs_draws(self) -> bool:
        """Whether the copies fail the plain check, and the whole tolerance is not yet known."""
        if self._has_drawn or self._is_exact() or (checksums := self.checksums()) in self._right:
            return False
        if not (failing := [each for each in self.outputs if each.mismatch()]):
            self._right.add(checksums)
        return not all(each.is_overridden for each in failing)

    def _is_exact(self) -> bool:
        return all(same_bits(each.now, each.expected) for each in self.outputs)

    def check(self) -> tuple[Mismatch | None, tuple[int, ...]]:
        """How the copies differ from the answer, if they do; and the outputs' checksums."""
        if self._is_exact():
            return None, self.exact_checksums
        checksums = self.checksums()
        if checksums in self._right or (mismatch := self._mismatch()) is None:
            self._right.add(checksums)
            return None, checksums
        return mismatch, checksums

    def _mismatch(self) -> Mismatch | None:
        if self.needs_draws():
            self.draw()
        found = [(each, m) for each in self.outputs if (m := each.mismatch())]
        found = [(each, m) for each, m in found if not self._is_partial(each)]
        is_any_right = len(found) < len(self.outputs)
        if is_any_right and all(self._is_scratch(each) for each, _ in found):
            return None
        real = [m for each, m in found if not self._is_scratch(each)] or [m for _, m in found]
        # A number that is off says least about which of two configs is wrong.
        return min(real, key=lambda m: (m.kind == "values", not m.evidence), default=None)

    def _is_scratch(self, output: Output) -> bool:
        """A residual that is updated in place also feeds other outputs, and is no scratch."""
        effects = self._rig.effects
        is_scratch = output.name in effects.scratch - self._authority.referenced
        return is_scratch and (self._is_fresh(output) or output.name in effects.reread)

    def _is_fresh(self, output: Output) -> bool:
        """Whether it brings no data of its own."""
        return output.is_poisoned or output.name in self._filled

    def _is_partial(self, output: Output) -> bool:
        # Atomics that go to wrong places keep the totals too.
        if output.name in self._authority.referenced | self._rig.effects.atomic:
            return False
        return (
            self._is_fresh(output)
            and self._authority.invents
            and are_partial_results(output, max(self._input_sizes, default=0), self._rescaled)
        )

    def weigh_stray_reads(self, mismatch: Mismatch, config: Config) -> Mismatch:
        """Of two configs that differ, one that depends on what lies beyond an input is wrong.

        Such a read is not held against a config that agrees, since masks and zeros often cancel it.
        """
        (output,) = (each for each in self.outputs if each.name == mismatch.output)
        if self._reads_astray(config, output, _count_nans(output.now)):
            return (
                mismatch
                if self._baseline_reads_astray(output)
                else replace(mismatch, kind="stray_read")
            )
        if self._baseline_reads_astray(output):
            return replace(mismatch, evidence="baseline_fails")
        return mismatch

    def _baseline_reads_astray(self, output: Output) -> bool:
        if output.name not in self._astray:
            baseline, nans = self._authority.configs[0], _count_nans(output.expected)
            self._astray[output.name] = self._reads_astray(baseline, output, nans)
        return self._astray[output.name]

    def _reads_astray(self, config: Config, output: Output, usual_nans: int) -> bool:
        rig = self._rig
        rig.copies.restore()
        regions = rig.regions_of(filter(rig.is_float, rig.views))
        with rig.copies.between_nans(regions), rig.launched(config):
            return _count_nans(output.now) > usual_nans

    def _rescaled(self, read: Callable[[], Array]) -> Array | None:
        if not self._inputs.floats:
            return None
        with self._borrowing():
            self._change(self._inputs.floats, "scales", lambda x, random, _: x * (3 + random) / 4)
            with self._rig.launched(self._authority.configs[0]):
                return read()

    @contextmanager
    def _borrowing(self) -> Iterator[None]:
        """Inputs may be changed and launched inside, and all is as it was afterwards."""
        copies = self._rig.copies
        with copies.set_aside():
            yield
            self._inputs.lay(self.kind, copies.only_read)
            copies.renew_guards()
            copies.note_inputs()

    def _change(self, names: Sequence[str], seed: str, change: Change) -> None:
        rig = self._rig
        rig.copies.restore()
        self._inputs.lay(self.kind, rig.regions_of(names) - rig.copies.start.keys())
        self._inputs.change(names, seed, change)
        rig.copies.note_inputs()

    def do_without_draws(self) -> None:
        if not self._has_drawn:
            self._allow({}, set())

    def draw(self) -> None:
        """Learns each element's allowance from how far it moves when the inputs are rounded."""
        rig, authority = self._rig, self._authority
        if not authority.invents:
            self.do_without_draws()
            return
        with self._borrowing():
            rig.copies.restore()
            names = self._inputs.movable()
            spreads = self._spreads(names) if names else {}
            if authority.reference:
                self._change(names, "", lambda values, *_: values)
                with rig.launched(authority.configs[0]):
                    self._allow(spreads, authority.referenced)
            else:
                self._allow(spreads, set())

    def _spreads(self, names: Sequence[str]) -> dict[str, Any]:
        precision = tolerance.precision_of(self._rig.floats)
        spreads = {each.name: on_host(each.now, _host_type(each)) for each in self.outputs}

        def move(values: Any, signs: Any, dtype: Any) -> Any:
            return tolerance.moved(values, signs, precision, torch.finfo(dtype).max)

        try:
            for draw in range(tolerance.DRAWS):
                for output in self._produce(lambda: self._change(names, str(draw), move)):  # noqa: B023
                    _widen(spreads[output.name], output)
        # The reference may refuse data that is off by a rounding, as a check of symmetry would.
        except InputError:
            return {}
        return spreads

    def _allow(self, spreads: dict[str, Any], trusted: set[str]) -> None:
        """The `trusted` outputs hold what the baseline makes of the inputs."""
        self._has_drawn, jumping = True, []
        for output in self.outputs:
            drawn, precision = spreads.get(output.name), output.precision
            output.allowed = on_host(output.now, _host_type(output)) if drawn is None else drawn
            for index, _ in pieces(output.now):
                expected = numbers(output.expected[index])
                spread = output.allowed[index].to(expected).reshape(-1)
                if drawn is None and not output.is_integer:
                    spread = tolerance.assumed_spread(expected, precision)
                jumping.append(tolerance.jumps_everywhere(expected, spread, precision))
                allowed = tolerance.allowance(
                    expected, spread, precision, is_integer=output.is_integer
                )
                if output.name in trusted and not output.is_integer:
                    found = numbers(output.now[index])
                    allowed = tolerance.widened(allowed, expected, found, precision)
                output.allowed[index] = allowed.view(output.now[index].shape).cpu()
        self.jumps = all(jumping)

    def share_not_finite(self) -> float:
        """Of the elements that are written, in the output where that share is largest."""
        shares = [0.0]
        for output in self.outputs:
            counts = [(int((~e.isfinite()).sum()), len(e)) for e in output.written_answers()]
            shares.append(sum(bad for bad, _ in counts) / max(sum(all for _, all in counts), 1))
        return max(shares)

    def is_mostly_not_finite(self) -> bool:
        return any(
            all(map(tolerance.is_mostly_not_finite, each.written_answers()))
            for each in self.outputs
        )

    def blindness(self) -> str:
        """Why this data cannot tell a right config from a wrong one, if it cannot."""
        if not self.outputs:
            return "No output is compared."
        if self.is_mostly_not_finite():
            return "Its answer is mostly NaN or infinite."
        idle = [each for each in self.outputs if each.is_idle()]
        if len(idle) == len(self.outputs):
            return "A kernel that did nothing would pass."
        for output in (each for each in idle if not same_bits(each.start, each.expected)):
            return f"A kernel that left {output.name} as it was would pass."
        return "Its answer jumps when the inputs move by a rounding." if self.jumps else ""


def _count_nans(tensor: Any) -> int:
    return sum(int(numbers(tensor[index]).isnan().sum()) for index, _ in pieces(tensor))


def _host_type(output: Output) -> type[np.generic]:
    return np.float64 if output.now.itemsize == 8 else np.float32


def _widen(spread: Any, output: Output) -> None:
    for index, _ in pieces(output.now):
        expected, drawn = numbers(output.expected[index]), numbers(output.now[index])
        moved = tolerance.spread_with(None, expected, drawn).view(output.now[index].shape)
        spread[index] = spread[index].maximum(moved.to(spread))
