"""Fits the user's starting configs to each space that is searched."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tiletune.backends.interface import Program
from tiletune.common.errors import InputError
from tiletune.common.numerals import readings
from tiletune.common.units import names_a_time
from tiletune.spaces.config import Config, Value, format_config, is_compilers_choice
from tiletune.spaces.legality import judge
from tiletune.spaces.space import Space

log = logging.getLogger("tiletune")

_SHOWN = 3


@dataclass(frozen=True)
class Starts:
    """`refusals` says why, by their places among the given configs, the others cannot run here."""

    configs: list[Config]
    refusals: dict[int, str]


def fit_starts(given: Sequence[Config], program: Program) -> Starts:
    configs, refusals = [], {}
    parameters = {each.name.lower() for each in program.space.parameters}
    for place, each in enumerate(given):
        # A table of results has each config's time beside it.
        names = [name for name in each if name.lower() in parameters or not names_a_time(name)]
        each = {name: _as_number(each[name], name, program.space) for name in names or each}
        try:
            # The compiler's own choice has no values to fill the gaps of a config with.
            default = program.default
            legality = judge(
                program.space, each, None if is_compilers_choice(default or {}) else default
            )
        except InputError as error:
            refusals[place] = str(error)
            continue
        if not legality.legal:
            broken = legality.violations[0]
            filled = len(legality.config) > len(each)
            whole = f"As {format_config(legality.config)}, it" if filled else "It"
            refusals[place] = f"{whole} breaks {broken.rule}: {broken.reason}"
        elif legality.config not in configs:
            configs.append(legality.config)
    return Starts(configs, refusals)


def _as_number(value: Value, name: str, space: Space) -> Value:
    """Tables write 1024 as 1024.0 or 1,024. Of two readings, the one in the space counts."""
    values = {v for e in space.parameters if e.name.lower() == name.lower() for v in e.values}
    found = readings(value).values() if isinstance(value, str) else []
    numbers = {value} if isinstance(value, float) else set(map(float, found))
    if len(numbers) > 1:
        numbers = {number for number in numbers if number in values}
    is_listed = isinstance(value, str) and value in values
    if len(numbers) != 1 or is_listed or re.fullmatch(r"[+-]?\d+", str(value)):
        return value
    (number,) = numbers
    has_floats = any(isinstance(each, float) for each in values)
    return int(number) if number.is_integer() and not has_floats else number


def report_refusals(given: Sequence[Config], fitted: Sequence[Starts]) -> None:
    """A config need not suit every shape of a sweep, or every dispatch of a model."""
    messages = [
        f"Cannot start from {format_config(config)}. {fitted[0].refusals[place]}"
        for place, config in enumerate(given)
        if fitted and all(place in each.refusals for each in fitted)
    ]
    if messages and len(messages) == len(given):
        others = [f"Nor from {len(given) - _SHOWN} more."] if len(given) > _SHOWN else []
        raise InputError("\n".join([*messages[:_SHOWN], *others]))
    for message in messages:
        log.warning("%s", message)
