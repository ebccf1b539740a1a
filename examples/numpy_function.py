"""Tunes a NumPy function on the CPU: python examples/numpy_function.py

Each operation of a long formula goes through the whole array. Taken a block at a time, the
temporary arrays stay in the cache. Blocks that are too small pay for Python instead.
"""

import numpy as np

import tiletune

COEFFICIENTS = [1 / term for term in range(1, 13)]


def polynomial(x):
    return np.polyval(COEFFICIENTS, x)


def polynomial_in_blocks(x, block):
    out = np.empty_like(x)
    for start in range(0, len(x), block):
        out[start : start + block] = polynomial(x[start : start + block])
    return out


function = tiletune.Function(
    polynomial_in_blocks,
    parameters={"block": [2**9, 2**11, 2**13, 2**15, 2**17]},
    arguments=lambda n, rng: {"x": rng.random(n)},
    size=2**21,
    # The time to beat is that of the plain call, which also gives the right answer.
    baseline=polynomial,
    reference=polynomial,
)

if __name__ == "__main__":
    print(tiletune.tune(function))
