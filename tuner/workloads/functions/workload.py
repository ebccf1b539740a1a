"""A `Function` at one size."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from tiletune.backends.interface import Device
from tiletune.backends.python.sending import Parcel, send
from tiletune.backends.python.settings import LibrarySettings, unusual_settings
from tiletune.backends.python.workload import PythonWorkload, Subject
from tiletune.common.errors import InputError, unknown
from tiletune.common.hashing import fingerprint
from tiletune.spaces.config import COMPILERS_CHOICE, Config
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.legality import judge
from tiletune.spaces.objections import overruled_default
from tiletune.spaces.outcomes import Judged
from tiletune.spaces.shapes import Shape
from tiletune.spaces.space import Space
from tiletune.spaces.symbols import UntraceableError
from tiletune.spaces.targets import TARGETS, Target
from tiletune.spaces.workload import Problem
from tiletune.workloads.functions.description import FunctionFields
from tiletune.workloads.functions.identity import Reach
from tiletune.workloads.functions.judging import ResultJudge
from tiletune.workloads.kernels.description import read_rules
from tiletune.workloads.kernels.job import reads_error, size_constants
from tiletune.workloads.kernels.search_space import find_default, make_parameters, make_rules

_WORKED_OUT = ("parcel", "_reach", "source_hash", "kernel_hash", "checked_against", "variant")


class FunctionWorkload(PythonWorkload):
    is_users_kernel = True
    makes_data_on_device = True

    def __init__(self, function: FunctionFields, shape: Shape) -> None:
        self.function = function
        self.problem = Problem(function.name, shape, function.dtype, dict(function.options))
        self.metrics = function.metrics
        self.named_values = self._constants = size_constants(shape, function.dimensions)
        self._rules, self._error_rules = read_rules(function.rules, function.known_names)
        if self._error_rules and not function.reference:
            raise InputError("A rule reads `error`, which needs a `reference`.")
        self._is_strict = True
        self._replacement: FunctionWorkload | None = None
        self._is_replacement = False

    def _with(self, **fields: Any) -> Self:
        """A copy of this class, whatever its constructor takes, with nothing worked out yet."""
        other = copy.copy(self)
        for name in _WORKED_OUT:
            vars(other).pop(name, None)
        other.function = replace(self.function, **fields)
        return other

    def unchecked(self) -> Self:
        return self._with(check=False)

    def with_any_default(self) -> Self:
        other = copy.copy(self)
        other._is_strict = False
        return other

    def with_symbols(self, extents: tuple[Any, ...]) -> Self:
        if not extents:
            raise UntraceableError
        symbolic = copy.copy(self)
        symbolic._constants = size_constants(extents, self.function.dimensions)
        return symbolic

    def reconsidered(self, trials: Sequence[Judged]) -> "FunctionWorkload | None":
        """The answer is part of a setup, so one with another default replaces it."""
        is_open = not (self._replacement or self._is_replacement or self.function.baseline)
        is_open &= self.checked_against == "default"
        if default := is_open and overruled_default(self.problem, trials, self.function.parameters):
            self._replacement = self._with(default=default)
            self._replacement._is_replacement = True
        return self._replacement

    @cached_property
    def extent_names(self) -> Sequence[str]:
        return self.function.dimensions or super().extent_names

    @cached_property
    def checked_against(self) -> str:
        if not self.function.check:
            return "unchecked"
        return "reference" if self.function.reference or self.function.verify else "default"

    @cached_property
    def variant(self) -> str:
        # Exports tell users' code from built-in operations by its having a variant.
        return "any" + " unchecked" * (not self.function.check)

    def space(self, target: Target) -> Space:
        rules = make_rules(self._rules, self._constants)
        return Space(make_parameters(self.function.parameters), rules)

    def default(self, target: Target) -> Config:
        if self.function.baseline:
            return COMPILERS_CHOICE
        space = self.space(target)
        default = find_default(space, self.function.default, strict=self._is_strict)
        if default is None:
            enumerate_legal(space).require_any()
        return default or {}

    def standalone_space(self) -> tuple[Space, Config | None]:
        space, wanted = self.space(TARGETS["cpu"]), self.function.default
        return space, find_default(space, wanted, strict=self._is_strict)

    def starts(self, target: Target, device: Device | None) -> Sequence[Config]:
        given, space = self.function.starts, self.space(target)
        configs = list(given(*self.problem.shape) if callable(given) else given)
        usual = find_default(space, self.function.default, strict=False) if configs else None
        found: list[Config] = []
        for config in configs:
            for name in (each for each in config if each not in space.names):
                raise unknown("parameter in starts:", name, space.names)
            # A config need not suit every size.
            with suppress(InputError):
                if (legality := judge(space, config, usual)).legal:
                    found.append(legality.config)
        return found

    def _subject(self) -> Subject:
        function, check = self.function, self.function.check
        wants_error = function.reference and any(map(reads_error, function.metrics.values()))
        is_judged = check and (function.verify or self._error_rules or wants_error)
        return Subject(
            fn=function.fn,
            baseline=function.baseline,
            arguments=function.arguments,
            shape=self.problem.shape,
            constants=self.named_values,
            parameters=list(function.parameters),
            reference=function.reference if check else None,
            judge=ResultJudge(function.verify, self._error_rules) if is_judged else None,
            atol=function.atol,
            rtol=function.rtol,
            precision=function.precision,
            outputs=function.outputs,
            in_place=function.in_place,
            scratch=function.scratch,
            fixed_inputs=function.fixed_inputs,
            cuda_graph=function.cuda_graph,
            is_checked=check,
        )

    @property
    def _code(self) -> Mapping[str, Any]:
        names = ("fn", "baseline", "arguments", "reference", "verify")
        return {name: getattr(self.function, name) for name in names}

    @cached_property
    def parcel(self) -> Parcel[Subject]:
        parcel = send(self._subject(), {f"`{name}`": each for name, each in self._code.items()})
        return replace(parcel, settings=self._settings)

    @cached_property
    def _settings(self) -> LibrarySettings:
        return unusual_settings(self._reach.libraries)

    @cached_property
    def _reach(self) -> Reach:
        function = self.function
        checks = (function.atol, function.rtol, function.precision, function.fixed_inputs)
        writes = (function.outputs, function.in_place, function.scratch)
        rules = [each.hash for each in self._error_rules.values()]
        return Reach([*self._code.values(), checks, writes, rules, function.cuda_graph])

    @cached_property
    def source_hash(self) -> str:
        return fingerprint(self._reach.hash, self.variant, self._settings)

    @cached_property
    def kernel_hash(self) -> str:
        return fingerprint(Reach([self.function.fn]).hash, self.variant)

    @cached_property
    def compiler(self) -> str:
        parts = [*self._reach.versions, self.function.version]
        return ", ".join(filter(None, parts)) or "Python"
