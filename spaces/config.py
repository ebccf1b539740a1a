"""A config, and its `name=value,...` spelling."""

from collections.abc import Mapping

from tiletune.common.errors import InputError

Value = bool | int | float | str
Config = dict[str, Value]


def format_config(config: Mapping[str, Value]) -> str:
    return ",".join(f"{name}={value}" for name, value in config.items())


def parse_assignments(text: str) -> dict[str, str]:
    """Splits `a=1,b=x`. The values stay text: only the space knows their types."""
    assignments: dict[str, str] = {}
    for item in filter(str.strip, text.split(",")):
        name, _, value = (part.strip() for part in item.partition("="))
        if not name or not value:
            raise InputError(f"Expected name=value, and got {item.strip()!r}.")
        if name in assignments:
            raise InputError(f"{name!r} is given twice.")
        assignments[name] = value
    return assignments


# The baseline of a backend whose compiler picks a config by itself. It lies outside every space.
COMPILERS_CHOICE: Config = {"source": "compiler"}


def is_compilers_choice(config: Config) -> bool:
    """A stored trial may also hold the values that the compiler chose."""
    return COMPILERS_CHOICE.items() <= config.items()
