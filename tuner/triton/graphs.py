"""Chooses the configs that Inductor gets for a call in a graph. It times them if there are several.

Nothing can be checked, since the tensors are fake.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import triton
from torch.utils._python_dispatch import _disable_current_modes

from tiletune.backends.triton import sources
from tiletune.backends.triton.devices import current_device
from tiletune.backends.triton.frontend import first_effects
from tiletune.common.errors import InputError, NoResultError
from tiletune.db.records import config_key
from tiletune.spaces.config import Config
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.triton.call_keys import stock_key
from tiletune.triton.choosing import refuse_if_strict
from tiletune.triton.guesses import Guesses, distinct
from tiletune.triton.live_calls import LiveCall
from tiletune.triton.measuring import CallTuner
from tiletune.triton.notices import log
from tiletune.triton.options import mode
from tiletune.triton.summaries import say_unchecked
from tiletune.triton.traced_calls import TracedCall, example, is_guardable, is_symbolic
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.triton_calls.choices import CONFIG_FIELDS
from tiletune.workloads.triton_calls.signatures import AXES

_NOT_STORED = (
    "torch.compile cannot check a config, and this call is not stored. Run it once without "
    "torch.compile first."
)


def configs_for(tuner: Any, state: Any, traced: TracedCall) -> list[Any]:
    """Triton's objects, for the user's `tuner`. They are right wherever the graph's guards hold."""
    named = dict(zip(tuner.arg_names, traced.args, strict=False)) | dict(traced.kwargs)
    with _disable_current_modes():
        args, kwargs = (
            example(tuple(traced.args)),
            {n: example(v) for n, v in traced.kwargs.items()},
        )
    kwargs["grid"] = traced.grid
    # Pruning gets the symbols, so that whatever it compares becomes a guard.
    pruned_for = traced.args, traced.kwargs
    live = LiveCall(tuner, state.options, state.traits, args, kwargs, pruned_for=pruned_for)
    in_use = state.in_use.get(stock_key(tuner, args, kwargs), {})
    configs = _choose(live, state, in_use, named)
    _guard_rules(live, configs, named)
    handed = [_as_pytorch_would(tuner, live.triton_config(each), named) for each in configs]
    # PyTorch applies `perf_model` again, and would round a share of too few configs down to none.
    share = traced.kernel.configs_top_k if traced.kernel.perf_model else 1
    return handed * math.ceil(1 / (share * len(handed)))


def _choose(
    live: LiveCall, state: Any, in_use: Mapping[str, Config], named: Mapping[str, Any]
) -> list[Config]:
    try:
        tuner = CallTuner(live, current_device(is_interpreted=triton.knobs.runtime.interpret))
    except InputError:
        raise
    except Exception as error:
        log.debug("Nothing can be read for %s.", live.name, exc_info=error)
        return _for_inductor_to_time(live, _first_trials(live))
    if not tuner.records.own.trials:
        tuner.prefer()
    records, own = tuner.records, tuner.records.own
    if records.dispute:
        refuse_if_strict(live, records.dispute)
    tuner.in_use = in_use.get(records.setup.lineage)
    guesses = Guesses(records, tuner.incumbent, state.unstored)
    blemished = {config_key(each.config) for each in guesses.failures}
    # The best is first. In `serve`, this process may have checked the call itself.
    right = [*own.passed, *guesses.checked]
    right = [
        each
        for each in distinct(filter(None, [tuner.incumbent, own.winner, *right]))
        if each in right
    ]
    varying = [e for n, e in named.items() if is_guardable(e) and n not in state.traits.constexprs]
    sound = [each for each in right if config_key(each) not in blemished]
    if right and not (varying and sound):
        # A config that fails at other sizes is kept to these, by a guard on each.
        for each in varying:
            each.node.evaluate()
        return right[:1]
    configs = sound[:1] or _unchecked(live, guesses, blemished)
    axes = str(records.setup.problem.options.get(AXES, "")).split(",")
    sizes = [named.get(name) for name in axes]
    for config in configs if varying else ():
        for condition in guesses.conditions(config) if guesses.passed_at(config) else ():
            if is_guardable(sizes[condition.axis]) and condition.holds(records.setup.problem.shape):
                condition.holds(sizes)
    return configs


def _unchecked(live: LiveCall, guesses: Guesses, blemished: set[str]) -> list[Config]:
    if not (configs := guesses.safest(guesses.unblemished())):
        raise NoResultError(f"Every config of {live.name} has failed for some call. {_NOT_STORED}")
    first = configs[0]
    if first in guesses.keyed:
        configs = [first]
    elif guesses.passed_at(first):
        least = guesses.doubts(first)
        configs = [e for e in configs if guesses.passed_at(e) and guesses.doubts(e) == least]
    else:
        configs = [each for each in _first_trials(live) if config_key(each) not in blemished]
    return _for_inductor_to_time(live, configs or [first])


def _first_trials(live: LiveCall) -> list[Config]:
    """The list, and as much of the space as the budget allows."""
    choices = live.offer.choices()
    further = enumerate_legal(choices.space).sample(choices.budget, seed=0)
    return distinct([*choices.listed, *map(choices.space.complete, further)])[: choices.budget]


def _for_inductor_to_time(live: LiveCall, configs: list[Config]) -> list[Config]:
    """Inductor times on the user's tensors, and PyTorch drops `restore_value` when it prunes."""
    if not live.has_one_config:
        say_unchecked(live.name, _NOT_STORED)
    call = live.call
    if len(configs) == 1 or mode() != "tune" or call.restore_value or call.reset_to_zero:
        return configs[:1]
    if not live.options.is_decorated:
        return configs
    effects = first_effects(call, configs)
    is_repeatable = not (effects.written & effects.read or effects.atomic or effects.loads_pointers)
    return configs if is_repeatable else configs[:1]


def _guard_rules(live: LiveCall, configs: Sequence[Config], named: Mapping[str, Any]) -> None:
    """They hold for the sizes of this call. Evaluating them on symbols keeps the graph to such."""
    options = live.options
    if not any(is_symbolic(named.get(name)) for name in options.ruled):
        return
    given = live.call.defaults | dict(named)
    for config in configs:
        values = {name: given[name] for name in options.ruled} | config
        for name, rule in options.rules.items():
            bool(Formula(rule, [*values], f"rules.{name}").value(values))


def _as_pytorch_would(tuner: Any, config: Any, named: Mapping[str, Any]) -> Any:
    """Before it prunes, PyTorch puts into each config what heuristics and Triton would add."""
    config = copy.deepcopy(config)
    for layer in sources.layers(tuner.fn)[:-1]:
        for name, heuristic in layer.values.items():
            value = heuristic({**named, **config.kwargs})
            config.kwargs[name] = value.node.evaluate() if is_symbolic(value) else value
    for name in set(CONFIG_FIELDS).intersection(tuner.arg_names):
        config.kwargs.setdefault(name, getattr(config, name))
    return config
