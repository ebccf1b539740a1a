"""Makes a workload of the arguments that an autotuner has been called with."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import triton

from tiletune.backends.triton.call import Call
from tiletune.backends.triton.contents import Live, OnHost
from tiletune.backends.triton.packing import PackedCall, pack
from tiletune.backends.triton.tensors import Layout
from tiletune.backends.triton.workload import HOOKS, PRUNING, TritonWorkload
from tiletune.common.errors import InputError
from tiletune.db.records import config_key
from tiletune.spaces.config import Config, Value
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.triton.options import Options, require_valid_top_k
from tiletune.triton.pruning_hook import private_copy, users_pruning
from tiletune.workloads.triton_calls.choices import CONFIG_FIELDS, Offer, encode_config
from tiletune.workloads.triton_calls.signatures import KernelTraits, describe_hooks, sign

# A function that prunes takes a list of objects, so of a larger space it gets a sample.
_MAX_PRUNED = 20_000


class LiveCall:
    """`listed` are the user's configs after pruning, as Triton's objects.

    `pruned_for` are the arguments that pruning gets, if they are not the call's.
    """

    def __init__(
        self,
        tuner: Any,
        options: Options,
        traits: KernelTraits,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        sole_use_of_interpreter: AbstractContextManager[Any] | None = None,
        *,
        pruned_for: tuple[Sequence[Any], Mapping[str, Any]] | None = None,
    ) -> None:
        self._pruned_for = pruned_for or (args, kwargs)
        self.sole_use_of_interpreter = sole_use_of_interpreter or nullcontext()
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
        # Triton does not prune a single config, and a library may count on that.
        if len(configs) == 1 and not self.options.is_decorated:
            return list(configs)
        if self._tuner.perf_model:
            require_valid_top_k(self._tuner.configs_top_k)
        # The arguments go on a copy, since other threads use the autotuner.
        pruner = private_copy(self._tuner)
        pruner.configs = list(configs)
        args, kwargs = self._pruned_for
        pruner.nargs = dict(zip(pruner.arg_names, args, strict=False))
        return list(pruner.prune_configs(dict(kwargs)))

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
            use_cuda_graph=bool(tuner.use_cuda_graph),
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
            PRUNING: options.ruled or users_pruning(self._tuner),
        }
        offer = Offer(
            listed=[config for config, _ in self.call.listed],
            space=options.space,
            rules=options.rules,
            constants={name: named[name] for name in options.ruled},
            budget=options.budget,
            needs=[word for word, is_needed in needs.items() if is_needed],
        )
        if not options.space or not (users_pruning(self._tuner) or self._tuner.perf_model):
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

    def allowed_configs(self) -> list[Any]:
        """The list, less what the rules refuse."""
        return [self.triton_config(each) for each in self.offer.choices().listed]

    @property
    def has_one_config(self) -> bool:
        """Whether there is nothing to choose, for this call or any other."""
        tuner, options = self._tuner, self.options
        is_pruned = options.is_decorated and users_pruning(tuner)
        return len(tuner.configs) == 1 and options.is_plain and not is_pruned

    @property
    def bears_repeats(self) -> bool:
        """Whether the kernel was written for Triton's own autotuner, which launches many times."""
        call = self.call
        is_guarded = call.restore_value or call.pre_hook or call.post_hook
        return bool(is_guarded or not self.options.is_decorated)

    @cached_property
    def _packed(self) -> tuple[PackedCall, Layout]:
        return pack(self.call)

    def _contents(self) -> list[OnHost]:
        import torch

        layout, contents = self._packed[1], []
        for number, region in enumerate(layout.regions):
            data = np.empty(region.nbytes, np.uint8)
            Live(layout.memory(number)).write_to(torch.from_numpy(data))
            contents.append(OnHost(data, region.itemsize))
        return contents

    @cached_property
    def workload(self) -> TritonWorkload:
        """Its data can go to any machine."""
        keys = list(dict.fromkeys([*self._tuner.keys, *self.options.ruled]))
        configs = self._tuner.configs
        # Only hooks make it worth going through the whole list for each call.
        hooked = configs if any(each.pre_hook for each in configs) else []
        hooks = describe_hooks(self.call, [(encode_config(e, {}), e.pre_hook) for e in hooked])
        return TritonWorkload(
            choices=self.offer.choices(),
            signature=sign(self.call, keys, self.traits, hooks),
            pack=lambda: self._packed[0],
            contents=self._contents,
        )
