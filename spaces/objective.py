"""What a search optimises."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

TIME_METRIC = "time_ms"


@dataclass(frozen=True)
class Objective:
    """`metric` is `time_ms`, or the name of one of a trial's other metrics."""

    metric: str = TIME_METRIC
    maximize: bool = False

    def cost(self, time_ms: float | None, metrics: Mapping[str, float]) -> float | None:
        """Lower is better. None for a trial that failed, or that lacks the metric."""
        value = time_ms if self.metric == TIME_METRIC else metrics.get(self.metric)
        if time_ms is None or value is None:
            return None
        return -value if self.maximize else value

    def __str__(self) -> str:
        return f"{'max' if self.maximize else 'min'} {self.metric}"


LEAST_TIME = Objective()


def finite_metrics(metrics: Mapping[str, float]) -> dict[str, float]:
    """JSON has no NaN or infinity, and such a reading measures nothing."""
    return {name: float(value) for name, value in metrics.items() if math.isfinite(value)}
