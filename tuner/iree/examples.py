"""Small modules of one operation, at which a spec's entry is built, checked and raced."""

import re
from dataclasses import asdict

from pydantic import BaseModel, PositiveInt, ValidationError

from tiletune.backends.iree.operations import describe, operation_program
from tiletune.backends.iree.operations.epilogue import with_epilogue
from tiletune.backends.iree.program import IreeProgram
from tiletune.backends.iree.spec import EXAMPLE_LABEL
from tiletune.common.errors import InputError
from tiletune.spaces.config import Value
from tiletune.spaces.operations import make_operation
from tiletune.spaces.operations.base import Operation
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import Problem


class Example(BaseModel):
    workload: str
    shape: tuple[PositiveInt, ...]
    dtype: str
    options: dict[str, Value] = {}
    epilogue: bool = False

    @classmethod
    def of(cls, problem: Problem, *, epilogue: bool = False) -> "Example":
        return cls(**asdict(problem), epilogue=epilogue)

    def __str__(self) -> str:
        return f"{self.operation.problem}{' with an epilogue' * self.epilogue}"

    @property
    def operation(self) -> Operation:
        return make_operation(self.workload, self.shape, self.dtype, self.options)

    def program(self, target: Target, *, for_timing: bool = False) -> IreeProgram:
        operation = self.operation
        program = operation_program(operation, target, for_timing=for_timing)
        if self.epilogue:
            return with_epilogue(program, describe(operation, target).body)
        return program

    @property
    def comment(self) -> str:
        return EXAMPLE_LABEL + self.model_dump_json(exclude_defaults=True)


def read_examples(spec: str) -> dict[str, list[Example]]:
    """Those in the comments above each of tiletune's entries, by the entry's name."""
    found: dict[str, list[Example]] = {}
    waiting: list[Example] = []
    pattern = rf"^\s*(?:// {EXAMPLE_LABEL}(.*)|transform\.named_sequence @check_(\w+))"
    for text, name in re.findall(pattern, spec, re.MULTILINE):
        if name:
            found[name], waiting = waiting, []
            continue
        try:
            waiting.append(Example.model_validate_json(text))
        except ValidationError:
            raise InputError(f"The spec has a damaged example: {text[:200]}") from None
    return found
