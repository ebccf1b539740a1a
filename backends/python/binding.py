"""Gives a user's function the values that it names."""

import inspect
import traceback
from collections.abc import Callable, Collection, Mapping
from functools import partial
from inspect import Parameter
from typing import Any

from tiletune.common.errors import unknown

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def own_parameters(function: Callable[..., Any]) -> list[Parameter]:
    """A function written in C may not tell, and is then taken for `f(*args, **kwargs)`."""
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return [Parameter("args", _VARIADIC[0]), Parameter("kwargs", _VARIADIC[1])]


def named_by(function: Callable[..., Any]) -> list[str]:
    return [each.name for each in own_parameters(function) if each.kind not in _VARIADIC]


def takes_keywords(function: Callable[..., Any]) -> bool:
    return any(each.kind is Parameter.VAR_KEYWORD for each in own_parameters(function))


class Binding:
    """A function that names none of the `arguments` gets them all, in their order.

    It may also name any of `others`. Its `**keywords` get those of `rest` that it does not name.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        role: str,
        arguments: Collection[str],
        others: Collection[str],
        rest: Collection[str] = (),
    ) -> None:
        self._function = function
        own = own_parameters(function)
        plain = [each for each in own if each.kind not in _VARIADIC]
        known = [*arguments, *others]
        missing = [e.name for e in plain if e.default is e.empty and e.name not in known]
        required = {each.name for each in plain if each.default is each.empty}
        has_star = any(each.kind is Parameter.VAR_POSITIONAL for each in own)
        named = [each.name for each in plain if each.name in known]
        is_in_order = required.isdisjoint(arguments) and (
            len(missing) == len(arguments) > 0 or (has_star and len(missing) <= len(arguments))
        )
        if is_in_order:
            self._in_order, named = list(arguments), [e for e in named if e not in arguments]
        elif missing:
            raise unknown(f"argument of {role}", missing[0], known)
        else:
            by_place = (each.name for each in plain if each.kind is Parameter.POSITIONAL_ONLY)
            self._in_order = [name for name in by_place if name in known]
        if takes_keywords(function):
            named += [*rest, *(() if {*named, *self._in_order} & {*arguments} else arguments)]
        self._by_name = [name for name in dict.fromkeys(named) if name not in self._in_order]
        self.reads = [*self._in_order, *self._by_name]

    def bound(self, values: Mapping[str, Any]) -> Callable[[], Any]:
        keywords = {name: values[name] for name in self._by_name if name in values}
        return partial(self._function, *(values[name] for name in self._in_order), **keywords)


def describe_error(error: BaseException) -> str:
    """The error first, and then where in the user's code it was raised."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [each for each in frames if "backends/python/" not in each.filename]
    shown = theirs if len(theirs) <= 6 else [*theirs[:3], *theirs[-3:]]
    cause = f"\nFrom {describe_error(error.__cause__)}" if error.__cause__ else ""
    where = "".join(traceback.format_list(shown)).rstrip()
    return f"{type(error).__name__}: {error}\n{where}".rstrip() + cause
