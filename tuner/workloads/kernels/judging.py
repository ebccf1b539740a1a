"""The checks that run on the host: a user's `verify`, and the error against the reference."""

import dis
import inspect
import math
import sys
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np

from tiletune.common.errors import InputError, unknown
from tiletune.spaces.buffers import as_pairs
from tiletune.spaces.config_data import ConfigData, Judgement
from tiletune.spaces.dtypes import Array
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.function_identity import function_identity, is_installed
from tiletune.workloads.kernels.host_arrays import as_array, is_array

ERROR = "error"
# No output, however wrong, makes a correct function raise one of these.
_BUGS = (AttributeError, ImportError, NameError, TypeError)


@dataclass(frozen=True)
class Verifier:
    """`function` names what it reads. Or it has Kernel Tuner's form, and gets two lists.

    Those are `answers` and the `arguments` after the launch, and it may take `atol` too.
    """

    function: Callable[..., Any]
    arguments: Sequence[str]
    others: Collection[str]
    answers: Mapping[str, Any] = field(default_factory=dict)
    atol: float | None = None

    @cached_property
    def _own(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @cached_property
    def takes_lists(self) -> bool:
        required = [p.name for p in self._own if p.default is p.empty and p.name != "atol"]
        known = {*self.arguments, *self.others}
        return bool(self.answers) and len(required) == 2 and not known.issuperset(required)

    @cached_property
    def reads(self) -> list[str]:
        known = list(dict.fromkeys([*self.arguments, *self.others]))
        if self.takes_lists:
            return list(self.arguments)
        if any(p.kind is p.VAR_KEYWORD for p in self._own):
            return known
        wanted = [p.name for p in self._own if p.name in known or p.default is p.empty]
        for name in wanted:
            if name not in known:
                raise unknown("argument of verify", name, known)
        return wanted

    @cached_property
    def hash(self) -> str:
        return function_identity([self.function, self.answers, self.atol])

    @cached_property
    def _says_true(self) -> bool:
        """Whether it has a `return True`, so that reaching its end is a refusal."""
        code = getattr(self.function, "__code__", None)
        steps = list(dis.get_instructions(code)) if code else []
        return any(
            step.argval is True and "RETURN" in step.opname + following.opname
            for step, following in zip(steps, [*steps[1:], *steps[-1:]], strict=True)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels as its code. Importing its module would run the user's script again."""
        module = sys.modules.get(getattr(self.function, "__module__", None) or "")
        is_registered = module and module.__name__ in cloudpickle.list_registry_pickle_by_value()
        with ExitStack() as undo:
            if module and not is_registered and not is_installed(self.function):
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                code = cloudpickle.dumps(self.function)
            except Exception as error:
                raise InputError(
                    f"verify cannot be sent to the device's process: {error}"
                ) from None
        return _unpickle_verifier, (code, self.arguments, self.others, self.answers, self.atol)

    def call(self, values: Mapping[str, Any]) -> bool:
        with warnings.catch_warnings(action="ignore"):
            if self.takes_lists:
                lists = ([each.get(n) for n in self.arguments] for each in (self.answers, values))
                takes_atol = any(p.name == "atol" for p in self._own)
                said = self.function(*lists, **({"atol": self.atol or 1e-6} if takes_atol else {}))
            else:
                said = self.function(**values)
        said = as_array(said) if is_array(said) else said
        if said is not None and np.asarray(said).dtype.kind != "b":
            raise InputError(f"verify must return True or False, or assert, and gave {said!r:.80}.")
        return not self._says_true if said is None else bool(np.size(said) and np.all(said))

    def fault(self, values: Mapping[str, Any]) -> str | None:
        try:
            return None if self.call(values) else "verify refuses the outputs."
        except InputError:
            raise
        except _BUGS as error:
            raise InputError(f"verify fails: {type(error).__name__}: {error}") from None
        except AssertionError as error:
            return f"verify refuses the outputs. {str(error).strip():.2000}"
        # It may trip over what a wrong kernel wrote.
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).strip():.2000}"
            return f"verify failed, through a bug of its own or on wrong outputs. {cause}"


def _unpickle_verifier(code: bytes, *fields: Any) -> Verifier:
    return Verifier(cloudpickle.loads(code), *fields)


@dataclass(frozen=True, kw_only=True)
class JobJudge:
    """`exact` has the reference's values of the shared outputs whose error is measured."""

    verifier: Verifier | None
    exact: Mapping[str, Array]
    error_rules: Mapping[str, Formula]

    def __call__(self, read: Callable[[str], Array], data: ConfigData) -> Judgement:
        exact = {**self.exact, **(data.own.exact if data.own else {})}
        errors = [_relative_error(as_pairs(read(name)), each) for name, each in exact.items()]
        metrics = {ERROR: max(errors)} if errors else {}
        for name, rule in self.error_rules.items():
            if math.isinf(metrics[ERROR]):
                return Judgement("An output is not finite where the reference is, or is unwritten.")
            if not rule.value({**data.values, **metrics}):
                return Judgement(f"Its error is {metrics[ERROR]:.3g}, against {name}: {rule.text}")
        if self.verifier is None:
            return Judgement(None, metrics)
        given = data.values
        values = {n: given[n] if n in given else read(n) for n in self.verifier.reads}
        return Judgement(self.verifier.fault(values), metrics)


def _relative_error(output: Array, exact: Array) -> float:
    """The largest difference, over the largest magnitude of the reference."""
    got, wanted = (each.reshape(-1).astype(np.float64) for each in (output, exact))
    is_finite = np.isfinite(wanted)
    if not np.array_equal(got[~is_finite], wanted[~is_finite], equal_nan=True):
        return math.inf
    largest = np.abs(got[is_finite] - wanted[is_finite]).max(initial=0)
    error = float(largest / (np.abs(wanted[is_finite]).max(initial=0) or 1))
    return math.inf if math.isnan(error) else error
