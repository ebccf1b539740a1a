"""What a function's outputs are: what it returns, the arguments that it writes, and gradients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tiletune.backends.interface import CandidateError
from tiletune.backends.python import trees
from tiletune.backends.python.arrays import TORCH, library, library_of, on_host, type_name
from tiletune.backends.python.calling import Caller
from tiletune.backends.python.inputs import ArgumentSet
from tiletune.backends.python.workload import RESULT, Subject
from tiletune.common.errors import InputError
from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import Array
from tiletune.spaces.outcomes import Mismatch, Status

_CURE = "If it is meant to, name that argument in `outputs`, `in_place` or `scratch`."


def wrong(log: str) -> CandidateError:
    return CandidateError(Status.WRONG_RESULT, log)


def stray_write(name: str, *, corrupts: bool) -> CandidateError:
    mismatch = Mismatch(kind="stray", output=name, where="to its input")
    log = f"The function changes its input {name!r}. {_CURE}"
    return CandidateError(Status.WRONG_RESULT, log, corrupts, mismatch=mismatch)


def returned(result: Any, arguments: ArgumentSet) -> dict[str, Any]:
    """By name. An argument that is called `result` keeps its name."""
    found = trees.leaves(result, "returned" if RESULT in arguments.values else RESULT)
    return {name: each for name, each in found.items() if each is not None}


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """As one config has shown them. `written` arguments are checked, and `restored` ones put back.

    `aliases` has the written argument that a result is. `types` has the name of each float type.
    """

    results: Sequence[str]
    written: Sequence[str]
    restored: Sequence[str]
    gradients: Sequence[str]
    aliases: Mapping[str, str]
    types: Mapping[str, str]
    is_on_gpu: bool
    # Whether a result that is no array is left to `verify`, or to nobody.
    allows_objects: bool

    @property
    def names(self) -> list[str]:
        return [*self.results, *self.written, *self.gradients]

    def read(self, result: Any, arguments: ArgumentSet) -> dict[str, Array]:
        found = {}
        values = returned(result, arguments) | {e: arguments.arrays[e] for e in self.written}
        values |= {name: e for name, e in arguments.gradients().items() if name in self.gradients}
        for name, value in values.items():
            if (array := on_host(value)) is not None:
                found[name] = array
            elif not self.allows_objects:
                raise InputError(
                    f"{name} is a {type(value).__name__}, which cannot be compared. Return arrays "
                    "or numbers, also in tuples, lists or dicts, or give `verify`."
                )
        return found


def unreturned_gradients(result: Any, arguments: ArgumentSet) -> dict[str, Any]:
    """One that is also returned is checked as that result."""
    tensors = [each for each in returned(result, arguments).values() if library_of(each) is TORCH]
    return {
        name: gradient
        for name, gradient in arguments.gradients().items()
        if library_of(gradient) is None
        or not any(e.shape == gradient.shape and TORCH.are_equal(e, gradient) for e in tensors)
    }


def find_outputs(
    subject: Subject, caller: Caller, config: Config, arguments: ArgumentSet
) -> tuple[Outputs, dict[str, Array]]:
    """Calls the function once, and leaves the arguments as they were. Also gives its outputs."""
    arguments.restore()
    arguments.expect_writes(())
    named = arguments.within([*subject.outputs, *subject.in_place])
    scratch = arguments.within(subject.scratch)
    declared = arguments.sharing_memory([*named, *scratch])
    # Each array that may be written needs a copy, so naming the outputs saves memory.
    watched = {name: arguments.arrays[name] for name in (declared if named else arguments.arrays)}
    kept = {name: library(each).copy(each) for name, each in watched.items()}
    try:
        result = caller.call(config, arguments)
    except CandidateError as error:
        raise CandidateError(error.status, error.log, bool(arguments.changed_inputs())) from None
    changed = arguments.changed_inputs()
    for name in (each for each in changed if each not in watched):
        raise stray_write(name, corrupts=True)
    found = [e for e in changed if e not in scratch and not library(kept[e]).is_gone(watched[e])]
    written = list({id(watched[name]): name for name in named or found}.values())
    results = returned(result, arguments)
    gradients = unreturned_gradients(result, arguments)
    arrays = [each for each in (*results.values(), *kept.values()) if library_of(each)]
    outputs = Outputs(
        results=[name for name, each in results.items() if on_host(each) is not None],
        written=written,
        restored=list({*named, *arguments.sharing_memory(scratch), *changed}),
        gradients=[name for name in gradients if trees.root(name) not in subject.scratch],
        aliases={n: name for n, e in results.items() for name in written if e is watched[name]},
        types={name: type_name(e) for name, e in (arguments.arrays | results | gradients).items()},
        is_on_gpu=any(library(each).is_on_gpu(each) for each in arrays),
        allows_objects=subject.verifies or not subject.is_checked,
    )
    first = outputs.read(result, arguments)
    arguments.write({name: kept[name] for name in changed})
    arguments.expect_writes(outputs.restored)
    return outputs, first
