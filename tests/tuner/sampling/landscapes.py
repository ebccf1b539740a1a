"""Small spaces with known optima, and a loop that drives a proposer over them."""

import math

from tiletune.db.records import Trial
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.outcomes import Status
from tiletune.spaces.space import Derived, Parameter, Rule, Space

# The optimum is at no power of two, so the opening's bias does not find it.
OPTIMUM = {"x": 24, "y": 5, "layout": "tiled", "prefetch": True}
KERNEL = enumerate_legal(
    Space(
        (
            Parameter("x", tuple(range(4, 132, 4))),
            Parameter("y", tuple(range(1, 13))),
            Parameter("layout", ("rows", "tiled", "columns")),
            Parameter("prefetch", (False, True)),
        ),
        (Rule("max_threads", "", lambda threads: threads <= 1024),),
        (Derived("threads", lambda x, y: x * y),),
    )
)


def kernel_time(config):
    """1.0 at the optimum."""
    return (
        1
        + math.log2(config["x"] / 24) ** 2
        + math.log2(config["y"] / 5) ** 2
        + 0.5 * (config["layout"] != "tiled")
        + 0.3 * (not config["prefetch"])
    )


def drive(proposer, measure, budget, *, in_flight=1):
    """The configs in the order of their proposal."""
    configs, told = [], 0
    while len(configs) < budget and (config := proposer.ask()) is not None:
        configs.append(config)
        if len(configs) - told == in_flight:
            proposer.tell(trial_of(configs[told], measure(configs[told])))
            told += 1
    return configs


def distinct(configs):
    return len({tuple(config.items()) for config in configs})


def trial_of(config, time_ms):
    status = Status.OK if time_ms is not None else Status.RUNTIME_FAILED
    return Trial(config=config, status=status, time_ms=time_ms)
