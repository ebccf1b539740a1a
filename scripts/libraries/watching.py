"""Runs operations, and notes what becomes of each of their kernels."""

import logging
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch
from triton.runtime.autotuner import Autotuner

import tiletune
from libraries.catalog import Operation, is_wrong


@dataclass
class Row:
    library: str
    kernel: str
    configs: int = 0
    seconds: float = 0
    operations: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    trials: list[Any] = field(default_factory=list)

    def statuses(self) -> Counter[str]:
        return Counter(str(each.status) for each in self.trials)

    def false_alarms(self) -> list[Any]:
        blamed = (e for e in self.trials if e.status in ("wrong_result", "runtime_failed"))
        return [each for each in blamed if not is_wrong(self.kernel, each.config)]

    def misses(self) -> list[Any]:
        return [e for e in self.trials if e.status == "ok" and is_wrong(self.kernel, e.config)]


class Watcher(logging.Handler):
    """Wraps whichever `Autotuner.run` is in place, so make it after `install`."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.rows: dict[tuple[str, str], Row] = {}
        self.failures: dict[str, str] = {}
        self._library = self._operation = self._kernel = ""
        logging.getLogger("tiletune").addHandler(self)
        run = Autotuner.run

        def timed(tuner: Autotuner, *args: Any, **kwargs: Any) -> Any:
            if len(tuner.configs) == 1:
                return run(tuner, *args, **kwargs)
            self._kernel, start = tuner.base_fn.__name__, time.perf_counter()
            row = self._row()
            row.configs = len(tuner.configs)
            try:
                return run(tuner, *args, **kwargs)
            finally:
                row.seconds += time.perf_counter() - start
                self._kernel = ""

        Autotuner.run = timed

    def _row(self) -> Row:
        key = self._library, self._kernel or "(elsewhere)"
        row = self.rows.setdefault(key, Row(*key))
        row.operations.add(self._operation)
        return row

    def emit(self, record: logging.LogRecord) -> None:
        self._row().warnings.append(record.getMessage())

    def run(self, library: str, operation: Operation) -> None:
        self._library, self._operation = library, operation.__name__
        torch.manual_seed(0)
        try:
            answer = operation()
        except Exception:
            self.failures[self._operation] = traceback.format_exc()
        else:
            if not answer.is_right():
                error = f"The error is {answer.error():.2g}, and {answer.tolerance:g} is allowed."
                self.failures[self._operation] = error

    def read_trials(self) -> None:
        """Last of all, since a later call may change what is stored of an earlier one."""
        by_kernel = {row.kernel: row for row in self.rows.values()}
        for trial in tiletune.trials():
            name = trial.setup.problem.workload
            row = by_kernel.get(name) or self.rows.setdefault(("?", name), Row("?", name))
            row.trials.append(trial)
