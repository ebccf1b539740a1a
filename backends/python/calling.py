"""Calls the function with a config, and turns what it raises into a failed trial."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tiletune.backends.interface import CandidateError
from tiletune.backends.python import trees
from tiletune.backends.python.arrays import library, library_of, wait_for
from tiletune.backends.python.binding import Binding, describe_error
from tiletune.backends.python.inputs import ArgumentSet
from tiletune.backends.python.poison import poisoned_allocations
from tiletune.backends.python.workload import RESULT, Subject
from tiletune.backends.triton.shortages import as_shortage
from tiletune.common.errors import TiletuneError
from tiletune.spaces.config import COMPILERS_CHOICE, Config
from tiletune.spaces.outcomes import Status

_RECOMPILES = 10_000


@contextmanager
def failing_the_trial() -> Iterator[None]:
    try:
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
        for array in self.own_arrays(result, arguments).values():
            library(array).spoil(array)

    def spoil_latest(self) -> None:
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
