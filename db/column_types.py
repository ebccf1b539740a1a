"""Column types that check each value as it is read. SQLite lets any column hold anything."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

import sqlalchemy as sa

from tiletune.common.errors import StorageError

# Raises one of MALFORMED for a value that it refuses.
Check = Callable[[Any], object]

# What Python raises where data lacks the form that code takes for granted.
MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class DamagedValueError(StorageError):
    """Whoever raises it need not know the row. The `Database` that it passes through finds that."""


def _validator(kind: Any) -> Callable[[], Any]:
    @cache
    def validator() -> Any:
        from pydantic import ConfigDict, TypeAdapter

        # Pydantic takes a config for a dataclass only as part of a larger type.
        return TypeAdapter(tuple[kind], config=ConfigDict(strict=True, extra="forbid")).validator

    return validator


def of_type(kind: Any) -> Check:
    """For numbers, text, and lists and dictionaries of them."""
    validator = _validator(kind)
    return lambda value: validator().validate_python((value,))


def of_record(kind: Any) -> Check:
    """For dataclasses and tuples, which JSON holds as objects and lists."""
    validator = _validator(kind)
    return lambda value: validator().validate_json(json.dumps([value]))


def require(check: Check, value: object) -> None:
    try:
        check(value)
    except MALFORMED as error:
        raise _unreadable(value) from error


def _unreadable(value: object) -> DamagedValueError:
    return DamagedValueError(f"it holds {value!r:.60}")


class Checked(sa.TypeDecorator[Any]):
    """`check` sees each decoded value, and NULL too unless the column is `optional`."""

    impl = sa.types.NullType
    cache_ok = True

    def __init__(self, impl: Any, check: Check, optional: bool = False) -> None:
        self.impl, self.check, self.optional = sa.types.to_instance(impl), check, optional

    def result_processor(self, dialect: sa.Dialect, coltype: Any) -> Callable[[Any], Any]:
        decode = super().result_processor(dialect, coltype)
        check, optional = self.check, self.optional

        def read(stored: Any) -> Any:
            try:
                value = decode(stored) if decode else stored
                if value is not None or not optional:
                    check(value)
            except MALFORMED as error:
                raise _unreadable(stored) from error
            return value

        return read
