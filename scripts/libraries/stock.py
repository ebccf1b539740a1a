"""Triton's own autotuner with its timing replaced, which shows that the harness itself is right."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.utils.deterministic
from triton import Config
from triton.runtime.autotuner import Autotuner

from libraries.catalog import Operation, is_wrong


class Chooser:
    """Has Triton launch the config in `forced`, or else the first that is not listed as wrong."""

    def __init__(self) -> None:
        self.forced: dict[Autotuner, dict[str, Any]] = {}
        # The interpreter ignores num_warps and num_stages, so only the other values count.
        self.offered: dict[Autotuner, list[dict[str, Any]]] = {}
        Autotuner._bench = lambda tuner, *_, config, **__: [self._cost(tuner, config)] * 3
        # With this, new tensors hold NaN, and not the right answer that the last launch left there.
        torch.use_deterministic_algorithms(True, warn_only=True)

    def _cost(self, tuner: Autotuner, config: Config) -> float:
        offered = self.offered.setdefault(tuner, [])
        if config.kwargs not in offered:
            offered.append(config.kwargs)
        if tuner in self.forced:
            return float(config.kwargs != self.forced[tuner])
        return float(is_wrong(tuner.base_fn.__name__, config.kwargs))

    def _forget_winners(self) -> None:
        for tuner in self.offered:
            tuner.cache.clear()

    def _is_right(self, operation: Operation, forced: dict[Autotuner, dict[str, Any]]) -> bool:
        self._forget_winners()
        self.forced = forced
        torch.manual_seed(0)
        try:
            return operation().is_right()
        finally:
            self._forget_winners()
            self.forced = {}

    def each_config(self, operation: Operation) -> Iterator[tuple[str, dict[str, Any], bool]]:
        """Each kernel's name with each of its configs, and whether the answer is right with it."""
        self._forget_winners()
        self.offered = {}
        self._is_right(operation, {})
        for place in range(max(map(len, self.offered.values()))):
            # One right answer clears a config of every kernel, which saves most of the runs.
            together = {t: each[place] for t, each in self.offered.items() if place < len(each)}
            all_right = self._is_right(operation, together)
            for tuner, config in together.items():
                is_right = all_right or self._is_right(operation, {tuner: config})
                yield tuner.base_fn.__name__, config, is_right
