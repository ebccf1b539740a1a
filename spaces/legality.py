"""Judges a config that a user gives, and explains a refusal."""

from collections.abc import Mapping
from dataclasses import dataclass

from tiletune.common.errors import InputError, choose
from tiletune.spaces.config import Config, Value, format_config, parse_assignments
from tiletune.spaces.space import Space


@dataclass(frozen=True)
class Violation:
    rule: str
    reason: str


@dataclass(frozen=True)
class Legality:
    """`fallback` is the config that a compiler would use instead, where a broken rule has one."""

    config: Config
    violations: tuple[Violation, ...]
    fallback: Config | None

    @property
    def legal(self) -> bool:
        return not self.violations

    @property
    def explanation(self) -> str:
        lines = [f"{'legal' if self.legal else 'illegal'}: {format_config(self.config)}"]
        lines += [f"  breaks {each.rule}: {each.reason}" for each in self.violations]
        if self.fallback:
            lines.append(f"  falls back to: {format_config(self.fallback)}")
        return "\n".join(lines)


def judge(space: Space, given: str | Mapping[str, Value], default: Config | None) -> Legality:
    """Takes missing parameters from the default. A derived value that is given must be right."""
    names = [*space.names, *(derived.name for derived in space.derived if not derived.hidden)]
    assignments = parse_assignments(given) if isinstance(given, str) else given
    values = {
        name if name in names else choose("parameter", name, names): value
        for name, value in assignments.items()
    }
    config = space.complete(_parameters(space, values, default or {}))
    broken = space.violations(config)
    violations = [Violation(rule.name, rule.reason) for rule in broken] + [
        Violation("derived_value", f"{name} follows from the parameters, and is {config[name]}.")
        for name, value in values.items()
        if name not in space.names and str(value).lower() != str(config[name]).lower()
    ]
    fallback = next((space.complete(rule.fallback) for rule in broken if rule.fallback), None)
    return Legality(config, tuple(violations), fallback)


def _parameters(space: Space, values: Mapping[str, Value], default: Config) -> Config:
    known = {each.name: each.values[0] for each in space.parameters if len(each.values) == 1}
    known |= {**space.implied, **default}
    known |= {
        each.name: each.read(values[each.name]) for each in space.parameters if each.name in values
    }
    if missing := [name for name in space.names if name not in known]:
        raise InputError(f"The config lacks {', '.join(missing)}, and the default has no value.")
    return known
