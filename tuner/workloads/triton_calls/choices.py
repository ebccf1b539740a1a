"""The space of a call: the user's list of configs, and what `space=` and `rules=` add to it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tiletune.backends.triton import sources
from tiletune.backends.triton.workload import Choices
from tiletune.common.errors import InputError
from tiletune.common.hashing import fingerprint
from tiletune.db.records import config_key
from tiletune.spaces.codes import Codec
from tiletune.spaces.config import Config, Value
from tiletune.spaces.space import Parameter, Rule, Space
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.function_identity import function_identity
from tiletune.workloads.kernels.search_space import find_default, make_rules

CONFIG_FIELDS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "ir_override")
# Where some configs set a parameter and others do not, this stands for leaving it out.
_UNSET = "unset"
# Beyond the list, unless the user gives a budget.
_FURTHER_TRIALS = 30
_ALL_REFUSED = "The rules refuse every config for these arguments."

Objects = dict[tuple[str, str], Any]


def encode_value(name: str, value: Any, objects: Objects) -> Value:
    """What is not a number or text gets a name in angle brackets, and is noted in `objects`."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, Value):
        return value
    text = f"<{sources.describe(value)}>"
    objects[name, text] = value
    return text


def encode_config(config: Any, objects: Objects) -> Config:
    """Of a `triton.Config`."""
    settings = {n: encode_value(n, v, objects) for n, v in config.all_kwargs().items()}
    return {name: value for name, value in settings.items() if (name, value) != ("num_ctas", 1)}


@dataclass(frozen=True, kw_only=True)
class Offer:
    """`listed` are the user's configs. `pruned`, if given, are all that may be tried.

    Rules may read `constants`, which are the call's scalar arguments.
    """

    listed: Sequence[Config]
    space: Mapping[str, Sequence[Value]] = field(default_factory=dict)
    rules: Mapping[str, Any] = field(default_factory=dict)
    constants: Mapping[str, Value] = field(default_factory=dict)
    budget: int | None = None
    pruned: Sequence[Config] | None = None
    needs: Sequence[str] = ()

    def choices(self) -> Choices:
        space = self._space()
        # True equals 1, so a config takes its values from the parameters.
        codec = Codec(space)
        codes = dict.fromkeys(filter(None, map(codec.encode, self.listed)))
        listed = [c for c in (space.complete(codec.decode(each)) for each in codes) if c in space]
        if not listed:
            # Some config must come first, since its answer is what the others are held to.
            if (first := find_default(space, {}, strict=False)) is None:
                raise InputError(_ALL_REFUSED)
            listed = [first]
        further = _FURTHER_TRIALS if self.space else 0
        texts = [
            function_identity(e, "constants") if callable(e) else e for e in self.rules.values()
        ]
        return Choices(
            space=space,
            listed=listed,
            budget=self.budget or len(listed) + further,
            reach=fingerprint(self.space, texts if self.space else [], self.budget),
            needs=self.needs,
        )

    def _space(self) -> Space:
        configs = [*self.listed, *(self.pruned or ())]
        names = dict.fromkeys([*(name for each in configs for name in each), *self.space])
        implied: dict[str, Value] = {
            name: 1 if name == "num_ctas" else _UNSET
            for name in names
            if any(name not in each for each in configs)
        }
        parameters = []
        for name in names:
            values = [each.get(name, implied.get(name)) for each in configs]
            parameters.append(Parameter(name, _in_order([*values, *self.space.get(name, ())])))
        constants = {n: v for n, v in self.constants.items() if n not in names}
        known = [*names, *constants]
        formulas = {n: Formula(rule, known, f"rules.{n}") for n, rule in self.rules.items()}
        rules = make_rules(formulas, constants | {"problem_size": ()})
        whole = Space(tuple(parameters), rules, implied=implied)
        allowed = self.listed if self.pruned is None and not self.space else self.pruned
        return whole if allowed is None else _limited_to(allowed, whole)


def narrowed(choices: Choices, config: Config) -> Choices:
    """For checking one config of them."""
    return replace(choices, space=_limited_to([config], choices.space), listed=[config], reach="")


def without(choices: Choices, keys: Collection[str]) -> Choices:
    """`keys` are those of configs that may not be tried."""
    space = choices.space
    if not keys:
        return choices

    def is_allowed(*columns: Any) -> list[bool]:
        rows = zip(*(each.tolist() for each in columns), strict=True)
        configs = (space.complete(dict(zip(space.names, row, strict=True))) for row in rows)
        return [config_key(each) not in keys for each in configs]

    rule = Rule("safe", "A config that has faulted is not tried again.", is_allowed, space.names)
    listed = [each for each in choices.listed if config_key(each) not in keys]
    codes = space.listed
    if codes is not None:
        configs = map(space.complete, map(Codec(space).decode, codes))
        codes = codes[[config_key(each) not in keys for each in configs]]
    space = replace(space, rules=(*space.rules, rule), listed=codes)
    return replace(choices, space=space, listed=listed)


def _in_order(values: Iterable[Any]) -> tuple[Value, ...]:
    distinct = dict.fromkeys(values)
    return tuple(sorted(distinct, key=lambda each: (isinstance(each, str), each)))


def _limited_to(configs: Sequence[Config], whole: Space) -> Space:
    codec = Codec(whole)
    codes = dict.fromkeys(filter(None, (codec.encode(each) for each in configs if each in whole)))
    if not codes:
        raise InputError(_ALL_REFUSED)
    rows = {tuple(codec.decode(each).values()) for each in codes}

    def is_listed(*columns: Any) -> list[bool]:
        return [row in rows for row in zip(*(each.tolist() for each in columns), strict=True)]

    rule = Rule(
        "listed", "A config must be in the list, and be kept by pruning.", is_listed, whole.names
    )
    rules = (*(each for each in whole.rules if each.name != rule.name), rule)
    return Space(whole.parameters, rules, listed=np.array(list(codes)), implied=whole.implied)
