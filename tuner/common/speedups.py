"""How a speed-up and its confidence interval are put into words."""

import math

# The finals' rule: a config wins only if its whole interval lies above 1.01.
NO_GAIN = "no gain above 1% is proven"
NOTHING_TRIED = "the budget was too small to try anything but the default"


def rounded_outwards(interval: tuple[float, float]) -> tuple[float, float]:
    """A lower end which fell short of 1.01 must not be printed as 1.01."""
    low, high = (round(100 * end, 6) for end in interval)
    return math.floor(low) / 100, math.ceil(high) / 100


def describe_interval(interval: tuple[float, float]) -> str:
    low, high = rounded_outwards(interval)
    return f"95% confidence interval {low:.2f}x to {high:.2f}x"
