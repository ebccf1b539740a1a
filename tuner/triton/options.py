"""What `autotune` takes beyond Triton's arguments, and the mode that the environment sets."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from tiletune.backends.triton.call import Checking, reference_arguments
from tiletune.common.errors import InputError, choose, located, unknown
from tiletune.search.settings import Settings
from tiletune.spaces.config import Value
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.search_space import make_parameters, name_rules
from tiletune.workloads.triton_calls.choices import CONFIG_FIELDS, Objects, encode_value

_AMD_OPTIONS = ("waves_per_eu", "matrix_instr_nonkdim", "kpack")


def mode() -> str:
    given = os.environ.get("TILETUNE_MODE") or "tune"
    return choose("TILETUNE_MODE", given, ("tune", "serve", "record"))


@dataclass(frozen=True, kw_only=True)
class Options:
    """`ruled` are the arguments that rules read. Each counts as part of the key."""

    space: Mapping[str, Sequence[Value]] = field(default_factory=dict)
    objects: Objects = field(default_factory=dict)
    rules: Mapping[str, Any] = field(default_factory=dict)
    ruled: Sequence[str] = ()
    budget: int | None = None
    checking: Checking = field(default_factory=Checking)
    timeout: float | str | None = None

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
    atol: float | None = None,
    rtol: float | None = None,
    timeout: float | str | None = None,
) -> Options:
    """Mistakes are found when the kernel is defined, and not at its first call."""
    Settings(budget=budget, timeout=timeout)
    for name, tolerance in (("atol", atol), ("rtol", rtol)):
        is_number = isinstance(tolerance, Real) and 0 <= tolerance < math.inf
        if tolerance is not None and not is_number:
            raise InputError(f"{name} must be a number from 0 up, and is {tolerance!r}.")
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
        checking=Checking(reference=reference, atol=atol, rtol=rtol),
        timeout=timeout,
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
