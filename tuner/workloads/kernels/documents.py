"""Checks a job file's keys, with messages that name the key and the cause."""

from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from tiletune.common.errors import InputError, choose

MAX_FILE_MIB = 16
Model = TypeVar("Model", bound=BaseModel)


class StrictModel(BaseModel):
    """Takes its keys in any letter case, and refuses others."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _spell_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        names = [field.alias or name for name, field in cls.model_fields.items()]
        spelled = {choose("key", key, names): value for key, value in given.items()}
        if len(spelled) < len(given):
            raise InputError("A key is given twice, in different letter cases.")
        return spelled


def validated(model: type[Model], document: Any, *place: str) -> Model:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
    path, value = list(place), document
    # The location also names the members of a union, which are no keys.
    for step in first["loc"]:
        keys = {str(k).lower(): k for k in value} if isinstance(value, dict) else {}
        if isinstance(step, int) and isinstance(value, list):
            path[-1:], value = [f"{''.join(path[-1:])}[{step}]"], value[step]
        elif str(step).lower() in keys:
            path, value = [*path, str(step)], value[keys[str(step).lower()]]
    cause = first["msg"].removeprefix("Value error, ").rstrip(".")
    if first["type"] == "missing":
        cause = f"The key {first['loc'][-1]!r} is missing"
    elif first["type"] != "value_error":
        cause += f", and is {str(first['input'])[:80]!r}"
    raise InputError(f"{'.'.join(path)}: {cause}." if path else f"{cause}.")
