"""Calls a user's reference, and says which output each part of its answer is for."""

from collections.abc import Mapping
from typing import Any

from tiletune.backends.python import trees
from tiletune.backends.python.arrays import on_host
from tiletune.backends.python.binding import Binding
from tiletune.backends.python.inputs import ArgumentSet, users_call
from tiletune.backends.python.outputs import Outputs, returned, unreturned_gradients, wrong
from tiletune.backends.python.switches import switches_restored
from tiletune.backends.python.workload import Subject
from tiletune.common.errors import InputError
from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import Array

# A reference may work in place, so it gets copies of all arrays up to this size.
_COPIED_BYTES = 64 << 20


class FunctionReference:
    """`deciding` are the parameters that it names, on which the right answer then depends."""

    def __init__(self, subject: Subject, arguments: ArgumentSet) -> None:
        assert subject.reference
        self._constants = subject.constants
        # The copy of any tensor is a leaf, and may get a gradient that the original never has.
        self._settable = {
            f"{name}.grad"
            for name, each in arguments.arrays.items()
            if getattr(each, "is_leaf", False) and trees.root(name) not in subject.scratch
        }
        others = [*subject.parameters, *subject.constants]
        self._binding = Binding(subject.reference, "the reference", arguments.values, others)
        self.deciding = [name for name in subject.parameters if name in self._binding.reads]
        if self.deciding and subject.baseline:
            raise InputError(f"The reference names {self.deciding[0]}, which `baseline` lacks.")

    def answer(self, config: Config, arguments: ArgumentSet, outputs: Outputs) -> dict[str, Array]:
        """Raises CandidateError if it cannot be for these outputs."""
        read = arguments.within(self._binding.reads)
        small = [e for e in read if _nbytes(arguments.arrays[e]) <= _COPIED_BYTES]
        own = arguments.copied(copied := {*small, *outputs.restored} & {*read})
        written = [name for name in outputs.written if name in read]
        before = own.checksums(copied)
        call = self._binding.bound({**self._constants, **own.values, **config})
        with switches_restored():
            result = users_call("The reference", call)
        for name in arguments.changed_inputs() if len(small) < len(read) else ():
            raise InputError(f"The reference changes {name!r}, which is too large to be copied.")
        stated = returned(result, own)
        # One that returns nothing works as the function does, and what it leaves alone must stay.
        changed = own.changed_since(before)
        for name in () if stated else (each for each in changed if each not in outputs.restored):
            raise wrong(f"It does not write {name!r}, which the reference does.")
        found = {name: own.arrays[name] for name in written if name in changed or not stated}
        found |= self._gradients(result, own, outputs)
        if not (stated or found):
            raise (
                InputError("The reference returns nothing, and writes no output of the function.")
                if outputs.names
                else wrong("It returns nothing, and writes no argument.")
            )
        found |= _matched(result, stated, outputs) if stated else {}
        for alias, name in outputs.aliases.items():
            if either := [found[each] for each in (alias, name) if each in found]:
                found = dict.fromkeys((alias, name), either[0]) | found
        return {name: _numbers(name, each) for name, each in found.items()}

    def _gradients(self, result: Any, own: ArgumentSet, outputs: Outputs) -> dict[str, Any]:
        found = own.gradients()
        # One that returns some may have set the others only on the way.
        if outputs.gradients and unreturned_gradients(result, own).keys() == found.keys():
            for name in (each for each in found if each not in outputs.gradients):
                if name in self._settable:
                    raise wrong(f"It does not set {name}, which the reference does.")
        return {name: each for name, each in found.items() if name in outputs.gradients}


def _nbytes(array: Any) -> int:
    return int(getattr(array, "nbytes", 0))


def _numbers(name: str, value: Any) -> Array:
    if (array := on_host(value)) is None:
        raise InputError(f"The reference gives a {type(value).__name__} for {name}, not an array.")
    return array


def _matched(result: Any, stated: Mapping[str, Any], outputs: Outputs) -> dict[str, Any]:
    if stated.keys() <= {*outputs.results} and (
        isinstance(result, Mapping) or len(stated) == len(outputs.results)
    ):
        return dict(stated)
    if isinstance(result, Mapping):
        named = {n: e for key, part in result.items() for n, e in trees.leaves(part, key).items()}
        if named.keys() <= {*outputs.written, *outputs.gradients}:
            return named
    else:
        both = [*outputs.results, *outputs.written]
        orders = [outputs.results, outputs.written, both, outputs.names, outputs.gradients]
        for names in (each for each in orders if len(each) == len(stated)):
            return dict(zip(names, stated.values(), strict=True))
    raise wrong(
        f"Its outputs are {', '.join(outputs.names) or 'none'}, and the reference gives "
        f"{', '.join(stated)}."
    )
