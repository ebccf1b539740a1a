"""Launches configs on a call's copies, and knows what each argument is to the kernel."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tiletune.backends.triton.call import Call
from tiletune.backends.triton.copies import Copies
from tiletune.backends.triton.effects import Effects
from tiletune.backends.triton.frontend import any_effects, effects_of
from tiletune.backends.triton.pieces import as_bits, same_bits
from tiletune.backends.triton.tensors import View, float_name
from tiletune.common.hashing import canonical_json
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Mismatch

# Ordinary as a float of any type, and far from zero.
_BESIDE_OUTPUTS = 0x39


class Rig:
    """`views` are the tensor arguments that have elements. `effects` are of all configs so far."""

    def __init__(
        self,
        call: Call,
        copies: Copies,
        arguments: Mapping[str, View],
        synchronize: Callable[[], None],
    ) -> None:
        self.call, self.copies, self._synchronize = call, copies, synchronize
        self.views = {name: view for name, view in arguments.items() if view.region is not None}
        self.effects = Effects()
        self._common: frozenset[str] | None = None
        self._chosen: frozenset[str] = frozenset()
        self._by_config: dict[str, Effects] = {}
        # Regions that hooks write. They are put back before each launch, and not checked.
        self._hooked: set[int] = set()
        self._expect_hooks_to_write(self.regions_of(call.reset_to_zero))

    def regions_of(self, names: Iterable[str]) -> set[int]:
        views = (self.views[name] for name in names if name in self.views)
        return {view.region for view in views if view.region is not None}

    def names_in(self, region: int) -> list[str]:
        return [name for name, view in self.views.items() if view.region == region]

    def with_aliases(self, names: Iterable[str]) -> set[str]:
        """Those, and the other names of the very same tensors."""
        wanted = [self.views[name] for name in names if name in self.views]
        return {name for name, view in self.views.items() if view in wanted}

    def overlaps_any(self, name: str, others: Iterable[str]) -> bool:
        own = self.views[name]
        return any(
            view.region == own.region
            and view.offset < own.offset + own.span
            and own.offset < view.offset + view.span
            for view in (self.views[each] for each in others if each in self.views)
        )

    def distinct(self, names: Iterable[str]) -> list[str]:
        """In the kernel's order. Of two names for one tensor the last, as outputs tend to be."""
        wanted = set(names)
        return list({view: name for name, view in self.views.items() if name in wanted}.values())

    def now(self, name: str) -> Any:
        return self._view_of(name, self.copies.work)

    def at_start(self, name: str) -> Any:
        return self._view_of(name, self.copies.start)

    def _view_of(self, name: str, regions: Any) -> Any:
        view = self.views[name]
        return view.distinct.of_bytes(regions[view.region])

    def is_float(self, name: str) -> bool:
        return bool(float_name(self.views[name].dtype_name))

    def effects_of(self, config: Config) -> Effects:
        key = canonical_json(config)
        if key not in self._by_config:
            self._by_config[key] = effects_of(self.call, config) or any_effects(self.call)
        return self._by_config[key]

    def inputs_of_some_configs(self) -> list[str]:
        """Floats that some of the configs so far read, and others do not."""
        inputs = self.views.keys() & (self.effects.read - self.effects.written)
        reads = [each.read for each in self._by_config.values()]
        return sorted(e for e in inputs if self.is_float(e) and not all(e in r for r in reads))

    def admit(self, config: Config) -> bool:
        """Prepares for a config. True if that changes the outputs or their precision."""
        earlier, effects = (self.effects.written, self.floats), self.effects_of(config)
        self.expect(effects)
        self._common = effects.floats if self._common is None else self._common & effects.floats
        named = map(float_name, self.call.keywords(config).values())
        self._chosen |= (effects.floats & {"tf32"}) | set(filter(None, named))
        return earlier != (self.effects.written, self.floats)

    def expect(self, effects: Effects) -> None:
        self.effects |= effects
        self.copies.expect_writes(self.regions_of(effects.written))

    @property
    def floats(self) -> frozenset[str]:
        """The types that set the tolerance: those that all configs use, and those chosen by name.

        So a config cannot loosen the check by rounding too far. Any `dot` of f32 may use tf32.
        """
        return (self._common or frozenset()) | self._chosen

    def find_what_hooks_write(self, config: Config) -> bool:
        """True if that is more than was known, and the data must then be loaded again."""
        call = self.call
        if not (call.hook(config) or call.pre_hook or call.post_hook):
            return False
        with self.hooks(config):
            if hook := call.hook(config):
                hook(call.named | call.keywords(config))
        changed = self.copies.changed_inputs()
        self._expect_hooks_to_write(changed)
        return bool(changed)

    def _expect_hooks_to_write(self, regions: Iterable[int]) -> None:
        self._hooked.update(regions)
        self.copies.expect_writes(self._hooked)

    def before(self, config: Config) -> None:
        """The autotuner's own hook, which the user wants around each trial."""
        call = self.call
        for name in self.views.keys() & call.reset_to_zero:
            as_bits(self.now(name)).zero_()
        if call.pre_hook:
            call.pre_hook(call.named | call.keywords(config))

    def after(self, config: Config) -> None:
        if hook := self.call.post_hook:
            hook(self.call.named | self.call.keywords(config), exception=None)

    @contextmanager
    def hooks(self, config: Config) -> Iterator[None]:
        self.before(config)
        yield
        self.after(config)

    @contextmanager
    def launched(self, config: Config) -> Iterator[None]:
        """The outputs are to be read inside, since a hook may put them back afterwards."""
        with self.hooks(config):
            self.call.launcher(config)()
            # An argument may lie in the host's memory, where nothing else waits for the launch.
            self._synchronize()
            yield

    def _with_gaps(self) -> list[int]:
        """The regions that are written, and hold more than one whole output."""
        outputs = [self.views[name].distinct for name in self.distinct(self.effects.written)]
        whole = {
            each.region
            for each in outputs
            if each.region is not None
            and each.span == each.numel() * each.itemsize == self.copies.regions[each.region].nbytes
        }
        return sorted(self.regions_of(self.effects.written) - whole)

    def mark_gaps(self) -> None:
        """A stray zero would not show beside a slice of a zeroed buffer."""
        for region in self._with_gaps():
            names = self.names_in(region)
            # Integers beside those that are read may be indices.
            if all(self.is_float(name) for name in names if name in self.effects.read):
                self.copies.start[region].fill_(_BESIDE_OUTPUTS)
                for name in names:
                    as_bits(self.at_start(name)).copy_(as_bits(self.now(name)))
        self.copies.restore()

    def stray_write(self) -> Mismatch | None:
        """Whether a launch wrote past a guard or to an input. It leaves the outputs as they are."""
        for region in self.copies.overrun():
            return self._stray(region, "outside")
        for region in self.copies.changed_inputs():
            return self._stray(region, "to its input")
        return None

    def write_beside_outputs(self) -> Mismatch | None:
        """It puts the outputs back as they were, and then nothing at all may differ."""
        copies = self.copies
        for region in self._with_gaps():
            names = self.names_in(region)
            for name in (e for e in names if region in self._hooked or e in self.effects.written):
                as_bits(self.now(name)).copy_(as_bits(self.at_start(name)))
            if not same_bits(copies.work[region], copies.start[region]):
                return self._stray(region, "outside")
        return None

    def _stray(self, region: int, where: str) -> Mismatch:
        names = self.names_in(region)
        written = [name for name in names if name in self.effects.written]
        return Mismatch(kind="stray", output=(written or names or ["a tensor"])[-1], where=where)
