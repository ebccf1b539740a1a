"""Makes a workload of the arguments that an autotuner has been called with."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import triton

from tiletune.backends.triton.call import Call
from tiletune.backends.triton.packing import PackedCall, pack
from tiletune.backends.triton.tensors import Layout
from tiletune.backends.triton.workload import HOOKS, PRUNING, TritonWorkload
from tiletune.common.errors import InputError
from tiletune.db.records import config_key
from tiletune.spaces.config import Config, Value
from tiletune.spaces.dtypes import Array
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.triton.options import Options
from tiletune.workloads.triton_calls.choices import CONFIG_FIELDS, Offer, encode_config
from tiletune.workloads.triton_calls.signatures import KernelTraits, sign

# A function that prunes takes a list of objects, so of a larger space it gets a sample.
_MAX_PRUNED = 20_000


class LiveCall:
    """`listed` are the user's configs after pruning, as Triton's objects."""

    def __init__(
        self,
        tuner: Any,
        options: Options,
        traits: KernelTraits,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> None:
        self._tuner, self.options, self.traits = tuner, options, traits
        self._args, self._kwargs = tuple(args), dict(kwargs)
        self.name: str = tuner.base_fn.__name__
        self._objects = dict(options.objects)
        # Triton puts a config with no parameters in place of an empty list.
        is_unlisted = options.space and tuner.configs == [triton.Config({})]
        self.listed = [] if is_unlisted else self._pruned(tuner.configs)
        tuned = {*options.space, *(name for each in self.listed for name in each.kwargs)}
        if conflicts := tuned & kwargs.keys():
            raise InputError(
                f"Conflicting meta-parameters: {', '.join(sorted(conflicts))}. "
                "They are tuned, so the call cannot set them."
            )

    def _pruned(self, configs: Sequence[Any]) -> list[Any]:
        # The arguments go on a copy, since other threads use the autotuner.
        pruner = copy.copy(self._tuner)
        pruner.configs = list(configs)
        pruner.nargs = dict(zip(pruner.arg_names, self._args, strict=False))
        return list(pruner.prune_configs(self._kwargs))

    @cached_property
    def call(self) -> Call:
        tuner = self._tuner
        return Call(
            kernel=tuner.fn,
            args=self._args,
            kwargs={n: v for n, v in self._kwargs.items() if n not in ("grid", "warmup")},
            grid=self._kwargs.get("grid"),
            listed=[(encode_config(each, self._objects), each.pre_hook) for each in self.listed],
            objects=self._objects,
            checking=self.options.checking,
            reset_to_zero=tuner.reset_to_zero,
            restore_value=tuner.restore_value,
            pre_hook=tuner.pre_hook if tuner.user_defined_pre_hook else None,
            post_hook=tuner.post_hook if tuner.user_defined_post_hook else None,
            # The deprecated `warmup` and `rep` only say how long Triton's own timing takes.
            do_bench=None if self._has_old_timing else tuner._do_bench,
        )

    @property
    def _has_old_timing(self) -> bool:
        tuner = self._tuner
        return bool(tuner.use_cuda_graph or (tuner.num_warmups, tuner.num_reps) != (None, None))

    @cached_property
    def offer(self) -> Offer:
        options, named = self.options, self.call.defaults | self.call.named
        for name in options.ruled:
            if not isinstance(named.get(name), Value):
                raise InputError(f"rules: {name} is not a number, and a rule can read only those.")
        needs = {
            HOOKS: any(each.pre_hook for each in self.listed),
            PRUNING: options.ruled or self._tuner.early_config_prune,
        }
        offer = Offer(
            listed=[config for config, _ in self.call.listed],
            space=options.space,
            rules=options.rules,
            constants={name: named[name] for name in options.ruled},
            budget=options.budget,
            needs=[word for word, is_needed in needs.items() if is_needed],
        )
        if not options.space or not (self._tuner.early_config_prune or self._tuner.perf_model):
            return offer
        sample = enumerate_legal(offer.choices().space).sample(_MAX_PRUNED, seed=0)
        kept = self._pruned([self.triton_config(each) for each in sample])
        return replace(
            offer, pruned=[*offer.listed, *(encode_config(e, self._objects) for e in kept)]
        )

    @cached_property
    def _by_key(self) -> dict[str, Any]:
        pairs = zip(self.call.listed, self.listed, strict=True)
        return {config_key(config): given for (config, _), given in reversed(list(pairs))}

    def triton_config(self, config: Config) -> Any:
        """The user's own object, if the config is listed."""
        if (given := self._by_key.get(config_key(config))) is not None:
            return given
        keywords = self.call.keywords(config)
        fields = {name: keywords.pop(name, None) for name in CONFIG_FIELDS}
        fields["num_ctas"] = fields["num_ctas"] or 1
        return triton.Config(keywords, **fields, pre_hook=self.call.hook(config))

    @cached_property
    def packed(self) -> tuple[PackedCall, Layout]:
        return pack(self.call)

    @cached_property
    def workload(self) -> TritonWorkload:
        keys = list(dict.fromkeys([*self._tuner.keys, *self.options.ruled]))
        return TritonWorkload(
            choices=self.offer.choices(),
            signature=sign(self.call, keys, self.traits),
            pack=lambda: self.packed[0],
            contents=lambda: _contents(self.packed[1]),
        )

    def for_child(self, workload: TritonWorkload) -> TritonWorkload:
        """The same, for a process on this machine."""
        return replace(workload, contents=lambda: _contents(self.packed[1], shared=True))

    def in_place(self, workload: TritonWorkload) -> TritonWorkload:
        """The same, for running in this process only."""
        packed, layout = pack(self.call, in_place=True)
        return replace(workload, pack=lambda: packed, contents=lambda: _contents(layout))


def _contents(layout: Layout, *, shared: bool = False) -> list[Array]:
    return [layout.contents(number, shared=shared) for number in range(len(layout.regions))]
