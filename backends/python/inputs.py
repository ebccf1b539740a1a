"""One set of a function's arguments: made from a seed, and put back before each call."""

import random
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from tiletune.backends.python import trees
from tiletune.backends.python.arrays import library, library_of, wait_for
from tiletune.backends.python.binding import describe_error, named_by
from tiletune.backends.python.modules import ModuleState
from tiletune.backends.python.workload import Subject
from tiletune.backends.triton.shortages import as_shortage
from tiletune.backends.triton.tensors import is_torch_tensor
from tiletune.common.errors import InputError, TiletuneError, unknown
from tiletune.spaces.dtypes import Array

# What `arguments` may name besides the extents.
OFFERED = ("device", "seed", "rng")


def users_call(role: str, call: Callable[[], Any], cure: str = "") -> Any:
    """For the user's code other than the function, whose failure no config is to blame for."""
    try:
        result = call()
        wait_for(result)
    except TiletuneError:
        raise
    except Exception as error:
        message = f"{role} fails: {describe_error(error)}\n{cure}".rstrip()
        raise as_shortage(error) or InputError(message) from None
    return result


def make_arguments(subject: Subject, device: str, seed: int) -> dict[str, Any]:
    made = subject.arguments
    if callable(made):
        made = _seeded(subject, device, seed)
    if not isinstance(made, Mapping):
        listed = made if isinstance(made, tuple | list) else [made]
        taken = {*subject.parameters, *subject.constants}
        names = [name for name in named_by(subject.fn) if name not in taken]
        names = names if len(names) >= len(listed) else [f"arg{n}" for n in range(len(listed))]
        made = dict(zip(names, listed, strict=False))
    for name in made:
        if not (isinstance(name, str) and name.isidentifier()):
            raise InputError(f"arguments: {name!r} cannot name an argument of a function.")
        if name in subject.parameters:
            raise InputError(f"{name!r} is both an argument and a parameter.")
    for field in ("outputs", "in_place", "scratch", "fixed_inputs"):
        for name in (each for each in getattr(subject, field) if each not in made):
            raise unknown(f"argument in {field}:", name, made)
    return dict(made)


def _seeded(subject: Subject, device: str, seed: int) -> Any:
    offered = dict(zip(OFFERED, (device, seed, np.random.default_rng(seed)), strict=True))
    wanted = {name: offered[name] for name in named_by(subject.arguments) if name in offered}
    cure = 'To tune on the CPU, pass target="cpu".' * ("device" in wanted and device != "cpu")
    while True:
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(seed)
        made = users_call("arguments", partial(subject.arguments, *subject.shape, **wanted), cure)
        # If it has only now imported PyTorch, that was not seeded.
        if torch or "torch" not in sys.modules:
            return made
        del made
        wanted |= {"rng": np.random.default_rng(seed)} if "rng" in wanted else {}


class ArgumentSet:
    """`arrays` has each array among the `values`, by a name such as `x` or `weights[0]`."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = dict(values)
        found = (pair for name, each in values.items() for pair in trees.leaves(each, name).items())
        self.arrays = {name: each for name, each in found if library_of(each)}
        self._with_gradients = [
            name
            for name, each in self.arrays.items()
            if is_torch_tensor(each) and each.requires_grad and each.is_leaf
        ]
        modules = trees.modules(self.values)
        self._modules = [ModuleState(each) for each in modules]
        held = {id(each) for each in trees.leaves(modules, "").values()}
        self.in_modules = {name for name, each in self.arrays.items() if id(each) in held}
        self._starts: dict[str, Any] = {}
        self._poisons: dict[str, Any] = {}
        self._checksums: dict[str, int] = {}

    def within(self, arguments: Collection[str]) -> list[str]:
        """The arrays of these arguments."""
        return [name for name in self.arrays if trees.root(name) in arguments]

    def gradients(self) -> dict[str, Any]:
        """Those that the latest call has set, by names such as `w.grad`."""
        found = {f"{name}.grad": self.arrays[name].grad for name in self._with_gradients}
        return {name: each for name, each in found.items() if each is not None}

    @property
    def may_hold_a_graph(self) -> bool:
        """Of autograd's, which refuses to run once a tensor that it saved has been written."""
        if any(is_torch_tensor(each) and each.grad_fn for each in self.arrays.values()):
            return True
        return bool(self._with_gradients) and any(
            map(callable, trees.leaves(self.values, "").values())
        )

    def sharing_memory(self, names: Iterable[str]) -> list[str]:
        """Those arrays, and the other views of their memory."""
        memory = {name: library(each).memory(each) for name, each in self.arrays.items()}
        wanted = {memory[name] for name in names}
        return [name for name in memory if memory[name] in wanted]

    def holds(self, array: Any) -> bool:
        memory = library(array).memory(array)
        return any(library(each).memory(each) == memory for each in self.arrays.values())

    def _values_with(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """An array that is passed twice is replaced twice."""
        new = {id(self.arrays[name]): each for name, each in arrays.items()}
        return {
            name: trees.mapped(each, name, lambda _, leaf: new.get(id(leaf), leaf))
            for name, each in self.values.items()
        }

    def _replace(self, arrays: Mapping[str, Any]) -> None:
        if new := {name: each for name, each in arrays.items() if each is not self.arrays[name]}:
            self.values = self._values_with(new)
            by_id = {id(self.arrays[name]): each for name, each in new.items()}
            self.arrays = {name: by_id.get(id(each), each) for name, each in self.arrays.items()}

    def start(self, name: str) -> Any:
        """What an array holds before a call."""
        return self._starts.get(name, self.arrays[name])

    def start_on_host(self, name: str) -> Array:
        return library(self.start(name)).to_host(self.start(name))

    def copied(self, names: Iterable[str]) -> "ArgumentSet":
        """It shares all other arrays with this one."""
        self.restore()
        copies = {name: library(self.arrays[name]).copy(self.arrays[name]) for name in names}
        return ArgumentSet(self._values_with(copies))

    def varied(self, contents: Mapping[str, Array]) -> "ArgumentSet":
        """With these contents in new arrays. All the others are shared, and put back alike."""
        self.restore()
        new = {n: library(self.start(n)).from_host(self.start(n), e) for n, e in contents.items()}
        other = ArgumentSet(self._values_with(new))
        other._starts = {n: library(e).copy(other.arrays[n]) for n, e in self._starts.items()}
        other._checksums = self._checksums | other.checksums(new.keys() - self._starts.keys())
        return other

    @contextmanager
    def moved_into(self, other: "ArgumentSet", names: Collection[str]) -> Iterator[None]:
        """Inside, the other set's arrays of these names have the place and contents of ours."""
        own = {name: self.arrays[name] for name in names}
        theirs = {name: other.arrays[name] for name in names}
        kept = {name: library(each).copy(each) for name, each in theirs.items()}
        try:
            filled = {name: library(e).write(e, own[name]) for name, e in theirs.items()}
            # Views that overlap may not be able to hold them.
            self._replace({n: e for n, e in filled.items() if library(e).are_equal(e, own[n])})
            yield
        finally:
            self._replace(own)
            for name, each in theirs.items():
                library(each).write(each, kept[name])

    def expect_writes(self, names: Iterable[str]) -> None:
        """Before the first call, or after `restore`. The other arrays must stay as they are."""
        self._poisons = {}
        self._starts = {name: library(self.arrays[name]).copy(self.arrays[name]) for name in names}
        self._checksums = self.checksums(self.arrays.keys() - self._starts.keys())

    def start_from(self, contents: Mapping[str, Array]) -> None:
        """What written arrays hold before a call on poison."""
        starts = self._starts
        self._poisons = {n: library(starts[n]).from_host(starts[n], e) for n, e in contents.items()}

    def is_poisoned(self, name: str) -> bool:
        return name in self._poisons

    def restore(self, *, on_poison: bool = False) -> None:
        # A backward pass adds to what the last one left, and a config may have frozen a tensor.
        for name in self._with_gradients:
            self.arrays[name].requires_grad_(True).grad = None
        for module in self._modules:
            module.restore()
        self.write(self._starts | self._poisons if on_poison else self._starts)

    def write(self, sources: Mapping[str, Any]) -> None:
        self._replace({n: library(e).write(self.arrays[n], e) for n, e in sources.items()})

    def checksums(self, names: Iterable[str]) -> dict[str, int]:
        return {name: library(self.arrays[name]).checksum(self.arrays[name]) for name in names}

    def changed_since(self, checksums: Mapping[str, int]) -> list[str]:
        now = self.checksums(checksums)
        return [name for name in self.arrays if now.get(name) != checksums.get(name)]

    def changed_inputs(self) -> list[str]:
        return self.changed_since(self._checksums)
