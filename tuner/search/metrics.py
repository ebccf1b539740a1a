"""Computes the metrics that a user or a workload defines, from what a trial has measured."""

import logging
import math
from collections.abc import Callable, Collection, Mapping
from numbers import Real
from typing import Any

from tiletune.backends.interface import Program
from tiletune.common.errors import InputError, unknown
from tiletune.spaces.config import Config, format_config
from tiletune.spaces.objective import COPY_BANDWIDTH, ENERGY, ERROR, POWER, TIME_METRIC
from tiletune.spaces.workload import Workload
from tiletune.workloads.kernels.formulas import Formula

log = logging.getLogger("tiletune")

MetricLike = str | Callable[..., Any]

# Kernel Tuner's name for the time.
_TIME = "time"
_ON_REQUEST = (ENERGY, POWER, COPY_BANDWIDTH)


class Metrics:
    """One workload's metrics, in the order of their definition. Each may read those before it."""

    def __init__(
        self,
        workload: Workload,
        program: Program,
        given: Mapping[str, MetricLike],
        *,
        is_recorded: bool,
    ) -> None:
        self._constants = {**workload.named_values, **program.space.implied}
        self._program = program
        space = program.space
        parameters = [*space.names, *(each.name for each in space.derived if not each.hidden)]
        # What tiletune measures itself, where the backend does not.
        self._on_request = [
            name for name in _ON_REQUEST if not is_recorded and name not in program.metric_names
        ]
        built_in = [*self._on_request, *([] if is_recorded else [ERROR])]
        definitions = {**workload.metrics, **given}
        self._measured = [e for e in (*built_in, *program.metric_names) if e not in definitions]
        self._hidden = {*parameters, *self._constants}
        self._ambiguous = self._hidden & {TIME_METRIC, _TIME, *built_in, *program.metric_names}
        readable = [TIME_METRIC, _TIME, *parameters, *self._constants, *self._measured]
        self._formulas: dict[str, Formula] = {}
        for name, definition in definitions.items():
            if name in (TIME_METRIC, _TIME, *built_in, *parameters):
                kind = "a parameter" if name in parameters else "measured"
                raise InputError(f"{name!r} is {kind}, so give the metric another name.")
            names = dict.fromkeys([*readable, *self._formulas])
            self._formulas[name] = Formula(definition, names, f"The metric {name!r}")
        self._reads = {name: self._find_reads(name) for name in self._formulas}
        self._warned: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's worker scores the finals, and has no use for the program."""
        return vars(self) | {"_program": None}

    @property
    def defined(self) -> Collection[str]:
        return self._formulas.keys()

    def require(self, name: str) -> None:
        known = [TIME_METRIC, *self._formulas, *self._measured]
        if name not in known:
            raise InputError(
                f"{unknown('metric', name, known)} --metric NAME=EXPRESSION, or `metrics`, "
                "defines another, and every command that measures needs it again."
            )

    def requested(self, objective: str) -> set[str]:
        """What is measured only because the objective or a metric reads it."""
        read = {objective}.union(*self._reads.values())
        return read.intersection(self._on_request)

    def _example(self) -> Config:
        """A value of each parameter, since a program may have no default."""
        first = {e.name: e.values[0] for e in self._program.space.parameters if e.values}
        return {**first, **(self._program.default or {})}

    def _find_reads(self, name: str) -> set[str]:
        """A function that takes a dict of everything is tried, to see which keys it asks for."""
        formula = self._formulas[name]
        if not formula.takes_all:
            self._require_unambiguous(formula, formula.reads)
            return set(formula.reads) - self._hidden
        withheld = [each for each in self._on_request if each not in self._hidden]
        known = [each for each in formula.reads if each not in withheld]
        values: dict[str, Any] = dict.fromkeys(known, 1.0) | self._constants | {**self._example()}
        values = {name: each for name, each in values.items() if name not in self._ambiguous}
        while (missing := _missing_key(formula, values)) is not None:
            self._require_unambiguous(formula, [missing])
            if missing not in withheld or missing in values:
                raise InputError(f"{formula.where}: {unknown('name', missing, formula.reads)}")
            values[missing] = 1.0
        return values.keys() & withheld

    def _require_unambiguous(self, formula: Formula, reads: Collection[object]) -> None:
        for name in sorted(self._ambiguous.intersection(reads)):
            raise InputError(
                f"{formula.where} reads {name!r}, which is measured, and is also a parameter, "
                "define or dimension. Rename that."
            )

    def compute(
        self, config: Config, time_ms: float, known: Mapping[str, float], *, warns: bool = True
    ) -> dict[str, float]:
        """`known` with every defined metric worked out afresh. One with no value is left out."""
        found = {name: value for name, value in known.items() if name not in self._formulas}
        if POWER in found and ENERGY in self._on_request:
            found[ENERGY] = found[POWER] * time_ms / 1e3
        values = {**self._constants, **config, **found, _TIME: time_ms, TIME_METRIC: time_ms}
        computed: dict[str, float] = {}
        for name, formula in self._formulas.items():
            lacking = self._reads[name] - values.keys()
            # Not every device has a copy bandwidth, and a compiler's own choice has no parameters.
            is_expected = lacking == {COPY_BANDWIDTH} or (
                not formula.takes_all
                and any(e not in values for e in self._hidden & {*formula.reads})
            )
            if is_expected:
                continue
            try:
                if lacking:
                    raise InputError(f"{formula.where} reads {min(lacking)}, which is not known.")
                values[name] = computed[name] = _number(formula, values)
            except InputError as error:
                if warns and name not in self._warned:
                    self._warned.add(name)
                    log.warning("%s It is left out for %s.", error, format_config(config))
        return computed | found


def _missing_key(formula: Formula, values: Mapping[str, Any]) -> object:
    try:
        formula.value(values)
    # The values are made up, so no other failure says anything about the function.
    except Exception as error:
        cause = error.__cause__ if isinstance(error, InputError) else error
        if isinstance(cause, KeyError) and cause.args and isinstance(cause.args[0], str):
            return cause.args[0]
        if isinstance(cause, TypeError):
            raise
    return None


def _number(formula: Formula, values: Mapping[str, Any]) -> float:
    try:
        value = formula.value(values)
        if isinstance(value, Real) and math.isfinite(value):
            return float(value)
    except InputError:
        raise
    # A fault in a user's function must not cost a measurement.
    except Exception as error:
        raise InputError(f"{formula.where} fails: {type(error).__name__}: {error}.") from None
    raise InputError(f"{formula.where} is {value!r:.80}, and not a finite number.")
