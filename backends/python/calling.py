"""Calls the function with a config, and turns what it raises into a failed trial."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tiletune.backends.interface import CandidateError
from tiletune.backends.python import trees
from tiletune.backends.python.arrays import library, library_of, spoilt, wait_for
from tiletune.backends.python.binding import Binding, describe_error
from tiletune.backends.python.inputs import ArgumentSet
from tiletune.backends.python.poison import poisoned_allocations
from tiletune.backends.python.switches import switches_restored
from tiletune.backends.python.workload import RESULT, Subject
from tiletune.backends.triton.shortages import as_shortage
from tiletune.common.errors import TiletuneError
from tiletune.spaces.config import COMPILERS_CHOICE, Config
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.outcomes import Status

_RECOMPILES = 10_000


@contextmanager
def failing_the_trial() -> Iterator[None]:
    """Around each call of the function, and outside its time."""
    try:
        with switches_restored():
            yield
    except (CandidateError, TiletuneError):
        raise
    except (Exception, SystemExit) as error:
        # Triton refuses a config before it launches, so its process can go on.
        is_refused = any(each.__name__ == "TritonError" for each in type(error).__mro__)
        status = Status.COMPILE_FAILED if is_refused else Status.RUNTIME_FAILED
        raise as_shortage(error) or CandidateError(status, describe_error(error)) from None


class Caller:
    """`constant_results` are arrays that the function returns and does not compute."""

    def __init__(self, subject: Subject, arguments: ArgumentSet) -> None:
        self._subject, names = subject, list(arguments.values)
        others = [*subject.parameters, *subject.constants]
        self._fn = Binding(subject.fn, "fn", names, others, subject.parameters)
        baseline = subject.baseline
        self._baseline = baseline and Binding(baseline, "baseline", names, subject.constants)
        self.constant_results: set[str] = set()
        # Of buffers that all calls return: where the baseline never writes, and what they held.
        self._borders: dict[str, tuple[Array, Array]] = {}
        self.poisons = False
        # The latest call's result, and the arguments that parts of it may be views of.
        self.latest: Any = None
        self._latest_arguments = arguments

    def bound(self, config: Config, arguments: ArgumentSet) -> Callable[[], Any]:
        """It lets go of the latest result, which would otherwise be freed in the next call."""
        self.latest, self._latest_arguments = None, arguments
        binding = self._baseline if self._baseline and config == COMPILERS_CHOICE else self._fn
        return binding.bound({**self._subject.constants, **arguments.values, **config})

    def call(self, config: Config, arguments: ArgumentSet, *, on_poison: bool = False) -> Any:
        """From the arguments' first contents. The result is complete."""
        if dynamo := sys.modules.get("torch._dynamo"):
            # Each config is a recompile, and after a few torch.compile would stop compiling.
            dynamo.config.recompile_limit = dynamo.config.accumulated_recompile_limit = _RECOMPILES
        with failing_the_trial():
            arguments.restore(on_poison=on_poison)
            self.latest = self.bound(config, arguments)()
            wait_for(self.latest)
        return self.latest

    def call_on_poison(self, config: Config, arguments: ArgumentSet) -> Any:
        """Whatever the call does not write holds poison, as far as the function bears that."""
        if not self.poisons:
            return self.call(config, arguments)
        self.spoil_latest()
        try:
            with poisoned_allocations():
                return self.call(config, arguments, on_poison=True)
        except CandidateError:
            # PyTorch refuses some operations in the mode that poisons.
            return self.call(config, arguments, on_poison=True)

    def own_arrays(self, result: Any, arguments: ArgumentSet) -> dict[str, Any]:
        """The arrays of a result that can be overwritten, and are part of no argument."""
        return {
            name: each
            for name, each in trees.leaves(result, RESULT).items()
            if (its := library_of(each)) and its.is_mutable
            if name not in self.constant_results and not arguments.holds(each)
        }

    def spoil(self, result: Any, arguments: ArgumentSet) -> None:
        """A function may return the same buffer each time."""
        for name, array in self.own_arrays(result, arguments).items():
            its = library(array)
            its.spoil(array)
            if name in self._borders:
                (border, contents), poison = self._borders[name], its.to_host(array)
                if (poison.shape, poison.dtype) == (contents.shape, contents.dtype):
                    its.write(array, its.from_host(array, np.where(border, contents, poison)))

    def spoil_latest(self) -> None:
        if self.poisons:
            self.spoil(self.latest, self._latest_arguments)

    def find_constant_results(self, config: Config, arguments: ArgumentSet) -> None:
        """Those that a second call returns in the same memory, and leaves as it finds them."""
        first = self.own_arrays(self.call(config, arguments), arguments)
        again = self.own_arrays(self.call(config, arguments), arguments)
        kept = {
            name: (its.copy(each), its.checksum(its.spoil(each)))
            for name, each in again.items()
            if name in first and (its := library(each)).memory(each) == its.memory(first[name])
        }
        if kept:
            self.call(config, arguments)
        for name, (contents, checksum) in kept.items():
            if library(contents).checksum(again[name]) == checksum:
                library(contents).write(again[name], contents)
                self.constant_results.add(name)
            else:
                self._find_border(name, *map(library(contents).to_host, (contents, again[name])))

    def _find_border(self, name: str, first: Array, on_poison: Array) -> None:
        """With no reference to vouch for it, only a border of one value is taken for padding."""
        if first.dtype.names or first.shape != on_poison.shape:
            return
        poison = spoilt(first)
        border = on_poison != on_poison if is_float(first.dtype) else on_poison == poison
        held = first[border]
        if held.size and (self._subject.reference or (held == held[0]).all()):
            self._borders[name] = border, first
