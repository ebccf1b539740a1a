"""What `autotune` takes beyond Triton's arguments, and the mode that the environment sets."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

from tiletune.backends.triton.call import Checking, argument_name, reference_arguments
from tiletune.common.errors import InputError, choose, located, unknown
from tiletune.search.settings import Settings
from tiletune.spaces.config import Value
from tiletune.spaces.tolerance import Limit
from tiletune.triton.notices import warn_once
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.search_space import make_parameters, name_rules
from tiletune.workloads.triton_calls.choices import CONFIG_FIELDS, Objects, encode_value

_AMD_OPTIONS = ("waves_per_eu", "matrix_instr_nonkdim", "kpack")


def mode() -> str:
    given = os.environ.get("TILETUNE_MODE") or "tune"
    return choose("TILETUNE_MODE", given, ("tune", "serve", "record"))


@dataclass(frozen=True, kw_only=True)
class Options:
    """`ruled` are the arguments that rules read. Each counts as part of the key.

    A kernel `is_decorated` by tiletune's `autotune`, or else comes under `install`. One that
    `is_strict` raises where its configs disagree and nothing decides.
    """

    space: Mapping[str, Sequence[Value]] = field(default_factory=dict)
    objects: Objects = field(default_factory=dict)
    rules: Mapping[str, Any] = field(default_factory=dict)
    ruled: Sequence[str] = ()
    budget: int | None = None
    checking: Checking = field(default_factory=Checking)
    timeout: float | str | None = None
    is_decorated: bool = True
    is_strict: bool = True

    @property
    def is_plain(self) -> bool:
        """Whether a list of one config leaves nothing to do."""
        return not (self.space or self.rules or self.checking.reference)


def read_options(
    arguments: Sequence[str],
    configs: Sequence[Any],
    *,
    space: Mapping[str, Iterable[Any]] | None = None,
    rules: Any = (),
    budget: int | None = None,
    reference: Any = None,
    atol: Limit = None,
    rtol: Limit = None,
    ignore: Sequence[str] | str = (),
    timeout: float | str | None = None,
) -> Options:
    """Mistakes are found when the kernel is defined, and not at its first call."""
    Settings(budget=budget, timeout=timeout)
    atol, rtol = (_read_limit(n, e, arguments) for n, e in (("atol", atol), ("rtol", rtol)))
    names = [ignore] if isinstance(ignore, str) else ignore or ()
    ignored = [argument_name(each, arguments, "ignore") for each in names]
    if reference is not None and not callable(reference):
        raise InputError("reference must be a function that names the arguments that it reads.")
    listed = [name for each in configs for name in each.all_kwargs()]
    objects: Objects = {}
    values = _read_space(space or {}, [*arguments, *listed, *CONFIG_FIELDS, *_AMD_OPTIONS], objects)
    tuned = {*listed, *values}
    if reference:
        reference_arguments(reference, dict.fromkeys(e for e in arguments if e not in tuned))
    named = name_rules(rules or ())
    known = list(dict.fromkeys([*arguments, *listed, *values]))
    reads = [name for n, rule in named.items() for name in Formula(rule, known, f"rules.{n}").reads]
    return Options(
        space=values,
        objects=objects,
        rules=named,
        ruled=[name for name in dict.fromkeys(reads) if name not in tuned],
        budget=budget,
        checking=Checking(reference=reference, atol=atol, rtol=rtol, ignore=ignored),
        timeout=timeout,
    )


def _read_limit(name: str, limit: Any, arguments: Sequence[str]) -> Limit:
    for each in limit.values() if isinstance(limit, Mapping) else filter(None, [limit]):
        if not (isinstance(each, Real) and 0 <= float(each) < math.inf):
            raise InputError(
                f"{name} must be a number from 0 up, or one by output, and is {each!r}."
            )
    if isinstance(limit, Mapping):
        return {argument_name(output, arguments, name): float(e) for output, e in limit.items()}
    return limit if limit is None or type(limit) in (int, float) else float(limit)


@dataclass(frozen=True, kw_only=True)
class Installation:
    """The arguments of `install`. Kernels go by the names of their functions."""

    reference: Mapping[str, Any] = field(default_factory=dict)
    ignore: Mapping[str, Sequence[str]] = field(default_factory=dict)
    skip: Sequence[str] = ()
    strict: bool = False
    met: set[str] = field(default_factory=set, compare=False)

    def __post_init__(self) -> None:
        for name in ("reference", "ignore"):
            if not isinstance(getattr(self, name), Mapping):
                raise InputError(f"install takes {name} by kernel, as in {name}={{'matmul': ...}}.")
        object.__setattr__(
            self, "skip", [self.skip] if isinstance(self.skip, str) else [*self.skip]
        )

    def warn_of_unmet(self) -> None:
        """A kernel may be defined at any time, so a misspelt name shows only at the end."""
        if self.met and (unmet := {*self.reference, *self.ignore, *self.skip} - self.met):
            warn_once(
                "unmet",
                f"install() names {', '.join(sorted(unmet))}, which no call had. The kernels "
                f"were: {', '.join(sorted(self.met))}.",
            )

    def options_for(self, kernel: str, arguments: Sequence[str], configs: Sequence[Any]) -> Options:
        self.met.add(kernel)
        given: dict[str, Any] = {
            "reference": self.reference.get(kernel),
            "ignore": self.ignore.get(kernel),
        }
        with located(kernel):
            options = (
                read_options(arguments, configs, **given) if any(given.values()) else Options()
            )
        return replace(options, is_decorated=False, is_strict=self.strict)


def require_valid_top_k(top_k: object) -> None:
    """Triton takes -1 for all configs but one, and 0 for none."""
    is_count = isinstance(top_k, int) and top_k >= 1
    if not (is_count or (isinstance(top_k, float) and 0 < top_k <= 1)):
        raise InputError(
            f"prune_configs_by: top_k is a whole number from 1 up, or a share above 0.0 and up to "
            f"1.0, and cannot be {top_k!r}."
        )


def _read_space(space: Any, known: Sequence[str], objects: Objects) -> dict[str, list[Value]]:
    if not isinstance(space, Mapping):
        raise InputError('space maps names to lists of values, such as {"num_warps": [4, 8]}.')
    encoded = {}
    for name, values in space.items():
        with located("space"):
            if name not in known:
                raise unknown("parameter", name, dict.fromkeys(known))
        is_list = isinstance(values, list | tuple)
        encoded[name] = [encode_value(name, e, objects) for e in values] if is_list else values
    parameters = make_parameters(encoded, "space") if encoded else ()
    return {each.name: list(each.values) for each in parameters}
